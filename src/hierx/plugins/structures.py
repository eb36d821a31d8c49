"""Population structures: which units share which effect, and how the residuals are distributed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field, field_validator

from hierx.core.arrays import IntArray
from hierx.core.contracts.structure import PopulationStructure
from hierx.core.hookspecs import hookimpl

if TYPE_CHECKING:
    import pandas as pd


class _Levels(PopulationStructure):
    levels: list[str] = Field(default_factory=list)
    """The columns that group units, outermost first. Each adds an effect with the SD `sd_<level>`."""

    @field_validator("levels")
    @classmethod
    def _distinct(cls, levels: list[str]) -> list[str]:
        for level in levels:
            if levels.count(level) > 1:
                raise ValueError(f"{level!r} is listed twice. List each level once.")
        if "residual" in levels:
            raise ValueError("`sd_residual` is the units' own SD, so no level can be named 'residual'. Rename it.")
        return levels

    def columns(self) -> Sequence[str]:
        return self.levels

    def groups(self, table: "pd.DataFrame") -> Mapping[str, IntArray]:
        return {level: _numbered(table[self.levels[: depth + 1]]) for depth, level in enumerate(self.levels)}


def _numbered(table: "pd.DataFrame") -> IntArray:
    """Number the distinct rows in sorted order, which does not depend on the order of the units."""
    keys = [table[name].to_numpy() for name in table]  # by value: a name could also be that of the index
    return table.groupby(keys, dropna=False).ngroup().to_numpy()


class Nested(_Levels):
    """Normal effects, each level nested in those before it: visit 1 of subject A is not visit 1 of subject B."""

    kind: Literal["nested"] = "nested"


class Crossed(_Levels):
    """Normal effects for levels that cut across each other: batch 1 is the same batch for every subject."""

    kind: Literal["crossed"] = "crossed"
    levels: list[str] = Field(min_length=1)
    """The columns that group units. Each adds an effect with the SD `sd_<level>`."""

    def groups(self, table: "pd.DataFrame") -> Mapping[str, IntArray]:
        return {level: _numbered(table[[level]]) for level in self.levels}


@hookimpl
def hierx_population_structures() -> list[type[PopulationStructure]]:
    return [Nested, Crossed]
