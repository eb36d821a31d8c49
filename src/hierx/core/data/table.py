"""A table of text cells that knows where each row came from."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierx.core.arrays import BoolArray, FloatArray, IntArray
from hierx.core.data.numbers import MISSING, comma_is_decimal, parse_numbers, plain_label
from hierx.core.data.roles import ALIASES, plain_name
from hierx.core.data.settings import DataSettings
from hierx.core.exceptions import InputError
from hierx.core.registry import choices

TextArray = NDArray[np.object_]


@dataclass
class Remarks:
    """What reading has to say, gathered for `Dataset.notes` and `Dataset.warnings`."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: Counter[tuple[str, str]] = field(default_factory=Counter)  # rows, by table and reason

    def sentences(self) -> tuple[str, ...]:
        skips = [f"Skipped {counted(n, 'row')} of {name}: {why}." for (name, why), n in self.skipped.items() if n]
        return tuple(dict.fromkeys([*self.notes, *skips]))


@dataclass(frozen=True, eq=False)
class Table:
    """Cells are stripped text, and an empty cell is "". A repeated column name is padded with spaces."""

    name: str
    cells: Mapping[str, TextArray]
    rows: IntArray  # as a spreadsheet numbers them
    files: TextArray  # each row's own file, which differs from `name` under a file pattern
    settings: DataSettings
    remarks: Remarks
    separator: str = ""

    def __len__(self) -> int:
        return self.rows.size

    def take(self, which: BoolArray | IntArray) -> Self:
        cells = {name: column[which] for name, column in self.cells.items()}
        return replace(self, cells=cells, rows=self.rows[which], files=self.files[which])

    def count(self, which: BoolArray, reason: str) -> None:
        self.remarks.skipped[self.name, reason] += int(which.sum())

    def skip(self, which: BoolArray, reason: str) -> Self:
        self.count(which, reason)
        return self.take(~which) if which.any() else self

    def place(self, position: int | np.integer[Any]) -> str:
        return f"{self.files[position]}, row {self.rows[position]}"

    def refuse(self, which: BoolArray, problem: str, column: str | None = None) -> None:
        """Raise for the first of these rows. With a column, the message opens with that cell."""
        if which.any():
            first, others = which.argmax(), int(which.sum()) - 1
            cell = f"{column} is {self.cells[column][first][:60]!r}, " if column else ""
            more = f" The same holds for {counted(others, 'more row')}." if others else ""
            raise InputError(f"{self.place(first)}: {cell}{problem}{more}")

    def find(self, name: str) -> str | None:
        """The column of this name: spelt exactly so, or else in another letter case or with a unit."""
        spellings: tuple[Callable[[str], str], ...] = (str.strip, lambda text: text.strip().casefold(), plain_name)
        for spelling in spellings:
            found = [column for column in self.cells if spelling(column) == spelling(name)]
            if len(found) > 1:
                names = " and ".join(repr(column.strip()) for column in found)
                raise InputError(f"{self.name}: the columns {names} could each be {name!r}. Rename or remove one.")
            if found:
                return found[0]
        return None

    def role(self, role: str) -> str | None:
        """The column that plays a role, if any does."""
        mapped = self.settings.columns
        if mapped.get(role) == "":
            return None
        if role in mapped and (column := self.find(mapped[role])):
            return column
        taken = {plain_name(name) for other, name in mapped.items() if other != role}
        if role in ALIASES:
            taken |= {plain_name(name) for name in self.settings.unit}
        names = [name for name in (role, *ALIASES.get(role, ())) if plain_name(name) not in taken]
        return next((column for name in names if (column := self.find(name))), None)

    def require(self, role: str) -> str:
        if column := self.role(role):
            return column
        raise InputError(
            f"{self.name}: there is no column {self.settings.columns.get(role) or role!r}. Name the right one under "
            f'[data], as in columns = {{ {role} = "NAME" }}. {self.suggest(role)}'
        )

    def suggest(self, name: str) -> str:
        return choices(name, list(self.cells)[:60])

    def test(self, column: str, holds: Callable[[str], object]) -> BoolArray:
        """Apply a test to each distinct cell once."""
        codes, texts = pd.factorize(self.cells[column])
        return np.array([bool(holds(text)) for text in texts], dtype=bool)[codes]

    def is_missing(self, column: str) -> BoolArray:
        return self.test(column, lambda text: text.casefold() in MISSING)

    def labels(self, column: str) -> TextArray:
        """Cells as labels, among which 1 and 1.0 are the same, and a missing one is "."."""
        codes, texts = pd.factorize(self.cells[column])
        return np.array([plain_label(text) for text in texts], dtype=object)[codes]

    def parse(self, column: str, cells: TextArray | None = None) -> FloatArray:
        """The column, or these cells in its place, as numbers. NaN marks a cell that is not one."""
        codes, texts = pd.factorize(self.cells[column] if cells is None else cells)
        return parse_numbers(texts, self.settings.decimal, lambda: self._uses_commas, self.separator)[codes]

    def numbers(self, column: str | None, which: BoolArray | None = None, cells: TextArray | None = None) -> FloatArray:
        """NaN marks a missing cell, or a row outside `which`. Any other text is an error."""
        if column is None:
            return np.full(len(self), np.nan)
        cells = self.cells[column] if cells is None else cells
        cells = cells if which is None else np.where(which, cells, "")
        values = self.parse(column, cells)
        bad = np.isnan(values)
        bad[bad] = [text.casefold() not in MISSING for text in cells[bad]]
        if bad.any():
            self.refuse(bad, _why_not_a_number(cells[bad.argmax()]), column)
        return values

    @cached_property
    def _uses_commas(self) -> bool:
        return any(comma_is_decimal(pd.unique(column)) for column in self.cells.values())


def _why_not_a_number(text: str) -> str:
    if re.fullmatch(r"[+-]?[\d.,]*\d[.,][\d.,]*", text):
        return (
            "and it is unclear whether the point or comma marks decimals or thousands. "
            'Write every number in one way, or set decimal = "." or decimal = "," under [data].'
        )
    if re.search(r"\d[:/]\d|\d-\d+-\d", text):
        return "which is a date or a clock time, not a number. Give elapsed times as numbers, such as 1.5."
    return "which is not a number. Correct it, leave the cell empty, or skip the row with data.ignore."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[object], most: int = 10) -> str:
    every = [str(name) for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")
