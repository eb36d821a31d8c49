"""Move units by their likelihood. Each move writes a proposal for the `chosen` units, and `accept_units` decides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray
from hierx.core.numerics.compiler import allocating
from hierx.core.numerics.lanes import WIDTH, exp, full, load, log, normal, sqrt, store, total, uniform, where
from hierx.core.numerics.mixture import Mixture, density, draw_component
from hierx.core.numerics.student import chi_square, freedom_for
from hierx.core.stage2.moves.laplace import Laplace
from hierx.core.stage2.moves.whitening import population_precision, shift_whitened, whiten
from hierx.core.stage2.state import (
    MEAN,
    OFFSET,
    ROOT_PRECISION,
    State,
    Z,
    half_distance,
    standardise,
)


class MixtureProposals(NamedTuple):
    """Some units' posteriors over some parameters, as mixtures of one size."""

    parameters: IntArray
    weights: FloatArray  # [unit, component]
    heights: FloatArray
    means: FloatArray
    factors: FloatArray

    @classmethod
    def of(cls, mixtures: Sequence[Mixture], parameters: IntArray) -> "MixtureProposals":
        size = max(mixture.weights.size for mixture in mixtures)
        # A short mixture repeats its components, with no weight.
        weights = np.array([np.pad(each.weights, (0, size - each.weights.size)) for each in mixtures])
        means, factors = (
            np.array([each[part][np.arange(size) % each.weights.size] for each in mixtures]) for part in (1, 2)
        )
        joined = Mixture(
            weights.ravel(), *(part.reshape(weights.size, *part.shape[2:]) for part in (means, factors))
        ).marginal(parameters)
        heights, means, factors = (
            part.reshape(*weights.shape, *part.shape[1:]) for part in (joined.heights(), *joined[1:])
        )
        return cls(parameters, weights, heights, means, factors)


@allocating
def propose_nearby(
    state: State,
    chosen: IntArray,
    laplace: Laplace,
    free: IntArray,
    step_size: FloatArray,
    z: FloatArray,
    correction: FloatArray,
) -> None:
    """A step that leaves intact a t fitted to Laplace approximation × population. At size 1 it is independent."""
    units, stream, size = state.units, state.stream, free.size
    precision, factor, whitened = np.empty((size, size, WIDTH)), np.empty((size, size, WIDTH)), np.empty((size, WIDTH))
    population_precision(state, free, precision)
    freedom = freedom_for(size)
    for unit in chosen:
        for other in range(z.shape[1]):
            store(z, (unit, other), load(units, (Z, unit, other)))
        if not state.present[unit]:
            continue
        before, after = whiten(state, laplace, free, precision, unit, units[Z], factor, whitened), full(0.0)
        stretch = step_size[unit] * sqrt((freedom + before) / chi_square(size + freedom, stream))
        for i in range(size):
            value = np.sqrt(1 - step_size[unit] ** 2) * load(whitened, i) + stretch * normal(stream)
            after += value * value
            store(whitened, i, value - load(whitened, i))
        shift_whitened(factor, whitened, free, unit, z)
        store(correction, unit, 0.5 * (freedom + size) * log((freedom + after) / (freedom + before)))


@allocating
def propose_from_mixture(
    state: State,
    chosen: IntArray,
    mixtures: MixtureProposals,
    or_population: bool,
    z: FloatArray,
    correction: FloatArray,
) -> None:
    """A fresh draw of some parameters from the unit's mixture, which can cross between modes.

    With `or_population`, z holds draws from the population, and half of them are kept. That mixture can leave a mode
    that the population makes improbable for one that the unit's own data do.
    """
    parameters, weights, heights, means, factors = mixtures
    units, stream, current = state.units, state.stream, state.units[Z]
    point, work = np.empty((parameters.size, WIDTH)), np.empty((1, parameters.size + 2, WIDTH))
    residuals, densities = np.empty((z.shape[1], WIDTH)), np.empty((2, WIDTH))
    for place, unit in enumerate(chosen):
        if not state.present[unit]:
            continue
        store(point, 0, uniform(stream))
        chance, component = point[0, 0] - weights[place, 0], 0
        while chance > 0 and component < weights.shape[1] - 1:
            component += 1
            chance -= weights[place, component]
        draw_component(means[place, component], factors[place, component], stream, point, np.int64(0))
        kept = uniform(stream) < 0.5 * or_population
        for i in range(parameters.size):
            store(point, i, where(kept, load(z, (unit, parameters[i])), load(point, i)))
        for other in range(z.shape[1]):
            store(z, (unit, other), load(current, (unit, other)))
        for i in range(parameters.size):
            store(z, (unit, parameters[i]), load(point, i))
        for end in range(2):
            at = z if end else current
            peak = full(1.0 * or_population)
            for i in range(parameters.size):
                own = parameters[i]
                store(point, i, load(at, (unit, own)))
                peak *= load(units, (ROOT_PRECISION, unit, own)) * load(state.inverse_sd, own) * (2 * np.pi) ** -0.5
                if state.whitener.size:
                    peak *= load(state.whitener, (own, own))
            value = density(means[place], factors[place], heights[place], point, np.int64(0), work)
            if or_population:
                standardise(units, state.inverse_sd, unit, at, residuals)
                value += peak * exp(-half_distance(state.whitener, residuals))
            store(densities, end, value)
        store(correction, unit, log(load(densities, 0) / load(densities, 1)))


@allocating
def propose_from_population(
    state: State, chosen: IntArray, has_residual: BoolArray, z: FloatArray, correction: FloatArray
) -> None:
    """A fresh draw from the population, of each parameter that has a residual."""
    units, whitener = state.units, state.whitener
    residuals = np.empty((z.shape[1], WIDTH))
    for unit in chosen:
        standardise(units, state.inverse_sd, unit, units[Z], residuals)
        before = half_distance(whitener, residuals)
        for i in range(z.shape[1]):
            value, residual = load(units, (Z, unit, i)), full(0.0)
            if has_residual[i]:
                residual = normal(state.stream)
                if whitener.size:
                    for j in range(i):
                        residual -= load(whitener, (i, j)) * load(residuals, j)
                    residual /= load(whitener, (i, i))
                value = load(units, (MEAN, unit, i)) + load(units, (OFFSET, unit, i))
                value += residual / (load(units, (ROOT_PRECISION, unit, i)) * load(state.inverse_sd, i))
            store(residuals, i, residual)
            store(z, (unit, i), value)
        store(correction, unit, half_distance(whitener, residuals) - before)


@allocating
def accept_units(
    state: State,
    chosen: IntArray,
    leaders: IntArray,
    z: FloatArray,
    log_likelihood: FloatArray,
    correction: FloatArray,
    step_size: FloatArray,
    adapt: float,
) -> None:
    """Metropolis–Hastings for the units of each leader. `correction` is log q(current) / q(proposed). NaN rejects."""
    units, residuals = state.units, np.empty((z.shape[1], WIDTH))
    current = units[Z]
    for unit in chosen:
        ratio = load(log_likelihood, unit) - load(state.log_likelihood, unit) + load(correction, unit)
        standardise(units, state.inverse_sd, unit, current, residuals)
        ratio += half_distance(state.whitener, residuals)
        standardise(units, state.inverse_sd, unit, z, residuals)
        ratio -= half_distance(state.whitener, residuals)
        store(correction, unit, ratio - log(uniform(state.stream)) if leaders[unit] == unit else ratio)
    for unit in chosen:
        if leaders[unit] != unit:
            store(correction, leaders[unit], load(correction, leaders[unit]) + load(correction, unit))
    for unit in chosen:
        if not state.present[unit]:
            continue
        accepted = load(correction, leaders[unit]) > 0.0
        store(state.log_likelihood, unit, where(accepted, load(log_likelihood, unit), load(state.log_likelihood, unit)))
        for parameter in range(z.shape[1]):
            store(
                current,
                (unit, parameter),
                where(accepted, load(z, (unit, parameter)), load(current, (unit, parameter))),
            )
        if adapt:
            rate = total(where(accepted, 1.0, 0.0)) / WIDTH
            step_size[unit] = min(max(step_size[unit] * np.exp(adapt * (rate - 0.3)), 1e-3), 1.0)
