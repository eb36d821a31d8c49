"""Sigmoid growth curves, in plain NumPy."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from hierx import CurveModel, Derived, FloatArray, LogNormal, Normal, Parameter, Unit, hookimpl


class Growth(CurveModel):
    """Size rises to `asymptote`, fastest at the time `inflection`.

    With x = exp(−rate · (t − inflection)), size is asymptote / (1 + x) if logistic, or asymptote · exp(−x) if Gompertz.
    """

    kind: Literal["growth"] = "growth"
    curve: Literal["logistic", "gompertz"] = "logistic"
    """Growth is fastest at half the asymptote (logistic), or at 37% of it (gompertz)."""
    typical_size: float = Field(default=100.0, gt=0, allow_inf_nan=False)
    """The order of magnitude of the asymptote, which centres its default prior."""
    typical_time: float = Field(default=10.0, gt=0, allow_inf_nan=False)
    """The order of magnitude of the time that growth takes, which scales the other default priors."""

    def parameters(self) -> Sequence[Parameter]:
        return [
            Parameter("asymptote", LogNormal(median=self.typical_size, sd=2)),
            Parameter("rate", LogNormal(median=4 / self.typical_time, sd=2)),
            Parameter("inflection", Normal(mean=self.typical_time / 2, sd=3 * self.typical_time), scale="identity"),
        ]

    def predict(self, theta: FloatArray, unit: Unit) -> FloatArray:
        asymptote, rate, inflection = theta.T[:, :, None]
        x = np.exp(rate * (inflection - unit.times))
        return asymptote / (1 + x) if self.curve == "logistic" else asymptote * np.exp(-x)

    def derived(self, theta: FloatArray, unit: Unit) -> Sequence[Derived]:
        asymptote, rate, _ = theta.T
        return [Derived("peak_growth", asymptote * rate / (4 if self.curve == "logistic" else np.e))]


@hookimpl
def hierx_unit_models() -> list[type[CurveModel]]:
    return [Growth]
