"""What each kind of row in an event table becomes."""

import numpy as np
import pandas as pd
import pytest
from core.data.tables import contents, read

from hierx import Dose, InputError, Needs


def test_without_evid_the_amount_marks_a_dose_and_a_value_beside_it_is_a_trough(table):
    [unit] = read(events=table("ID,TIME,AMT,DV\n1,0,10,0\n1,1,0,4\n1,2,10,.\n1,3,.,0\n1,4,10,2.5\n1,5,.,.")).units
    assert unit.doses == (Dose(0, 10), Dose(2, 10), Dose(4, 10))
    assert unit.times.tolist() == [1, 3, 4]
    assert unit.values.tolist() == [4, 0, 2.5]
    assert unit.doses_before.tolist() == [1, 2, 2]


def test_evid_and_mdv(table):
    dataset = read(
        events=table("""
            ID,TIME,AMT,DV,EVID,MDV
            1,0,10,7,1,1
            1,1,.,4,0,0
            1,2,.,3,0,1
            1,3,.,9,2,0
            1,4,.,.,3,1
            1,5,.,1,0,0
            1,0,20,.,4,1
            1,1,.,8,0,0""")
    )
    [unit] = dataset.units
    assert unit.doses == (Dose(0, 10), Dose(4, 0, reset=True), Dose(0, 20, reset=True))
    assert (unit.values.tolist(), unit.doses_before.tolist()) == ([4, 1, 8], [1, 2, 3])
    assert any("1 row" in note and "MDV = 1" in note for note in dataset.notes)


def test_file_order_settles_a_tie_but_separate_tables_put_the_sample_first(table):
    [unit] = read(events=table("ID,TIME,AMT,DV\n1,0,.,3\n1,0,10,.\n1,0,.,9\n1,0,.,8")).units
    assert (unit.values.tolist(), unit.doses_before.tolist()) == ([3, 9, 8], [0, 1, 1])
    [unit] = read(observations=table("ID,TIME,DV\n1,6,2\n1,0,3"), doses=table("ID,TIME,AMT\n1,6,5\n1,0,10")).units
    assert (unit.doses, unit.doses_before.tolist()) == ((Dose(0, 10), Dose(6, 5)), [0, 1])


def test_addl_gives_one_more_dose_and_a_sample_precedes_an_implied_dose(table):
    [unit] = read(events=table("ID,TIME,AMT,DV,ADDL,II\n1,0.7,10,.,3,0.1\n1,0.8,.,1,.,.\n1,2,.,1,.,.")).units
    assert [dose.time for dose in unit.doses] == pytest.approx([0.7, 0.8, 0.9, 1.0])
    assert unit.doses[1].time == 0.8  # although 0.7 + 0.1 is less
    assert unit.doses_before.tolist() == [1, 4]


def test_only_the_first_dose_is_steady_state_or_a_reset_and_both_cancel_pending_doses(table):
    [unit] = read(
        events=table("""
            ID,TIME,AMT,DV,EVID,SS,II,ADDL
            1,0,10,.,4,1,12,5
            1,20,7,.,1,1,6,9
            1,30,.,.,3,0,0,0
            1,40,.,1,0,0,0,0""")
    ).units
    steady = Dose(0, 10, reset=True, steady_state_interval=12), Dose(20, 7, steady_state_interval=6)
    assert unit.doses == (
        steady[0],
        Dose(12, 10, implied=True),
        steady[1],
        Dose(26, 7, implied=True),
        Dose(30, 0, reset=True),
    )
    assert unit.doses_before.tolist() == [5]


@pytest.mark.parametrize(("column", "value"), [("RATE", 4), ("DUR", 2.5), ("TINF", 2.5), ("Rate (mg/h)", 4)])
def test_infusions(table, column, value):
    [unit] = read(events=table(f"ID,TIME,AMT,DV,{column}\n1,0,10,.,{value}\n1,1,3,.,0\n1,2,.,1,.")).units
    assert unit.doses == (Dose(0, 10, 2.5, by_rate=column.lower().startswith("rate")), Dose(1, 3))


@pytest.mark.parametrize(("rate", "own", "other"), [(-1, "rate", "duration"), (-2, "duration", "rate")])
def test_a_modelled_rate_or_duration_needs_its_own_parameter(file, rate, own, other):
    events = file(f"ID,TIME,AMT,DV,RATE\n1,0,10,.,{rate}\n1,2,.,1,.")
    with pytest.raises(InputError, match=f"row 2: RATE is '{rate}'.*modelled_{own} = true"):
        read(events=events, needs=Needs(doses=True, **{f"modelled_{other}": True}))
    [unit] = read(events=events, needs=Needs(doses=True, **{f"modelled_{own}": True})).units
    assert unit.doses == (Dose(0, 10, modelled=True, by_rate=rate == -1),)


def test_a_superposed_steady_state_cancels_no_dose(table):
    [unit] = read(events=table("ID,TIME,AMT,DV,SS,II,ADDL\n1,0,10,.,1,24,1\n1,12,5,.,2,24,0\n1,30,.,1,.,.,.")).units
    assert unit.doses[1:] == (Dose(12, 5, steady_state_interval=24, superposed=True), Dose(24, 10, implied=True))


@pytest.mark.parametrize("amount", ["0", "."])
@pytest.mark.parametrize("evid", ["EVID", "KIND"])
def test_a_steady_infusion_has_a_rate_and_no_amount(table, amount, evid):
    [unit] = read(events=table(f"ID,TIME,AMT,DV,SS,RATE,{evid}\n1,0,{amount},.,1,4,1\n1,2,.,1,.,.,0")).units
    assert unit.doses == (Dose(0, 0, steady_rate=4),)


@pytest.mark.parametrize(
    ("extra", "cells", "message"),
    [
        ("SS,II", "3,12", "row 2: SS is '3'"),
        ("SS", "1", "row 2: SS is '1', which needs a dosing interval"),
        ("ADDL", "2", "row 2: ADDL is '2', which needs a dosing interval"),
        ("ADDL,II", "1.5,1", "whole number"),
        ("ADDL,II", "1000000000,1", "row 2: ADDL .* limit of 100,000"),
        ("EVID", "5", "row 2: EVID is '5'"),
        ("EVID", "10101", "long codes. Write the dose as EVID 1"),
        ("EVID", "0", "EVID says that this row is no dose"),
        ("RATE,DUR", "5,1", "not the amount divided by the rate"),
        ("RATE", "-3", "cannot be negative"),
    ],
)
def test_dose_rows_that_are_refused(file, extra, cells, message):
    with pytest.raises(InputError, match=message):
        read(events=file(f"ID,TIME,AMT,DV,{extra}\n1,0,10,.,{cells}\n1,2,.,1"))


def test_the_total_of_additional_doses_is_limited(file):
    rows = "".join(f"{unit},0,1,.,100000,1\n{unit},1,.,1,.,.\n" for unit in range(500))
    with pytest.raises(InputError, match="limit of 2,000,000"):
        read(events=file("ID,TIME,AMT,DV,ADDL,II\n" + rows))


def test_a_column_named_duration_on_every_row_may_be_a_covariate(file):
    events = file("ID,TIME,AMT,DV,duration\n1,0,10,.,12\n1,2,.,1,12")
    with pytest.raises(InputError, match="row 3: duration is '12', on a row with no dose"):
        read(events=events)
    dataset = read(events=events, columns={"dur": ""})
    assert (dataset.units[0].doses, dataset.covariates["duration"][0]) == ((Dose(0, 10),), 12)


@pytest.mark.parametrize("middle", ["1,5,.,2\n1,9,.,1", "1,5,.,2\n2,0,10,."])
def test_time_going_back_names_the_row_and_suggests_an_occasion(file, middle):
    with pytest.raises(InputError, match=r"row 5: TIME is '0'.*occasion column"):
        read(events=file(f"ID,TIME,AMT,DV\n1,0,10,.\n{middle}\n1,0,10,.\n1,5,.,2"))


def test_censoring(table):
    [unit] = read(
        events=table("""
            ID,TIME,AMT,DV,CENS,LIMIT
            1,0,10,.,0,.
            1,1,.,5,0,0
            1,2,.,0.5,1,.
            1,3,.,0.5,1,0
            1,4,.,<0.05,0,.
            1,5,.,blq,.,.
            1,6,.,40,-1,.
            1,7,.,> 30,0,90"""),
        lloq=0.2,
    ).units
    np.testing.assert_array_equal(unit.values, [5, 0.5, 0.5, 0.05, 0.2, 40, 30])
    np.testing.assert_array_equal(unit.lower, [np.nan, -np.inf, 0, -np.inf, -np.inf, 40, 30])
    np.testing.assert_array_equal(unit.upper, [np.nan, 0.5, 0.5, 0.05, 0.2, np.inf, 90])


@pytest.mark.parametrize(
    "text", ["DV\n1,0,10,.\n1,1,.,BLQ", "DV,BLQ\n1,0,10,.,0\n1,1,.,0,1", "DV,CENS\n1,0,10\n1,1,.,.,1"]
)
def test_blq_needs_a_limit_and_a_unit_with_only_censored_samples_stays(file, text):
    events = file("ID,TIME,AMT," + text)
    with pytest.raises(InputError, match=r"row 3: .*lloq = "):
        read(events=events)
    assert read(events=events, lloq=0.1).units[0].upper.tolist() == [0.1]


def test_a_column_of_limits(table):
    [unit] = read(observations=table("ID,TIME,DV,LLOQ\n1,1,BLQ,0.1\n1,2,<LOQ,0.3"), lloq=9).units
    assert unit.upper.tolist() == [0.1, 0.3]


@pytest.mark.parametrize("column", ["DVID", "YTYPE", "CMT"])
def test_endpoints_are_never_pooled(table, column):
    events = table(f"ID,TIME,AMT,DV,{column}\n1,0,10,.,.\n1,1,.,98,2\n1,1,.,9,1.0\n1,2,.,8,1")
    with pytest.raises(InputError, match=r"1 \(2 samples\), 2 \(1 sample\)"):
        read(events=events)
    with pytest.raises(InputError, match="no sample has"):
        read(events=events, endpoints=3)
    assert read(events=events, endpoints=1).units[0].values.tolist() == [9, 8]
    needs = Needs(doses=True, endpoints=("drug", "effect"))
    [unit] = read(events=events, needs=needs, endpoints={"effect": 2, "drug": 1}).units
    assert (unit.values.tolist(), unit.endpoints.tolist()) == ([98, 9, 8], [1, 0, 0])
    dataset = read(events=events, needs=needs, endpoints=1)
    assert dataset.units[0].endpoints.tolist() == [1, 0, 0]
    assert any("effect is the samples labelled 2" in note for note in dataset.notes)
    with pytest.raises(InputError, match="never pooled"):
        read(events=table(f"ID,TIME,AMT,DV,{column}\n1,1,.,9,1\n1,1,.,8,2\n1,2,.,7,3"), needs=needs, endpoints=1)


def test_cmt_is_a_label_and_several_need_a_map(table):
    assert read(events=table("ID,TIME,AMT,DV,CMT\n1,0,10,.,7\n1,1,.,9,3")).units[0].doses == (Dose(0, 10),)
    events, needs = (
        table("ID,TIME,AMT,DV,CMT\n1,0,10,.,1\n1,1,5,.,2\n1,2,.,9,2"),
        Needs(doses=True, compartments=("gut",)),
    )
    with pytest.raises(InputError, match=r"labels \(1, 2\)"):
        read(events=events, needs=needs)
    [unit] = read(events=events, needs=needs, compartments={"gut": 1, "input": 2}).units
    assert unit.doses == (Dose(0, 10, compartment="gut"), Dose(1, 5))


OCCASIONS = "ID,OCC,TIME,AMT,DV\n1,b,{0},20,.\n1,b,{1},.,2\n1,a,0,10,.\n1,a,2,.,3\n1,a,24,.,1\n2,a,50,30,.\n2,a,51,.,3"


def test_occasions_on_a_running_clock_keep_earlier_doses(table):
    events = table(OCCASIONS.format(24, 25))
    dataset = read(events=events, unit=["ID", "OCC"])
    assert [unit.doses for unit in dataset.units] == [(Dose(0, 10),), (Dose(0, 10), Dose(24, 20)), (Dose(50, 30),)]
    assert [unit.doses_before.tolist() for unit in dataset.units] == [[1, 1], [2], [1]]
    assert any("clock runs on" in note for note in dataset.notes)
    assert read(events=events, unit=["ID", "OCC"], clock="restarts").units[1].doses == (Dose(24, 20),)
    assert read(events=events, unit=["ID", "OCC"], exclude=["1/a"]).units[0].doses == (Dose(0, 10), Dose(24, 20))
    assert read(events=events, unit=["OCC", "ID"]).units[1].doses == (Dose(50, 30),)


def test_occasions_whose_clock_restarts_are_apart(table):
    dataset = read(events=table(OCCASIONS.format(0, 1)), unit=["ID", "OCC"])
    assert dataset.units[1].doses == (Dose(0, 20),)
    assert any("clock restarts" in note for note in dataset.notes)


def test_overlapping_occasions_need_the_clock_stated(table):
    events = table(OCCASIONS.format(12, 13))
    with pytest.raises(InputError, match="clock = "):
        read(events=events, unit=["ID", "OCC"])
    first, second, _ = read(events=events, unit=["ID", "OCC"], clock="running").units
    assert first.doses == second.doses == (Dose(0, 10), Dose(12, 20))
    assert (first.doses_before.tolist(), second.doses_before.tolist()) == ([1, 2], [2])


def test_a_clock_can_run_across_meals_and_restart_at_each_visit(table):
    rows = "".join(
        f"1,{v},dinner,0,{v},.\n1,{v},dinner,5,.,1\n1,{v},breakfast,12,{v}0,.\n1,{v},breakfast,13,.,1\n" for v in "12"
    )
    units = read(events=table("ID,VISIT,MEAL,TIME,AMT,DV\n" + rows), unit=["ID", "VISIT", "MEAL"]).units
    assert [[dose.amount for dose in unit.doses] for unit in units] == [[1, 10], [1], [2, 20], [2]]


def test_people_within_a_site_never_share_doses(table):
    events = table("SITE,ID,TIME,AMT,DV\n1,1,0,10,.\n1,1,1,.,1\n1,2,5,20,.\n1,2,6,.,1")
    assert read(events=events, unit=["SITE", "ID"]).units[1].doses == (Dose(5, 20),)


def test_comments_and_a_row_of_units_are_skipped_and_counted(table):
    dataset = read(
        events=table("""
            ID,TIME,AMT,DV
            ,h,mg,mg/l
            1,0,10,.
            # a remark
            C1,0.5,.,99
            1,1,.,4
            C sample lost
            @ another,3
            1,2,.,3""")
    )
    assert dataset.units[0].values.tolist() == [4, 3]
    assert any("4 rows" in note and "comments" in note for note in dataset.notes)
    assert any("1 row" in note and "units" in note for note in dataset.notes)


def test_a_first_column_named_c_marks_comments(table):
    assert read(events=table("C,ID,TIME,AMT,DV\n.,1,0,10,.\nC,1,1,.,99\n.,1,2,.,3")).units[0].values.tolist() == [3]


def test_ids_that_start_with_c_are_not_comments(table):
    rows = "ID,TIME,AMT,DV\n" + "".join(f"{{{k}}},0,10,.\n{{{k}}},1,.,4\n" for k in range(3))
    assert [unit.label for unit in read(events=table(rows.format("B", "C", "Carl"))).units] == ["B", "C", "Carl"]
    with pytest.raises(InputError, match="an ID or a comment"):
        read(events=table(rows.format("1", "C1", "C2")))
    assert len(read(events=table(rows.format("1", "C1", "C2")), comments=[]).units) == 3


def test_a_unit_with_no_sample_is_listed_and_left_out(table):
    dataset = read(events=table("ID,TIME,AMT,DV\n1,0,10,.\n1,1,.,4\nlost,0,10,.\nlost,1,.,."))
    assert [unit.key for unit in dataset.units] == [("1",)]
    assert any("no usable sample: lost" in note for note in dataset.notes)


@pytest.mark.parametrize("seed", range(5))
def test_interleaving_the_units_changes_nothing_and_doses_match_a_plain_expansion(seed):
    rng = np.random.default_rng(seed)
    events = pd.DataFrame({"ID": rng.integers(12, size=200), "TIME": np.sort(rng.integers(-20, 60, size=200))})
    is_dose = rng.random(200) < 0.3
    events = events.assign(AMT=is_dose * 5, DV=~is_dose * rng.random(200), ADDL=rng.integers(3, size=200), II=4)
    dataset = read(events=events)
    assert contents(dataset) == contents(read(events=events.sort_values("ID", ascending=False, kind="stable")))
    for unit in dataset.units:
        own = events[events["ID"] == int(unit.label)]
        doses = [
            (row.TIME + 4 * k, np.inf if k else row.Index)
            for row in own[own["AMT"] > 0].itertuples()
            for k in range(row.ADDL + 1)
        ]
        assert [dose.time for dose in unit.doses] == sorted(time for time, _ in doses)
        expected = [sum(dose < (row.TIME, row.Index) for dose in doses) for row in own[own["AMT"] == 0].itertuples()]
        assert unit.doses_before.tolist() == expected
