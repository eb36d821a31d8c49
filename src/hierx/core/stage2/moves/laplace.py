"""Normal approximations to the units' likelihoods. They only shape proposals, so their errors only cost time."""

from collections.abc import Callable, Sequence

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.derivatives import derivatives
from hierx.core.stage2.moves.exact import Laplace
from hierx.core.stage2.moves.tree import ESTIMATE, SLOPES, VARIANCE

STEP = 0.03  # of a posterior SD, for finite differences
FLAT = 0.02  # the least curvature in any direction, in posterior precisions


def fit_laplace(
    evaluate: Callable[[FloatArray], FloatArray], visited: Sequence[FloatArray], least_spread: FloatArray
) -> tuple[Laplace, FloatArray]:
    """The likelihood's mean gradient and curvature over some states z[unit, parameter, chain], and their spread."""
    z = np.concatenate(visited, axis=2)
    spread = np.maximum(z.std(axis=2), least_spread)
    found = [derivatives(evaluate, state, STEP * spread[..., None])[1:] for state in visited]
    slopes, curvatures = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
    usable = np.isfinite(curvatures).all(axis=(2, 3))  # a step can cross a bound
    weight = usable / np.maximum(usable.sum(axis=1, keepdims=True), 1)
    slopes[~usable], curvatures[~usable] = 0, 0
    slope = np.einsum("udp,ud->up", slopes, weight) / STEP
    curvature = np.einsum("udpq,ud->upq", curvatures, weight) / STEP**2
    values, vectors = np.linalg.eigh(curvature)
    curvature = (vectors * np.maximum(values, FLAT)[:, None]) @ vectors.transpose(0, 2, 1)
    centre = np.where(usable.any(axis=1, keepdims=True), np.einsum("upd,ud->up", z, weight), z.mean(axis=2))
    return Laplace(centre, slope / spread, curvature / spread[:, :, None] / spread[:, None]), spread


def pseudo_observations(laplace: Laplace, spread: FloatArray, precision: FloatArray, own: int) -> FloatArray:
    """Each unit's likelihood as a function of one parameter, with the others integrated out under the population.

    precision[unit, parameter] is the population's: 0 for a nuisance parameter, infinite for one with no residual.
    The result's columns are those that the tree reads: v, ŷ, ŷ's slope on each population mean, and how far each
    parameter follows when this one moves.
    """
    n_units, n_params = spread.shape
    others = np.delete(np.arange(n_params), own)
    curvature, slope = laplace.curvature * spread[:, :, None] * spread[:, None], laplace.slope * spread
    pinned = 1e8 * curvature.diagonal(axis1=1, axis2=2)
    prior = np.minimum(precision * spread**2, pinned)[:, others]
    joint = curvature[:, others][:, :, others] + prior[:, :, None] * np.eye(others.size)
    follows = -np.linalg.solve(joint, curvature[:, others, own, None])[..., 0]
    marginal = np.maximum(curvature[:, own, own] + (curvature[:, own, others] * follows).sum(axis=1), FLAT)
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
