"""The error for a fault in a whole unit. One in a single observation opens with `Unit.place`."""

from hierx.core.contracts.unit import Unit
from hierx.core.messages import InputError


def refusal(unit: Unit, problem: str) -> InputError:
    return InputError(f"{unit.source}, unit {unit.label!r}: {problem}" if unit.key else f"{unit.source}: {problem}")
