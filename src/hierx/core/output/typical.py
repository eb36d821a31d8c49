"""What a fitted population says of a unit before its own data are seen."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.numerics.summary import MEDIAN
from hierx.core.output.views import View
from hierx.core.population.design import ParameterDesign
from hierx.core.stage2.trace import Draws, Label


def flat_draws(draws: Draws) -> dict[Label, FloatArray]:
    """Each term's draws, with the chains end to end."""
    return dict(zip(draws.terms, draws.values.reshape(len(draws.terms), -1), strict=True))


def regression_line(
    design: ParameterDesign, series: dict[Label, FloatArray], picked: IntArray | None = None
) -> FloatArray:
    """intercept + x·β as [unit, row]: at the picked draws, or else its posterior mean."""
    regression = design.regression
    columns = regression.columns
    labels = ["intercept"] + [label for term in regression.terms for label in term.labels]
    scales = np.array([term.scale for term in regression.terms for _ in term.labels])
    values = np.nan_to_num([series[design.name, label][slice(None) if picked is None else picked] for label in labels])
    if picked is None:
        values = values.mean(axis=1, keepdims=True)
    # The offset already holds each coefficient's prior mean.
    return values[0] + regression.offset[:, None] + columns.T @ (values[1:].T * scales - regression.prior_mean).T


def typical_z(view: View) -> FloatArray:
    """z[unit, parameter, 1] with no random effects. A parameter outside the population keeps the unit's median."""
    assert view.population
    space, series = view.model.space, flat_draws(view.population.fit.draws)
    z = space.transformed(view.statistics()[:, :, MEDIAN].T).T
    for each in view.population.design.parameters:
        if not each.shared:
            z[:, each.index] = regression_line(each, series)[:, 0]
    return z.clip(space.low, space.high)[:, :, None]
