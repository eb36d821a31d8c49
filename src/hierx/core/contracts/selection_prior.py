"""The contract for covariate-selection priors."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import SerializeAsAny

from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.registry import by_kind
from hierx.core.contracts.terms import Term, main_effect
from hierx.core.numerics.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    import pandas as pd


class SelectionPrior(Plugin):
    """A prior over the subsets of one group of covariates. The engine normalises it and runs the search."""

    hook: ClassVar[str] = "hierx_selection_priors"
    exchangeable: ClassVar[bool] = False
    """Whether a subset's weight depends on its size alone. Only then may a group have more than 20 terms."""

    @abstractmethod
    def log_weight(self, subsets: BoolArray, terms: Sequence[Term]) -> FloatArray:
        """Log prior weights, up to a constant. `subsets` is (n_subsets, n_terms); −inf bars a subset."""

    def terms(self, table: "pd.DataFrame") -> Sequence[Term]:
        """How the group's columns become terms. `table` has those columns, and one row for each unit."""
        return [main_effect(table[name]) for name in table]

    def coefficient_sd(self, term: Term, effect_range: float) -> float:
        """The prior SD of an included coefficient, on the term's own scale."""
        return effect_range / (1.96 * term.width)


AnySelectionPrior = Annotated[SerializeAsAny[SelectionPrior], by_kind(SelectionPrior.hook)]
