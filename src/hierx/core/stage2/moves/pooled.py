"""Move units among their stored draws, where the likelihood cancels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierx.core.model.prior_table import PriorTable, table_density
from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.numerics.compiler import allocating, inlined, kernel
from hierx.core.numerics.lanes import WIDTH, Lanes, exp, full, load, log, maximum, prefetch, store, uniform, where
from hierx.core.stage1.pool import Pool
from hierx.core.stage2.state import MEAN, OFFSET, ROOT_PRECISION, State, Z, half_distance


class Packed(NamedTuple):
    """Every pooled unit's draws, with each chain's own blocks in its lane.

    A row is a log weight, likelihood × nuisance prior / the density drawn from, then z less the unit's centre.
    Row i is unit i's current draw. Its candidates are rows starts[i] to starts[i + 1].
    """

    rows: FloatArray  # [row, 1 + parameter, chain], in single precision
    starts: IntArray
    centres: FloatArray  # [unit, parameter]
    log_offsets: FloatArray  # [unit]: Σ exp(log weight + this) × population density estimates a chain's likelihood
    scratch: FloatArray  # [3, parameter, chain]


def pack(pools: Sequence[list[Pool]], table: PriorTable, replaced: IntArray) -> Packed:
    """`replaced` lists the parameters whose stage-1 prior gives way to the population."""
    n_units, n_params = len(pools), table.scales.size
    lengths = np.zeros(n_units, dtype=np.int64)
    for unit, parts in enumerate(pools):
        lengths[unit] = sum(part.lengths.reshape(-1, WIDTH).sum(axis=0) for part in parts).max()  # type: ignore[union-attr]
    starts = np.cumsum([n_units, *lengths])
    rows = np.zeros((starts[-1], 1 + n_params, WIDTH), dtype=np.float32)
    rows[:, 0] = -np.inf
    centres, log_offsets = np.zeros((n_units, n_params)), np.zeros(n_units)
    for unit, parts in enumerate(pools):
        base, cursor = parts[0], np.full(WIDTH, starts[unit])
        centres[unit] = base.centre
        log_offsets[unit] = base.log_weight_offset - np.log(sum(part.sizes.sum() for part in parts) / WIDTH)
        for part in parts:
            log_weight = part.relative_log_weight + np.float32(part.log_weight_offset - base.log_weight_offset)
            _deal(part.deviations, part.centre, log_weight, part.lengths, table, replaced, base.centre, cursor, rows)
    return Packed(rows, starts, centres, log_offsets, lanes.empty(3, n_params, WIDTH))


@kernel
def _deal(
    deviations: FloatArray,
    centre: FloatArray,
    log_weight: FloatArray,
    lengths: IntArray,
    table: PriorTable,
    replaced: IntArray,
    new_centre: FloatArray,
    cursor: IntArray,
    rows: FloatArray,
) -> None:
    _, limits, cells = table
    draw = 0
    for block in range(lengths.size):
        chain = block % WIDTH
        for _ in range(lengths[block]):
            value = float(log_weight[draw])
            for parameter in replaced:
                # Rounding to single precision can push a draw just past its bound.
                z = min(
                    max(centre[parameter] + deviations[parameter, draw], limits[parameter, 0]), limits[parameter, 1]
                )
                value -= table_density(limits, cells, parameter, z)
            rows[cursor[chain], 0, chain] = value
            for parameter in range(centre.size):
                rows[cursor[chain], 1 + parameter, chain] = deviations[parameter, draw] + (
                    centre[parameter] - new_centre[parameter]
                )
            cursor[chain] += 1
            draw += 1


@inlined
def _aim(packed: Packed, state: State, unit: int) -> None:
    """Put the unit's population mean, in the pool's coordinates, and its inverse SD into the scratch space."""
    units = state.units
    for parameter in range(units.shape[2]):
        mean = load(units, (MEAN, unit, parameter)) + load(units, (OFFSET, unit, parameter))
        store(packed.scratch, (0, parameter), mean - packed.centres[unit, parameter])
        store(
            packed.scratch,
            (1, parameter),
            load(units, (ROOT_PRECISION, unit, parameter)) * load(state.inverse_sd, parameter),
        )


@inlined
def _score(rows: FloatArray, scratch: FloatArray, whitener: FloatArray, residuals: FloatArray, row: int) -> Lanes:
    """log w: a row's log weight plus its log population density, less the normalising constant."""
    for parameter in range(residuals.shape[0]):
        store(
            residuals,
            parameter,
            (load(rows, (row, 1 + parameter)) - load(scratch, (0, parameter))) * load(scratch, (1, parameter)),
        )
    return load(rows, (row, 0)) - half_distance(whitener, residuals)


@allocating
def move_pooled(packed: Packed, state: State, n_proposals: int) -> None:
    """Propose stored draws uniformly, and accept each with probability min(1, w′ / w). A NaN ratio rejects."""
    rows, starts, scratch, whitener, stream = packed.rows, packed.starts, packed.scratch, state.whitener, state.stream
    residuals, units = scratch[2], state.units
    picks = np.empty(n_proposals + WIDTH)
    for unit in range(state.present.size):
        if not state.present[unit]:
            continue
        _aim(packed, state, unit)
        for proposal in range(0, n_proposals, WIDTH):
            store(picks, proposal, starts[unit] + uniform(stream) * (starts[unit + 1] - starts[unit] - 1e-6))
        for proposal in range(n_proposals):
            for column in range(0, rows.shape[1] + 1, 2):
                prefetch(rows, (int(picks[proposal]), column))
        held, score = full(unit), _score(rows, scratch, whitener, residuals, unit)
        for proposal in range(n_proposals):
            row = int(picks[proposal])
            proposed = _score(rows, scratch, whitener, residuals, row)
            accepted = proposed - log(uniform(stream)) > score
            held, score = where(accepted, row, held), where(accepted, proposed, score)
        store(picks, 0, held)
        for chain in range(WIDTH):
            row = int(picks[chain])
            if row != unit:
                rows[unit, 0, chain] = rows[row, 0, chain]
                for parameter in range(residuals.shape[0]):
                    rows[unit, 1 + parameter, chain] = rows[row, 1 + parameter, chain]
        for parameter in range(residuals.shape[0]):
            store(units, (Z, unit, parameter), load(rows, (unit, 1 + parameter)) + packed.centres[unit, parameter])


@allocating
def weigh(packed: Packed, state: State, shares: FloatArray, log_totals: FloatArray) -> None:
    """Add each stored draw's share of its chain's weight to shares[row].

    log_totals[unit] receives log Σ w, less the log population density of the unit's current draw.
    """
    rows, starts, scratch, whitener = packed.rows, packed.starts, packed.scratch, state.whitener
    residuals, scores = scratch[2], np.empty((np.max(starts[1:] - starts[:-1]), WIDTH))
    for unit in range(state.present.size):
        _aim(packed, state, unit)
        first, length = starts[unit], starts[unit + 1] - starts[unit]
        top, mass = full(-1e300), full(0.0)
        for draw in range(length):
            score = _score(rows, scratch, whitener, residuals, first + draw)
            store(scores, draw, score)
            top = maximum(top, score)
        for draw in range(length):
            weight = exp(load(scores, draw) - top)
            store(scores, draw, weight)
            mass += weight
        own_density = _score(rows, scratch, whitener, residuals, unit) - load(rows, (unit, 0))
        store(log_totals, unit, top + log(mass) - own_density)
        mass = 1.0 / mass
        for draw in range(length):
            store(shares, first + draw, load(shares, first + draw) + load(scores, draw) * mass)
