"""What every model that takes doses has in common."""

from collections.abc import Sequence

from hierx.core.contracts.unit import Dose, Unit
from hierx.core.messages import InputError, choices
from hierx.plugins.compiled import CompiledModel
from hierx.plugins.kinetics.schedule import Dosing
from hierx.plugins.kinetics.timetable import ABSENT, Timing
from hierx.plugins.refusal import refusal

MAX_OVERLAP = 10_000  # infusions running at once at steady state


class DosedModel(CompiledModel):
    """Parameters named `tlag`, `bioavailability` and `duration` act on the doses."""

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
    return refusal(unit, f"the dose at time {dose.time:g} {problem}")
