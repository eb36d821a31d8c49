"""From a table to the right concentration, against formulas written out here."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hierx
from hierx.cli import app

AT = {"cl": 2.0, "v": 10.0}
K = 0.2


def bolus(amount, elapsed):
    return amount / 10 * np.exp(-K * elapsed)


def infusion(amount, duration, elapsed):
    return amount / duration / 2 * (np.exp(-K * max(elapsed - duration, 0)) - np.exp(-K * elapsed))


def predictions(events, at=AT, model=None, **data):
    if isinstance(events, str):
        header, *rows = (row.split(",") for row in events.split())
        events = pd.DataFrame(rows, columns=header)
    study = hierx.build_study({"data": {"unit": ["ID"], "events": events} | data, "model": model or "one_compartment"})
    return hierx.predict(study, at)["prediction"].tolist()


@pytest.mark.parametrize(
    ("columns", "rows", "expected"),
    [
        ("", "1,0,100,. 1,5,.,1 1,5,100,2 1,5,.,3", [bolus(100, 5), bolus(100, 5), bolus(100, 5) + 10]),
        ("", "1,-7,100,. 1,-2,.,1", [bolus(100, 5)]),
        (
            ",ADDL,II",
            "1,0,100,.,2,6 1,6,.,1,.,. 1,20,.,1,.,.",
            [bolus(100, 6), sum(bolus(100, t) for t in (20, 14, 8))],
        ),
        (",SS,II", "1,0,100,.,1,12 1,3,.,1,.,.", [bolus(100, 3) / (1 - np.exp(-12 * K))]),
        (",EVID,SS,II", "1,9,50,.,1,0,0 1,0,100,.,4,1,12 1,3,.,1,0,.,.", [bolus(100, 3) / (1 - np.exp(-12 * K))]),
        (",EVID", "1,0,100,.,1 1,1,.,.,3 1,2,.,1,0 1,0,30,.,4 1,2,.,1,0", [0, bolus(30, 2)]),
        (
            ",RATE",
            "1,0,100,.,25 1,1,20,.,10 1,2,.,1,. 1,3.5,.,1,. 1,9,.,1,.",
            [infusion(100, 4, t) + infusion(20, 2, t - 1) for t in (2, 3.5, 9)],
        ),
        (",DUR", "1,0,.,1,. 1,90,100,.,0.01 1,100,.,1,.", [0, infusion(100, 0.01, 10)]),
        (",DUR", "1,0.1,100,.,0.2 1,0.3,.,1,.", [infusion(100, 0.2, 0.2)]),
        (",CMT,CENS", "1,0,100,.,5,0 1,4,.,0.5,9,1", [bolus(100, 4)]),
    ],
    ids=["ties", "negative", "addl", "ss", "ss reset", "resets", "overlap", "brief", "rounding", "labels"],
)
def test_events_give_the_right_concentration(columns, rows, expected):
    assert predictions(f"ID,TIME,AMT,DV{columns} {rows}") == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("start", "left"), [(4, bolus(100, 5)), (0, 0)])
def test_earlier_occasions_count_only_on_a_running_clock(start, left):
    events = f"ID,OCC,TIME,AMT,DV 1,1,0,100,. 1,1,2,.,1 1,2,{start},50,. 1,2,{start + 1},.,1"
    assert predictions(events, unit=["ID", "OCC"]) == pytest.approx([bolus(100, 2), bolus(50, 1) + left])


def test_a_compartment_map_sends_one_dose_past_the_depot():
    events, model = "ID,TIME,AMT,DV,CMT 1,0,100,.,1 1,0,30,.,2 1,2,.,1,2", {"kind": "one_compartment", "route": "oral"}
    absorbed = 100 / 10 * 1.5 / (1.5 - K) * (np.exp(-2 * K) - np.exp(-2 * 1.5))
    result = predictions(events, AT | {"ka": 1.5}, model, compartments={"input": 1, "central": 2})
    assert result == pytest.approx([absorbed + bolus(30, 2)])


@pytest.mark.parametrize("seed", range(3))
def test_shifting_time_and_splitting_doses_change_nothing(seed):
    rng = np.random.default_rng(seed)
    events = pd.DataFrame({"ID": rng.integers(4, size=60), "TIME": np.sort(rng.integers(40, size=60))})
    events = events.assign(AMT=rng.choice([0, 0, 8], size=60), DUR=rng.choice([0, 2.5], size=60), ADDL=1, II=3)
    events["DV"] = np.where(events["AMT"] > 0, np.nan, 1.0)
    halves = events.loc[events.index.repeat(1 + (events["AMT"] > 0))]
    expected = pytest.approx(predictions(events), rel=1e-9)
    assert predictions(events.assign(TIME=events["TIME"] - 1000.1)) == expected
    assert predictions(halves.assign(AMT=halves["AMT"] / 2)) == expected


def test_fixed_values_fill_in_and_error_parameters_are_optional():
    events, model = "ID,TIME,AMT,DV 1,0,100,. 1,5,.,1", {"kind": "one_compartment", "fixed": {"v": 10}}
    assert predictions(events, "cl = 2, kappa=1", model) == pytest.approx([bolus(100, 5)])


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ("cl=1", "no value is given for v"),
        ("CL=1,v=1", "Did you mean 'cl'"),
        ("cl=1,5,v=1", "cannot use '5'"),
        ("cl=-1,v=1", "must be a positive number"),
        ("cl=x,v=1", "cl is 'x'"),
    ],
)
def test_bad_values_are_refused(at, message):
    with pytest.raises(hierx.InputError, match=message):
        predictions("ID,TIME,AMT,DV 1,0,100,. 1,5,.,1", at)


def test_the_command_prints_csv_with_ids_as_text(tmp_path):
    rows = "".join(f"{name},0,100,.\n{name},0,.,1\n" for name in ("NA", "007", "=1+1"))
    (tmp_path / "data.csv").write_text("Id,TIME,AMT,DV\n" + rows)
    (tmp_path / "study.toml").write_text('model = "one_compartment"\ndata = { unit = ["ID"], events = "data.csv" }')
    result = CliRunner().invoke(app, ["predict", str(tmp_path / "study.toml"), "--at", "cl=2,v=10"])
    assert result.output == "ID,time,prediction\n007,0,10\n'=1+1,0,10\nNA,0,10\n"
