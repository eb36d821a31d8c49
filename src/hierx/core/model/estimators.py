"""The two kinds of estimator, and what each makes of one unit's posterior."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hierx.core.contracts.estimator import Estimator
from hierx.core.model.evidence import log_evidence
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.diagnostics import worst_ess

Tuning = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Block:
    """Weighted draws from one unit's stage-1 posterior, independent of every other block.

    The weights estimate the marginal likelihood: Σ exp(log_weight) / size.
    """

    z: FloatArray  # [parameter, draw], on the population scale
    log_weight: FloatArray  # likelihood × prior / the density drawn from, with all constants
    size: float  # how many were drawn, counting any that were discarded
    autocorrelation_time: float = 1.0  # draws for each effective draw, in the worst of bulk and tails

    @classmethod
    def from_chains(cls, z: FloatArray, log_evidence: float) -> "Block":
        """A block from MCMC draws z[parameter, chain, draw] after warm-up, thinned to about two per effective draw."""
        effective = max(worst_ess(z), 1.0)
        kept = z[:, :, :: max(1, int(z[0].size / effective / 2))].reshape(len(z), -1)
        size = kept.shape[1]
        return cls(kept, np.full(size, log_evidence), size, max(1.0, size / effective))

    @classmethod
    def bridged(cls, target: UnitTarget, z: FloatArray, rng: np.random.Generator) -> "Block":
        """As `from_chains`, with the marginal likelihood found from the draws, by bridge sampling."""
        return cls.from_chains(z, log_evidence(target, z.reshape(len(z), -1), rng))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A point estimate and its SD for each parameter, on the natural scale."""

    value: FloatArray
    sd: FloatArray


class Sampler(Estimator):
    """An estimator that fills a pool. The engine asks for blocks until the pool has its effective draws."""

    @abstractmethod
    def tune(self, target: UnitTarget, rng: np.random.Generator) -> Tuning:
        """Learn whatever makes further blocks cheap, as arrays of numbers. They are stored with the pool."""

    @abstractmethod
    def draw(self, target: UnitTarget, tuning: Tuning, effective: int, rng: np.random.Generator) -> Block:
        """One block with about this many effective draws."""

    def retune(
        self, target: UnitTarget, tuning: Tuning, blocks: Sequence[Block], rng: np.random.Generator
    ) -> Tuning | None:
        """Learn from blocks that fell far short. The engine then draws afresh; given None, it adds more blocks."""
        return None


class Optimiser(Estimator):
    """An estimator that gives a point and an SD, for comparison. No population model can use it."""

    @abstractmethod
    def estimate(self, target: UnitTarget, rng: np.random.Generator) -> Estimate:
        """The estimate, in the order of `target.parameters`."""
