"""A Metropolis walk over subsets of terms, in all chains at once.

It works on a swept matrix (Goodnight, 1979): the lower triangle of [I + X′X, X′y; y′X, ·] for whitened columns X,
swept on those that are in the model. Whether a column should come or go can be read off it, and a sweep makes it so.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray, Integer
from hierx.core.numerics.compiler import allocating, inlined, inner
from hierx.core.numerics.lanes import (
    WIDTH,
    Lanes,
    Stream,
    absolute,
    any_lane,
    full,
    load,
    log,
    store,
    total,
    uniform,
    where,
)
from hierx.core.population.regression import SelectionGroup

GROUP, INCREMENT = range(2)  # columns of Subsets.terms
STEPS_PER_TERM = 4
UNLIKE = 0.03  # the weight of a pair of unrelated terms, beside the squared correlation of related ones


class Subsets(NamedTuple):
    """The selectable terms, and their prior."""

    terms: IntArray  # [term, 2]
    table_starts: IntArray  # [group]
    log_priors: FloatArray  # the groups' tables, end to end

    @classmethod
    def of(cls, groups: Sequence[SelectionGroup]) -> "Subsets":
        terms = [(position, increment) for position, group in enumerate(groups) for increment in group.increments]
        return cls(
            np.array(terms, dtype=np.int64).reshape(-1, 2),
            np.cumsum([0] + [group.log_prior.size for group in groups])[:-1],
            np.concatenate([np.empty(0), *(group.log_prior for group in groups)]),
        )


@inlined
def _entry(matrix: FloatArray, first: int, second: int) -> Lanes:
    return load(matrix, (max(first, second), min(first, second)))


@inner
def _sweep(matrix: FloatArray, pivot: int, chosen: Lanes, column: FloatArray) -> None:
    """In the chains where `chosen` is positive, bring a column in or take it out. Its diagonal is negative when in."""
    if not any_lane(chosen > 0.0):
        return
    for row in range(len(matrix)):
        store(column, row, _entry(matrix, row, pivot))
    inverse = where(chosen > 0.0, 1.0 / load(column, pivot), 0.0)
    for row in range(len(matrix)):
        weight = load(column, row) * inverse
        for other in range(np.uint64(row + 1)):
            store(matrix, (row, other), load(matrix, (row, other)) - weight * load(column, other))
    for row in range(len(matrix)):
        value = -inverse if row == pivot else load(column, row) * absolute(inverse)
        store(matrix, (max(row, pivot), min(row, pivot)), where(chosen > 0.0, value, load(column, row)))


@inlined
def _gain(matrix: FloatArray, columns: IntArray, count: Integer, work: FloatArray) -> Lanes:
    """The change in the log marginal likelihood if these columns were all swept."""
    columns[count] = len(matrix) - 1
    for row in range(count + 1):
        for other in range(row + 1):
            store(work, (row, other), _entry(matrix, columns[row], columns[other]))
    store(work, (count, count), 0.0)
    determinant = full(1.0)
    for pivot in range(count):
        determinant *= load(work, (pivot, pivot))
        inverse = 1.0 / load(work, (pivot, pivot))
        for row in range(pivot + 1, count + 1):
            weight = load(work, (row, pivot)) * inverse
            for other in range(pivot + 1, row + 1):
                store(work, (row, other), load(work, (row, other)) - weight * load(work, (other, pivot)))
    return -0.5 * (load(work, (count, count)) + log(absolute(determinant)))


@inner
def _flip(subsets: Subsets, term: int, chosen: FloatArray, flags: FloatArray, codes: IntArray) -> None:
    """In the chains where `chosen` is positive. codes[group, chain] is where the group's prior is looked up."""
    group, increment = subsets.terms[term, GROUP], subsets.terms[term, INCREMENT]
    for chain in range(WIDTH):
        codes[group, chain] += (chosen[chain] > 0) * (1 - 2 * int(flags[term, chain])) * increment
    store(flags, term, where(load(chosen, 0) > 0.0, 1.0 - load(flags, term), load(flags, term)))


@inlined
def _log_prior(subsets: Subsets, codes: IntArray, out: FloatArray) -> Lanes:
    store(out, 0, 0.0)
    for group in range(len(codes)):
        for chain in range(WIDTH):
            out[chain] += subsets.log_priors[codes[group, chain]]
    return load(out, 0)


@inlined
def _likeness(matrix: FloatArray, places: IntArray, cumulative: FloatArray) -> None:
    """cumulative[term] sums the weights with which it picks a partner. Related terms often must change together."""
    for term in range(len(cumulative)):
        summed = 0.0
        for other in range(len(cumulative)):
            if other != term:
                first, second = places[term], places[other]
                product = _entry(matrix, first, second)
                squared = product * product / (load(matrix, (first, first)) * load(matrix, (second, second)))
                summed += UNLIKE + total(where(squared > 0.0, squared, 0.0)) / WIDTH
            cumulative[term, other] = summed


@allocating
def walk(
    subsets: Subsets, block: IntArray, places: IntArray, matrix: FloatArray, flags: FloatArray, stream: Stream
) -> None:
    """Flip the flags of a block's terms, one or two at a time. It is reversible, and it uses up the matrix.

    The block's term t has the matrix's columns from places[t] to places[t + 1]. Those before are always in.
    """
    size, n_terms = len(matrix), block.size
    work, columns, column = np.empty((size, size, WIDTH)), np.empty(size, np.int64), np.empty((size, WIDTH))
    partners, chosen, chances = np.empty((n_terms, n_terms)), np.empty(WIDTH), np.empty(WIDTH)
    codes = np.empty((subsets.table_starts.size, WIDTH), np.int64)
    for chain in range(WIDTH):
        for group in range(len(codes)):
            codes[group, chain] = subsets.table_starts[group]
        for term in range(len(flags)):
            codes[subsets.terms[term, GROUP], chain] += int(flags[term, chain]) * subsets.terms[term, INCREMENT]
    _likeness(matrix, places, partners)
    for place in range(places[0]):
        _sweep(matrix, place, full(1.0), column)
    for member in range(n_terms):
        for place in range(places[member], places[member + 1]):
            _sweep(matrix, place, load(flags, block[member]), column)
    log_prior = _log_prior(subsets, codes, chances)
    for _ in range(STEPS_PER_TERM * n_terms):
        store(chances, 0, uniform(stream))
        first = second = int(chances[0] * n_terms)
        if chances[1] < 0.5 and n_terms > 1:
            second = 0
            while partners[first, second] < chances[2] * partners[first, -1]:
                second += 1
        members, count = range(min(first, second), max(first, second) + 1, max(abs(first - second), 1)), np.int64(0)
        store(chosen, 0, 1.0)
        for member in members:
            _flip(subsets, block[member], chosen, flags, codes)
            for place in range(places[member], places[member + 1]):
                columns[count] = place
                count += 1
        proposed = _log_prior(subsets, codes, chances)
        accepted = _gain(matrix, columns, count, work) + proposed - log_prior > log(uniform(stream))
        log_prior = where(accepted, proposed, log_prior)
        store(chosen, 0, where(accepted, 0.0, 1.0))
        for member in members:
            _flip(subsets, block[member], chosen, flags, codes)
        for position in range(count):
            _sweep(matrix, columns[position], where(accepted, 1.0, 0.0), column)
