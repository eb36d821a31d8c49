"""Which units are left out together."""

import numpy as np
import pandas as pd

from hierx.core.messages import InputError
from hierx.core.numerics.arrays import IntArray
from hierx.core.study.schema import Study


def level_columns(study: Study, level: str, table: pd.DataFrame) -> list[str]:
    """The columns that name a level's groups. Under nesting, one subject's visit 1 is not another's."""
    for population in study.populations.values():
        for structure in population.structures():
            groups, columns = structure.groups(table), list(structure.columns())
            if level in groups and level in columns and np.unique(groups[level]).size > table[level].nunique():
                return columns[: columns.index(level) + 1]
    return [level]


def fold_columns(study: Study, table: pd.DataFrame) -> list[str]:
    assert study.cross_validation
    level = study.cross_validation.leave_out
    return list(study.data.unit) if level == "unit" else level_columns(study, level, table)


def make_folds(study: Study, table: pd.DataFrame) -> list[IntArray]:
    """Each fold's units, as positions in `table`."""
    group = table.groupby(fold_columns(study, table), sort=False, observed=True).ngroup().to_numpy()
    folds: list[IntArray] = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    if len(table) - max(fold.size for fold in folds) < 2:
        raise InputError(
            "cross_validation.leave_out: one fold would leave fewer than two units to fit. Leave out smaller groups."
        )
    return folds
