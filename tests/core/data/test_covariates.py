import numpy as np
import pytest
from core.data.tables import read

from hierx import InputError

GAPS = "ID,TIME,DV,WT,SEX\n1,1,1,50,M\n1,2,1,.,\n2,1,1,NA,F\n3,1,1,60,F\n4,1,1,100,"


def test_a_missing_covariate_is_an_error_only_in_use(table):
    np.testing.assert_array_equal(read(observations=table(GAPS)).covariates["WT"], [50, np.nan, 60, 100])
    with pytest.raises(InputError, match=r"wt is missing for 1 unit \(2\)"):
        read(observations=table(GAPS), used=["wt"])


def test_impute_and_drop(table):
    imputed = read(observations=table(GAPS), used=["wt", "SEX"], missing="impute").covariates
    assert (imputed["wt"].tolist(), imputed["SEX"].tolist()) == ([50, 60, 60, 100], ["M", "F", "F", "F"])
    dropped = read(observations=table(GAPS), used=["WT"], missing={"WT": "drop"})
    assert [unit.label for unit in dropped.units] == dropped.covariates["ID"].tolist() == ["1", "3", "4"]


def test_a_covariate_that_changes_within_a_unit(file):
    observations = file("ID,TIME,DV,WT\n1,5,1,70\n1,1,1,60\n2,1,1,80")
    assert "WT" not in read(observations=observations).covariates
    with pytest.raises(InputError, match=r"row 2: WT is '70'.*unit '1'"):
        read(observations=observations, used=["WT"])
    for rule, value in (("first", 60), ("mean", 65)):
        assert read(observations=observations, used=["WT"], within_unit=rule).covariates["WT"].tolist() == [value, 80]


def test_reference_levels_come_first(table):
    observations = table("ID,TIME,DV,ARM,RACE\n1,1,1,low,1\n2,1,1,placebo,2\n3,1,1,high,3")
    assert list(read(observations=observations).covariates["ARM"].cat.categories) == ["high", "low", "placebo"]
    frame = read(observations=observations, used=["ARM"], reference={"arm": "placebo", "RACE": 2}).covariates
    assert list(frame["ARM"].cat.categories) == ["placebo", "high", "low"]
    assert list(frame["RACE"].cat.categories) == ["2", "1", "3"]
    with pytest.raises(InputError, match="Did you mean 'placebo'"):
        read(observations=observations, reference={"ARM": "plasebo"})


def test_a_word_among_numbers_does_not_make_them_levels(file):
    with pytest.raises(InputError, match="row 4: WT is 'unknown'"):
        read(observations=file("ID,TIME,DV,WT\n1,1,1,70\n2,1,1,80\n3,1,1,unknown"), used=["WT"])


def test_one_level_spelt_in_two_ways(file):
    observations = file("ID,TIME,DV,SITE\n1,1,1,Z\u00fcrich\n2,1,1,Zu\u0308rich\n3,1,1,Bern\n4,1,1,bern")
    with pytest.raises(InputError, match="row 5: SITE is 'bern', but elsewhere it is 'Bern'"):
        read(observations=observations, used=["SITE"])
    assert read(observations=observations, used=["SITE"], reference={"SITE": "Bern"}).covariates["SITE"].nunique() == 3


def test_derived_covariates(table):
    derived = {
        "area": {"kind": "product", "of": ["HT", "HT"]},
        "bmi": {"kind": "ratio", "of": ["wt", "area"]},
        "size": {"kind": "ratio", "of": ["WT", 50]},
        "log_size": {"kind": "log", "of": "size"},
        "band": {"kind": "categories", "of": "bmi", "breaks": [25], "labels": ["lean", "heavy"]},
        "each": {"kind": "categories", "of": "HT"},
    }
    observations = table("ID,TIME,DV,WT,HT\n1,1,1,100,2\n2,1,1,50,2.5")
    frame = read(observations=observations, derived=derived, used=["band", "log_size"]).covariates
    assert frame["bmi"].tolist() == [25, 8]
    assert frame["log_size"].tolist() == pytest.approx([np.log(2), 0])
    assert (frame["band"].tolist(), frame["band"].cat.categories[0]) == (["heavy", "lean"], "lean")
    assert frame["each"].tolist() == ["2", "2.5"]


@pytest.mark.parametrize(
    ("of", "message"), [("WT", "not a finite number for 2"), ("x", "no column 'x'"), ("SEX", "'M'")]
)
def test_a_derived_covariate_that_cannot_be_computed(table, of, message):
    observations = table("ID,TIME,DV,WT,SEX\n1,1,1,5,M\n2,1,1,0,F")
    with pytest.raises(InputError, match=message):
        read(observations=observations, derived={"x": {"kind": "log", "of": of}}, used=["x"])


def test_copies_are_warned_of(table):
    observations = table("ID,TIME,DV,KG,G,AGE,SEX,MALE\n1,1,1,5,5000,1,M,1\n2,1,1,6,6000,9,F,0\n3,1,1,8,8000,2,F,0")
    first, second = read(observations=observations, used=["KG", "G", "AGE", "SEX", "MALE"]).warnings
    assert "KG and G are copies" in first
    assert "SEX and MALE are copies" in second
