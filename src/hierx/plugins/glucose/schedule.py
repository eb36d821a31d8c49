"""The steps through which a solver takes each test, packed once for a kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hierx.core.contracts.unit import Signal
from hierx.core.numerics.arrays import FloatArray, IntArray

MAX_PIECES = 64  # between two samples
FIRST_STEP, FIRST_LENGTH, FIRST_READ = range(3)  # the columns of Schedule.starts
BEFORE, INJECTION, STEP_ENDS = range(3)  # a unit's *path* is its glucose: Gb, g0 and then at the end of each step


class Test(NamedTuple):
    """What a solver needs of one unit."""

    times: FloatArray
    basal_glucose: float
    excess_insulin: Signal  # I − Ib, in µU/ml


class Steps(NamedTuple):
    """Insulin is linear in each step, and every observation falls on the end of one."""

    lengths: FloatArray  # a unit's distinct step lengths
    length_index: IntArray  # [step], among its unit's lengths
    insulin: FloatArray  # [step, 2]: I − Ib at the step's start, and its slope


class Schedule(NamedTuple):
    """The units end to end."""

    starts: IntArray  # [unit + 1, 3]: where each unit's steps, lengths and observations begin
    basal_glucose: FloatArray  # [unit]
    steps: Steps
    reads: IntArray  # [observation]: its place in the unit's path


def pack(tests: Sequence[Test], longest: float, largest_area: float) -> Schedule:
    """No step is longer than `longest`, or holds more of the area under |I − Ib| than `largest_area`."""
    lengths, length_index, insulin, reads = zip(*(_steps(test, longest, largest_area) for test in tests), strict=True)
    sizes = [[0, 0, 0]] + [list(map(len, each)) for each in zip(length_index, lengths, reads, strict=True)]
    return Schedule(
        np.cumsum(sizes, axis=0),
        np.array([test.basal_glucose for test in tests], dtype=float),
        Steps(*map(np.concatenate, (lengths, length_index, insulin))),
        np.concatenate(reads),
    )


def _steps(test: Test, longest: float, largest_area: float) -> tuple[FloatArray, IntArray, FloatArray, IntArray]:
    knots = np.unique(np.concatenate([[0.0], test.times, test.excess_insulin.times]).clip(0, test.times.max(initial=0)))
    gaps, size = np.diff(knots), np.abs(np.interp(knots, *test.excess_insulin))
    pieces = np.ceil(gaps * np.maximum(1 / longest, np.maximum(size[:-1], size[1:]) / largest_area) - 1e-9)
    pieces = pieces.clip(1, MAX_PIECES).astype(np.int64)
    ends = np.concatenate([[0], np.cumsum(pieces)])
    steps = np.repeat(gaps / pieces, pieces)
    insulin = np.interp(np.interp(np.arange(ends[-1] + 1), ends, knots), *test.excess_insulin)
    lengths, length_index = np.unique(steps, return_inverse=True)
    reads = np.where(test.times < 0, BEFORE, INJECTION + ends[np.searchsorted(knots, test.times)])
    return lengths, length_index, np.column_stack([insulin[:-1], np.diff(insulin) / steps]), reads
