"""Cut a person's passages where the parameters change. Each piece continues from the state that the last one left."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from hierx.core.contracts.unit import Course, Unit
from hierx.plugins.kinetics.schedule import CONTINUED, CYCLE, NO_SAMPLE, STATED_DURATION, Dosing, Event, Passage

PENDING = 4  # doses of unknown timing that may still be on their way in when a segment begins
Stretch = tuple[list[Passage], int]  # what one set of parameters governs: passages, and a number of samples


def whole(dosing: Dosing, units: Sequence[Unit]) -> Iterator[Stretch]:
    first_sample = 0
    for unit in units:
        yield list(dosing.passages(unit, first_sample)), len(unit)
        first_sample += len(unit)


def segmented(dosing: Dosing, courses: Sequence[Course]) -> Iterator[Stretch]:
    of_sample: list[int] = []
    for course in courses:
        starts, first_sample = course.starts.tolist(), len(of_sample)
        of_sample += course.segments.tolist()
        pieces: list[list[Passage]] = [[] for _ in starts]
        for passage in dosing.passages(course.unit, first_sample):
            first = bisect_right(starts, passage.start if passage.steady_at is None else passage.steady_at) - 1
            if passage.origin == CYCLE:
                pieces[first].append(passage)
                continue
            if passage.steady_at is None:  # a sample that ties with the change may belong before it
                first = min([first, *(of_sample[each.sample] for each in passage.events if each.sample != NO_SAMPLE)])
            for segment, piece in _cut(passage, starts, first, of_sample):
                pieces[segment].append(piece)
        counts = [0] * len(starts)
        for segment in of_sample[first_sample:]:
            counts[segment] += 1
        yield from zip(pieces, counts, strict=True)


def _cut(passage: Passage, starts: list[float], first: int, of_sample: list[int]) -> Iterator[tuple[int, Passage]]:
    last = max(bisect_right(starts, passage.end) - 1, first)
    own: list[list[Event]] = [[] for _ in range(first, last + 1)]
    for event in passage.events:
        if event.sample != NO_SAMPLE:
            segment = of_sample[event.sample]
        else:
            segment = bisect_right(starts, event.given if event.amount else event.time) - 1
        floor = first if event.sample != NO_SAMPLE or passage.steady_at is not None else 0
        place = min(max(segment, first), last)
        own[place - first].append(event._replace(segments_back=max(place - max(segment, floor), 0)))
    carried: list[Event] = []
    for segment, events in enumerate(own, first):
        piece, events = passage, sorted([*carried, *events])
        if segment > first:
            piece = piece._replace(origin=CONTINUED, start=starts[segment], opens=starts[segment], lagged=False)
        if segment < last:
            end = starts[segment + 1]
            unknown = sorted({each.given for each in events if _is_open(each)})[:-PENDING]
            events = [
                each._replace(deadline=end) if _is_open(each) and each.given in unknown else each for each in events
            ]
            carried = [
                each._replace(segments_back=each.segments_back + 1)
                for each in events
                if each.deadline > end and each.amount and (_is_open(each) or each.given + each.duration > end)
            ]
            events = [*(each for each in events if each.time <= end), Event(end, math.inf)]
            piece = piece._replace(end=end, closes=end)
        yield segment, piece._replace(events=events)


def _is_open(event: Event) -> bool:
    """Whether parameters say when it happens."""
    return event.lagged or event.basis != STATED_DURATION
