"""Dosing patterns with NONMEM's own predictions. The table is other people's, so it lies outside the repository."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hierx

SHARED = Path(os.environ.get("HIERX_SHARED", Path(__file__).parents[3] / "shared"))
TABLE = SHARED / "inputs" / "nonmem_dosing.csv"
CL, KM = 1.1, 1e13  # so far below km, saturable elimination is linear
MODELS = {"one_compartment": {"cl": CL}, "michaelis_menten": {"vmax": CL * KM / 1000, "km": KM}}


def usable_subjects():
    """Not the one whose lag changes, nor those whose lag at steady state is over the interval."""
    for subject, rows in pd.read_csv(TABLE).groupby("id"):
        if subject != 17 and not ((rows["ss"] > 0) & (rows["lagt"] > rows["ii"])).any():
            yield subject, rows


def predicted(rows, kind):
    first = rows.iloc[0]
    model, at = {"kind": kind, "scale": 1000, "route": "oral"}, {"v": 20, "ka": 1.5}
    if first["cmt"] == 2:
        model |= {"route": "intravenous", "lag": True, "bioavailability": "relative", "modelled_duration": True}
        # Where an ADDL bolus's lag ends exactly at a sample, NONMEM gives the dose first, and hierx the sample.
        lag = max(first["lagt"] - 1e-6, 0)
        at = {"v": 20, "tlag": lag, "bioavailability": first["bioav"], "duration": first["dur2"]}
    table = rows[["id", "time", "cp", "amt", "evid", "ii", "ss", "addl", "rate"]]
    study = {"data": {"unit": ["id"], "events": table, "columns": {"dv": "cp"}}, "model": model}
    return hierx.predict(study, at | MODELS[kind])["prediction"].to_numpy()


@pytest.mark.skipif(not TABLE.exists(), reason="set HIERX_SHARED to the folder that holds inputs/nonmem_dosing.csv")
@pytest.mark.parametrize("kind", MODELS)
def test_predictions_match_nonmem(kind):
    errors = {}
    for subject, rows in usable_subjects():
        wanted = rows.loc[rows["evid"] == 0, "cp"].to_numpy()
        errors[subject] = np.abs(predicted(rows, kind) - wanted).max() / wanted.max()
    assert len(errors) == 41
    assert not {subject: error for subject, error in errors.items() if not error < 2e-4}
