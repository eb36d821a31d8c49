import itertools

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from hierx import Signal, Unit
from hierx.plugins.glucose.models import MinimalModel, TwoCompartmentMinimalModel

TIMES = np.array([8, 10, 13, 19, 22, 25, 30, 40, 50, 70, 100, 140, 180, 240.0])
INSULIN = Signal(
    np.array([-10, 0, 2, 4, 7, 12, 19, 22, 24, 28, 35, 45, 60, 90, 120, 180, 245.0]),
    np.array([11, 9, 60, 130, 70, 45, 30, 420, 390, 210, 70, 30, 16, 8, 7, 9, 10.0]),
)
UNIT = Unit.of(TIMES, 100, inputs={"insulin": INSULIN})
BASAL = {"basal_glucose": 90, "basal_insulin": 10}
MODELS = [MinimalModel(**BASAL), TwoCompartmentMinimalModel(**BASAL)]
both_models = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.kind)


def reference(theta, times=TIMES):
    si, sg, p2, g0, k21, k12 = *theta, *[0, 1][len(theta) - 4 :]

    def slopes(time, state):
        glucose, slow, action = state
        return [
            -(sg + k21 + action) * glucose + k12 * slow + sg * 90,
            k21 * glucose - k12 * slow,
            -p2 * (action - si * (np.interp(time, *INSULIN) - 10)),
        ]

    knots = np.union1d(INSULIN.times.clip(0), times)
    states = [[g0, 90 * k21 / k12, 0]]
    for span in itertools.pairwise(knots):
        states.append(solve_ivp(slopes, span, states[-1], method="LSODA", rtol=1e-10, atol=1e-13).y[:, -1])
    return np.array(states)[np.searchsorted(knots, times), 0]


def log_uniform(model, low, high, size):
    size = size, len(model.parameters())
    return np.exp(np.random.default_rng(1).uniform(np.log(low[: size[1]]), np.log(high[: size[1]]), size))


def worst_error(model, theta):
    return np.abs(model.predict(theta, UNIT) / [reference(row) for row in theta] - 1).max()


@both_models
def test_matches_an_ode_solver_over_human_values(model):
    theta = log_uniform(model, [1e-6, 2e-3, 2e-3, 150, 0.02, 0.03], [2e-3, 0.06, 0.3, 500, 0.1, 0.15], 25)
    assert worst_error(model, theta) < 2e-6


@both_models
def test_stays_accurate_along_the_ridge_where_only_p2_times_si_matters(model):
    theta = np.array([[2e-6 / p2, 0.02, p2, 300, 0.05, 0.07] for p2 in np.logspace(-12, -2, 6)])
    assert worst_error(model, theta[:, : len(model.parameters())]) < 1e-6


@both_models
def test_stays_close_at_rates_far_faster_than_a_step(model):
    theta = log_uniform(model, [1e-4, 0.3, 0.3, 150, 0.1, 0.1], [0.03, 100, 100, 500, 10, 10], 10)
    assert worst_error(model, theta) < 0.01


@both_models
def test_is_positive_and_finite_everywhere(model):
    theta = log_uniform(model, [1e-12, 1e-12, 1e-12, 1e-3, 1e-9, 1e-9], [1e3, 1e3, 1e3, 1e5, 1e3, 1e3], 20_000)
    predicted = model.predict(theta, UNIT)
    assert ((predicted > 0) & (predicted < np.inf)).all()


@pytest.mark.parametrize(("si", "p2"), [(0, 0.03), (5e-4, 0)])
def test_without_insulin_action_glucose_decays_exponentially(si, p2):
    predicted = MODELS[0].predict(np.array([[si, 0.02, p2, 300]]), UNIT)
    np.testing.assert_allclose(predicted[0], 90 + 210 * np.exp(-0.02 * TIMES), rtol=1e-8)


@both_models
def test_predicts_on_any_grid(model):
    theta = np.array([[6e-4, 0.02, 0.03, 280, 0.05, 0.07][: len(model.parameters())]])
    times = np.random.default_rng(2).permutation([0, 0, 22, *np.linspace(0.01, 240, 150)])
    predicted = model.predict(theta, Unit.of([-5, *times], inputs=UNIT.inputs))[0]
    np.testing.assert_allclose(predicted, [90, *reference(theta[0], times)], rtol=1e-6)


@both_models
def test_units_bound_together_give_what_each_gives_alone(model):
    other = Unit.of([9.5, 33, 71], inputs={"insulin": Signal(np.array([3, 20, 80.0]), np.array([50, 90, 4.0]))})
    units = [other, UNIT, other.take(np.array([1]))]
    theta = log_uniform(model, [1e-5, 0.01, 0.01, 200, 0.02, 0.03], [1e-3, 0.03, 0.1, 400, 0.1, 0.1], 48)
    theta = theta.reshape(3, 16, -1)
    batch = model.bind(units)
    alone = np.concatenate([model.predict(rows, unit).T for rows, unit in zip(theta, units, strict=True)])
    for n_rows in (16, 8):
        np.testing.assert_array_equal(batch(theta[:, :n_rows].transpose(0, 2, 1).copy()), alone[:, :n_rows])
