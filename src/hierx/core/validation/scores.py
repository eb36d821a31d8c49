"""Score every fold of one population model: by reweighting the full fit where that is reliable, or else by refitting."""

import time
from dataclasses import dataclass, field

import numpy as np

from hierx.core import diagnostics
from hierx.core.arrays import FloatArray, IntArray, log_sum_exp, normalised
from hierx.core.lanes import WIDTH
from hierx.core.randomness import generator, resample
from hierx.core.stage1.evidence import bridge, bridge_terms
from hierx.core.stage2.chains import Chains, Route
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.design import Design
from hierx.core.stage2.fit import FitSettings
from hierx.core.stage2.shortcuts import simplified
from hierx.core.study import CrossValidation
from hierx.core.validation.likelihood import FoldLikelihood
from hierx.core.validation.predictive import by_chain, record

BATCH = 128  # states from each chain at a time
BATCH_VALUES = 3_000_000  # fewer states in a batch, where the cohort is large
FIRST_STATES = 256  # from each chain, before the first look
REFIT_STATES = 60  # about what a longer full fit saves each imprecise fold
MAX_REWEIGHTED_STATES = 8192
MAX_REFITTED_STATES = 16384
MAX_PARETO_K = 0.45  # above a half, the weights have no variance, and their reported error is too small
SETTLING_SWEEPS = 36  # after a fold is left out
PREDICTED_DRAWS = 4096
EFFORT = 0.34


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
    """What one run of the chains has said about one fold."""

    log_likelihoods: list[FloatArray] = field(default_factory=list)
    predicted: list[FloatArray] = field(default_factory=list)

    def add(self, log_likelihood: FloatArray, predicted: FloatArray) -> None:
        self.log_likelihoods.append(log_likelihood)
        if sum(each.shape[2] for each in self.predicted) < PREDICTED_DRAWS:
            self.predicted.append(predicted)

    @property
    def values(self) -> FloatArray:
        return np.concatenate(self.log_likelihoods)


def _log_mean(log_values: FloatArray) -> tuple[float, float]:
    """log mean exp, and its Monte Carlo error."""
    if not np.isfinite(log_values.max()):
        return float(log_values.max()), np.inf
    relative = by_chain(normalised(log_values) * log_values.size)
    error = relative.std() / np.sqrt(max(float(diagnostics.ess(relative)), 1.0))
    return float(log_sum_exp(log_values) - np.log(log_values.size)), float(error)


def _bridged(full: FloatArray, without: FloatArray) -> tuple[float, float]:
    """The score from both fits at once, and its error. Its weights are bounded, unlike either fit's own."""
    score = bridge(full, without)
    return score, float(np.hypot(*(_log_mean(terms)[1] for terms in bridge_terms(full, without, score))))


class _Scorer:
    def __init__(
        self, cohort: Cohort, design: Design, route: Route, settings: FitSettings, options: CrossValidation
    ) -> None:
        self.cohort, self.options = cohort, options
        self.rng = generator(settings.seed, "validation", design.name)
        fitted, design = simplified(cohort, design, settings.update)
        # Reweighting needs the true likelihood, and a fit that used it.
        self.is_joint_model = fitted is cohort and cohort.model.has_likelihood
        self.parameters = [each for each in design.parameters if not each.shared]
        self.chains = Chains(fitted, design, route, self.rng)
        self.chains.warm_up()
        for hierarchy in self.chains.hierarchies:  # scores hang less on the slowest SD than its own estimate does
            hierarchy.effort = EFFORT if hierarchy.design.residual else 1.0
        self.batch = int(np.clip(BATCH_VALUES / self.chains.state.units[0].size, 16, BATCH))
        pilot = record(self.chains, self.batch)
        self.likelihood = FoldLikelihood(cohort, self.chains, pilot, self.is_joint_model, self.rng)

    def _run(self, states: int, folds: list[tuple[IntArray, _Evidence]], keep_current: bool) -> None:
        for start in range(0, states, self.batch):
            recorded = record(self.chains, min(self.batch, states - start))
            for fold, evidence in folds:
                evidence.add(*self.likelihood.estimate(recorded, fold, keep_current))

    def reweight(self, folds: list[IntArray]) -> tuple[list[_Evidence], dict[int, tuple[float, float]]]:
        """Run the full fit on, for as long as that is cheaper than refitting the folds that it could still settle."""
        evidence, settled = [_Evidence() for _ in folds], dict[int, tuple[float, float]]()
        waiting, done, more = list(range(len(folds))), 0, FIRST_STATES
        target = self.options.score_error
        while waiting and self.is_joint_model and not self.options.refit:
            self._run(more, [(folds[index], evidence[index]) for index in waiting], keep_current=True)
            done += more
            hopeful = []
            for index in waiting:
                log_weight = -evidence[index].values
                log_mean, error = _log_mean(log_weight)
                shape = diagnostics.pareto_k(log_weight)
                if error <= target and shape <= MAX_PARETO_K:
                    settled[index] = -log_mean, error
                else:
                    hopeful.append(error)
            more = done // 2 if done > 2 * FIRST_STATES else done
            # A longer full fit also shortens the refits that are bridged to it.
            worthwhile = sum(error > target for error in hopeful) * REFIT_STATES > more
            waiting = (
                [index for index in waiting if index not in settled]
                if worthwhile and done < MAX_REWEIGHTED_STATES
                else []
            )
        return evidence, settled

    def refit(self, fold: IntArray, full: _Evidence) -> tuple[_Evidence, float, float]:
        """Fit without the fold, from a warm start. The score bridges that fit and the full one."""
        evidence, done, more = _Evidence(), 0, FIRST_STATES if self.options.refit else FIRST_STATES // 4
        while True:
            with self.chains.without(fold):
                for _ in range(SETTLING_SWEEPS):
                    self.chains.sweep()
                self._run(more, [(fold, evidence)], keep_current=False)
            done += more
            score, error = _log_mean(evidence.values)
            # Asked to refit, rely on that alone, unless the fold is such an outlier that it cannot do.
            alone = self.options.refit and done < 16 * FIRST_STATES
            if self.is_joint_model and not alone:
                self._run(
                    done - sum(each.size for each in full.log_likelihoods) // WIDTH, [(fold, full)], keep_current=True
                )
                score, error = _bridged(full.values, evidence.values)
            elif alone and diagnostics.pareto_k(evidence.values) > MAX_PARETO_K:
                error = max(error, 1.2 * self.options.score_error)
            if error <= self.options.score_error or done >= MAX_REFITTED_STATES:
                return evidence, score, error
            more = int(done * np.clip(1.1 * (error / self.options.score_error) ** 2 - 1, 0.5, 3))

    def p_values(self, fold: IntArray, evidence: _Evidence, reweighted: bool) -> list[dict[str, float]]:
        predicted = np.concatenate(evidence.predicted, axis=2)
        size, indices = predicted.shape[2], [each.index for each in self.parameters]
        weight = normalised(-evidence.values[:size]) if reweighted else np.full(size, 1 / size)
        chosen = resample(weight, PREDICTED_DRAWS, self.rng)
        results = []
        for unit, draws in zip(fold, predicted, strict=True):
            observed = self.cohort.pool(int(unit)).sample(PREDICTED_DRAWS, self.rng)[indices]
            names = [each.name for each in self.parameters]
            discrepancies = (
                self.options.discrepancy.evaluate(observed.T, draws[indices][:, chosen].T, names) if names else {}
            )
            results.append({name: float(np.mean(values <= 0)) for name, values in discrepancies.items()})
        return results


def cross_validate(
    cohort: Cohort, design: Design, route: Route, settings: FitSettings, options: CrossValidation, folds: list[IntArray]
) -> Validation:
    """A pure function of its arguments. `route` is the one on which the full fit passed its checks."""
    started = time.process_time()
    scorer = _Scorer(cohort, design, route, settings, options)
    evidence, settled = scorer.reweight(folds)
    results, p_values = np.empty((len(folds), 2)), dict[int, dict[str, float]]()
    for index, fold in enumerate(folds):
        if index in settled:
            own, results[index] = evidence[index], settled[index]
        else:
            own, *results[index] = scorer.refit(fold, evidence[index])
        p_values |= zip(fold.tolist(), scorer.p_values(fold, own, index in settled), strict=True)
    return Validation(
        results[:, 0],
        results[:, 1],
        ["reweighted" if index in settled else "refitted" for index in range(len(folds))],
        list(p_values[0]),
        np.array([list(p_values[unit].values()) for unit in range(len(cohort))]),
        time.process_time() - started,
    )
