"""Covariates that change within a unit, as segments of its time."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hierx.core.data.tables.table import Table
from hierx.core.numerics.arrays import FloatArray, IntArray


def changes(table: Table, column: str, records: pd.DataFrame, rule: str) -> pd.DataFrame:
    """From each `group`'s `value` at each `time` and `row`: the `start` from which each new value holds."""
    by_group = records.groupby("group")
    back = np.zeros(len(table), dtype=bool)
    back[records.row] = by_group.time.diff() < 0
    problem = "but it changes in a unit whose clock restarts here. Add an occasion column to data.unit."
    table.refuse(back, problem, column)
    is_first = ~records.group.duplicated()
    # Carried back, a value holds from just after the row before, so that the events of that row keep their own.
    start = records.time if rule == "carry_forward" else np.nextafter(by_group.time.shift(), np.inf)
    records = records.assign(start=start.mask(is_first, -np.inf))[is_first | (records.value != by_group.value.shift())]
    return records.drop_duplicates(["group", "start"], keep="last")[["group", "start", "value"]]


def in_segments(by_name: Mapping[str, pd.DataFrame], units: IntArray) -> tuple[IntArray, FloatArray, pd.DataFrame]:
    """From each covariate's changes by `unit`: each segment's unit and start, and the values that hold in it."""
    columns = {name: each.set_index(["unit", "start"]).value for name, each in by_name.items()}
    firsts = pd.MultiIndex.from_arrays([units, np.full(units.size, -np.inf)], names=["unit", "start"])
    table = pd.DataFrame(columns)
    table = table.reindex(table.index.union(firsts)).sort_index().groupby("unit").ffill().loc[units]
    owners, starts = (table.index.get_level_values(name).to_numpy() for name in ("unit", "start"))
    return owners, starts, table.reset_index(drop=True)
