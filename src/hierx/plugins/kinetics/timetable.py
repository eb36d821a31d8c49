"""Many units' events as the flat tables that kernels step through.

A step advances by its length under constant rates, then takes its sample, then adds its boluses. Where times are
the same in every row, the steps are worked out once. Otherwise `arrange` orders them for eight rows at a time.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.numerics.compiler import inlined, inner
from hierx.core.numerics.lanes import WIDTH, Lanes, absolute, any_lane, full, load, maximum, minimum, store, where
from hierx.plugins.kinetics.schedule import CARRIED, MODELLED_DURATION, MODELLED_RATE, NO_SAMPLE, Event, Passage
from hierx.plugins.kinetics.segments import Stretch

ABSENT = -1
FIRST_PASSAGE, FIRST_STEP, FIRST_LENGTH, FIRST_SAMPLE = range(4)  # the columns of Timetable.units
FIRST, LAST, ORIGIN, START, END, INTERVAL, LAGGED, LONGEST, OPENS, CLOSES, LEVELS = range(11)  # of Timetable.passages
LENGTH, SAMPLE, BOLUS, RATE = range(4)  # of Timetable.steps
PER_CHANNEL = 2  # BOLUS and RATE repeat for each channel
_TIME, _, _SAMPLE, _CHANNEL, _AMOUNT, _GIVEN, _DURATION, _STOPS, _LAGGED, _BASIS, _BACK, _DEADLINE = range(
    len(Event._fields)
)
# What is left of a rate, as a share of its peak, when it is only the rounding error of ended infusions.
RESIDUE = 1e-14


class Timing(NamedTuple):
    """The places of the dosing parameters among a model's parameters, each of which may be ABSENT."""

    tlag: int
    bioavailability: int
    duration: int
    infusion_rate: int


class Timetable(NamedTuple):
    """Step numbers in `passages` count from the unit's first step."""

    units: IntArray  # one more row than there are units
    passages: FloatArray
    steps: FloatArray  # fixed: [step, column], with LENGTH an index into the unit's lengths; else [step, column, lane]
    source: FloatArray  # fixed: each unit's distinct lengths; else [event, field]


def pack(stretches: Iterable[Stretch], n_channels: int, fixed: bool, n_inputs: int = 0) -> Timetable:
    """Each stretch, a whole unit or a segment of one, is a unit of the timetable."""
    starts, passages = [(0, 0, 0, 0)], []
    rows: list[Sequence[float]] = []
    lengths: list[float] = []
    for own, n_samples in stretches:
        _, offset, _, first_sample = starts[-1]
        slots: dict[float, int] = {}
        for passage in own:
            first = len(rows) - offset
            rows += _fixed_steps(passage, n_channels, slots) if fixed else passage.events
            origin, start, end, _, *others, levels, _ = passage
            passages.append((first, len(rows) - offset, origin, start, end, *others, *levels))
        lengths += slots
        starts.append((len(passages), len(rows), len(lengths), first_sample + n_samples))
    table, width = np.array(starts, dtype=np.int64), BOLUS + PER_CHANNEL * n_channels
    values = np.fromiter(chain.from_iterable(rows), float)
    spans = np.array(passages, dtype=float).reshape(-1, LEVELS + n_inputs)
    if fixed:
        return Timetable(table, spans, values.reshape(-1, width), np.array(lengths))
    longest = int(np.diff(table[:, FIRST_STEP]).max())
    return Timetable(table, spans, lanes.empty(longest, width, WIDTH), values.reshape(-1, len(Event._fields)))


def _fixed_steps(passage: Passage, n_channels: int, slots: dict[float, int]) -> list[list[float]]:
    """Events at one time share a step where they can. `slots` numbers the distinct lengths.

    A step is `closed` to further samples once it has a sample or a bolus. `flows` are a new step's channel columns.
    """
    steps: list[list[float]] = []
    flows, peak, clock, closed = [0.0] * (PER_CHANNEL * n_channels), 0.0, passage.start, True
    for time, _, sample, channel, amount, given, duration, stops, *_ in passage.events:
        if time > clock or not steps or (closed and sample != NO_SAMPLE):
            length, clock, closed = max(time - clock, 0.0), max(time, clock), False
            steps.append([slots.setdefault(length, len(slots)), NO_SAMPLE, *flows])
        if sample != NO_SAMPLE:
            steps[-1][SAMPLE], closed = sample, True
        elif (span := given + duration - given) > 0:  # as the clock sees it, so that the whole amount arrives
            column = RATE - BOLUS + PER_CHANNEL * channel
            rate = flows[column] + (-amount if stops else amount) / span
            peak = max(peak, abs(rate))
            flows[column] = rate if abs(rate) > RESIDUE * peak else 0.0
        elif not stops and passage.opens <= time < passage.closes:
            steps[-1][BOLUS + PER_CHANNEL * channel] += amount
            closed = True
    return steps


@inlined
def optional(theta: FloatArray, unit: int, column: int, row: int, default: float) -> Lanes:
    return full(default) if column == ABSENT else load(theta, (unit, column, row))


@inlined
def _duration(events: FloatArray, event: int, timing: Timing, theta: FloatArray, unit: int, row: int) -> Lanes:
    """A bioavailability scales channel 0's flow, so a dose that keeps its rate takes that multiple of the time."""
    duration, basis = full(events[event, _DURATION]), events[event, _BASIS]
    if not basis:
        return duration
    if basis == MODELLED_DURATION:
        return optional(theta, unit, timing.duration, row, 0.0)
    if basis == MODELLED_RATE:
        duration = events[event, _AMOUNT] / optional(theta, unit, timing.infusion_rate, row, np.inf)
    return duration if events[event, _CHANNEL] else duration * optional(theta, unit, timing.bioavailability, row, 1.0)


@inner
def arrange(steps: FloatArray, timetable: Timetable, timing: Timing, theta: FloatArray, unit: int, row: int) -> Lanes:
    """Fill the steps for eight rows of one unit. Returns 0, or NaN for a row whose timing is out of range."""
    if steps.ndim == 2:
        return full(0.0)
    units, passages, _, events = timetable
    lag = optional(theta, unit, timing.tlag, row, 0.0)
    possible = lag >= 0.0
    for passage in range(units[unit, FIRST_PASSAGE], units[unit + 1, FIRST_PASSAGE]):
        first, last = int(passages[passage, FIRST]), int(passages[passage, LAST])
        interval, clock = passages[passage, INTERVAL], full(passages[passage, START])
        longest, opens, closes = passages[passage, LONGEST], passages[passage, OPENS], passages[passage, CLOSES]
        if passages[passage, LAGGED]:
            clock += lag
            possible &= lag <= CARRIED * interval
        for step in range(first, last):
            event = units[unit, FIRST_STEP] + step
            for column in range(BOLUS, steps.shape[1]):
                store(steps, (step, column), 0.0)
            time, amount = full(events[event, _TIME]), events[event, _AMOUNT]
            if amount:
                giver, given, entering = unit - int(events[event, _BACK]), full(events[event, _GIVEN]), full(amount)
                if events[event, _LAGGED]:
                    given += optional(theta, giver, timing.tlag, row, 0.0)
                if giver != unit and not events[event, _CHANNEL]:  # the solver applies this segment's bioavailability
                    entering *= optional(theta, giver, timing.bioavailability, row, 1.0)
                    entering /= optional(theta, unit, timing.bioavailability, row, 1.0)
                duration = _duration(events, event, timing, theta, giver, row)
                ended = given + duration
                rate = where(ended > given, entering / (ended - given), 0.0)
                column, time = PER_CHANNEL * int(events[event, _CHANNEL]), ended if events[event, _STOPS] else given
                store(steps, (step, RATE + column), -rate if events[event, _STOPS] else rate)
                if not events[event, _STOPS]:
                    store(
                        steps,
                        (step, BOLUS + column),
                        where((ended > given) | (given < opens) | (given >= closes), 0.0, entering),
                    )
                    possible &= (duration >= 0.0) & (duration <= longest) & (ended <= events[event, _DEADLINE])
            store(steps, (step, LENGTH), time)
            store(steps, (step, SAMPLE), events[event, _SAMPLE])
            for place in range(step, first, -1):  # a stable insertion sort: the events are nearly in order
                early = load(steps, (place, LENGTH)) < load(steps, (place - 1, LENGTH))
                if not any_lane(early):
                    break
                for column in range(steps.shape[1]):
                    before, after = load(steps, (place - 1, column)), load(steps, (place, column))
                    store(steps, (place - 1, column), where(early, after, before))
                    store(steps, (place, column), where(early, before, after))
        for step in range(first, last):  # times become lengths
            time = maximum(minimum(load(steps, (step, LENGTH)), passages[passage, END]), clock)
            store(steps, (step, LENGTH), time - clock)
            clock = time
        for column in range(RATE, steps.shape[1], PER_CHANNEL):  # changes of rate become rates
            rate, peak = full(0.0), full(0.0)
            for step in range(first, last):
                changed = rate + load(steps, (step, column))
                store(steps, (step, column), rate)
                peak = maximum(peak, absolute(changed))
                rate = where(absolute(changed) <= RESIDUE * peak, 0.0, changed)
    return where(possible, 0.0, np.nan)
