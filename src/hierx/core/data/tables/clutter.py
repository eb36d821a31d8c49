"""Rows that are not data: comments, empty rows, a row of units, a repeated header, totals."""

import re
from dataclasses import replace

import numpy as np

from hierx.core.data.tables.numbers import BELOW_LIMIT, MISSING
from hierx.core.data.tables.roles import plain_name
from hierx.core.data.tables.table import Table
from hierx.core.messages import InputError
from hierx.core.numerics.arrays import BoolArray, IntArray

_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median|std\.? ?dev\.?):?", re.IGNORECASE)
_WHOLE_ROW = re.compile(r"[^\s;,|]+([\s;,|]+(-?[\d.]+|NA)){2}([\s;,|].*)?")
_BESIDE_SUMMARY = re.compile(r"sd|sem?|cv ?%?|n|min|max|count", re.IGNORECASE)  # alone, these could be initials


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
    if len(table.cells) > 2 and (alone := _filled(table) == 1).any():
        problem = "a whole row in one cell. Separate the columns in the same way as in the header."
        table.refuse(alone & table.test(first, _WHOLE_ROW.fullmatch), problem, first)
        table = table.skip(alone & table.test(first, re.compile(r"^\W+$|\s").search), "comments")
    table = table.skip(_summaries(table, first), "totals or averages under the data")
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


def _filled(table: Table) -> IntArray:
    return sum((cells != "" for cells in table.cells.values()), np.zeros(len(table), dtype=int))


def _comments(table: Table, first: str, is_event_table: bool) -> BoolArray:
    if (marks := table.settings.comments) is not None:
        return table.test(first, lambda text: text.startswith(tuple(marks)))
    marked = table.test(first, lambda text: text.startswith(("#", "@", "C")) and text.casefold() not in MISSING)
    if not marked.any() or (first == "C" and "c" not in map(plain_name, table.settings.unit)):
        return marked
    is_data = marked.copy()
    candidates = table.take(marked)
    is_data[marked] = np.any([~np.isnan(candidates.parse(name)) for name in table.cells], axis=0)
    # Before a row of data, C or @ may just be the first letter of a name.
    named = is_data & table.test(first, re.compile(r"C|@[^\d\s]").match)
    is_number = ~np.isnan(table.parse(first))
    alone = table.test(first, re.compile(r"C(\s|$)").match)
    if not is_number.any() or is_number.sum() < (~marked).sum() - 2:  # a row of units or totals is no name
        return marked & ~named & (alone | ~table.test(first, re.compile("C").match))
    named &= ~alone
    doubtful = np.flatnonzero(named & table.test(first, re.compile(r"C[\d.-]+$").match))
    if is_event_table and doubtful.size:
        # NONMEM users disable a record by typing C before its ID, which leaves it among others with that ID.
        cells, kept = table.cells[first], np.flatnonzero(is_number)
        after = np.searchsorted(kept, doubtful)
        bare = np.array([text[1:] for text in cells[doubtful]], dtype=object)
        above, below = (cells[kept[np.clip(side, 0, kept.size - 1)]] == bare for side in (after - 1, after))
        single = ~np.isin(doubtful + 1, doubtful) & ~np.isin(doubtful - 1, doubtful)
        unclear = np.zeros(len(table), dtype=bool)
        unclear[doubtful] = ~((above & below & (after > 0) & (after < kept.size)) | ((above | below) & single))
        problem = 'which may be an ID or a comment. Under [data], set comments = ["C"] to skip it, or [] to keep it.'
        table.refuse(unclear, problem, first)
        named[doubtful] = False
    return marked & ~named


def _summaries(table: Table, first: str) -> BoolArray:
    """The last rows, if each has its own label such as Total or Mean."""
    labels: list[str] = []
    for text in table.cells[first][:0:-1]:
        if text in labels:
            labels = labels[: labels.index(text)]  # a label with several rows is a unit
            break
        if not (_SUMMARY.fullmatch(text) or _BESIDE_SUMMARY.fullmatch(text)):
            break
        labels.append(text)
    return np.arange(len(table)) >= len(table) - len(labels) * any(map(_SUMMARY.fullmatch, labels))


def _starts_with_units(table: Table) -> bool:
    """Whether the first row has no number, belongs to no unit, and has words above columns of numbers."""
    top = table.take(np.arange(min(len(table), 50)))
    numeric = {name: ~np.isnan(top.parse(name)) for name in top.cells}
    if len(top) < 2 or any(is_number[0] for is_number in numeric.values()):
        return False
    keys = [name for name in top.cells if plain_name(name) in map(plain_name, table.settings.unit)]
    words = [
        text
        for name, is_number in numeric.items()
        if name not in keys and is_number.any() and (text := top.cells[name][0]).casefold() not in MISSING
        if not (BELOW_LIMIT.fullmatch(text) or text[0] in "<>≤≥")
    ]
    if any(top.cells[name][0][:1].isalnum() and not numeric[name].any() for name in keys):
        return (
            len(words) > 1 and not np.all([table.cells[name][1:] == top.cells[name][0] for name in keys], axis=0).any()
        )
    return bool(words)
