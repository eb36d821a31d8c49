"""G′ = −(sg + k21 + X) G + k12 H + sg Gb and H′ = k21 G − k12 H, by three-stage Radau IIA with X exact.

The method is stable at any rate. With W the inverse of its matrix over h, w = W·1 and R = (W + k12)⁻¹, the stage
values of H are R (w H(0) + k21 g). That leaves three equations for those of G:

    (W + sg + k21 − k12 k21 R + diag X) g = w G(0) + k12 R w H(0) + sg Gb

The last stage is the step's end. Only diag X changes between steps of one length.
"""

from typing import TypeAlias

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import inlined, inner
from hierx.core.numerics.lanes import Lanes, full, load, store, where
from hierx.plugins.glucose.action import action, capped, store_weights
from hierx.plugins.glucose.schedule import INJECTION, STEP_ENDS, Steps

Triple: TypeAlias = tuple[Lanes, Lanes, Lanes]
NODES = (0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1.0)
# W·h differentiates, at the nodes, the cubic that is zero at the step's start.
_POWERS = np.array(NODES)[:, None] ** np.arange(3)
DERIVATIVE = _POWERS * np.arange(1, 4) @ np.linalg.inv(_POWERS * np.array(NODES)[:, None])
ROW_SUMS = tuple(DERIVATIVE.sum(axis=1).tolist())
# After a stage's weights for X come its rows of the fixed matrix and of R, and its element of R w.
MATRIX, RESOLVENT, CARRIED, N_WEIGHTS = 5, 8, 11, 12


@inner
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inner
def _dot(a: Triple, b: Triple) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inner
def _row(weights: FloatArray, slot: int, first: int) -> Triple:
    return load(weights, (slot, first)), load(weights, (slot, first + 1)), load(weights, (slot, first + 2))


@inner
def _store_matrices(weights: FloatArray, slot: int, h: float, sg: Lanes, k21: Lanes, k12: Lanes) -> None:
    for i in range(3):
        for j in range(3):
            store(weights, (slot + i, MATRIX + j), DERIVATIVE[i, j] / h + k12 * (1.0 if i == j else 0.0))
    rows = _row(weights, slot, MATRIX), _row(weights, slot + 1, MATRIX), _row(weights, slot + 2, MATRIX)
    columns = _cross(rows[1], rows[2]), _cross(rows[2], rows[0]), _cross(rows[0], rows[1])
    inverse = 1.0 / _dot(rows[0], columns[0])
    for i in range(3):
        carried = full(0.0)
        for j in range(3):
            element = columns[j][i] * inverse
            carried += element * (ROW_SUMS[j] / h)
            diagonal = (sg + k21) * (1.0 if i == j else 0.0)
            store(weights, (slot + i, MATRIX + j), DERIVATIVE[i, j] / h + diagonal - k12 * k21 * element)
            store(weights, (slot + i, RESOLVENT + j), element)
        store(weights, (slot + i, CARRIED), carried)


@inlined
def fill_path(
    steps: Steps,
    basal: float,
    si: Lanes,
    sg: Lanes,
    p2: Lanes,
    k21: Lanes,
    k12: Lanes,
    weights: FloatArray,
    path: FloatArray,
) -> None:
    lengths, length_index, insulin = steps
    for index in range(lengths.size):
        for node in range(3):
            store_weights(weights, 3 * index + node, si, p2, lengths[index] * NODES[node])
        _store_matrices(weights, 3 * index, lengths[index], sg, k21, k12)
    glucose, x, supply = load(path, INJECTION), full(0.0), sg * basal
    back = k21 * basal  # k12 H, the flow back from the slow pool, stays finite as k12 → 0
    for step in range(length_index.size):
        slot, rate = 3 * length_index[step], 1 / lengths[length_index[step]]
        level, slope = insulin[step, 0], insulin[step, 1]
        a, b, c = _row(weights, slot, MATRIX), _row(weights, slot + 1, MATRIX), _row(weights, slot + 2, MATRIX)
        a = a[0] + action(weights, slot, x, level, slope), a[1], a[2]
        b = b[0], b[1] + action(weights, slot + 1, x, level, slope), b[2]
        x = action(weights, slot + 2, x, level, slope)
        c = c[0], c[1], c[2] + x
        bc, ca, ab = _cross(b, c), _cross(c, a), _cross(a, b)
        inverse = 1.0 / _dot(a, bc)
        known = (
            ROW_SUMS[0] * rate * glucose + load(weights, (slot, CARRIED)) * back + supply,
            ROW_SUMS[1] * rate * glucose + load(weights, (slot + 1, CARRIED)) * back + supply,
            ROW_SUMS[2] * rate * glucose + load(weights, (slot + 2, CARRIED)) * back + supply,
        )
        stages = (
            _dot((bc[0], ca[0], ab[0]), known) * inverse,
            _dot((bc[1], ca[1], ab[1]), known) * inverse,
            _dot((bc[2], ca[2], ab[2]), known) * inverse,
        )
        back *= load(weights, (slot + 2, CARRIED))
        back += k12 * k21 * _dot(_row(weights, slot + 2, RESOLVENT), stages)
        # The determinant changes sign when glucose grows faster than a step can follow.
        glucose = where(inverse > 0.0, stages[2], np.nan)
        store(path, STEP_ENDS + step, capped(glucose))
