"""Guess a model's settings and the sizes of its parameters from the data. They centre wide priors, no more."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hierx.core.contracts.unit import Dose, Unit
from hierx.core.data.tables.table import Table
from hierx.core.numerics.arrays import FloatArray
from hierx.plugins.glucose.checks import GLUCOSE_DIVIDE


def guess_route(table: Table, units: Sequence[Unit]) -> str:
    """Oral if concentrations climb after a dose that is not an infusion."""
    doses = [dose for unit in units for dose in unit.doses if dose.amount]
    if 2 * sum(dose.duration > 0 or dose.modelled for dose in doses) > len(doses):
        return "intravenous"
    climbs = [values[0] < 0.8 * values.max() for _, _, values in _profiles(units) if values.size > 2]
    if climbs:
        return "oral" if np.mean(climbs) >= 0.2 else "intravenous"
    # Too sparse to see a peak. Doses into a compartment that is never sampled must be absorbed from it.
    if (column := table.role("cmt")) and (amounts := table.role("amt")):
        labels, is_dose = table.labels(column), table.parse(amounts) > 0
        return "intravenous" if set(labels[is_dose]) & set(labels[~is_dose]) else "oral"
    return "intravenous"


def kinetic_scales(units: Sequence[Unit]) -> dict[str, float]:
    """Rough values by parameter name, from peaks and the decline after them."""
    profiles = [(doses, times, values) for doses, times, values in _profiles(units) if values.max() > 0]
    if not profiles:
        return {}
    tops = [(times[values.argmax()], values.max()) for _, times, values in profiles]
    rates = [
        np.log(peak / values[-1]) / (times[-1] - time)
        for (_, times, values), (time, peak) in zip(profiles, tops, strict=True)
        if 0 < values[-1] < peak and times[-1] > time
    ]
    rate = float(
        np.median(rates or [1 / (times[-1] - min(dose.time for dose in doses)) for doses, times, _ in profiles])
    )
    volumes, delays = [], []
    for (doses, _, values), (time, peak) in zip(profiles, tops, strict=True):
        # The last dose counts in full, and earlier ones by what is left of them when it is given.
        volumes.append(sum(dose.amount * np.exp(-rate * abs(doses[-1].time - dose.time)) for dose in doses) / peak)
        if values[0] < peak:
            delays.append(time - doses[-1].time)
    volume, peak = float(np.median(volumes)), float(np.median([peak for _, peak in tops]))
    peak_time = float(np.median(delays)) if delays else 0.2 / rate
    clearance = rate * volume
    return {
        **dict.fromkeys(("cl", "q"), clearance),
        **dict.fromkeys(("v", "v2", "v3"), volume),
        "q3": clearance / 3,
        **dict.fromkeys(("km", "ic50"), peak / 2),
        "vmax": clearance * peak,
        "ka": max(3 / peak_time, 2 * rate),
        **dict.fromkeys(("kappa", "kappa_concentration"), peak / 30),
    }


def glucose_units(units: Sequence[Unit]) -> dict[str, Any]:
    insulin = [unit.inputs["insulin"].values for unit in units]
    in_pmol = np.median([each[0] for each in insulin]) > 30 or max(each.max() for each in insulin) > 2000
    in_mmol = np.median(np.concatenate([unit.values for unit in units])) < GLUCOSE_DIVIDE
    return {"glucose_unit": "mmol/l" if in_mmol else "mg/dl", "insulin_unit": "pmol/l" if in_pmol else "µU/ml"}


def _profiles(units: Sequence[Unit]) -> Iterator[tuple[Sequence[Dose], FloatArray, FloatArray]]:
    """For each dose that is followed by samples: the latest doses up to it, and those samples' times and values."""
    for unit in units:
        rows = np.flatnonzero((unit.doses_before > 0) & (unit.endpoints == 0))
        for own in np.split(rows, np.flatnonzero(np.diff(unit.doses_before[rows])) + 1) if rows.size else ():
            doses = unit.doses[max(unit.doses_before[own[0]] - 50, 0) : unit.doses_before[own[0]]]
            own = own[unit.times[own] > doses[-1].time]
            if doses[-1].amount and own.size:
                since_reset = max((place for place, dose in enumerate(doses) if dose.reset), default=0)
                yield doses[since_reset:], unit.times[own], unit.values[own]
