"""The one CSV writer."""

import csv
import re
from pathlib import Path
from typing import IO

import pandas as pd

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(table: pd.DataFrame, destination: str | Path | IO[str]) -> None:
    """Write UTF-8 CSV in which no cell or header can run as a spreadsheet formula."""
    safe = table.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "iufb":
            safe.isetitem(position, table.iloc[:, position].astype(object).map(inert))
    safe.columns = [inert(name) for name in table.columns]
    # The csv module quotes a carriage return only if it is part of the line ending.
    texts = [safe.columns, *(column for _, column in safe.select_dtypes(exclude="number").items())]
    has_return = any("\r" in str(cell) for column in texts for cell in column.unique())
    quoting = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    safe.to_csv(destination, index=False, float_format="%.10g", encoding="utf-8", lineterminator="\n", quoting=quoting)


def inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
