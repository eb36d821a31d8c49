"""Values that are not what they seem, and doses that have no row."""

import numpy as np
import pandas as pd
import pytest
from core.data.tables import read

from hierx import Dose, InputError, Needs

DRUG = Needs(doses=True, concentration=True)


def test_a_missing_code_in_a_covariate_in_use(table):
    samples = table("ID,TIME,DV,WT\n1,1,5,70\n2,1,4,-999\n3,-999,3,80")
    with pytest.raises(InputError, match=r"row \d: WT is '-999'.*missing_codes = \[-999\]"):
        read(observations=samples, used=["WT"])
    dataset = read(observations=samples, used=["WT"], missing_codes=[-999], missing="drop")
    assert [unit.times.tolist() for unit in dataset.units] == [[1], [-999]]
    assert read(observations=samples, used=["WT"], missing_codes=[]).covariates["WT"][1] == -999


def test_minus_99_among_negative_values_is_a_value(table):
    assert read(observations=table("ID,TIME,DV\n1,1,-40\n1,2,-99")).units[0].values.tolist() == [-40, -99]


def test_unmarked_values_below_the_limit(table):
    samples = table("ID,TIME,DV,LLOQ\n1,1,5,0.1\n1,2,0.1,0.1\n1,3,0.05,0.1")
    with pytest.raises(InputError, match=r"DV is '0\.05', below its limit"):
        read(observations=samples)
    np.testing.assert_equal(read(observations=samples, below_lloq="censor").units[0].upper, [np.nan, np.nan, 0.1])
    assert read(observations=samples, below_lloq="keep").units[0].values.tolist() == [5, 0.1, 0.05]


def simulated(transform, name="DV"):
    times, rng = np.array([0, 1, 2, 4, 8, 12, 24, 36, 48, 72]), np.random.default_rng(1)
    values = transform(np.tile(400 * np.exp(-0.1 * times), 20), rng.normal(size=200))
    table = pd.DataFrame({"ID": np.repeat(range(20), 10), "TIME": np.tile(times, 20), name: values})
    return table.assign(AMT=(table["TIME"] == 0) * 10, EVID=(table["TIME"] == 0) * 1)


def test_logarithms_are_refused_until_named_but_noise_around_zero_is_not():
    logs = simulated(lambda curve, noise: np.log(curve) + 0.2 * noise)
    with pytest.raises(InputError, match='dv_scale = "log"'):
        read(events=logs, needs=DRUG)
    np.testing.assert_allclose(read(events=logs, needs=DRUG, dv_scale="log").units[0].values, np.exp(logs["DV"][1:10]))
    assert read(events=logs, needs=DRUG, dv_scale="natural").units[0].values[-1] < 0
    assert read(events=logs).units[0].values[-1] < 0  # another model's response may be negative
    assert len(read(events=simulated(lambda curve, noise: curve / 40 + noise), needs=DRUG).units) == 20


def test_a_column_named_as_a_logarithm(table):
    events = table("ID,TIME,AMT,LNDV,CENS\n1,0,10,.,0\n1,1,.,2,0\n1,9,.,0,1")
    with pytest.raises(InputError, match="dv_scale"):
        read(events=events, needs=DRUG, columns={"dv": "LNDV"})
    [unit] = read(events=events, needs=DRUG, columns={"dv": "LNDV"}, dv_scale="log10").units
    assert (unit.values.tolist(), unit.upper[1]) == ([100, 1], 1)


def test_a_dose_on_every_row_is_one_dose_at_time_zero(table):
    dataset = read(events=table("ID,TIME,AMT,DV\na,0,4,0\na,1,4,9\na,4,4,.\na,9,4,2\nb,0,5,8\nb,9,5,1\nc,1,0,0"))
    assert [unit.doses for unit in dataset.units] == [(Dose(0, 4),), (Dose(0, 5),), ()]
    assert [unit.doses_before.tolist() for unit in dataset.units] == [[0, 1, 1], [1, 1], [0]]
    assert any("one dose at time zero" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("rows", "doses"),
    [
        ("1,1,0,5,.\n1,1,12,5,2\n1,1,24,5,3\n1,1,36,5,3.2", 4),
        ("1,1,0,5,.\n1,1,1,5,9\n1,1,12,5,.\n1,1,30,5,1", 4),
        ("1,1,1,5,9\n1,1,9,5,2\n1,2,169,5,9\n1,2,177,5,2", 2),
    ],
)
def test_rows_that_may_each_be_a_dose_need_a_word_from_the_study(table, rows, doses):
    settings = {"events": table(f"ID,OCC,TIME,AMT,DV\n{rows}"), "unit": ["ID", "OCC"]}
    with pytest.raises(InputError, match="single_dose = true"):
        read(**settings)
    assert len(read(**settings, single_dose=False).units[0].doses) == doses
    assert read(**settings, single_dose=True).units[0].doses == (Dose(0, 5),)


def test_compartment_zero_is_the_default_one(table):
    [unit] = read(events=table("ID,TIME,AMT,DV,CMT\n1,0,10,.,0\n1,1,5,.,1\n1,2,.,9,0\n1,3,.,8,2")).units
    assert (unit.doses, len(unit)) == ((Dose(0, 10), Dose(1, 5)), 2)
    with pytest.raises(InputError, match="never pooled"):
        read(events=table("ID,TIME,AMT,DV,CMT\n1,0,10,.,1\n1,2,.,9,0\n1,2,.,80,2"))
