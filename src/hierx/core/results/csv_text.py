"""The one CSV writer."""

import csv
import re
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_BLOCK = 20_000  # rows that are held as text at a time


def write_csv(table: pd.DataFrame, destination: str | Path | IO[str]) -> None:
    """Write UTF-8 CSV in which no cell or header can run as a spreadsheet formula."""
    header = [inert(name) for name in table.columns]
    texts = [header, *(column.unique() for _, column in table.select_dtypes(exclude="number").items())]
    # The csv module quotes a carriage return only if it is part of the line ending.
    has_return = any("\r" in str(cell) for cells in texts for cell in cells)
    with (
        Path(destination).open("w", encoding="utf-8", newline="")
        if isinstance(destination, str | Path)
        else nullcontext(destination)
    ) as stream:
        writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL)
        writer.writerow(header)
        for start in range(0, len(table), _BLOCK):
            writer.writerows(zip(*(_cells(column) for _, column in table[start : start + _BLOCK].items()), strict=True))


def _cells(column: pd.Series) -> list[object]:
    """Each distinct value is spelt once, which is several times faster than `to_csv`."""
    codes, values = pd.factorize(column)  # a missing value has the code −1
    spell = "%.10g".__mod__ if column.dtype.kind == "f" else inert
    return np.array([*map(spell, values.tolist()), ""], dtype=object)[codes].tolist()


def inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
