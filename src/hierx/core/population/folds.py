"""Which units are left out together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hierx.core.messages import InputError
from hierx.core.numerics.arrays import IntArray
from hierx.core.population.design import Design
from hierx.core.study.schema import Study


def fold_columns(study: Study, table: pd.DataFrame) -> list[str]:
    assert study.cross_validation
    return study.cross_validation.columns or list(study.data.unit)


def make_folds(study: Study, table: pd.DataFrame) -> list[IntArray]:
    """Each fold's units, as positions in `table`."""
    group = table.groupby(fold_columns(study, table), sort=False, observed=True).ngroup().to_numpy()
    folds: list[IntArray] = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    if len(table) - max(fold.size for fold in folds) < 2:
        raise InputError(
            "cross_validation.leave_out: one fold would leave fewer than two units to fit. Leave out smaller groups."
        )
    return folds


def unseen_levels(design: Design, folds: Sequence[IntArray]) -> dict[str, int]:
    """Each level of a covariate that only one fold has, with that fold. The other units say nothing of its effect."""
    fold_of = np.repeat(np.arange(len(folds)), [fold.size for fold in folds])[np.argsort(np.concatenate(folds))]
    found: dict[str, int] = {}
    for term in (term for each in design.parameters for term in each.regression.terms):
        if np.isin(term.values, (0, 1)).all():
            labels = (label if "=" in label else f"{label}=1" for label in term.labels)
            levels = dict(zip(labels, term.values.T > 0, strict=True))
            levels[f"the reference level of {term.name}"] = ~term.values.any(axis=1)
            found |= {level: int(fold_of[has][0]) for level, has in levels.items() if np.unique(fold_of[has]).size == 1}
    return found
