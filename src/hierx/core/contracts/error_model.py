"""The contract for error models."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import SerializeAsAny

from hierx.core.contracts.parameter import Parameter
from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.prior import Prior
from hierx.core.contracts.registry import by_kind
from hierx.core.contracts.unit import Unit
from hierx.core.numerics.arrays import FloatArray


class ErrorModel(Plugin):
    """How observations scatter, independently, around a prediction.

    Throughout, `observed` is (n_obs,), `predicted` is (n_rows, n_obs), `theta` is (n_rows, n_params) on the
    natural scale, and the result is (n_rows, n_obs).
    """

    hook: ClassVar[str] = "hierx_error_models"
    shared: bool | None = None
    """One value of each error parameter for all units of a population. Default: true, but in `insulin_aspart`."""

    @abstractmethod
    def parameters(self) -> Sequence[Parameter]:
        """The error parameters. The engine treats them as nuisance parameters."""

    @abstractmethod
    def log_density(self, observed: FloatArray, predicted: FloatArray, theta: FloatArray) -> FloatArray:
        """The log density of each observation, with all constants."""

    @abstractmethod
    def log_cdf(self, observed: FloatArray, predicted: FloatArray, theta: FloatArray) -> FloatArray:
        """log Pr(Y ≤ observed), where `observed` may be infinite. Censoring and residuals come from it."""

    @abstractmethod
    def sample(self, predicted: FloatArray, theta: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Simulated observations."""

    def default_priors(self, units: Sequence[Unit]) -> Mapping[str, Prior]:
        """As `UnitModel.default_priors`. The units hold this endpoint alone."""
        return {}

    def check(self, unit: Unit) -> None:
        """Raise InputError for a value that this model cannot have produced. `unit` holds this endpoint alone."""

    def log_likelihood(self, unit: Unit, predicted: FloatArray, theta: FloatArray) -> FloatArray:
        """One unit's log likelihood, (n_rows,), in which a censored value counts with its probability."""
        censored = unit.censored
        total = self.log_density(unit.values[~censored], predicted[:, ~censored], theta).sum(axis=1)
        if censored.any():
            top, bottom = (
                self.log_cdf(limit[censored], predicted[:, censored], theta) for limit in (unit.upper, unit.lower)
            )
            total += (top + np.log(-np.expm1(bottom - top))).sum(axis=1)
        return total

    def bind(self, units: Sequence[Unit]) -> Callable[[FloatArray, FloatArray], FloatArray]:
        """`log_likelihood` for many units at once. Override it only for speed.

        The function takes predicted[observation, row], with the units' observations end to end, and
        theta[unit, parameter, row], and returns [unit, row]. See `UnitModel.bind` for the guarantees.
        """
        ends = np.cumsum([len(unit) for unit in units])[:-1]

        def log_likelihood(predicted: FloatArray, theta: FloatArray) -> FloatArray:
            parts = zip(units, np.split(predicted, ends), theta, strict=True)
            with np.errstate(all="ignore"):
                return np.stack([self.log_likelihood(unit, curve.T, rows.T) for unit, curve, rows in parts])

        return log_likelihood


AnyErrorModel = Annotated[SerializeAsAny[ErrorModel], by_kind(ErrorModel.hook)]
