"""Score one population model's folds: by reweighting the full fit where that is reliable, or else by refitting."""

import time
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from hierx.core.arrays import FloatArray, IntArray, normalised
from hierx.core.diagnostics import pareto_k
from hierx.core.lanes import WIDTH
from hierx.core.randomness import generator, resample
from hierx.core.stage2.chains import Chains, Route
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.design import Design
from hierx.core.stage2.fit import FitSettings
from hierx.core.stage2.shortcuts import simplified
from hierx.core.study import CrossValidation
from hierx.core.validation.estimates import LogEstimate, bridged, log_mean, summed
from hierx.core.validation.likelihood import FoldLikelihood
from hierx.core.validation.predictive import record

# These count states of each chain.
BATCH = 128
FIRST_STATES = 256
REFIT_STATES = 60  # about what a longer full fit saves each imprecise fold
PLAIN_STATES = 2048  # a fold that needs more than this is treated as an outlier
MAX_STATES = 16384

BATCH_VALUES = 3_000_000  # a large cohort has smaller batches
MAX_PARETO_K = 0.45  # above a half, the weights have no variance, and their reported error is too small
SETTLING_SWEEPS = 36  # after a fold is left out
EFFORT = 0.2  # scores hang less on the slowest SD than its own estimate does, so sweeps can be cheaper
PREDICTED_DRAWS = 4096


@dataclass(frozen=True, eq=False)
class Validation:
    scores: FloatArray  # [fold]
    errors: FloatArray
    routes: list[str]
    names: list[str]  # the discrepancy's
    p_values: FloatArray  # [unit, name]
    seconds: float


@dataclass
class _Evidence:
    """What one fit has said about one fold: its log likelihood in each state, and draws from its predictive."""

    values: FloatArray = field(default_factory=lambda: np.empty(0))
    predicted: list[FloatArray] = field(default_factory=list)

    def add(self, log_likelihood: FloatArray, predicted: FloatArray) -> None:
        if self.values.size < PREDICTED_DRAWS:
            self.predicted.append(predicted)
        self.values = np.append(self.values, log_likelihood)

    @property
    def states(self) -> int:
        return self.values.size // WIDTH


@dataclass
class _Fold:
    units: IntArray
    full: _Evidence = field(default_factory=_Evidence)
    refitted: _Evidence = field(default_factory=_Evidence)
    score: LogEstimate | None = None


class _Scorer:
    def __init__(
        self, cohort: Cohort, design: Design, route: Route, settings: FitSettings, options: CrossValidation
    ) -> None:
        self.cohort, self.options, self.target = cohort, options, options.score_error
        self.rng = generator(settings.seed, "validation", design.name)
        fitted, design = simplified(cohort, design, settings.update)
        # Reweighting needs the true likelihood, and a fit that used it.
        self.is_joint_model = fitted is cohort and cohort.model.has_likelihood
        self.parameters = [each for each in design.parameters if not each.shared]
        self.chains = Chains(fitted, design, route, self.rng)
        self.chains.warm_up()
        for hierarchy in self.chains.hierarchies:
            hierarchy.effort = EFFORT if hierarchy.design.residual else 1.0
        self.batch = int(np.clip(BATCH_VALUES / self.chains.state.units[0].size, 16, BATCH))
        self.likelihood = FoldLikelihood(
            cohort, self.chains, record(self.chains, min(self.batch, 64)), self.is_joint_model, self.rng
        )

    def _run(self, states: int, folds: list[tuple[IntArray, _Evidence]], keep_current: bool) -> None:
        for start in range(0, states, self.batch):
            recorded = record(self.chains, min(self.batch, states - start))
            for units, evidence in folds:
                evidence.add(*self.likelihood.estimate(recorded, units, keep_current))

    def _settle(self) -> None:
        for _ in range(SETTLING_SWEEPS):
            self.chains.sweep()

    def _run_without(self, states: int, units: IntArray, evidence: _Evidence) -> None:
        with self.chains.without(units):
            self._settle()
            self._run(states, [(units, evidence)], keep_current=False)

    def _growth(self, error: float) -> float:
        return 1.1 * (error / self.target) ** 2

    def reweight(self, folds: list[_Fold]) -> None:
        """Run the full fit on for as long as that beats refitting. It also shortens the refits bridged to it."""
        more = FIRST_STATES
        while folds:
            self._run(more, [(fold.units, fold.full) for fold in folds], keep_current=True)
            done, imprecise = folds[0].full.states, 0
            for fold in folds:
                value, error = log_mean(-fold.full.values)
                if error > self.target:
                    imprecise += 1
                elif pareto_k(-fold.full.values) <= MAX_PARETO_K:
                    fold.score = LogEstimate(-value, error)
            more = done // 2 if done > 2 * FIRST_STATES else done
            if imprecise * REFIT_STATES < more or done > MAX_STATES / 2:
                return
            folds = [fold for fold in folds if fold.score is None]

    def refit(self, fold: _Fold) -> LogEstimate:
        """Fit without the fold, from a warm start. Asked to refit, the score rests on that alone if it can."""
        alone, evidence = self.options.refit or not self.is_joint_model, fold.refitted
        more = FIRST_STATES if alone else FIRST_STATES // 4
        while True:
            self._run_without(more, fold.units, evidence)
            score = log_mean(evidence.values)
            if alone and self.is_joint_model and pareto_k(evidence.values) > MAX_PARETO_K + 0.05:
                alone = False
            if not alone:
                self._run(evidence.states - fold.full.states, [(fold.units, fold.full)], keep_current=True)
                score = bridged(fold.full.values, evidence.values)
            if score.error <= self.target or evidence.states >= MAX_STATES:
                return score
            if (
                evidence.states >= FIRST_STATES
                and evidence.states * self._growth(score.error) > PLAIN_STATES
                and self.is_joint_model
            ):
                if not alone and self.chains.can_loosen:
                    return self._score_outlier(fold.units)
                alone = False
            more = int(evidence.states * np.clip(self._growth(score.error) - 1, 0.5, 3))

    def _score_outlier(self, units: IntArray) -> LogEstimate:
        """Where the fits with and without a fold hardly overlap, cross between them by steps.

        Each step widens the fold's residuals, until it no longer pulls on the population.
        """
        chains, size = self.chains, units.size * int(self.chains.has_residual.sum())
        precisions, distances = [1.0], [self._distances(units, 1.0, 2 * FIRST_STATES)]
        while len(precisions) < 40 and (len(precisions) < 2 or precisions[-1] * distances[-1].mean() > size + 1):
            precisions.append(precisions[-1] * np.exp(-1.2 / np.sqrt(size)))
            distances.append(self._distances(units, precisions[-1], 2 * FIRST_STATES))
        loose, without = _Evidence(), _Evidence()
        rough = np.arange(len(precisions)) == len(precisions) - 1  # the steps to run on; the last leaves the fold out
        while True:
            if rough[-1]:
                more = max(loose.states // 2, FIRST_STATES)
                with chains.loosened(units, precisions[-1]):
                    self._settle()
                    self._run(more, [(units, loose)], keep_current=True)
                    self._run_without(more, units, without)
            for rung in np.flatnonzero(np.append(rough[:-1], False) | np.append(False, rough[:-1])).tolist():
                further = self._distances(units, precisions[rung], distances[rung].size // (2 * WIDTH))
                distances[rung] = np.append(distances[rung], further)
            steps = [
                bridged(*(0.5 * (size * np.log(tight / slack) - (tight - slack) * each) for each in pair))
                for (tight, slack), pair in zip(pairwise(precisions), pairwise(distances), strict=True)
            ]
            steps.append(bridged(loose.values, without.values))
            score, errors = summed(steps), np.array([step.error for step in steps])
            if (
                score.error <= self.target
                or max(loose.states, *(each.size // WIDTH for each in distances)) > MAX_STATES
            ):
                return score
            rough = ~(errors < 0.7 * errors.max())

    def _distances(self, units: IntArray, precision: float, sweeps: int) -> FloatArray:
        """The fold's `distance` in each sweep, while its residuals' precision is scaled by this."""
        found = []
        with self.chains.loosened(units, precision):
            self._settle()
            for _ in range(sweeps):
                self.chains.sweep()
                found.append(self.chains.distance(units))
        return np.concatenate(found)

    def p_values(self, fold: _Fold, score: float) -> list[dict[str, float]]:
        """The predictive's draws come from both fits, each weighted by how much likelier the refit makes its state."""
        sources = [each for each in (fold.full, fold.refitted) if each.predicted]
        parts = [np.concatenate(each.predicted, axis=2) for each in sources]
        log_ratio = (
            np.concatenate([each.values[: part.shape[2]] for each, part in zip(sources, parts, strict=True)]) - score
        )
        n_full = parts[0].shape[2] if fold.full.predicted else 0
        with np.errstate(divide="ignore"):
            log_weight = (
                -np.logaddexp(np.log(n_full) + log_ratio, np.log(log_ratio.size - n_full))
                if n_full
                else np.zeros(log_ratio.size)
            )
        chosen = resample(normalised(log_weight), PREDICTED_DRAWS, self.rng)
        names, indices, results = [each.name for each in self.parameters], [each.index for each in self.parameters], []
        for unit, predicted in zip(fold.units, np.concatenate(parts, axis=2), strict=True):
            observed = self.cohort.pool(int(unit)).sample(PREDICTED_DRAWS, self.rng)[indices]
            discrepancies = (
                self.options.discrepancy.evaluate(observed.T, predicted[indices][:, chosen].T, names) if names else {}
            )
            results.append({name: float(np.mean(values <= 0)) for name, values in discrepancies.items()})
        return results


def cross_validate(
    cohort: Cohort,
    design: Design,
    route: Route,
    settings: FitSettings,
    options: CrossValidation,
    groups: list[IntArray],
) -> Validation:
    """A pure function of its arguments. `route` is the one on which the full fit passed its checks."""
    started = time.process_time()
    scorer, folds = _Scorer(cohort, design, route, settings, options), [_Fold(units) for units in groups]
    if scorer.is_joint_model and not options.refit:
        scorer.reweight(folds)
    routes = ["reweighted" if fold.score else "refitted" for fold in folds]
    scores, p_values = np.empty((len(folds), 2)), dict[int, dict[str, float]]()
    for fold, score in zip(folds, scores, strict=True):
        score[:] = fold.score or scorer.refit(fold)
        p_values |= zip(fold.units.tolist(), scorer.p_values(fold, score[0]), strict=True)
    table = np.array([list(p_values[unit].values()) for unit in range(len(cohort))])
    return Validation(scores[:, 0], scores[:, 1], routes, list(p_values[0]), table, time.process_time() - started)
