import numpy as np
import pytest
from scipy import stats

from hierx.plugins.discrepancies import Difference, Joint

POPULATION = np.array([[1, 0.9], [0.9, 1]])


def test_difference_is_observed_minus_predicted():
    result = Difference().evaluate(np.array([[3.0, 1.0]]), np.array([[1.0, 5.0]]), ["a", "b"])
    assert {name: list(values) for name, values in result.items()} == {"a": [2], "b": [-4]}


def joint_p_value(estimate, noise, rng, size, scale=1.0):
    observed = rng.normal(estimate, noise, (size, 2))
    predicted = rng.multivariate_normal([0, 0], POPULATION, size)
    return (Joint().evaluate(observed * scale, predicted * scale, ["a", "b"])["joint"] <= 0).mean()


@pytest.mark.parametrize("scale", [1.0, np.array([1e-9, 1e6])])
def test_the_joint_p_value_is_a_chi_square_tail_on_any_scale(scale):
    estimate, rng = np.array([0.7, -0.7]), np.random.default_rng(1)
    exact = stats.chi2(2).sf(estimate @ np.linalg.solve(POPULATION + 0.25 * np.eye(2), estimate))
    found = [joint_p_value(estimate, 0.5, rng, 4000, scale) for _ in range(30)]
    assert stats.sem(found) < 0.005
    assert abs(np.mean(found) - exact) < 4 * stats.sem(found)


@pytest.mark.parametrize("noise", [0.0, 2.0])
def test_joint_p_values_are_uniform_however_little_the_data_say(noise):
    rng = np.random.default_rng(2)
    estimates = rng.multivariate_normal([0, 0], POPULATION + noise**2 * np.eye(2), 500)
    assert stats.kstest([joint_p_value(each, noise, rng, 500) for each in estimates], "uniform").pvalue > 1e-4
