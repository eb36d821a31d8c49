from typing import Literal

import numpy as np
import pytest
from scipy import optimize, stats

from hierx import CurveModel, LikelihoodModel, LogNormal, Normal, Parameter, Uniform, Unit, UnitTarget
from hierx.core.model.model import Model
from hierx.plugins.estimators.optimisers import LeastSquares, MaximumPosterior

X = np.linspace(1, 10, 12)
DESIGN = np.column_stack([np.ones(X.size), X])
Y = 20 + 3 * X + np.random.default_rng(1).normal(0, 1.5, X.size)
KNOWN = {"error": "additive", "fixed": {"kappa": 2.0}}


class Line(CurveModel):
    kind: Literal["line"] = "line"

    def parameters(self):
        return [Parameter("a", Normal(mean=15, sd=3), "identity"), Parameter("b", Uniform(low=0, high=50))]

    def predict(self, theta, unit):
        return theta[:, [0]] + theta[:, [1]] * unit.times


class Product(Line):
    def predict(self, theta, unit):
        return theta[:, [0]] * theta[:, [1]] * unit.times


class Wave(Line):
    def predict(self, theta, unit):
        return theta[:, [0]] * np.sin(theta[:, [1]] * unit.times)


class Counts(LikelihoodModel):
    kind: Literal["counts"] = "counts"

    def parameters(self):
        return [Parameter("rate", LogNormal(median=2, sd=0.5))]

    def log_likelihood(self, theta, unit):
        return stats.poisson.logpmf(unit.values, theta).sum(axis=1)


def fit(estimator, model, unit=None):
    target = UnitTarget(Model(model), Unit.of(X, Y) if unit is None else unit)
    return estimator.estimate(target, np.random.default_rng(2))


def assert_matches(estimate, value, covariance):
    sd = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(estimate.value / sd, value / sd, atol=1e-3)
    np.testing.assert_allclose(estimate.sd, sd, rtol=1e-3)


def test_least_squares_is_weighted_regression_with_sds_not_rescaled_by_the_residuals():
    weighted = DESIGN / (0.01 * Y[:, None])
    covariance = np.linalg.inv(weighted.T @ weighted)
    estimate = fit(LeastSquares(), Line(error={"kind": "known_cv", "cv": 0.01}))
    assert_matches(estimate, covariance @ weighted.T @ np.full(X.size, 100), covariance)


def test_least_squares_estimates_an_unknown_error_from_the_residuals():
    value, (squares,), *_ = np.linalg.lstsq(DESIGN, Y)
    variances = [*np.diag(np.linalg.inv(DESIGN.T @ DESIGN)), 1 / (2 * X.size)]
    estimate = fit(LeastSquares(), Line(error="additive"))
    assert_matches(estimate, [*value, np.sqrt(squares / X.size)], np.diag(variances) * squares / X.size)


def test_fisher_information_counts_an_sd_that_depends_on_the_prediction():
    estimate = fit(LeastSquares(), Line(error="proportional", fixed={"lambda": 0.3}))
    relative = DESIGN / (DESIGN @ estimate.value)[:, None]

    def cost(theta):
        return -stats.norm.logpdf(Y, DESIGN @ theta, 0.3 * DESIGN @ theta).sum()

    value = optimize.minimize(cost, [20, 3], method="Nelder-Mead", tol=1e-10).x
    assert_matches(estimate, value, np.linalg.inv(relative.T @ relative * (1 / 0.3**2 + 2)))


def test_least_squares_allows_for_censoring():
    below = Y < 32
    unit = Unit.of(X, Y.clip(32), lower=np.where(below, -np.inf, np.nan), upper=np.where(below, 32, np.nan))

    def cost(theta):
        return -np.where(below, stats.norm.logcdf(32, DESIGN @ theta, 2), stats.norm.logpdf(Y, DESIGN @ theta, 2)).sum()

    estimate = fit(LeastSquares(), Line(**KNOWN), unit)
    np.testing.assert_allclose(estimate.value, optimize.minimize(cost, [20, 3]).x, rtol=1e-4)
    assert (estimate.sd > 1.1 * fit(LeastSquares(), Line(**KNOWN)).sd).all()


def test_an_estimate_can_be_exactly_zero():
    estimate = fit(LeastSquares(), Line(**KNOWN), Unit.of(X, Y[::-1]))
    assert estimate.value[1] == 0
    assert_matches(estimate, [Y.mean(), 0], 4 * np.linalg.inv(DESIGN.T @ DESIGN))


def test_what_the_data_cannot_determine_gets_a_huge_sd():
    estimate = fit(LeastSquares(), Product(**KNOWN))
    assert estimate.value.prod() == pytest.approx(X @ Y / (X @ X), rel=1e-6)
    assert (estimate.sd > 1000 * np.abs(estimate.value)).all()
    no_slope = fit(LeastSquares(), Line(**KNOWN), Unit.of(0 * X, Y))
    np.testing.assert_allclose(no_slope.sd, [2 / np.sqrt(X.size), np.inf], rtol=1e-4)


def test_an_exact_fit_with_an_unknown_error_claims_no_precision():
    assert np.isinf(fit(LeastSquares(), Line(error="additive"), Unit.of(X[[0, -1]], Y[[0, -1]])).sd).all()


def test_the_best_of_many_local_minima_is_found():
    times = np.random.default_rng(3).uniform(0, 3, 25)
    estimate = fit(LeastSquares(), Wave(**KNOWN), Unit.of(times, 14 * np.sin(37 * times)))
    np.testing.assert_allclose(estimate.value, [14, 37], rtol=1e-5)


def test_a_model_with_no_curve_gets_maximum_likelihood():
    estimate = fit(LeastSquares(), Counts(), Unit.of(np.arange(4), [3, 7, 4, 6]))
    assert_matches(estimate, [5], [[5 / 4]])


def test_map_is_the_conjugate_normal_posterior():
    covariance = np.linalg.inv(DESIGN.T @ DESIGN / 4 + np.diag([1 / 9, 0]))
    value = covariance @ (DESIGN.T @ Y / 4 + [15 / 9, 0])
    assert_matches(fit(MaximumPosterior(), Line(**KNOWN)), value, covariance)


def test_map_is_the_mode_on_the_natural_scale():
    # The posterior is Gamma(21, 4.5). On the log scale its mode would be 21 / 4.5.
    model = Counts(priors={"rate": {"kind": "exponential", "scale": 2}})
    estimate = fit(MaximumPosterior(), model, Unit.of(np.arange(4), [3, 7, 4, 6]))
    assert_matches(estimate, [20 / 4.5], [[20 / 4.5**2]])


def test_a_mode_on_a_kink_in_the_prior_keeps_the_likelihoods_sd():
    model = Counts(priors={"rate": {"kind": "flat_then_exponential", "knee": 4, "scale": 0.5}})
    assert_matches(fit(MaximumPosterior(), model, Unit.of(np.arange(4), [3, 7, 4, 6])), [4], [[4**2 / 20]])
