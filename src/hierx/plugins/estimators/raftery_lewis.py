"""The run length that estimates a quantile to a stated precision (Raftery and Lewis, 1992)."""

import numpy as np
from scipy.special import ndtri, xlogy

from hierx.core.numerics.arrays import BoolArray, FloatArray

CONVERGED = 0.001  # how near to its limit the distribution must be after the burn-in


def run_length(chains: FloatArray, quantile: float, precision: float, probability: float) -> tuple[float, float]:
    """For draws [chain, draw]: the burn-in of each chain, and the draws needed after it from all chains together.

    With them, the share of the posterior below the estimated quantile is right to ±precision with this probability.
    The indicator of being below is thinned until it passes for a two-state Markov chain, whose answer is known.
    """
    below = chains <= np.quantile(chains, quantile)
    thinning = 1
    while 6 * thinning <= below.shape[1] and not _is_first_order(below[:, ::thinning]):
        thinning += 1 + thinning // 8
    pairs = _count_patterns(below[:, ::thinning], 2)
    if not (pairs[0, 1] and pairs[1, 0]):
        return np.inf, np.inf
    enter, leave = pairs[0, 1] / pairs[0].sum(), pairs[1, 0] / pairs[1].sum()
    with np.errstate(divide="ignore"):
        burn_in = np.log(CONVERGED * (enter + leave) / max(enter, leave)) / np.log(abs(1 - enter - leave))
    variance = enter * leave * (2 - enter - leave) / (enter + leave) ** 3
    return thinning * np.ceil(burn_in), thinning * np.ceil(variance * (ndtri((1 + probability) / 2) / precision) ** 2)


def _count_patterns(states: BoolArray, length: int) -> FloatArray:
    """How often each run of this many states occurs, with one axis for each place in the run."""
    ends = states.shape[1] - length + 1
    codes = sum(states[:, place : place + ends] * 2 ** (length - 1 - place) for place in range(length))
    return np.bincount(np.ravel(codes), minlength=2**length).reshape((2,) * length).astype(float)


def _is_first_order(states: BoolArray) -> bool:
    """Whether BIC prefers a first-order Markov chain to a second-order one, which has two more parameters."""
    triples = _count_patterns(states, 3)
    margins = ((1, triples), (-1, triples.sum(axis=0)), (-1, triples.sum(axis=2)), (1, triples.sum(axis=(0, 2))))
    deviance = 2 * sum(sign * xlogy(counts, counts).sum() for sign, counts in margins)
    return bool(deviance < 2 * np.log(triples.sum()))
