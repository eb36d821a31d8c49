"""Checks for discrepancies. The example is `parameters`, the names that a study would pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hierx.core.contracts.discrepancy import Discrepancy
from hierx.core.numerics.arrays import FloatArray
from hierx.testing.common import (
    Calls,
    Check,
    general_checks,
    require,
    require_same_distribution,
    require_shape,
    seeded,
)

N_DRAWS = 400


def _left_out_unit(
    rng: np.random.Generator, parameters: Sequence[str] = ("cl", "v")
) -> tuple[FloatArray, FloatArray, Sequence[str]]:
    """The arguments of `evaluate` for a unit with precise data, which does come from its predictive."""
    size = len(parameters)
    standard = rng.normal(size=(1 + N_DRAWS, size)) + rng.normal(size=(1 + N_DRAWS, 1))
    draws = (3 + standard) * np.arange(1, size + 1)
    return rng.normal(draws[0], 0.01, (N_DRAWS, size)), draws[1:], parameters


def _calls(discrepancy: Discrepancy, **example: Any) -> Calls:
    return {"evaluate": (type(discrepancy).evaluate, *_left_out_unit(seeded(), **example))}


def gives_a_value_for_each_draw(discrepancy: Discrepancy, **example: Any) -> None:
    result = discrepancy.evaluate(*_left_out_unit(seeded(), **example))
    require(len(result) > 0 and all(isinstance(name, str) for name in result), "`evaluate` must name its results.")
    for name, values in result.items():
        require_shape(values, (N_DRAWS,), f"the discrepancy {name!r}")
        require(~np.isnan(values), f"the discrepancy {name!r} holds NaN, which would count as above zero.")


def p_values_are_uniform_under_a_good_model(discrepancy: Discrepancy, **example: Any) -> None:
    rng = seeded()
    results = [discrepancy.evaluate(*_left_out_unit(rng, **example)) for _ in range(600)]
    for name in results[0]:
        require_same_distribution(
            np.array([np.mean(result[name] <= 0) for result in results]),
            np.linspace(0, 1, 10_000),
            f"Pr(D ≤ 0) for {name!r} is not uniform for units that fit. Use the form T(observed) − T(predicted).",
        )


def discrepancy_checks() -> list[Check]:
    return [gives_a_value_for_each_draw, p_values_are_uniform_under_a_good_model, *general_checks(_calls)]
