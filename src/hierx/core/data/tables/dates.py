"""Which cells are dates or clock times, and how many seconds each stands for."""

import re

import numpy as np
import pandas as pd

from hierx.core.data.tables.table import Table
from hierx.core.numerics.arrays import FloatArray

HOUR, DAY = 3600, 86_400
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_EITHER_ORDER = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b")
DATE = re.compile(
    rf"\d{{4}}[./-]\d\d?[./-]\d|{_EITHER_ORDER.pattern}|\d\d?\W{{0,2}}{_MONTH}\W?\d\d|{_MONTH} \d\d?,? \d{{4}}", re.I
)
# Days that cannot be counted as they are written: Tue, Day 2, or 3/14 with no year.
DAY_NAME = re.compile(r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?$|(day|d) ?-?\d+$|\d\d?[/-]\w{1,3}$", re.I)
CLOCK = re.compile(r"(\d+ days?,? )?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?$|\d\d?(:\d\d){0,2} ?[ap]m$", re.I)


def mostly(table: Table, column: str, pattern: re.Pattern[str]) -> bool:
    """Whether most of a column's filled cells start in this way."""
    is_text = np.isnan(table.parse(column))
    if not is_text.any() or not any(map(pattern.match, pd.unique(table.cells[column][is_text])[:20])):
        return False
    return bool(2 * table.test(column, pattern.match).sum() > (~table.is_missing(column)).sum())


def possible_orders(columns: list[tuple[Table, str]]) -> list[bool]:
    """The values of `day_first` that the study and the cells allow."""
    if (stated := columns[0][0].settings.day_first) is not None:
        return [stated]
    cells = (text for table, column in columns for text in table.coded(column)[1])
    parts = [match.groups() for text in cells if (match := _EITHER_ORDER.match(text))]
    # With a year of two digits, the first number may be the year too, so the cells settle nothing.
    orders = [first for first in (False, True) if all(int(each[first]) <= 12 or len(each[2]) < 4 for each in parts)]
    return orders or [False, True] if parts else [False]


def date_seconds(table: Table, column: str, day_first: bool) -> FloatArray:
    """Since 1970, or since day 0 in a column of whole days. NaN marks a cell that is no date."""
    if not mostly(table, column, DATE):
        days = table.parse(column)
        if np.nan_to_num(days).max() < 1e7:
            return np.where(days % 1 == 0, days * DAY, np.nan)
    codes, texts = table.coded(column)
    cells = pd.Series([_unambiguous(text, day_first) for text in texts], dtype=object)
    stamps = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
    return (stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()[codes]


def _unambiguous(text: str, day_first: bool) -> str | None:
    """pandas swaps an impossible day and month in silence, so a numbered month is put in its ISO place."""
    if match := _EITHER_ORDER.match(text):
        month, day, year = match[1 + day_first], match[2 - day_first], f"20{match[3]}"[-4:]
        return f"{year}-{month:0>2}-{day:0>2}{text[match.end() :]}" if int(month) <= 12 else None
    is_date = DATE.match(text) or re.fullmatch(r"\d{8}", text)
    return re.sub(r"(?<=[A-Za-z]\d{4}):", " ", text) if is_date else None  # SAS writes 01MAR2024:08:00


def clock_seconds(table: Table, column: str) -> FloatArray:
    """Since midnight. The hours may pass 24. NaN marks a cell that is no clock time."""
    codes, texts = table.coded(column)
    cells = pd.Series([text if CLOCK.match(text) else "" for text in texts], dtype=object)
    twelve_hour = cells.str.contains("m$", case=False)
    spans = pd.to_timedelta(cells.mask(twelve_hour).replace(r"^([^:]+:\d\d)$", r"\1:00", regex=True), errors="coerce")
    stamps = pd.to_datetime("1970-01-01 " + cells[twelve_hour], format="mixed", errors="coerce")
    return spans.dt.total_seconds().fillna((stamps - pd.Timestamp(0)).dt.total_seconds()).to_numpy()[codes]
