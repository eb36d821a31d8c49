"""Split a plan into pure tasks, and run those that the store does not hold."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from hierx.core.validation.scores import cross_validate
from hierx.core.workers import Workers

UNITS_PER_TASK = 6


def _fit_units(stage: Stage1, units: Sequence[Unit]) -> tuple[list[tuple[UnitFit | str, Pool | None]], float]:
    """Each unit's fit, or why it has none; and the CPU time."""
    started, results = time.process_time(), list[tuple[UnitFit | str, Pool | None]]()
    for unit in units:
        try:
            results.append(stage.fit(unit))
        except FitError as error:
            results.append((str(error), None))
        except InputError:
            raise
        except Exception as error:  # a plugin's fault on one unit must not lose the others
            results.append((f"{type(error).__name__}: {error}", None))
    return results, time.process_time() - started


def _fit_population(
    cohort: Cohort, design: Design, settings: FitSettings
) -> tuple[PopulationFit | str, dict[tuple[int, int], Pool]]:
    cohort = replace(cohort, drawn={})
    try:
        return fit_population(cohort, design, settings), cohort.drawn
    except FitError as error:
        return str(error), {}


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
                if isinstance(fit, UnitFit):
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
            len(fits) - len(missing),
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
            jobs.append(
                (name, analysis, design, settings, f"population-{fingerprint(analysis.keys, design, settings)}")
            )
        fits = [self.store.get(key, "fit") for *_, key in jobs]
        missing = [position for position, fit in enumerate(fits) if fit is None]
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
            if isinstance(fit, PopulationFit):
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
        names, advance = list(tasks), self.progress("Population models to cross-validate", len(tasks))
        guess = max((3 * outcome.populations[name].fit.seconds for name in tasks), default=0)
        for position, validation in self.workers.map(cross_validate, list(tasks.values()), guess):
            found[names[position]] = validation
            self.store.put(keys[names[position]], {"validation": validation})
            advance(1)
        outcome.validations = found
