"""The coordinates z in which both stages sample, and the priors on them."""

from collections.abc import Sequence

import numpy as np

from hierx.core.contracts.parameter import Parameter
from hierx.core.model.prior_table import CELLS, HIGH, LOW, PriorTable, decode
from hierx.core.model.tabulation import tabulate
from hierx.core.numerics.arrays import FloatArray

SCALES = {"identity": 0, "log": 1, "logit": 2}


class Space:
    """A list of parameters with their priors, on the z scale."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = tuple(parameters)
        tables = [tabulate(parameter) for parameter in parameters]
        self.table = PriorTable(
            np.array([SCALES[parameter.scale] for parameter in parameters], dtype=np.int64),
            np.array([limits for limits, _ in tables]).reshape(-1, 3),
            np.array([cells for _, cells in tables]).reshape(-1, 5, CELLS),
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
