import numpy as np
import pytest
from scipy import stats

from hierx import InputError, Unit
from hierx.plugins.errors import Additive, Combined, KnownCv, LogNormalError, Proportional

CASES = [
    (Additive(), lambda y, mu, theta: stats.norm(mu, theta[0])),
    (Proportional(), lambda y, mu, theta: stats.norm(mu, theta[0] * mu)),
    (Combined(), lambda y, mu, theta: stats.norm(mu, np.hypot(theta[0], theta[1] * mu))),
    (LogNormalError(), lambda y, mu, theta: stats.lognorm(theta[0], scale=mu)),
    (KnownCv(cv=0.3), lambda y, mu, theta: stats.norm(mu, 0.3 * y)),
]
each_error = pytest.mark.parametrize(("error", "reference"), CASES, ids=[error.kind for error, _ in CASES])


def censored(values, lower, upper):
    return Unit.of(np.arange(len(values)), values, lower=np.array(lower, float), upper=np.array(upper, float))


def bound(error, unit, predicted, theta):
    """The compiled likelihood of one row."""
    rows = [np.repeat(np.array(each, float)[:, None], 8, axis=1) for each in (predicted, theta)]
    return error.bind([unit])(rows[0], rows[1][None])[0, 0]


@each_error
@pytest.mark.parametrize("size", [1e-40, 1.0, 1e40])
def test_likelihood_matches_scipy_in_any_units(error, reference, size):
    rng = np.random.default_rng(1)
    units = [Unit.of(np.arange(n), size * rng.uniform(1, 9, n)) for n in (3, 0, 70, 1)]
    predicted = size * rng.uniform(1, 9, (74, 16))
    theta = rng.uniform(0.1, 1, (4, len(error.parameters()), 16))
    theta[:, [each.name == "kappa" for each in error.parameters()]] *= size
    result = error.bind(units)(predicted, theta)
    for unit, mu, rows, found in zip(units, np.split(predicted, [3, 3, 73]), theta, result, strict=True):
        y = unit.values[:, None]
        expected = reference(y, mu, rows).logpdf(y).sum(axis=0)
        np.testing.assert_allclose(found, expected, rtol=1e-10)
        np.testing.assert_allclose(error.log_likelihood(unit, mu.T, rows.T), expected, rtol=1e-10)


@each_error
def test_censored_values_count_with_their_probability(error, reference):
    unit = censored([2, 3, 4, 5], [-np.inf, np.nan, 1, 5], [2, np.nan, 4, np.inf])
    mu, theta = np.array([2.5, 3.3, 3.0, 4.0]), np.array([0.4, 0.2])[: len(error.parameters())]

    def at(sample, y):
        return reference(y, mu[sample], theta)

    expected = at(0, 2).logcdf(2) + at(1, 3).logpdf(3) + np.log(at(2, 4).cdf(4) - at(2, 1).cdf(1)) + at(3, 5).logsf(5)
    assert bound(error, unit, mu, theta) == pytest.approx(expected, rel=1e-10)
    assert error.log_likelihood(unit, mu[None], theta[None])[0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("distance", [10, 29, 31, 500])
def test_censoring_keeps_its_precision_far_into_both_tails(distance):
    unit = censored([0, 0], [-np.inf, 0], [0, np.inf])
    found = bound(Additive(), unit, [distance, -distance], [1.0])
    assert found == pytest.approx(2 * stats.norm.logcdf(-distance), rel=1e-10)


@pytest.mark.parametrize("error", [Proportional(), LogNormalError()])
def test_a_prediction_of_zero_rules_out_a_measurement_and_explains_a_censored_value(error):
    for unit, expected in [(Unit.of([0], 1.0), -np.inf), (censored([1], [0], [1]), 0.0)]:
        assert bound(error, unit, [0.0], [0.2]) == expected
        assert error.log_likelihood(unit, np.zeros((1, 1)), np.array([[0.2]]))[0] == expected


@each_error
def test_a_failed_prediction_stays_nan(error, reference):
    theta = [0.3] * len(error.parameters())
    for unit in (Unit.of([0], 1.0), censored([1], [-np.inf], [1]), censored([1], [1], [np.inf])):
        assert np.isnan(bound(error, unit, [np.nan], theta))


@each_error
def test_samples_follow_the_distribution(error, reference):
    theta = np.tile([0.4, 0.2][: len(error.parameters())], (4000, 1))
    draws = error.sample(np.full((4000, 1), 3.0), theta, np.random.default_rng(2))
    assert stats.kstest(draws[:, 0], reference(3.0, 3.0, theta[0]).cdf).pvalue > 1e-4


@pytest.mark.parametrize("error", [Proportional(), LogNormalError(), KnownCv()])
def test_an_impossible_zero_is_refused_with_its_row(error):
    with pytest.raises(InputError, match=r"pk\.csv, row 7: .* limit of quantification"):
        error.check(Unit.of([0, 1], [2.0, 0.0], source="pk.csv", rows=np.array([6, 7])))
    error.check(censored([1], [0], [1]))
