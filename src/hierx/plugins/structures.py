"""Population structures: which units share which effect, and how the residuals are distributed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field, field_validator

from hierx.core.contracts.hookspecs import hookimpl
from hierx.core.contracts.structure import Conditional, PopulationStructure, Residuals
from hierx.core.messages import InputError
from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.plugins.lkj import draw_correlation, update_correlation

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

    def joins(self, other: PopulationStructure) -> bool:
        """Residuals are the units' own, whatever levels lie above them."""
        return super().joins(other.model_copy(update={"levels": self.levels}))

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


class StudentT(_Levels):
    """Nested levels, with Student t residuals for outlying units. `sd_residual` is the t distribution's scale."""

    kind: Literal["student_t"] = "student_t"
    residual: Literal[True] = True
    """Each unit has a residual of its own."""
    df: float = Field(default=4.0, ge=1, allow_inf_nan=False)
    """The degrees of freedom. Fewer give heavier tails."""

    def update(self, residuals: Residuals, previous: Conditional | None, rng: np.random.Generator) -> Conditional:
        """precision | residual ~ Gamma((df + 1) / 2, rate (df + (residual / sd)²) / 2)."""
        rate = np.square(residuals.values / residuals.sd)
        rate += self.df
        return Conditional(precision=rng.chisquare(self.df + 1, rate.shape) / rate)

    def draw(
        self,
        parameters: tuple[str, ...],
        n_units: int,
        known: Mapping[tuple[str, str], float],
        rng: np.random.Generator,
    ) -> Conditional:
        return Conditional(precision=rng.chisquare(self.df, (n_units, len(parameters), 1)) / self.df)


class Correlated(_Levels):
    """Nested levels, with a unit's residuals correlated between parameters. Each pair has a term `corr_<parameter>`."""

    kind: Literal["correlated"] = "correlated"
    residual: Literal[True] = True
    """Each unit has a residual of its own."""
    eta: float = Field(default=2.0, ge=0.5, allow_inf_nan=False)
    """The shape of the LKJ prior: 1 is flat over correlation matrices, and more favours weak correlations."""

    def update(self, residuals: Residuals, previous: Conditional | None, rng: np.random.Generator) -> Conditional:
        current = previous.correlation if previous else None
        if current is None:
            size, n_chains = residuals.sd.shape
            current = np.tile(np.eye(size), (n_chains, 1, 1))
        updated = update_correlation(current, residuals.values, residuals.sd, self.eta, rng)
        return replace(_with_terms(updated, residuals.parameters), lkj_shape=self.eta)

    def draw(
        self,
        parameters: tuple[str, ...],
        n_units: int,
        known: Mapping[tuple[str, str], float],
        rng: np.random.Generator,
    ) -> Conditional:
        if len(parameters) < 2:
            raise InputError(
                f"{parameters[0]!r} has no other parameter to be correlated with. Give a second one the `correlated` "
                "structure with the same `eta`, or use `nested`."
            )
        stated = np.array([[known.get((a, f"corr_{b}"), np.nan) for b in parameters] for a in parameters], dtype=float)
        stated = np.fmax(stated, stated.T)  # a pair may be named either way round
        np.fill_diagonal(stated, 1.0)
        if (correlation := draw_correlation(stated, self.eta, rng)) is None:
            raise InputError("no correlation matrix has the stated `corr_` values. Move them nearer to zero.")
        return _with_terms(correlation[None], parameters)


def _with_terms(correlation: FloatArray, names: tuple[str, ...]) -> Conditional:
    report = {(name, f"corr_{names[j]}"): correlation[:, i, j] for i, name in enumerate(names) for j in range(i)}
    return Conditional(correlation=correlation, report=report)


@hookimpl
def hierx_population_structures() -> list[type[PopulationStructure]]:
    return [Nested, Crossed, StudentT, Correlated]
