"""One unit's data: checked once, then read-only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray

SAMPLE_FIELDS = ("times", "values", "endpoints", "lower", "upper", "doses_before")


class Dose(NamedTuple):
    """One dosing event. ADDL is already expanded."""

    time: float
    amount: float  # 0 for a reset with no dose, and for a steady infusion
    duration: float = 0.0  # 0 for a bolus
    compartment: str = ""  # one of the model's `Needs.compartments`, or "" for the route's own input
    reset: bool = False  # empty the system first; the clock may restart here
    steady_state_interval: float = 0.0  # above 0: this dose has been given for ever at this interval
    modelled: bool = False  # the model supplies the duration (RATE −2) or, if `by_rate`, the rate (RATE −1)
    by_rate: bool = False  # the rate is what is known, so a bioavailability changes the duration
    steady_rate: float = 0.0  # above 0: an infusion at this rate has run for ever, and ends here
    superposed: bool = False  # SS = 2: the steady state adds to what is there, in place of replacing it
    implied: bool = False  # by ADDL, so that it follows a sample with which it ties

    @property
    def steady(self) -> bool:
        return self.steady_state_interval > 0 or self.steady_rate > 0


class Signal(NamedTuple):
    """A measured input, on its own increasing sampling times."""

    times: FloatArray
    values: FloatArray


@dataclass(frozen=True, eq=False)
class Unit:
    """What gets its own parameters: a profile, a test, a trial.

    Arrays have one entry for each observation, in the order of events. Build one by hand with `Unit.of`.
    """

    key: tuple[str, ...]
    times: FloatArray  # NaN in a model with no clock
    values: FloatArray  # where censored, the limit of quantification; NaN in a model with no response column
    endpoints: IntArray  # index into the model's `Needs.endpoints`
    lower: FloatArray  # a censored value lies between lower and upper, which may be infinite; NaN where measured
    upper: FloatArray
    doses: tuple[Dose, ...]  # in the order of events
    doses_before: IntArray  # how many of `doses` come before each observation; this settles ties in time
    columns: Mapping[str, FloatArray] = field(default_factory=dict)  # `Needs.columns`
    constants: Mapping[str, float] = field(default_factory=dict)  # `Needs.constants`
    inputs: Mapping[str, Signal] = field(default_factory=dict)  # `Needs.inputs`
    # On a running clock: the key of the occasion before, whose amounts carry over, and the time when this one begins.
    follows: tuple[tuple[str, ...], float] | None = None
    # Where each observation was read, for messages. These two never enter a cache key.
    source: str = field(default="the table", compare=False)
    rows: IntArray | None = field(default=None, compare=False)

    @classmethod
    def of(cls, times: Any, values: Any = np.nan, doses: Any = (), key: tuple[str, ...] = ("1",), **more: Any) -> Self:
        """A unit with one endpoint and no censoring, in which a sample comes before a dose at the same time."""
        times = np.array(times, dtype=float, ndmin=1)
        plain = {
            "endpoints": np.zeros(times.size, dtype=np.int64),
            "lower": np.full(times.size, np.nan),
            "upper": np.full(times.size, np.nan),
            "doses_before": np.searchsorted([dose.time for dose in doses], times),
        }
        return cls(key, times, np.full(times.size, values, dtype=float), doses=tuple(doses), **plain | more)

    def __len__(self) -> int:
        return self.times.size

    @property
    def label(self) -> str:
        return "/".join(self.key) or "the only unit"

    @property
    def censored(self) -> BoolArray:
        return ~np.isnan(self.upper)

    def place(self, observation: int) -> str:
        """The file and row of an observation, to open an error message with."""
        return f"{self.source}, " + (f"unit {self.label!r}" if self.rows is None else f"row {self.rows[observation]}")

    def take(self, observations: BoolArray | IntArray) -> Self:
        """The same unit with only these observations."""
        names = (*SAMPLE_FIELDS, "rows")
        arrays = {name: array[observations] for name in names if (array := getattr(self, name)) is not None}
        return replace(self, columns={name: column[observations] for name, column in self.columns.items()}, **arrays)


class Course(NamedTuple):
    """One person's timeline, in segments that each have their own parameters."""

    unit: Unit  # all the samples and doses, in order of time
    starts: FloatArray  # when each segment begins; the first at −inf
    segments: IntArray  # each sample's
    constants: Sequence[Mapping[str, float]]  # each segment's
