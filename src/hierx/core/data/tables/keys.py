"""Unit keys: grouping rows by them, joining tables on them, and excluding units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hierx.core.data.settings import DataSettings
from hierx.core.data.tables.numbers import natural_key
from hierx.core.data.tables.table import Table
from hierx.core.messages import InputError, choices
from hierx.core.numerics.arrays import BoolArray, IntArray

Key = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Groups:
    """A table's rows, grouped by the unit columns that it has."""

    columns: tuple[str, ...]  # as spelt in the study
    keys: list[Key]  # in natural order
    of_row: IntArray

    def project(self, columns: Sequence[str]) -> list[Key]:
        places = [self.columns.index(column) for column in columns]
        return [tuple(key[place] for place in places) for key in self.keys]


def label(key: Key) -> str:
    return "/".join(key) or "the only unit"


def group_rows(table: Table, whole_key: bool = True) -> Groups:
    """Group by every unit column or, without `whole_key`, by whichever the table has."""
    found = {name: column for name in table.settings.unit if (column := table.find(name))}
    for name in table.settings.unit:
        if whole_key and name not in found:
            raise InputError(f"{table.name}: there is no column {name!r}, which data.unit names. {table.suggest(name)}")
    of_row = np.zeros(len(table), dtype=np.int64)
    for column in found.values():
        codes, texts = table.coded(column)
        blank = np.array([text in ("", ".") for text in texts], dtype=bool)[codes]
        remedy = "Fill it in on every row. In pandas, keep_default_na=False stops the ID `NA` from being lost."
        table.refuse(blank, f"so the row belongs to no unit. {remedy}", column)
        ranks = np.argsort(sorted(range(len(texts)), key=lambda code: natural_key(str(texts[code]))))
        of_row = pd.factorize(of_row * len(texts) + ranks[codes], sort=True)[0]
    example = np.zeros(of_row.max(initial=-1) + 1, dtype=np.int64)
    example[of_row] = np.arange(len(table))
    keys: list[Key] = list(zip(*(table.cells[column][example] for column in found.values()), strict=True)) or [()]
    return Groups(tuple(found), keys, of_row)


def join(units: Groups, needed: BoolArray, table: Table, groups: Groups) -> IntArray:
    """Each unit's group in another table, or −1. A needed unit that is there under another spelling is an error."""
    place = {key: index for index, key in enumerate(groups.keys)}
    wanted = units.project(groups.columns)
    found = np.array([place.get(key, -1) for key in wanted], dtype=np.int64)
    if (lost := np.flatnonzero(needed & (found < 0))).size:
        taken = set(wanted)
        spare = {_loosely(key): index for key, index in place.items() if key not in taken}
        for key in (wanted[unit] for unit in lost):
            if (index := spare.get(_loosely(key))) is not None:
                raise InputError(
                    f"{table.place(np.argmax(groups.of_row == index))}: the unit is spelt "
                    f"{label(groups.keys[index])!r} here and {label(key)!r} in the observations. IDs are text, so "
                    "the join fails only because of the spelling. Spell it in one way in both tables."
                )
    return found


def _loosely(key: Key) -> Key:
    return tuple(re.sub(r"^0+(?=\d)|(?<=\d)[.,]0*$", "", part).casefold() for part in key)


def excluded(units: Groups, settings: DataSettings) -> BoolArray:
    """Which units `data.exclude` names."""
    result = np.zeros(len(units.keys), dtype=bool)
    if not settings.exclude:
        return result
    labels = np.array([label(key) for key in units.keys], dtype=object)
    parts = dict(zip(units.columns, np.array(units.keys, dtype=object).T, strict=True))
    for entry in settings.exclude:
        if isinstance(entry, str):
            named = labels == entry
        else:
            for column in entry.keys() - parts.keys():
                raise settings.fault("exclude", f"{column!r} is not a unit column. {choices(column, parts)}")
            named = np.all([parts[column] == value for column, value in entry.items()], axis=0)
        if not named.any():
            raise settings.fault(
                "exclude",
                f"there is no unit {entry!r}. A unit's name is its {'/'.join(units.columns)}, "
                f"spelt as in the table, such as {labels[0]!r}.",
            )
        result |= named
    return result
