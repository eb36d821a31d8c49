"""Whether each unit's stored draws can stand in for its likelihood under the fitted population."""

from dataclasses import dataclass

import numpy as np

from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.numerics.diagnostics import pareto_k
from hierx.core.numerics.lanes import WIDTH
from hierx.core.stage2.chains import Chains
from hierx.core.stage2.moves.exact import propose_from_population
from hierx.core.stage2.moves.pooled import weigh
from hierx.core.stage2.state import Z

LOOKS = 10  # at the weights, a few sweeps apart
PROBES = 4  # of the likelihood, for each look and chain


@dataclass(frozen=True, eq=False)
class PoolChecks:
    """One entry for each unit; NaN where they are not pooled."""

    draws: FloatArray
    effective: FloatArray  # effective draws under the population, over all chains
    pareto_k: FloatArray
    hidden_mass: BoolArray  # the likelihood is high somewhere that the population favours and the pool never reached

    @classmethod
    def unknown(cls, n_units: int) -> "PoolChecks":
        draws, effective, shape = np.full((3, n_units), np.nan)
        return cls(draws, effective, shape, np.zeros(n_units, dtype=bool))


def check_pools(chains: Chains) -> PoolChecks:
    """Weigh every stored draw under several states of the population. This advances the chains."""
    cohort, packed = chains.cohort, chains.packed
    checks = PoolChecks.unknown(len(cohort))
    if packed is None:
        return checks
    shares, surprise = np.zeros((len(packed.rows), WIDTH)), np.full(len(cohort), -np.inf)
    log_totals = np.empty((len(cohort), WIDTH))
    log_scales = packed.log_offsets - np.array([fit.log_evidence for fit in cohort.fits])
    for _ in range(LOOKS):
        for _ in range(6):
            chains.sweep()
        weigh(packed, chains.state, shares, log_totals)
        if cohort.model.has_likelihood:
            surprise = np.fmax(surprise, _probe(chains, log_totals + log_scales[:, None]))
    for unit in range(len(cohort)):
        own = slice(packed.starts[unit], packed.starts[unit + 1])
        share = shares[own] / LOOKS
        present = packed.rows[own, 0] > -np.inf
        checks.draws[unit] = np.count_nonzero(present)
        checks.effective[unit] = WIDTH**2 / np.vdot(share, share) / cohort.fits[unit].autocorrelation_time
        checks.pareto_k[unit] = pareto_k(np.log(share[present] + 1e-300))
    checks.hidden_mass[:] = surprise > np.log(checks.draws)
    return checks


def _probe(chains: Chains, log_mean_weight: FloatArray) -> FloatArray:
    """Try draws from the population on the likelihood itself.

    Among those as probable as the chains' own draws, return the largest log of w over its mean in the pool. A draw
    that would outweigh the whole pool marks a region that the pool lacks.
    """
    cohort, state = chains.cohort, chains.state
    z = [state.units[Z]] + [np.empty_like(state.units[Z]) for _ in range(PROBES)]
    corrections = np.zeros((PROBES + 1, len(cohort), WIDTH))
    for proposal, correction in zip(z[1:], corrections[1:], strict=True):
        propose_from_population(state, chains.everyone, chains.has_residual, proposal, correction)
    rows, population = np.concatenate(z, axis=2), -corrections.transpose(1, 0, 2)
    fit = cohort.bind_likelihood(np.arange(len(cohort)))(rows, chains.prior_weights).reshape(population.shape)
    prior = cohort.model.space.decode(rows, chains.modelled.astype(float))[1].reshape(population.shape)
    chains.evaluations += fit.size
    with np.errstate(invalid="ignore"):
        plausible = fit + population > np.maximum(fit[:, :1], np.median(fit[:, :1], axis=2, keepdims=True)) - 2
        return np.where(plausible, population - prior - log_mean_weight[:, None], -np.inf).max(axis=(1, 2))
