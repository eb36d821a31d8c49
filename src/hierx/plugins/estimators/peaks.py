"""Find a posterior's peaks by Newton's method, from many starts at once."""

import numpy as np

from hierx.core.arrays import FloatArray
from hierx.core.derivatives import derivatives
from hierx.core.stage1.mixture import Mixture
from hierx.plugins.estimators.particles import Landscape

STEP = 0.02  # for finite differences, in conditional SDs
MAX_ITERATIONS = 20
OVER_TRUST = 8.0
DAMPINGS = np.array([1e-6, 1e-6, 1e-6, 1e-3, 1e-2, 0.1, 1.0, 1.0])[:, None]  # each iteration tries all of these
LENGTHS = np.array([2.0, 1.0, 0.4, 1.0, 1.0, 1.0, 0.7, 0.1])[:, None]


def find_peaks(landscape: Landscape, starts: FloatArray, spread: FloatArray) -> tuple[Mixture, FloatArray]:
    """A component on each distinct peak above starts[parameter, start], and its log mass by Laplace's method.

    `spread` is each parameter's rough SD. No component is much wider than that.
    """
    size = len(starts)
    z, scale = starts.T.copy(), np.tile(spread / 2, (starts.shape[1], 1))
    height, precision = np.full(len(z), -np.inf), np.tile(np.diag(spread**-2), (len(z), 1, 1))
    climbing = np.arange(len(z))
    # While the error is large, the prior can steer a start away from the best fit. So half begin by trusting the data more.
    power = np.where(climbing % 2, OVER_TRUST, 1.0)

    def log_density(rows: FloatArray) -> FloatArray:
        log_prior, log_likelihood = landscape.evaluate(rows)
        return log_prior + log_likelihood * np.repeat(power[climbing], rows.shape[1] // climbing.size)

    for iteration in range(MAX_ITERATIONS):
        own = scale[climbing]
        low, high = landscape.low + 2 * STEP * own, landscape.high - 2 * STEP * own
        point = np.clip(z[climbing], low, high)
        value, slope, curvature = derivatives(log_density, point.T, STEP * own.T)
        usable = np.isfinite(curvature).all(axis=(1, 2))
        slope, curvature = np.where(usable[:, None], slope, 0), np.where(usable[:, None, None], curvature, 0)
        sizes, axes = np.linalg.eigh(curvature / STEP**2)
        sizes, pull = np.abs(sizes), (slope[:, None] / STEP) @ axes  # a saddle's negative curvature must not attract
        tried = point[:, None] + (LENGTHS * pull / (sizes[:, None] + DAMPINGS)) @ axes.mT * own[:, None]
        tried = np.clip(tried, low[:, None], high[:, None])
        values = log_density(tried.reshape(-1, size).T).reshape(len(point), -1)
        best = values.argmax(axis=1)
        gain = values.max(axis=1) - np.maximum(value, -1e300)
        z[climbing] = np.where(gain[:, None] > 0, tried[range(len(point)), best], point)
        height[climbing] = np.where(usable, np.maximum(value, values.max(axis=1)), -np.inf)
        root = axes * np.sqrt(sizes)[:, None] / own[:, :, None]
        precision[climbing] = root @ root.mT + np.diag(0.1 * spread**-2)
        scale[climbing] = np.minimum(precision[climbing].diagonal(axis1=1, axis2=2) ** -0.5, spread)
        trusting, rising = power[climbing] > 1, gain > 0.2 * power[climbing]
        height[climbing[trusting]] = -np.inf
        power[climbing[~rising | (iteration >= MAX_ITERATIONS - 6)]] = 1.0
        climbing = climbing[usable & (rising | trusting)]
        if not climbing.size:
            break
    return _distinct(z, height, precision, scale)


def _distinct(
    z: FloatArray, height: FloatArray, precision: FloatArray, scale: FloatArray
) -> tuple[Mixture, FloatArray]:
    size = z.shape[1]
    standard = precision * scale[:, :, None] * scale[:, None] + 1e-9 * np.eye(size)
    factors = np.linalg.cholesky(np.linalg.inv(standard)) * scale[:, :, None]
    log_mass = height + np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1) + size / 2 * np.log(2 * np.pi)
    gaps = z[None] - z[:, None]
    near = ((gaps @ precision) * gaps).sum(axis=2) < 2 * size
    kept: list[int] = []
    for peak in np.argsort(-log_mass):
        if log_mass[peak] > log_mass.max() - 10 and not near[kept, peak].any():
            kept.append(int(peak))
    return Mixture(np.full(len(kept), 1 / max(len(kept), 1)), z[kept], factors[kept]), log_mass[kept]
