"""The tables of estimates: units.csv, population.csv, inclusion.csv and sensitivity.csv."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from hierx.core.numerics.summary import STATISTICS, summarise
from hierx.core.output.outcome import Analysis, Outcome
from hierx.core.stage1.fit import Quantities
from hierx.core.stage2.checks.precision import PRECISION


def unit_keys(analysis: Analysis) -> pd.DataFrame:
    """The unit columns, for each unit that was fitted."""
    units = analysis.cohort.units
    columns = {
        name: pd.Series([unit.key[position] for unit in units], dtype=str)
        for position, name in enumerate(analysis.dataset.unit_columns)
    }
    return pd.DataFrame(columns, index=range(len(units)))


def stacked(tables: Iterable[pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    """These columns of all the tables. With no rows, it still has its header."""
    filled = [table for table in tables if len(table)]
    return pd.concat(filled, ignore_index=True)[list(columns)] if filled else pd.DataFrame(columns=list(columns))


def _unit_rows(name: str, analysis: Analysis, quantities: Sequence[Quantities]) -> pd.DataFrame:
    keys = unit_keys(analysis)
    rows = keys.loc[keys.index.repeat([len(each.names) for each in quantities])]
    statistics = np.concatenate([np.empty((0, len(STATISTICS)))] + [each.statistics for each in quantities])
    return rows.assign(
        analysis=name,
        parameter=[name for each in quantities for name in each.names],
        **dict(zip(STATISTICS, statistics.T, strict=True)),
    )


def units_table(outcome: Outcome) -> pd.DataFrame:
    alone = [
        _unit_rows(name, each, [fit.quantities for fit in each.cohort.fits]) for name, each in outcome.alone.items()
    ]
    pooled = [_unit_rows(name, each.analysis, each.fit.quantities) for name, each in outcome.populations.items()]
    return stacked(alone + pooled, ["analysis", *outcome.study.data.unit, "parameter", *STATISTICS])


def population_table(outcome: Outcome) -> pd.DataFrame:
    rows = []
    for name, population in outcome.populations.items():
        draws = population.fit.draws
        for label, values, precision in zip(draws.terms, draws.values, population.fit.precision, strict=True):
            present = values[~np.isnan(values)]
            rows.append(
                (name, *label, *(summarise(present) if present.size > 1 else [np.nan] * len(STATISTICS)), *precision)
            )
    return pd.DataFrame(rows, columns=["population", "parameter", "term", *STATISTICS, *PRECISION])


def inclusion_table(outcome: Outcome) -> pd.DataFrame:
    rows = []
    for name, population in outcome.populations.items():
        fit = population.fit
        prior = [
            chance
            for each in population.design.parameters
            for group in each.regression.groups
            for chance in group.inclusion
        ]
        columns = fit.draws.covariates, fit.draws.included.mean(axis=(1, 2)), fit.inclusion_error, prior
        rows += [(name, *label, *numbers) for label, *numbers in zip(*columns, strict=True)]
    return pd.DataFrame(
        rows, columns=["population", "parameter", "covariate", "probability", "mcse", "prior_probability"]
    )


def sensitivity_table(outcome: Outcome) -> pd.DataFrame:
    rows = [
        (name, each.design.name, term.name, each.factor, each.design.effect_range, *numbers, each.route)
        for name, variants in outcome.sensitivities.items()
        for each in variants
        for term, numbers in zip(each.design.regression.selectable, each.inclusion.T, strict=True)
    ]
    labels = ["population", "parameter", "covariate", "factor", "effect_range"]
    return pd.DataFrame(rows, columns=[*labels, "probability", "mcse", "route"])
