"""Small tables for the data tests, and a model that only says what it needs."""

import csv
import io
import textwrap
from typing import Literal

import numpy as np
import pandas as pd

from hierx import CurveModel, Needs, Parameter, Uniform
from hierx.core.data.read import read_dataset
from hierx.core.data.settings import DataSettings
from hierx.core.model.model import Model


class Reader(CurveModel):
    kind: Literal["reader"] = "reader"
    reads: Needs = Needs()

    def parameters(self):
        return [Parameter("level", Uniform(low=0, high=1))]

    def needs(self):
        return self.reads

    def predict(self, theta, unit):
        return np.repeat(theta, len(unit), axis=1)


def tidy(text):
    return textwrap.dedent(text).lstrip("\n")


def as_frame(text):
    """Text cells as they stand, with None for an empty one."""
    header, *rows = csv.reader(io.StringIO(tidy(text)))
    return pd.DataFrame(
        [[cell or None for cell in row + [""] * (len(header) - len(row))] for row in rows], columns=header
    )


def read(used=(), needs=None, model=None, **settings):
    needs = needs or Needs(doses="events" in settings or "doses" in settings)
    return read_dataset(DataSettings(**{"unit": ["ID"]} | settings), Model(model or Reader(reads=needs)), used)


def contents(dataset):
    """Everything that reaches a fit, in a form that compares with ==."""
    names = ("times", "values", "endpoints", "lower", "upper", "doses_before")
    units = [(unit.key, unit.doses, [repr(getattr(unit, name).tolist()) for name in names]) for unit in dataset.units]
    return units, dataset.covariates.to_numpy().tolist()
