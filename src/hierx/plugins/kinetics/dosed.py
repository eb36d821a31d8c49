"""What every model that takes doses has in common."""

from abc import abstractmethod
from collections.abc import Sequence

from hierx.core.contracts.unit import Course, Dose, Unit
from hierx.core.contracts.unit_model import Batch
from hierx.core.messages import InputError, choices
from hierx.plugins.compiled import CompiledModel
from hierx.plugins.kinetics.schedule import STATED_DURATION, Dosing
from hierx.plugins.kinetics.segments import segmented, whole
from hierx.plugins.kinetics.timetable import ABSENT, Timetable, Timing, pack
from hierx.plugins.refusal import refusal

MAX_OVERLAP = 10_000  # infusions running at once at steady state


class DosedModel(CompiledModel):
    """Parameters named `tlag`, `bioavailability`, `duration` and `infusion_rate` act on the doses."""

    def prepare(self, unit: Unit) -> Unit:
        needs = self.needs()
        for dose in unit.doses:
            if dose.compartment and dose.compartment not in needs.compartments:
                remedy = choices(dose.compartment, needs.compartments)
                raise dose_error(unit, dose, f"goes to {dose.compartment!r}, which is not a compartment. {remedy}")
            if dose.modelled and not (needs.modelled_rate if dose.by_rate else needs.modelled_duration):
                asked = "rate" if dose.by_rate else "duration"
                raise dose_error(unit, dose, f"asks the model for its {asked}, but it has none. State the rate.")
            if 0 < dose.steady_state_interval * MAX_OVERLAP < dose.duration:
                raise dose_error(
                    unit, dose, f"lasts for over {MAX_OVERLAP:,} dosing intervals. Check its rate and its interval."
                )
        return unit

    def bind(self, units: Sequence[Unit]) -> Batch:
        return self._bind(units, None)

    def bind_segments(self, courses: Sequence[Course]) -> Batch:
        return self._bind([each.unit for each in courses], courses)

    @abstractmethod
    def _bind(self, units: Sequence[Unit], courses: Sequence[Course] | None) -> Batch: ...

    def _timetable(self, units: Sequence[Unit], courses: Sequence[Course] | None, may_fix: bool) -> Timetable:
        """Its steps are fixed if no parameter moves the start or the end of any dose."""
        compartments = self._compartments_in(units)
        dosing = self._dosing(compartments)
        is_stated = all(dosing.basis(dose) == STATED_DURATION for unit in units for dose in unit.doses)
        is_split = courses and dosing.scaled and any(dose.duration for unit in units for dose in unit.doses)
        return pack(
            segmented(dosing, courses) if courses else whole(dosing, units),
            len(compartments) + len(dosing.inputs),
            may_fix and is_stated and not (dosing.lagged or is_split),
            len(dosing.inputs),
        )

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
        channels, names = {name: place for place, name in enumerate(compartments)}, self._names()
        return Dosing(channels, lagged="tlag" in names, scaled="bioavailability" in names)


def dose_error(unit: Unit, dose: Dose, problem: str) -> InputError:
    return refusal(unit, f"the dose at time {dose.time:g} {problem}")
