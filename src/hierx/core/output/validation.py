"""Cross-validation's tables, cv.csv, scores.csv and ranking.csv, and what they show in words."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from hierx.core.messages import counted, listed
from hierx.core.output.estimates import stacked, unit_keys
from hierx.core.output.outcome import Outcome
from hierx.core.population.folds import fold_columns, make_folds, unseen_levels
from hierx.core.results.record import Finding

LEAST_CLUSTERS = 5  # with fewer groups than this, their spread says too little about a standard error
DISTINCT = 2  # standard errors


def validation_tables(outcome: Outcome) -> dict[str, pd.DataFrame]:
    if not outcome.validations:
        return {}
    study, p_values, scores = outcome.study, [], []
    for name, validation in outcome.validations.items():
        analysis = outcome.populations[name].analysis
        keys, columns = unit_keys(analysis), fold_columns(study, analysis.covariates)
        rows = keys.loc[keys.index.repeat(len(validation.names))]
        p_values.append(
            rows.assign(population=name, parameter=validation.names * len(keys), p_value=validation.p_values.ravel())
        )
        firsts = [fold[0] for fold in make_folds(study, analysis.covariates)]
        scores.append(
            analysis.covariates.loc[firsts, columns].assign(
                population=name, log_predictive=validation.scores, mcse=validation.errors, route=validation.routes
            )
        )
    return {
        "cv": stacked(p_values, ["population", *study.data.unit, "parameter", "p_value"]),
        "scores": stacked(scores, ["population", *columns, "log_predictive", "mcse", "route"]),
        "ranking": _ranking(outcome),
    }


def _clusters(outcome: Outcome) -> dict[tuple[str, ...], int]:
    """Each unit's group at the coarsest level of any model: the scores within one are not independent."""
    choices = [
        (each.analysis, group)
        for each in outcome.populations.values()
        for parameter in each.design.parameters
        for group in parameter.levels.values()
        if group.max() + 1 >= LEAST_CLUSTERS
    ]
    if not choices:
        return {}
    analysis, group = min(choices, key=lambda choice: choice[1].max())
    return {unit.key: int(label) for unit, label in zip(analysis.cohort.units, group, strict=True)}


def _by_fold(outcome: Outcome) -> dict[str, dict[tuple[tuple[str, ...], ...], tuple[float, float]]]:
    """Each population's scores and errors, under the keys of each fold's units."""
    found = {}
    for name, validation in outcome.validations.items():
        analysis = outcome.populations[name].analysis
        folds = (
            tuple(analysis.cohort.units[unit].key for unit in fold)
            for fold in make_folds(outcome.study, analysis.covariates)
        )
        found[name] = dict(zip(folds, zip(validation.scores, validation.errors, strict=True), strict=True))
    return found


def _ranking(outcome: Outcome) -> pd.DataFrame:
    """Over the folds that every model has."""
    by_fold = _by_fold(outcome)
    first, *others = by_fold.values()
    folds = [fold for fold in first if all(fold in other for other in others)]
    scores, errors = (
        np.array([[own[fold] for fold in folds] for own in by_fold.values()])
        .reshape(len(by_fold), -1, 2)
        .transpose(2, 0, 1)
    )
    clusters = _clusters(outcome)
    labels = pd.factorize(np.array([clusters.get(fold[0], -1 - position) for position, fold in enumerate(folds)]))[0]
    if any(len({clusters.get(key) for key in fold}) > 1 for fold in folds):  # the folds are coarser still
        labels = np.arange(len(folds))
    elpd = scores.sum(axis=1)
    with np.errstate(invalid="ignore"):
        differences = scores - scores[elpd.argmax()]
        sums = np.array([np.bincount(labels, row - row.mean()) for row in differences]) if folds else differences
    count = sums.shape[1]
    table = pd.DataFrame(
        {
            "population": list(by_fold),
            "elpd": elpd,
            "difference": differences.sum(axis=1),
            "se_difference": np.sqrt(np.square(sums).sum(axis=1) * count / (count - 1)) if count > 1 else np.nan,
            "mcse": np.sqrt(np.square(errors).sum(axis=1)),
            "folds": len(folds),
        }
    )
    return table.sort_values("elpd", ascending=False, kind="stable", ignore_index=True)


def validation_findings(outcome: Outcome, tables: Mapping[str, pd.DataFrame]) -> Iterator[Finding]:
    options = outcome.study.cross_validation
    if not (options and outcome.validations):
        return
    for name, validation in outcome.validations.items():
        population, missed = outcome.populations[name], ~(validation.errors <= options.score_error)
        for level, fold in unseen_levels(
            population.design, make_folds(outcome.study, population.analysis.covariates)
        ).items():
            yield Finding(
                "problem" if missed[fold] else "remark",
                f"Population {name!r}: one fold holds every unit with {level}, so the other units say nothing of that "
                "effect, and the fold's score rests on its prior. Merge that level with another, or exclude its units.",
            )
            missed[fold] = False
        if rough := int(np.count_nonzero(missed)):
            yield Finding(
                "problem",
                f"Population {name!r}: "
                f"{counted(rough, 'score')} missed the Monte Carlo error of {options.score_error:g}. See scores.csv.",
            )
    routes = [route for validation in outcome.validations.values() for route in validation.routes]
    seconds = sum(validation.seconds for validation in outcome.validations.values())
    yield Finding(
        "note",
        f"Cross-validation: {counted(len(routes), 'fold')}, "
        f"of which {routes.count('refitted'):,} were refitted and the rest reweighted, in {seconds:.1f} CPU-s.",
    )
    yield from _comparability(outcome)
    ranking = tables["ranking"]
    if len(ranking) > 1:
        best, rest = ranking.population[0], ranking[1:]
        close = -rest.difference < DISTINCT * np.sqrt(rest.se_difference**2 + rest.mcse**2 + ranking.mcse[0] ** 2)
        text = f"{best} predicts left-out data best."
        if close.any():
            text += (
                f" It cannot be told apart from {listed(list(rest.population[close]))}: "
                f"the difference is within {DISTINCT} standard errors."
            )
        if not close.all():
            text += f" It is clearly better than {listed(list(rest.population[~close]))}."
        yield Finding("result", text)


def _comparability(outcome: Outcome) -> Iterator[Finding]:
    cohorts = list(
        {
            outcome.populations[name].analysis.name: outcome.populations[name].analysis.cohort
            for name in outcome.validations
        }.values()
    )
    if not all(cohort.model.has_likelihood for cohort in cohorts):
        yield Finding(
            "remark",
            "Imported draws have no likelihood, so their scores lack a constant. Compare them only with each other.",
        )
    fitted = {unit.key: unit.values for unit in cohorts[0].units}
    if any(
        not np.array_equal(fitted.get(unit.key, unit.values), unit.values, equal_nan=True)
        for cohort in cohorts[1:]
        for unit in cohort.units
    ):
        yield Finding(
            "problem",
            "The methods fit different observations, so their scores cannot be compared in ranking.csv. "
            "Give them the same samples.",
        )
