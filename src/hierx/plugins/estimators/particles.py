"""Weighted draws and Markov moves for one unit, in coordinates that a mixture can fit."""

import numpy as np

from hierx.core.contracts.prior import Prior
from hierx.core.messages import FitError
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.numerics.mixture import Mixture

LOG_PRIOR, LOG_LIKELIHOOD = -2, -1  # a particle is a column: its coordinates, then these two
POWER = 0.4


class Landscape:
    """A unit's posterior over x, which is z except for error SDs whose prior is flat down to zero.

    Such an SD has a long exponential tail in z, which no t distribution covers well. Its x is θ^0.4.
    """

    def __init__(self, target: UnitTarget) -> None:
        self.target, self.parameters = target, target.parameters
        errors = [index for index, each in enumerate(self.parameters) if each.nuisance and each.scale == "log"]
        self._warped = [index for index in errors if _flat_at_zero(self.parameters[index].prior)]
        self.low, self.high = self.from_z(np.column_stack([target.space.low, target.space.high])).T

    def from_z(self, z: FloatArray) -> FloatArray:
        x = z.copy()
        for index in self._warped:
            np.exp(POWER * z[index], out=x[index])
        return x

    def to_z(self, x: FloatArray) -> FloatArray:
        if not self._warped:
            return x
        z = np.array(x, order="C")
        with np.errstate(invalid="ignore", divide="ignore"):
            for index in self._warped:
                np.multiply(np.log(x[index]), 1 / POWER, out=z[index])
        return z

    def evaluate(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log prior density of x and the log likelihood."""
        z = self.to_z(x)
        log_prior, log_likelihood = self.target.evaluate(z)
        for index in self._warped:
            log_prior -= POWER * np.fmax(z[index], -1e300) + np.log(POWER)
        return log_prior, log_likelihood

    def log_density(self, x: FloatArray) -> FloatArray:
        return np.add(*self.evaluate(x))

    def particles(self, x: FloatArray) -> FloatArray:
        particles = np.empty((len(x) + 2, x.shape[1]))
        particles[:LOG_PRIOR] = x
        particles[LOG_PRIOR], particles[LOG_LIKELIHOOD] = self.evaluate(x)
        return particles

    def importance_sample(self, mixture: Mixture, size: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Particles drawn from the mixture, and their log weights."""
        x = mixture.sample(size, rng, stratified=True)
        particles, log_weight = np.empty((len(x) + 2, x.shape[1])), np.empty(x.shape[1])
        particles[:LOG_PRIOR] = x
        for start in range(0, x.shape[1], 4096):  # each piece stays in the processor's cache
            piece = slice(start, start + 4096)
            particles[LOG_PRIOR, piece], particles[LOG_LIKELIHOOD, piece] = self.evaluate(x[:, piece])
            log_weight[piece] = (
                particles[LOG_PRIOR, piece] + particles[LOG_LIKELIHOOD, piece] - mixture.log_density(x[:, piece])
            )
        if not log_weight.max() > -np.inf:
            raise FitError("its posterior is too narrow to draw from. Check whether its data determine the error.")
        return particles, log_weight

    def move(
        self,
        mixture: Mixture,
        particles: FloatArray,
        jump: bool,
        rng: np.random.Generator,
        powers: tuple[float, float] = (1.0, 1.0),
    ) -> BoolArray:
        """One Metropolis–Hastings move of every particle, in place: a jump to a fresh draw, or a step of random size.

        The target is the prior and the likelihood, each raised to its power. Returns which particles moved.
        """
        x, size = particles[:LOG_PRIOR], particles.shape[1]
        log_ratio = rng.standard_exponential((size,))
        if jump:
            proposed = mixture.sample(size, rng)
            log_ratio += mixture.log_density(x) - mixture.log_density(proposed)
        else:
            proposed = x + mixture.sample(size, rng, centred=False) * (rng.random(size) * (2.5 / np.sqrt(len(x))))
        candidates = self.particles(proposed)
        change = candidates[LOG_PRIOR:] - particles[LOG_PRIOR:]
        accepted = log_ratio + powers[0] * change[0] + powers[1] * change[1] > 0
        particles[:] = np.where(accepted, candidates, particles)
        return accepted

    def sweep(self, mixture: Mixture, particles: FloatArray, rng: np.random.Generator) -> None:
        """Two jumps and two steps of every particle, in place."""
        for jump in (True, False, True, False):
            self.move(mixture, particles, jump, rng)


def _flat_at_zero(prior: Prior) -> bool:
    low, first, second = prior.quantile(np.array([0.0, 1e-8, 1e-6]))
    return bool(low == 0 < first and 20 < second / first < 1e4)
