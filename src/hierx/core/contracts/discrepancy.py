"""The contract for discrepancy functions."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import SerializeAsAny

from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.registry import by_kind
from hierx.core.numerics.arrays import FloatArray


class Discrepancy(Plugin):
    """Compares a left-out unit with its prediction. The engine reports the p-value Pr(D ≤ 0)."""

    hook: ClassVar[str] = "hierx_discrepancies"

    @abstractmethod
    def evaluate(
        self, observed: FloatArray, predicted: FloatArray, parameters: Sequence[str]
    ) -> Mapping[str, FloatArray]:
        """D for each pair of draws, (n_draws,), under each name that cv.csv should list as its `parameter`.

        Both arguments are (n_draws, n_params) on the population scale: equally weighted and independent draws,
        from the unit's stage-1 posterior and from its predictive given the other units.
        """


AnyDiscrepancy = Annotated[SerializeAsAny[Discrepancy], by_kind(Discrepancy.hook)]
