"""Whether a person's occasions share one running clock, so that earlier doses still count."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from hierx.core.data.settings import DataSettings
from hierx.core.data.tables.keys import Groups, Key, label
from hierx.core.data.tables.roles import ALIASES, PERSON_NAMES, plain_name
from hierx.core.data.tables.table import Table
from hierx.core.messages import InputError, counted
from hierx.core.numerics.arrays import IntArray


class Span(NamedTuple):
    """The times of one occasion's records."""

    start: float
    end: float
    under_way: float  # the first sample after a dose: a clock that restarts does so before this
    opens_with_reset: bool
    history: int


def person_columns(settings: DataSettings) -> list[str]:
    """The unit columns that name a person. The others name the occasion."""
    names = [plain_name(column) for column in settings.unit]
    if (stated := settings.columns.get("occasion")) is not None:
        return [column for column in settings.unit if plain_name(column) != plain_name(stated)]
    occasion = [name in ("occasion", *ALIASES["occasion"]) for name in names]
    person = [place for place, name in enumerate(names) if name in PERSON_NAMES]
    last = person[-1] if person else len(names) - (1 if any(occasion) or len(names) == 1 else 2)
    return [column for place, column in enumerate(settings.unit) if place <= last and not occasion[place]]


def link_occasions(table: Table, histories: Groups, spans: Sequence[Span]) -> tuple[IntArray, IntArray]:
    """For each dosing history, the clock that it is on and its place in the order of all histories."""
    settings = table.settings
    columns = [column for column in person_columns(settings) if column in histories.columns]
    clocks, places = np.arange(len(histories.keys)), np.arange(len(histories.keys))
    if len(columns) == len(histories.columns):
        return clocks, places
    people: dict[Key, list[Span]] = {}
    for person, span in zip(histories.project(columns), spans, strict=True):
        if not np.isnan(span.start):
            people.setdefault(person, []).append(span)
    occasions = histories.project([column for column in histories.columns if column not in columns])
    running = 0
    for series in (each for own in people.values() for each in _series(own, occasions, 0, settings.clock)):
        places[[span.history for span in series]] = sorted(span.history for span in series)
        for earlier, later in pairwise(series):
            in_the_middle = earlier.under_way < later.start < earlier.end and not later.opens_with_reset
            if settings.clock == "auto" and in_the_middle:
                first, second = (label(histories.keys[span.history]) for span in (earlier, later))
                raise InputError(
                    f"{table.name}: {second!r} starts at time {later.start:g}, in the middle of {first!r}, so it is "
                    'unclear whether they share a clock. Under [data], set clock = "running" or clock = "restarts".'
                )
            if settings.clock == "running" or (settings.clock == "auto" and _follows(earlier, later)):
                clocks[later.history] = clocks[earlier.history]
                running += 1
    restarting = sum(len(own) - 1 for own in people.values()) - running
    if running:
        note = f"The clock runs on into {counted(running, 'later occasion')}, so earlier doses still count there."
        table.remarks.notes.append(note)
    if restarting:
        note = f"The clock restarts on {counted(restarting, 'later occasion')}, so earlier doses do not count there."
        table.remarks.notes.append(note)
    return clocks, places


def _series(own: list[Span], occasions: Sequence[Key], depth: int, clock: str) -> Iterator[list[Span]]:
    """One person's occasions, in ordered runs that may share a clock: meals within a visit, say, but not visits."""
    by_time = sorted(own)
    if clock == "running" or all(_follows(*pair) for pair in pairwise(by_time)):
        yield by_time
    elif depth + 1 < len(occasions[0]):
        for _, part in groupby(own, lambda span: occasions[span.history][depth]):
            yield from _series(list(part), occasions, depth + 1, clock)
    else:
        # Numbered occasions are in their natural order already. Names say nothing about order.
        yield own if all(occasions[span.history][depth][-1].isdigit() for span in own) else by_time


def _follows(earlier: Span, later: Span) -> bool:
    return later.start >= earlier.end and later.start > earlier.start
