"""A right-hand side as a user writes it: one oral dose, with saturable elimination."""

from typing import Literal

from hierx import LogNormal, OdeModel, Parameter


class Saturable(OdeModel):
    kind: Literal["saturable"] = "saturable"
    states = ("depot", "central")

    def parameters(self):
        return [Parameter(name, LogNormal(median=5, sd=2)) for name in ("vmax", "km", "v", "ka")]

    @staticmethod
    def rhs(depot, central, vmax, km, v, ka):
        return -ka * depot, ka * depot - vmax * central / (km * v + central)

    @staticmethod
    def outputs(central, v):
        return central / v
