"""Checks for priors. They take no example."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from hierx.core.contracts.prior import Prior
from hierx.core.numerics.arrays import FloatArray
from hierx.testing.common import (
    Calls,
    Check,
    general_checks,
    integrals,
    require,
    require_independent_rows,
    require_shape,
    same,
)


def _probabilities() -> FloatArray:
    return np.linspace(0.002, 0.998, 200)


def _calls(prior: Prior) -> Calls:
    return {
        "quantile": (type(prior).quantile, _probabilities()),
        "log_density": (type(prior).log_density, prior.quantile(_probabilities())),
    }


def acts_on_each_element(prior: Prior) -> None:
    for name, (method, values) in _calls(prior).items():
        require_shape(method(prior, values.reshape(20, 10).copy()), (20, 10), f"`{name}` of a (20, 10) array")
        require_independent_rows(partial(method, prior), values, name=f"`{name}`")


def density_matches_quantiles(prior: Prior) -> None:
    edges = prior.quantile(_probabilities())
    require(np.diff(edges) > 0, "`quantile` does not increase.")
    ratio = integrals(lambda value: np.exp(prior.log_density(value)), edges) / np.diff(_probabilities())
    require(
        np.abs(ratio - 1) < 2e-3,
        f"between quantiles, the density holds {ratio.min():.3g} to {ratio.max():.3g} times the probability that it "
        "should. Check the normalising constant and the Jacobian.",
    )


def has_no_density_outside_its_support(prior: Prior) -> None:
    with np.errstate(all="ignore"):
        low, near_low, near_high, high = prior.quantile(np.array([0, 0.002, 0.998, 1]))
        require(low <= near_low < near_high <= high, f"quantile(0) and quantile(1) are {low} and {high}.")
        steps = (near_high - near_low) * np.array([1e-6, 1.0])
        outside = np.concatenate([low - steps, high + steps])
        log_density = prior.log_density(outside[np.isfinite(outside)])
    require(log_density == -np.inf, f"`log_density` must be −inf outside {low:g} to {high:g}, but is {log_density}.")


def is_normal_if_it_says_so(prior: Prior) -> None:
    if moments := prior.normal_moments():
        mean, sd = moments
        require(
            same(mean + sd * ndtri(_probabilities()), prior.quantile(_probabilities()), 1e-6),
            f"it is not the normal distribution with mean {mean:g} and SD {sd:g} that `normal_moments` claims.",
        )


def prior_checks() -> list[Check]:
    return [
        acts_on_each_element,
        density_matches_quantiles,
        has_no_density_outside_its_support,
        is_normal_if_it_says_so,
        *general_checks(_calls),
    ]
