"""Move units with the likelihood itself. Each move writes a proposal; `settle_units` accepts or rejects it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierx.core.arrays import BoolArray, FloatArray, IntArray
from hierx.core.compiler import allocating
from hierx.core.lanes import WIDTH, full, load, log, normal, sqrt, store, total, uniform, where
from hierx.core.stage1.mixture import Mixture, density, draw_component
from hierx.core.stage2.state import (
    EXACT,
    MEAN,
    OFFSET,
    ROOT_PRECISION,
    State,
    Z,
    half_distance,
    inverse_correlation,
    standardise,
)

TAIL_FREEDOM = 6


class Sites(NamedTuple):
    """A normal approximation to each unit's likelihood: −½ (z − centre)′ curvature (z − centre) + slope · (z − centre)."""

    centre: FloatArray  # [unit, parameter]
    slope: FloatArray
    curvature: FloatArray  # [unit, parameter, parameter]


class Outlines(NamedTuple):
    """Each unit's stage-1 posterior over some parameters, as mixtures of one size."""

    parameters: IntArray
    weights: FloatArray  # [unit, component]
    heights: FloatArray
    means: FloatArray
    factors: FloatArray

    @classmethod
    def of(cls, mixtures: Sequence[Mixture], parameters: IntArray) -> "Outlines":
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
    state: State, sites: Sites, free: IntArray, boldness: FloatArray, z: FloatArray, correction: FloatArray
) -> None:
    """A step that leaves intact a t distribution fitted to site × population: local when timid, independent when bold."""
    units, stream, size = state.units, state.stream, free.size
    factor, vectors = np.empty((size, size, WIDTH)), np.empty((3, size, WIDTH))  # inverse SD, residual, whitened
    freedom = TAIL_FREEDOM + size % 2
    for unit in range(z.shape[0]):
        if state.role[unit] != EXACT:
            continue
        for i in range(size):
            inverse_sd = load(units, (ROOT_PRECISION, unit, free[i])) * load(state.inverse_sd, free[i])
            store(vectors, (0, i), inverse_sd)
            mean = load(units, (MEAN, unit, free[i])) + load(units, (OFFSET, unit, free[i]))
            store(vectors, (1, i), inverse_sd * (load(units, (Z, unit, free[i])) - mean))
        # With precision L L′ and gradient g at the current point, that point whitens to −L⁻¹ g.
        before = full(0.0)
        for i in range(size):
            whitened = full(-sites.slope[unit, free[i]])
            for other in range(z.shape[1]):
                whitened += sites.curvature[unit, free[i], other] * (
                    load(units, (Z, unit, other)) - sites.centre[unit, other]
                )
            for j in range(size):
                coupling = full(0.0)
                if i == j or state.whitener.size:
                    coupling = inverse_correlation(state.whitener, free[i], free[j]) * load(vectors, (0, i))
                    whitened += coupling * load(vectors, (1, j))
                if j <= i:
                    value = coupling * load(vectors, (0, j)) + sites.curvature[unit, free[i], free[j]]
                    for k in range(j):
                        value -= load(factor, (i, k)) * load(factor, (j, k))
                    store(factor, (i, j), 1.0 / sqrt(value) if i == j else value * load(factor, (j, j)))
            for k in range(i):
                whitened -= load(factor, (i, k)) * load(vectors, (2, k))
            whitened *= load(factor, (i, i))
            store(vectors, (2, i), whitened)
            before += whitened * whitened
        product = full(1.0)
        for _ in range((size + freedom) // 2):
            product *= uniform(stream)
        stretch = boldness[unit] * sqrt(-0.5 * (freedom + before) / log(product))
        after, kept = full(0.0), np.sqrt(1 - boldness[unit] ** 2)
        for other in range(z.shape[1]):
            store(z, (unit, other), load(units, (Z, unit, other)))
        for i in range(size - 1, -1, -1):
            whitened = kept * load(vectors, (2, i)) + stretch * normal(stream)
            after += whitened * whitened
            step = whitened - load(vectors, (2, i))
            for k in range(i + 1, size):
                step -= load(factor, (k, i)) * load(vectors, (2, k))
            step *= load(factor, (i, i))
            store(vectors, (2, i), step)
            store(z, (unit, free[i]), load(z, (unit, free[i])) + step)
        store(correction, unit, 0.5 * (freedom + size) * log((freedom + after) / (freedom + before)))


@allocating
def propose_from_outline(state: State, outlines: Outlines, z: FloatArray, correction: FloatArray) -> None:
    """A fresh draw of some parameters from the unit's stage-1 outline, which can cross between modes."""
    parameters, weights, heights, means, factors = outlines
    units, stream = state.units, state.stream
    point, work = np.empty((parameters.size, WIDTH)), np.empty((1, parameters.size + 2, WIDTH))
    first = np.int64(0)
    for unit in range(z.shape[0]):
        if state.role[unit] != EXACT:
            continue
        store(point, 0, uniform(stream))
        chance, component = point[0, 0] - weights[unit, 0], 0
        while chance > 0 and component < weights.shape[1] - 1:
            component += 1
            chance -= weights[unit, component]
        for i in range(parameters.size):
            store(point, i, load(units, (Z, unit, parameters[i])))
        before = density(means[unit], factors[unit], heights[unit], point, first, work)
        draw_component(means[unit, component], factors[unit, component], stream, point, first)
        store(correction, unit, log(before / density(means[unit], factors[unit], heights[unit], point, first, work)))
        for other in range(z.shape[1]):
            store(z, (unit, other), load(units, (Z, unit, other)))
        for i in range(parameters.size):
            store(z, (unit, parameters[i]), load(point, i))


@allocating
def propose_from_population(state: State, has_residual: BoolArray, z: FloatArray, correction: FloatArray) -> None:
    """A fresh draw from the population, which can find a mode that the unit's own data made improbable."""
    units, whitener = state.units, state.whitener
    residuals = np.empty((z.shape[1], WIDTH))
    for unit in range(z.shape[0]):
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
def settle_units(
    state: State, z: FloatArray, fit: FloatArray, correction: FloatArray, boldness: FloatArray, adapt: float
) -> None:
    """Metropolis–Hastings for each exact unit. `correction` is log q(current) / q(proposed). A NaN ratio rejects."""
    units, residuals = state.units, np.empty((z.shape[1], WIDTH))
    current = units[Z]
    for unit in range(z.shape[0]):
        if state.role[unit] != EXACT:
            continue
        ratio = load(fit, unit) - load(state.fit, unit) + load(correction, unit)
        standardise(units, state.inverse_sd, unit, current, residuals)
        ratio += half_distance(state.whitener, residuals)
        standardise(units, state.inverse_sd, unit, z, residuals)
        accepted = ratio - half_distance(state.whitener, residuals) > log(uniform(state.stream))
        store(state.fit, unit, where(accepted, load(fit, unit), load(state.fit, unit)))
        for parameter in range(z.shape[1]):
            store(
                current,
                (unit, parameter),
                where(accepted, load(z, (unit, parameter)), load(current, (unit, parameter))),
            )
        if adapt:
            rate = total(where(accepted, 1.0, 0.0)) / WIDTH
            boldness[unit] = min(max(boldness[unit] * np.exp(adapt * (rate - 0.3)), 1e-3), 1.0)
