from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import optimize

from hierx import FitError, InputError, Signal, Unit, UnitTarget
from hierx.core.model.model import Model
from hierx.plugins.estimators.optimisers import LeastSquares, MaximumPosterior
from hierx.plugins.glucose import MinimalModel, TwoCompartmentMinimalModel

TIMES = np.array([-10, 0, 4, 8, 12, 20, 30, 45, 60, 90, 120, 180.0])
GLUCOSE = np.array([88, 92, 290, 240, 215, 180, 140, 108, 92, 82, 83, 87.0])
INSULIN = np.array([7, 9, 108, 58, 38, 30, 25, 18, 12, 8, 7, 8.0])
THETA = np.array([[6e-4, 0.02, 0.03, 280], [0.5e-4, 0.01, 0.1, 300]])


def subject(glucose=GLUCOSE, insulin=INSULIN, times=TIMES, **more):
    """As the readers build it: a missing sample is left out."""
    has_glucose, has_insulin = ~np.isnan(glucose), ~np.isnan(insulin)
    inputs = {"insulin": Signal(times[has_insulin], insulin[has_insulin])}
    return Unit.of(times[has_glucose], glucose[has_glucose], inputs=inputs, **more)


def without(values, missing):
    return np.where(missing, np.nan, values)


def predict(model, unit, theta=THETA):
    return model.predict(theta, model.prepare(unit))


def derived(model, unit):
    return {each.name: each.values for each in model.derived(THETA, model.prepare(unit))}


def test_early_glucose_is_not_fitted():
    assert MinimalModel().prepare(subject()).times[0] == 8
    assert MinimalModel(first_glucose_time=0).prepare(subject()).times[0] == 4


@pytest.mark.parametrize(
    ("settings", "glucose", "insulin"),
    [
        ({}, 90, 8),
        ({"basal_from": -5}, 92, 9),
        ({"basal_from": 120, "basal_to": 180}, 85, 7.5),
        ({"basal_glucose": "gb", "basal_insulin": "ib"}, 95, 6),
    ],
)
def test_basal_values(settings, glucose, insulin):
    unit, model = subject(constants={"gb": 95, "ib": 6}), MinimalModel(**settings)
    expected = predict(MinimalModel(basal_glucose=glucose, basal_insulin=insulin), unit)
    np.testing.assert_allclose(predict(model, unit), expected)
    np.testing.assert_allclose(predict(model, model.prepare(unit)), expected)


def test_other_units_give_the_same_curve_and_the_same_indices():
    molar, unit = MinimalModel(glucose_unit="mmol/l", insulin_unit="pmol/l"), subject(GLUCOSE / 18, INSULIN * 6)
    np.testing.assert_allclose(predict(molar, unit, THETA / [1, 1, 1, 18]) * 18, predict(MinimalModel(), subject()))
    for name, values in derived(MinimalModel(), subject()).items():
        np.testing.assert_allclose(derived(molar, unit)[name], values)
    assert molar.parameters()[3].prior.median == pytest.approx(300 / 18, rel=0.01)


def test_derived_quantities():
    area = 4 * (1 + 100) / 2 + 4 * (100 + 50) / 2 + 2 * (50 + 40) / 2
    found = derived(MinimalModel(), subject())
    np.testing.assert_allclose(found["acute_insulin_response"], area)
    np.testing.assert_allclose(found["disposition_index"], area * THETA[:, 0])
    assert found["si_above_threshold"].tolist() == [True, False]


def test_missing_samples_are_used_as_far_as_they_go():
    gaps = subject(without(GLUCOSE, TIMES == 20), without(INSULIN, TIMES == 45))
    filled = subject(insulin=np.where(TIMES == 45, (25 + 12) / 2, INSULIN))
    expected = np.delete(predict(MinimalModel(), filled), 2, axis=1)
    np.testing.assert_allclose(predict(MinimalModel(), gaps), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        (subject(glucose=without(GLUCOSE, TIMES <= 0)), "no basal glucose"),
        (subject(insulin=without(INSULIN, TIMES <= 0)), "no basal insulin"),
        (subject(insulin=without(INSULIN, TIMES > 90)), "insulin ends at minute 90.* 180"),
        (subject(insulin=without(INSULIN, True)), "no insulin"),
        (subject(times=TIMES / 60), "time is in minutes"),
    ],
)
def test_one_subjects_problem_fails_that_subject_only(unit, message):
    with pytest.raises(FitError, match=message):
        MinimalModel().prepare(unit)


@pytest.mark.parametrize(
    ("settings", "unit", "message"),
    [
        ({}, subject(glucose=GLUCOSE / 18), 'glucose_unit = "mmol/l"'),
        ({"glucose_unit": "mmol/l"}, subject(), 'glucose_unit = "mg/dl"'),
        ({"basal_glucose": 5}, subject(), "basal glucose is 5"),
        ({}, subject(insulin=INSULIN * 20), 'insulin_unit = "pmol/l"'),
        ({"insulin_unit": "pmol/l"}, subject(), 'insulin_unit = "µU/ml"'),
        ({"priors": {"si": {"kind": "uniform", "low": 0, "high": 100}}}, subject(), "write 2e-4"),
        ({"priors": {"si": {"kind": "flat_then_exponential", "knee": 2, "scale": 1}}}, subject(), "write 2e-4"),
        ({"priors": {"sg": {"kind": "uniform", "low": 0, "high": 1000}}}, subject(), "prior of sg"),
        ({"si_threshold": 2}, subject(), "si_threshold is 2"),
    ],
)
def test_wrong_units_stop_the_study_unless_the_user_insists(settings, unit, message):
    with pytest.raises(InputError, match=message):
        MinimalModel(**settings).prepare(unit)
    assert len(MinimalModel(**settings, check_units=False).prepare(unit)) == 9


@pytest.mark.parametrize("column", ["glucose", "insulin"])
def test_a_code_for_a_missing_value_is_refused(column):
    values = {"glucose": GLUCOSE, "insulin": INSULIN}[column]
    with pytest.raises(InputError, match=f"{column} is -99"):
        MinimalModel().prepare(subject(**{column: np.where(TIMES == 0, -99, values)}))


def test_an_empty_basal_window_is_refused():
    with pytest.raises(ValidationError, match="Raise basal_to"):
        MinimalModel(basal_from=120)


def test_least_squares_agrees_with_scipys_own():
    model = MinimalModel(error="known_cv")
    unit = model.prepare(subject())
    fit = optimize.least_squares(
        lambda theta: (model.predict(theta[None], unit)[0] / unit.values - 1) / 0.02, THETA[0], x_scale=THETA[0]
    )
    estimate = LeastSquares().estimate(UnitTarget(Model(model), unit), np.random.default_rng(1))
    np.testing.assert_allclose(estimate.value, fit.x, rtol=2e-3)
    np.testing.assert_allclose(estimate.sd, np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac))), rtol=5e-3)


def test_map_recovers_the_two_compartment_model_from_precise_data():
    model = TwoCompartmentMinimalModel(error={"kind": "known_cv", "cv": 1e-5})
    truth, unit = np.array([9e-4, 0.025, 0.04, 330, 0.06, 0.08]), model.prepare(subject())
    unit = replace(unit, values=model.predict(truth[None], unit)[0])
    estimate = MaximumPosterior().estimate(UnitTarget(Model(model), unit), np.random.default_rng(1))
    np.testing.assert_allclose(estimate.value, truth, rtol=0.02)


def test_insulin_is_basal_until_the_injection():
    early = subject(times=np.where(TIMES == 0, -5, TIMES), insulin=np.where(TIMES <= 0, 8, INSULIN))
    on_time = subject(insulin=np.where(TIMES <= 0, 8, INSULIN))
    np.testing.assert_allclose(predict(MinimalModel(), early), predict(MinimalModel(), on_time))
    responses = (derived(MinimalModel(), each)["acute_insulin_response"] for each in (early, on_time))
    np.testing.assert_allclose(*responses)
