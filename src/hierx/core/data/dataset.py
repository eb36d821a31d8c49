"""A study's data, read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from hierx.core.contracts.unit import Unit


@dataclass(frozen=True, eq=False)
class Dataset:
    """Units are in one canonical order, whatever the order of the rows, and have been through `Model.prepare`."""

    unit_columns: tuple[str, ...]  # as spelt in the study file
    units: tuple[Unit, ...]
    # One row for each unit, indexed from 0: the unit columns as text, then every covariate that is constant within
    # each unit, derived ones too. A column that the study uses has the study's spelling and no missing value.
    # Numbers are floats. Text is categorical, with the reference level first.
    covariates: pd.DataFrame
    notes: tuple[str, ...] = ()  # what was read, skipped or assumed, as sentences for the summary
    warnings: tuple[str, ...] = ()  # what the user should look at, such as two covariates that are copies
    failed: Mapping[tuple[str, ...], str] = field(default_factory=dict)  # units that `prepare` gave up on, and why
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # what became of each, by table
