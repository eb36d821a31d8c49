"""The ways in which stage 2 can move the units."""

from typing import Literal, NamedTuple

Update = Literal["auto", "pooled", "exact", "plain", "normal_approximation", "point_estimates"]


class UpdateRule(NamedTuple):
    pooled: bool  # units may move among their stored draws
    exact: bool  # units may move by their likelihood, as they must where they share a parameter
    enlarges: bool = False  # weak pools may get more draws
    one_proposal: bool = False  # for each pooled unit in each sweep, as in the paper
    approximation: Literal["normal", "point"] | None = None  # what replaces each unit's likelihood

    @property
    def chooses(self) -> bool:
        return self.pooled and self.exact


UPDATES: dict[Update, UpdateRule] = {
    "auto": UpdateRule(pooled=True, exact=True, enlarges=True),
    "pooled": UpdateRule(pooled=True, exact=False, enlarges=True),
    "exact": UpdateRule(pooled=False, exact=True),
    "plain": UpdateRule(pooled=True, exact=False, one_proposal=True),
    "normal_approximation": UpdateRule(pooled=False, exact=True, approximation="normal"),
    "point_estimates": UpdateRule(pooled=True, exact=False, one_proposal=True, approximation="point"),
}
