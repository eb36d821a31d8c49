"""The contract for priors, in stage 1 and on population parameters."""

from abc import abstractmethod
from typing import Annotated, ClassVar

from pydantic import SerializeAsAny

from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.registry import by_kind
from hierx.core.numerics.arrays import FloatArray


class Prior(Plugin):
    """A proper distribution whose density is positive on one interval, from quantile(0) to quantile(1)."""

    hook: ClassVar[str] = "hierx_priors"

    @abstractmethod
    def log_density(self, value: FloatArray) -> FloatArray:
        """The normalised log density of each element; −inf outside the support."""

    @abstractmethod
    def quantile(self, probability: FloatArray) -> FloatArray:
        """The inverse of the distribution function, for each element. Draws and the support come from it."""

    def normal_moments(self) -> tuple[float, float] | None:
        """The mean and SD, if this is a normal distribution. Only those can be integrated out in stage 2."""
        return None


AnyPrior = Annotated[SerializeAsAny[Prior], by_kind(Prior.hook)]
