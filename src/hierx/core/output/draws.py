"""The draws that results keep."""

from collections.abc import Sequence

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.output.outcome import Outcome
from hierx.core.output.views import View
from hierx.core.population.design import Label

LEAST_STEPS = 10_000  # of single precision, across the range of a quantity's draws


def population_draws(outcome: Outcome) -> dict[str, dict[Label, FloatArray]]:
    return {
        name: dict(zip(each.fit.draws.terms, map(compact, each.fit.draws.values), strict=True))
        for name, each in outcome.populations.items()
    }


def unit_values(views: Sequence[View]) -> dict[str, dict[str, FloatArray]]:
    return {
        view.name: {
            each.name: compact(each.natural(view.z[:, index])) for index, each in enumerate(view.model.parameters)
        }
        for view in views
    }


def compact(draws: FloatArray) -> FloatArray:
    """draws[row, draw] in single precision, which halves the results, unless that would blur them."""
    low, high = np.fmin.reduce(draws, axis=1), np.fmax.reduce(draws, axis=1)
    least = LEAST_STEPS * np.finfo(np.float32).eps * np.maximum(np.abs(low), np.abs(high))
    try:
        with np.errstate(all="raise"):
            # A probability must also stay clear of 1.
            blurred = (high - low < least) | ((high < 1) & (1 - high < least))
            return draws if blurred.any() else draws.astype(np.float32)
    except FloatingPointError:
        return draws
