"""Find a posterior's peaks and ridges by Newton's method, from many starts at once."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.derivatives import derivatives
from hierx.core.numerics.mixture import Mixture
from hierx.plugins.estimators.particles import Landscape

STEP = 0.02  # for finite differences, in conditional SDs
MAX_ITERATIONS = 20
OVER_TRUST = 8.0
REACHES = (1.3, 1.9, 3.0)  # from the median, in distances to the draws' extreme
DAMPINGS = np.array([1e-6, 1e-6, 1e-6, 1e-3, 1e-2, 0.1, 1.0, 1.0])[:, None]  # each iteration tries all of these
LENGTHS = np.array([2.0, 1.0, 0.4, 1.0, 1.0, 1.0, 0.7, 0.1])[:, None]


def find_peaks(landscape: Landscape, starts: FloatArray, spread: FloatArray) -> tuple[Mixture, FloatArray]:
    """A component on each distinct peak above starts[parameter, start], and its log mass by Laplace's method.

    `spread` is each parameter's rough SD. No component is much wider than that.
    """
    # While the error is large, the prior can steer a start away from the best fit. So half first trust the data more.
    power = np.where(np.arange(starts.shape[1]) % 2, OVER_TRUST, 1.0)
    summits, precision, _, log_mass = _climb(landscape, starts, spread, power, starts, np.zeros_like(starts))
    gaps = summits.means[None] - summits.means[:, None]
    near = ((gaps @ precision) * gaps).sum(axis=2) < 2 * len(starts)
    kept: list[int] = []
    for peak in np.argsort(-log_mass):
        if log_mass[peak] > log_mass.max() - 10 and not near[kept, peak].any():
            kept.append(int(peak))
    return Mixture(*(part[kept] for part in summits)), log_mass[kept]


def follow_ridges(landscape: Landscape, x: FloatArray) -> tuple[Mixture, FloatArray, FloatArray]:
    """Components on the crest beyond the draws x[parameter, draw], with their log heights and log masses.

    Each start is tethered in one parameter, some way past the draws' extreme, and climbs in the others.
    """
    starts, anchors, tethers = [], [], []
    order, cut = np.argsort(x, axis=1), x.shape[1] // 100
    for index in [index for index, each in enumerate(landscape.parameters) if not each.nuisance] or range(len(x)):
        middle = x[index, order[index, x.shape[1] // 2]]
        for extreme in x[:, order[index, [cut, -1 - cut]]].T:
            span = (extreme[index] - middle) or 1e-50
            for reach in REACHES:
                starts.append(extreme)
                anchors.append(np.full(len(x), middle + reach * span))
                tethers.append((np.arange(len(x)) == index) / (0.15 * reach * span) ** 2)
    spread = x.std(axis=1) + 1e-50
    summits, _, height, log_mass = _climb(
        landscape, np.array(starts).T, spread, np.ones(len(starts)), np.array(anchors).T, np.array(tethers).T
    )
    return summits, height, log_mass


@np.errstate(over="ignore")  # a hopeless trial point is simply the worst
def _climb(
    landscape: Landscape,
    starts: FloatArray,
    spread: FloatArray,
    power: FloatArray,
    anchors: FloatArray,
    tethers: FloatArray,
) -> tuple[Mixture, FloatArray, FloatArray, FloatArray]:
    """Maximise log density − ½ Σ tether · (x − anchor)² from each start, with the likelihood first raised to `power`.

    Returns a component on each summit, and its precision, log height and log mass.
    """
    size = len(starts)
    z, scale = starts.T.copy(), np.tile(spread / 2, (starts.shape[1], 1))
    height, precision = np.full(len(z), -np.inf), np.tile(np.diag(spread**-2), (len(z), 1, 1))
    climbing, tethered = np.arange(len(z)), tethers.any()

    def log_density(rows: FloatArray) -> FloatArray:
        log_prior, log_likelihood = (each.reshape(climbing.size, -1) for each in landscape.evaluate(rows))
        result = log_prior + log_likelihood * power[climbing, None]
        if tethered:
            gaps = rows.reshape(size, climbing.size, -1) - anchors[:, climbing, None]
            result -= 0.5 * (tethers[:, climbing, None] * gaps**2).sum(axis=0)
        return result.ravel()

    for iteration in range(MAX_ITERATIONS):
        own = scale[climbing]
        low, high = landscape.low + 2 * STEP * own, landscape.high - 2 * STEP * own
        point = np.clip(z[climbing], low, high)
        value, slope, curvature = derivatives(
            log_density, point.T, STEP * own.T[..., None] * np.eye(own.shape[1])[:, None]
        )
        usable = np.asarray(np.isfinite(curvature).all(axis=(1, 2)))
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
    standard = precision * scale[:, :, None] * scale[:, None] + 1e-9 * np.eye(size)
    factors = np.linalg.cholesky(np.linalg.inv(standard)) * scale[:, :, None]
    height += 0.5 * (tethers.T * (z - anchors.T) ** 2).sum(axis=1)
    log_mass = height + np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1) + size / 2 * np.log(2 * np.pi)
    return Mixture(np.ones(len(z)), z, factors), precision, height, log_mass
