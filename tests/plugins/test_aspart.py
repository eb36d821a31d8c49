from dataclasses import replace

import numpy as np
import pytest
from kinetics_reference import simulate

from hierx import Dose, InputError, Uniform, Unit
from hierx.core.model.model import Model
from hierx.plugins.aspart import InsulinAspart

PUMP = [Dose(0, 3.2, 210), Dose(210, 14, 840), Dose(1050, 8, 400), Dose(1080, 6.5), Dose(1210, 1.8, 30), Dose(1900, 5)]
UNIT = Unit.of([1050, 1080, 1090, 1120, 1200, 1230, 1380], 50.0, PUMP, constants={"weight": 80.0, "t_end": 1380.0})
THETA = np.array([[50, 0.02, 0.1, 30], [5, 0.2, -0.05, 0], [500, 0.003, 0, -10]])


@pytest.mark.parametrize(("solver", "tolerance"), [("closed_form", 1e-9), ("cash_karp", 1e-6)])
def test_both_solvers_match_scipy(solver, tolerance):
    timed = replace(UNIT, doses=tuple(dose._replace(duration=dose.duration or 1.0) for dose in PUMP))
    model = InsulinAspart(solver=solver)
    for (tmax, mcr, a, b), found in zip(THETA, model.predict(THETA, model.prepare(UNIT)), strict=True):
        q2 = simulate(timed, lambda q, tmax=tmax: np.array([-q[0], q[0] - q[1]]) / tmax, [0, 0])[:, 1]
        np.testing.assert_allclose(found - a * (UNIT.times - 1380) - b, 6000 * q2 / (tmax * 80 * mcr), rtol=tolerance)


def test_the_joint_likelihood_of_many_units_is_each_unit_alone():
    model = Model(InsulinAspart())
    units = [UNIT, replace(UNIT.take(np.arange(2, 6)), constants={"weight": 55.0, "t_end": 1200.0})]
    theta = np.array([50, 0.02, 0.1, 30, 5, 0.1])[:, None] * np.random.default_rng(0).uniform(0.5, 2, (2, 6, 8))
    for unit, rows, found in zip(units, theta, model.bind(units)(theta), strict=True):
        exact = model.plugin.error.log_likelihood(unit, model.predict(rows.T, unit), rows.T[:, 4:])
        np.testing.assert_allclose(found, exact, rtol=1e-12)


def test_error_priors_default_to_the_units_of_insulin_and_can_be_replaced():
    own = Uniform(low=0, high=0.5)
    priors = {each.name: each.prior for each in Model(InsulinAspart(priors={"lambda": own})).parameters}
    assert (priors["kappa"], priors["lambda"]) == (Uniform(low=0, high=100), own)
    assert Model(InsulinAspart(error="log_normal")).names[-1] == "sigma"


def test_a_weight_of_zero_is_refused():
    with pytest.raises(InputError, match="`weight` is 0"):
        InsulinAspart().prepare(replace(UNIT, constants={"weight": 0.0, "t_end": 0.0}))
