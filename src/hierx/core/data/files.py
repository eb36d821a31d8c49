"""From files and pandas tables to `Table`s: find the header, and drop what is not data."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hierx.core.data.clutter import without_clutter
from hierx.core.data.netcdf import read_posterior
from hierx.core.data.roles import plain_name
from hierx.core.data.settings import DataSettings
from hierx.core.data.table import Remarks, Table, TextArray
from hierx.core.exceptions import InputError
from hierx.core.wording import choices

MAX_BYTES = 500_000_000  # of a text file, of a workbook once unpacked, and of all the files that a pattern matches
HEADER_SEARCH = 200  # rows
_BLOCK = 50_000
_SPACES = r"\s+"
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+\.?")


def read_table(setting: str, settings: DataSettings, expected: Collection[str], remarks: Remarks) -> Table:
    """The table that `settings` names under `setting`. Its header is the row with most of the `expected` names."""
    source = getattr(settings, setting)
    expected = {plain_name(name) for name in expected}
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name is not None and name not in source.columns]
        frame = source.reset_index(named) if named else source
        table = _as_table(f"the {setting} table", list(frame.columns), frame, 1, settings, remarks)
        return without_clutter(table, setting)
    paths = _matches(source, setting)
    _check_size(source, sum(path.stat().st_size for path in paths))
    tables = [without_clutter(_read_file(path, setting, settings, expected, remarks), setting) for path in paths]
    return tables[0] if paths == [source] else _stack(str(source), tables, paths)


def _matches(source: Path, setting: str) -> list[Path]:
    if source.is_file():
        return [source]
    folder = next(parent for parent in source.parents if parent.is_dir())
    found = folder.glob(str(source.relative_to(folder))) if re.search(r"[*?]", source.name) else ()
    if paths := sorted(path for path in found if path.is_file() and not path.name.startswith((".", "~$"))):
        return paths
    raise InputError(f"{source}: there is no such file. Correct data.{setting}; paths are relative to the study file.")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: {size / 1e6:,.0f} MB of data is over the limit of {MAX_BYTES / 1e6:,.0f} MB. "
            "Remove the columns that the study does not use, or split the study."
        )


def _read_file(path: Path, setting: str, settings: DataSettings, expected: set[str], remarks: Remarks) -> Table:
    if path.suffix.lower() in (".xls", ".ods", ".sas7bdat", ".xpt", ".parquet", ".gz", ".zip"):
        raise InputError(f"{path}: {path.suffix} files are not read. Save the table as .csv or .xlsx.")
    if path.suffix.lower() == ".nc":
        draws = read_posterior(path, settings.unit, expected, _check_size)
        return _as_table(str(path), list(draws.columns), draws, 1, settings, remarks)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheet = settings.sheet.get(setting) if isinstance(settings.sheet, dict) else settings.sheet
        above, header, body = _read_workbook(path, sheet, expected)
        separator = ""
    else:
        above, header, body, separator = _read_text(path, settings.encoding, expected)
    remarks.skipped[path.name, "above the header"] += above
    return replace(_as_table(str(path), header, body, above + 2, settings, remarks), separator=separator)


def _read_text(path: Path, encoding: str, expected: set[str]) -> tuple[int, list[str], pd.DataFrame, str]:
    try:
        text = path.read_text(encoding=encoding)
    except (UnicodeError, LookupError):
        text = "\0"
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check that the file can be opened.") from None
    if "\0" in text:
        raise InputError(
            f"{path}: this is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or name its encoding "
            'under [data], as in encoding = "cp1252" or encoding = "utf-16".'
        )
    lines = text.split("\n", HEADER_SEARCH)
    candidates = [
        (_header_score(cells, expected), -above, -rank, cells, separator)
        for above, line in enumerate(lines[:HEADER_SEARCH])
        for rank, separator in enumerate(("\t", ";", ",", "|", _SPACES))
        # Spaces separate columns only where nothing else does.
        if (cells := _split(line, separator)) and (separator != _SPACES or not re.search(r"[;,|]", line))
    ]
    if not candidates:
        raise InputError(f"{path}: the file is empty. It needs a header row and data.")
    _, above, _, header, separator = max(candidates)
    if separator == "\t" and "\t" not in lines[-above]:
        separator = ";"  # one column, whose numbers may have decimal commas
    # One column more than the header has, in which a row that is too long shows up.
    slots = range(len(header) + 1)
    first = (" " if separator == _SPACES else separator).join(map(str, slots))
    try:
        body = pd.read_csv(
            io.BytesIO("\n".join([first, *lines[1 - above :]]).encode()),
            sep=separator,
            usecols=slots,
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise InputError(f"{path}: the table cannot be parsed. Look for a quote that is not closed. {error}") from None
    return -above, [*header, ""], body, " " if separator == _SPACES else separator


def _split(line: str, separator: str) -> list[str]:
    line = line[:100_000]  # within the csv module's limit on one cell
    if separator == _SPACES:
        line, separator = re.sub(r"^#\s+", "#", line.replace("\t", " ").strip()), " "
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _header_score(cells: Iterable[Any], expected: set[str]) -> tuple[int, bool, int]:
    """Expected names count first. Then a row with no comment mark, and then its other names."""
    texts = [text for cell in cells if (text := str(cell).strip())]
    names = [plain_name(text) for text in texts if len(text) < 200 and not _NUMBER.fullmatch(text)]
    known = len(expected.intersection(names))
    prose = bool(texts) and (texts[0] in "#@C" or texts[0][0] in "#@") and known < len(names)
    return known, not prose, len(names) if known < 2 else 0


def _read_workbook(path: Path, sheet: str | None, expected: set[str]) -> tuple[int, list[Any], pd.DataFrame]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails in many ways
        raise InputError(f"{path}: this is not a readable workbook ({error}). Save it again as .xlsx.") from None
    headers = {
        name: max((_header_score(row, expected), -above) for above, row in enumerate(islice(rows, HEADER_SEARCH)))
        for name, frame in sheets.items()
        if len(rows := frame.to_numpy())
    }
    if not headers:
        raise InputError(f"{path}: the workbook is empty. It needs a header row and data.")
    if sheet is None:
        most = max(score[0] for score, _ in headers.values())
        sheet, *others = (name for name, (score, _) in headers.items() if score[0] == most)
        if others:
            raise InputError(f"{path}: several sheets could hold the table. Set data.sheet. {choices('', headers)}")
    if sheet not in headers:
        raise InputError(f"{path}: no sheet named {sheet!r} has data. Correct data.sheet. {choices(sheet, headers)}")
    above = -headers[sheet][1]
    cells = sheets[sheet].where(sheets[sheet].notna(), "an error value")  # pandas reads #DIV/0! as NaN
    return above, list(cells.iloc[above]), cells.iloc[above + 1 :]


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
