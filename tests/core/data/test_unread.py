"""A column with no role passes or is refused by its shape."""

import numpy as np
import pandas as pd
import pytest
from core.data.tables import contents, read

from hierx import Dose, InputError, Needs

TIMES = [0, 1, 2, 6, 12, 13, 30]
EVENTS = pd.DataFrame(
    {
        "ID": np.repeat([1, 2], 7),
        "TIME": TIMES * 2,
        "AMT": [100, None, None, None, 50, None, None] * 2,
        "DV": [None, 9.1, 8.2, 5.5, None, 7.3, 1.4, None, 8.8, 7.9, 4.9, None, 6.6, 0],
    }
)
IS_DOSE = EVENTS["AMT"].notna()


def on_doses(*values, elsewhere=None):
    column = pd.Series(elsewhere, EVENTS.index, dtype=object)
    column[IS_DOSE] = (list(values) * 4)[:4]
    return column


def on_rows(**marks):
    return pd.Series({row: mark for mark, row in marks.items()}, dtype=object).reindex(EVENTS.index)


HARMLESS = {
    "WT": np.repeat([70.5, 81], 7),
    "Body weight (kg)": [70.5, *[None] * 6, 81, *[None] * 6],
    "PROT": "AB-12",
    "NDOSE_MG": 100,
    "planned": EVENTS["AMT"],
    "Dose (mg/kg)": on_doses(1.4, 0.7, 1.2, 0.6),
    "since": [0, 1, 2, 6, 0, 1, 18] * 2,
    "FA1": on_doses(1, elsewhere=0),
    "given": on_doses("yes", elsewhere="no"),
    "units": on_doses("mg"),
    "way": on_doses("IV bolus", "intravenous"),
    "ROUTE": "oral",
    "said": on_doses("taken with food", None, "vomited", None),
    "seen": on_rows(haemolysed=13, late=2),
    "REC": range(14),
    "LNC": np.log(EVENTS["DV"].astype(float) + 1),
    "fed": [0, 0, 0, 0, 1, 1, 1] * 2,
    "SEXF": np.repeat([0, 1], 7),
    "born": np.repeat(["1980-02-03", "1975-11-30"], 7),
    "DATE": (["2024-03-01"] * 6 + ["2024-03-02"]) * 2,
    "DAY": ([1] * 6 + [2]) * 2,
    "empty": None,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_column_needs_no_setting(name):
    assert contents(read(events=EVENTS.assign(**{name: HARMLESS[name]})))[0] == contents(read(events=EVENTS))[0]


@pytest.mark.parametrize("name", ["Comment", "WT", "line"])
def test_a_harmless_first_column(name):
    column = {"Comment": on_rows(late=2), "WT": HARMLESS["Body weight (kg)"], "line": range(14)}[name]
    assert len(read(events=pd.DataFrame({name: column}).join(EVENTS)).units) == 2


@pytest.mark.parametrize(
    ("name", "column", "role"),
    [
        ("LEN", on_doses(2), "dur"),
        ("X7", on_doses(0.5, 0, elsewhere=0), "dur"),
        ("over", on_doses("30 min"), "dur"),
        ("infusion_h", on_doses(1), "dur"),
        ("InfRate", on_doses(50, 25), "rate"),
        ("Dose rate", EVENTS["AMT"], "rate"),
        ("TAU", on_doses(12), "ii"),
        ("regimen", on_doses("q12h", "BID"), "ii"),
        ("STEADY", on_doses(1, elsewhere=0), "ss"),
        ("SS_FLAG", on_doses("Y"), "ss"),
        ("chronic", on_doses(1, 0, elsewhere=0), "ss"),
        ("how", np.repeat(["Oral", "i.v."], 7), "adm"),
        ("VIA", on_doses("SC", "IV infusion"), "adm"),
        ("ROUTEN", np.repeat([1, 2], 7), "adm"),
        ("INFDUR", 2, "dur"),
        ("port", on_doses("A", "B"), "adm"),
        ("LOW", [0] * 13 + [1], "blq"),
        ("status", on_rows(BLQ=13), "blq"),
    ],
)
def test_a_suspect_column_is_refused_until_it_is_set_aside(name, column, role):
    events = EVENTS.assign(**{name: column})
    with pytest.raises(InputError, match=f'row \\d+: {name} is .*columns = {{ {role} = "{name}" }}.*unused = '):
        read(events=events)
    dataset = read(events=events, unused=name)
    assert contents(dataset)[0] == contents(read(events=EVENTS))[0]
    assert dataset.columns["the events table"][name] == "set aside by the study"


def test_a_covariate_in_use_may_be_on_the_doses_row_alone():
    events = EVENTS.assign(ALB=HARMLESS["Body weight (kg)"])
    assert read(events=events, used=["ALB"]).covariates["ALB"].tolist() == [70.5, 81]
    with pytest.raises(InputError, match="ALB"):
        read(events=events)


def test_a_table_of_doses_is_judged_too(table):
    samples, doses = table("ID,TIME,DV\n1,3,5"), table("ID,TIME,AMT,hours,unit\n1,0,10,2,mg")
    with pytest.raises(InputError, match='dur = "hours"'):
        read(observations=samples, doses=doses)
    assert read(observations=samples, doses=doses, columns={"dur": "hours"}).units[0].doses == (Dose(0, 10, 2),)


def test_routes_that_the_labels_tell_apart_are_harmless():
    events = EVENTS.assign(CMT=on_doses(1, 2, elsewhere=2), ROUTE=on_doses("PO", "IV"))
    needs = Needs(doses=True, compartments=("central",))
    [unit, _] = read(events=events, needs=needs, compartments={"input": 1, "central": 2}).units
    assert [dose.compartment for dose in unit.doses] == ["", "central"]
    with pytest.raises(InputError, match='adm = "ADM"'):
        read(events=EVENTS.assign(CMT=1, ADM=on_doses(1, 2)))


def test_a_flag_on_empty_samples_censors_them_once_it_has_its_role():
    events = EVENTS.assign(DV=EVENTS["DV"].replace(0, None), under=on_rows(Y=13))
    with pytest.raises(InputError, match='blq = "under"'):
        read(events=events)
    assert read(events=events, columns={"blq": "under"}, lloq=0.5).units[1].upper[-1] == 0.5


def test_labels_that_recur_at_one_time_may_be_endpoints_but_replicates_pass():
    twice = pd.concat([EVENTS.assign(what="parent"), EVENTS[~IS_DOSE].assign(what="metabolite")]).sort_index(
        kind="stable"
    )
    with pytest.raises(InputError, match='dvid = "what"'):
        read(events=twice)
    assert len(read(events=twice, columns={"dvid": "what"}, endpoints="parent").units[0]) == 5
    assert len(read(events=twice.assign(what=range(len(twice)))).units[0]) == 10


def test_a_trough_and_a_peak_at_one_time_are_one_endpoint(table):
    assert len(read(events=table("ID,TIME,AMT,DV,when\n1,0,.,2,pre\n1,0,10,.,dose\n1,0,.,9,post")).units[0]) == 2


@pytest.mark.parametrize(
    "events", [pd.DataFrame({"skip": on_rows(x=2)}).join(EVENTS), EVENTS.assign(EXCLF=on_rows(Y=2))]
)
def test_marked_rows_must_be_ignored_or_kept(events):
    [name] = set(events) - set(EVENTS)
    with pytest.raises(InputError, match=f"row 3: {name} is .* ignore = "):
        read(events=events)
    assert len(read(events=events, ignore=[{name: events[name][2]}]).units[0]) == 4
    assert len(read(events=events, unused=[name]).units[0]) == 5


def test_an_unused_column_must_exist_and_loses_its_role():
    with pytest.raises(InputError, match=r"data\.unused: no table has a column 'WGT'"):
        read(events=EVENTS, unused=["WGT"])
    assert read(events=EVENTS.assign(RATE=72), unused=["RATE"]).units[0].doses[0] == Dose(0, 100)
