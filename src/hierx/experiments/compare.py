"""Simulate and re-estimate over scenarios, replicates and methods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from hierx.core.data.dataset import Dataset
from hierx.core.messages import InputError, placed
from hierx.core.population.design import build_design
from hierx.core.results.csv_text import write_csv
from hierx.core.results.folder import publishing
from hierx.core.run.fingerprint import fingerprint
from hierx.core.run.plan import Plan, check_population, plan_study
from hierx.core.run.progress import display
from hierx.core.run.store import open_store
from hierx.core.run.workers import Task, Workers
from hierx.core.study.loading import load_study, merged
from hierx.core.study.schema import Study
from hierx.experiments.scores import summarise_replicates
from hierx.experiments.settings import ComparedMethod, ComparedScenario, ComparisonSettings, read_settings
from hierx.experiments.simulator import Simulator, population_name
from hierx.experiments.trial import ESTIMATE_COLUMNS, INCLUSION_COLUMNS, Effort, Records, Trial

MARKER = Path("store", "comparison")
RAW_COLUMNS = {
    "estimates": ESTIMATE_COLUMNS,
    "inclusions": INCLUSION_COLUMNS,
    "fits": (*Effort._fields, "rejected_populations", "redrawn_units"),
}


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each table is written as NAME.csv. The first four summarise the last three, which have every replicate."""

    overall: pd.DataFrame
    accuracy: pd.DataFrame
    selection: pd.DataFrame
    ranks: pd.DataFrame
    estimates: pd.DataFrame
    inclusions: pd.DataFrame
    fits: pd.DataFrame

    @property
    def status(self) -> int:
        """The exit status: 3 if some fit gave no estimates, and otherwise 0."""
        return 3 if (self.fits["outcome"] == "failed").any() else 0

    def __repr__(self) -> str:
        table = self.overall
        shown = table[["scenario", "method"]].copy()
        for name in ("coverage", "true_selection", "false_selection", "flagged", "failed"):
            if table[name].notna().any():
                shown[name] = _percentages(table, name)
        shown["cpu_s"] = (table["stage1_seconds"] + table["stage2_seconds"]).round(2)
        title = f"Percentages over {table['replicates'].max():,} replicates, with Monte Carlo errors."
        terms = self.accuracy[["scenario", "parameter", "term", "method"]].assign(
            coverage=_percentages(self.accuracy, "coverage")
        )
        by_term = terms.pivot_table("coverage", ["scenario", "parameter", "term"], "method", "first", sort=False)
        return (
            f"{title} Coverage is of 95% intervals.\n{shown.to_string(index=False)}\n\n"
            "Coverage by term. A true SD of zero has none, as no such interval can hold it.\n"
            f"{by_term.reset_index().rename_axis(columns=None).to_string(index=False, na_rep='', max_rows=60)}"
        )


def _percentages(table: pd.DataFrame, name: str) -> list[str]:
    pairs = zip(table[name], table[f"{name}_mcse"], strict=True)
    return ["" if pd.isna(mean) else f"{100 * mean:.1f} ± {100 * error:.1f}" for mean, error in pairs]


def compare(
    comparison: Mapping[str, Any] | str | Path,
    out: str | Path | None = None,
    progress: bool = False,
    workers: int | None = None,
    **overrides: Any,
) -> Comparison:
    """Run a comparison, given as its file or its settings. Further keywords replace its top-level keys.

    With `out`, tables and figures are written to that folder, and the replicates that it already holds are reused.
    """
    settings = read_settings(ComparisonSettings, comparison, **overrides)
    sampling, folder = load_study(settings.study).sampling, None if out is None else Path(out)
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}, but it must be 1 or more.")
    if folder and folder.exists() and any(folder.iterdir()) and not (folder / MARKER).exists():
        raise InputError(f"{folder} holds other files, which a comparison's could replace. Choose a new folder.")
    trials, plugin_files = {}, dict[str, None]()
    source = "" if isinstance(comparison, Mapping) else f"{comparison}: "
    for name, scenario in settings.scenarios.items():
        with placed(f"{source}scenarios.{name}"):
            trials[name], files = _plan_trial(settings, scenario)
        plugin_files |= dict.fromkeys(files)
    digests = {name: _digest(trial) for name, trial in trials.items()}
    keys = {
        (name, number): f"replicate-{digest}-{number}"
        for name, digest in digests.items()
        for number in range(1, settings.replicates + 1)
    }
    pool = Workers(workers or sampling.workers, sampling.scheduler, list(plugin_files))
    with display(progress) as shown, pool:
        if folder:
            (folder / MARKER).parent.mkdir(parents=True, exist_ok=True)
            (folder / MARKER).touch()
        with open_store(folder) as store:
            records = {task: store.get(key, "records") for task, key in keys.items()}
            missing = [task for task, found in records.items() if found is None]
            advance = shown("Replicates to fit", len(missing))

            def keep(replicate: tuple[str, int], found: object) -> None:
                store.put(keys[replicate], {"records": found})
                records[replicate] = found
                advance(1)

            pool.run([[Task(trials[name].run, (number,), partial(keep, (name, number))) for name, number in missing]])
            result = _gather(records)
            if folder:
                _save(result, folder)
    return result


def _plan_trial(settings: ComparisonSettings, scenario: ComparedScenario) -> tuple[Trial, list[str]]:
    """The trial, and the plugin files that it needs."""
    study = load_study(settings.study, **scenario.changes)
    methods = settings.methods or {name: ComparedMethod(population=name) for name in study.populations}
    studies = {}
    for name, method in methods.items():
        with placed(f"methods.{name}"):
            changed = load_study(settings.study, **merged(scenario.changes, method.changes))
            studies[name] = _narrowed(changed, method)
    simulator = Simulator.of(study, scenario, [column for each in studies.values() for column in each.used_columns()])
    plans = {}
    for name, own in studies.items():
        with placed(f"methods.{name}"):
            plans[name] = _plan(own, simulator)
    trial = Trial(simulator, plans, study.seed if settings.seed is None else settings.seed)
    simulator.draw(trial.seed, 1)  # refuses a truth that gives no data, before any fitting
    return trial, [file for each in (study, *studies.values()) for file in each.plugins]


def _narrowed(study: Study, method: ComparedMethod) -> Study:
    """The study with only this method's population."""
    name = population_name(study, method.population)
    population = study.populations[name]
    population = population.model_copy(update={"update": method.update or population.update})
    return study.model_copy(update={"populations": {name: population}, "cross_validation": None})


def _plan(study: Study, simulator: Simulator) -> Plan:
    """A plan whose units are still to be simulated."""
    ((name, population),), layout = study.populations.items(), simulator.layout
    analysis = population.method
    simulator.require_data_for(study.analyses()[analysis][0])
    # The population is checked on the scenario's design, which may have more units than the study's.
    stage = plan_study(study.model_copy(update={"populations": {}})).stages[analysis]
    plan = Plan(study, {analysis: stage}, {analysis: Dataset(layout.unit_columns, (), layout.covariates)})
    check_population(plan, name)
    return plan


def _digest(trial: Trial) -> str:
    """Of all that a replicate's numbers depend on, which leaves out paths, workers and the number of replicates."""
    simulator, methods = trial.simulator, []
    for method, plan in trial.plans.items():
        ((name, population),), (stage,) = plan.study.populations.items(), plan.stages.values()
        design = build_design(plan.study, name, stage.model, simulator.layout.covariates)
        settings = replace(plan.fit_settings(name), seed=0)
        own = stage.model.plugin, stage.estimator, stage.pool_ess
        methods.append((method, own, population, design, plan.study.hyperpriors, settings))
    drawn = simulator.model.plugin, simulator.layout.units, simulator.layout.assays, simulator.source
    return fingerprint(ComparedMethod(), trial.seed, drawn, methods)  # the first brings in this package's code


def _gather(records: Mapping[tuple[str, int], Records]) -> Comparison:
    raw = {
        name: pd.DataFrame(
            [(*task, *row) for task, found in records.items() for row in found[name]],
            columns=["scenario", "replicate", "method", *columns],
        )
        for name, columns in RAW_COLUMNS.items()
    }
    return Comparison(**summarise_replicates(raw), **raw)


def _save(comparison: Comparison, folder: Path) -> None:
    from hierx.experiments.figures import draw_figures

    with publishing(folder) as staged:
        for name, table in vars(comparison).items():
            write_csv(table, staged / f"{name}.csv")
        draw_figures(vars(comparison), staged / "figures")
