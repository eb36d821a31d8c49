"""Selection among main effects and their pairwise interactions."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from hierx import BoolArray, FloatArray, InputError, SelectionPrior, Term, hookimpl, main_effect

if TYPE_CHECKING:
    import pandas as pd


class Heredity(SelectionPrior):
    """An interaction can be in the model only with its main effects. Each is named `first:second`."""

    kind: Literal["heredity"] = "heredity"
    pairs: list[tuple[str, str]] | None = None
    """The pairs of columns that may interact. Default: all, which is too many for more than five columns."""
    needs: Literal["both", "either"] = "both"
    """Which of its main effects an interaction needs: strong or weak heredity."""
    main: float = Field(default=0.5, gt=0, lt=1)
    """The prior probability of each main effect."""
    interaction: float = Field(default=0.5, gt=0, lt=1)
    """The prior probability of an interaction, given the main effects that it needs."""

    def terms(self, table: "pd.DataFrame") -> Sequence[Term]:
        mains = {column: main_effect(table[column]) for column in table}
        allowed = {frozenset(pair): pair for pair in combinations(mains, 2)}
        for pair in self.pairs or ():
            if frozenset(pair) not in allowed:
                raise InputError(f"heredity: the pair {list(pair)} must name two of the columns {', '.join(mains)}.")
        chosen = allowed.keys() if self.pairs is None else set(map(frozenset, self.pairs))
        products = [_product(mains[first], mains[second]) for key, (first, second) in allowed.items() if key in chosen]
        return [*mains.values(), *products]

    def log_weight(self, subsets: BoolArray, terms: Sequence[Term]) -> FloatArray:
        included = {term.name: column for term, column in zip(terms, subsets.T, strict=True)}
        rule, total = np.all if self.needs == "both" else np.any, np.zeros(len(subsets))
        for term in terms:
            chance = (
                self.interaction * rule([included[name] for name in term.parents], axis=0)
                if term.parents
                else self.main
            )
            with np.errstate(divide="ignore"):
                total += np.log(np.where(included[term.name], chance, 1 - chance))
        return total


def _product(first: Term, second: Term) -> Term:
    values = (first.values[:, :, None] * second.values[:, None, :]).reshape(len(first.values), -1)
    return Term(
        name=f"{first.name}:{second.name}",
        labels=tuple(map(":".join, product(first.labels, second.labels))),
        values=values,
        width=max(first.width, second.width),  # the product of two standardised columns has an SD of about 1 too
        scale=first.scale * second.scale,
        parents=(first.name, second.name),
    )


@hookimpl
def hierx_selection_priors() -> list[type[SelectionPrior]]:
    return [Heredity]
