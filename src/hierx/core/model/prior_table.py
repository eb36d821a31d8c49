"""Priors on the z scale, as tables that kernels can read."""

from typing import NamedTuple

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray, Integer
from hierx.core.numerics.compiler import inlined, kernel
from hierx.core.numerics.lanes import WIDTH, exp, full, load, maximum, minimum, store, where

CELLS = 2048  # a power of two, for the search
LOW, HIGH, SPANS_ALL = range(3)  # the columns of PriorTable.limits
START, INVERSE_WIDTH, CONSTANT, LINEAR, SQUARE = range(5)  # the rows of PriorTable.cells


class PriorTable(NamedTuple):
    """Log prior densities of z, Jacobian included, as one quadratic for each cell of an uneven grid.

    The end cells extend outwards. Where the first cell `SPANS_ALL`, as for most priors, no other is looked at.
    """

    scales: IntArray
    limits: FloatArray  # [parameter, 3]
    cells: FloatArray  # [parameter, 5, cell]


@inlined
def table_density(limits: FloatArray, cells: FloatArray, parameter: Integer, z: float) -> float:
    """One log prior density from a PriorTable."""
    if not limits[parameter, LOW] <= z <= limits[parameter, HIGH]:
        return -np.inf
    cell, step = np.uint64(0), np.uint64(0 if limits[parameter, SPANS_ALL] else CELLS // 2)
    while step:
        cell += step * np.uint64(cells[parameter, START, cell + step] <= z)
        step >>= np.uint64(1)
    x = (z - cells[parameter, START, cell]) * cells[parameter, INVERSE_WIDTH, cell]
    return cells[parameter, CONSTANT, cell] + x * (cells[parameter, LINEAR, cell] + x * cells[parameter, SQUARE, cell])


@kernel
def decode(
    table: PriorTable, z: FloatArray, prior_weights: FloatArray, theta: FloatArray, log_prior: FloatArray
) -> None:
    scales, limits, cells = table
    for unit in range(z.shape[0]):
        for row in range(0, z.shape[2], WIDTH):
            summed, barrier = full(0.0), full(0.0)
            for parameter in range(z.shape[1]):
                value = load(z, (unit, parameter, row))
                barrier = where(
                    (value >= limits[parameter, LOW]) & (value <= limits[parameter, HIGH]), barrier, -np.inf
                )
                if limits[parameter, SPANS_ALL] and prior_weights[parameter] > 0:
                    x = (value - cells[parameter, START, 0]) * cells[parameter, INVERSE_WIDTH, 0]
                    curve = x * (cells[parameter, LINEAR, 0] + x * cells[parameter, SQUARE, 0])
                    summed += prior_weights[parameter] * (cells[parameter, CONSTANT, 0] + curve)
                # A solver could take very long on values that the prior rules out.
                value = minimum(maximum(value, limits[parameter, LOW]), limits[parameter, HIGH])
                if scales[parameter] == 1:
                    value = exp(value)
                elif scales[parameter] == 2:
                    value = 1.0 / (1.0 + exp(-value))
                store(theta, (unit, parameter, row), value)
            store(log_prior, (unit, row), where((barrier == 0.0) & (summed < np.inf), summed, -np.inf))
    for parameter in range(z.shape[1]):
        if prior_weights[parameter] > 0 and not limits[parameter, SPANS_ALL]:
            for unit in range(z.shape[0]):
                for row in range(z.shape[2]):
                    if log_prior[unit, row] > -np.inf:
                        log_prior[unit, row] += prior_weights[parameter] * table_density(
                            limits, cells, parameter, z[unit, parameter, row]
                        )
