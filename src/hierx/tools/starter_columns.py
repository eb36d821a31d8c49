"""Guess a study's [data] settings, and its model, from a table's header and cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hierx.core.contracts.unit_model import Needs
from hierx.core.data.settings import DataSettings
from hierx.core.data.tables.files import read_table
from hierx.core.data.tables.keys import group_rows
from hierx.core.data.tables.numbers import natural_key
from hierx.core.data.tables.reshape import lengthen, time_in_name
from hierx.core.data.tables.roles import ALIASES, PERSON_NAMES, ROLES, names_of
from hierx.core.data.tables.table import Remarks, Table
from hierx.core.data.units.clock import sortable_times, with_elapsed_times
from hierx.core.data.units.samples import endpoint_labels
from hierx.core.messages import InputError, listed
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray

# Too loose for the reader to assume, but a fair guess in a file that its user will read over.
LIKELY_NAMES = {
    "time": ("t", "tafd", "hours", "hour", "hr", "minutes", "minute", "min", "day", "days", "datetime", "date_time"),
    "dv": ("y", "conc", "concentration", "cp", "cobs", "obs", "observation", "value"),
    "amt": ("dose",),
    "glucose": ("g", "glu", "gluc", "glc"),
    "insulin": ("i", "ins"),
    "estimate": ("effect", "y"),
    "se": ("std_error", "stderr", "standard_error"),
    "variance": ("var",),
}
# In CDISC tables SUBJID may recur between studies, and USUBJID may not.
UNIT_NAMES = ("id", "usubjid", *PERSON_NAMES, "participant", "pid", "trial", "study", "test", "name")


@dataclass(frozen=True)
class Guess:
    settings: dict[str, Any]  # the [data] table, without the file
    layout: str  # `events` or `observations`
    endpoints: list[str]  # the labels that the samples have
    n_people: int
    n_units: int


def open_table(path: Path) -> Table:
    expected = [
        *names_of([*ROLES, *LIKELY_NAMES]),
        *UNIT_NAMES,
        *(name for names in LIKELY_NAMES.values() for name in names),
    ]
    return read_table("events", DataSettings(unit=[], events=path), expected, Remarks())


def likely_column(table: Table, role: str) -> str | None:
    return table.role(role) or _first_of(table, LIKELY_NAMES.get(role, ()))


def wide_prefix(table: Table, role: str) -> str | None:
    """The text before the time, if the role has a column for each of several times."""
    for prefix in (role, *LIKELY_NAMES.get(role, ())):
        if len(found := [column for column in table.cells if time_in_name(column, prefix) is not None]) > 2:
            return found[0][: len(prefix)]
    return None


def guess_kind(table: Table) -> str:
    def has(*roles: str) -> bool:
        return all(likely_column(table, role) or wide_prefix(table, role) for role in roles)

    clues = {
        ("glucose", "insulin"): "minimal_model",
        ("control_events", "treated_events"): "two_arm_binomial",
        ("yi", "vi"): "normal_estimate",  # its trials may well have a dose
        ("amt",): "one_compartment",
        ("estimate", "se"): "normal_estimate",
        ("estimate", "variance"): "normal_estimate",
    }
    if kind := next((kind for roles, kind in clues.items() if has(*roles)), None):
        return kind
    raise InputError(
        f"{table.name}: no model can be guessed from the columns {listed(table.cells, 30)}. A drug needs its doses "
        "in a column AMT, and a glucose test needs glucose and insulin. Add those, or choose a model with --model."
    )


def guess_settings(table: Table, needs: Needs, endpoint: str | None) -> Guess:
    measured = [*([needs.response] if needs.response else []), *needs.inputs]
    wide = {role: prefix for role in measured if not table.role(role) and (prefix := wide_prefix(table, role))}
    roles = [*measured, *needs.columns, *needs.constants] + ["variance"] * ("se" in needs.columns)
    roles += ["time"] * (needs.time and not wide) + ["amt"] * needs.doses
    found = {role: column for role in roles if role not in wide and (column := likely_column(table, role))}
    is_dose = table.parse(found["amt"]) > 0 if "amt" in found else np.zeros(len(table), dtype=bool)
    columns = {role: column for role, column in found.items() if not table.role(role)}
    unit = _unit_columns(_under(table, columns=columns), found, needs, is_dose)
    settings: dict[str, Any] = {"unit": unit} | {
        key: each for key, each in (("columns", columns), ("wide", wide)) if each
    }
    table = _under(table, unit=unit, columns=columns)
    units = group_rows(table)
    labels = _endpoint_labels(table, needs, found.get(needs.response or ""), is_dose & ~is_dose.all(), units.of_row)
    if len(needs.endpoints) > 1:
        order = sorted(labels, key=lambda label: label != endpoint)
        settings["endpoints"] = dict(zip(needs.endpoints, order, strict=False))
    elif endpoint is not None or len(labels) > 1:
        settings["endpoints"] = labels[0] if endpoint is None else endpoint
    if endpoint is not None and endpoint not in labels:
        known = f"Choose from: {listed(labels)}." if labels else "The table has no DVID, YTYPE or CMT column."
        raise InputError(f"{table.name}: no sample has the endpoint {endpoint!r}. {known}")
    n_people = len({key[:1] for key in units.keys})
    return Guess(settings, "events" if needs.doses else "observations", labels, n_people, len(units.keys))


def glucose_samples(table: Table, guess: Guess) -> tuple[FloatArray, FloatArray]:
    """Every time and glucose value, with NaN for a cell that is no number."""
    table = _under(table, **{key: guess.settings[key] for key in ("unit", "columns", "wide") if key in guess.settings})
    table = lengthen(table) if table.settings.wide else table
    time, glucose = table.role("time"), table.role("glucose") or table.role("dv")
    return (table.parse(time), table.parse(glucose)) if time and glucose else (np.zeros(0), np.zeros(0))


def _under(table: Table, **settings: Any) -> Table:
    return replace(table, settings=table.settings.model_copy(update=settings))


def _first_of(table: Table, names: Sequence[str]) -> str | None:
    return next((column for name in names if (column := table.find(name))), None)


def _unit_columns(table: Table, found: dict[str, str], needs: Needs, is_dose: BoolArray) -> list[str]:
    """The person's column, and as many more as it takes to tell one person's profiles apart."""
    taken = {*found.values(), *(table.role(role) for role in ROLES if role != "occasion")}
    spare = [column for column in table.cells if column not in taken and not table.is_missing(column).any()]
    first = next(iter(table.cells))
    person = _first_of(table, UNIT_NAMES) or (first if first in spare else None)
    if person is None:
        return []
    frame = pd.DataFrame({column: table.coded(column)[0] for column in {person, *spare}})
    times, is_settled = pd.Series(np.zeros(len(table))), True
    if "time" in found:
        try:
            elapsed = with_elapsed_times({"": _under(table, unit=[person])}, needs)[""].elapsed
        except InputError:  # some column may be the date, so hours that go back prove no occasion
            elapsed, is_settled = None, False
        if not is_settled and table.role("date"):
            return [person]
        times = pd.Series(sortable_times(table, found["time"]) if elapsed is None else elapsed)

    def clashes(columns: list[str]) -> int:
        keys = [frame[column] for column in columns]
        if not needs.doses:
            return int(pd.concat([*keys, times], axis=1).duplicated().sum())
        is_reset = table.parse(column) >= 3 if (column := table.role("evid")) else False
        return int(((times.groupby(keys).diff() < 0) & ~np.asarray(is_reset)).sum())

    def has_own_doses(column: str) -> bool:
        """An occasion has, and an endpoint whose samples are listed apart has not."""
        return not needs.doses or pd.Series(is_dose).groupby([frame[person], frame[column]]).any().mean() > 0.75

    unit = [person]
    named = [column for name in ("occasion", *ALIASES["occasion"]) if (column := table.find(name)) in spare]
    # A second sample at one time may be a replicate, so there only a column's name can make it an occasion.
    others = [each for each in spare if is_settled and frame[each].nunique() <= 20 and has_own_doses(each)]
    others = [] if "time" in found and not needs.doses else others
    for candidate in dict.fromkeys([*named, *others]):
        if candidate and candidate not in unit and clashes([*unit, candidate]) < clashes(unit):
            unit.append(candidate)
    return unit


def _endpoint_labels(
    table: Table, needs: Needs, response: str | None, is_dose: BoolArray, units: IntArray
) -> list[str]:
    if response is None:
        return []
    is_sample = ~is_dose & ~table.is_missing(response)
    for role in ("evid", "mdv"):
        if column := table.role(role):
            is_sample &= ~(table.parse(column) > 0)
    present = [
        sorted(set(labels[is_sample]), key=lambda label: (label == ".", natural_key(label)))
        for labels in endpoint_labels(table, is_sample, units, merged=len(needs.endpoints) == 1).values()
    ]
    return next((labels for labels in present if len(labels) > 1), present[0] if present else [])
