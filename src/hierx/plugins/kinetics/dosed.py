"""What every model that takes doses has in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from hierx.core import lanes
from hierx.core.arrays import FloatArray
from hierx.core.contracts.unit_model import Batch, CurveModel
from hierx.core.exceptions import InputError
from hierx.core.registry import choices
from hierx.core.unit import Dose, Unit
from hierx.plugins.kinetics.plan import ABSENT, FIRST_SAMPLE, Plan, Timing
from hierx.plugins.kinetics.schedule import Dosing

MAX_OVERLAP = 10_000  # infusions running at once at steady state


class DosedModel(CurveModel):
    """Parameters named `tlag`, `bioavailability` and `duration` act on the doses."""

    @abstractmethod
    def bind(self, units: Sequence[Unit]) -> Batch: ...

    def predict(self, theta: FloatArray, unit: Unit) -> FloatArray:
        return self.bind([unit])(padded(theta))[:, : len(theta)].T if len(theta) else np.empty((0, len(unit)))

    def prepare(self, unit: Unit) -> Unit:
        needs = self.needs()
        for dose in unit.doses:
            if dose.compartment and dose.compartment not in needs.compartments:
                remedy = choices(dose.compartment, needs.compartments)
                raise dose_error(unit, dose, f"goes to {dose.compartment!r}, which is not a compartment. {remedy}")
            if dose.modelled and not needs.modelled_duration:
                raise dose_error(unit, dose, "asks the model for its duration, but it has none. State the rate.")
            if 0 < dose.steady_state_interval * MAX_OVERLAP < dose.duration:
                raise dose_error(
                    unit, dose, f"lasts for over {MAX_OVERLAP:,} dosing intervals. Check its rate and its interval."
                )
        return unit

    def _names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters()]

    def _timing(self) -> Timing:
        names = self._names()
        return Timing(*(names.index(name) if name in names else ABSENT for name in Timing._fields))

    def _compartments_in(self, units: Sequence[Unit]) -> list[str]:
        """The route's own input, and each other compartment that these units dose."""
        main, *others = self.needs().compartments or ("",)
        used = {dose.compartment for unit in units for dose in unit.doses}
        return [main, *(name for name in others if name in used)]

    def _dosing(self, compartments: Sequence[str]) -> Dosing:
        """One channel for each of these compartments. The first is the route's own input."""
        return Dosing({name: place for place, name in enumerate(compartments)}, lagged="tlag" in self._names())


def dose_error(unit: Unit, dose: Dose, problem: str) -> InputError:
    return InputError(f"{unit.source}, unit {unit.label!r}: the dose at time {dose.time:g} {problem}")


def padded(theta: FloatArray) -> FloatArray:
    """theta[row, parameter] as a batch of one unit, with the last row repeated up to a multiple of eight."""
    batch = lanes.empty(1, theta.shape[1], len(theta) + -len(theta) % lanes.WIDTH)
    batch[0, :, : len(theta)], batch[0, :, len(theta) :] = theta.T, theta[-1:].T
    return batch


def batch_of(fill: Callable[..., None], plan: Plan, *arguments: object) -> Batch:
    """The batch function for a kernel fill(plan, *arguments, theta, out)."""
    buffer = lru_cache(4)(partial(lanes.empty, int(plan.units[-1, FIRST_SAMPLE])))

    def batch(theta: FloatArray) -> FloatArray:
        out = buffer(theta.shape[2])
        fill(plan, *arguments, theta, out)
        return out

    return batch
