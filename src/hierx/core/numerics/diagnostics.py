"""Effective sample size, R-hat and Pareto k (Vehtari et al., 2021 and 2024).

The tests hold these to ArviZ's, which takes longer to import than most population models take to fit.
Draws are [..., chain, draw]. A quantity that never moves in some chain has no effective draws.
"""

import numpy as np
from scipy.special import ndtri

from hierx.core.numerics.arrays import BoolArray, FloatArray, normalised

BATCHES = 4  # in each chain


def split(draws: FloatArray) -> FloatArray:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., draws.shape[-1] - half :]], axis=-2)


def rank_normalise(draws: FloatArray) -> FloatArray:
    """Normal scores of the ranks over all chains. Ties share their mean rank."""
    size = draws.shape[-2] * draws.shape[-1]
    scores = ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))  # for ranks 1, 1½, 2, ...
    flat = draws.reshape(-1, size)
    result = np.empty(flat.shape)
    for values, normal in zip(flat, result, strict=True):
        order = np.argsort(values)
        ordered = values[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        normal[order] = np.repeat(scores[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return result.reshape(draws.shape)


def ess(draws: FloatArray) -> FloatArray:
    """Effective draws for the mean, by Geyer's initial monotone sequence on split chains."""
    halves = split(draws)
    n_chains, length = halves.shape[-2:]
    means = halves.mean(axis=-1)
    padded = min(size for power in range(40) for size in (2 << power, 3 << power) if size >= 2 * length)
    spectrum = np.fft.rfft(halves - means[..., None], padded)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=-2), padded)[..., :length] / length
    within = covariance[..., :1] * length / (length - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = 1 - (within - covariance) / (covariance[..., :1] + means.var(axis=-1, ddof=1, keepdims=True))
    correlation[..., 0] = 1
    pairs = correlation[..., : length - 1 : 2] + correlation[..., 1::2]
    time = 2 * np.minimum.accumulate(pairs, axis=-1).clip(min=0).sum(axis=-1) - 1
    size = n_chains * length
    return np.nan_to_num(size / np.maximum(time, 1 / np.log10(size)))


def _moves(draws: FloatArray) -> FloatArray:
    return (np.ptp(draws, axis=-1) > 0).all(axis=-1)


def split_r_hat(draws: FloatArray) -> FloatArray:
    halves = split(draws)
    length = halves.shape[-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        between = halves.mean(axis=-1).var(axis=-1, ddof=1) / halves.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt(between + (length - 1) / length)


def r_hat(draws: FloatArray, scores: FloatArray | None = None) -> FloatArray:
    """The larger of the bulk's and the tails' split R-hat. `scores` saves ranking the draws again."""
    folded = np.abs(draws - np.median(draws, axis=(-2, -1), keepdims=True))
    bulk = split_r_hat(rank_normalise(draws) if scores is None else scores)
    return np.where(_moves(draws), np.maximum(bulk, split_r_hat(rank_normalise(folded))), np.inf)


def ess_tail(draws: FloatArray) -> FloatArray:
    """Effective draws for the 5% and 95% quantiles, whichever has fewer."""
    return ess((draws <= np.quantile(draws, [0.05, 0.95], axis=(-2, -1), keepdims=True)).astype(float)).min(axis=0)


def worst_ess(draws: FloatArray) -> float:
    """The fewest effective draws of any quantity, in the bulk or the tails."""
    return float(min(ess(rank_normalise(draws)).min(), ess_tail(draws).min()))


def ess_between_chains(draws: FloatArray) -> FloatArray:
    """Effective draws judged by the spread of the chains' means alone, which also sees each chain's own pool error."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(draws.var(axis=(-2, -1)) * draws.shape[-2] / draws.mean(axis=-1).var(axis=-1, ddof=1))


def pooled_ess(draws: FloatArray, pooled: bool) -> FloatArray:
    """Each chain has its own blocks, so where units are `pooled` only the spread between chains shows that error."""
    return np.minimum(ess(draws), ess_between_chains(draws)) if pooled else ess(draws)


def mean_error(draws: FloatArray, pooled: bool) -> FloatArray:
    """The Monte Carlo error of the mean."""
    sd = draws.std(axis=(-2, -1))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(sd == 0, 0.0, sd / np.sqrt(pooled_ess(draws, pooled)))


def batch_error(values: FloatArray | BoolArray) -> FloatArray:
    """The Monte Carlo error of the mean of values[quantity, chain, draw], from batches and from whole chains."""
    n_quantities, n_chains, length = values.shape
    means = values[:, :, : length - length % BATCHES].reshape(n_quantities, n_chains, BATCHES, -1).mean(axis=3)
    by_batch, by_chain = means.var(axis=(1, 2), ddof=1) / BATCHES, means.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt(np.maximum(by_batch, by_chain) / n_chains)


def weights_ess(log_weight: FloatArray) -> float:
    """Kish's effective size of a weighted sample."""
    return float(1 / np.square(normalised(log_weight)).sum())


def pareto_k(log_weight: FloatArray) -> float:
    """The shape of the weights' right tail (Zhang and Stephens, 2009). Above 0.7, their mean is unreliable."""
    size = int(np.ceil(min(0.2 * log_weight.size, 3 * np.sqrt(log_weight.size))))
    if size < 5:
        return np.inf
    largest = np.sort(np.partition(log_weight.ravel(), -size - 1)[-size - 1 :]).astype(float)
    excess = np.exp(largest[1:] - largest[-1]) - np.exp(largest[0] - largest[-1])
    quartile = excess[int(size / 4 + 0.5) - 1]
    if not quartile > 1e-100:  # ties: either equal weights, or one that dwarfs the rest
        return 0.0 if excess[-1] < 0.99 else np.inf
    grid = 30 + int(np.sqrt(size))
    slope = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shape = np.log1p(-slope[:, None] * excess).mean(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        best = normalised(np.nan_to_num(size * (np.log(-slope / shape) - shape - 1), nan=-np.inf)) @ slope
    return float((size * np.log1p(-best * excess).mean() + 5) / (size + 10))
