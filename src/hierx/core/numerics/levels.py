"""The distinct values of a column, and their names."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def levels_of(column: "pd.Series") -> list[object]:
    """The values that occur, sorted. A categorical column keeps its own order, so its reference level is first."""
    if column.dtype.kind == "f":
        return np.unique(column.to_numpy()).tolist()
    return list(column.drop_duplicates().sort_values())


def level_name(level: object) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)
