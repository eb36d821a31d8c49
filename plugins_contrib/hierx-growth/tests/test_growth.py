import numpy as np
import pandas as pd
import pytest
from hierx_growth import Growth
from scipy.integrate import solve_ivp

import hierx
from hierx.testing import check_plugin

THETA = np.array([[80.0, 0.6, 5.0]])
SLOPES = {
    "logistic": lambda time, size: 0.6 * size * (1 - size / 80),
    "gompertz": lambda time, size: 0.6 * size * np.log(80 / size),
}


@pytest.mark.parametrize("curve", SLOPES)
def test_it_keeps_its_contract(curve):
    check_plugin(Growth(curve=curve))


@pytest.mark.parametrize("curve", SLOPES)
def test_the_curve_solves_its_differential_equation(curve):
    model, unit = Growth(curve=curve), hierx.Unit.of(np.linspace(3, 15, 121))
    sizes = model.predict(THETA, unit)[0]
    assert sizes == pytest.approx(solve_ivp(SLOPES[curve], (3, 15), sizes[:1], t_eval=unit.times, rtol=1e-10).y[0])
    slopes = SLOPES[curve](unit.times, sizes)
    assert unit.times[slopes.argmax()] == pytest.approx(5)
    assert model.derived(THETA, unit)[0].values == pytest.approx(slopes.max())


def test_a_study_recovers_the_simulated_population():
    rng, times = np.random.default_rng(1), np.arange(0.0, 15, 1.5)
    truth = rng.normal([np.log(80), np.log(0.6), 5], [0.2, 0.2, 0.8], (12, 3))
    sizes = np.exp(truth[:, [0]]) / (1 + np.exp(np.exp(truth[:, [1]]) * (truth[:, [2]] - times)))
    table = pd.DataFrame(
        {"plant": np.repeat(range(12), 10), "time": np.tile(times, 12), "dv": rng.normal(sizes).ravel()}
    )
    study = {
        "data": {"unit": ["plant"], "observations": table},
        "model": {"kind": "growth", "error": "additive", "fixed": {"kappa": 1}},
        "populations": {"plants": {}},
        "report": False,
    }
    results = hierx.run(hierx.build_study(study))
    found = (
        results.population.query("term == 'intercept'").set_index("parameter").loc[["asymptote", "rate", "inflection"]]
    )
    assert results.status == 0
    assert (np.abs(found["mean"] - truth.mean(axis=0)) < found["sd"]).all()
    assert (found["sd"] < [0.15, 0.15, 0.5]).all()
