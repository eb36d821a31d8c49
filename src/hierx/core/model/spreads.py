"""How widely the units differ in each parameter, which scales its default hyperpriors. No seed enters it."""

from collections.abc import Callable, Sequence

import numpy as np

from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import DrawsModel
from hierx.core.model.model import Model
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.derivatives import derivatives
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.spread import rounded, weighted_spread

STEP = 0.05  # of a standard error, for finite differences
MAX_STEPS = 40


def spreads(model: Model, units: Sequence[Unit]) -> FloatArray:
    """1 on a log or logit scale, which has no units. Otherwise twice the SD of the units' own estimates."""
    if isinstance(model.plugin, DrawsModel):
        draws = [model.plugin.draws(unit) for unit in units]
        estimates, errors = np.array([[each.mean(axis=0), each.std(axis=0)] for each in draws]).transpose(1, 0, 2)
    else:
        estimates, errors = _modes(model, units)
    return np.array(
        [
            rounded(2 * weighted_spread(own, error)[1]) if each.scale == "identity" else 1.0
            for each, own, error in zip(model.parameters, estimates.T, errors.T, strict=True)
        ]
    )


def _modes(model: Model, units: Sequence[Unit]) -> tuple[FloatArray, FloatArray]:
    """Each unit's peak and standard errors, [unit, parameter], by Newton's method under the usual ranges."""
    n_params, log_likelihood = len(model.names), model.bind(units)
    mean, sd = np.array([model.usual_range(index) for index in range(n_params)]).T[..., None]

    def log_density(z: FloatArray) -> FloatArray:
        theta, barrier = model.space.decode(np.pad(z, [(0, 0), (0, 0), (0, -z.shape[2] % WIDTH)], "edge"), 0 * sd[:, 0])
        values = (barrier + log_likelihood(theta))[:, : z.shape[2]] - 0.5 * np.square((z - mean) / sd).sum(axis=1)
        return np.where(values < np.inf, values, -np.inf)

    starts = model.space.sample(8 * WIDTH, np.random.default_rng(0))
    z, height = _highest(log_density, np.tile(starts, (len(units), 1, 1)))
    scale = errors = np.tile(sd.T, (len(units), 1))
    for _ in range(MAX_STEPS):
        _, slope, curvature = (
            part[:, 0] for part in derivatives(log_density, z, STEP * (scale[..., None] * np.eye(n_params))[:, :, None])
        )
        usable = np.asarray(np.isfinite(curvature).all(axis=(1, 2)))  # a step can cross a bound
        slope[~usable], curvature[~usable] = 0, np.eye(n_params) * 16 * STEP**2
        values, vectors = np.linalg.eigh(curvature / STEP**2)
        values = np.maximum(np.abs(values), np.square(scale / sd.T).min(axis=1, keepdims=True))
        covariance = (vectors / values[:, None]) @ vectors.transpose(0, 2, 1)
        step = scale[..., None] * (covariance @ slope[..., None]) / STEP
        found = np.minimum(scale * np.sqrt(covariance.diagonal(axis1=1, axis2=2)), sd.T)
        errors = np.where(usable[:, None], found, errors)
        scale = np.clip(
            scale / np.sqrt(np.abs(curvature).diagonal(axis1=1, axis2=2) / STEP**2 + 1e-4), 1e-14 * sd.T, sd.T
        )
        before, (z, height) = height, _highest(log_density, z + step * np.append(0.0, 0.3 ** np.arange(WIDTH - 1)))
        if not (height > before + 1e-6).any():
            break
    return z[..., 0], errors


def _highest(log_density: Callable[[FloatArray], FloatArray], z: FloatArray) -> tuple[FloatArray, FloatArray]:
    values = log_density(z)
    return np.take_along_axis(z, values.argmax(axis=1)[:, None, None], axis=2), values.max(axis=1)
