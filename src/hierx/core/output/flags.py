"""What deserves a second look in each unit's answer: flags.csv. No flag depends on a plugin's kind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.output.bounds import unit_bounds
from hierx.core.output.estimates import stacked
from hierx.core.output.misfit import poorly_fitted
from hierx.core.output.residuals import Fitted
from hierx.core.output.views import View, is_error

PARAMETER_FLAGS = ("at_bound", "interval_leaves_support", "near_prior", "bound_matters")
FLAG_COLUMNS = ("parameter", "flag", "value")
NEAR_PRIOR = 0.2  # the largest gap between the prior's distribution function and the posterior's
TOUCHING = 1e-6  # as a share of the prior's interquartile range


@dataclass(frozen=True, eq=False)
class Flag:
    """One check of one view, which at least one unit failed."""

    view: View
    name: str
    parameter: str  # empty for `poor_fit`
    raised: BoolArray  # [unit]
    value: FloatArray | float  # the bound, the gap to the prior, or the error's size over the usual one
    side: str = ""
    of_error: bool = False  # whether the parameter is an error model's

    @property
    def labels(self) -> list[str]:
        return [self.view.units[unit].label for unit in np.flatnonzero(self.raised).tolist()]


def find_flags(views: Sequence[View], fits: Sequence[Fitted]) -> list[Flag]:
    flags = [Flag(each.view, "poor_fit", "", *poorly_fitted(each)) for each in fits if not each.view.is_point]
    for view in views:
        if view.is_point:
            flags += _point_flags(view)
            continue
        flags += [
            Flag(view, "bound_matters", each.name, cut, bound, side) for each, side, bound, cut in unit_bounds(view)
        ]
        if not view.population:
            flags += _near_prior(view)
    return [flag for flag in flags if flag.raised.any()]


def _point_flags(view: View) -> Iterator[Flag]:
    for parameter, error, (estimate, _, low, _, high) in zip(
        view.model.parameters, is_error(view.model), view.statistics().transpose(1, 2, 0), strict=True
    ):
        floor, first, third, ceiling = parameter.prior.quantile(np.array([0, 0.25, 0.75, 1.0]))
        for side, bound, beyond in (("lower", floor, low < floor), ("upper", ceiling, high > ceiling)):
            touching = np.abs(estimate - bound) <= TOUCHING * (third - first)
            yield Flag(view, "at_bound", parameter.name, touching, bound, side, error)
            yield Flag(view, "interval_leaves_support", parameter.name, beyond, bound, side, error)


def _near_prior(view: View) -> Iterator[Flag]:
    """A nuisance parameter is left out, since it is often meant to rest on its prior."""
    size = view.z.shape[2]
    grid, ranks = np.linspace(1e-6, 1 - 1e-6, 201), (np.arange(size) + 0.5) / size
    for index, parameter in enumerate(view.model.parameters):
        if not parameter.nuisance:
            prior = np.interp(np.sort(view.z[:, index]), parameter.transformed(parameter.prior.quantile(grid)), grid)
            gap = np.abs(prior - ranks).max(axis=1)
            yield Flag(view, "near_prior", parameter.name, gap < NEAR_PRIOR, gap)


def flags_table(flags: Sequence[Flag], unit_columns: Sequence[str]) -> pd.DataFrame:
    tables = []
    for flag in flags:
        columns = flag.parameter, flag.name, np.broadcast_to(flag.value, flag.raised.shape)[flag.raised]
        tables.append(flag.view.rows(np.flatnonzero(flag.raised), dict(zip(FLAG_COLUMNS, columns, strict=True))))
    return stacked(tables, ["analysis", *unit_columns, *FLAG_COLUMNS])
