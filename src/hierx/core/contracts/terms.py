"""Covariates as columns of a regression."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hierx.core.messages import InputError
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.levels import level_name, levels_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Term:
    """One or more columns that enter or leave the model together."""

    name: str  # in inclusion.csv
    labels: tuple[str, ...]  # one for each column, in population.csv
    values: FloatArray  # [unit, column]
    width: float = 1.0  # Δx, the plausible range of a column
    scale: float = 1.0  # the original units in one unit of `values`
    centre: float = 0.0  # the original value at which `values` is zero
    parents: tuple[str, ...] = ()  # the terms that this one is an interaction of
    by_segment: FloatArray | None = None  # [segment, column] for a covariate that changes; `values` are then zero

    @classmethod
    def indicator(cls, name: str, holds: "FloatArray | pd.Series") -> "Term":
        return cls(name, (name,), np.asarray(holds, dtype=float)[:, None])


def main_effect(column: "pd.Series") -> Term:
    """A number is standardised. Text, or a number with two values, becomes indicators against its first level."""
    name, levels = str(column.name), levels_of(column)
    if len(levels) < 2:
        raise InputError(
            f"the covariate {name!r} is the same for every unit, so it has no effect to estimate. Remove it."
        )
    if len(levels) > 2 and column.dtype.kind in "iuf":
        values = column.to_numpy(dtype=float)
        centre, scale = float(values.mean()), float(values.std(ddof=1))
        return Term(name, (name,), (values[:, None] - centre) / scale, 2 * 1.96, scale, centre)
    labels = (name,) if levels == [0, 1] else tuple(f"{name}={level_name(level)}" for level in levels[1:])
    indicators = np.column_stack([(column == level).to_numpy(dtype=float) for level in levels[1:]])
    return Term(labels[0] if len(labels) == 1 else name, labels, indicators)
