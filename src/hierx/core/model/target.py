"""One unit's stage-1 posterior, as an estimator sees it."""

import numpy as np

from hierx.core.contracts.unit import Unit
from hierx.core.model.model import Model
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.lanes import WIDTH


class UnitTarget:
    """Draws are z[parameter, row] on the population scale, with any number of rows. `space` converts them."""

    def __init__(self, model: Model, unit: Unit) -> None:
        self.model, self.unit = model, unit
        self.parameters, self.space = model.parameters, model.space
        self.evaluations = 0
        self.failures = 0  # rows inside the priors' support for which the model gave NaN
        self._log_likelihood = model.bind([unit])
        self._orderings = model.orderings([unit])
        self._all_priors = np.ones(len(self.parameters))

    def evaluate(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log prior density of z, Jacobian included, and the log likelihood. Both are −inf where impossible."""
        n_rows = z.shape[1]
        if n_rows % WIDTH:
            z = np.concatenate([z, np.repeat(z[:, :1], -n_rows % WIDTH, axis=1)], axis=1)
        theta, log_prior = self.space.decode(np.ascontiguousarray(z, dtype=float)[None], self._all_priors)
        inside = log_prior[0] > -np.inf
        log_likelihood = self._log_likelihood(theta)[0]
        usable = log_likelihood < np.inf
        if self._orderings.size:
            inside &= (self._orderings @ np.nan_to_num(z) > 0).all(axis=0)
        self.evaluations += n_rows
        self.failures += int(np.count_nonzero((inside & ~usable)[:n_rows]))
        return log_prior[0, :n_rows], np.where(inside & usable, log_likelihood, -np.inf)[:n_rows]

    def log_density(self, z: FloatArray) -> FloatArray:
        """log (prior × likelihood), whose integral over z is the marginal likelihood."""
        log_prior, log_likelihood = self.evaluate(z)
        return log_prior + log_likelihood
