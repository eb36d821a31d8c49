"""Unbiased estimates of a fold's likelihood given everything else, in each state of the chains."""

import numpy as np

from hierx.core.arrays import FloatArray, IntArray, log_sum_exp
from hierx.core.stage1.mixture import Mixture
from hierx.core.stage2.chains import Chains
from hierx.core.stage2.cohort import Cohort, LogFit
from hierx.core.stage2.state import Z
from hierx.core.validation.predictive import Predictive, States

CANDIDATES = 16  # for each unit, path and state
STORED_CANDIDATES = 48  # where there is no likelihood, and they come from the pool
PATHS = 4  # through a fold of several units


class FoldLikelihood:
    """Importance sampling over the fold's units, one after another.

    In the full fit, the chain's own draws are among the candidates. Only then does 1 / estimate reweight that fit
    exactly to the fit without the fold.
    """

    def __init__(self, cohort: Cohort, chains: Chains, states: States | None, rng: np.random.Generator) -> None:
        """Proposals are fitted to the units' draws in `states`, which must not be used again."""
        self.cohort, self.rng, self.free = cohort, rng, chains.free
        self.varying = [int(index) for index in np.flatnonzero(chains.has_residual)]
        self.nuisance = (~chains.modelled).astype(float)
        self._bound: dict[int, LogFit] = {}
        self._states = states
        self._fitted: dict[int, Mixture] = {}

    def _proposal(self, unit: int) -> Mixture:
        if unit not in self._fitted:
            outline = self.cohort.fits[unit].outline
            assert outline
            proposal = outline.marginal(self.free)
            if self._states:
                z = self._states.units[Z, unit, self.free]
                proposal = Mixture.fitted(z, np.full(z.shape[1], 1 / z.shape[1]), 3, self.rng).joined(proposal, 0.15)
            self._fitted[unit] = proposal
        return self._fitted[unit]

    def estimate(self, states: States, fold: IntArray, keep_current: bool) -> tuple[FloatArray, FloatArray]:
        """The log estimate [state], and a draw from each unit's predictive, [unit, parameter, state]."""
        members = [int(unit) for unit in fold]
        predictive, n_paths = Predictive(states, members), 1 if len(members) == 1 else PATHS
        predicted = np.array([predictive.draw(unit, self.rng) for unit in members])
        total = np.zeros((n_paths, predicted.shape[2]))
        for unit in members:
            z, log_weight = self._candidates(unit, states.units[Z, unit], n_paths, keep_current)
            log_weight += predictive.log_density(*predictive.moments(unit, n_paths), z, self.varying)
            total += log_sum_exp(log_weight, axis=0) - np.log(len(log_weight))
            if unit != members[-1]:
                chosen = np.argmax(log_weight + self.rng.gumbel(size=log_weight.shape), axis=0)
                chosen[0] *= not keep_current
                predictive.add(unit, np.take_along_axis(z, chosen[None, None], axis=1)[:, 0])
        return log_sum_exp(total, axis=0) - np.log(n_paths), predicted

    def _candidates(
        self, unit: int, current: FloatArray, n_paths: int, keep_current: bool
    ) -> tuple[FloatArray, FloatArray]:
        """z[parameter, candidate, path, state], and log (likelihood × nuisance prior / the density drawn from)."""
        model, (n_params, n_states) = self.cohort.model, current.shape
        count = 1 if not self.free.size else CANDIDATES if model.has_likelihood else STORED_CANDIDATES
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
            log_density = proposal.log_density(rows[self.free])
        if unit not in self._bound:
            self._bound[unit] = self.cohort.log_fit(np.array([unit]))
        return z, np.fmax(self._bound[unit](rows[None], self.nuisance)[0] - log_density, -np.inf).reshape(z.shape[1:])
