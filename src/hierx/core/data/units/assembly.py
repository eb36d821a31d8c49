"""Cut a table's arrays into units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from hierx.core.contracts.unit import Signal, Unit
from hierx.core.data.tables.keys import Groups
from hierx.core.data.tables.table import Table
from hierx.core.data.units.samples import Samples
from hierx.core.data.units.timeline import Timeline
from hierx.core.messages import InputError
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray

MAX_UNIT_DOSES = 50_000_000  # summed over units, which may share a dosing history


@dataclass(frozen=True, eq=False)
class Parts:
    """All that was read about the units."""

    table: Table
    units: Groups
    rows: IntArray  # the samples' rows, unit by unit
    times: FloatArray  # by row
    samples: Samples
    inputs: Mapping[str, FloatArray]  # by row
    constants: Mapping[str, FloatArray]  # by unit
    history: IntArray  # by unit
    timeline: Timeline


def assemble(parts: Parts, kept: BoolArray) -> Iterator[tuple[int, Unit]]:
    """Each kept unit, with its index among all."""
    table, rows, samples, timeline = parts.table, parts.rows, parts.samples, parts.timeline
    bounds = np.searchsorted(parts.units.of_row[rows], np.arange(kept.size + 1))
    indices = np.flatnonzero(kept)
    first = timeline.first[parts.history[indices]]
    stop = np.maximum(timeline.stop[parts.history[indices]], timeline.before[bounds[indices + 1] - 1])
    if (total := int((stop - first).sum())) > MAX_UNIT_DOSES:
        raise InputError(
            f"{table.name}: the units' dosing histories hold {total:,} doses in all, over the limit of "
            f"{MAX_UNIT_DOSES:,}. Replace long regular dosing with SS = 1, or use fewer occasions."
        )
    signals = {role: _signals(values, parts.units, parts.times) for role, values in parts.inputs.items()}
    earlier = _earlier_occasions(parts, indices, first, stop)
    for index, low, high in zip(indices.tolist(), first.tolist(), stop.tolist(), strict=True):
        span = slice(bounds[index], bounds[index + 1])
        own = rows[span]
        unit = Unit(
            key=parts.units.keys[index],
            times=parts.times[own],
            values=samples.values[own],
            endpoints=samples.endpoints[own],
            lower=samples.lower[own],
            upper=samples.upper[own],
            doses=tuple(timeline.doses[low:high]),
            doses_before=timeline.before[span] - low,
            columns={role: values[own] for role, values in samples.columns.items()},
            constants={role: float(values[index]) for role, values in parts.constants.items()},
            inputs={role: each[index] for role, each in signals.items()},
            follows=earlier.get(index),
            source=table.files[own[0]],
            rows=table.rows[own],
        )
        yield index, unit


def _earlier_occasions(
    parts: Parts, indices: IntArray, first: IntArray, stop: IntArray
) -> dict[int, tuple[tuple[str, ...], float]]:
    """`Unit.follows`. Units that share one dose history each solve all of it with their own parameters."""
    history, doses, found = parts.history[indices], parts.timeline.doses, {}
    starts, dosed = parts.timeline.starts[history], np.flatnonzero(stop > first)
    alone = np.bincount(history)[history] == 1
    for earlier, later in pairwise(dosed[np.lexsort((starts[dosed], first[dosed]))].tolist()):
        if first[earlier] == first[later] and alone[earlier] and alone[later]:
            own = doses[first[later] : stop[later]]
            if own[0].time < starts[later] and all(one.time <= other.time for one, other in pairwise(own)):
                found[int(indices[later])] = parts.units.keys[indices[earlier]], float(starts[later])
    return found


def read_only(unit: Unit) -> Unit:
    inputs = (array for signal in unit.inputs.values() for array in signal)
    for array in (*vars(unit).values(), *unit.columns.values(), *inputs):
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return unit


def _signals(values: FloatArray, units: Groups, times: FloatArray) -> list[Signal]:
    """Each unit's measured input. Replicates at one time are averaged."""
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.argsort(values[rows], kind="stable")]
    means = pd.Series(values[rows]).groupby([units.of_row[rows], times[rows]]).mean()
    unit, time, value = (np.array(each) for each in (*map(means.index.get_level_values, (0, 1)), means))
    ends = np.searchsorted(unit, np.arange(1, len(units.keys)))
    return [Signal(*own) for own in zip(np.split(time, ends), np.split(value, ends), strict=True)]
