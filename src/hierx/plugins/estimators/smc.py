"""The default estimator: tempered sequential Monte Carlo, then importance sampling from a fitted mixture."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from hierx.core.model.estimators import Block, Sampler, Tuning
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray, log_sum_exp, normalised
from hierx.core.numerics.diagnostics import weights_ess, worst_ess
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.mixture import Mixture
from hierx.core.numerics.randomness import resample
from hierx.plugins.estimators.particles import LOG_PRIOR, Landscape
from hierx.plugins.estimators.peaks import follow_ridges
from hierx.plugins.estimators.tempering import explore, improve

TRIAL_DRAWS = 3072  # for each round of refining the mixture
MAX_REFINEMENTS = 9
GOOD_EFFICIENCY = 0.4  # effective draws for each draw
POOR_EFFICIENCY = 0.01  # below this, or after so many setbacks, blocks come from MCMC
MAX_SETBACKS = 5


class SequentialMonteCarlo(Sampler):
    """Tempers from the prior, so it needs no starting values, then draws from a mixture of t distributions."""

    kind: Literal["smc"] = "smc"
    particles: int = Field(default=512, ge=128, le=2**20, multiple_of=WIDTH)
    """More particles find smaller modes."""

    def tune(self, target: UnitTarget, rng: np.random.Generator) -> Tuning:
        """Add components where the weights are large, until importance sampling is efficient enough."""
        landscape = Landscape(target)
        mixture, defensive = explore(landscape, self.particles, rng)
        trial, log_weight = landscape.importance_sample(mixture, 4 * self.particles, rng)
        earlier = None
        for attempt in range(MAX_REFINEMENTS):
            mixture, particles = improve(landscape, mixture, trial, log_weight, rng, earlier)
            if attempt % 3 == 1:
                defensive = _along_ridges(
                    landscape, mixture, defensive, particles, log_sum_exp(log_weight) - np.log(log_weight.size)
                )
            proposal = _with_defensive(mixture, defensive, particles[:LOG_PRIOR])
            trial, log_weight = landscape.importance_sample(proposal, TRIAL_DRAWS, rng)
            efficiency = weights_ess(log_weight) / log_weight.size
            # A middling first trial is often luck: the large weights have not turned up yet.
            if efficiency > (GOOD_EFFICIENCY * 0.7 ** (attempt - 1) if attempt else 0.7):
                break
            earlier = particles[:, -TRIAL_DRAWS // 3 :] if attempt else None
        return {**proposal._asdict(), "efficiency": np.array(efficiency), "setbacks": np.array(0)}

    def retune(
        self, target: UnitTarget, tuning: Tuning, blocks: Sequence[Block], rng: np.random.Generator
    ) -> Tuning | None:
        """Cover the places where the largest weights fell, each with a cloud of particles that spreads from there."""
        if _needs_chains(tuning):
            return None
        landscape, proposal, size = Landscape(target), _proposal(tuning), 16 * WIDTH
        weight = normalised(np.concatenate([block.log_weight for block in blocks]))
        heaviest = np.argsort(weight)[-3:]
        x = landscape.from_z(np.concatenate([block.z for block in blocks], axis=1)[:, heaviest])
        particles = landscape.particles(np.repeat(x, size, axis=1))
        local = Mixture(np.ones(1), proposal.means[:1], 0.5 * proposal.factors[[proposal.weights.argmax()]])
        for step in range(8):
            landscape.move(proposal if step % 2 else local, particles, False, rng)
        share = float(np.clip(weight[heaviest].sum() / 3, 0.03, 0.15))
        for cloud in np.split(particles[:LOG_PRIOR], heaviest.size, axis=1):
            missed = Mixture.around(cloud, np.full(size, 1 / size))
            proposal = proposal.joined(missed._replace(factors=1.5 * missed.factors), share)
        return {**proposal._asdict(), "efficiency": 0.8 * tuning["efficiency"], "setbacks": tuning["setbacks"] + 1}

    def draw(self, target: UnitTarget, tuning: Tuning, effective: int, rng: np.random.Generator) -> Block:
        landscape, mixture = Landscape(target), _proposal(tuning)
        if _needs_chains(tuning):
            return _run_chains(landscape, mixture, effective, rng)
        particles, log_weight = landscape.importance_sample(mixture, int(1.6 * effective / tuning["efficiency"]), rng)
        # Rejection control: a light draw survives in proportion to its weight, which keeps the pool small and unbiased.
        floor = log_sum_exp(log_weight) - np.log(3 * effective)
        kept = np.flatnonzero(log_weight > floor - rng.standard_exponential(log_weight.size))
        return Block(
            landscape.to_z(particles[:LOG_PRIOR].take(kept, axis=1)),
            np.maximum(log_weight[kept], floor),
            log_weight.size,
        )


def _needs_chains(tuning: Tuning) -> bool:
    return bool(tuning["efficiency"] < POOR_EFFICIENCY or tuning["setbacks"] >= MAX_SETBACKS)


def _proposal(tuning: Tuning) -> Mixture:
    return Mixture(*(tuning[name] for name in Mixture._fields))


def _along_ridges(
    landscape: Landscape, mixture: Mixture, defensive: Mixture, particles: FloatArray, log_evidence: float
) -> Mixture:
    """The defensive mixture, with components on any ridge that runs on past the particles and that the mixture misses.

    Draws from the mixture cannot show this: where a thin ridge bends away, they miss it and no weight is large.
    """
    ridges, height, log_mass = follow_ridges(landscape, particles[:LOG_PRIOR])
    missed = (log_mass > log_evidence - 10) & (height - mixture.log_density(ridges.means.T) > log_evidence + 1)
    if not missed.any():
        return defensive
    found = Mixture(normalised(log_mass[missed] / 3), ridges.means[missed], 1.2 * ridges.factors[missed])
    return defensive.joined(found, 0.6)


def _with_defensive(mixture: Mixture, defensive: Mixture, x: FloatArray) -> Mixture:
    """With more weight on small components, and broad ones over all: a missed tail costs more than waste does."""
    flattened, broad = mixture.weights**0.75, Mixture.around(x, np.full(x.shape[1], 1 / x.shape[1]))
    outer = defensive.joined(broad._replace(factors=1.5 * broad.factors), 0.35)
    return mixture._replace(weights=flattened / flattened.sum()).joined(outer, 0.15)


def _run_chains(landscape: Landscape, mixture: Mixture, effective: int, rng: np.random.Generator) -> Block:
    """A block by MCMC, for a posterior that no mixture of this size covers."""
    particles, log_weight = landscape.importance_sample(mixture, 4 * TRIAL_DRAWS, rng)
    particles = particles.take(resample(normalised(log_weight), max(256, effective // 16 * WIDTH), rng), axis=1)
    states: list[FloatArray] = []
    for length in (24, 48, 96, 192, 384):
        while len(states) < length:
            landscape.sweep(mixture, particles, rng)
            states.append(landscape.to_z(particles[:LOG_PRIOR].copy()))
        chains = np.stack(states[length // 3 :], axis=-1)
        if worst_ess(chains) > 1.2 * effective:
            break
    return Block.bridged(landscape.target, chains, rng)
