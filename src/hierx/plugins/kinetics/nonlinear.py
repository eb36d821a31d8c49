"""The one-compartment drug models that need an ODE solver."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from hierx.core.contracts.parameter import Derived, Parameter
from hierx.core.contracts.unit import Unit
from hierx.core.numerics.arrays import FloatArray
from hierx.plugins.kinetics.drug import CL, DrugModel, Route, V, positive
from hierx.plugins.kinetics.ode import OdeModel
from hierx.plugins.priors import LogitNormal

MAX_TRANSITS = 50


class _DrugOde(DrugModel, OdeModel):
    states: ClassVar[tuple[str, ...]] = ("depot", "central")
    transits: int = Field(0, ge=0, le=MAX_TRANSITS)
    """The number of compartments that a dose passes first. Any adds the parameter `mtt`, the mean time in them all."""

    @staticmethod
    def outputs(central: float, v: float, scale: float) -> float | tuple[float, ...]:
        return scale * central / v

    def parameters(self) -> Sequence[Parameter]:
        return [*super().parameters(), *([positive("mtt", 1.0, 2.0)] if self.transits else [])]

    def _state_of(self, compartment: str) -> str:
        return compartment if self.route == "oral" else "central"

    def _transits(self) -> int:
        return self.transits

    def _settings(self) -> Mapping[str, float]:
        return {**super()._settings(), **({} if self.route == "oral" else {"ka": 0.0})}


class MichaelisMenten(_DrugOde):
    """Elimination that saturates: an amount vmax · C / (km + C) in unit time, at the concentration C."""

    kind: Literal["michaelis_menten"] = "michaelis_menten"

    def _disposition(self) -> Sequence[Parameter]:
        return [positive("vmax", 10.0), positive("km", 3.0), V]

    @staticmethod
    def rhs(
        depot: float, central: float, vmax: float, km: float, v: float, ka: float, scale: float
    ) -> tuple[float, ...]:
        # `abs` removes a pole just below zero, over which a long step could jump unnoticed.
        return -ka * depot, ka * depot - vmax * central / (km * v / scale + abs(central))


class _FirstOrder(_DrugOde):
    route: Route = "oral"
    """How a dose enters: directly, from a depot at the rate `ka`, or evenly over the time `duration`."""
    ordered_rates: bool = True
    """Where the data cannot tell ka from cl / v, give the answer in which ka is the larger."""

    def orderings(self, units: Sequence[Unit]) -> Sequence[Mapping[str, float]]:
        return self._flip_flop(units) if self.ordered_rates else ()

    def derived(self, theta: FloatArray, unit: Unit) -> Sequence[Derived]:
        return [Derived("half_life", np.log(2) * theta[:, 1] / theta[:, 0]), *self._area(theta, unit)]


class Transit(_FirstOrder):
    """One compartment, into which a dose is absorbed after a chain of transit compartments."""

    kind: Literal["transit"] = "transit"
    transits: int = Field(3, ge=1, le=MAX_TRANSITS)
    """The number of transit compartments. The parameter `mtt` is the mean time in them all."""

    def _disposition(self) -> Sequence[Parameter]:
        return [CL, V]

    @staticmethod
    def rhs(depot: float, central: float, cl: float, v: float, ka: float) -> tuple[float, ...]:
        return -ka * depot, ka * depot - cl / v * central


class Turnover(_FirstOrder):
    """One compartment, and a response whose production the drug inhibits, as warfarin's does."""

    kind: Literal["turnover"] = "turnover"
    lag: bool = True
    """Add the parameter `tlag`, by which the route's doses are delayed."""
    states = ("depot", "central", "response")
    endpoints = ("concentration", "response")

    def _disposition(self) -> Sequence[Parameter]:
        imax = Parameter("imax", LogitNormal(median=0.8, sd=2.0), "logit")
        return [CL, V, positive("r0", 30.0), positive("kout", 0.1, 2.0), positive("ic50", 1.0), imax]

    def _typical_values(self, units: Sequence[Unit]) -> dict[str, float]:
        highest = [unit.values[unit.endpoints == 1].max() for unit in units if unit.endpoints.any()]
        return super()._typical_values(units) | ({"r0": float(np.median(highest))} if highest else {})

    @staticmethod
    def initial(r0: float) -> tuple[float, ...]:
        return 0.0, 0.0, r0

    @staticmethod
    def rhs(
        depot: float,
        central: float,
        response: float,
        cl: float,
        v: float,
        ka: float,
        r0: float,
        kout: float,
        ic50: float,
        imax: float,
        scale: float,
    ) -> tuple[float, ...]:
        inhibition = imax * central / (ic50 * v / scale + abs(central))
        return -ka * depot, ka * depot - cl / v * central, kout * (r0 * (1 - inhibition) - response)

    @staticmethod
    def outputs(central: float, response: float, v: float, scale: float) -> tuple[float, ...]:  # type: ignore[override]
        return scale * central / v, response
