import pandas as pd
import pytest

import hierx

EVENTS = pd.DataFrame(
    [
        ["1", 0, 100, ".", 2, 70],
        ["# a remark", *[None] * 5],
        ["1", 1, 0, "8", 0, 70],
        ["1", 30, 0, "<0.5", 0, 70],
        ["2", 0, 50, ".", 0, 80],
        ["2", 2, 0, "4", 0, 80],
        ["2", 3, 0, ".", 0, 80],
        ["3", 0, 50, ".", 0, 90],
    ],
    columns=["ID", "TIME", "AMT", "DV", "ADDL", "WT"],
).assign(II=6, LINE=range(8))


def check(**settings):
    data = {"unit": ["ID"], "events": EVENTS}
    return hierx.check(hierx.build_study({"data": data, "model": "one_compartment"} | settings))


@pytest.mark.parametrize(
    "line",
    [
        "Units: 2, by ID",
        "Samples: 3 (1 to 2 for each unit), 1 censored",
        "Doses: 4 (amounts 50 to 100)",
        "Covariates: WT",
        "Columns of the events table:",
        "  ID: names the unit",
        "  ADDL: read as addl",
        "  WT: a covariate, not in use",
        "  LINE: not read",
        "Left out 1 unit with no usable sample: 3.",
        "Skipped 1 row of the events table: comments.",
        "Skipped 1 row of the events table: no value.",
    ],
)
def test_it_says_what_was_read(line):
    assert line in check().splitlines()


def test_it_describes_a_method_by_its_differences():
    report = check(methods={"two": {"model": "two_compartment"}})
    assert "Method two differs in:\nModel: two_compartment, with the parameters cl, v, q, v2" in report


def test_it_validates_the_population_models_too():
    with pytest.raises(hierx.InputError, match="no column 'AGE'"):
        check(populations={"main": {"include": {"cl": ["AGE"]}}})
    with pytest.raises(hierx.InputError, match="'clearance'"):
        check(populations={"main": {"include": {"clearance": ["WT"]}}})
