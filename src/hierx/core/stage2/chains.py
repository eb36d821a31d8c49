"""Eight chains in lock-step: one sweep of the whole population model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from hierx.core.contracts.structure import Conditional, PopulationStructure, Residuals
from hierx.core.messages import FitError
from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.mixture import Mixture
from hierx.core.population.design import Design
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.moves import exact
from hierx.core.stage2.moves.hierarchy import Hierarchy
from hierx.core.stage2.moves.laplace import fit_laplace, pseudo_observations
from hierx.core.stage2.moves.pooled import move_pooled, pack
from hierx.core.stage2.moves.tree import RESIDUAL_SD, VARIANCE
from hierx.core.stage2.state import EXACT, MASKED, MEAN, OFFSET, POOLED, ROOT_PRECISION, State, Z

PROPOSALS = 16  # for each pooled unit in each sweep
WARM_UP_WINDOWS = (12, 20, 32, 48)  # sweeps; the Laplace approximations are fitted again after each
EXTRA_JUMPS, FINE_COMPONENTS, FINE_DRAWS = 3, 10, 3000
USEFUL_RATE = 0.03  # of accepted jumps
WELL_MEASURED = 0.15  # units need not follow a parameter whose data leave less than this share of its variance open


@dataclass(frozen=True, eq=False)
class Scheme:
    """How each unit moves, for a whole fit."""

    exact: BoolArray
    doublings: IntArray  # of each pooled unit's pool
    proposals: int = PROPOSALS
    extra_jumps: bool = False  # see `Chains.add_jumps`

    @classmethod
    def uniform(cls, n_units: int, exact: bool, proposals: int = PROPOSALS) -> "Scheme":
        return cls(np.full(n_units, exact), np.zeros(n_units, dtype=np.int64), proposals)


class Chains:
    def __init__(self, cohort: Cohort, design: Design, scheme: Scheme, rng: np.random.Generator) -> None:
        self.cohort, self.design, self.scheme, self.rng = cohort, design, scheme, rng
        n_units, n_params = len(cohort), len(cohort.model.names)
        self.sweeps = self.evaluations = 0
        self.has_residual, self.modelled = np.zeros((2, n_params), dtype=bool)
        for each in design.parameters:
            self.modelled[each.index], self.has_residual[each.index] = True, each.residual
        # The stage-1 priors that no population replaces. A shared parameter's is split evenly between the units.
        self._shared = [each.index for each in design.parameters if each.shared]
        self.prior_weights = (~self.modelled).astype(float)
        self.prior_weights[self._shared] = 1 / n_units
        self.free = np.flatnonzero(self.has_residual | ~self.modelled)

        units = lanes.filled(0.0, 4, n_units, n_params, WIDTH)
        units[ROOT_PRECISION] = 1.0
        self._thinned = np.array([fit.thinned[:, : 4 * WIDTH] for fit in cohort.fits])
        units[Z] = self._thinned[:, :, :WIDTH]
        role = np.where(scheme.exact, EXACT, POOLED)
        self.state = State(
            units,
            role,
            lanes.filled(0.0, n_params, WIDTH),
            np.empty((0, 0, WIDTH)),
            lanes.filled(0.0, n_units, WIDTH),
            lanes.new_stream(rng),
        )
        self.hierarchies = [Hierarchy(each, self.state, rng) for each in design.parameters]
        self._proposal, self._correction = lanes.filled(units[Z], n_units, n_params, WIDTH), lanes.empty(n_units, WIDTH)
        self._latent = [
            pair for pair in design.by_structure() if type(pair[0]).update is not PopulationStructure.update
        ]
        self._root_temperature = np.ones((n_units, 1, 1))  # see `tempered`
        self.conditionals: list[Conditional | None] = [None] * len(self._latent)

        pooled = {
            int(unit): [cohort.pool(int(unit), doubling) for doubling in range(scheme.doublings[unit] + 1)]
            for unit in np.flatnonzero(~scheme.exact)
        }
        self.packed = pack(pooled, n_units, cohort.model.space.table, np.flatnonzero(self.modelled)) if pooled else None
        if self.packed:
            move_pooled(self.packed, self.state, 4 * PROPOSALS)

        self.exact_units = np.flatnonzero(scheme.exact)
        if self.exact_units.size:
            self._log_likelihood = cohort.bind_likelihood(self.exact_units)
            self._step_size = np.ones(n_units)
            mixtures = [fit.mixture.defensive(~self.modelled) for fit in cohort.fits if fit.mixture]
            subsets = self.free, np.flatnonzero(~self.modelled), np.flatnonzero(self.has_residual)
            whole, nuisance, varying = (
                exact.MixtureProposals.of(mixtures, each) if each.size else None for each in subsets
            )
            self._jumps = [(nuisance, False), (varying, True), (nuisance, False), (nuisance, False), (whole, False)]
            self._start_exact()
        self._fine_mixtures = self._fit_mixtures() if scheme.extra_jumps else None

    def evaluate(self, z: FloatArray) -> FloatArray:
        """The log likelihood of z[unit, parameter, row] with the priors that count, and 0 for pooled units."""
        self.evaluations += self.exact_units.size * z.shape[2]
        if self.packed is None:
            return self._log_likelihood(z, self.prior_weights)
        result = np.zeros((len(z), z.shape[2]))
        result[self.exact_units] = self._log_likelihood(z[self.exact_units], self.prior_weights)
        return result

    def _start_exact(self) -> None:
        """A parameter with no residual has left its stage-1 draw, so look for values of the others that fit it."""
        z, fit = self.state.units[Z], self.state.log_likelihood
        fit[:] = self.evaluate(z)
        for _ in range(32):
            stuck = np.flatnonzero(~np.isfinite(fit).all(axis=1))
            if not stuck.size:
                return
            for unit in stuck.tolist():
                chains = ~np.isfinite(fit[unit])
                draws = self.cohort.fits[unit].thinned[self.free]
                z[unit][np.ix_(self.free, chains)] = draws[:, self.rng.integers(draws.shape[1], size=chains.sum())]
            fit[:] = self.evaluate(z)
        raise FitError(
            f"no starting values suit both the unit {self.cohort.units[stuck[0]].label!r} and the parameters that it "
            "shares."
        )

    @contextmanager
    def _restored(self) -> Iterator[None]:
        """Afterwards the chains are as they were before."""
        state, conditionals = self.state, list(self.conditionals)
        changing = [
            state.units,
            state.role,
            state.inverse_sd,
            state.whitener,
            state.log_likelihood,
            self.prior_weights,
            self._root_temperature,
        ]
        changing += [array for hierarchy in self.hierarchies for array in hierarchy.changing()]
        changing += [self.packed.rows[: len(self.cohort)]] if self.packed else []
        saved = [array.copy() for array in changing]
        self.conditionals = deepcopy(conditionals)
        yield
        for array, values in zip(changing, saved, strict=True):
            array[...] = values
        self.conditionals = conditionals

    @contextmanager
    def without(self, units: IntArray) -> Iterator[None]:
        """Leave these units out for a while, so that they hold draws from their predictive."""
        with self._restored():
            state = self.state
            state.role[units] = MASKED
            for hierarchy in self.hierarchies:
                hierarchy.release(state.role == MASKED)
            if self._shared:
                self.prior_weights[self._shared] = 1 / np.count_nonzero(state.role != MASKED)
                state.log_likelihood[:] = self.evaluate(state.units[Z])
            yield

    @property
    def can_temper(self) -> bool:
        return bool(self.has_residual.any()) and not self.state.units[OFFSET].any()

    @contextmanager
    def tempered(self, units: IntArray, precision: float) -> Iterator[None]:
        """Scale the precision of these units' residuals for a while."""
        with self._restored():
            self._root_temperature[units] = np.sqrt(precision)
            self.state.units[ROOT_PRECISION, units] *= np.sqrt(precision)
            yield

    def distance(self, units: IntArray) -> FloatArray:
        """These units' summed squared Mahalanobis distance from their means, before any tempering: [chain]."""
        planes, whitener = self.state.units[:, units], self.state.whitener
        residuals = (
            (planes[Z] - planes[MEAN]) * planes[ROOT_PRECISION] * self.state.inverse_sd / self._root_temperature[units]
        )
        return np.square(np.einsum("ijc,ujc->uic", whitener, residuals) if whitener.size else residuals).sum(
            axis=(0, 1)
        )

    def warm_up(self) -> None:
        """Tune the steps, and learn the laplace. Afterwards only the mix of moves changes."""
        start = self.sweeps
        if self.exact_units.size:
            self._learn([self.state.units[Z]], final=False)
        for length in WARM_UP_WINDOWS:
            visited = []
            for sweep in range(length):
                self.sweep(adapt=2 / np.sqrt(self.sweeps - start + 8))
                if (length - 1 - sweep) % 8 == 0 and sweep >= length // 2 - 1:
                    visited.append(self.state.units[Z].copy())
            if self.exact_units.size:
                self._learn(visited[-3:], final=length == WARM_UP_WINDOWS[-1])
        for _ in range(WARM_UP_WINDOWS[1]):
            self.sweep(adapt=0.1)

    def _learn(self, visited: list[FloatArray], final: bool) -> None:
        self.laplace, spread = fit_laplace(self.evaluate, visited, 0.02 * self._thinned.std(axis=2))
        if self.packed:  # pooled units cannot follow, and would hold the rest back
            return
        with np.errstate(divide="ignore"):
            typical = np.median(self.state.units[ROOT_PRECISION] * self.state.inverse_sd, axis=2) ** 2
        precision = np.where(self.modelled & ~self.has_residual, np.inf, typical)
        for hierarchy in self.hierarchies:
            hierarchy.following = pseudo_observations(self.laplace, spread, precision, hierarchy.design.index)
            variance = hierarchy.following[:, VARIANCE]
            if final and np.mean(variance / (variance + hierarchy.values[RESIDUAL_SD].min() ** 2)) < WELL_MEASURED:
                hierarchy.following = None

    def rebalance(self, shortfalls: Mapping[str, float]) -> None:
        """Shift the dearer moves to the parameters that are furthest from their target. Any mix of moves is valid."""
        needs = {each: shortfalls[each.design.name] * each.effort for each in self.hierarchies}
        most = max(needs.values())
        for hierarchy, need in needs.items():
            if 0 < most < np.inf:
                hierarchy.effort = max(2 * need / most, 0.34)

    def add_jumps(self) -> None:
        """Along a thin, curved ridge no Laplace approximation fits, and steps crawl. Jumps from a fine mixture do not.

        They are kept if enough of them land, which takes a population that is not much narrower than the units.
        """
        if not self.free.size:
            return
        mixtures, landed = self._fit_mixtures(), []
        for _ in range(32):
            before = self.state.log_likelihood.copy()
            self._jump(mixtures)
            landed.append(np.mean(self.state.log_likelihood != before))
        if np.mean(landed) > USEFUL_RATE:
            self.scheme, self._fine_mixtures = replace(self.scheme, extra_jumps=True), mixtures

    def _fit_mixtures(self) -> exact.MixtureProposals:
        samples = (self.cohort.pool(unit).sample(FINE_DRAWS, self.rng) for unit in range(len(self.cohort)))
        weight = np.full(FINE_DRAWS, 1 / FINE_DRAWS)
        mixtures = [Mixture.fitted(z, weight, FINE_COMPONENTS, self.rng).refitted(z, weight, 20) for z in samples]
        return exact.MixtureProposals.of(mixtures, self.free)

    def sweep(self, adapt: float = 0.0) -> None:
        state, z, turn = self.state, self._proposal, self.sweeps
        self.sweeps += 1
        if self._latent:
            self._update_latent()
            state = self.state
        for hierarchy in self.hierarchies:
            hierarchy.update(state, z, adapt, turn)
        if self.packed:
            move_pooled(self.packed, state, self.scheme.proposals)
        if not self.exact_units.size:
            return
        if self.free.size:
            exact.propose_nearby(state, self.laplace, self.free, self._step_size, z, self._correction)
            self._accept(adapt)
        mixtures, or_population = self._jumps[turn % len(self._jumps)]
        if mixtures:
            self._jump(mixtures, or_population)
        if self._fine_mixtures:
            for _ in range(EXTRA_JUMPS):
                self._jump(self._fine_mixtures)
        if self.free.size and (mixtures is None or turn % 8 == 0):
            # Steps of many sizes, in some parameters, free a unit from a neck that the Laplace approximation misses.
            some = self.rng.permutation(self.free)[: 1 + self.rng.integers(self.free.size)]
            shorter = self._step_size * np.exp(self.rng.uniform(-3.5, -0.5))
            exact.propose_nearby(state, self.laplace, some, shorter, z, self._correction)
            self._accept()
        for hierarchy in self.hierarchies:
            hierarchy.move_non_centred(state, z, adapt, self.evaluate)

    def _jump(self, mixtures: exact.MixtureProposals, or_population: bool = False) -> None:
        if or_population:
            exact.propose_from_population(self.state, self.has_residual, self._proposal, self._correction)
        exact.propose_from_mixture(self.state, mixtures, or_population, self._proposal, self._correction)
        self._accept()

    def _accept(self, adapt: float = 0.0) -> None:
        exact.accept_units(
            self.state, self._proposal, self.evaluate(self._proposal), self._correction, self._step_size, adapt
        )

    def _update_latent(self) -> None:
        units = self.state.units
        for position, (structure, governed) in enumerate(self._latent):
            indices = [each.index for each in governed]
            residuals = Residuals(
                tuple(each.name for each in governed),
                (units[Z] - units[MEAN]).take(indices, axis=1) * self._root_temperature,
                1 / self.state.inverse_sd[indices],
            )
            conditional = self.conditionals[position] = structure.update(
                residuals, self.conditionals[position], self.rng
            )
            units[OFFSET][:, indices], units[ROOT_PRECISION][:, indices] = (
                conditional.offset,
                np.sqrt(conditional.precision) * self._root_temperature,
            )
            if conditional.correlation is not None:
                if not self.state.whitener.size:
                    size = units.shape[2]
                    self.state = self.state._replace(whitener=lanes.filled(np.eye(size)[..., None], size, size, WIDTH))
                self.state.whitener[np.ix_(indices, indices)] = np.linalg.inv(
                    np.linalg.cholesky(conditional.correlation)
                ).transpose(1, 2, 0)
