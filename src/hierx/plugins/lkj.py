"""Correlation matrices under the LKJ prior, whose density is proportional to det(R)^(eta − 1)."""

import math

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import allocating, kernel

SLICE_TRIES = 20  # a slice move that runs out of tries stays put, which keeps it reversible
SINGULAR = 1e-10


def update_correlation(
    correlation: FloatArray, values: FloatArray, sd: FloatArray, eta: float, rng: np.random.Generator
) -> FloatArray:
    """One MCMC sweep of correlation[chain, ·, ·], given normal values[unit, parameter, chain] with these SDs."""
    n_chains, size, _ = correlation.shape
    updated = correlation.copy()
    uniform = rng.random((n_chains, size, size - 1, 1 + SLICE_TRIES))
    _sweep(updated, np.ascontiguousarray(values, float), np.ascontiguousarray(sd, float), eta, uniform)
    return updated


@allocating
def _sweep(correlation: FloatArray, values: FloatArray, sd: FloatArray, eta: float, uniform: FloatArray) -> None:
    """Redraw each parameter's row of R given the other rows, from the scatter matrix S of the standardised values.

    With L L' the other rows' block and the row written as L w, the parameter is w·e + √(1 − |w|²) × noise, where e
    is the others whitened by L. Moves along w's axes stay long where two of the others are strongly correlated.
    """
    n_units, size, n_chains = values.shape
    last = size - 1
    scatter = np.zeros((size, size, n_chains))
    for unit in range(n_units):
        for i in range(size):
            for j in range(i + 1):
                for chain in range(n_chains):
                    scatter[i, j, chain] += values[unit, i, chain] * values[unit, j, chain]
    root, white = np.zeros((size, size)), np.zeros((size, size))
    for chain in range(n_chains):
        for own in range(size):
            # In the order own + 1, own + 2, ..., own, the last row of the Cholesky factor is w.
            for i in range(size):
                row = (own + 1 + i) % size
                for j in range(i + 1):
                    column = (own + 1 + j) % size
                    total = correlation[chain, row, column]
                    for k in range(j):
                        total -= root[i, k] * root[j, k]
                    root[i, j] = math.sqrt(max(total, SINGULAR**2)) if i == j else total / root[j, j]
                    product = scatter[max(row, column), min(row, column), chain]
                    white[i, j] = white[j, i] = product / (sd[row, chain] * sd[column, chain])
            _whiten(white, root)
            _whiten(white.T, root)
            for axis in range(last):
                _slice(root, white, axis, eta - 1 - n_units / 2, uniform[chain, own, axis])
            for i in range(last):
                total = 0.0
                for k in range(i + 1):
                    total += root[i, k] * root[last, k]
                other = (own + 1 + i) % size
                correlation[chain, own, other] = correlation[chain, other, own] = total


@kernel
def _whiten(matrix: FloatArray, root: FloatArray) -> None:
    """Multiply all rows but the last by L⁻¹, in place."""
    for i in range(len(root) - 1):
        for j in range(len(root)):
            total = matrix[i, j]
            for k in range(i):
                total -= root[i, k] * matrix[k, j]
            matrix[i, j] = total / root[i, i]


@kernel
def _slice(root: FloatArray, white: FloatArray, axis: int, power: float, uniform: FloatArray) -> None:
    """Slice-sample x = w[axis] from v^power · exp(−SS / 2v), where v = 1 − |w|² and SS = Σ (parameter − w·e)²."""
    last = len(root) - 1
    room, constant, linear, square = 1.0, white[last, last], white[last, axis], white[axis, axis]
    for i in range(last):
        if i != axis:
            room -= root[last, i] ** 2
            linear -= root[last, i] * white[i, axis]
            constant -= 2 * root[last, i] * white[last, i]
            for j in range(last):
                if j != axis:
                    constant += root[last, i] * root[last, j] * white[i, j]
    current = x = root[last, axis]
    high = math.sqrt(max(room, 0.0))
    low, level = -high, 0.0
    for attempt in range(len(uniform)):
        if attempt:
            x = low + uniform[attempt] * (high - low)
        variance = room - x * x
        squares, floored = constant + x * (x * square - 2 * linear), max(variance, SINGULAR)
        density = power * math.log(floored) - squares / (2 * floored)
        if not attempt:  # the current point sets the slice's level
            level = density + math.log(uniform[0])
        elif density > level and variance > SINGULAR:
            root[last, axis] = x
            return
        elif x < current:
            low = x
        else:
            high = x


def draw_correlation(stated: FloatArray, eta: float, rng: np.random.Generator) -> FloatArray | None:
    """A draw from the prior, given those entries of the symmetric matrix `stated` that are not NaN, if there is one."""
    size, free = len(stated), np.isnan(stated)
    if free.sum() == size * (size - 1):
        # The correlations of a Wishart matrix with 2 eta + size − 1 degrees of freedom, by Bartlett's decomposition.
        diagonal = np.sqrt(rng.chisquare(2 * eta + size - 1 - np.arange(size)))
        root = np.tril(rng.normal(size=(size, size)), -1) + np.diag(diagonal)
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        return np.where(free, root @ root.T, stated)
    if (matrix := _completed(stated)) is None:
        return None
    for i, j in np.tile(np.argwhere(np.tril(free)), (100, 1)):
        # Given the rest, an entry is Beta(eta, eta) on the interval that keeps the matrix positive definite.
        inverse = np.linalg.inv(matrix)
        reach = np.sqrt(inverse[i, i] * inverse[j, j])
        low, high = -1 / (reach + inverse[i, j]), 1 / (reach - inverse[i, j])
        matrix[i, j] = matrix[j, i] = matrix[i, j] + low + (high - low) * rng.beta(eta, eta)
    return matrix


def _completed(stated: FloatArray) -> FloatArray | None:
    """A positive definite matrix with the stated entries, by alternating projections."""
    matrix = np.nan_to_num(stated)
    for step in range(2000):
        eigenvalues, vectors = np.linalg.eigh(matrix)
        if eigenvalues[0] > SINGULAR:
            return matrix
        lifted = (vectors * np.maximum(eigenvalues, 0.1 / (1 + step))) @ vectors.T
        matrix = np.where(np.isnan(stated), (lifted + lifted.T) / 2, stated)
    return None
