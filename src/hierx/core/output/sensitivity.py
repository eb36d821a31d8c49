"""How inclusion moves when one parameter's `effect_range` is halved and doubled: sensitivity.csv."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hierx.core.arrays import BoolArray, FloatArray, normalised
from hierx.core.diagnostics import pareto_k
from hierx.core.exceptions import FitError
from hierx.core.fingerprint import fingerprint
from hierx.core.outcome import FittedPopulation, Outcome
from hierx.core.stage2.design import ParameterDesign
from hierx.core.stage2.fit import fit_population
from hierx.core.store import Store
from hierx.core.study import ParameterSettings, Study

FACTORS = (0.5, 1.0, 2.0)
MAX_ERROR, MAX_PARETO_K, LEAST_EFFECTIVE = 0.03, 0.7, 200  # past any of them, the population is fitted again
BATCHES = 4  # in each chain
COLUMNS = ("population", "parameter", "covariate", "factor", "effect_range", "probability", "mcse", "route")


def batch_error(values: FloatArray | BoolArray) -> FloatArray:
    """The Monte Carlo error of the mean of values[quantity, chain, draw], from batches and from whole chains."""
    n_quantities, n_chains, length = values.shape
    means = values[:, :, : length - length % BATCHES].reshape(n_quantities, n_chains, BATCHES, -1).mean(axis=3)
    by_batch, by_chain = means.var(axis=(1, 2), ddof=1) / BATCHES, means.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt(np.maximum(by_batch, by_chain) / n_chains)


def sensitivity_table(outcome: Outcome, store: Store) -> pd.DataFrame:
    rows = []
    for name, population in outcome.populations.items():
        fit = population.fit
        for design in (each for each in population.design.parameters if each.regression.groups):
            own = np.array([parameter == design.name for parameter, _ in fit.draws.covariates])
            for factor in FACTORS:
                found, route = np.array([fit.draws.included[own].mean(axis=(1, 2)), fit.inclusion_error[own]]), "fit"
                if factor != 1:
                    changed = _rescaled(outcome.study, name, design, factor)
                    found, route = _reweighted(population, design, changed, own), "reweighted"
                    if np.isnan(found).any():
                        found, route = _refitted(population, design, changed, own, store), "refitted"
                rows += [
                    (name, design.name, term.name, factor, factor * design.effect_range, *numbers, route)
                    for term, numbers in zip(design.regression.selectable, found.T, strict=True)
                ]
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _rescaled(study: Study, name: str, design: ParameterDesign, factor: float) -> ParameterDesign:
    population, regression = study.populations[name], design.regression
    select = population.parameters.get(design.name, ParameterSettings()).select
    groups = dict.fromkeys(population.select if select is None else select)
    effect_range = factor * design.effect_range
    sds = [
        study.covariates[group].prior.coefficient_sd(term, effect_range)
        for group, table in zip(groups, regression.groups, strict=True)
        for term in table.terms
        for _ in term.labels
    ]
    prior_sd = np.concatenate([regression.prior_sd[: -len(sds)], sds])
    return replace(design, regression=replace(regression, prior_sd=prior_sd), effect_range=effect_range)


def _reweighted(
    population: FittedPopulation, design: ParameterDesign, changed: ParameterDesign, own: BoolArray
) -> FloatArray:
    """[probability or its error, term]; NaN where the weights are unreliable.

    A draw's weight is Π N(β; 0, new²) / N(β; 0, old²) over its included coefficients.
    """
    draws = population.fit.draws
    columns = [(label, term.scale) for term in design.regression.selectable for label in term.labels]
    old, new = (each.regression.prior_sd[-len(columns) :] for each in (design, changed))
    log_weight = np.zeros(draws.values.shape[1:])
    for (label, scale), before, after in zip(columns, old, new, strict=True):
        coefficient = draws.values[draws.terms.index((design.name, label))] * scale
        log_ratio = np.log(before / after) + 0.5 * coefficient**2 * (before**-2 - after**-2)
        log_weight += np.where(np.isnan(coefficient), 0.0, log_ratio)
    weight, included = normalised(log_weight), draws.included[own]
    probability = (included * weight).sum(axis=(1, 2)).clip(max=1)
    error = batch_error((included - probability[:, None, None]) * (weight * weight.size))
    # Pareto k judges the tail's shape alone, which is beside the point when no draw carries much weight.
    even = weight.max() * weight.size < 20 or pareto_k(log_weight) < MAX_PARETO_K
    sound = even and error.max() <= MAX_ERROR and 1 / np.vdot(weight, weight) >= LEAST_EFFECTIVE
    return np.array([probability, error]) * (1 if sound else np.nan)


def _refitted(
    population: FittedPopulation, design: ParameterDesign, changed: ParameterDesign, own: BoolArray, store: Store
) -> FloatArray:
    key = f"sensitivity-{fingerprint(population.key, changed)}"
    if (found := store.get(key, "inclusion")) is None:
        parameters = tuple(changed if each is design else each for each in population.design.parameters)
        cohort = replace(population.analysis.cohort, drawn={})
        try:
            fit = fit_population(cohort, replace(population.design, parameters=parameters), population.settings)
        except FitError:
            return np.full((2, own.sum()), np.nan)
        found = np.array([fit.draws.included[own].mean(axis=(1, 2)), fit.inclusion_error[own]])
        store.put(key, {"inclusion": found})
    return found
