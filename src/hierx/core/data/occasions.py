"""Whether a person's occasions share one running clock, so that earlier doses still count."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hierx.core.arrays import IntArray
from hierx.core.data.keys import Groups, Key, label
from hierx.core.data.roles import ALIASES, PERSON_NAMES, plain_name
from hierx.core.data.settings import DataSettings
from hierx.core.data.table import Table, counted
from hierx.core.exceptions import InputError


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
    running = restarting = 0
    for own in people.values():
        by_time = sorted(own)
        if settings.clock == "running" or all(_follows(*pair) for pair in pairwise(by_time)):
            places[[span.history for span in by_time]] = [span.history for span in own]
            own = by_time
        for earlier, later in pairwise(own):
            if (
                settings.clock == "auto"
                and earlier.under_way < later.start < earlier.end
                and not later.opens_with_reset
            ):
                first, second = (label(histories.keys[span.history]) for span in (earlier, later))
                raise InputError(
                    f"{table.name}: {second!r} starts at time {later.start:g}, in the middle of {first!r}, so it is "
                    'unclear whether they share a clock. Under [data], set clock = "running" or clock = "restarts".'
                )
            linked = settings.clock == "running" or (settings.clock == "auto" and _follows(earlier, later))
            if linked:
                clocks[later.history] = clocks[earlier.history]
            running, restarting = running + linked, restarting + (not linked)
    if running:
        note = f"The clock runs on into {counted(running, 'later occasion')}, so earlier doses still count there."
        table.remarks.notes.append(note)
    if restarting:
        note = f"The clock restarts on {counted(restarting, 'later occasion')}, so earlier doses do not count there."
        table.remarks.notes.append(note)
    return clocks, places


def _follows(earlier: Span, later: Span) -> bool:
    return later.start >= earlier.end and later.start > earlier.start
