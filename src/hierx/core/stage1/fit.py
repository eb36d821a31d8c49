"""Fit one unit alone."""

from dataclasses import dataclass, field, replace

import numpy as np

from hierx.core.contracts.estimator import Estimator
from hierx.core.contracts.parameter import Derived, Parameter
from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import DrawsModel
from hierx.core.messages import FitError
from hierx.core.model.estimators import Block, Optimiser, Sampler, Tuning
from hierx.core.model.model import Model
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.diagnostics import worst_ess
from hierx.core.numerics.mixture import Mixture
from hierx.core.numerics.randomness import generator
from hierx.core.numerics.summary import LOWER, SD, UPPER, summarise
from hierx.core.stage1.pool import CHAINS, Pool

MAX_ROUNDS = 9
THINNED = 256
MIXTURE_COMPONENTS = 4
LEAST_ESS = 200
AFFORDABLE = 5e8  # nanoseconds of likelihood, for a pool that is only an aside


@dataclass(frozen=True, eq=False)
class Quantities:
    """Summaries of a unit's parameters, then of its derived quantities, on the natural scale."""

    names: list[str]
    units: list[str]
    display_factors: list[float]
    statistics: FloatArray  # [quantity, statistic]

    @classmethod
    def of(cls, model: Model, unit: Unit, theta: FloatArray) -> "Quantities":
        """From equally weighted draws theta[parameter, draw]."""
        derived = model.derived(theta.T, unit)
        described: list[Parameter | Derived] = [*model.parameters, *derived]
        draws = np.concatenate([theta, [each.values for each in derived]]) if derived else theta
        return cls(
            [e.name for e in described],
            [e.unit for e in described],
            [e.display_factor for e in described],
            summarise(draws),
        )


@dataclass(frozen=True, eq=False)
class UnitFit:
    """What stage 1 knows of a unit, apart from its pool. An optimiser leaves the fields of a sampler empty."""

    quantities: Quantities
    thinned: FloatArray  # z[parameter, draw]: a few equally weighted draws, or the one estimate
    mixture: Mixture | None = None  # the posterior's rough shape, from which the exact sampler proposes jumps
    draws: int = 0
    drawn: float = 0.0  # counting those discarded: what the pool would cost to draw again
    effective_draws: float = np.nan
    autocorrelation_time: float = 1.0
    log_evidence: float = np.nan
    log_evidence_error: float = np.nan
    tuning: Tuning = field(default_factory=dict)
    evaluations: int = 0
    failed_solves: int = 0


@dataclass(frozen=True, eq=False)
class Stage1:
    """One per-unit analysis. Its methods are pure functions of the seed and the unit."""

    model: Model
    estimator: Estimator
    seed: int
    pool_ess: int
    is_aside: bool = False  # there are population models, and none of them uses the pools

    @property
    def least_ess(self) -> int:
        """A pool that is dear to fill may stay small, if it is only an aside."""
        return min(self.pool_ess, LEAST_ESS) if self.is_aside else self.pool_ess

    def fit(self, unit: Unit) -> tuple[UnitFit, Pool | None]:
        """Raises FitError for a unit that cannot be fitted."""
        rng = generator(self.seed, "tune", unit.key)
        if isinstance(self.model.plugin, DrawsModel):
            pool = self._adopt(self.model.plugin.draws(unit))
            return replace(self._describe(unit, pool, pool.effective_draws(), rng), log_evidence=np.nan), pool
        target = UnitTarget(self.model, unit)
        if isinstance(self.estimator, Optimiser):
            fit, found = self._optimise(self.estimator, target, rng), None
        else:
            tuning, found, effective = self._fill(target, rng)
            fit = replace(self._describe(unit, found, effective, rng), tuning=tuning)
        return replace(fit, evaluations=target.evaluations, failed_solves=target.failures), found

    def _adopt(self, theta: FloatArray) -> Pool:
        """Draws made elsewhere. Each block is one stretch of them, so blocks are as independent as the draws allow."""
        z = self.model.space.transformed(theta[: len(theta) // CHAINS * CHAINS].T).reshape(theta.shape[1], CHAINS, -1)
        size = z.shape[2]
        time = max(1.0, CHAINS * size / max(worst_ess(z), 1.0))
        return Pool.of([Block(z[:, chain], np.zeros(size), size, time) for chain in range(CHAINS)])

    def _describe(self, unit: Unit, pool: Pool, effective: float, rng: np.random.Generator) -> UnitFit:
        if not effective > 0:
            raise FitError("its draws never moved. Check its data and the priors.")
        z = pool.sample(int(2 * min(effective, 2 * self.pool_ess)) + THINNED, rng)
        quantities = Quantities.of(self.model, unit, self.model.space.natural(z))
        some = z[:, : 4 * THINNED]
        mixture = Mixture.fitted(some, np.full(some.shape[1], 1 / some.shape[1]), MIXTURE_COMPONENTS, rng)
        sizes = len(pool), float(pool.sizes.sum()), effective, pool.autocorrelation_time
        return UnitFit(quantities, z[:, :THINNED].copy(), mixture, *sizes, *pool.log_evidence())

    def double(self, unit: Unit, tuning: Tuning, doubling: int) -> Pool:
        """The further blocks that take a pool from 2^(doubling − 1) to 2^doubling times its base size."""
        return Pool.of(self._round(UnitTarget(self.model, unit), tuning, self.pool_ess << (doubling - 1), -doubling))

    @property
    def _sampler(self) -> Sampler:
        assert isinstance(self.estimator, Sampler)
        return self.estimator

    def _round(self, target: UnitTarget, tuning: Tuning, effective: float, index: int) -> list[Block]:
        streams = (generator(self.seed, "block", target.unit.key, index, chain) for chain in range(CHAINS))
        return [self._sampler.draw(target, tuning, int(np.ceil(effective / CHAINS)), rng) for rng in streams]

    def _fill(self, target: UnitTarget, rng: np.random.Generator) -> tuple[Tuning, Pool, float]:
        tuning = self._sampler.tune(target, rng)
        blocks: list[Block] = []
        wanted = asked = float(self.least_ess)
        for index in range(MAX_ROUNDS):
            before, asked = target.evaluations, wanted + (asked if blocks else 0)
            blocks += self._round(target, tuning, wanted, index)
            pool = Pool.of(blocks)
            effective = pool.effective_draws()
            projected = target.evaluations + (target.evaluations - before) * self.pool_ess / max(effective, 1)
            goal = self.pool_ess if projected * self.model.plugin.cost() < AFFORDABLE else self.least_ess
            if effective >= goal or index == MAX_ROUNDS - 1:
                break
            far_short = effective < 0.6 * min(asked, goal) and index < MAX_ROUNDS - 3
            if far_short and (better := self._sampler.retune(target, tuning, blocks, rng)):
                tuning, blocks, wanted = better, [], goal
            else:
                wanted = float(np.clip(2 * (goal - effective), goal / 4, 2 * goal if index else goal))
        return tuning, pool, effective

    def _optimise(self, optimiser: Optimiser, target: UnitTarget, rng: np.random.Generator) -> UnitFit:
        estimate = optimiser.estimate(target, rng)
        value, sd = estimate.value, estimate.sd
        quantities = Quantities.of(self.model, target.unit, value[:, None])
        quantities.statistics[:, [SD, LOWER, UPPER]] = np.nan  # a derived quantity has no SD
        quantities.statistics[: value.size] = np.column_stack([value, sd, value - 1.96 * sd, value, value + 1.96 * sd])
        return UnitFit(quantities, self.model.space.transformed(value[:, None]))
