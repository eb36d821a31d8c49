"""One replicate of a comparison: simulate a data set, fit every method to it, and hold each fit against the truth."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hierx.core.data.dataset import Dataset
from hierx.core.data.tables import keys
from hierx.core.messages import FitError
from hierx.core.model.model import Model
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.randomness import generator
from hierx.core.numerics.summary import summarise
from hierx.core.output.outcome import FittedPopulation
from hierx.core.run.plan import Plan
from hierx.core.run.store import Store
from hierx.core.run.tasks import Runner
from hierx.core.run.workers import Workers
from hierx.experiments.simulator import Replicate, Simulator

ONE_UNIT = "one_unit"  # the term under which a unit's own z is scored; the units take turns
Records = dict[str, list[tuple[Any, ...]]]  # by table: rows that start with the method's name
Compared = tuple[tuple[str, str], float, FloatArray]  # (parameter, term), its true value and its draws
ESTIMATE_COLUMNS = ("parameter", "term", "truth", "mean", "sd", "q2.5", "q50", "q97.5", "rank")
INCLUSION_COLUMNS = ("parameter", "covariate", "truth", "probability", "rank")


class Effort(NamedTuple):
    """How one fit went. It `failed` if it gave no estimates, and is `flagged` if a run would end with status 3."""

    outcome: str
    reason: str
    stage1_seconds: float = np.nan
    stage2_seconds: float = np.nan
    likelihoods: float = np.nan
    sweeps: float = np.nan


class _BasePools(Store):
    """Methods share stage 1, but each pays for the further draws that it asks for."""

    def put(self, key: str, parts: Mapping[str, object]) -> None:
        if "fit" in parts:
            super().put(key, parts)


@dataclass(frozen=True, eq=False)
class Trial:
    """A scenario, and for each method a plan with one analysis and one population."""

    simulator: Simulator
    plans: Mapping[str, Plan]
    seed: int

    def run(self, number: int) -> Records:
        replicate, store = self.simulator.draw(self.seed, number), _BasePools(None)
        seed = int(generator(self.seed, "fit", number).integers(2**62))
        records: Records = {"estimates": [], "inclusions": [], "fits": []}
        stage1_seconds: dict[tuple[str, ...], float] = {}
        for name, plan in self.plans.items():
            try:
                fitted = _fit(plan, replicate, seed, store)
            except Exception as error:  # one method's failure on one data set is a result, and must not end the rest
                effort = Effort("failed", f"{type(error).__name__}: {error}")
            else:
                effort, rng = _effort(fitted, stage1_seconds), generator(seed, "ranks")
                for term, truth, draws in [*_terms(fitted, replicate), *self._one_unit(fitted, replicate, number)]:
                    records["estimates"].append((name, *term, truth, *summarise(draws), _rank(truth, draws, rng)))
                records["inclusions"] += [(name, *row) for row in _inclusions(fitted, replicate, rng)]
            records["fits"].append((name, *effort, replicate.rejected_populations, replicate.redrawn_units))
        return records

    def _one_unit(self, fitted: FittedPopulation, replicate: Replicate, number: int) -> Iterator[Compared]:
        cohort, unit = fitted.analysis.cohort, number % len(replicate.units)
        true = {
            (each.name, each.scale): z
            for each, z in zip(self.simulator.model.parameters, replicate.z[:, unit], strict=True)
        }
        for own, z in zip(cohort.units, fitted.fit.z, strict=True):
            if own.key == replicate.units[unit].key:
                for each, draws in zip(cohort.model.parameters, z, strict=True):
                    if (each.name, each.scale) in true and each.name not in cohort.model.shared:
                        yield (each.name, ONE_UNIT), true[each.name, each.scale], draws


def _fit(plan: Plan, replicate: Replicate, seed: int, store: Store) -> FittedPopulation:
    ((analysis, stage),), (population,) = plan.stages.items(), plan.study.populations
    template, units, failed = plan.datasets[analysis], {}, {}
    for index, unit in enumerate(replicate.units):
        try:
            units[index] = stage.model.prepare(unit)
        except FitError as error:
            failed[unit.key] = str(error)
    table = template.covariates.iloc[list(units)].reset_index(drop=True)
    stage = replace(stage, seed=seed, model=Model(stage.model.plugin, list(units.values())))
    plan = replace(
        plan,
        study=plan.study.model_copy(update={"seed": seed}),
        stages={analysis: stage},
        datasets={analysis: Dataset(template.unit_columns, tuple(units.values()), table, failed=failed)},
    )
    plan = replace(plan, stages={analysis: replace(stage, is_aside=not plan.uses_stage1(population))})
    outcome = Runner(plan, store, Workers(1), lambda name, size: lambda done: None, is_whole=False).run()
    if population in outcome.failed_populations:
        raise FitError(outcome.failed_populations[population])
    return outcome.populations[population]


def _effort(fitted: FittedPopulation, stage1_seconds: dict[tuple[str, ...], float]) -> Effort:
    """`stage1_seconds` keeps the time of each stage 1, so that a method which reuses one is charged for it too."""
    analysis, fit = fitted.analysis, fitted.fit
    problems = [*(f"Could not fit {keys.label(key)}: {why}" for key, why in analysis.failed.items()), *fit.problems]
    return Effort(
        "flagged" if problems else "passed",
        " ".join(problems),
        stage1_seconds.setdefault(tuple(analysis.keys), analysis.seconds) if analysis.cohort.fits else 0.0,
        fit.seconds,
        fit.evaluations + sum(each.evaluations for each in analysis.cohort.fits),
        fit.sweeps,
    )


def _terms(fitted: FittedPopulation, replicate: Replicate) -> Iterator[Compared]:
    """The terms that the truth also has. A selected effect is judged given inclusion, where it truly is included."""
    draws = fitted.fit.draws
    always = {
        (each.name, label)
        for each in fitted.design.parameters
        for term in each.regression.always
        for label in term.labels
    }
    for label, values, selected in zip(draws.terms, draws.values, draws.selected, strict=True):
        truth = replicate.terms.get(label, 0.0 if label in always else None)
        if truth is not None and (truth or not selected):
            present = values[~np.isnan(values)]
            yield label, truth, present if present.size else np.zeros(1)


def _rank(truth: float, draws: FloatArray, rng: np.random.Generator) -> float:
    """The truth's place among the draws, from 0 to 1, with ties broken at random. Under the prior it is uniform."""
    below, tied = np.count_nonzero(draws < truth), np.count_nonzero(draws == truth)
    if np.ptp(draws) == 0 and not tied:  # a point estimate claims certainty, however few copies of it there are
        return float(below > 0)
    return (below + (tied + 1) * rng.random()) / (draws.size + 1)


def _inclusions(fitted: FittedPopulation, replicate: Replicate, rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    draws = fitted.fit.draws
    included = dict(zip(draws.covariates, draws.included, strict=True))
    for each in fitted.design.parameters:
        for term in each.regression.selectable:
            truth = any(replicate.terms.get((each.name, label)) for label in term.labels)
            flags = included[each.name, term.name].ravel().astype(float)
            yield each.name, term.name, truth, flags.mean(), _rank(truth, flags, rng)
