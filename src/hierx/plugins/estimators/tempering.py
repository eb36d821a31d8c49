"""Find a unit's posterior from its prior, with no starting values."""

import numpy as np

from hierx.core.messages import FitError
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray, normalised
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.mixture import Mixture
from hierx.core.numerics.randomness import resample
from hierx.plugins.estimators.particles import LOG_LIKELIHOOD, LOG_PRIOR, Landscape
from hierx.plugins.estimators.peaks import find_peaks
from hierx.plugins.estimators.temperature import largest_rise

MAX_TEMPERATURES = 300
STARTS = 16  # for the climb to the peaks
FLATTENING = 0.75  # mixtures are fitted to this power of the posterior, so that its tails get more than their share
MAX_COMPONENTS = 40


def posterior_particles(target: UnitTarget, rng: np.random.Generator, size: int) -> FloatArray:
    """Roughly independent draws z[parameter, particle], as starting points for other estimators."""
    landscape = Landscape(target)
    mixture, defensive = explore(landscape, 512, rng)
    for _ in range(3):
        mixture, _ = improve(
            landscape, mixture, *landscape.importance_sample(mixture.joined(defensive, 0.1), 4096, rng), rng
        )
    particles, log_weight = landscape.importance_sample(mixture, 4 * size, rng)
    particles = particles.take(rng.permutation(resample(normalised(log_weight), size + -size % WIDTH, rng)), axis=1)
    landscape.sweep(mixture, particles, rng)
    return landscape.to_z(particles[:LOG_PRIOR])


def explore(landscape: Landscape, size: int, rng: np.random.Generator) -> tuple[Mixture, Mixture]:
    """A first proposal, and a wider, defensive one over every region that was seen.

    Tempering alone can leave every particle in the wide region where a large error explains the data, beside a
    narrow peak that holds all the mass. So some particles then climb to their peaks, which are weighed in too.
    """
    particles, mixture, starts, log_mass = _temper(landscape, size, rng)
    x = particles[:LOG_PRIOR]
    peaks, log_peak_mass = find_peaks(landscape, starts, x.std(axis=1) + 1e-12 * np.abs(x[:, 0]) + 1e-50)
    if not log_peak_mass.size:
        return mixture, mixture
    shares = normalised(np.append(log_peak_mass, log_mass) / 4)[:-1]  # both estimates are rough
    peaks = peaks._replace(weights=shares / shares.sum())
    # Error parameters trade against each other along arms that the curvature at a peak does not show.
    stretch = np.array([2.5 if each.nuisance else 1.7 for each in landscape.parameters])
    wide = peaks._replace(factors=stretch[:, None] * peaks.factors)
    return mixture.joined(peaks.joined(wide, 0.5), min(shares.sum(), 0.9)), mixture.joined(wide, 0.5)


def improve(
    landscape: Landscape,
    mixture: Mixture,
    trial: FloatArray,
    log_weight: FloatArray,
    rng: np.random.Generator,
    earlier: FloatArray | None = None,
) -> tuple[Mixture, FloatArray]:
    """A larger mixture, from weighted trial particles, and the particles that it was fitted to.

    New components start at the largest weights, and moves spread the particles over what the trial missed.
    """
    weight = normalised(log_weight - (1 - FLATTENING) * np.fmax(trial[LOG_PRIOR] + trial[LOG_LIKELIHOOD], -1e300))
    room = max(0, min(max(2, mixture.weights.size // 3), MAX_COMPONENTS - mixture.weights.size))
    mixture = mixture.grown(trial[:LOG_PRIOR, np.argsort(weight)[weight.size - room :]], 0.2)
    size = weight.size // (2 * WIDTH) * WIDTH
    particles = trial.take(rng.permutation(resample(np.minimum(weight, 0.03), size, rng)), axis=1)
    if earlier is not None:
        particles = np.concatenate([earlier, particles], axis=1)
    has_many_copies = 1 / (weight @ weight) < size / 4
    for jump in (False, False, True) if has_many_copies else (False,):
        landscape.move(mixture, particles, jump, rng, (FLATTENING, FLATTENING))
    return mixture.refitted(particles[:LOG_PRIOR], np.full(particles.shape[1], 1 / particles.shape[1]), 5), particles


def _temper(landscape: Landscape, size: int, rng: np.random.Generator) -> tuple[FloatArray, Mixture, FloatArray, float]:
    """Sequential Monte Carlo: the particles, their mixture, some points from along the way, and log Z."""
    particles = _from_prior(landscape, size, rng)
    temperature, log_mass, mixture, path = 0.0, 0.0, None, []
    for _ in range(MAX_TEMPERATURES):
        fit = particles[LOG_LIKELIHOOD]
        rise = largest_rise(fit - fit.max(), 1 - temperature)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        x, weight = particles[:LOG_PRIOR], normalised(rise * fit)
        log_mass += rise * fit.max() - np.log(weight.max() * weight.size)
        mixture = (
            Mixture.fitted(x, weight, min(len(x) + 1, 3), rng) if mixture is None else mixture.refitted(x, weight, 2)
        )
        particles = particles.take(resample(weight, size, rng), axis=1)
        moved = np.zeros(size, dtype=bool)
        for step in range(12):  # until most have left the place where resampling put them
            moved |= landscape.move(mixture, particles, step % 2 == 0, rng, (1.0, temperature))
            if moved.mean() > (0.5 if step else 0.8):
                break
        path.append(particles[:LOG_PRIOR, rng.integers(size, size=STARTS)])
        if temperature == 1:
            earlier = [each[:, : STARTS // 4] for each in path[-3:-1]]
            return particles, mixture, np.concatenate([path[-1], *earlier], axis=1), log_mass
    raise FitError("its likelihood has no finite peak, as when the model fits exactly. Give the error's prior a floor.")


def _from_prior(landscape: Landscape, size: int, rng: np.random.Generator) -> FloatArray:
    """Draws from the prior at which the data are possible."""
    found = np.empty((len(landscape.parameters) + 2, 0))
    for _ in range(128):
        particles = landscape.particles(landscape.from_z(landscape.target.space.sample(size, rng)))
        found = np.concatenate([found, particles[:, particles[LOG_LIKELIHOOD] > -np.inf]], axis=1)
        if found.shape[1] >= size // 2:
            break
    if found.shape[1] < 2 * WIDTH:
        raise FitError(
            "its data are impossible under almost every draw from the priors. Check its data and the priors."
        )
    return np.ascontiguousarray(found[:, : found.shape[1] // WIDTH * WIDTH])
