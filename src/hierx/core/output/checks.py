"""How far the numbers can be trusted and what they cost: pools.csv, pool_checks.csv, and the same in words."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd

from hierx.core.data.tables.keys import label
from hierx.core.messages import counted, listed
from hierx.core.output.estimates import stacked, unit_keys
from hierx.core.output.outcome import Analysis, FittedPopulation, Outcome
from hierx.core.results.record import Finding
from hierx.core.stage2.checks import repair

POOL_COLUMNS = ("draws", "effective_draws", "log_evidence", "log_evidence_error", "evaluations", "failed_solves")
CHECK_COLUMNS = (
    "base_effective_draws",
    "base_pareto_k",
    "missed_region",
    "repair",
    "draws",
    "effective_draws",
    "pareto_k",
)


def pools_table(outcome: Outcome) -> pd.DataFrame:
    tables = (
        unit_keys(analysis).assign(
            analysis=name, **{column: [getattr(fit, column) for fit in analysis.cohort.fits] for column in POOL_COLUMNS}
        )
        for name, analysis in outcome.alone.items()
    )
    return stacked(tables, ["analysis", *outcome.study.data.unit, *POOL_COLUMNS])


def pool_checks_table(outcome: Outcome) -> pd.DataFrame:
    tables = []
    for name, population in outcome.populations.items():
        fit, first, last = population.fit, population.fit.first_checks, population.fit.last_checks
        action = "exact" if fit.scheme.exact else np.where(fit.scheme.doublings > 0, "more draws", "none")
        columns = first.effective, first.pareto_k, first.hidden_mass, action, last.draws, last.effective, last.pareto_k
        tables.append(
            unit_keys(population.analysis).assign(population=name, **dict(zip(CHECK_COLUMNS, columns, strict=True)))
        )
    return stacked(tables, ["population", *outcome.study.data.unit, *CHECK_COLUMNS])


def check_findings(outcome: Outcome) -> Iterator[Finding]:
    datasets = [analysis.dataset for analysis in outcome.analyses.values()]
    yield from (Finding("note", text) for text in dict.fromkeys(text for dataset in datasets for text in dataset.notes))
    yield from (
        Finding("remark", text) for text in dict.fromkeys(text for dataset in datasets for text in dataset.warnings)
    )
    if damaged := list(dict.fromkeys(outcome.damaged_files)):
        yield Finding(
            "remark",
            f"The store had {counted(len(damaged), 'damaged file')}, whose work was done again: {listed(damaged, 3)}.",
        )
    for analysis in outcome.analyses.values():
        # A unit that defeats stage 1 matters only where it is missing from a population too.
        own = [each.analysis for each in outcome.populations.values() if each.analysis.name == analysis.name]
        is_aside = analysis.cohort.stage1.is_aside and bool(own) and not own[0].failed
        yield from _stage1_findings(analysis, "remark" if is_aside else "problem")
    for name, reason in outcome.failed_populations.items():
        yield Finding("problem", f"Population {name!r} could not be fitted: {reason}")
    for name, population in outcome.populations.items():
        yield from (Finding("problem", f"Population {name!r}: {problem}") for problem in population.fit.problems)
        yield Finding("note", f"Population {name!r}: {_scheme(population)}")
        for each in (each for each in outcome.sensitivities.get(name, ()) if each.problem):
            yield Finding(
                "problem",
                f"Population {name!r}: the refit with {each.factor:g} times the effect_range of {each.design.name} is "
                f"not sound, and nor are its rows of sensitivity.csv. {each.problem}",
            )


def _stage1_findings(analysis: Analysis, level: Literal["problem", "remark"]) -> Iterator[Finding]:
    cohort, by_reason = analysis.cohort, dict[str, list[str]]()
    for key, reason in analysis.failed.items():
        by_reason.setdefault(reason, []).append(label(key))
    for reason, labels in by_reason.items():
        yield Finding(level, f"{analysis.name}: could not fit {listed(labels, 30)}: {reason}")
    if not cohort.fits:
        return
    pool_ess = cohort.stage1.least_ess
    short = [unit.label for unit, fit in zip(cohort.units, cohort.fits, strict=True) if fit.effective_draws < pool_ess]
    if short and cohort.model.has_likelihood:
        yield Finding(
            level,
            f"{analysis.name}: the pools of {listed(short)} have fewer than {pool_ess:,} effective draws. "
            "See pools.csv.",
        )
    if small := sum(pool_ess <= fit.effective_draws < cohort.stage1.pool_ess for fit in cohort.fits):
        yield Finding(
            "note",
            f"{analysis.name}: {counted(small, 'pool')} kept small, as no population model uses them. See pools.csv.",
        )
    fresh = len(cohort) - analysis.reused
    yield Finding(
        "note",
        f"{analysis.name}: {counted(fresh, 'unit')} fitted in {analysis.seconds:.1f} CPU-s, "
        f"{analysis.reused:,} reused.",
    )


def _scheme(population: FittedPopulation) -> str:
    fit, update = population.fit, population.settings.update
    cost = (
        f"{fit.sweeps:,} sweeps and {fit.evaluations:,} likelihoods in {fit.seconds:.1f} "
        f"CPU-s{' (reused)' if population.reused else ''}."
    )
    if not fit.reasons:
        if not population.settings.rule.chooses:
            return f'update = "{update}". {cost}'
        typical = repair.typical(fit.last_checks.effective)
        return f"used the stored draws as they were, about {typical:,.0f} of them effective for each unit. {cost}"
    more = counted(int(np.count_nonzero(fit.scheme.doublings)), "unit")
    action = "all units moved by the exact likelihood" if fit.scheme.exact else f"{more} got more draws"
    return f"{'; '.join(dict.fromkeys(fit.reasons))}, so {action}. {cost}"
