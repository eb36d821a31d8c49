"""Split a plan into pure tasks, and run those that the store does not hold."""

import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hierx.core.exceptions import FitError, InputError
from hierx.core.fingerprint import fingerprint
from hierx.core.outcome import Analysis, FittedPopulation, Outcome
from hierx.core.plan import Plan
from hierx.core.progress import Progress
from hierx.core.stage1.fit import Stage1, UnitFit
from hierx.core.stage1.pool import Pool
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.design import Design, build_design
from hierx.core.stage2.fit import FitSettings, PopulationFit, fit_population
from hierx.core.store import Shelf, Store
from hierx.core.study import CrossValidation
from hierx.core.unit import Unit
from hierx.core.validation.folds import make_folds
from hierx.core.validation.scores import Validation, cross_validate
from hierx.core.workers import Workers

UNITS_PER_TASK = 6


class Fault(str):
    """An unforeseen exception, in words. It may not happen again, so it is not stored as a FitError's reason is."""


def _reason(error: Exception) -> str:
    """Why a task failed. A plugin's fault in one task must not lose the others."""
    if isinstance(error, FitError):
        return str(error)
    if isinstance(error, SystemError) and isinstance(error.__cause__, KeyboardInterrupt):
        raise KeyboardInterrupt from None  # compiled code reports Ctrl-C in this way
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "site-packages" not in each.filename), frames[-1])
    return Fault(f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})")


def _fit_units(stage: Stage1, units: Sequence[Unit]) -> tuple[list[tuple[UnitFit | str, Pool | None]], float]:
    """Each unit's fit, or why it has none; and the CPU time."""
    started, results = time.process_time(), list[tuple[UnitFit | str, Pool | None]]()
    for unit in units:
        try:
            results.append(stage.fit(unit))
        except InputError:
            raise
        except Exception as error:
            results.append((_reason(error), None))
    return results, time.process_time() - started


def _fit_population(
    cohort: Cohort, design: Design, settings: FitSettings
) -> tuple[PopulationFit | str, dict[tuple[int, int], Pool]]:
    cohort = replace(cohort, drawn={})
    try:
        fit: PopulationFit | str = fit_population(cohort, design, settings)
    except Exception as error:
        fit = _reason(error)
    return fit, {(unit, doubling): pool for (unit, doubling), pool in cohort.drawn.items() if doubling}


def _cross_validate(cohort: Cohort, *arguments: Any) -> Validation | str:
    try:
        return cross_validate(replace(cohort, drawn={}), *arguments)
    except Exception as error:
        return _reason(error)


@dataclass(frozen=True)
class Runner:
    plan: Plan
    store: Store
    workers: Workers
    progress: Progress

    def run(self) -> Outcome:
        outcome = Outcome(self.plan.study, damaged_files=self.store.damaged)
        outcome.analyses = {name: self._analyse(name) for name in self.plan.stages}
        self._fit_populations(outcome)
        if self.plan.study.cross_validation:
            self._validate(outcome, self.plan.study.cross_validation)
        return outcome

    def _analyse(self, name: str) -> Analysis:
        stage, dataset = self.plan.stages[name], self.plan.datasets[name]
        method = fingerprint(stage.model.plugin, stage.estimator, stage.seed, stage.pool_ess)
        keys = [f"unit-{fingerprint(method, unit)}" for unit in dataset.units]
        fits = [self.store.get(key, "fit") for key in keys]
        missing = [position for position, fit in enumerate(fits) if fit is None]
        size = min(UNITS_PER_TASK, 1 + len(missing) // (8 * self.workers.count))
        batches = [missing[start : start + size] for start in range(0, len(missing), size)]
        advance, seconds = self.progress(f"Units to fit ({name})", len(missing)), 0.0
        for position, (results, spent) in self.workers.map(
            _fit_units, [(stage, [dataset.units[unit] for unit in batch]) for batch in batches]
        ):
            for unit, (fit, pool) in zip(batches[position], results, strict=True):
                fits[unit] = fit
                if not isinstance(fit, Fault):
                    self.store.put(keys[unit], {"fit": fit, "pool": pool})
            seconds += spent
            advance(len(results))
        good = [position for position, fit in enumerate(fits) if isinstance(fit, UnitFit)]
        failed = {
            **dataset.failed,
            **{unit.key: fit for unit, fit in zip(dataset.units, fits, strict=True) if isinstance(fit, str)},
        }
        keys = [keys[unit] for unit in good]
        cohort = Cohort(
            stage, [dataset.units[unit] for unit in good], [fits[unit] for unit in good], Shelf(self.store, keys)
        )
        return Analysis(
            name,
            dataset,
            cohort,
            dataset.covariates.iloc[good].reset_index(drop=True),
            failed,
            keys,
            len(set(good) - set(missing)),
            seconds,
        )

    def _fit_populations(self, outcome: Outcome) -> None:
        study, jobs = self.plan.study, []
        for name, population in study.populations.items():
            analysis, settings = outcome.analyses[population.method], self.plan.fit_settings(name)
            cohort = analysis.cohort
            try:
                design = build_design(
                    study, name, cohort.model, analysis.covariates, cohort.medians() if cohort.fits else None
                )
            except InputError as error:  # the plan was valid, so units that failed are the cause
                outcome.failed_populations[name] = f"without the units that could not be fitted, {error}"
                continue
            # Equal structures differ in effect by which parameters they govern together.
            governed = [[each.name for each in together] for _, together in design.by_structure()]
            key = f"population-{fingerprint(analysis.keys, design, governed, settings)}"
            jobs.append((name, analysis, design, settings, key))
        fits = [self.store.get(key, "fit") for *_, key in jobs]
        missing = [position for position, fit in enumerate(fits) if fit is None]
        missing.sort(key=lambda position: -jobs[position][2].size)  # the longest first, so that workers end together
        tasks = [
            (analysis.cohort, design, settings)
            for _, analysis, design, settings, _ in (jobs[position] for position in missing)
        ]
        advance = self.progress("Population models to fit", len(tasks))
        guess = max((2e-3 * len(cohort) * len(design.parameters) for cohort, design, _ in tasks), default=0)
        for position, (fit, drawn) in self.workers.map(_fit_population, tasks, guess):
            _, analysis, *_, key = jobs[missing[position]]
            Shelf(self.store, analysis.keys).add(drawn)
            fits[missing[position]] = fit
            if not isinstance(fit, Fault):
                self.store.put(key, {"fit": fit})
            advance(1)
        for position, ((name, analysis, design, settings, key), fit) in enumerate(zip(jobs, fits, strict=True)):
            if isinstance(fit, str):
                outcome.failed_populations[name] = fit
            else:
                outcome.populations[name] = FittedPopulation(
                    name, analysis, design, settings, fit, key, position not in missing
                )

    def _validate(self, outcome: Outcome, options: CrossValidation) -> None:
        tasks, keys, found = {}, {}, {}
        for name, population in outcome.populations.items():
            try:
                folds = make_folds(outcome.study, population.analysis.covariates)
            except InputError as error:
                outcome.failed_populations[name] = f"without the units that could not be fitted, {error}"
                continue
            keys[name] = f"folds-{fingerprint(population.key, options, folds)}"
            found[name] = self.store.get(keys[name], "validation")
            if found[name] is None:
                tasks[name] = (
                    population.analysis.cohort,
                    population.design,
                    population.fit.route,
                    population.settings,
                    options,
                    folds,
                )
        names = sorted(tasks, key=lambda name: -outcome.populations[name].design.size)
        advance = self.progress("Population models to cross-validate", len(tasks))
        guess = max((3 * outcome.populations[name].fit.seconds for name in tasks), default=0)
        for position, validation in self.workers.map(_cross_validate, [tasks[name] for name in names], guess):
            found[names[position]] = validation
            if not isinstance(validation, Fault):
                self.store.put(keys[names[position]], {"validation": validation})
            advance(1)
        for name, validation in found.items():
            if isinstance(validation, str):
                outcome.failed_populations[name] = f"in cross-validation, {validation}"
            else:
                outcome.validations[name] = validation
