"""A unit's parameters, and the scale on which each is sampled."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from hierx.core.contracts.prior import Prior
from hierx.core.messages import InputError
from hierx.core.numerics.arrays import FloatArray

Scale = Literal["identity", "log", "logit"]


@dataclass(frozen=True)
class Parameter:
    """One parameter θ. Population models act on z: log θ, logit θ or θ itself, by `scale`."""

    name: str
    prior: Prior  # the default stage-1 prior, on the natural scale
    scale: Scale = "log"
    unit: str = ""
    nuisance: bool = False  # keeps its stage-1 prior, and stays out of the population model
    display_factor: float = 1.0  # figures and the terminal show θ in multiples of this; files never do
    typical: float | None = None  # a population holds its typical value here, unless the study states an `intercept`

    def __post_init__(self) -> None:
        if self.scale not in get_args(Scale):
            raise InputError(
                f"the scale of {self.name!r} is {self.scale!r}. Choose from: {', '.join(get_args(Scale))}."
            )

    def natural(self, z: FloatArray) -> FloatArray:
        if self.scale == "identity":
            return z
        with np.errstate(over="ignore"):
            return np.exp(z) if self.scale == "log" else 1 / (1 + np.exp(-z))

    def transformed(self, theta: FloatArray) -> FloatArray:
        if self.scale == "identity":
            return theta
        with np.errstate(divide="ignore"):
            return np.log(theta) if self.scale == "log" else np.log(theta) - np.log1p(-theta)

    def log_jacobian(self, z: FloatArray) -> FloatArray:
        """log dθ/dz."""
        if self.scale == "logit":
            return -np.logaddexp(0, z) - np.logaddexp(0, -z)
        return z if self.scale == "log" else np.zeros_like(z)


@dataclass(frozen=True)
class Derived:
    """Draws of a quantity computed from a unit's parameters. The mean of a true/false one is a probability."""

    name: str
    values: FloatArray  # (n_rows,)
    unit: str = ""
    display_factor: float = 1.0
