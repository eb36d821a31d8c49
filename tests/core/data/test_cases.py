"""Awkward tables, from the file to the predictions."""

import tomllib
from pathlib import Path

import pytest

import hierx

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text(encoding="utf-8"))
STUDY = '[data]\nunit = {unit}\nevents = "table.csv"\n{data}\n[model]\nkind = "one_compartment"\n{model}\n'
# What each refusal tells its reader to add under [data].
REMEDIES = {
    "day_or_month_first": ('columns = { date = "DATE" }\nday_first = true', [0.82085]),
    "unread_dose_column": ('columns = { dur = "t_inf" }', None),
    "unread_endpoint_column": ('columns = { dvid = "OBSID" }\nendpoints = "1"', [9.04837, 5.48812]),
    "unread_route_column": ('columns = { adm = "ROUTE" }\ncompartments = { input = "PO", central = "IV" }', None),
    "unread_row_marks": ('ignore = [{ "C" = ["X", "c"] }]', None),
    "missing_as_minus_99": ("missing_codes = [-99]", None),
    "logarithms": ('dv_scale = "log"', [9.04837, 3.01194, 0.27324, 0.082297]),
}


def predicted(case, folder):
    (folder / "table.csv").write_text(case["rows"], encoding="utf-8")
    if case.get("init"):
        hierx.starter_study(folder / "table.csv", folder / "study.toml")
    else:
        text = STUDY.format(**{"unit": ["ID"], "data": "", "model": ""} | case)
        (folder / "study.toml").write_text(text, encoding="utf-8")
    return hierx.predict(folder / "study.toml", case.get("at", "cl=1,v=10"))["prediction"].tolist()


@pytest.mark.parametrize("name", CASES)
def test_the_table_is_read_rightly_or_refused(name, tmp_path):
    case = CASES[name]
    try:
        found = predicted(case, tmp_path)
    except hierx.InputError as error:
        assert case["refused"] in str(error).replace(str(tmp_path), "")
    else:
        assert found == pytest.approx(case["wanted"], rel=2e-4)


@pytest.mark.parametrize("name", REMEDIES)
def test_following_the_message_gives_the_right_answer(name, tmp_path):
    case, (remedy, wanted) = CASES[name], REMEDIES[name]
    with pytest.raises(hierx.InputError) as refusal:
        predicted(case, tmp_path)
    assert remedy.split("\n")[0] in str(refusal.value)
    assert predicted(case | {"data": remedy}, tmp_path) == pytest.approx(wanted or case["wanted"], rel=2e-4)
