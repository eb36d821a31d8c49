"""Priors on the z scale, as tables that kernels can read."""

from typing import NamedTuple

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray, Integer
from hierx.core.numerics.compiler import inlined, kernel
from hierx.core.numerics.lanes import WIDTH, exp, full, load, maximum, minimum, store, where

CELLS = 4096
LOW, HIGH, START, CELLS_PER_UNIT, SPANS_ALL = range(5)  # the columns of PriorTable.limits


class PriorTable(NamedTuple):
    """Log prior densities of z, Jacobian included, as one quadratic for each cell of a fine grid.

    The end cells extend outwards. That is exact for normal, log-normal, uniform and log-uniform priors on their
    usual scales; for smooth others the error is below 10⁻⁶.
    """

    scales: IntArray
    limits: FloatArray  # [parameter, 5]
    cells: FloatArray  # [parameter, cell, power]


@inlined
def table_density(limits: FloatArray, cells: FloatArray, parameter: Integer, z: float) -> float:
    """One log prior density from a PriorTable."""
    if not limits[parameter, LOW] <= z <= limits[parameter, HIGH]:
        return -np.inf
    position = (z - limits[parameter, START]) * limits[parameter, CELLS_PER_UNIT]
    cell = 0 if limits[parameter, SPANS_ALL] else int(min(max(position, 0.0), CELLS - 1.0))
    offset = position if limits[parameter, SPANS_ALL] else position - cell - 0.5
    return cells[parameter, cell, 0] + offset * (cells[parameter, cell, 1] + offset * cells[parameter, cell, 2])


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
                    offset = (value - limits[parameter, START]) * limits[parameter, CELLS_PER_UNIT]
                    curve = cells[parameter, 0, 0] + offset * (cells[parameter, 0, 1] + offset * cells[parameter, 0, 2])
                    summed += prior_weights[parameter] * curve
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
