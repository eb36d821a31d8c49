"""Covariate selection and coefficients, with coefficients, intercept and group effects integrated out."""

from typing import NamedTuple

import numpy as np

from hierx.core import lanes
from hierx.core.arrays import BoolArray, FloatArray, IntArray, Integer
from hierx.core.compiler import allocating, inlined, inner
from hierx.core.lanes import WIDTH, Lanes, Stream, full, load, log, normal, store, uniform
from hierx.core.stage2.covariates import Regression
from hierx.core.stage2.tree import (
    BASE,
    CURRENT,
    GAIN,
    PARENT,
    PRECISION,
    PRIOR_MEAN,
    PRIOR_PRECISION,
    PROPOSED,
    RESIDUAL_SD,
    SHIFT,
    TARGET,
    Tree,
)

FIRST_COLUMN, END_COLUMN, GROUP, INCREMENT = range(4)  # columns of Search.terms
SWAP_SHARE = 0.25


class Search(NamedTuple):
    """In Tree.values, the coefficients start at `first_row`, and each selectable term's flag follows them."""

    first_row: int
    n_always: int  # the columns that are always in come first
    columns: FloatArray  # [column, unit]
    prior_sd: FloatArray
    terms: IntArray  # [selectable term, 4]
    table_starts: IntArray  # [group]
    log_priors: FloatArray  # the groups' tables, end to end
    passed: FloatArray  # [column, node, chain]: each column passed up the tree; the last is the response
    products: FloatArray  # [column, column, chain]: x′ Σ⁻¹ x, computed as needed
    known: BoolArray

    @classmethod
    def of(cls, regression: Regression, first_row: int, n_nodes: int) -> "Search":
        n_always = column = sum(len(term.labels) for term in regression.always)
        terms = []
        for position, group in enumerate(regression.groups):
            for term, increment in zip(group.terms, group.increments, strict=True):
                terms.append((column, column + len(term.labels), position, increment))
                column += len(term.labels)
        tables = [group.log_prior for group in regression.groups]
        return cls(
            first_row,
            n_always,
            np.ascontiguousarray(regression.columns),
            regression.prior_sd,
            np.array(terms, dtype=np.int64).reshape(-1, 4),
            np.cumsum([0] + [table.size for table in tables])[:-1],
            np.concatenate([np.empty(0), *tables]),
            lanes.empty(column + 1, n_nodes, WIDTH),
            lanes.empty(column + 1, column + 1, WIDTH),
            np.zeros((column + 1, column + 1), dtype=bool),
        )


@inner
def _pass_up(search: Search, tree: Tree) -> None:
    passed, nodes, n_units, root, response = (
        search.passed,
        tree.nodes,
        tree.starts[1],
        tree.starts[-1],
        search.prior_sd.size,
    )
    residual_sd = load(tree.values, (CURRENT, RESIDUAL_SD))
    for unit in range(n_units):
        store(passed, (response, unit), load(nodes, (TARGET, unit)) - residual_sd * load(nodes, (SHIFT, unit)))
    for column in range(response + 1):
        if column < response:
            coefficient = load(tree.values, (CURRENT, search.first_row + column))
            for unit in range(n_units):
                store(passed, (column, unit), search.columns[column, unit])
                store(
                    passed,
                    (response, unit),
                    load(passed, (response, unit)) + coefficient * search.columns[column, unit],
                )
        for node in range(n_units, root + 1):
            store(passed, (column, node), 0.0)
        for node in range(root):
            gain, parent = load(nodes, (GAIN, node)), tree.links[node, PARENT]
            kept = gain if node < n_units else 1.0 - gain * load(nodes, (PRECISION, node))
            store(passed, (column, parent), load(passed, (column, parent)) + kept * load(passed, (column, node)))
    store(
        passed,
        (response, root),
        load(passed, (response, root)) + tree.constants[PRIOR_PRECISION] * tree.constants[PRIOR_MEAN],
    )
    search.known[:] = False


@inlined
def _weighted_dot(nodes: FloatArray, passed: FloatArray, first: int, second: int, start: int, end: int) -> Lanes:
    """Σ gain · passed[first] · passed[second] over these nodes, in two sums that do not wait for each other."""
    even = odd = full(0.0)
    for node in range(start, end):
        even, odd = odd, even + load(nodes, (GAIN, node)) * load(passed, (first, node)) * load(passed, (second, node))
    return even + odd


@inner
def _factorise(
    search: Search, nodes: FloatArray, chain: int, active: IntArray, start: Integer, end: int, factor: FloatArray
) -> None:
    """Rows start to end of the Cholesky factor L of the active coefficients' posterior precision.

    factor[row, −2] is L⁻¹ x′ Σ⁻¹ y, and factor[row, −1] the log marginal likelihood of the columns so far.
    """
    passed, products, known, n_units, response = (
        search.passed,
        search.products,
        search.known,
        search.columns.shape[1],
        search.prior_sd.size,
    )
    for row in range(start, end):
        column = active[row]
        for position in range(row + 2):
            other = active[position] if position <= row else response
            if not known[column, other]:
                product = _weighted_dot(nodes, passed, column, other, 0, n_units)
                product -= _weighted_dot(nodes, passed, column, other, n_units, passed.shape[1])
                store(products, (column, other), product)
                store(products, (other, column), product)
                known[column, other] = known[other, column] = True
            value = products[column, other, chain]
            if position < row:
                for k in range(position):
                    value -= factor[row, k] * factor[position, k]
                factor[row, position] = value * factor[position, position]
            elif position == row:
                for k in range(row):
                    value -= factor[row, k] * factor[row, k]
                factor[row, row] = 1 / np.sqrt(
                    max(value, 0.0) + 1 / search.prior_sd[column] ** 2
                )  # kept as its inverse
            else:
                for k in range(row):
                    value -= factor[row, k] * factor[k, -2]
                factor[row, -2] = value * factor[row, row]
        gain = 0.5 * factor[row, -2] ** 2 + np.log(factor[row, row] / search.prior_sd[column])
        factor[row, -1] = gain + (factor[row - 1, -1] if row else 0.0)


@inner
def _pick(flags: FloatArray, chain: int, state: float, chance: float) -> int:
    """A uniformly chosen term whose flag equals `state`, or −1."""
    count = 0
    for term in range(flags.shape[0]):
        count += flags[term, chain] == state
    wanted = int(chance * count)
    for term in range(flags.shape[0]):
        wanted -= flags[term, chain] == state
        if wanted < 0:
            return term
    return -1


@allocating
def regress(search: Search, tree: Tree, stream: Stream, n_steps: int) -> None:
    """After `begin`: flip and swap terms, then draw the coefficients, into the tree's proposal. It is reversible."""
    _pass_up(search, tree)
    terms, nodes, n_columns = search.terms, tree.nodes, search.prior_sd.size
    coefficients = tree.values[PROPOSED, search.first_row : search.first_row + n_columns]
    flags = tree.values[PROPOSED, search.first_row + n_columns :]
    chances = np.empty((max(n_steps, n_columns), 5, WIDTH))
    for step in range(chances.shape[0]):
        for slot in range(3):
            store(chances, (step, slot), uniform(stream))
        store(chances, (step, 3), log(uniform(stream)))
        store(chances, (step, 4), normal(stream))
    active, factors = np.empty((2, n_columns), np.int64), np.empty((2, n_columns, n_columns + 2))
    codes = np.empty(search.table_starts.size, np.int64)
    for chain in range(WIDTH):
        now, size = 0, search.n_always
        for column in range(size):
            active[now, column] = column
        for group in range(codes.size):
            codes[group] = search.table_starts[group]
        for term in range(terms.shape[0]):
            if flags[term, chain]:
                codes[terms[term, GROUP]] += terms[term, INCREMENT]
                for column in range(terms[term, FIRST_COLUMN], terms[term, END_COLUMN]):
                    active[now, size] = column
                    size += 1
        _factorise(search, nodes, chain, active[now], np.int64(0), size, factors[now])
        for step in range(n_steps):
            if chances[step, 0, chain] < SWAP_SHARE:
                leaving, entering = (
                    _pick(flags, chain, 1.0, chances[step, 1, chain]),
                    _pick(flags, chain, 0.0, chances[step, 2, chain]),
                )
                if min(leaving, entering) < 0:
                    continue
            else:
                term = int(chances[step, 1, chain] * terms.shape[0])
                leaving, entering = (term, -1) if flags[term, chain] else (-1, term)
            log_ratio = _recode(search, codes, leaving, entering)
            trial, length, common = now, size, size  # a term that only enters is tried in the rows past the end
            if leaving >= 0:
                trial, length = 1 - now, 0
                for position in range(size):
                    column = active[now, position]
                    if terms[leaving, FIRST_COLUMN] <= column < terms[leaving, END_COLUMN]:
                        common = min(common, position)
                    else:
                        active[trial, length] = column
                        length += 1
                for row in range(common):
                    for k in range(-2, row + 1):
                        factors[trial, row, k] = factors[now, row, k]
            if entering >= 0:
                for column in range(terms[entering, FIRST_COLUMN], terms[entering, END_COLUMN]):
                    active[trial, length] = column
                    length += 1
            _factorise(search, nodes, chain, active[trial], common, length, factors[trial])
            log_ratio += (factors[trial, length - 1, -1] if length else 0.0) - (
                factors[now, size - 1, -1] if size else 0.0
            )
            if log_ratio > chances[step, 3, chain]:
                now, size = trial, length
                for term in (leaving, entering):
                    if term >= 0:
                        flags[term, chain] = term == entering
            else:
                _recode(search, codes, entering, leaving)
        for column in range(n_columns):
            coefficients[column, chain] = 0.0
        for row in range(size - 1, -1, -1):
            value = factors[now, row, -2] + chances[row, 4, chain]
            for later in range(row + 1, size):
                value -= factors[now, later, row] * coefficients[active[now, later], chain]
            coefficients[active[now, row], chain] = value * factors[now, row, row]
    for column in range(n_columns):
        change = load(coefficients, column) - load(tree.values, (CURRENT, search.first_row + column))
        for unit in range(tree.starts[1]):
            store(nodes, (BASE, unit), load(nodes, (BASE, unit)) + change * search.columns[column, unit])
            store(nodes, (TARGET, unit), load(nodes, (TARGET, unit)) - change * search.columns[column, unit])


@inner
def _recode(search: Search, codes: IntArray, leaving: int, entering: int) -> float:
    """Update the groups' codes, and return the change in the log prior. A term of −1 is none."""
    change = 0.0
    for group in range(codes.size):
        change -= search.log_priors[codes[group]]
    if leaving >= 0:
        codes[search.terms[leaving, GROUP]] -= search.terms[leaving, INCREMENT]
    if entering >= 0:
        codes[search.terms[entering, GROUP]] += search.terms[entering, INCREMENT]
    for group in range(codes.size):
        change += search.log_priors[codes[group]]
    return change
