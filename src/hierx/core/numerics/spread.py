"""The spread of estimates of very different precision, and round numbers for the priors that are made from it."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray


def weighted_spread(estimates: FloatArray, errors: FloatArray) -> tuple[float, float]:
    """Their mean, and their SD or else their typical standard error. An estimate with a huge error changes neither.

    The weights are 1 / (se² + SD²), squared, as in the likelihood equation for a variance between studies.
    """
    sd = float(errors.min())
    for _ in range(50):
        weight = np.square(1 / (1 + np.square(errors / sd)))
        mean = float(np.average(estimates, weights=weight))
        sd = float(np.sqrt(np.average([(estimates - mean) ** 2, errors**2], axis=1, weights=weight).max()))
    return mean, sd


def rounded(value: float) -> float:
    """Two digits read well, and seldom change when one unit's data do, so the other units need no new fit."""
    return float(f"{value:.2g}")
