"""The model's prediction for each observation, at stated parameter values."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from hierx.core.contracts.unit_model import CurveModel
from hierx.core.data.read import read_dataset
from hierx.core.messages import InputError, choices, listed
from hierx.core.model.model import Model
from hierx.core.numerics.arrays import FloatArray
from hierx.core.study.loading import StudyLike, as_study


def predict(study: StudyLike, at: Mapping[str, float] | str) -> pd.DataFrame:
    """One row for each observation: the unit columns, `time` and `prediction`, and `endpoint` if there are several.

    `at` holds values on the natural scale, as a mapping or as "cl=1,v=10". Error parameters need not be given,
    and a fixed parameter keeps its value unless it is.
    """
    study = as_study(study)
    if not isinstance(study.model, CurveModel):
        raise InputError(f"{study.source}: the model {study.model.kind!r} has no curve, so it predicts no observation.")
    model = Model(study.model)
    theta = _parameter_row(model, _parse(at) if isinstance(at, str) else at)
    dataset = read_dataset(study.data, model)
    for key, reason in dataset.failed.items():
        warnings.warn(f"no prediction for the unit {'/'.join(key)!r}: {reason}", stacklevel=2)
    units = dataset.units
    with np.errstate(all="ignore"):
        curves = [study.model.predict(theta, unit)[0] for unit in units]
    if impossible := [unit.label for unit, curve in zip(units, curves, strict=True) if np.isnan(curve).any()]:
        raise InputError(
            f"the model gives no prediction at these values for {listed(impossible)}. They break one of its "
            f"constraints (see `hierx plugins {study.model.kind}`), or its solver failed. Try other values."
        )
    sizes = [len(unit) for unit in units]
    columns = {"time": np.concatenate([unit.times for unit in units]), "prediction": np.concatenate(curves)}
    if len(model.needs.endpoints) > 1:
        columns["endpoint"] = np.array(model.needs.endpoints)[np.concatenate([unit.endpoints for unit in units])]
    keys = pd.DataFrame([unit.key for unit in units], columns=list(dataset.unit_columns), dtype=str)
    return pd.concat([keys.loc[keys.index.repeat(sizes)].reset_index(drop=True), pd.DataFrame(columns)], axis=1)


def _parse(text: str) -> dict[str, str]:
    values = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, value = (each.strip() for each in part.partition("="))
        if not equals or name in values:
            raise InputError(f"--at: cannot use {part.strip()!r}. Give each parameter once, as in cl=1.5,v=10.")
        values[name] = value
    return values


def _parameter_row(model: Model, given: Mapping[str, float | str]) -> FloatArray:
    """(1, n_params), for the unit model's own parameters."""
    own = model.plugin.parameters()
    names = [each.name for each in own]
    for name in given:
        if name not in (*names, *model.names, *model.plugin.fixed):
            raise InputError(f"--at: the model has no parameter {name!r}. {choices(name, names)}")
    values = {**model.plugin.fixed, **given}
    if lacking := [name for name in names if name not in values]:
        raise InputError(f"--at: no value is given for {', '.join(lacking)}. Add each, as in {lacking[0]}=1.")
    theta = np.array(pd.to_numeric(np.array([values[name] for name in names], dtype=object), errors="coerce"), float)
    for each, value in zip(own, theta, strict=True):
        with np.errstate(invalid="ignore"):
            if not np.isfinite(value) or np.isnan(each.transformed(value)):
                allowed = {"log": "a positive number", "logit": "a number from 0 to 1"}.get(each.scale, "a number")
                raise InputError(f"--at: {each.name} is {values[each.name]!r}, but it must be {allowed}.")
    return theta[None]
