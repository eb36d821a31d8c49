"""Which rows are doses or resets, and what each gives."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hierx.core.contracts.unit_model import Needs
from hierx.core.data.tables.numbers import natural_key, plain_label
from hierx.core.data.tables.roles import plain_name
from hierx.core.data.tables.table import Table, TextArray
from hierx.core.messages import InputError, choices, listed
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray

MAX_ADDL = 100_000  # on one row
MAX_ADDED_DOSES = 2_000_000  # in one study
OWN_INPUT = "input"
RXODE_BOLUS = 101  # an EVID that means a bolus into compartment 1


@dataclass(frozen=True, eq=False)
class DoseRows:
    """One entry for each row that is a dose or a reset. The first ten are the fields of `Dose`."""

    time: FloatArray
    amount: FloatArray
    duration: FloatArray
    compartment: TextArray
    reset: BoolArray
    steady_state_interval: FloatArray
    modelled: BoolArray
    by_rate: BoolArray
    steady_rate: FloatArray
    superposed: BoolArray
    additional: IntArray
    interval: FloatArray
    position: IntArray  # in the table


def event_kinds(table: Table, has_doses: bool) -> IntArray:
    """Each row's EVID. Where there is none, a row with an amount above zero is a dose."""
    column = table.role("amt") if has_doses else None
    amounts = table.numbers(column)
    if column:
        table.refuse_missing_codes(column, amounts)
    table.refuse(amounts < 0, "but a dose cannot be negative. Correct it.", column)
    evid = table.numbers(table.role("evid"))
    evid = np.where(np.isnan(evid), (amounts > 0) | (has_doses and _is_steady_infusion(table)), evid)
    evid[evid == RXODE_BOLUS] = 1
    problem = "one of rxode2's long codes. Write the dose as EVID 1, with its CMT and, for an infusion, its RATE."
    table.refuse(evid > 100, problem, table.role("evid"))
    problem = "but it must be 0 (observation), 1 (dose), 2 (other), 3 (reset) or 4 (reset and dose)."
    table.refuse(~np.isin(evid, range(5)), problem, table.role("evid"))
    is_dose = (evid == 1) | (evid == 4)
    table.refuse(~is_dose & (amounts > 0), "but EVID says that this row is no dose. Correct one of the two.", column)
    if column:
        is_dose &= ~_is_steady_infusion(table)
        table.refuse(is_dose & np.isnan(amounts), "but EVID says that this row is a dose. Give its amount.", column)
    return evid.astype(np.int64)


def _is_steady_infusion(table: Table) -> BoolArray:
    steady, rate, amount = map(table.role, ("ss", "rate", "amt"))
    if not (steady and rate and amount):
        return np.zeros(len(table), dtype=bool)
    rows = (table.parse(steady) > 0) & (np.nan_to_num(table.parse(rate)) != 0) & ~(table.parse(amount) > 0)
    # A sample's row may repeat its dose's SS and RATE, but then it has an interval or a value too.
    if not table.role("evid"):
        for column in filter(None, map(table.role, ("ii", "dv"))):
            rows &= table.is_missing(column) | (table.parse(column) == 0)
    return rows


def read_doses(table: Table, needs: Needs, evid: IntArray, times: FloatArray) -> DoseRows:
    amount = np.nan_to_num(table.numbers(table.require("amt")))
    is_dose, reset = (evid == 1) | (evid == 4), evid >= 3
    constant = is_dose & _is_steady_infusion(table)
    given = (amount > 0) | constant

    def read(role: str, which: BoolArray = given) -> FloatArray:
        return np.nan_to_num(table.numbers(table.role(role), which))

    def refuse(which: BoolArray, role: str, problem: str) -> None:
        table.refuse(which, problem, table.role(role))

    problem = "but the amount is zero. Give the total, and let RATE set its end, or mark a steady infusion SS = 1."
    refuse(~given & is_dose & (read("rate", evid > 0) > 0), "rate", problem)
    table.count((evid == 1) & ~given, "a dose of zero")
    rate, duration, additional, interval, steady = map(read, ("rate", "dur", "addl", "ii", "ss"))
    if (column := table.role("dur")) and plain_name(column) == "duration" and "dur" not in table.settings.columns:
        problem = (
            'on a row with no dose. Set columns = { dur = "NAME" } if it is the infusion\'s length, or else dur = "".'
        )
        refuse((evid == 0) & (table.parse(column) > 0), "dur", problem)
    refuse(duration < 0, "dur", "but a duration cannot be negative. Correct it.")
    modelled = (rate == -1) | (rate == -2)
    refuse((rate < 0) & ~modelled, "rate", "but a rate cannot be negative. Correct it.")
    refuse(constant & modelled, "rate", "but a steady infusion has no amount, so its rate must be stated. Give it.")
    if not needs.modelled_duration:
        modelled &= (rate == -1) | (duration == 0)  # a duration on the row is what RATE = −2 stands for
    for code, what, supplied in ((-1, "rate", needs.modelled_rate), (-2, "duration", needs.modelled_duration)):
        problem = f"which asks the model for the infusion's {what}, and this model has none. Give the rate or,"
        refuse(
            modelled & (rate == code) & (not supplied),
            "rate",
            f"{problem} in a drug model, set modelled_{what} = true.",
        )
    implied = np.divide(amount, rate, out=np.zeros(len(table)), where=rate > 0)
    conflict = (implied > 0) & (duration > 0) & ~np.isclose(implied, duration, rtol=0.02, atol=0)
    refuse(conflict, "dur", "which is not the amount divided by the rate. Give only one of rate and duration.")
    refuse(~np.isin(steady, (0, 1, 2)), "ss", "but it must be 0, 1 or 2. List the doses, or use ADDL.")
    refuse(constant & (additional > 0), "addl", "but a steady infusion ends at its row's time. Remove it.")
    refuse((additional < 0) | (additional % 1 != 0), "addl", "but it must be a whole number, 0 or more.")
    refuse(additional > MAX_ADDL, "addl", f"over the limit of {MAX_ADDL:,}. For long regular dosing, use SS = 1.")
    problem = f"which takes the study past its limit of {MAX_ADDED_DOSES:,} additional doses. Use SS = 1."
    refuse((np.cumsum(additional) > MAX_ADDED_DOSES) & (additional > 0), "addl", problem)
    for role, values in (("addl", additional), ("ss", steady * ~constant)):
        refuse((values > 0) & (interval <= 0), role, "which needs a dosing interval above zero. Give it as II.")
    duration = np.where(modelled | constant, 0.0, np.where(implied > 0, implied, duration))
    problem = "which empties a compartment. hierx can empty only all of them, with EVID 3. Use that, or ignore the row."
    if column := table.role("cmt"):
        table.refuse((evid == 2) & (table.parse(column) < 0), problem, column)
    columns = (
        *(times, amount, duration, _compartments(table, needs, given), reset),
        np.where((steady > 0) & ~constant, interval, 0.0),
        *(modelled, (implied > 0) | (rate == -1), np.where(constant, rate, 0.0), (steady == 2) & ~reset),
        *(additional.astype(int), interval),
    )
    position = np.flatnonzero(given | reset)
    return DoseRows(*(column[position] for column in columns), position)  # type: ignore[call-arg,arg-type]


def label_column(table: Table, given: BoolArray) -> str | None:
    """The column that says where each dose goes: ADM if the study names it or there is no CMT, and otherwise CMT."""
    mapped, cmt, adm = table.settings.columns, table.role("cmt"), table.role("adm")
    if adm is None or (mapped.get("cmt") == "" and "adm" not in mapped):
        return cmt
    if cmt is None or "adm" in mapped:
        return adm
    routes = pd.Series(table.labels(adm)).where(given)
    splits = given & (routes != routes.groupby(table.labels(cmt)).transform("first")).to_numpy()
    problem = (
        f'but another dose with the same {cmt} has another. Under [data], set columns = {{ adm = "{adm}" }} if it '
        f'says where each dose goes, or else unused = ["{adm}"].'
    )
    table.refuse(splits, problem, adm)
    return cmt


def _compartments(table: Table, needs: Needs, given: BoolArray) -> TextArray:
    result = np.full(len(table), "", dtype=object)
    column, chosen = label_column(table, given), table.settings.compartments
    known = [OWN_INPUT, *needs.compartments]
    for name in chosen.keys() - set(known):
        raise table.settings.fault("compartments", f"the model has no compartment {name!r}. {choices(name, known)}")
    if column is None:
        if chosen:
            raise InputError(f'{table.name}: data.compartments needs a CMT column. Set columns = {{ cmt = "NAME" }}.')
        return result
    labels = table.labels(column)
    if evid := table.role("evid"):
        labels = np.where(table.parse(evid) == RXODE_BOLUS, "1", labels)
    present = sorted(set(labels[given]), key=natural_key)
    names = {plain_label(label): name for name, label in chosen.items()}
    if len(names) < len(chosen):
        raise table.settings.fault("compartments", "one label is given twice. Each compartment needs its own.")
    names = {label: label for label in present if label in known} | names
    if not chosen and not names and (len(present) < 2 or present == ["0", "1"]):
        return result
    names.setdefault("0", OWN_INPUT)  # the default compartment
    for label in present:
        own = given & (labels == label)
        if label not in names:
            example = ", ".join(f'{name} = "LABEL"' for name in dict.fromkeys((OWN_INPUT, known[-1])))
            problem = (
                f"one of the doses' labels ({listed(present)}), and the study does not say where it goes. Map each "
                f"under [data], as in compartments = {{ {example} }}. The model has: {listed(known)}."
            )
            table.refuse(own, problem, column)
        result[own] = "" if names[label] == OWN_INPUT else names[label]
    return result
