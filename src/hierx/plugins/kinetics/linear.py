"""One, two and three compartments with linear elimination."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from hierx.core.contracts.parameter import Derived, Parameter
from hierx.core.contracts.unit import Course, Unit
from hierx.core.contracts.unit_model import Batch
from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import inlined, inner, kernel
from hierx.core.numerics.lanes import WIDTH, Lanes, absolute, full, load, maximum, minimum, sqrt, store, where
from hierx.plugins.compiled import batch_of, padded
from hierx.plugins.kinetics.drug import CL, DrugModel, V, positive
from hierx.plugins.kinetics.modes import add_mode, evolve, workspace
from hierx.plugins.kinetics.timetable import (
    ABSENT,
    BOLUS,
    FIRST_SAMPLE,
    PER_CHANNEL,
    Timetable,
    Timing,
    arrange,
    optional,
)

_DISPOSITION = (CL, V, positive("q", 1.0, 3.5), positive("v2", 10.0), positive("q3", 0.3, 3.5), positive("v3", 30.0))
MODE_RATE, MODE_WEIGHT = range(2)
BEFORE, AFTER, DEPOT = 0, 1, 3  # in amounts[BEFORE or AFTER a segment, compartment]


class Form(NamedTuple):
    compartments: int
    ka: int  # its place among the parameters, or ABSENT
    scale: float
    carries: bool = False  # whether amounts pass from each unit of the timetable to the next


class _Linear(DrugModel):
    compartments: ClassVar[int]

    def _disposition(self) -> Sequence[Parameter]:
        return _DISPOSITION[: 2 * self.compartments]

    def _form(self) -> Form:
        ka = 2 * self.compartments if self.route == "oral" else ABSENT
        return Form(self.compartments, ka, self.scale)

    def _bind(self, units: Sequence[Unit], courses: Sequence[Course] | None) -> Batch:
        timetable, form = self._timetable(units, courses, may_fix=True), self._form()._replace(carries=bool(courses))
        modes, amounts = lanes.empty(3, 2, WIDTH), lanes.filled(0.0, 2, 4, WIDTH)
        return batch_of(_concentrations, units, timetable, form, self._timing(), modes, amounts, workspace(timetable))

    def derived(self, theta: FloatArray, unit: Unit) -> Sequence[Derived]:
        """The terminal half-life, and the area and peak that the unit's first dose would give alone."""
        dose, form = self._first_dose(theta, unit), self._form()
        batch = padded(np.column_stack([theta, np.zeros(len(theta)) if dose is None else dose.duration]))
        out = lanes.empty(2, batch.shape[2])
        form = form if dose and dose.routed else form._replace(ka=ABSENT)
        _slowest_and_peak(form, lanes.empty(3, 2, WIDTH), batch, out)
        slowest, peak = out[:, : len(theta)]
        peaks = [] if dose is None else [Derived("peak", dose.amount * peak)]
        return [Derived("half_life", np.log(2) / slowest), *self._area(theta, unit), *peaks]


class OneCompartment(_Linear):
    """Linear kinetics with clearance cl and volume v."""

    kind: Literal["one_compartment"] = "one_compartment"
    ordered_rates: bool = True
    """Where the data cannot tell ka from cl / v, give the answer in which ka is the larger."""
    compartments = 1

    def orderings(self, units: Sequence[Unit]) -> Sequence[Mapping[str, float]]:
        return self._flip_flop(units) if self.ordered_rates else ()


class TwoCompartment(_Linear):
    """Linear kinetics with a peripheral compartment: clearance q between the volumes v and v2."""

    kind: Literal["two_compartment"] = "two_compartment"
    compartments = 2


class ThreeCompartment(_Linear):
    """Linear kinetics with two peripheral compartments: q and v2, q3 and v3."""

    kind: Literal["three_compartment"] = "three_compartment"
    ordered_rates: bool = True
    """Swapping the peripheral compartments gives the same curve, so give the answer with q / v2 > q3 / v3."""
    compartments = 3

    def orderings(self, units: Sequence[Unit]) -> Sequence[Mapping[str, float]]:
        return [{"q": 1, "v2": -1, "q3": -1, "v3": 1}] if self.ordered_rates else ()


@inlined
def _rotate(a: Lanes, b: Lanes, link: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The eigenvalues of [[a, link], [link, b]], and the cosine and sine of the rotation that gives them."""
    half = 0.5 * (b - a)
    tangent = where(half < 0.0, -link, link) / (absolute(half) + sqrt(half * half + link * link) + 1e-300)
    cosine = 1.0 / sqrt(1.0 + tangent * tangent)
    return a - tangent * link, b + tangent * link, cosine, tangent * cosine


@inner
def _find_modes(form: Form, theta: FloatArray, unit: int, row: int, modes: FloatArray) -> None:
    """Each mode's rate and its weight in the concentration.

    In units of √volume the rate matrix is symmetric, so Jacobi rotations stay accurate where rates coincide.
    Its diagonal is a, b, c, and its links are ab, ac, bc. The rotations turn (1, 0, 0) into x, y, z, whose squares
    are the modes' shares of the central compartment.
    """
    per_volume = 1.0 / load(theta, (unit, 1, row))
    elimination, total = load(theta, (unit, 0, row)) * per_volume, form.scale * per_volume
    a, b, c, x, y, z = elimination, full(np.inf), full(np.inf), full(1.0), full(0.0), full(0.0)
    if form.compartments > 1:
        out, b = load(theta, (unit, 2, row)) * per_volume, load(theta, (unit, 2, row)) / load(theta, (unit, 3, row))
        a, ab, product = a + out, sqrt(out * b), elimination * b
        if form.compartments == 2:
            a, b, x, y = _rotate(a, b, ab)
            others = maximum(a, b)
        else:
            out, c = load(theta, (unit, 4, row)) * per_volume, load(theta, (unit, 4, row)) / load(theta, (unit, 5, row))
            a, ac, bc, product = a + out, sqrt(out * c), full(0.0), product * c
            for _ in range(12):  # rotate one pair, then move the next pair into its place
                a, b, cosine, sine = _rotate(a, b, ab)
                a, b, c = b, c, a
                ab, ac, bc = sine * ac + cosine * bc, full(0.0), cosine * ac - sine * bc
                x, y, z = sine * x + cosine * y, z, cosine * x - sine * y
            others = maximum(maximum(a * b, a * c), b * c)
        # The slowest rate is a small difference of large ones. The determinant gives it in full precision.
        first = a <= minimum(b, c)
        second = ~first & (b <= c)
        slowest = product / others
        a, b, c = where(first, slowest, a), where(second, slowest, b), where(first | second, c, slowest)
    store(modes, (0, MODE_RATE), a)
    store(modes, (1, MODE_RATE), b)
    store(modes, (2, MODE_RATE), c)
    store(modes, (0, MODE_WEIGHT), total * x * x)
    store(modes, (1, MODE_WEIGHT), total * y * y)
    store(modes, (2, MODE_WEIGHT), total * z * z)


@kernel
def _concentrations(
    timetable: Timetable,
    form: Form,
    timing: Timing,
    modes: FloatArray,
    amounts: FloatArray,
    work: FloatArray,
    theta: FloatArray,
    out: FloatArray,
) -> None:
    units, steps, oral = timetable.units, timetable.steps, form.ka != ABSENT
    direct = steps.shape[1] > BOLUS + PER_CHANNEL
    for row in range(0, theta.shape[2], WIDTH):
        for unit in range(theta.shape[0]):
            base = arrange(steps, timetable, timing, theta, unit, row)
            for sample in range(units[unit, FIRST_SAMPLE], units[unit + 1, FIRST_SAMPLE]):
                store(out, (sample, row), base)
            fraction = optional(theta, unit, timing.bioavailability, row, 1.0)
            _find_modes(form, theta, unit, row, modes)
            for place in range(amounts.shape[1] if form.carries else 0):
                store(amounts, (BEFORE, place), load(amounts, (AFTER, place)) + base)
                store(amounts, (AFTER, place), base)
            for mode in range(form.compartments):
                rate, weight = load(modes, (mode, MODE_RATE)), load(modes, (mode, MODE_WEIGHT))
                ka = load(theta, (unit, form.ka, row)) if oral else rate
                depot, amount = load(amounts, (BEFORE, DEPOT)), load(amounts, (BEFORE, 0))
                for other in range(1, form.compartments if form.carries else 0):
                    amount += load(amounts, (BEFORE, other)) * _return_ratio(theta, unit, row, other, rate)
                depot, amount = add_mode(
                    timetable, unit, row, oral, direct, fraction, ka, rate, weight, depot, amount, work, out
                )
                if form.carries:
                    level = weight * amount * (1.0 / form.scale)
                    store(amounts, (AFTER, DEPOT), depot)
                    for other in range(form.compartments):
                        ratio = _return_ratio(theta, unit, row, other, rate) if other else full(1.0)
                        gain = level * ratio * load(theta, (unit, 2 * other + 1, row))
                        store(amounts, (AFTER, other), load(amounts, (AFTER, other)) + gain)


@inlined
def _return_ratio(theta: FloatArray, unit: int, row: int, compartment: int, rate: Lanes) -> Lanes:
    """k / (k − rate), with k a peripheral compartment's rate of return: its concentration over the central one's.

    By symmetry, it is also what the mode takes from each unit of amount there.
    """
    back = load(theta, (unit, 2 * compartment, row)) / load(theta, (unit, 2 * compartment + 1, row))
    return where(back == rate, 0.0, back / (back - rate))


@kernel
def _slowest_and_peak(form: Form, modes: FloatArray, theta: FloatArray, out: FloatArray) -> None:
    """The slowest mode's rate, and the peak after a unit dose whose duration is the last parameter.

    The curve rises while the dose is given and has one peak, so bisect on the sign of its slope after that.
    """
    oral = form.ka != ABSENT
    for row in range(0, theta.shape[2], WIDTH):
        _find_modes(form, theta, 0, row, modes)
        duration, slowest = load(theta, (0, theta.shape[1] - 1, row)), full(np.inf)
        for mode in range(form.compartments):
            slowest = minimum(slowest, load(modes, (mode, MODE_RATE)))
        ka = load(theta, (0, form.ka, row)) if oral else slowest
        high = 1.0 / minimum(ka, slowest) if oral else full(0.0)
        low, peak = 1e-15 * high, full(0.0)
        for _ in range(22 if oral else 1):
            time, peak, slope = sqrt(low * high), full(0.0), full(0.0)
            for mode in range(form.compartments):
                rate, weight = load(modes, (mode, MODE_RATE)), load(modes, (mode, MODE_WEIGHT))
                _, stored, _, _, through, infused = evolve(ka, rate, duration)
                depot = where(duration > 0.0, stored / duration, 1.0) if oral else full(0.0)
                amount = where(duration > 0.0, (through if oral else infused) / duration, 0.0 if oral else 1.0)
                left, _, kept, absorbed, _, _ = evolve(ka, rate, time)
                amount = kept * amount + absorbed * depot
                peak += weight * amount
                slope += weight * (ka * left * depot - rate * amount)
            low, high = where(slope > 0.0, time, low), where(slope > 0.0, high, time)
        store(out, (0, row), slowest)
        store(out, (1, row), peak)
