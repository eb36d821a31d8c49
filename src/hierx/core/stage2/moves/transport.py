"""The kernels of the joint move: new population terms, and units that keep their whitened coordinates under them."""

from typing import NamedTuple

import numpy as np

from hierx.core.model.prior_table import PriorTable, table_density
from hierx.core.numerics.arrays import FloatArray, IntArray, Integer
from hierx.core.numerics.compiler import allocating, inner, kernel
from hierx.core.numerics.lanes import WIDTH, Lanes, Stream, full, load, log, normal, sqrt, store, total, uniform, where
from hierx.core.numerics.student import chi_square, factorise, freedom_for
from hierx.core.stage2.moves.laplace import Laplace
from hierx.core.stage2.moves.whitening import population_precision, shift_whitened, whiten
from hierx.core.stage2.state import MEAN, State, Z, half_distance, keeps_order, standardise

CURRENT, PROPOSED = 0, 1


class Terms(NamedTuple):
    """The terms that move together: intercepts and coefficients, then residual SDs, then correlations."""

    parameters: IntArray  # [term, 2]: its parameter and, for a correlation, the other one
    columns: FloatArray  # [intercept or coefficient, unit]
    priors: FloatArray  # [intercept or coefficient, mean or SD]
    sd_priors: PriorTable
    lkj_shapes: FloatArray  # [parameter]
    values: FloatArray  # [CURRENT or PROPOSED, term, chain]
    density: FloatArray  # [CURRENT or PROPOSED, chain]: the log target in whitened coordinates, less the likelihood
    whitened: FloatArray  # [unit, free parameter, chain]
    squares: FloatArray  # scratch: [3, free parameter, free parameter, chain]
    residuals: FloatArray  # scratch: [parameter, chain]


@inner
def _transport(terms: Terms, which: Integer, state: State, laplace: Laplace, free: IntArray) -> None:
    """Read the current units' whitened coordinates, or put the proposed units there; and find `terms.density`."""
    z, size, n_means = state.units[Z], free.size, len(terms.columns)
    precision, factor, whitened, residuals = terms.squares[0], terms.squares[1], terms.squares[2, 0], terms.residuals
    population_precision(state, free, precision)
    density = full(0.0)
    for unit in range(len(z) if size else 0):
        whiten(state, laplace, free, precision, unit, z, factor, whitened)
        jacobian = full(1.0)
        for i in range(size):
            jacobian *= load(factor, (i, i)) / laplace.spread[unit, free[i]]
            if which == CURRENT:
                store(terms.whitened, (unit, i), load(whitened, i))
            store(whitened, i, load(terms.whitened, (unit, i)) - load(whitened, i))
        if which == PROPOSED:
            shift_whitened(factor, whitened, free, unit, z)
        standardise(state.units, state.inverse_sd, unit, z, residuals)
        density += log(jacobian) - half_distance(state.whitener, residuals)
    for term in range(n_means):
        distance = (load(terms.values, (which, term)) - terms.priors[term, 0]) / terms.priors[term, 1]
        density -= 0.5 * distance * distance
    _, limits, cells = terms.sd_priors
    for sd in range(len(limits)):
        log_sd = log(load(terms.values, (which, n_means + sd)))
        store(residuals, 0, log_sd)
        for chain in range(WIDTH):
            residuals[0, chain] = table_density(limits, cells, sd, residuals[0, chain])
        density += load(residuals, 0) - (len(z) + 1) * log_sd
    for own in range(len(state.whitener)):
        density += (len(z) + 2 - 2 * terms.lkj_shapes[own]) * log(load(state.whitener, (own, own)))
    store(terms.density, which, density)


@kernel
def begin(terms: Terms, state: State, laplace: Laplace, free: IntArray) -> None:
    _transport(terms, np.int64(CURRENT), state, laplace, free)


@allocating
def _new_whitener(terms: Terms, state: State, proposal: State) -> None:
    """From the proposed correlations, and the others as they are. It is NaN where they cannot all hold."""
    size, first = len(state.whitener), len(terms.columns) + len(terms.sd_priors.limits)
    root, matrix = np.zeros((size, size, WIDTH)), np.zeros((size, size, WIDTH))
    _invert_lower(state.whitener, root)
    for i in range(size):
        for j in range(i + 1):
            for k in range(j + 1):
                store(matrix, (i, j), load(matrix, (i, j)) + load(root, (i, k)) * load(root, (j, k)))
        store(matrix, (i, i), 1.0)
    for term in range(first, len(terms.parameters)):
        store(matrix, (terms.parameters[term, 0], terms.parameters[term, 1]), load(terms.values, (PROPOSED, term)))
    factorise(matrix)
    for i in range(size):
        store(matrix, (i, i), 1.0 / load(matrix, (i, i)))
    _invert_lower(matrix, proposal.whitener)


@inner
def _invert_lower(matrix: FloatArray, inverse: FloatArray) -> None:
    for i in range(len(matrix)):
        for j in range(i + 1):
            value = full(1.0 * (i == j))
            for k in range(j, i):
                value -= load(matrix, (i, k)) * load(inverse, (k, j))
            store(inverse, (i, j), value / load(matrix, (i, i)))


@allocating
def follow(terms: Terms, state: State, proposal: State, laplace: Laplace, free: IntArray) -> None:
    """Make `proposal` the state under the proposed terms."""
    units, n_means = proposal.units, len(terms.columns)
    for unit in range(units.shape[1]):
        for own in range(units.shape[2]):
            store(units, (Z, unit, own), load(state.units, (Z, unit, own)))
            store(units, (MEAN, unit, own), load(state.units, (MEAN, unit, own)))
    for own in range(units.shape[2]):
        store(proposal.inverse_sd, own, load(state.inverse_sd, own))
    for order in range(len(state.margins)):
        store(proposal.margins, order, load(state.margins, order))
    for term in range(n_means):
        own, column = terms.parameters[term, 0], terms.columns[term]
        change = load(terms.values, (PROPOSED, term)) - load(terms.values, (CURRENT, term))
        for plane in range(Z if state.inverse_sd[own, 0] == 0 else MEAN, MEAN + 1):
            for unit in range(column.size):
                store(units, (plane, unit, own), load(units, (plane, unit, own)) + column[unit] * change)
        for order in range(len(state.margins)):
            store(
                proposal.margins,
                order,
                load(proposal.margins, order) + state.orderings[order, own] * column.mean() * change,
            )
    for term in range(n_means, n_means + len(terms.sd_priors.limits)):
        store(proposal.inverse_sd, terms.parameters[term, 0], 1.0 / load(terms.values, (PROPOSED, term)))
    if state.whitener.size:
        _new_whitener(terms, state, proposal)
    _transport(terms, np.int64(PROPOSED), proposal, laplace, free)


@allocating
def propose(
    values: FloatArray, centre: FloatArray, factor: FloatArray, step: float, stream: Stream, correction: FloatArray
) -> None:
    """A step that leaves intact a t with this centre and Cholesky factor. At size 1 it is independent."""
    size = centre.size
    point, before, after, freedom = np.empty((size, WIDTH)), full(0.0), full(0.0), freedom_for(size) + size // 2 * 2
    for i in range(size):
        value = load(values, (CURRENT, i)) - centre[i]
        for j in range(i):
            value -= factor[i, j] * load(point, j)
        store(point, i, value / factor[i, i])
        before += load(point, i) * load(point, i)
    spread = full(0.0)
    for _ in range((size + freedom) // 2):
        spread += chi_square(2, stream)
    stretch = step * sqrt((freedom + before) / spread)
    for i in range(size):
        store(point, i, np.sqrt(1 - step * step) * load(point, i) + stretch * normal(stream))
        after += load(point, i) * load(point, i)
        value = full(centre[i])
        for j in range(i + 1):
            value += factor[i, j] * load(point, j)
        store(values, (PROPOSED, i), value)
    store(correction, 0, 0.5 * (freedom + size) * log((freedom + after) / (freedom + before)))


@inner
def _take(accepted: Lanes, source: FloatArray, target: FloatArray) -> None:
    for start in range(0, source.size, WIDTH):
        store(target, start, where(accepted > 0.0, load(source, start), load(target, start)))


@allocating
def accept(terms: Terms, state: State, proposal: State, log_likelihood: FloatArray, correction: FloatArray) -> float:
    """Metropolis–Hastings for the whole state. Returns the share of the chains that moved."""
    ratio = load(terms.density, PROPOSED) - load(terms.density, CURRENT) + load(correction, 0)
    for unit in range(len(log_likelihood)):
        if state.present[unit]:
            ratio += load(log_likelihood, unit) - load(state.log_likelihood, unit)
    for order in range(len(state.margins)):
        margin = load(state.margins, order)
        ratio = where(keeps_order(margin, load(proposal.margins, order) - margin), ratio, -np.inf)
    accepted = where((ratio > log(uniform(state.stream))) & (ratio < np.inf), 1.0, 0.0)
    if total(accepted):
        _take(accepted, proposal.units[: MEAN + 1].ravel(), state.units[: MEAN + 1].ravel())
        _take(accepted, proposal.inverse_sd.ravel(), state.inverse_sd.ravel())
        _take(accepted, proposal.whitener.ravel(), state.whitener.ravel())
        _take(accepted, proposal.margins.ravel(), state.margins.ravel())
        _take(accepted, log_likelihood.ravel(), state.log_likelihood.ravel())
        _take(accepted, terms.values[PROPOSED].ravel(), terms.values[CURRENT].ravel())
        _take(accepted, terms.density[PROPOSED], terms.density[CURRENT])
    return total(accepted) / WIDTH
