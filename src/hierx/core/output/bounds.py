"""Whether a prior's bound cuts into an answer."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hierx.core.contracts.parameter import Parameter
from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.numerics.randomness import generator
from hierx.core.numerics.summary import quantiles
from hierx.core.output.outcome import FittedPopulation
from hierx.core.output.typical import flat_draws
from hierx.core.output.views import View, is_error

MATTERS = 0.1  # the pull at which a bound is reported; a normal posterior reaches it about 2.2 SDs from its bound
ERROR_MATTERS = 0.5  # the same for an error parameter, whose thin tail hardly touches the other answers
TAIL_MATTERS = 0.5
WINDOW = 0.25  # the density at a bound is read over this many SDs
LEAST_DRAWS = 5  # in that window
POOL_DRAWS = 8000


def pull(z: FloatArray, bound: float, parameter: Parameter) -> FloatArray:
    """How many SDs the mean of θ would move if the bound moved out by one SD of z, from draws z[..., draw].

    d mean / d bound is the density at the bound times the bound's distance from the mean. So this is large both for
    a posterior that is pressed against its bound, and for a thin tail that runs a long way to it.
    """
    theta = parameter.natural(z)
    near = np.count_nonzero(np.abs(z - bound) < WINDOW * z.std(axis=-1, keepdims=True), axis=-1)
    with np.errstate(all="ignore"):
        distance = np.abs(parameter.natural(np.array(bound)) - theta.mean(axis=-1)) / theta.std(axis=-1)
    return np.where(near >= LEAST_DRAWS, near / (z.shape[-1] * WINDOW) * distance, 0.0)


def tail_share(z: FloatArray, bound: float, parameter: Parameter) -> FloatArray:
    """How far the draws more than halfway to the bound drag the mean of θ, in SDs of the posterior's bulk.

    A 1/θ tail inflates the SD as well as the mean, which can hide it from `pull`.
    """
    theta = parameter.natural(z)
    first, median, third = np.split(quantiles(theta, np.array([0.25, 0.5, 0.75])), 3, axis=-1)
    with np.errstate(all="ignore"):
        far = (theta - median) / (parameter.natural(np.array(bound)) - median) > 0.5
        drag = np.abs(((theta - median) * far).mean(axis=-1)) * 1.35 / (third - first)[..., 0]
    return np.where(far.sum(axis=-1) >= LEAST_DRAWS, drag, 0.0)


def cuts(z: FloatArray, bound: float, parameter: Parameter, of_error: bool = False) -> BoolArray:
    if of_error:
        return pull(z, bound, parameter) > ERROR_MATTERS
    return (pull(z, bound, parameter) > MATTERS) | (tail_share(z, bound, parameter) > TAIL_MATTERS)


def unit_bounds(view: View) -> list[tuple[Parameter, str, float, BoolArray]]:
    """For each stage-1 bound: its parameter, side and value, and the units whose answer it cuts into."""
    model, statistics, errors = view.model, view.statistics(), is_error(view.model)
    found, to_confirm = [], defaultdict(list)
    for index, parameter in enumerate(model.parameters):
        z, (mean, sd, low, _, high) = view.z[:, index], statistics[:, index].T
        for side, bound in (("lower", model.space.low[index]), ("upper", model.space.high[index])):
            if not np.isfinite(bound) or (errors[index] and side == "lower"):  # an error SD may well be nothing
                continue
            value = float(parameter.natural(bound))
            if view.population:
                cut = cuts(z, bound, parameter, errors[index])
            else:  # a thin tail shows only in the whole pool, which is read where the summaries hint at one
                close = np.abs(z - bound).min(axis=1) < 2 * WINDOW * z.std(axis=1)
                tailed = (sd > 0.35 * (high - low)) & (sd > 0.01 * np.abs(value - mean))
                cut = pull(z, bound, parameter) > ERROR_MATTERS / 3 if errors[index] else close | tailed
                for unit in np.flatnonzero(cut).tolist():
                    to_confirm[unit].append((index, bound, cut))
            found.append((parameter, side, value, cut))
    cohort = view.analysis.cohort
    for unit, doubts in to_confirm.items():
        pooled = cohort.pool(unit).sample(POOL_DRAWS, generator(cohort.stage1.seed, "bounds", view.units[unit].key))
        for index, bound, cut in doubts:
            cut[unit] = cuts(pooled[index], bound, model.parameters[index], errors[index])
    return found


def pressed_sds(population: FittedPopulation) -> Iterator[tuple[str, str, float]]:
    """Each SD that its hyperprior's upper bound cuts into: the parameter, the term and the bound."""
    series = flat_draws(population.fit.draws)
    for each in population.design.parameters:
        bound = float(each.sd_prior.quantile(np.ones(1))[0])
        for term in each.sd_terms if np.isfinite(bound) else ():
            if cuts(np.log(series[each.name, term]), np.log(bound), Parameter(term, each.sd_prior)):
                yield each.name, term, bound
