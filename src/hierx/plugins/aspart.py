"""Insulin aspart under the skin and in plasma (Goudie et al. 2015)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hierx.core.contracts.hookspecs import hookimpl
from hierx.core.contracts.parameter import Parameter
from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import Batch, Needs, UnitModel
from hierx.plugins.compiled import batch_of
from hierx.plugins.kinetics.insulin import plasma_insulin
from hierx.plugins.kinetics.modes import workspace
from hierx.plugins.kinetics.ode import OdeModel
from hierx.plugins.kinetics.schedule import Dosing
from hierx.plugins.priors import Normal, Uniform
from hierx.plugins.refusal import refusal

_PARAMETERS = (
    Parameter("tmax", Uniform(low=5, high=500), "log", "min"),
    Parameter("mcr", Uniform(low=0, high=0.25), "log", "l/kg/min"),
    Parameter("a", Normal(sd=100), "identity", "pmol/l/min"),
    Parameter("b", Normal(sd=1000), "identity", "pmol/l"),
)
_ERROR_PRIORS = {"kappa": Uniform(low=0, high=100), "lambda": Uniform(low=0, high=1)}


class InsulinAspart(OdeModel):
    """Plasma insulin from a pump: two compartments with time to peak tmax, clearance mcr, and a linear baseline."""

    kind: Literal["insulin_aspart"] = "insulin_aspart"
    scale: float = Field(6000.0, gt=0, allow_inf_nan=False)
    """Picomoles in one unit of insulin."""
    bolus_duration: float = Field(1.0, ge=0, allow_inf_nan=False)
    """Minutes for which a dose with no stated duration lasts."""
    solver: Literal["closed_form", "cash_karp"] = "closed_form"
    """`cash_karp` integrates numerically, as the paper does. It is slower and gives the same curve."""
    shares_error = False
    states = ("q1", "q2")
    constants = ("weight", "t_end")

    @staticmethod
    def rhs(q1: float, q2: float, tmax: float) -> tuple[float, float]:
        return -q1 / tmax, (q1 - q2) / tmax

    @staticmethod
    def outputs(
        t: float, q2: float, tmax: float, mcr: float, a: float, b: float, weight: float, t_end: float, scale: float
    ) -> float:
        return scale * q2 / (tmax * weight * mcr) + a * (t - t_end) + b

    @model_validator(mode="after")
    def _default_error_priors(self) -> Self:
        for parameter in self.errors.get("dv", self.error).parameters():
            if parameter.name in _ERROR_PRIORS and parameter.name not in self.fixed:
                self.priors.setdefault(parameter.name, _ERROR_PRIORS[parameter.name])
        for name in ("tolerance", "max_steps") if self.solver == "closed_form" else ():
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f'the closed form has no `{name}`. Remove it, or set solver = "cash_karp".')
        return self

    def parameters(self) -> Sequence[Parameter]:
        return _PARAMETERS

    def needs(self) -> Needs:
        return Needs(doses=True, constants=self.constants, time_unit="min", endpoint_units=("pmol/l",))

    def prepare(self, unit: Unit) -> Unit:
        if not unit.constants["weight"] > 0:
            raise refusal(unit, f"`weight` is {unit.constants['weight']:g}. Give it in kg, above 0.")
        return super().prepare(unit)

    def _dosing(self, compartments: Sequence[str]) -> Dosing:
        return replace(super()._dosing(compartments), bolus_duration=self.bolus_duration)

    def _check_equations(self) -> None:
        """They are known to compile, and the closed form has no need of them."""

    def coarser(self) -> Sequence[Self]:
        return super().coarser() if self.solver == "cash_karp" else ()

    def cost(self) -> float:
        return super().cost() if self.solver == "cash_karp" else 25.0

    def bind(self, units: Sequence[Unit]) -> Batch:
        if self.solver == "cash_karp":
            return super().bind(units)
        timetable = self._timetable(units, None, may_fix=True)
        scales = np.array([self.scale / unit.constants["weight"] for unit in units])
        since_end = np.concatenate([unit.times - unit.constants["t_end"] for unit in units])
        return batch_of(plasma_insulin, units, timetable, scales, since_end, workspace(timetable))


@hookimpl
def hierx_unit_models() -> list[type[UnitModel]]:
    return [InsulinAspart]
