"""Chains that gather evidence about folds, with them or without."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hierx.core.arrays import FloatArray, IntArray
from hierx.core.randomness import generator
from hierx.core.stage2.chains import Chains, Route
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.design import Design
from hierx.core.stage2.fit import FitSettings
from hierx.core.stage2.repair import enlarged
from hierx.core.stage2.shortcuts import simplified
from hierx.core.study import CrossValidation
from hierx.core.validation.likelihood import FoldLikelihood
from hierx.core.validation.parts import PREDICTED_DRAWS, Evidence
from hierx.core.validation.predictive import Predictive
from hierx.core.validation.states import Recorder

# These count states of each chain.
BATCH = 128
FIRST_STATES = 256
MAX_STATES = 16384

BATCH_VALUES = 3_000_000  # a large cohort has smaller batches
SETTLING_SWEEPS = 36  # after a fold is left out
FURTHER_DOUBLINGS = 3
EFFORT = 0.34  # scores hang less on the slowest SD than its own estimate does, so sweeps can be cheaper


@dataclass(frozen=True, eq=False)
class Scoring:
    """What every fold of one population model shares."""

    cohort: Cohort
    design: Design
    settings: FitSettings
    options: CrossValidation
    route: Route  # on which the full fit passed its checks
    sweeps_per_draw: float  # in that fit
    z: FloatArray  # [unit, parameter, draw], from that fit

    @property
    def is_joint_model(self) -> bool:
        """Reweighting needs the true likelihood, and a fit that used it."""
        fitted, _ = simplified(self.cohort, self.design, self.settings.update)
        return fitted is self.cohort and self.cohort.model.has_likelihood


class FoldSampler:
    def __init__(self, scoring: Scoring, stream: str | int, is_repaired: bool = False) -> None:
        cohort, settings = scoring.cohort, scoring.settings
        self.rng = generator(settings.seed, "validation", scoring.design.name, stream)
        fitted, design = simplified(cohort, scoring.design, settings.update)
        self.is_joint_model = scoring.is_joint_model
        self.pooled = not scoring.route.exact.all()
        self._scoring, self._stream, self._is_repaired = scoring, stream, is_repaired
        self.chains = Chains(fitted, design, scoring.route, self.rng)
        self.chains.warm_up()
        self.settle(int(3 * scoring.sweeps_per_draw))
        for hierarchy in self.chains.hierarchies:
            hierarchy.effort = EFFORT if hierarchy.design.residual else 1.0
        self._recorder = Recorder(self.chains, int(np.clip(BATCH_VALUES / self.chains.state.units[0].size, 16, BATCH)))
        self._likelihood = FoldLikelihood(cohort, self.chains, scoring.z, self.is_joint_model, self.rng)

    @cached_property
    def repaired(self) -> "FoldSampler | None":
        """Chains with less pool error, if these have some and `update` allows it: exact ones, or larger pools."""
        scoring, update = self._scoring, self._scoring.settings.update
        if self._is_repaired or not (self.pooled and self.is_joint_model and update in ("auto", "pooled")):
            return None
        if update == "auto":
            route = Route.uniform(len(scoring.cohort), exact=True)
        else:
            route = enlarged(scoring.route, scoring.cohort, FURTHER_DOUBLINGS)
        return FoldSampler(replace(scoring, route=route), f"repaired {self._stream}", is_repaired=True)

    def settle(self, sweeps: int = SETTLING_SWEEPS) -> None:
        for _ in range(sweeps):
            self.chains.sweep()

    def run(self, states: int, folds: Sequence[tuple[IntArray, Evidence]], are_in: bool = True) -> None:
        """Add this many states to the evidence about each fold's units."""
        for start in range(0, states, self._recorder.capacity):
            recorded = self._recorder.record(min(self._recorder.capacity, states - start))
            for units, evidence in folds:
                predictive = Predictive(recorded, units.tolist())
                if evidence.values.size < PREDICTED_DRAWS:
                    evidence.predicted.append(np.array([predictive.draw(unit, self.rng) for unit in units.tolist()]))
                evidence.values = np.append(evidence.values, self._likelihood.estimate(predictive, are_in))

    def run_without(self, states: int, units: IntArray, evidence: Evidence) -> None:
        with self.chains.without(units):
            self.settle()
            self.run(states, [(units, evidence)], are_in=False)
