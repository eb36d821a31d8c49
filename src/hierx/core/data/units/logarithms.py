"""Concentrations that are given as logarithms."""

import numpy as np
import pandas as pd

from hierx.core.contracts.unit_model import Needs
from hierx.core.data.tables.roles import speaks_of
from hierx.core.data.tables.table import Table
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray

LARGEST = 30  # no concentration has a logarithm beyond this


def natural(table: Table, column: str | None, values: FloatArray, which: BoolArray) -> FloatArray:
    """The values, with the logarithm that `data.dv_scale` names undone in these rows."""
    base = {"log": np.e, "log10": 10.0}.get(table.settings.dv_scale or "")
    if base is None:
        return values
    table.refuse(which & (np.abs(values) > LARGEST), "which is no logarithm. Correct it, or data.dv_scale.", column)
    return np.where(which, base ** np.where(which, values, 0), values)


def refuse_logarithms(table: Table, needs: Needs, column: str, values: FloatArray, units: IntArray) -> None:
    """`values` are NaN but for the first endpoint's. Noise makes a few slightly negative, and none on average."""
    measured = ~np.isnan(values)
    if not needs.concentration or table.settings.dv_scale or not measured.any():
        return
    own, negative = values[measured], values < 0
    if np.abs(own).max() > LARGEST or not (negative.any() or speaks_of(column, "log")):
        return
    last = pd.Series(values).groupby(units).last().dropna()
    ends_below = last.size >= 5 and last.mean() < -5 * last.sem()
    goes_deep = negative.sum() >= max(2, 0.1 * own.size) and np.median(values[negative]) < -0.25 * own.max()
    if ends_below or goes_deep or speaks_of(column, "log"):
        problem = (
            'and the column looks like the logarithm of a concentration. Under [data], set dv_scale = "log" or '
            '"log10", and then choose the `log_normal` error. If these are concentrations, set dv_scale = "natural".'
        )
        table.refuse(negative if negative.any() else measured, problem, column)
