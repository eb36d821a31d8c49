"""The contract for stage-1 estimators. Its two forms need a unit's posterior, so they are in `model.estimators`."""

from typing import Annotated, ClassVar

from pydantic import SerializeAsAny

from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.registry import by_kind


class Estimator(Plugin):
    """How a unit is fitted alone. Subclass `Sampler` or `Optimiser`. Raise FitError for a unit that defeats it."""

    hook: ClassVar[str] = "hierx_estimators"


AnyEstimator = Annotated[SerializeAsAny[Estimator], by_kind(Estimator.hook)]
