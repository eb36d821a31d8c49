"""Rows that are not data: comments, empty rows, a row of units, a repeated header."""

import re
from dataclasses import replace

import numpy as np

from hierx.core.arrays import BoolArray
from hierx.core.data.numbers import MISSING
from hierx.core.data.roles import plain_name
from hierx.core.data.table import Table
from hierx.core.exceptions import InputError


def without_clutter(table: Table, setting: str) -> Table:
    """Skip and count such rows, and refuse rows whose cells do not line up with the header."""
    if not any(name.strip() for name in table.cells):
        raise InputError(f"{table.name}: the table has no named columns. It needs a header row and data.")
    table = table.skip(_filled(table) == 0, "empty")
    # Empty columns to the left of a table are only a margin.
    table = replace(table, cells={name: cells for name, cells in table.cells.items() if name.strip() or any(cells)})
    first = next(iter(table.cells))
    repeated = np.all([cells == name.strip() for name, cells in table.cells.items()], axis=0)
    table = table.skip(repeated, "the header again")
    table = table.skip(_comments(table, first, setting == "events"), "comments")
    if len(table.cells) > 2:
        table = table.skip((_filled(table) == 1) & table.test(first, lambda text: " " in text), "comments")
    if _starts_with_units(table):
        table = table.skip(np.arange(len(table)) == 0, "units under the header")
    if not len(table):
        raise InputError(f"{table.name}: there are no rows of data under the header. Check the file and data.comments.")
    *_, last = table.cells
    if table.separator and not last.strip():
        problem = "this row has more cells than the header has names. Look for a stray separator or a decimal comma."
        table.refuse(table.cells[last] != "", problem)
    elif table.separator == " ":
        problem = "this row has too few cells, and with spaces between columns the gap has no place. Fill it with `.`."
        table.refuse(table.cells[last] == "", problem)
    return replace(table, cells={name: cells for name, cells in table.cells.items() if name.strip()})


def _filled(table: Table) -> np.ndarray:
    return sum((cells != "" for cells in table.cells.values()), np.zeros(len(table), dtype=int))


def _comments(table: Table, first: str, is_event_table: bool) -> BoolArray:
    if (marks := table.settings.comments) is not None:
        return table.test(first, lambda text: text.startswith(tuple(marks)))
    marked = table.test(first, lambda text: text.startswith(("#", "@")) and text.casefold() not in MISSING)
    with_c = table.test(first, lambda text: text.startswith("C"))
    if not with_c.any():
        return marked
    if first == "C" and plain_name(first) not in map(plain_name, table.settings.unit):
        return marked | with_c
    has_number = np.any([~np.isnan(table.parse(name)) for name in table.cells], axis=0)
    is_number = ~np.isnan(table.parse(first))
    if not (is_number.any() and (is_number | with_c | marked | ~has_number).all()):
        # Among names, C is an ID like any other, unless it opens a sentence.
        return marked | (with_c & ~has_number & table.test(first, lambda text: re.match(r"C(\s|$)", text)))
    comment = with_c & (~has_number | table.test(first, lambda text: re.match(r"C(\s|$)", text)))
    if is_event_table:
        # NONMEM users disable a record by typing C before its ID, which leaves it between others with that ID.
        cells, kept = table.cells[first], np.flatnonzero(is_number)
        doubtful = np.flatnonzero(with_c & ~comment)
        after = np.searchsorted(kept, doubtful)
        bare = np.array([text[1:] for text in cells[doubtful]], dtype=object)
        beside = [cells[kept[np.clip(side, 0, kept.size - 1)]] == bare for side in (after - 1, after)]
        alone = ~np.isin(doubtful + 1, doubtful) & ~np.isin(doubtful - 1, doubtful)
        comment[doubtful] = (beside[0] & beside[1] & (after > 0) & (after < kept.size)) | (
            np.any(beside, axis=0) & alone
        )
        problem = 'which may be an ID or a comment. Under [data], set comments = ["C"] to skip it, or [] to keep it.'
        table.refuse(with_c & ~comment, problem, first)
    return marked | comment


def _starts_with_units(table: Table) -> bool:
    """Whether the first row has no number, belongs to no unit, and has text above a column of numbers."""
    top = table.take(np.arange(min(len(table), 50)))
    numeric = {name: ~np.isnan(top.parse(name)) for name in top.cells}
    if len(top) < 2 or any(is_number[0] for is_number in numeric.values()):
        return False
    unit = {plain_name(name) for name in table.settings.unit}
    keys = [cells for name, cells in table.cells.items() if plain_name(name) in unit]
    if keys and np.all([cells[1:] == cells[0] for cells in keys], axis=0).any():
        return False
    return any(
        plain_name(name) not in unit and is_number.any() and not top.is_missing(name)[0]
        for name, is_number in numeric.items()
    )
