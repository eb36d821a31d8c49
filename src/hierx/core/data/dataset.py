"""A study's data, read and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hierx.core.contracts.unit import Unit
from hierx.core.numerics.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Segments:
    """The stretches of time in which no covariate in use changes, unit by unit."""

    changing: tuple[str, ...]  # the covariates that change within some unit
    table: pd.DataFrame  # as `Dataset.covariates`, with a row for each segment
    owners: IntArray
    starts: FloatArray  # a unit's first segment starts at −inf

    def of(self, units: Sequence[int]) -> "Segments":
        """For these units, which are numbered afresh."""
        kept = np.isin(self.owners, units)
        table = self.table[kept].reset_index(drop=True)
        return Segments(self.changing, table, np.searchsorted(units, self.owners[kept]), self.starts[kept])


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
    segments: Segments | None = None
