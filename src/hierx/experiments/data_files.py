"""Units as tables, and a study's settings pointed at them, such that the reader gives the same units back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from hierx.core.contracts.unit import Dose, Unit
from hierx.core.contracts.unit_model import Needs
from hierx.core.data.units.doses import OWN_INPUT
from hierx.core.model.segments import series_of
from hierx.core.results.csv_text import inert
from hierx.core.study.schema import Study
from hierx.experiments.assay import is_below
from hierx.experiments.layout import Layout


def event_table(units: Sequence[Unit], unit_columns: Sequence[str], needs: Needs) -> pd.DataFrame:
    """A unit has its whole dosing history, unless it follows another occasion on a running clock."""
    own = [unit for series in series_of(units) for unit in _with_own_doses([units[place] for place in series])]
    rows = [dict(zip(unit_columns, unit.key, strict=True)) | row for unit in own for row in _events(unit, needs)]
    table = pd.DataFrame(rows)
    if needs.doses and "amt" not in table:
        table["amt"] = np.nan
    if "cmt" in table and set(table["cmt"].dropna()) == {OWN_INPUT}:
        del table["cmt"]
    return table


def _with_own_doses(series: Sequence[Unit]) -> Iterator[Unit]:
    """Each dose goes to the occasion during which it is given."""
    doses, first = series[-1].doses, 0
    for unit, later in zip_longest(series, series[1:]):
        given = sum(dose.time < later.follows[1] for dose in doses) if later and later.follows else len(doses)
        stop = max(given, unit.doses_before.max())
        yield replace(unit, doses=doses[first:stop], doses_before=unit.doses_before - first)
        first = stop


def _events(unit: Unit, needs: Needs) -> list[dict[str, Any]]:
    # A sample comes before the first dose that it has not had.
    places = np.concatenate([unit.doses_before - 0.5, np.arange(len(unit.doses))])
    records = [*_samples(unit, needs), *map(_dose, unit.doses)]
    rows = [records[index] for index in np.argsort(places, kind="stable")]
    if not unit.inputs:
        return rows
    # Inputs join the rows before the first reset, within which time only runs forward.
    end = next((index for index, row in enumerate(rows) if row.get("evid", 0) >= 3), len(rows))
    measured = [
        {"time": time, role: value} | ({"evid": 0} if needs.doses else {})
        for role, signal in unit.inputs.items()
        for time, value in zip(*signal, strict=True)
    ]
    return sorted(rows[:end] + measured, key=lambda row: row["time"]) + rows[end:]


def _samples(unit: Unit, needs: Needs) -> Iterator[dict[str, Any]]:
    columns: dict[str, Any] = {"time": unit.times} if needs.time or needs.doses or needs.inputs else {}
    if needs.doses:
        columns["evid"] = np.zeros(len(unit), dtype=int)
    if needs.response:
        columns[needs.response] = unit.values
    if len(needs.endpoints) > 1:
        columns["dvid"] = np.array(needs.endpoints)[unit.endpoints]
    columns |= unit.columns
    for index, (censored, below) in enumerate(zip(unit.censored, is_below(unit), strict=True)):
        row = {name: column[index] for name, column in columns.items()}
        if censored:
            far_end = (unit.lower if below else unit.upper)[index]
            row |= {"cens": 1 if below else -1} | ({"limit": far_end} if np.isfinite(far_end) else {})
            if below and unit.values[index] == 0:  # a censored zero is otherwise read as a placeholder
                row["lloq"] = 0
        yield row


def _dose(dose: Dose) -> dict[str, Any]:
    evid = 1 if not dose.reset else 4 if dose.amount or dose.steady else 3
    optional = {
        "cmt": (dose.amount or dose.steady) and (dose.compartment or OWN_INPUT),
        "dur": dose.duration * (not dose.by_rate),
        "rate": _rate(dose),
        "ss": dose.steady * (1 + dose.superposed),
        "ii": dose.steady_state_interval,
    }
    return {"time": dose.time, "evid": evid, "amt": dose.amount} | {key: each for key, each in optional.items() if each}


def _rate(dose: Dose) -> float:
    if dose.modelled:
        return -1 if dose.by_rate else -2
    return dose.amount / dose.duration if dose.by_rate else dose.steady_rate


def in_full(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text with all their digits, as result tables keep only ten."""
    table = table.copy()
    for name in table.select_dtypes("float"):
        table[name] = ["" if np.isnan(each) else repr(each).removesuffix(".0") for each in table[name].tolist()]
    return table


def data_settings(study: Study, layout: Layout, needs: Needs, written: bool) -> dict[str, Any]:
    """The [data] table, without the tables' own names. In a `written` file, text that resembles a formula is marked."""
    levels = {name: column.cat.categories for name, column in layout.covariates.select_dtypes("category").items()}
    settings = {
        "unit": list(layout.unit_columns),
        "columns": {role: name for role, name in study.data.columns.items() if role in needs.constants},
        "reference": {name: inert(each[0]) if written else each[0] for name, each in levels.items() if len(each)},
        "clock": "restarts" if needs.doses and not any(unit.follows for unit in layout.units) else None,
        "dv_scale": "natural" if needs.concentration else None,
    }
    return {key: value for key, value in settings.items() if value} | {"comments": []}


def stated_settings(value: Any) -> Any:
    """What the author wrote, as plain values, with each plugin's kind."""
    if isinstance(value, BaseModel):
        value = {name: each for name, each in value if name in value.model_fields_set or name == "kind"}
    if isinstance(value, Mapping):
        return {key: stated_settings(each) for key, each in value.items() if each is not None}
    return [stated_settings(each) for each in value] if isinstance(value, list | tuple) else to_jsonable_python(value)
