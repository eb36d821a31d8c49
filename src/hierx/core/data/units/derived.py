"""Covariates that `data.derived` computes from others."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from hierx.core.data.settings import Categories, Derivation, Log, Ratio
from hierx.core.numerics.levels import level_name


def operands_of(derivation: Derivation) -> list[str]:
    operands = [derivation.of] if isinstance(derivation.of, str) else derivation.of
    return [operand for operand in operands if isinstance(operand, str)]


def compute(derivation: Derivation, columns: Mapping[str, pd.Series]) -> pd.Series:
    """Missing where the result is not finite."""
    if isinstance(derivation, Categories):
        if not derivation.breaks:
            return as_levels(columns[derivation.of])
        cuts = [level_name(cut) for cut in derivation.breaks]
        names = [f"below {cuts[0]}", *(f"{low} to {high}" for low, high in pairwise(cuts)), f"{cuts[-1]} and above"]
        edges = [-np.inf, *derivation.breaks, np.inf]
        return pd.cut(columns[derivation.of], edges, right=False, labels=derivation.labels or names).cat.as_unordered()
    with np.errstate(all="ignore"):
        if isinstance(derivation, Log):
            values = np.log(columns[derivation.of])
        else:
            first, *others = (columns[each] if isinstance(each, str) else each for each in derivation.of)
            values = first / others[0] if isinstance(derivation, Ratio) else math.prod(others, start=first)
    return values.where(np.isfinite(values))


def as_levels(column: pd.Series) -> pd.Series:
    return column.astype("category").cat.rename_categories(level_name)
