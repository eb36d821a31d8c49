"""Checks for error models. The example is `predicted`, (n_obs,), and `theta`, (n_rows, n_params)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hierx.core.contracts.error_model import ErrorModel
from hierx.core.contracts.unit import Unit
from hierx.core.numerics.arrays import FloatArray
from hierx.testing.common import (
    FALSE_ALARM,
    Calls,
    Check,
    general_checks,
    integrals,
    require,
    require_independent_rows,
    require_shape,
    same,
    seeded,
)
from hierx.testing.parameters import BIND_TOLERANCE, as_bound, require_usable, typical_rows

N_DRAWS = 20_000
TOLERANCE = np.sqrt(np.log(2 / FALSE_ALARM) / (2 * N_DRAWS))  # the Dvoretzky–Kiefer–Wolfowitz bound


def _example(
    error: ErrorModel, predicted: Any = (0.5, 2.0, 7.0, 30.0, 120.0), theta: Any = None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """observed, predicted and theta, as the methods take them."""
    rows = typical_rows(error.parameters()) if theta is None else np.array(theta, dtype=float, ndmin=2)
    curve = np.array(predicted, dtype=float)
    observed = error.sample(curve[None].copy(), rows[:1].copy(), seeded())[0]
    return observed, curve * np.linspace(1, 0.9, len(rows))[:, None], rows


def _units(observed: FloatArray) -> list[Unit]:
    """One unit as measured, and a shorter one that is censored from below, from above and to an interval."""
    measured = Unit.of(np.arange(observed.size), observed)
    values = np.resize(observed, 4)
    lower = np.array([-np.inf, values[1], values[2] - 1, np.nan])
    upper = np.array([values[0], np.inf, values[2], np.nan])
    return [measured, replace(Unit.of(np.arange(4), values), lower=lower, upper=upper)]


def _bound(error: ErrorModel, units: list[Unit], predicted: FloatArray, theta: FloatArray) -> FloatArray:
    return error.bind(units)(predicted, theta)


def _bind_arguments(error: ErrorModel, **example: Any) -> tuple[list[Unit], FloatArray, FloatArray]:
    observed, predicted, theta = _example(error, **example)
    curves = np.hstack([predicted, predicted[:, np.arange(4) % observed.size]])
    return _units(observed), as_bound([curves])[0], as_bound([theta, theta[::-1]])


def _calls(error: ErrorModel, **example: Any) -> Calls:
    observed, predicted, theta = _example(error, **example)
    return {
        "log_density": (type(error).log_density, observed, predicted, theta),
        "log_cdf": (type(error).log_cdf, observed, predicted, theta),
        "sample": (type(error).sample, predicted, theta, seeded()),
        "bind": (_bound, *_bind_arguments(error, **example)),
    }


def parameters_are_usable(error: ErrorModel, **example: Any) -> None:
    require_usable(error.parameters())


def gives_a_value_for_each_observation(error: ErrorModel, **example: Any) -> None:
    observed, predicted, theta = _example(error, **example)
    require_shape(error.sample(predicted, theta, seeded()), predicted.shape, "`sample`")
    for method in (error.log_density, error.log_cdf):
        result = method(observed, predicted, theta)
        require_shape(result, predicted.shape, f"`{method.__name__}`")
        require(np.isfinite(result[0]), f"`{method.__name__}` is not finite at the model's own draws.")


def rows_are_independent(error: ErrorModel, **example: Any) -> None:
    observed, predicted, theta = _example(error, **example)
    for method in (error.log_density, error.log_cdf):
        require_independent_rows(partial(method, observed), predicted, theta, name=f"`{method.__name__}`")


def cdf_runs_from_zero_to_one(error: ErrorModel, **example: Any) -> None:
    observed, predicted, theta = _example(error, **example)
    for limit, probability in ((-np.inf, 0), (np.inf, 1)):
        with np.errstate(all="ignore"):
            found = np.exp(error.log_cdf(np.full_like(observed, limit), predicted, theta))
        require(np.isclose(found, probability), f"Pr(Y ≤ {limit}) must be {probability}, or censoring goes wrong.")


def density_and_cdf_match_the_draws(error: ErrorModel, **example: Any) -> None:
    _, predicted, theta = _example(error, **example)
    rng = seeded()
    for row in (theta[:1], theta[-1:]):
        draws = error.sample(np.repeat(predicted[:1], N_DRAWS, axis=0), np.repeat(row, N_DRAWS, axis=0), rng)
        for mean, sample in zip(predicted[0], np.sort(draws, axis=0).T, strict=True):
            edges = np.unique(sample[N_DRAWS // 200 :: N_DRAWS // 100])
            share = np.searchsorted(sample, edges, side="right") / N_DRAWS
            density = partial(_probability, error.log_density, mean, row)
            if (sample == sample.round()).all():  # counts
                mass = np.array([density(np.arange(edges[0], edge) + 1).sum() for edge in edges[1:]])
            else:
                mass = np.cumsum(integrals(density, edges))
            place = f"at the prediction {mean:g} and the parameters {row[0]}"
            require(
                np.abs(mass - (share[1:] - share[0])) < 2 * TOLERANCE,
                f"`log_density` does not describe the draws of `sample` {place}. Are all constants in?",
            )
            require(
                np.abs(_probability(error.log_cdf, mean, row, edges) - share) < TOLERANCE,
                f"`log_cdf` does not describe the draws of `sample` {place}.",
            )


def _probability(method: Any, mean: float, theta: FloatArray, values: FloatArray) -> FloatArray:
    return np.exp(method(values, np.full((1, values.size), mean), theta)[0])


def bind_agrees_with_the_density(error: ErrorModel, **example: Any) -> None:
    units, predicted, theta = _bind_arguments(error, **example)
    parts = zip(units, np.split(predicted, [len(units[0])]), theta, strict=True)
    with np.errstate(all="ignore"):
        expected = np.stack([ErrorModel.log_likelihood(error, unit, curve.T, rows.T) for unit, curve, rows in parts])
        found = _bound(error, units, predicted, theta)
    require_shape(found, expected.shape, "the result of `bind`'s function")
    usable = np.isfinite(expected)  # a faster route may keep digits in the far tails, where the plain one has none
    require(
        same(expected[usable], found[usable], BIND_TOLERANCE),
        "`bind` or `log_likelihood` disagrees with `log_density` and `log_cdf`. The second unit is censored.",
    )


def error_model_checks() -> list[Check]:
    return [
        parameters_are_usable,
        gives_a_value_for_each_observation,
        rows_are_independent,
        cdf_runs_from_zero_to_one,
        density_and_cdf_match_the_draws,
        bind_agrees_with_the_density,
        *general_checks(_calls),
    ]
