"""Samples and doses in one order of events, with ADDL expanded."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hierx.core.contracts.unit import Dose
from hierx.core.data.tables.keys import Groups
from hierx.core.data.tables.table import Table
from hierx.core.data.units.doses import DoseRows
from hierx.core.data.units.occasions import Span, link_occasions
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray

TIME_DECIMALS = 9  # an implied dose at 0.7 + 0.1 ties with a sample at 0.8


@dataclass(frozen=True, eq=False)
class Timeline:
    """Every dose of the study. Those on one clock are consecutive."""

    doses: list[Dose]
    first: IntArray  # for each history, where its clock's doses start
    stop: IntArray  # for each history, just past its own last dose
    before: IntArray  # for each sample, just past the last dose before it
    starts: FloatArray  # for each history, the time of its first record


def check_time_order(table: Table, units: Groups, times: FloatArray, used: BoolArray, reset: BoolArray) -> None:
    """In an event table, only a reset may turn a unit's clock back."""
    rows = np.flatnonzero(used)
    rows = rows[np.argsort(units.of_row[rows], kind="stable")]
    back, returns = np.zeros((2, len(table)), dtype=bool)
    back[rows[1:]] = (np.diff(times[rows]) < 0) & (np.diff(units.of_row[rows]) == 0)
    returns[rows[1:]] = np.diff(np.cumsum(used)[rows]) > 1
    problem = (
        "so the clock restarts in a later block of this unit's rows, which may be the same person or another. For the "
        "same person, add an occasion column to data.unit. For another, give them their own ID."
    )
    table.refuse(back & returns, problem, table.role("time"))
    problem = (
        "earlier than this unit's row before it. If the clock restarts, add an occasion column to data.unit, or mark "
        "the row with EVID 3 or 4. If this is another person, give them their own ID. Otherwise put the rows in order."
    )
    table.refuse(back & ~reset, problem, table.role("time"))


def build_timeline(
    table: Table,
    histories: Groups,
    rows: DoseRows,
    sample_history: IntArray,
    sample_times: FloatArray,
    sample_positions: IntArray | None,
) -> Timeline:
    """A history is the doses under one key of `table`. Samples have positions only if they are in that table too."""
    n_samples = sample_times.size
    history = np.concatenate([sample_history, histories.of_row[rows.position]])
    time = np.concatenate([sample_times, rows.time])
    row = np.concatenate([np.full(n_samples, -1), np.arange(rows.time.size)])  # into `rows`; −1 for a sample
    replaces = ((rows.steady_state_interval > 0) | (rows.steady_rate > 0)) & ~rows.superposed
    if sample_positions is None:
        content: tuple[np.ndarray, ...] = (
            rows.interval,
            rows.additional,
            rows.modelled,
            rows.by_rate,
            rows.steady_rate,
        )
        content += (rows.compartment.astype(str), rows.duration, rows.amount)
        rank = np.argsort(np.lexsort((*content, ~replaces, ~rows.reset)))
        order = np.lexsort((np.concatenate([np.full(n_samples, -1), rank]), time, history))
    else:
        order = np.lexsort((np.concatenate([2 * sample_positions, 2 * rows.position + 1]), history))
    reset = np.append(rows.reset, False)[row]
    spans = _spans(len(histories.keys), history[order], time[order], row[order] >= 0, reset[order])
    clocks, places = link_occasions(table, histories, spans)
    order = order[np.lexsort((places[history[order]], clocks[history[order]]))]
    history, time, row, reset = history[order], time[order], row[order], reset[order]
    # Within an era the clock only runs forward.
    era = np.cumsum(reset | (np.diff(clocks[history], prepend=-1) != 0))

    counts = np.append(rows.additional, 0)[row]
    parent = np.repeat(np.arange(row.size), counts)
    nth = np.arange(parent.size) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    origin = np.concatenate([np.arange(row.size), parent])  # each event's record
    times = np.concatenate([time, time[parent] + nth * rows.interval[row[parent]]])
    rounded = np.round(times, TIME_DECIMALS)
    events = np.lexsort((rounded, era[origin]))  # stable, so an implied dose follows the records at its time
    implied, origin, times, rounded = events >= row.size, origin[events], times[events], rounded[events]
    latest_record = np.maximum.accumulate(np.where(implied, 0, np.arange(events.size)))
    times = np.where(rounded == rounded[latest_record], times[latest_record], times)

    # A reset, or a steady state that replaces what is there, cancels the additional doses that are still to come.
    is_steady = np.append(replaces, False)[row[origin]] & ~implied
    steady_count = np.cumsum(is_steady)
    place_of_record = np.empty(row.size, dtype=np.int64)
    place_of_record[origin[~implied]] = np.flatnonzero(~implied)
    cancelled = steady_count != steady_count[place_of_record[origin]]
    closing = np.flatnonzero(reset[1:] & (np.diff(clocks[history]) == 0))  # each last record before a reset
    reset_time, last_record = np.full((2, row.size + 1), np.inf)
    reset_time[era[closing]], last_record[era[closing]] = time[closing + 1], place_of_record[closing]
    cancelled |= implied & (times >= reset_time[era[origin]]) & (np.arange(events.size) > last_record[era[origin]])

    is_dose = (row[origin] >= 0) & ~cancelled
    source, own = row[origin[is_dose]], ~implied[is_dose]
    fields = (
        times[is_dose],
        rows.amount[source],
        rows.duration[source],
        rows.compartment[source],
        rows.reset[source] & own,
        rows.steady_state_interval[source] * own,
        rows.modelled[source],
        rows.by_rate[source],
        rows.steady_rate[source],
        rows.superposed[source] & own,
        ~own,
    )
    doses = list(map(Dose, *(field.tolist() for field in fields)))
    dose_history = history[origin[is_dose]]
    first = np.searchsorted(clocks[dose_history], clocks)
    stop = first.copy()
    np.maximum.at(stop, dose_history, np.arange(len(doses)) + 1)
    before = np.empty(row.size, dtype=np.int64)
    before[order] = np.cumsum(is_dose)[place_of_record]
    return Timeline(doses, first, stop, before[:n_samples], np.array([span.start for span in spans]))


def _spans(count: int, history: IntArray, time: FloatArray, is_dose: BoolArray, reset: BoolArray) -> list[Span]:
    """The records are in order within each history."""
    records = pd.DataFrame({"time": time, "dose_time": np.where(is_dose, time, np.nan), "reset": reset})
    dosed = records.groupby(history)["dose_time"].transform("first")
    records["under_way"] = records["time"].where(~is_dose & ~(time <= dosed))
    spans = records.groupby(history).agg(
        start=("time", "first"), end=("time", "last"), under_way=("under_way", "first"), reset=("reset", "first")
    )
    return [Span(*values, index) for index, *values in spans.reindex(range(count)).itertuples()]  # type: ignore[call-arg]
