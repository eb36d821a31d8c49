"""The dosing engine: doses, samples and measured inputs become timed events, whatever solves the model.

A *channel* is a way into the system. Channel 0 is the route's own input, and the only one with a lag or a
bioavailability. A *passage* is a stretch of one clock: a reset begins a new one. A steady state is two: a cycle of
one dosing interval, whose fixed point the solver finds, and then a passage that continues from it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hierx.core.contracts.unit import Dose, Signal, Unit

FRESH, CYCLE, CONTINUED = range(3)  # where a passage's first state comes from
NO_SAMPLE = -1
# At steady state, a modelled lag may span this many dosing intervals, and a modelled duration one more.
CARRIED = 2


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
    modelled: bool = False


class Passage(NamedTuple):
    """Events before `start` or after `end` count as happening there."""

    origin: int
    start: float
    end: float
    events: list[Event]
    interval: float = 0.0  # between the doses of a steady state
    lagged: bool = False  # whether the start moves with the lag
    levels: Sequence[float] = ()  # the measured inputs at the start


@dataclass(frozen=True)
class Dosing:
    """How a model takes its doses."""

    channels: Mapping[str, int] = field(default_factory=dict)  # by compartment; any other label is channel 0
    inputs: Mapping[str, int] = field(default_factory=dict)  # the channel of each measured input
    lagged: bool = False
    zero_order: bool = False  # a bolus into channel 0 lasts for the modelled duration
    bolus_duration: float = 0.0
    start: float | None = None  # by default, the unit's first event

    def passages(self, unit: Unit, first_sample: int = 0) -> Iterator[Passage]:
        """The passages that hold a sample, or lead to one. Samples are numbered from `first_sample`."""
        doses = unit.doses
        restarts = [place for place, dose in enumerate(doses) if dose.reset or dose.steady_state_interval > 0]
        edges = [0, *restarts, len(doses)]
        epochs = np.searchsorted(restarts, unit.doses_before)
        if doses and doses[0].steady_state_interval > 0:
            epochs[(epochs == 0) & (unit.times == doses[0].time)] = 1  # a sample just before it is its trough
        samples: list[list[Event]] = [[] for _ in edges[1:]]
        rows = zip(epochs.tolist(), unit.times.tolist(), unit.doses_before.tolist(), strict=True)
        for sample, (epoch, time, before) in enumerate(rows, first_sample):
            samples[epoch].append(Event(time, before - 0.5, sample))
        for epoch, (events, (first, last)) in enumerate(zip(samples, pairwise(edges), strict=True)):
            if not events:
                continue
            start, end = min(events).time, max(events).time
            for place in range(first, last):
                start = min(start, doses[place].time)
                if doses[place].time <= end:
                    events += self._events(doses[place], place, self.lagged)
            if epoch and doses[first].steady_state_interval > 0:
                yield from self._steady_state(doses[first], first, events, end)
                continue
            signals = {channel: unit.inputs[name] for name, channel in self.inputs.items()}
            if not epoch:
                earliest = min([start, *(signal.times[0] for signal in signals.values())])
                start = earliest if self.start is None else self.start
            for channel, signal in signals.items():
                events += _ramps(signal, channel, start)
            levels = [np.interp(start, *signal) for signal in signals.values()]
            yield Passage(FRESH, start, end, _until(end, events), levels=levels)

    def is_modelled(self, dose: Dose) -> bool:
        return dose.modelled or (self.zero_order and not dose.duration and not self.channels.get(dose.compartment))

    def _events(self, dose: Dose, order: float, lagged: bool) -> list[Event]:
        if not dose.amount:
            return []
        channel, modelled = self.channels.get(dose.compartment, 0), self.is_modelled(dose)
        duration = 0.0 if modelled else dose.duration or self.bolus_duration
        facts, lagged = (order, NO_SAMPLE, channel, dose.amount, dose.time, duration), lagged and not channel
        begins = Event(dose.time, *facts, False, lagged, modelled)
        return (
            [begins, Event(dose.time + duration, *facts, True, lagged, modelled)] if duration or modelled else [begins]
        )

    def _steady_state(self, dose: Dose, place: int, events: list[Event], end: float) -> Iterator[Passage]:
        """The cycle runs from one dose's arrival to the next. Doses that may not have arrived yet are spelt out."""
        interval, lagged = dose.steady_state_interval, self.lagged and not self.channels.get(dose.compartment)
        running = CARRIED if self.is_modelled(dose) else math.floor((dose.duration or self.bolus_duration) / interval)
        pending = CARRIED if lagged else 0
        cycle = [Event(interval, math.inf)]
        for back in range(running + 1):
            cycle += self._earlier(dose._replace(time=0.0), back, place, False)
        yield Passage(CYCLE, 0.0, interval, _until(interval, cycle), interval)
        for back in range(1, pending + running + 1):
            events += self._earlier(dose, back, place, lagged)
        yield Passage(CONTINUED, dose.time - pending * interval, end, _until(end, events), interval, lagged)

    def _earlier(self, dose: Dose, back: int, place: int, lagged: bool) -> list[Event]:
        return self._events(dose._replace(time=dose.time - back * dose.steady_state_interval), place - back, lagged)


def _ramps(signal: Signal, channel: int, start: float) -> Iterator[Event]:
    """A measured input is a state into which each change is infused, so that it is linear between its samples."""
    for (begins, low), (ends, high) in pairwise(zip(signal.times.tolist(), signal.values.tolist(), strict=True)):
        if ends > start and high != low:
            ramp = Event(begins, math.inf, NO_SAMPLE, channel, high - low, begins, ends - begins)
            yield from (ramp, ramp._replace(time=ends, stops=True))


def _until(end: float, events: list[Event]) -> list[Event]:
    return sorted(event for event in events if event.time <= end)
