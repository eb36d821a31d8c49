"""Dates and clock times become hours since each person's first row."""

from datetime import date, datetime, time

import pandas as pd
import pytest
from core.data.tables import read

from hierx import InputError, Needs

MOMENTS = [datetime(2024, 2, 28, 8), datetime(2024, 2, 28, 14, 30), datetime(2024, 3, 1, 7, 15)]
HOURS = [6.5, 47.25]


def events(**columns):
    return pd.DataFrame({"ID": 1, **columns, "AMT": [10, None, None], "DV": [None, 5, 2]})


def spelt(form):
    return [moment.strftime(form) for moment in MOMENTS]


@pytest.mark.parametrize("day", ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d%b%Y", "%d-%b-%y", "%B %d, %Y"])
@pytest.mark.parametrize("hour", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_one_column_or_two(day, hour):
    for table in (events(DATE=spelt(day), TIME=spelt(hour)), events(TIME=spelt(f"{day} {hour}"))):
        [unit] = read(events=table).units
        assert (unit.doses[0].time, unit.times.tolist()) == (0, HOURS)


@pytest.mark.parametrize(
    "columns",
    [
        {"TIME": MOMENTS},
        {"DATE": spelt("%Y-%m-%dT%H:%M:%SZ")},
        {"TIME": spelt("%d%b%Y:%H:%M:%S")},
        {"DATE": spelt("%Y%m%d"), "TIME": [8, 14.5, 7.25]},
        {"DATE": [1, 1, 3], "TIME": ["8:00", "14:30", "7:15"]},
        {"TIME": ["0:00", "6:30", "47:15"]},
        {"TIME": pd.to_timedelta([0, *HOURS], unit="h")},
    ],
)
def test_other_forms(columns):
    assert read(events=events(**columns)).units[0].times.tolist() == HOURS


def test_spreadsheet_cells(tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["ID", "DATE", "TIME", "AMT", "DV"])
    for moment, amount, value in zip(MOMENTS, [10, None, None], [None, 5, 2], strict=True):
        book.active.append([1, date(*moment.timetuple()[:3]), time(moment.hour, moment.minute), amount, value])
    book.save(tmp_path / "book.xlsx")
    assert read(events=tmp_path / "book.xlsx").units[0].times.tolist() == HOURS


@pytest.mark.parametrize(
    ("name", "days", "hours"),
    [
        ("drawn", spelt("%Y-%m-%d"), spelt("%H:%M")),
        ("D", [1, 1, 3], [8, 14.5, 7.25]),
        ("Study day", [1, 1, 3], [0, 6.5, 23.25]),
        ("DATE", spelt("%Y-%m-%d"), [0, 6.5, 23.25]),
    ],
)
def test_days_that_may_be_part_of_the_clock_need_a_word_from_the_study(name, days, hours):
    table = events(**{name: days}, TIME=hours)
    with pytest.raises(InputError, match=f'date = "{name}"'):
        read(events=table)
    assert read(events=table, columns={"date": name}).units[0].times[0] == 6.5
    assert read(events=table, columns={"date": name}).units[0].times[1] % 24 == 23.25


def test_whole_days_are_suspect_even_where_the_hours_rise():
    with pytest.raises(InputError, match='date = "J"'):
        read(events=events(J=[1, 1, 2], TIME=[8, 9, 10]))
    assert read(events=events(J=[1, 2, 3], TIME=[8, 9, 10])).units[0].times.tolist() == [9, 10]


@pytest.mark.parametrize("times", [[0, 6.5, 47.25], [0, 390, 2835], [0, 0.27, 1.97], [100, 106.5, 147.25]])
def test_a_date_beside_elapsed_times_is_only_a_record(times):
    assert read(events=events(DATE=spelt("%Y-%m-%d"), TIME=times)).units[0].times.tolist() == times[1:]


def test_time_stamps_that_agree_with_elapsed_hours_are_only_a_record():
    stamps = ["2024-03-01 20:00", "2024-03-01 21:02", "2024-03-02 08:00"]
    assert read(events=events(drawn=stamps, TIME=[0, 1, 12])).units[0].times.tolist() == [1, 12]


def test_the_order_of_day_and_month_matters_only_where_it_changes_the_hours():
    hours = ["8:00", "9:00", "10:00"]
    assert read(events=events(DATE="03/04/2024", TIME=hours)).units[0].times.tolist() == [1, 2]
    table = events(DATE=["03/04/2024", "03/04/2024", "04/04/2024"], TIME=hours)
    with pytest.raises(InputError, match=r"row 3: DATE is '04/04/2024'.*day_first"):
        read(events=table)
    assert [read(events=table, day_first=first).units[0].times[1] for first in (True, False)] == [26, 31 * 24 + 2]


def test_each_person_has_one_origin_across_tables_and_occasions(table):
    samples = table("ID,OCC,DATE,TIME,DV\na,1,2024-03-02,9,5\na,2,2024-03-03,9,4\nb,1,2025-01-01,7,3")
    doses = table("ID,DATE,TIME,AMT\nb,2025-01-01,6,10\na,2024-03-01,20,10")
    units = read(observations=samples, doses=doses, unit=["ID", "OCC"]).units
    assert [(unit.doses[0].time, *unit.times) for unit in units] == [(0, 13), (0, 37), (0, 1)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"TIME": spelt("%H:%M")}, "row 3: TIME is '07:15', earlier .* no date"),
        ({"DATE": ["2024-02-28", None, "2024-03-01"], "TIME": spelt("%H:%M")}, "row 2: DATE is ''"),
        ({"DATE": ["2024-02-28", "2024-02-30", "2024-03-01"], "TIME": spelt("%H:%M")}, "row 2: DATE is '2024-02-30'"),
        ({"DATE": ["13/01/2024", "01/13/2024", "14/01/2024"], "TIME": spelt("%H:%M")}, "order of day and month"),
        ({"DATE": spelt("%Y-%m-%d"), "TIME": [800, 1430, 1500]}, "the column DATE"),
        ({"DATE": spelt("%Y-%m-%d"), "TIME": [0.33, 0.6, 0.7]}, "the column DATE"),
        ({"TIME": [*spelt("%Y-%m-%d %H:%M")[:2], "2024-03-01"]}, "row 3: TIME is '2024-03-01'"),
        ({"DATE": ["3/14", "3/14", "3/15"], "TIME": [8, 9, 10]}, "the column DATE"),
        ({"when": ["Mon", "Mon", "Tue"], "TIME": [8, 9, 10]}, "the column when"),
        ({"when": ["Day 1", "Day 1", "Day 2"], "TIME": ["8:00", "9:00", "10:00"]}, "the column when"),
        ({"TIME": spelt("%H%M")}, "row 1: TIME is '0800'"),
    ],
)
def test_what_is_unclear_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        read(events=events(**columns))


def test_a_model_with_a_clock_of_its_own_takes_numbers_alone():
    with pytest.raises(InputError, match="counts in min"):
        read(events=events(TIME=MOMENTS), needs=Needs(doses=True, time_unit="min"))
