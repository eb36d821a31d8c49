"""From files and pandas tables to `Table`s, in which every cell is text."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hierx.core.data.settings import DataSettings
from hierx.core.data.tables.clutter import without_clutter
from hierx.core.data.tables.formats import check_size, read_text, read_transport, read_workbook
from hierx.core.data.tables.netcdf import read_posterior
from hierx.core.data.tables.roles import plain_name
from hierx.core.data.tables.stan import warm_up_lines
from hierx.core.data.tables.table import Remarks, Table, TextArray
from hierx.core.messages import InputError

_BLOCK = 50_000


def read_table(setting: str, settings: DataSettings, expected: Collection[str], remarks: Remarks) -> Table:
    """The table that `settings` names under `setting`. Its header is the row with most of the `expected` names."""
    source = getattr(settings, setting)
    expected = {plain_name(name) for name in expected}
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name is not None and name not in source.columns]
        frame = source.reset_index(named) if named else source
        table = _as_table(f"the {setting} table", list(frame.columns), frame, 1, settings, remarks)
        return replace(without_clutter(table, setting), setting=setting)
    paths = _matches(source, setting)
    check_size(source, sum(path.stat().st_size for path in paths))
    tables = [without_clutter(_read_file(path, setting, settings, expected, remarks), setting) for path in paths]
    return replace(tables[0] if paths == [source] else _stack(str(source), tables, paths), setting=setting)


def _matches(source: Path, setting: str) -> list[Path]:
    if source.is_file():
        return [source]
    folder = next(parent for parent in source.parents if parent.is_dir())
    found = folder.glob(str(source.relative_to(folder))) if re.search(r"[*?]", source.name) else ()
    if paths := sorted(path for path in found if path.is_file() and not path.name.startswith((".", "~$"))):
        return paths
    raise InputError(f"{source}: there is no such file. Correct data.{setting}; paths are relative to the study file.")


def _read_file(path: Path, setting: str, settings: DataSettings, expected: set[str], remarks: Remarks) -> Table:
    if path.suffix.lower() in (".xls", ".ods", ".sas7bdat", ".parquet", ".gz", ".zip"):
        raise InputError(f"{path}: {path.suffix} files are not read. Save the table as .csv, .xlsx or .xpt.")
    if path.suffix.lower() in (".nc", ".xpt"):
        is_draws = path.suffix.lower() == ".nc"
        frame = read_posterior(path, settings.unit, expected) if is_draws else read_transport(path, settings.encoding)
        return _as_table(str(path), list(frame.columns), frame, 1, settings, remarks)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheet = settings.sheet.get(setting) if isinstance(settings.sheet, dict) else settings.sheet
        above, header, body = read_workbook(path, sheet, expected)
        separator = ""
    else:
        above, header, body, separator = read_text(path, settings.encoding, expected)
    remarks.skipped[path.name, "above the header"] += above
    table = replace(_as_table(str(path), header, body, above + 2, settings, remarks), separator=separator)
    if separator and "lp__" in table.cells:
        with path.open(encoding=settings.encoding) as lines:
            return table.skip(np.isin(table.rows, warm_up_lines(lines)), "Stan's warm-up")
    return table


def _as_table(
    name: str, header: Sequence[Any], body: pd.DataFrame, first_row: int, settings: DataSettings, remarks: Remarks
) -> Table:
    cells: dict[str, TextArray] = {}
    for position, title in enumerate(header):
        column = _text(title)
        while column in cells:
            column += " "
        # In blocks, because a hash table of a million distinct cells does not fit in the processor's cache.
        blocks = (body.iloc[start : start + _BLOCK, position] for start in range(0, len(body) or 1, _BLOCK))
        cells[column] = np.concatenate([_texts(block) for block in blocks])
    files = np.array([name], dtype=object).repeat(len(body))
    return Table(name, cells, np.arange(len(body)) + first_row, files, settings, remarks)


def _texts(column: pd.Series) -> TextArray:
    codes, values = pd.factorize(column)  # a missing value has the code −1
    return np.array([*map(_text, values.tolist()), ""], dtype=object)[codes]


def _text(value: object) -> str:
    return unicodedata.normalize("NFC", str(value).strip())  # macOS keeps an accent apart from its letter


def _stack(name: str, tables: Sequence[Table], paths: Sequence[Path]) -> Table:
    """One table from one file for each unit. The file's name fills the unit column that the files lack."""
    spelling: dict[str, str] = {}
    frames: list[pd.DataFrame] = []
    for table, path in zip(tables, paths, strict=True):
        lacking = [column for column in table.settings.unit if not table.find(column)][:1]
        frame = pd.DataFrame({**table.cells, **dict.fromkeys(lacking, _text(path.stem))}, dtype=object)
        frame.columns = [spelling.setdefault(column.casefold(), column) for column in frame.columns]
        if frames and (frame.columns.has_duplicates or set(frame.columns) != set(frames[0].columns)):
            differing = ", ".join(sorted(set(frame.columns) ^ set(frames[0].columns)))
            raise InputError(f"{path}: its columns differ from those of {paths[0]} ({differing}). Make them the same.")
        frames.append(frame)
    whole = pd.concat(frames)
    return replace(
        tables[0],
        name=name,
        cells={column: cells.to_numpy(dtype=object) for column, cells in whole.items()},
        rows=np.concatenate([table.rows for table in tables]),
        files=np.concatenate([table.files for table in tables]),
    )
