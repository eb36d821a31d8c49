"""The moves of the units, given their population."""

import numpy as np

from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.mixture import Mixture
from hierx.core.stage2.moves import exact
from hierx.core.stage2.moves.chain_state import ChainState, Move
from hierx.core.stage2.moves.laplace import Laplace
from hierx.core.stage2.moves.pooled import move_pooled
from hierx.core.stage2.state import Z

MOVING = 0.5  # a unit is slow if it changes by less than this share of the usual amount over a few sweeps
MOST_COMPONENTS, MOST_JUMPS = 12, 6


class Pooled(Move):
    """Proposals from the stored draws, for which the likelihood cancels."""

    name = "pooled"

    def __init__(self, proposals: int) -> None:
        self.proposals = proposals

    def step(self, chains: ChainState, adapt: float) -> None:
        assert chains.packed
        move_pooled(chains.packed, chains.state, self.proposals)


class Exact:
    """Metropolis–Hastings steps of some units, by their likelihood."""

    def __init__(self, chains: ChainState, chosen: IntArray) -> None:
        self.chosen, self.step_size = chosen, np.ones(len(chains.cohort))
        self._some = None if chosen is chains.everyone else chains.cohort.bind_likelihood(chosen)
        self._found = lanes.empty(len(chains.cohort), WIDTH)

    def nearby(
        self, chains: ChainState, laplace: Laplace, parameters: IntArray, step_size: FloatArray, adapt: float = 0.0
    ) -> None:
        exact.propose_nearby(
            chains.state, self.chosen, laplace, parameters, step_size, chains.proposal, chains.correction
        )
        self._accept(chains, adapt)

    def jump(self, chains: ChainState, mixtures: exact.MixtureProposals | None, from_population: bool) -> None:
        """To a fresh draw from each unit's mixture, from the population, or from either."""
        state, z, correction = chains.state, chains.proposal, chains.correction
        if from_population:
            exact.propose_from_population(state, self.chosen, chains.has_residual, z, correction)
        if mixtures:
            exact.propose_from_mixture(state, self.chosen, mixtures, from_population, z, correction)
        if chains.depths.any():  # a person's occasions would seldom all be accepted together
            held = chains.depths != chains.rng.integers(chains.depths.max() + 1)
            z[held], correction[held] = state.units[Z, held], 0.0
        self._accept(chains, 0.0)

    def _accept(self, chains: ChainState, adapt: float) -> None:
        found: FloatArray = self._found
        if self._some:
            chains.evaluations += self.chosen.size * WIDTH
            found[self.chosen] = self._some(chains.proposal[self.chosen], chains.prior_weights)
        else:
            found = chains.evaluate(chains.proposal)
        exact.accept_units(
            chains.state, self.chosen, chains.leaders, chains.proposal, found, chains.correction, self.step_size, adapt
        )


class Nearby(Move):
    """A step shaped by the unit's Laplace approximation and its population."""

    name = "nearby"

    def __init__(self, units: Exact) -> None:
        self.units = units

    def step(self, chains: ChainState, adapt: float) -> None:
        self.units.nearby(chains, chains.laplace, chains.free, self.units.step_size, adapt)


class ShortSteps(Nearby):
    """Steps of many sizes, in some parameters, free a unit from a neck that the Laplace approximation misses."""

    name = "short_steps"

    def step(self, chains: ChainState, adapt: float) -> None:
        if chains.sweeps % 8 == 0:
            rng, free = chains.rng, chains.free
            some = rng.permutation(free)[: 1 + rng.integers(free.size)]
            self.units.nearby(chains, chains.laplace, some, self.units.step_size * np.exp(rng.uniform(-3.5, -0.5)))


class Jumps(Move):
    """Fresh draws, which can cross between modes: from the population and, after stage 1, from the unit's mixture."""

    name = "jumps"

    def __init__(self, units: Exact, chains: ChainState) -> None:
        self.units, self._turns = units, list[tuple[exact.MixtureProposals | None, bool]]([(None, True)])
        self.period, self._calls = 1, 0
        if mixtures := [fit.mixture.defensive(~chains.modelled) for fit in chains.cohort.fits if fit.mixture]:
            subsets = chains.free, np.flatnonzero(~chains.modelled), np.flatnonzero(chains.has_residual)
            whole, nuisance, varying = (
                exact.MixtureProposals.of(mixtures, each) if each.size else None for each in subsets
            )
            turns = [(nuisance, False), (varying, True), (nuisance, False), (nuisance, False), (whole, False)]
            self._turns = [turn for turn in turns if turn[0]]

    def step(self, chains: ChainState, adapt: float) -> None:
        self._calls += 1
        if self._calls % self.period == 0:
            self.units.jump(chains, *self._turns[self._calls // self.period % len(self._turns)])


class SlowUnits(Move):
    """Further jumps for units that mix slowly, as on a curved ridge, from mixtures fitted to the chains' draws."""

    name = "slow_units"

    def __init__(self) -> None:
        self.units: Exact | None = None

    def step(self, chains: ChainState, adapt: float) -> None:
        if self.units:
            for _ in range(self._repeats):
                self.units.jump(chains, self._mixtures, from_population=False)

    def tune(self, chains: ChainState, settled: bool) -> None:
        if len(chains.history.entries) < 4 or chains.depths.any():
            return
        z = np.array([each[:, chains.free] for _, each in chains.history.entries])
        z = z[len(z) // 4 :]
        change = np.square(np.diff(z, axis=0)).mean(axis=(0, 3)) / (z.var(axis=(0, 3)) + 1e-300)
        # Where most units are slow, it is their population that holds them back.
        is_slow = (change < MOVING * np.median(change, axis=0)).any(axis=1)
        is_slow[self.units.chosen if self.units else []] = True
        if not (chosen := np.flatnonzero(is_slow)).size:
            return
        if not self.units or chosen.size > self.units.chosen.size:
            self.units = Exact(chains, chosen)
        draws = z[:, chosen].transpose(1, 2, 0, 3).reshape(chosen.size, chains.free.size, -1)
        weight = np.full(draws.shape[2], 1 / draws.shape[2])
        size = int(np.clip(weight.size / (4 * chains.free.size), 2, MOST_COMPONENTS))
        mixtures = [Mixture.fitted(each, weight, size, chains.rng) for each in draws]
        self._mixtures = exact.MixtureProposals.of(mixtures, np.arange(chains.free.size))._replace(
            parameters=chains.free
        )
        self._repeats = int(np.clip(len(is_slow) / chosen.size / 2, 2, MOST_JUMPS))
