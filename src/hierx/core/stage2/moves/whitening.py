"""A unit's coordinates in which its Laplace approximation × its population is a standard normal distribution."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.numerics.compiler import inlined, inner
from hierx.core.numerics.lanes import Lanes, full, load, store, where
from hierx.core.numerics.student import factorise, solve_lower, solve_upper
from hierx.core.stage2.moves.laplace import Laplace
from hierx.core.stage2.state import MEAN, OFFSET, ROOT_PRECISION, State, inverse_correlation


@inner
def population_precision(state: State, free: IntArray, precision: FloatArray) -> None:
    """Of the free parameters' residuals, before each unit's own ROOT_PRECISION."""
    for i in range(free.size):
        for j in range(free.size):
            scale = load(state.inverse_sd, free[i]) * load(state.inverse_sd, free[j])
            store(precision, (i, j), scale * inverse_correlation(state.whitener, free[i], free[j]))


@inlined
def whiten(
    state: State,
    laplace: Laplace,
    free: IntArray,
    precision: FloatArray,
    unit: int,
    z: FloatArray,
    factor: FloatArray,
    whitened: FloatArray,
) -> Lanes:
    """With precision L L′ and gradient g there, z[unit] whitens to −L⁻¹ g. Returns its squared length."""
    units, correlated, weight = state.units, state.whitener.size > 0, 1.0 * state.present[unit]
    for i in range(free.size):
        own = np.uint64(free[i])
        descent, root = full(-laplace.slope[unit, own]), load(units, (ROOT_PRECISION, unit, own))
        for other in range(z.shape[1]):
            descent += laplace.curvature[unit, own, other] * (load(z, (unit, other)) - laplace.centre[unit, other])
        descent *= weight
        for j in range(free.size if correlated else i + 1):
            second = np.uint64(free[j])
            value = full(weight * laplace.curvature[unit, own, second])
            if i == j or correlated:
                coupling = load(precision, (i, j)) * root * load(units, (ROOT_PRECISION, unit, second))
                mean = load(units, (MEAN, unit, second)) + load(units, (OFFSET, unit, second))
                descent += coupling * (load(z, (unit, second)) - mean)
                value += coupling
            store(factor, (i, j), value)
        if not weight:  # nothing holds the nuisance parameters of a unit that is left out
            store(factor, (i, i), where(load(factor, (i, i)) > 0.0, load(factor, (i, i)), 1.0))
        store(whitened, i, descent)
    factorise(factor)
    return solve_lower(factor, whitened)


@inlined
def shift_whitened(factor: FloatArray, change: FloatArray, free: IntArray, unit: int, z: FloatArray) -> None:
    """Move z[unit] by this change in its whitened coordinates."""
    solve_upper(factor, change)
    for i in range(free.size):
        own = np.uint64(free[i])
        store(z, (unit, own), load(z, (unit, own)) + load(change, i))
