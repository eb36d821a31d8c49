"""The five numbers that every table gives for a quantity."""

import numpy as np

from hierx.core.arrays import FloatArray

STATISTICS = ("mean", "sd", "q2.5", "q50", "q97.5")
PROBABILITIES = np.array([0.025, 0.5, 0.975])


def summarise(draws: FloatArray) -> FloatArray:
    """draws[..., draw] → [..., statistic]."""
    ordered = np.sort(draws, axis=-1).astype(float)
    position = PROBABILITIES * (draws.shape[-1] - 1)
    below, above = ordered[..., np.floor(position).astype(int)], ordered[..., np.ceil(position).astype(int)]
    with np.errstate(invalid="ignore", over="ignore"):
        moments = np.stack([ordered.mean(axis=-1), ordered.std(axis=-1)], axis=-1)
        return np.concatenate(
            [moments, np.where(above > below, below + (above - below) * (position % 1), below)], axis=-1
        )
