"""The default estimator: tempered sequential Monte Carlo, then importance sampling from a fitted mixture."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from hierx.core.arrays import FloatArray, log_sum_exp, normalised
from hierx.core.compiler import kernel
from hierx.core.contracts.estimator import Block, Sampler, Tuning
from hierx.core.diagnostics import weights_ess, worst_ess
from hierx.core.exceptions import FitError
from hierx.core.lanes import WIDTH, exp, full, load, total
from hierx.core.randomness import resample
from hierx.core.stage1.evidence import log_evidence
from hierx.core.stage1.mixture import Mixture
from hierx.core.stage1.target import UnitTarget

SURVIVING = 0.3  # the effective share of the particles after each rise in temperature
MAX_TEMPERATURES = 300
MAX_COMPONENTS = 40
TRIAL_DRAWS = 3072  # for each round of refining the mixture
GOOD_EFFICIENCY = 0.4
POOR_EFFICIENCY = 0.02  # below this, blocks come from MCMC
LOG_PRIOR, LOG_LIKELIHOOD = -2, -1  # a particle is a column: z, then these two


class SequentialMonteCarlo(Sampler):
    """Tempers from the prior, so it needs no starting values, then draws from a mixture of t distributions."""

    kind: Literal["smc"] = "smc"
    particles: int = Field(default=1024, ge=128, le=2**20, multiple_of=WIDTH)
    """More particles find smaller modes."""

    def tune(self, target: UnitTarget, rng: np.random.Generator) -> Tuning:
        z, mixture = temper(target, rng, self.particles)
        return _refine(target, mixture, z, np.full(z.shape[1], 1 / z.shape[1]), rng)

    def retune(
        self, target: UnitTarget, tuning: Tuning, blocks: Sequence[Block], rng: np.random.Generator
    ) -> Tuning | None:
        if tuning["efficiency"] < POOR_EFFICIENCY:
            return None
        z = np.concatenate([block.z for block in blocks], axis=1)
        log_weight = np.concatenate([block.log_weight for block in blocks])
        mixture, z, weight = _improve(target, _proposal(tuning), z, log_weight, rng)
        tuned = _refine(target, mixture, z, weight, rng)
        # A fresh trial can miss the rare large weights that brought us here.
        return {**tuned, "efficiency": np.minimum(tuned["efficiency"], tuning["efficiency"] / 2)}

    def draw(self, target: UnitTarget, tuning: Tuning, effective: int, rng: np.random.Generator) -> Block:
        mixture, efficiency = _proposal(tuning), float(tuning["efficiency"])
        if efficiency < POOR_EFFICIENCY:
            return _run_chains(target, mixture, effective, rng)
        z, log_weight = _importance_sample(target, mixture, int(1.35 * effective / efficiency), rng)
        # Rejection control: a light draw survives in proportion to its weight, which keeps the pool small and unbiased.
        floor = log_sum_exp(log_weight) - np.log(4 * effective)
        kept = log_weight > floor - rng.standard_exponential(log_weight.size)
        return Block(z[:, kept], np.maximum(log_weight[kept], floor), log_weight.size)


def _proposal(tuning: Tuning) -> Mixture:
    return Mixture(*(tuning[name] for name in Mixture._fields))


def temper(target: UnitTarget, rng: np.random.Generator, n_particles: int = 1024) -> tuple[FloatArray, Mixture]:
    """Posterior particles z[parameter, particle], and a mixture fitted on the way there."""
    n_particles += -n_particles % WIDTH
    particles = _from_prior(target, n_particles, rng)
    size = min(len(target.parameters) + 1, 5)
    temperature, mixture = 0.0, None
    for _ in range(MAX_TEMPERATURES):
        fit = particles[LOG_LIKELIHOOD] - particles[LOG_LIKELIHOOD].max()
        rise = _largest_rise(fit, 1 - temperature)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        z, weight = particles[:LOG_PRIOR], normalised(rise * fit)
        if mixture is None:
            mixture = Mixture.fitted(z, weight, size, rng)
        else:
            seeds = (
                z[:, resample(weight, size - mixture.weights.size, rng)] if mixture.weights.size < size else z[:, :0]
            )
            mixture = mixture.grown(seeds, 0.2).refitted(z, weight, 2)
        particles = particles.take(resample(weight, n_particles, rng), axis=1)
        _rejuvenate(target, mixture, particles, temperature, rng)
        if temperature == 1:
            return particles[:LOG_PRIOR], mixture
    raise FitError("its likelihood has no finite peak, as when the model fits exactly. Give the error's prior a floor.")


def _evaluated(target: UnitTarget, z: FloatArray) -> FloatArray:
    particles = np.empty((len(z) + 2, z.shape[1]))
    particles[:LOG_PRIOR] = z
    particles[LOG_PRIOR], particles[LOG_LIKELIHOOD] = target.evaluate(z)
    return particles


def _from_prior(target: UnitTarget, size: int, rng: np.random.Generator) -> FloatArray:
    """Draws from the prior at which the data are possible."""
    found = np.empty((len(target.parameters) + 2, 0))
    for _ in range(64):
        particles = _evaluated(target, target.space.sample(size, rng))
        found = np.concatenate([found, particles[:, particles[LOG_LIKELIHOOD] > -np.inf]], axis=1)
        if found.shape[1] >= size // 2:
            break
    if found.shape[1] < 2 * WIDTH:
        raise FitError(
            "its data are impossible under almost every draw from the priors. Check its data and the priors."
        )
    return np.ascontiguousarray(found[:, : found.shape[1] // WIDTH * WIDTH])


@kernel
def _largest_rise(fit: FloatArray, most: float) -> float:
    """The largest rise in temperature, up to `most`, that leaves enough particles. fit ≤ 0 is the log likelihood."""
    low, high, rise = most * 1e-100, most, most
    for _ in range(13):
        first = second = full(0.0)
        for row in range(0, fit.size, WIDTH):
            weight = exp(rise * load(fit, row))
            first += weight
            second += weight * weight
        if total(first) ** 2 >= SURVIVING * fit.size * total(second):
            if rise == most:
                break
            low = rise
        else:
            high = rise
        rise = np.sqrt(low * high)
    return rise


def _move(
    target: UnitTarget,
    mixture: Mixture,
    particles: FloatArray,
    temperature: float,
    jump: bool,
    rng: np.random.Generator,
) -> FloatArray:
    """One Metropolis–Hastings move of every particle, in place: a jump to a fresh draw, or a step of random size."""
    z, size = particles[:LOG_PRIOR], particles.shape[1]
    if jump:
        proposed = mixture.sample(size, rng)
        log_ratio = mixture.log_density(z) - mixture.log_density(proposed)
    else:
        proposed = z + mixture.sample(size, rng, centred=False) * (rng.random(size) ** 2 * 3 / np.sqrt(len(z)))
        log_ratio = np.zeros(size)
    candidates = _evaluated(target, proposed)
    log_ratio += candidates[LOG_PRIOR] - particles[LOG_PRIOR]
    log_ratio += temperature * (candidates[LOG_LIKELIHOOD] - particles[LOG_LIKELIHOOD])
    accepted = log_ratio > -rng.standard_exponential(size)
    particles[:] = np.where(accepted, candidates, particles)
    return accepted


def _rejuvenate(
    target: UnitTarget, mixture: Mixture, particles: FloatArray, temperature: float, rng: np.random.Generator
) -> None:
    """Move the particles until most have left the place where resampling put them."""
    moved = np.zeros(particles.shape[1], dtype=bool)
    for step in range(12):
        moved |= _move(target, mixture, particles, temperature, step % 2 == 0, rng)
        if step and moved.mean() > 0.6:
            return


def _importance_sample(
    target: UnitTarget, mixture: Mixture, size: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    z = mixture.sample(size, rng, stratified=True)
    pieces = [z[:, start : start + 4096] for start in range(0, z.shape[1], 4096)]  # each stays in the processor's cache
    log_weight = np.concatenate([target.log_density(piece) - mixture.log_density(piece) for piece in pieces])
    if not log_weight.max() > -np.inf:
        raise FitError("its posterior is too narrow to draw from. Check whether its data determine the error.")
    return z, log_weight


def _defended(mixture: Mixture, z: FloatArray, weight: FloatArray) -> Mixture:
    """With more weight on small components, and a wide one over them all: missing a tail costs more than waste does."""
    flattened = mixture.weights**0.75
    wide = Mixture.around(z, weight)
    return mixture._replace(weights=flattened / flattened.sum()).joined(wide._replace(factors=1.3 * wide.factors), 0.06)


def _refine(
    target: UnitTarget, mixture: Mixture, z: FloatArray, weight: FloatArray, rng: np.random.Generator
) -> Tuning:
    """Add components where the weights are large, until importance sampling is efficient enough."""
    mixture = mixture.refitted(z, weight, 4)
    history = []
    for attempt in range(9):
        proposal = _defended(mixture, z, weight)
        trial, log_weight = _importance_sample(target, proposal, TRIAL_DRAWS, rng)
        history.append(weights_ess(log_weight) / log_weight.size)
        if attempt == 8 or np.mean(history[-2:]) > GOOD_EFFICIENCY * 0.75**attempt:
            break
        mixture, z, weight = _improve(
            target, mixture, trial, log_weight, rng, z[:, resample(weight, TRIAL_DRAWS // 3, rng)]
        )
    return {**proposal._asdict(), "efficiency": np.array(min(history[-1], np.mean(history[-2:]) * 1.25))}


def _improve(
    target: UnitTarget,
    mixture: Mixture,
    z: FloatArray,
    log_weight: FloatArray,
    rng: np.random.Generator,
    earlier: FloatArray | None = None,
) -> tuple[Mixture, FloatArray, FloatArray]:
    """A larger mixture, and the particles that it was fitted to. Moves spread them over what the proposal missed."""
    weight = normalised(log_weight)
    room = min(max(3, mixture.weights.size // 2), MAX_COMPONENTS - mixture.weights.size)
    mixture = mixture.grown(z[:, np.argsort(weight)[weight.size - max(room, 0) :]], 0.2)
    chosen = z[:, resample(np.minimum(weight, 0.03), 2048, rng)]
    particles = _evaluated(target, chosen if earlier is None else np.concatenate([chosen, earlier], axis=1))
    particles = particles[:, particles[LOG_LIKELIHOOD] > -np.inf]
    particles = np.ascontiguousarray(particles[:, : particles.shape[1] // WIDTH * WIDTH])
    for jump in (False, False, True):
        _move(target, mixture, particles, 1.0, jump, rng)
    z, weight = particles[:LOG_PRIOR], np.full(particles.shape[1], 1 / particles.shape[1])
    return mixture.refitted(z, weight, 6), z, weight


def _run_chains(target: UnitTarget, mixture: Mixture, effective: int, rng: np.random.Generator) -> Block:
    """A block by MCMC, for a posterior that no mixture of this size covers."""
    z, log_weight = _importance_sample(target, mixture, 4 * TRIAL_DRAWS, rng)
    particles = _evaluated(target, z[:, resample(normalised(log_weight), max(128, effective // 32 * WIDTH), rng)])
    states: list[FloatArray] = []
    for length in (48, 96, 192, 384, 768):
        while len(states) < length:
            for jump in (True, False, True, False):
                _move(target, mixture, particles, 1.0, jump, rng)
            states.append(particles[:LOG_PRIOR].copy())
        chains = np.stack(states[length // 3 :], axis=-1)
        if worst_ess(chains) > 1.1 * effective:
            break
    return Block.from_chains(chains, log_evidence(target, chains.reshape(len(chains), -1), rng))
