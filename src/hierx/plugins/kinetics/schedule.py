"""The dosing engine: doses, samples and measured inputs become timed events, whatever solves the model.

A *channel* is a way into the system. Channel 0 is the route's own input, and the only one with a lag or a
bioavailability. A *passage* is a stretch of one clock: a reset begins a new one. A steady state is two: a cycle of
one dosing interval, whose fixed point the solver finds, and then a passage that continues from it. A superposed steady
state cuts the passage that is under way, is worked out apart up to the cut, and joins it there.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hierx.core.contracts.unit import Dose, Signal, Unit
from hierx.core.numerics.arrays import IntArray

FRESH, CYCLE, CONTINUED, JOINED = range(4)  # where a passage's first state comes from
STATED_DURATION, STATED_RATE, MODELLED_DURATION, MODELLED_RATE = range(4)  # what sets an infusion's length
NO_SAMPLE = -1
# At steady state, a modelled lag may span this many dosing intervals, and a modelled duration one more.
CARRIED = 2
MAX_STRETCH = 10  # at steady state, a bioavailability may make an infusion at a stated rate this many times as long
JUST_AFTER = 1e-9  # a delay that settles a tie, and is too short to show in a curve


class Event(NamedTuple):
    """A sample, or the start or end of a dose. As a tuple, it sorts in the order in which it happens."""

    time: float  # before any lag or modelled duration
    order: float  # settles ties
    sample: int = NO_SAMPLE
    channel: int = 0
    amount: float = 0.0
    given: float = 0.0  # when the dose starts
    duration: float = 0.0
    stops: bool = False
    lagged: bool = False
    basis: int = STATED_DURATION
    segments_back: int = 0  # to the one in which the dose was given, whose dosing parameters it keeps
    deadline: float = math.inf  # by which it must have entered, as later segments no longer list it


class Passage(NamedTuple):
    """Events before `start` or after `end` count as happening there."""

    origin: int
    start: float
    end: float
    events: list[Event]
    interval: float = 0.0  # between the doses of a steady state
    lagged: bool = False  # whether the start moves with the lag
    longest: float = math.inf  # in a cycle, the longest infusion for which it lists every earlier dose
    opens: float = -math.inf  # a bolus before this belongs to the other side of a cut,
    closes: float = math.inf  # and so does one at this time or later
    levels: Sequence[float] = ()  # the measured inputs at the start
    steady_at: float | None = None  # the time of the steady-state dose that it leads up to


@dataclass(frozen=True)
class Dosing:
    """How a model takes its doses."""

    channels: Mapping[str, int] = field(default_factory=dict)  # by compartment; any other label is channel 0
    inputs: Mapping[str, int] = field(default_factory=dict)  # the channel of each measured input
    lagged: bool = False
    scaled: bool = False  # channel 0 has a bioavailability
    zero_order: bool = False  # a bolus into channel 0 lasts for the modelled duration
    bolus_duration: float = 0.0
    start: float | None = None  # by default, the unit's first event

    def passages(self, unit: Unit, first_sample: int = 0) -> Iterator[Passage]:
        """The passages that hold a sample, or lead to one. Samples are numbered from `first_sample`."""
        doses = unit.doses
        restarts = [place for place, dose in enumerate(doses) if dose.reset or (dose.steady and not dose.superposed)]
        edges = [0, *restarts, len(doses)]
        epochs = np.searchsorted(restarts, doses_felt(unit))
        samples: list[list[Event]] = [[] for _ in edges[1:]]
        rows = zip(epochs.tolist(), unit.times.tolist(), unit.doses_before.tolist(), strict=True)
        for sample, (epoch, time, before) in enumerate(rows, first_sample):
            samples[epoch].append(Event(time, before - 0.5, sample))
        for epoch, (events, (first, last)) in enumerate(zip(samples, pairwise(edges), strict=True)):
            if not events:
                continue
            start, end = min(events).time, max(events).time
            cuts = []
            for place in range(first, last):
                start = min(start, doses[place].time)
                if doses[place].time <= end:
                    events += self._events(doses[place], place, self.lagged)
                    if doses[place].steady and (place > first or not epoch):
                        cuts.append(place)
            if epoch and doses[first].steady:
                cycle, passage = self._steady_state(doses[first], first, start < doses[first].time)
                yield cycle
                passage = passage._replace(end=end, events=passage.events + events)
            else:
                signals = {channel: unit.inputs[name] for name, channel in self.inputs.items()}
                if not epoch:
                    earliest = min([start, *(signal.times[0] for signal in signals.values())])
                    start = earliest if self.start is None else self.start
                for channel, signal in signals.items():
                    events += _ramps(signal, channel, start)
                levels = [np.interp(start, *signal) for signal in signals.values()]
                passage = Passage(FRESH, start, end, events, levels=levels)
            for place in cuts:
                time = doses[place].time
                cycle, apart = self._steady_state(doses[place], place, False)
                yield from (_cut(passage, time), cycle, _cut(apart, time))
                later = [event for event in passage.events if event.sample == NO_SAMPLE or event.time >= time]
                passage = Passage(JOINED, time, end, later + apart.events, opens=time)
            yield passage._replace(events=_until(end, passage.events))

    def basis(self, dose: Dose) -> int:
        """What sets a dose's length. A stated rate is a stated duration unless a bioavailability acts on it."""
        routed = not self.channels.get(dose.compartment)
        if dose.by_rate and dose.modelled:
            return MODELLED_RATE
        if dose.by_rate or dose.steady_rate:
            return STATED_RATE if self.scaled and routed else STATED_DURATION
        modelled = dose.modelled or (self.zero_order and routed and not dose.duration)
        return MODELLED_DURATION if modelled else STATED_DURATION

    def _events(self, dose: Dose, order: float, lagged: bool) -> list[Event]:
        if not dose.amount:
            return []
        channel, basis = self.channels.get(dose.compartment, 0), self.basis(dose)
        duration = 0.0 if basis >= MODELLED_DURATION else dose.duration or self.bolus_duration
        lagged, is_bolus = lagged and not channel, not duration and basis < MODELLED_DURATION
        given = dose.time + JUST_AFTER * (lagged and is_bolus and dose.implied)
        facts = (order, NO_SAMPLE, channel, dose.amount, given, duration)
        begins = Event(dose.time, *facts, False, lagged, basis)
        # An infusion of unknown length may end at any time, so no sample can be said to come before its end.
        ends = dose.time + duration * (basis == STATED_DURATION)
        return [begins] if is_bolus else [begins, Event(ends, *facts, True, lagged, basis)]

    def _steady_state(self, dose: Dose, place: int, sampled_early: bool) -> tuple[Passage, Passage]:
        """The cycle, and the passage from it up to the dose, in which doses that may not have arrived are spelt out.

        The cycle runs from one dose's arrival to the next. A constant infusion repeats over any interval.
        """
        if dose.steady_rate:
            begins, _ = self._events(dose._replace(time=0.0, amount=dose.steady_rate, duration=1.0), place, False)
            cycle = Passage(CYCLE, 0.0, 1.0, [begins, Event(1.0, math.inf)], 1.0, steady_at=dose.time)
            return cycle, Passage(CONTINUED, dose.time, dose.time, [], steady_at=dose.time)
        interval, lagged = dose.steady_state_interval, self.lagged and not self.channels.get(dose.compartment)
        basis = self.basis(dose)
        length = (dose.duration or self.bolus_duration) * (MAX_STRETCH if basis == STATED_RATE else 1)
        running = {MODELLED_DURATION: CARRIED, MODELLED_RATE: MAX_STRETCH - 1}.get(basis, math.floor(length / interval))
        pending = CARRIED * lagged + sampled_early
        repeated = [Event(interval, math.inf)]
        for back in range(running + 1):
            repeated += self._earlier(dose._replace(time=0.0), back, place, False)
        longest = math.inf if basis == STATED_DURATION else (running + 1) * interval
        cycle = Passage(
            CYCLE, 0.0, interval, _until(interval, repeated), interval, longest=longest, steady_at=dose.time
        )
        events = [each for back in range(1, pending + running + 1) for each in self._earlier(dose, back, place, lagged)]
        return cycle, Passage(
            CONTINUED, dose.time - pending * interval, dose.time, events, interval, lagged, steady_at=dose.time
        )

    def _earlier(self, dose: Dose, back: int, place: int, lagged: bool) -> list[Event]:
        return self._events(dose._replace(time=dose.time - back * dose.steady_state_interval), place - back, lagged)


def doses_felt(unit: Unit) -> IntArray:
    """`unit.doses_before`, with a steady-state dose counted for its troughs too.

    A trough is just above the dose, and at its time. It may be up to an interval early, where the doses that the
    steady state stands for are not listed.
    """
    felt = unit.doses_before.copy()
    for place, dose in enumerate(unit.doses):
        if dose.steady:
            interval, early = dose.steady_state_interval, dose.time - unit.times
            unlisted = not place or (not dose.reset and unit.doses[place - 1].time < dose.time - 2 * interval)
            reach = interval if unlisted and not dose.superposed else 0.0
            felt[(unit.doses_before == place) & ((early == 0) | ((early > 0) & (early < reach)))] += 1
    return felt


def _cut(passage: Passage, time: float) -> Passage:
    """The part before this time, which runs right up to it."""
    events = [event for event in passage.events if event.time < time]
    return passage._replace(end=time, events=[*sorted(events), Event(time, math.inf)], closes=time)


def _ramps(signal: Signal, channel: int, start: float) -> Iterator[Event]:
    """A measured input is a state into which each change is infused, so that it is linear between its samples."""
    for (begins, low), (ends, high) in pairwise(zip(signal.times.tolist(), signal.values.tolist(), strict=True)):
        if ends > start and high != low:
            ramp = Event(begins, math.inf, NO_SAMPLE, channel, high - low, begins, ends - begins)
            yield from (ramp, ramp._replace(time=ends, stops=True))


def _until(end: float, events: list[Event]) -> list[Event]:
    return sorted(event for event in events if event.time <= end)
