"""Multivariate t and normal draws whose precision may differ from lane to lane. Matrices are [row, column, lane]."""

import math

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import inlined
from hierx.core.numerics.lanes import Lanes, Stream, full, load, log, sqrt, store, uniform

FREEDOM = 6  # even, so that χ² is a sum of exponentials and a mixture's density needs no logarithm for each component


def peak_density(size: int) -> float:
    """A standard t's density at its centre."""
    return float(math.gamma((FREEDOM + size) / 2) / math.gamma(FREEDOM / 2) / (FREEDOM * math.pi) ** (size / 2))


@inlined
def freedom_for(size: int) -> int:
    """Degrees of freedom that make size + freedom even."""
    return FREEDOM + size % 2


@inlined
def chi_square(freedom: int, stream: Stream) -> Lanes:
    """For even degrees of freedom."""
    product = full(1.0)
    for _ in range(freedom // 2):
        product *= uniform(stream)
    return -2.0 * log(product)


@inlined
def factorise(matrix: FloatArray) -> None:
    """Replace a precision's lower triangle by its Cholesky factor L, with the diagonal inverted."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            value = load(matrix, (i, j))
            for k in range(j):
                value -= load(matrix, (i, k)) * load(matrix, (j, k))
            store(matrix, (i, j), 1.0 / sqrt(value) if i == j else value * load(matrix, (j, j)))


@inlined
def solve_lower(factor: FloatArray, vector: FloatArray) -> Lanes:
    """Replace the vector by L⁻¹ vector, and return its squared length."""
    length = full(0.0)
    for i in range(len(factor)):
        value = load(vector, i)
        for k in range(i):
            value -= load(factor, (i, k)) * load(vector, k)
        value *= load(factor, (i, i))
        store(vector, i, value)
        length += value * value
    return length


@inlined
def solve_upper(factor: FloatArray, vector: FloatArray) -> None:
    """Replace the vector by L′⁻¹ vector."""
    for i in range(len(factor) - 1, -1, -1):
        value = load(vector, i)
        for k in range(i + 1, len(factor)):
            value -= load(factor, (k, i)) * load(vector, k)
        store(vector, i, value * load(factor, (i, i)))
