"""Normal approximations to the units' likelihoods. They only shape proposals, so their errors only cost time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.numerics.derivatives import derivatives
from hierx.core.stage2.moves.tree import ESTIMATE, SLOPES, VARIANCE

STEP = 0.2  # of a posterior SD, for finite differences: long enough to hide a solver's error
FLAT = 0.02  # the least curvature in any direction, in posterior precisions


class Laplace(NamedTuple):
    """A normal approximation to each unit's likelihood: slope · d − ½ d′ curvature d, with d = z − centre."""

    centre: FloatArray  # [unit, parameter]
    slope: FloatArray
    curvature: FloatArray  # [unit, parameter, parameter]
    spread: FloatArray  # [unit, parameter]: the SD of the states that it was fitted at


def fit_laplace(
    evaluate: Callable[[FloatArray, FloatArray], FloatArray],
    visited: Sequence[FloatArray],
    least_spread: FloatArray,
    free: IntArray,
    earlier: Laplace | None = None,
) -> Laplace:
    """The likelihood's mean gradient and curvature over some states z[unit, parameter, chain].

    `evaluate` takes one of them and the rows around it.

    Differences are taken along the axes of the `earlier` fit, so that they stay inside a thin ridge. The curvature
    is made positive in the `free` parameters only. In a parameter that units share, doing so for each of them would
    add up to information that the data do not hold.
    """
    z, block = np.concatenate(visited, axis=2), (slice(None), free[:, None], free)
    spread = np.maximum(z.std(axis=2), least_spread)
    axes = np.tile(np.eye(z.shape[1]), (len(z), 1, 1))
    if earlier is not None:
        values, vectors = np.linalg.eigh((earlier.curvature * spread[:, None] * spread[..., None])[block])
        axes[block] = vectors / np.sqrt(values.clip(1, 1e8))[:, None]
    axes *= spread[..., None]
    found = [derivatives(partial(evaluate, state), state, STEP * axes[:, :, None])[1:] for state in visited]
    slopes, curvatures = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
    usable = (np.abs(curvatures) < 1e8).all(axis=(2, 3))  # a step can cross a bound
    weight = usable / np.maximum(usable.sum(axis=1, keepdims=True), 1)
    slopes[~usable], curvatures[~usable] = 0, 0
    slope = np.einsum("udp,ud->up", slopes, weight) / STEP
    curvature = np.einsum("udpq,ud->upq", curvatures, weight) / STEP**2
    values, vectors = np.linalg.eigh(curvature[block])
    curvature[block] = (vectors * np.maximum(values, FLAT)[:, None]) @ vectors.transpose(0, 2, 1)
    centre = np.where(usable.any(axis=1, keepdims=True), np.einsum("upd,ud->up", z, weight), z.mean(axis=2))
    inverse = np.linalg.inv(axes)
    return Laplace(centre, (slope[:, None] @ inverse)[:, 0], inverse.transpose(0, 2, 1) @ curvature @ inverse, spread)


def pseudo_observations(laplace: Laplace, precision: FloatArray, own: int) -> FloatArray:
    """Each unit's likelihood as a function of one parameter, with the others integrated out under the population.

    precision[unit, parameter] is the population's: 0 for a nuisance parameter, infinite for one with no residual.
    The result's columns are those that the tree reads: v, ŷ, ŷ's slope on each population mean, and how far each
    parameter follows when this one moves.
    """
    spread = laplace.spread
    n_units, n_params = spread.shape
    others = np.delete(np.arange(n_params), own)
    curvature, slope = laplace.curvature * spread[:, :, None] * spread[:, None], laplace.slope * spread
    pinned = 1e8 * np.maximum(np.abs(curvature).max(axis=2), 1.0)
    prior = np.minimum(precision * spread**2, pinned)[:, others]
    joint = curvature[:, others][:, :, others] + prior[:, :, None] * np.eye(others.size)
    follows = -np.linalg.solve(joint, curvature[:, others, own, None])[..., 0]
    marginal = curvature[:, own, own] + (curvature[:, own, others] * follows).sum(axis=1)
    marginal = np.maximum(marginal, FLAT / n_units if np.isinf(precision[:, own]).all() else FLAT)
    ratio = spread[:, own, None] / spread[:, others]
    slopes = follows * prior / marginal[:, None] * ratio
    estimate = (
        laplace.centre[:, own] + spread[:, own] * (slope[:, own] + (follows * slope[:, others]).sum(axis=1)) / marginal
    )
    result = np.zeros((n_units, SLOPES + 2 * n_params))
    result[:, VARIANCE] = spread[:, own] ** 2 / marginal
    result[:, ESTIMATE] = estimate - (slopes * laplace.centre[:, others]).sum(axis=1)
    result[:, SLOPES + others] = slopes
    result[:, SLOPES + n_params + others] = np.where(np.isinf(precision[:, others]), 0, follows / ratio)
    result[:, SLOPES + n_params + own] = 1
    return result
