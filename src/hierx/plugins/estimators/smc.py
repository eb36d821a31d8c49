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
from hierx.plugins.estimators.peaks import find_peaks

SURVIVING = 0.3  # the effective share of the particles after each rise in temperature
MAX_TEMPERATURES = 300
STARTS = 16  # for the climb to the peaks
MAX_COMPONENTS = 40
TRIAL_DRAWS = 3072  # for each round of refining the mixture
MAX_REFINEMENTS = 8
GOOD_EFFICIENCY = 0.4
POOR_EFFICIENCY = 0.01  # below this, or after so many setbacks, blocks come from MCMC
MAX_SETBACKS = 5
LOG_PRIOR, LOG_LIKELIHOOD = -2, -1  # a particle is a column: z, then these two


class SequentialMonteCarlo(Sampler):
    """Tempers from the prior, so it needs no starting values, then draws from a mixture of t distributions."""

    kind: Literal["smc"] = "smc"
    particles: int = Field(default=512, ge=128, le=2**20, multiple_of=WIDTH)
    """More particles find smaller modes."""

    def tune(self, target: UnitTarget, rng: np.random.Generator) -> Tuning:
        z, mixture, guard = temper(target, rng, self.particles)
        for attempt in range(MAX_REFINEMENTS + 1):
            proposal = _defended(mixture, guard, z)
            trial, log_weight = _importance_sample(target, proposal, TRIAL_DRAWS, rng)
            efficiency = weights_ess(log_weight) / log_weight.size
            # A middling first trial is often luck: the large weights have not turned up yet.
            if attempt == MAX_REFINEMENTS or efficiency > (GOOD_EFFICIENCY * 0.7 ** (attempt - 1) if attempt else 0.65):
                break
            mixture, z = _improve(target, mixture, trial, log_weight, rng, z[:, -TRIAL_DRAWS // 3 :] if attempt else None)
        return {**proposal._asdict(), "efficiency": np.array(efficiency), "setbacks": np.array(0)}

    def retune(self, target: UnitTarget, tuning: Tuning, blocks: Sequence[Block], rng: np.random.Generator) -> Tuning | None:
        """Cover the places where the largest weights fell."""
        if _needs_chains(tuning):
            return None
        z = np.concatenate([block.z for block in blocks], axis=1)
        weight = normalised(np.concatenate([block.log_weight for block in blocks]))
        heaviest = np.argsort(weight)[-3:]
        particles = _evaluated(target, np.repeat(z[:, heaviest], 16 * WIDTH, axis=1))
        proposal = _proposal(tuning)
        for _ in range(4):
            _move(target, proposal, particles, 1.0, False, rng)
        missed = [Mixture.around(cloud, np.full(16 * WIDTH, 1 / (16 * WIDTH))) for cloud in np.split(particles[:LOG_PRIOR], 3, axis=1)]
        share = float(np.clip(weight[heaviest].sum() / 3, 0.03, 0.15))
        for cloud in missed:
            proposal = proposal.joined(cloud._replace(factors=1.5 * cloud.factors), share)
        return {**proposal._asdict(), "efficiency": 0.8 * tuning["efficiency"], "setbacks": tuning["setbacks"] + 1}

    def draw(self, target: UnitTarget, tuning: Tuning, effective: int, rng: np.random.Generator) -> Block:
        mixture, efficiency = _proposal(tuning), float(tuning["efficiency"])
        if _needs_chains(tuning):
            return _run_chains(target, mixture, effective, rng)
        z, log_weight = _importance_sample(target, mixture, int(1.5 * effective / efficiency), rng)
        # Rejection control: a light draw survives in proportion to its weight, which keeps the pool small and unbiased.
        floor = log_sum_exp(log_weight) - np.log(2.5 * effective)
        kept = log_weight > floor - rng.standard_exponential(log_weight.size)
        return Block(z[:, kept], np.maximum(log_weight[kept], floor), log_weight.size)


def _needs_chains(tuning: Tuning) -> bool:
    return bool(tuning["efficiency"] < POOR_EFFICIENCY or tuning["setbacks"] >= MAX_SETBACKS)


def _proposal(tuning: Tuning) -> Mixture:
    return Mixture(*(tuning[name] for name in Mixture._fields))


def temper(target: UnitTarget, rng: np.random.Generator, n_particles: int = 512) -> tuple[FloatArray, Mixture, Mixture]:
    """Posterior particles z[parameter, particle], a mixture fitted to them, and a guard that covers all that was seen.

    Tempering alone can leave every particle in the wide region where a large error explains the data, beside a
    narrow peak that holds all the mass. So some particles then climb to their peaks, which are weighed in too.
    """
    n_particles += -n_particles % WIDTH
    particles, mixture, starts, log_mass = _heat(target, n_particles, rng)
    z = particles[:LOG_PRIOR]
    peaks, log_peak_mass = find_peaks(target, starts, z.std(axis=1) + 1e-12 * np.abs(z[:, 0]) + 1e-50)
    guard = mixture
    if log_peak_mass.size:
        shares = normalised(np.append(log_peak_mass, log_mass) / 4)[:-1]  # both estimates are rough
        peaks = peaks._replace(weights=shares / shares.sum())
        # Error parameters trade against each other along arms that the curvature at a peak does not show.
        stretch = np.array([3.0 if each.nuisance else 1.7 for each in target.parameters])
        wide = peaks._replace(factors=stretch[:, None] * peaks.factors)
        mixture, guard = mixture.joined(peaks.joined(wide, 0.5), min(shares.sum(), 0.9)), mixture.joined(wide, 0.5)
    z, log_weight = _importance_sample(target, mixture, 4 * n_particles, rng)
    mixture, z = _improve(target, mixture, z, log_weight, rng, size=2 * n_particles)
    return z, mixture, guard


def _heat(target: UnitTarget, size: int, rng: np.random.Generator) -> tuple[FloatArray, Mixture, FloatArray, float]:
    """Sequential Monte Carlo: the particles, their mixture, some particles from along the way, and log Z."""
    particles = _from_prior(target, size, rng)
    temperature, log_mass, mixture, path = 0.0, 0.0, None, []
    for _ in range(MAX_TEMPERATURES):
        fit = particles[LOG_LIKELIHOOD]
        rise = _largest_rise(fit - fit.max(), 1 - temperature)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        z, weight = particles[:LOG_PRIOR], normalised(rise * fit)
        log_mass += rise * fit.max() - np.log(weight.max() * weight.size)
        mixture = Mixture.fitted(z, weight, min(len(z) + 1, 3), rng) if mixture is None else mixture.refitted(z, weight, 2)
        particles = particles.take(resample(weight, size, rng), axis=1)
        moved = np.zeros(size, dtype=bool)
        for step in range(12):  # until most have left the place where resampling put them
            moved |= _move(target, mixture, particles, temperature, step % 2 == 0, rng)
            if step and moved.mean() > 0.5:
                break
        path.append(particles[:LOG_PRIOR, rng.integers(size, size=STARTS)])
        if temperature == 1:
            earlier = [each[:, : STARTS // 4] for each in path[-3:-1]]
            return particles, mixture, np.concatenate([path[-1], *earlier], axis=1), log_mass
    raise FitError("its likelihood has no finite peak, as when the model fits exactly. Give the error's prior a floor.")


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
        if total(first) ** 2 < SURVIVING * fit.size * total(second):
            high = rise
        elif rise == most:
            break
        else:
            low = rise
        rise = np.sqrt(low * high)
    return rise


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
        proposed = z + mixture.sample(size, rng, centred=False) * (rng.random(size) * 2.5 / np.sqrt(len(z)))
        log_ratio = np.zeros(size)
    candidates = _evaluated(target, proposed)
    log_ratio += candidates[LOG_PRIOR] - particles[LOG_PRIOR]
    log_ratio += temperature * (candidates[LOG_LIKELIHOOD] - particles[LOG_LIKELIHOOD])
    accepted = log_ratio > -rng.standard_exponential(size)
    particles[:] = np.where(accepted, candidates, particles)
    return accepted


def _importance_sample(
    target: UnitTarget, mixture: Mixture, size: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    z = mixture.sample(size, rng, stratified=True)
    pieces = [z[:, start : start + 4096] for start in range(0, z.shape[1], 4096)]  # each stays in the processor's cache
    log_weight = np.concatenate([target.log_density(piece) - mixture.log_density(piece) for piece in pieces])
    if not log_weight.max() > -np.inf:
        raise FitError("its posterior is too narrow to draw from. Check whether its data determine the error.")
    return z, log_weight


def _defended(mixture: Mixture, guard: Mixture, z: FloatArray) -> Mixture:
    """Widened, with more weight on small components and broad ones over all: a missed tail costs more than waste."""
    flattened, broad = mixture.weights**0.75, Mixture.around(z, np.full(z.shape[1], 1 / z.shape[1]))
    widened = Mixture(flattened / flattened.sum(), mixture.means, 1.1 * mixture.factors)
    return widened.joined(guard.joined(broad._replace(factors=1.6 * broad.factors), 0.5), 0.14)


def _improve(
    target: UnitTarget, mixture: Mixture, z: FloatArray, log_weight: FloatArray, rng: np.random.Generator, earlier: FloatArray | None = None, size: int = 2048
) -> tuple[Mixture, FloatArray]:
    """A larger mixture, and the particles that it was fitted to. Moves spread them over what the proposal missed."""
    weight = normalised(log_weight)
    room = min(max(2, mixture.weights.size // 3), MAX_COMPONENTS - mixture.weights.size)
    mixture = mixture.grown(z[:, np.argsort(weight)[weight.size - max(room, 0) :]], 0.2)
    chosen = z[:, rng.permutation(resample(np.minimum(weight, 0.03), size, rng))]
    particles = _evaluated(target, chosen if earlier is None else np.concatenate([earlier, chosen], axis=1))
    particles = particles[:, particles[LOG_LIKELIHOOD] > -np.inf]
    particles = np.ascontiguousarray(particles[:, : particles.shape[1] // WIDTH * WIDTH])
    for jump in (False, False, True) if 1 / (weight @ weight) < size / 4 else (False,):
        _move(target, mixture, particles, 1.0, jump, rng)
    z, weight = particles[:LOG_PRIOR], np.full(particles.shape[1], 1 / particles.shape[1])
    return mixture.refitted(z, weight, 5), z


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
