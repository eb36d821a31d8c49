"""Gradients and curvatures by finite differences, for many points in one batch."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray


@cache
def _stencil(size: int) -> tuple[FloatArray, IntArray, IntArray]:
    first, second = np.triu_indices(size, 1)
    axes = np.eye(size)
    return np.column_stack([np.zeros(size), axes, -axes, axes[:, first] + axes[:, second]]), first, second


def derivatives(
    evaluate: Callable[[FloatArray], FloatArray], z: FloatArray, axes: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """At z[..., parameter, point]: the value, gradient and minus the Hessian, as [..., point, ...].

    They are per step along each of axes[..., parameter, point or 1, axis].

    `evaluate` takes [..., parameter, row] to [..., row]. Where it is not finite, nor is the curvature.
    """
    *leading, size, n_points = z.shape
    offsets, first, second = _stencil(size)
    rows = (z[..., None] + axes @ offsets).reshape(*leading, size, -1)
    values = evaluate(rows).reshape(*leading, n_points, -1)
    with np.errstate(invalid="ignore", over="ignore"):
        changes = values - values[..., :1]
        up, down, both = changes[..., 1 : 1 + size], changes[..., 1 + size : 1 + 2 * size], changes[..., 1 + 2 * size :]
        curvature = np.empty((*leading, n_points, size, size))
        curvature[..., range(size), range(size)] = -up - down
        curvature[..., first, second] = curvature[..., second, first] = up[..., first] + up[..., second] - both
        return values[..., 0], (up - down) / 2, curvature
