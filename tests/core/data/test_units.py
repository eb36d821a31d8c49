"""Keys, joins, and leaving rows and units out."""

import numpy as np
import pandas as pd
import pytest
from core.data.tables import Reader, contents, read

from hierx import Dose, FitError, InputError, Needs


def test_ids_are_text_in_natural_order(table):
    dataset = read(observations=table("ID,TIME,DV\nÜnal,1,1\n10,1,2\nNA,1,3\n7,1,4\n007,1,5\n=1+1,1,6\n@A1,1,7"))
    assert dataset.covariates["ID"].tolist() == ["007", "7", "10", "=1+1", "@A1", "NA", "Ünal"]
    assert [unit.values[0] for unit in dataset.units] == [5, 4, 2, 6, 7, 3, 1]


@pytest.mark.parametrize("spelling", ["7.0", "007"])
@pytest.mark.parametrize(("setting", "text"), [("doses", "ID,TIME,AMT\n{},0,1"), ("covariates", "ID,WT\n{},70")])
def test_a_join_that_fails_on_spelling_says_so(table, spelling, setting, text):
    with pytest.raises(InputError, match=f"spelt '{spelling}' here and '7'"):
        read(observations=table("ID,TIME,DV\n7,1,1"), **{setting: table(text.format(spelling))})


def test_side_tables_join_on_the_unit_columns_that_they_have(table):
    observations = table("ID,MEAL,TIME,DV\n1,x,1,1\n1,y,9,1\n2,x,1,1")
    doses, covariates = table("ID,TIME,AMT\n2,0,7\n1,0,5\n1,8,6\n3,0,1"), table("MEAL,SIZE\ny,80\nx,50")
    dataset = read(unit=["ID", "MEAL"], observations=observations, doses=doses, covariates=covariates)
    assert [unit.doses for unit in dataset.units] == [(Dose(0, 5), Dose(8, 6))] * 2 + [(Dose(0, 7),)]
    assert [unit.doses_before.tolist() for unit in dataset.units] == [[1], [2], [1]]
    assert dataset.covariates["SIZE"].tolist() == [50, 80, 50]
    assert any("no usable sample: 3" in note for note in dataset.notes)
    assert read(observations=observations, doses=table("TIME,AMT\n0,4")).units[1].doses == (Dose(0, 4),)
    with pytest.raises(InputError, match="none of the unit columns"):
        read(observations=observations, doses=table("SUBJ,TIME,AMT\n1,0,4\n2,0,5"))
    with pytest.raises(InputError, match="no doses for 2"):
        read(observations=observations, doses=table("ID,TIME,AMT\n1,0,4"))


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_rows_in_separate_tables_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    keys = pd.DataFrame({"ID": rng.integers(4, size=120), "OCC": rng.integers(2, size=120)})
    times = rng.integers(6, size=120) + 10 * keys["OCC"]
    tables = {
        "observations": keys.assign(TIME=times, DV=rng.random(120), WT=rng.random(120)),
        "doses": keys.assign(TIME=times, AMT=rng.random(120)),
    }
    shuffled = {name: frame.sample(frac=1, random_state=rng) for name, frame in tables.items()}
    for rule in ("first", "mean"):
        settings = {"unit": ["ID", "OCC"], "used": ["WT"], "within_unit": rule}
        assert contents(read(**settings, **tables)) == contents(read(**settings, **shuffled))


def test_no_unit_column_means_one_unit_with_read_only_arrays(table):
    dataset = read(unit=[], observations=table("TIME,DV\n2,5\n1,6"))
    [unit] = dataset.units
    assert (unit.key, unit.values.tolist(), len(dataset.covariates)) == ((), [6, 5], 1)
    with pytest.raises(ValueError, match="read-only"):
        unit.values[0] = 0


def test_ignore_rules_skip_and_count_rows(table):
    observations = table("ID,TIME,DV,FLAG\n1,1,5,\n1,2.0,haemolysed,\n2,2,6,\n2,3,9000,\n2,4,7,Bad")
    rules = [{"ID": 1, "time": 2}, {"DV": {"above": 1000}}, {"FLAG": ["bad", "lost"]}, {"ID": "01"}]
    dataset = read(observations=observations, ignore=rules)
    assert [unit.values.tolist() for unit in dataset.units] == [[5], [6]]
    assert sum("1 row" in note and "data.ignore" in note for note in dataset.notes) == 3
    assert "Rule 4" in dataset.warnings[0]
    with pytest.raises(InputError, match="no column 'FLAGS'"):
        read(observations=observations, ignore=[{"FLAGS": 1}])


def test_excluded_units_are_not_even_parsed(table):
    observations = table("ID,OCC,TIME,DV\n1,1,1,5\n1,2,1,oops\n2,1,1,6\n2,2,x,7\n3,1,1,8")
    dataset = read(unit=["ID", "OCC"], observations=observations, exclude=["1/2", {"ID": 2}])
    assert [unit.label for unit in dataset.units] == ["1/1", "3/1"]
    with pytest.raises(InputError, match="no unit '4/1'"):
        read(unit=["ID", "OCC"], observations=observations, exclude=["4/1"])


def test_prepare_can_fail_a_unit_or_empty_it(table):
    class Fussy(Reader):
        def prepare(self, unit):
            if unit.label == "1":
                raise FitError("no basal sample")
            return unit.take(unit.times > 5)

    dataset = read(observations=table("ID,TIME,DV,WT\n1,9,1,50\n2,1,1,60\n3,9,1,70"), model=Fussy())
    assert dataset.failed == {("1",): "no basal sample"}
    assert dataset.covariates.to_dict("list") == {"ID": ["3"], "WT": [70]}
    assert any("the model uses: 2" in note for note in dataset.notes)


def test_a_model_with_no_clock_reads_columns_and_constants(table):
    needs = Needs(response=None, time=False, columns=("events",), constants=("weight",))
    [unit] = read(observations=table("ID,r,WT\n1,4,70"), needs=needs, columns={"events": "r", "weight": "WT"}).units
    assert (unit.columns["events"].tolist(), unit.constants) == ([4], {"weight": 70})
    assert np.isnan([unit.times, unit.values]).all()


def test_a_value_that_the_error_model_cannot_produce_names_its_row(file):
    with pytest.raises(InputError, match=r"table1\.csv, row 3"):
        read(observations=file("ID,TIME,DV\n1,2,5\n1,1,0"), model=Reader(error="log_normal"))
