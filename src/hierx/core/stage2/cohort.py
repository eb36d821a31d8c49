"""What stage 2 draws on: the units, and what stage 1 made of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import Batch
from hierx.core.model.model import Model
from hierx.core.model.segments import series_of
from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.numerics.summary import MEDIAN
from hierx.core.stage1.fit import Stage1, UnitFit
from hierx.core.stage1.pool import Pool
from hierx.core.stage2.threads import LogLikelihood, Threaded


@dataclass(frozen=True, eq=False)
class Cohort:
    stage1: Stage1
    units: Sequence[Unit]
    fits: Sequence[UnitFit]  # empty where the fit starts from the population
    stored: Callable[[int, int], Pool | None]  # by unit and doubling, where 0 is the base pool
    drawn: dict[tuple[int, int], Pool] = field(default_factory=dict)  # made here, for the driver to store
    variant: Model | None = None  # where a population's model differs from that of a unit alone

    @property
    def model(self) -> Model:
        return self.variant or self.stage1.model

    @cached_property
    def series(self) -> list[list[int]]:
        """The runs of units whose likelihoods are linked. Most often each unit stands alone."""
        return series_of(self.units) if self.model.is_linked else [[unit] for unit in range(len(self))]

    def __len__(self) -> int:
        return len(self.units)

    def coarsened(self, version: int) -> "Cohort":
        """With one of the model's `versions`."""
        model = self.model.versions()[version]
        return self if model is self.model else replace(self, variant=model)

    def medians(self) -> FloatArray:
        """The stage-1 medians of z: [unit, parameter]."""
        natural = np.array([fit.quantities.statistics[: len(self.model.names), MEDIAN] for fit in self.fits])
        return self.model.space.transformed(natural.T).T

    def pool(self, unit: int, doubling: int = 0) -> Pool:
        """The base pool, or the further blocks of one doubling. These are the same whether stored or drawn now."""
        found = self.drawn.get((unit, doubling)) or self.stored(unit, doubling)
        if found is None:
            own = self.units[unit]
            found = self.stage1.double(own, self.fits[unit].tuning, doubling) if doubling else self.stage1.fit(own)[1]
            assert found is not None
            self.drawn[unit, doubling] = found
        return found

    def bind_likelihood(self, units: IntArray) -> LogLikelihood:
        """For these units: z[unit, parameter, row] and each prior's weight → log likelihood + weighted log priors.

        It is −inf outside the priors' support, and NaN where the model fails. Both reject a move.
        """
        own = [self.units[unit] for unit in units]
        whole = self._with_priors(self._log_likelihood if units.size == len(self) else self.model.bind(own))
        if not self.model.plugin.thread_safe or units.size == 1 or self.model.is_linked:
            return whole
        return Threaded(whole, lambda part: self._with_priors(self.model.bind(own[part])))

    def _with_priors(self, log_likelihood: Batch) -> LogLikelihood:
        decode = self.model.space.decode

        def evaluate(z: FloatArray, prior_weights: FloatArray) -> FloatArray:
            theta, result = decode(z, prior_weights)
            result += log_likelihood(theta)
            return result

        return evaluate

    @cached_property
    def _log_likelihood(self) -> Batch:
        return self.model.bind(self.units)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker binds the likelihood anew."""
        return type(self), (self.stage1, self.units, self.fits, self.stored, {}, self.variant)
