"""Unbiased estimates of a fold's likelihood given everything else, in each state of the chains."""

import numpy as np

from hierx.core.cross_validation.predictive import Predictive
from hierx.core.numerics.arrays import FloatArray, IntArray, log_sum_exp
from hierx.core.numerics.compiler import allocating
from hierx.core.numerics.lanes import (
    WIDTH,
    Stream,
    exp,
    full,
    load,
    log,
    new_stream,
    normal,
    sqrt,
    store,
    uniform,
    where,
)
from hierx.core.numerics.mixture import Mixture
from hierx.core.numerics.student import FREEDOM, chi_square, factorise, peak_density, solve_lower, solve_upper
from hierx.core.stage2.chains import Chains
from hierx.core.stage2.cohort import Cohort, LogLikelihood
from hierx.core.stage2.moves.laplace import fit_laplace
from hierx.core.stage2.state import Z

CANDIDATES = 8  # for each unit, path and state
STORED_CANDIDATES = 48  # where there is no likelihood, and they come from the pool
PATHS = 4  # through a fold of several units


class FoldLikelihood:
    """Importance sampling over the fold's units, one after another.

    In the full fit, the chain's own draws are among the candidates. Only then does 1 / estimate reweight that fit
    exactly to the fit without the fold.
    """

    def __init__(
        self, cohort: Cohort, chains: Chains, z: FloatArray, is_joint_model: bool, rng: np.random.Generator
    ) -> None:
        """Proposals are fitted to z[unit, parameter, draw], from an earlier run of the same fit."""
        self.cohort, self.rng, self.free = cohort, rng, chains.free
        self.varying = [int(index) for index in np.flatnonzero(chains.has_residual)]
        self.held = np.flatnonzero(chains.modelled & ~chains.has_residual)
        self.nuisance = (~chains.modelled).astype(float)
        self._bound: dict[int, LogLikelihood] = {}
        self._earlier = {unit: own[:place] for own in cohort.series for place, unit in enumerate(own)}
        self._z = z if is_joint_model else None
        if cohort.model.has_likelihood:
            log_likelihood = cohort.bind_likelihood(np.arange(len(cohort)))
            starts = np.linspace(0, z.shape[2] - WIDTH, 4).astype(int)
            visited = [np.ascontiguousarray(z[..., start : start + WIDTH]) for start in starts]
            self._laplace = fit_laplace(
                lambda _, rows: log_likelihood(rows, self.nuisance),
                visited,
                0.02 * chains.starts.std(axis=2),
                self.free,
            )
        self.candidates = CANDIDATES if cohort.model.has_likelihood else STORED_CANDIDATES
        self._fitted: dict[int, Mixture] = {}

    def _proposal(self, unit: int) -> Mixture:
        if unit not in self._fitted:
            alone = self.cohort.fits[unit].mixture if self.cohort.fits else None
            proposal = alone and alone.marginal(self.free)
            if self._z is not None:
                z = self._z[unit, self.free]
                fitted = Mixture.fitted(z, np.full(z.shape[1], 1 / z.shape[1]), 3, self.rng)
                proposal = fitted.joined(proposal or fitted._replace(factors=2 * fitted.factors), 0.15)
            assert proposal
            proposal = proposal.defensive(self.nuisance[self.free] > 0)
            self._fitted[unit] = proposal
        return self._fitted[unit]

    def estimate(self, predictive: Predictive, keep_current: bool) -> FloatArray:
        """The log estimate, [state]. It puts the fold's units back into `predictive`."""
        members = sorted(predictive.planes, key=lambda unit: len(self._earlier[unit]))
        paths: dict[int, FloatArray] = {}
        n_paths = 1 if len(members) == 1 else PATHS
        total = np.zeros((n_paths, predictive.states.inverse_sd.shape[1]))
        for unit in members:
            moments = predictive.moments(unit, n_paths)
            z, log_weight = self._candidates(unit, predictive.planes[unit][Z], moments, keep_current, paths)
            log_weight += predictive.log_density(*moments, z, self.varying)
            total += log_sum_exp(log_weight, axis=0) - np.log(len(log_weight))
            if unit != members[-1]:
                chosen = np.argmax(log_weight + self.rng.gumbel(size=log_weight.shape), axis=0)
                chosen[0] *= not keep_current
                paths[unit] = np.take_along_axis(z, chosen[None, None], axis=1)
                predictive.add(unit, paths[unit][:, 0])
        estimate: FloatArray = log_sum_exp(total, axis=0) - np.log(n_paths)
        return estimate

    def _candidates(
        self,
        unit: int,
        current: FloatArray,
        moments: tuple[FloatArray, FloatArray],
        keep_current: bool,
        paths: dict[int, FloatArray],
    ) -> tuple[FloatArray, FloatArray]:
        """z[parameter, candidate, path, state], and log (likelihood × nuisance prior / the density drawn from)."""
        model, (n_params, n_paths, n_states) = self.cohort.model, moments[0].shape
        count = self.candidates if self.free.size else 1
        z = np.empty((n_params, count, n_paths, n_states))
        z[:] = current[:, None, None]
        rows = z.reshape(n_params, -1)
        fresh = slice(n_states * keep_current, None)
        size = rows[0, fresh].size
        if not model.has_likelihood:  # the score is then known only up to the unit's marginal likelihood
            rows[:, fresh] = self.cohort.pool(unit).sample(size, self.rng)
            log_weight = -model.space.decode(rows[None], 1 - self.nuisance)[1][0]
            return z, np.where(log_weight < np.inf, log_weight, -np.inf).reshape(z.shape[1:])
        log_density: FloatArray | float = 0.0
        if self.free.size:
            proposal = self._proposal(unit)
            rows[self.free, fresh] = proposal.sample(size, self.rng)
            centre, slope, curvature = (part[unit] for part in self._laplace[:3])
            guided = np.empty((count, n_paths * n_states))
            flat = [each.reshape(n_params, -1) for each in moments]
            _guide(
                centre,
                slope,
                curvature,
                self.free,
                self.held,
                flat[0],
                flat[1],
                n_states * keep_current,
                new_stream(self.rng),
                z.reshape(n_params, count, -1),
                guided,
            )
            log_density = np.log(
                0.5 * (np.exp(proposal.log_density(rows[self.free])) + guided.ravel() * peak_density(self.free.size))
            )
        if unit not in self._bound:
            self._bound[unit] = self.cohort.bind_likelihood(np.array([*self._earlier[unit], unit]))
        earlier = [np.broadcast_to(paths[each], z.shape).reshape(rows.shape) for each in self._earlier[unit]]
        found = self._bound[unit](np.array([*earlier, rows]) if earlier else rows[None], self.nuisance)[-1]
        return z, np.fmax(found - log_density, -np.inf).reshape(z.shape[1:])


@allocating
def _guide(
    centre: FloatArray,
    slope: FloatArray,
    curvature: FloatArray,
    free: IntArray,
    held: IntArray,
    mean: FloatArray,
    inverse_sd: FloatArray,
    n_kept: int,
    stream: Stream,
    z: FloatArray,
    density: FloatArray,
) -> None:
    """Replace half of z[parameter, candidate, state] by draws from a t fitted to Laplace approximation × predictive.

    Where the predictive is narrow, no other candidate falls inside it. The first `n_kept` states keep their first
    candidate. `density` receives that t's density at every candidate, less its constant.
    """
    size = free.size
    factor, vectors = np.empty((size, size, WIDTH)), np.empty((2, size, WIDTH))
    mode, step = vectors[0], vectors[1]
    for state in range(0, z.shape[2], WIDTH):
        for i in range(size):
            own = free[i]
            precision = load(inverse_sd, (own, state)) * load(inverse_sd, (own, state))
            gradient = slope[own] + precision * (load(mean, (own, state)) - centre[own])
            for other in held:
                gradient -= curvature[own, other] * (load(z, (other, 0, state)) - centre[other])
            store(mode, i, gradient)
            for j in range(i + 1):
                store(factor, (i, j), curvature[own, free[j]] + precision * (1.0 if i == j else 0.0))
        factorise(factor)
        solve_lower(factor, mode)
        solve_upper(factor, mode)
        for candidate in range(z.shape[1]):
            stretch = sqrt(FREEDOM / chi_square(FREEDOM, stream))
            for i in range(size):
                store(step, i, stretch * normal(stream))
            solve_upper(factor, step)
            replaced = uniform(stream) < (0.5 if candidate or state >= n_kept else 0.0)
            for i in range(size):
                middle, place = centre[free[i]] + load(mode, i), (free[i], candidate, state)
                store(z, place, where(replaced, middle + load(step, i), load(z, place)))
                store(step, i, load(z, place) - middle)
            distance, height = full(0.0), full(1.0)
            for i in range(size):
                value = load(step, i) / load(factor, (i, i))
                for k in range(i + 1, size):
                    value += load(factor, (k, i)) * load(step, k)
                distance += value * value
                height *= load(factor, (i, i))
            store(density, (candidate, state), exp(-0.5 * (FREEDOM + size) * log(1.0 + distance / FREEDOM)) / height)
