"""Write a commented study file for a data file."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hierx.core.contracts.registry import installed
from hierx.core.contracts.unit_model import CurveModel, UnitModel
from hierx.core.data.dataset import Dataset
from hierx.core.data.read import read_dataset
from hierx.core.data.tables.table import Table
from hierx.core.messages import InputError
from hierx.core.model.model import Model
from hierx.core.study.loading import build_study
from hierx.tools.starter_columns import Guess, guess_kind, guess_settings, open_table
from hierx.tools.starter_scales import glucose_units, guess_route, kinetic_scales

PRIOR_SD = 1.5  # on the log scale: 95% of a prior lies within a factor of 20 of its median
COMMENTS = {
    "unit": "The columns that identify a unit, which gets parameters of its own.",
    "columns": "Role = column name. Guessed from the header: check them.",
    "wide": "Role = the text before the time, in columns such as G30.",
    "kind": "`hierx plugins` lists the models, and `hierx plugins KIND` gives one's settings.",
    "route": 'Guessed from the data: "intravenous", "oral" or "zero_order".',
    "modelled_duration": "Some doses have RATE −1 or −2, so their duration is a parameter.",
    "glucose_unit": 'Guessed from the values: "mg/dl" or "mmol/l".',
    "insulin_unit": 'Guessed from the values: "µU/ml" or "pmol/l". The ranges overlap, so check it.',
    "error": "With shared = true, all units have the same error parameters, as sparse data need.",
    "spare_priors": "These priors apply only if the model has the parameter, so `kind` and `route` can be changed.",
}


def starter_study(
    data: str | Path, out: str | Path = "study.toml", model: str | None = None, endpoint: str | int | None = None
) -> Path:
    """Write a study for one data file, with the columns, the model and its priors guessed. Never overwrites.

    If the data need a choice that cannot be guessed, the file is still written, and an InputError says what to add.
    """
    path, out = Path(data), Path(out)
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is never overwritten. Remove it, or name another file with --out.")
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Name a .csv, text or .xlsx table.")
    table = open_table(path)
    kind = model or guess_kind(table)
    plugin = installed().find(UnitModel.hook, kind)
    default = build_study({"data": {"unit": [], "events": path}, "model": kind}).model
    guess = guess_settings(table, default.needs(), None if endpoint is None else str(endpoint))

    def read(settings: Mapping[str, Any]) -> tuple[Model, Dataset]:
        study = build_study({"data": {**guess.settings, guess.layout: path}, "model": settings})
        return Model(study.model), read_dataset(study.data, Model(study.model))

    # First a reading under settings that refuse as little as possible.
    lenient = {"modelled_duration": True, "check_units": False}
    settings: dict[str, Any] = {"kind": kind}
    dataset, fault = None, None
    try:
        _, dataset = read(settings | {name: value for name, value in lenient.items() if name in plugin.model_fields})
        settings |= _model_settings(default, table, dataset)
        settings |= _error_and_priors(read(settings)[0], dataset)
        read(settings)
    except InputError as error:
        fault = error
    out.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(_lines(_relative(path, out), guess, settings, dataset)) + "\n"
    with out.open("x", encoding="utf-8") as stream:
        stream.write(text)
    if fault:
        raise InputError(f"wrote {out}, but it will not run until this is put right: {fault}")
    return out


def _model_settings(model: UnitModel, table: Table, dataset: Dataset) -> dict[str, Any]:
    fields = type(model).model_fields
    settings: dict[str, Any] = {}
    if "glucose_unit" in fields:
        settings |= glucose_units(dataset.units)
    if "route" in fields:
        settings["route"] = guess_route(table, dataset.units)
    if "modelled_duration" in fields and any(dose.modelled for unit in dataset.units for dose in unit.doses):
        settings["modelled_duration"] = True
    return settings


def _error_and_priors(model: Model, dataset: Dataset) -> dict[str, Any]:
    if not (isinstance(model.plugin, CurveModel) and "route" in type(model.plugin).model_fields):
        return {}  # the defaults of the other models are in known units
    is_sparse = len(dataset.units) > 1 and np.median([len(unit) for unit in dataset.units]) < 1.5 * len(model.names)
    priors = {
        name: {"kind": "log_normal", "median": float(f"{size:.2g}"), "sd": PRIOR_SD}
        for name, size in kinetic_scales(dataset.units).items()
    }
    error = {"kind": model.plugin.error.kind, "shared": bool(is_sparse)}
    return {"error": error, "spare_priors": list(priors), "priors": priors}


def _lines(file: str, guess: Guess, model: Mapping[str, Any], dataset: Dataset | None) -> Iterator[str]:
    yield "# `hierx check` on this file says what is read, and `hierx run` fits it."
    yield "seed = 1"
    yield "\n[data]"
    labels = {"endpoints": f"Which samples to fit. Their labels are {_toml(guess.endpoints[:20])}."}
    yield from _entries({guess.layout: file} | guess.settings, COMMENTS | labels)
    yield "\n[model]"
    yield from _entries({key: value for key, value in model.items() if key != "priors"}, COMMENTS)
    if priors := model.get("priors"):
        yield "\n# For fitting each unit alone: wide, and centred on rough values in the data's own units."
        yield "# Population models divide them out. A parameter that is not listed has the model's default."
        yield "[model.priors]"
        yield from _entries(priors, {})
    if dataset is not None and len(dataset.units) < 3:
        yield "\n# There are too few units for a population model, so each is only fitted alone."
        return
    unit = guess.settings["unit"]
    n_people = dataset.covariates[unit[0]].nunique() if dataset is not None else 0
    levels = unit[:1] if dataset is not None and 2 < n_people < len(dataset.units) else []
    structure = {"structure": {"kind": "nested", "levels": levels}}
    usable = [
        name
        for name, column in (dataset.covariates.items() if dataset is not None else ())
        if name not in unit and column.notna().all() and column.nunique() > 1 and _is_covariate(column)
    ]
    yield "\n# Each line is a population model. A further one costs little, as the units are not fitted again."
    yield "[populations]"
    yield f"main = {_toml(structure)}"
    if usable:
        yield "# To ask which covariates matter, remove the # from the next three lines."
        yield f"# selected = {_toml(structure | {'select': ['all']})}"
        yield "# [covariates]"
        yield f"# all = {_toml({'columns': usable[:10]})}"


def _is_covariate(column: Any) -> bool:
    return column.dtype.kind == "f" or column.nunique() <= 6


def _entries(settings: Mapping[str, Any], comments: Mapping[str, str]) -> Iterator[str]:
    for key, value in settings.items():
        if key in comments:
            yield f"# {comments[key]}"
        yield _pair(key, value)


def _pair(key: str, value: object) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def _toml(value: object) -> str:
    """A value on one line. JSON's strings, numbers and booleans are TOML's, except that TOML also escapes DEL."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(_pair(*item) for item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _relative(data: Path, out: Path) -> str:
    try:
        return Path(os.path.relpath(data.resolve(), out.resolve().parent)).as_posix()
    except ValueError:  # another drive, on Windows
        return data.resolve().as_posix()
