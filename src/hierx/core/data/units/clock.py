"""Dates and clock times become hours since each person's first row."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from hierx.core.contracts.unit_model import Needs
from hierx.core.data.tables.dates import (
    CLOCK,
    DATE,
    DAY,
    DAY_NAME,
    HOUR,
    clock_seconds,
    date_seconds,
    mostly,
    possible_orders,
)
from hierx.core.data.tables.roles import ALIASES, plain_name, speaks_of
from hierx.core.data.tables.table import Table
from hierx.core.data.units.fates import unread_columns, way_out
from hierx.core.data.units.occasions import person_columns
from hierx.core.messages import InputError
from hierx.core.numerics.arrays import FloatArray, IntArray

LONG_UNITS, SHORT_UNITS = (1, 7, 30.44), (1 / 24, 1 / 1440)  # units of elapsed time, in days
EARLIEST_HOUR = 5  # at which a day's dosing and sampling are taken to start


def with_elapsed_times(tables: Mapping[str, Table], needs: Needs) -> dict[str, Table]:
    """The samples' and the doses' tables, with `elapsed` filled in if their times are not elapsed already."""
    clock = Clock(list(tables.values()), needs)
    dates = [table.role("date") for table in tables.values()]
    is_dated = clock.form == "dates" or (any(dates) and clock.takes(dates))
    if not is_dated:
        clock.refuse_unread_days()
    if not is_dated and clock.form == "numbers":
        return dict(tables)
    hours = np.split(clock.elapsed(dates if is_dated else None), np.cumsum([len(each) for each in tables.values()]))
    clock.tables[0].remarks.notes.append("Times are hours since each person's first row.")
    return {name: replace(table, elapsed=own) for (name, table), own in zip(tables.items(), hours, strict=False)}


def sortable_times(table: Table, column: str) -> FloatArray:
    """Numbers that put a column of times in order, whatever its form."""
    if mostly(table, column, DATE):
        return date_seconds(table, column, possible_orders([(table, column)])[0])
    return clock_seconds(table, column) if mostly(table, column, CLOCK) else table.parse(column)


class Clock:
    """The time columns of tables that must agree, with their rows end to end."""

    def __init__(self, tables: list[Table], needs: Needs) -> None:
        self.tables, self.needs, self.columns = tables, needs, [table.time_column() for table in tables]
        self.form, *others = map(_form, tables, self.columns)
        if set(others) - {self.form}:
            raise InputError(
                f"{tables[1].name}: its times are {others[0]}, but those of {tables[0].title} are {self.form}. "
                "Write them in one way."
            )
        read = clock_seconds if self.form == "clock times" else Table.parse
        self.hours = np.concatenate(list(map(read, tables, self.columns))) / (HOUR if read is clock_seconds else 1)
        is_elapsed = plain_name(self.columns[0]) in ALIASES["time"] or ((self.hours < 0) | (self.hours >= 24)).any()
        self.within_day = self.form == "clock times" or not is_elapsed

    def takes(self, dates: list[str | None]) -> bool:
        """Whether the column with the date's role is part of the clock, and not a record beside it."""
        if self.form == "clock times" or "date" in self.tables[0].settings.columns:
            return True
        verdict = self._judge(dates)
        if verdict == "unclear":
            self._refuse(dates)
        return verdict == "part"

    def _may_be_days(self, name: str) -> bool:
        """Whether a column with no role has the shape of the clock's days."""
        columns = [table.find(name) for table in self.tables]
        table, column = next((table, each) for table, each in zip(self.tables, columns, strict=True) if each)
        has_shape = mostly(table, column, DATE) or mostly(table, column, DAY_NAME) or self._counts_days(columns, name)
        return has_shape and self._judge(columns) != "apart"

    def refuse_unread_days(self) -> None:
        for table in self.tables if self.within_day else ():
            for name in unread_columns(table, self.needs):
                if self._may_be_days(name):
                    self._refuse([each.find(name) for each in self.tables])

    def elapsed(self, dates: list[str | None] | None) -> FloatArray:
        first, column = self.tables[0], self.columns[0]
        if self.needs.time_unit not in ("", "h"):
            raise InputError(
                f"{first.name}: {column} is read as dates or clock times, but this model counts in "
                f"{self.needs.time_unit} from a zero of its own. Give the times as numbers in that unit."
            )
        if dates is None:
            self._refuse_midnight()
            return self._since_first(np.round(self.hours * HOUR, 6))
        columns = self.columns if self.form == "dates" else dates
        for table, found in zip(self.tables, columns, strict=True):
            found or table.require("date")
        readings = self._seconds(columns)
        if self.form != "dates":
            readings = [each // DAY * DAY + np.round(self.hours * HOUR, 6) for each in readings]
        hours, *others = map(self._since_first, readings)
        if others:
            problem = "and the order of day and month is unclear. Under [data], set day_first = true or false."
            self._refuse_rows(~np.isclose(hours, others[0], equal_nan=True), problem, columns)
        return hours

    @cached_property
    def _people(self) -> IntArray:
        return self._groups(person_columns(self.tables[0].settings))

    @cached_property
    def _units(self) -> IntArray:
        return self._groups(self.tables[0].settings.unit)

    @cached_property
    def _start(self) -> float:
        """When a typical unit's rows begin. Elapsed time begins at zero, and a working day does not."""
        last = self.tables[-1]  # the doses, if they have a table
        grouped = pd.Series(self.hours[-len(last) :]).groupby(self._units[-len(last) :])
        return float((grouped.first() if last.setting == "events" else grouped.min()).median())

    def _groups(self, names: list[str]) -> IntArray:
        codes = np.zeros(self.hours.size, dtype=np.int64)
        for name in names:
            cells = [table.cells[column] for table in self.tables if (column := table.find(name))]
            if len(cells) == len(self.tables):
                codes = pd.factorize(codes * codes.size + pd.factorize(np.concatenate(cells))[0])[0]
        return codes

    def _seconds(self, columns: list[str | None] | list[str]) -> list[FloatArray]:
        """Each row's date, under each order of day and month that is possible."""
        pairs = list(zip(self.tables, columns, strict=True))
        return [
            np.concatenate([date_seconds(table, each, order) if each else table.numbers(None) for table, each in pairs])
            for order in possible_orders([(table, each) for table, each in pairs if each])
        ]

    def _since_first(self, seconds: FloatArray) -> FloatArray:
        return (seconds - pd.Series(seconds).groupby(self._people).transform("min").to_numpy()) / HOUR

    def _judge(self, columns: list[str | None]) -> Literal["part", "apart", "unclear"]:
        stamps = self._seconds(columns)
        readings = [each // DAY for each in stamps]

        def keeps_step(units: tuple[float, ...]) -> bool:
            gaps = ((days - self.hours * unit, max(1, unit / 2)) for days in readings for unit in units)
            return any(_widest(gap, self._units) < slack for gap, slack in gaps)

        if np.isnan(readings).all():  # days that cannot be counted may still be seen to change
            cells = [
                table.labels(each) if each else np.full(len(table), ".")
                for table, each in zip(self.tables, columns, strict=True)
            ]
            codes = np.where((joined := np.concatenate(cells)) == ".", np.nan, pd.factorize(joined)[0])
            is_of_day = self.form == "clock times" or (self.within_day and self._start > 0)
            return "unclear" if is_of_day and _widest(codes, self._people) else "apart"
        if not any(_widest(days, self._people) for days in readings):
            return "apart"
        if self.form == "clock times":
            return "part"
        if not self.within_day:
            return "apart" if self._start <= 0 or keeps_step(LONG_UNITS + SHORT_UNITS) else "unclear"
        if self._start > 0:  # below 1, the times may be a spreadsheet's fractions of a day
            return "unclear" if self._start < 1 or keeps_step(LONG_UNITS) else "part"
        is_timed = any(_widest(each / HOUR - self.hours, self._units) < 1 for each in stamps)
        return "apart" if is_timed or not _widest(readings[0], self._units) or keeps_step(LONG_UNITS) else "unclear"

    def _counts_days(self, columns: list[str | None], name: str) -> bool:
        """Whole numbers that never fall, and that rise whenever the hours go back."""
        days = np.concatenate(
            [
                table.parse(each) if each else table.numbers(None)
                for table, each in zip(self.tables, columns, strict=True)
            ]
        )
        if np.isnan(days).all() or (days % 1 > 0).any():
            return False
        if speaks_of(name, "day"):
            return True
        if self.form == "numbers" and self._start <= 0:
            return False
        steps = pd.DataFrame({"days": days, "hours": self.hours}).dropna()
        steps = steps.groupby(self._units[steps.index]).diff()
        rises, back = steps["days"] > 0, steps["hours"] < 0
        if not rises.any() or (steps["days"] < 0).any() or (back & ~rises).any():
            return False
        # A count of samples, or a nominal time, rises with every row.
        return bool(back.any() or (self._start >= EARLIEST_HOUR and (~rises & (steps["hours"] > 0)).any()))

    def _refuse(self, columns: list[str | None]) -> None:
        table, column = next((table, each) for table, each in zip(self.tables, columns, strict=True) if each)
        raise InputError(
            f"{table.name}: the column {column} changes within a person, and may be the day to which "
            f"{table.time_column()} adds the hours. {way_out(column, 'date')} If it marks separate occasions, "
            "add it to data.unit."
        )

    def _refuse_midnight(self) -> None:
        source = np.repeat(np.arange(len(self.tables)), [len(table) for table in self.tables])
        back = pd.Series(self.hours).groupby([source, self._units]).diff().to_numpy() < 0
        problem = "earlier than this unit's row before it, and there is no date. Add a column DATE, or sort the rows."
        self._refuse_rows(back, problem, self.columns)

    def _refuse_rows(self, which: np.ndarray, problem: str, columns: list[str | None] | list[str]) -> None:
        for table, column in zip(self.tables, columns, strict=True):
            table.refuse(which[: len(table)], problem, column)
            which = which[len(table) :]


def _form(table: Table, column: str) -> str:
    if mostly(table, column, DATE):
        if (has_hour := table.test(column, lambda text: ":" in text)).any():
            problem = "a date with no time of day, unlike the others. Add the time, or skip the row with data.ignore."
            table.refuse(table.test(column, DATE.match) & ~has_hour, problem, column)
        return "dates"
    if mostly(table, column, CLOCK):
        return "clock times"
    texts, digits = table.coded(column)[1], re.compile(r"([01]\d|2[0-4])[0-5]\d|\.?").fullmatch
    if all(map(digits, texts)):
        problem = "which may be a clock time. Write it with a colon, as in 08:00, or else drop the leading zeros."
        table.refuse(table.test(column, lambda text: text.startswith("0")), problem, column)
    return "numbers"


def _widest(values: FloatArray, groups: IntArray) -> float:
    """The largest range within a group."""
    grouped = pd.Series(values).groupby(groups)
    return float(np.nan_to_num((grouped.max() - grouped.min()).max()))
