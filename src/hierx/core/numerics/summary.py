"""The five numbers that every table gives for a quantity, and other quantiles."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray

STATISTICS = ("mean", "sd", "q2.5", "q50", "q97.5")
MEAN, SD, LOWER, MEDIAN, UPPER = range(len(STATISTICS))
MEDIAN_INTERVAL, MEAN_INTERVAL = [MEDIAN, LOWER, UPPER], [MEAN, LOWER, UPPER]
PROBABILITIES = np.array([0.025, 0.5, 0.975])


def summarise(draws: FloatArray) -> FloatArray:
    """draws[..., draw] → [..., statistic]."""
    ordered = np.sort(draws, axis=-1).astype(float, copy=False)
    position = PROBABILITIES * (draws.shape[-1] - 1)
    below, above = ordered[..., position.astype(int)], ordered[..., np.ceil(position).astype(int)]
    with np.errstate(invalid="ignore", over="ignore"):
        moments = np.stack([ordered.mean(axis=-1), ordered.std(axis=-1)], axis=-1)
    moments[ordered[..., 0] == ordered[..., -1], SD] = 0.0  # not rounding error
    return np.concatenate([moments, _between(below, above, position)], axis=-1)


def quantiles(draws: FloatArray, probabilities: FloatArray) -> FloatArray:
    """draws[..., draw] → [..., probability], skipping NaN. NumPy's own are many times slower."""
    ordered = np.sort(draws, axis=-1)
    position = probabilities * (np.count_nonzero(ordered == ordered, axis=-1, keepdims=True) - 1).clip(min=0)
    below, above = (np.take_along_axis(ordered, place.astype(int), -1) for place in (position, np.ceil(position)))
    return _between(below, above, position)


def _between(below: FloatArray, above: FloatArray, position: FloatArray) -> FloatArray:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(above > below, below + (above - below) * (position % 1), below)
