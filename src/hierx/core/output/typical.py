"""What a fitted population says of a unit before its own data are seen."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.summary import MEDIAN
from hierx.core.output.views import View
from hierx.core.population.design import Label
from hierx.core.population.generative import regression_line
from hierx.core.stage2.trace import Draws


def flat_draws(draws: Draws) -> dict[Label, FloatArray]:
    """Each term's draws, with the chains end to end."""
    return dict(zip(draws.terms, draws.values.reshape(len(draws.terms), -1), strict=True))


def typical_z(view: View) -> FloatArray:
    """z[unit, parameter, 1] with no random effects. A parameter outside the population keeps the unit's median."""
    assert view.population
    space, series = view.model.space, flat_draws(view.population.fit.draws)
    means = {label: np.nan_to_num(values).mean(keepdims=True) for label, values in series.items()}
    z = space.transformed(view.statistics()[:, :, MEDIAN].T).T
    for each in view.population.design.parameters:
        if not each.shared:
            z[:, each.index] = regression_line(each, means)[:, 0]
    return z.clip(space.low, space.high)[:, :, None]
