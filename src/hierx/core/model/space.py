"""The coordinates z in which both stages sample, and the priors on them."""

from collections.abc import Sequence

import numpy as np

from hierx.core.contracts.parameter import Parameter
from hierx.core.messages import InputError
from hierx.core.model.prior_table import CELLS, HIGH, LOW, PriorTable, decode
from hierx.core.numerics.arrays import FloatArray

SCALES = {"identity": 0, "log": 1, "logit": 2}
DOMAINS = {"identity": (-np.inf, np.inf), "log": (0.0, np.inf), "logit": (0.0, 1.0)}


class Space:
    """A list of parameters with their priors, on the z scale."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = tuple(parameters)
        tables = [_tabulate(parameter) for parameter in parameters]
        self.table = PriorTable(
            np.array([SCALES[parameter.scale] for parameter in parameters], dtype=np.int64),
            np.array([limits for limits, _ in tables]).reshape(-1, 5),
            np.array([cells for _, cells in tables]).reshape(-1, CELLS, 3),
        )
        self.low, self.high = self.table.limits[:, LOW], self.table.limits[:, HIGH]

    def natural(self, z: FloatArray) -> FloatArray:
        """z[parameter, ...] on the natural scale."""
        return np.stack([parameter.natural(row) for parameter, row in zip(self.parameters, z, strict=True)])

    def transformed(self, theta: FloatArray) -> FloatArray:
        """The reverse of `natural`."""
        return np.stack([parameter.transformed(row) for parameter, row in zip(self.parameters, theta, strict=True)])

    def quantile(self, probability: FloatArray) -> FloatArray:
        """The priors' quantiles [parameter, ...], on the z scale."""
        pairs = zip(self.parameters, probability, strict=True)
        return self.transformed(np.stack([parameter.prior.quantile(row) for parameter, row in pairs]))

    def sample(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Draws from the priors: z[parameter, draw]."""
        return self.quantile(rng.uniform(1e-12, 1 - 1e-12, (len(self.parameters), size)))

    def decode(self, z: FloatArray, prior_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For z[unit, parameter, row]: theta, and Σ prior_weights[parameter] · log prior, −inf outside the support."""
        theta, log_prior = np.empty(z.shape), np.empty((z.shape[0], z.shape[2]))
        decode(self.table, z, prior_weights, theta, log_prior)
        return theta, log_prior


def _tabulate(parameter: Parameter) -> tuple[list[float], FloatArray]:
    prior, (floor, ceiling) = parameter.prior, DOMAINS[parameter.scale]
    low, first, last, high = prior.quantile(np.array([0.0, 1e-12, 1 - 1e-12, 1.0]))
    if low < floor or high > ceiling:
        raise InputError(
            f"the {prior.kind} prior of {parameter.name!r} runs from {low:g} to {high:g}, but the parameter lies "
            f"between {floor:g} and {ceiling:g}. Give it a prior inside that range."
        )
    low, first, last, high = parameter.transformed(np.array([low, first, min(last, np.nextafter(ceiling, 0)), high]))
    if parameter.scale == "log":
        first = max(first, last - 120)
    elif parameter.scale == "logit":
        first, last = max(first, -30), min(last, 30)
    step = (last - first) / CELLS
    # Three nodes inside each cell, so that none falls on an edge of the support.
    z = first + step * (np.arange(CELLS)[:, None] + [0.25, 0.5, 0.75])
    with np.errstate(all="ignore"):
        left, middle, right = (prior.log_density(parameter.natural(z)) + parameter.log_jacobian(z)).T
        cells = np.column_stack([middle, 2 * (right - left), 8 * (left + right - 2 * middle)])
    if not np.isfinite(cells).all():
        raise InputError(
            f"the {prior.kind} prior of {parameter.name!r} has no density in part of its range. Choose another."
        )
    # Rounding error in an end cell's curvature would grow with the square of the distance.
    cells[[0, -1], 2] = np.where(cells[[0, -1], 2] > -1e-10, 0.0, cells[[0, -1], 2])
    # Where one quadratic fits throughout, as it does for most priors, no cell need be looked up.
    left, centre, right = middle[[0, CELLS // 2 - 1, CELLS - 2]]
    whole, offset = (
        np.array([centre, (right - left) / 2, (left + right) / 2 - centre]),
        np.arange(CELLS) / (CELLS // 2 - 1) - 1,
    )
    if np.abs(np.polyval(whole[::-1], offset) - middle).max() < 1e-9:
        width = step * (CELLS // 2 - 1)
        cells[:] = np.where(np.abs(whole) < 1e-12, 0.0, whole)
        return [low, high, z[CELLS // 2 - 1, 1], 1 / width, 1], cells
    return [low, high, first, 1 / step, 0], cells
