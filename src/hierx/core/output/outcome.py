"""Everything that a run has computed, before it is turned into tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hierx.core.cross_validation.parts import Validation
from hierx.core.data.dataset import Dataset, Segments
from hierx.core.population.design import Design
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.fit import FitSettings, PopulationFit
from hierx.core.stage2.sensitivity import Sensitivity
from hierx.core.study.schema import Study


@dataclass(frozen=True, eq=False)
class Analysis:
    """One per-unit analysis: the main one, or a method."""

    name: str
    dataset: Dataset
    cohort: Cohort  # the units that could be fitted, with their fits and pools if stage 1 was run
    covariates: pd.DataFrame  # the dataset's rows for those units, indexed from 0
    failed: Mapping[tuple[str, ...], str]  # the other units, and why
    keys: list[str]  # in the store
    reused: int
    seconds: float  # of CPU, for the units that were not reused
    segments: Segments | None  # of the cohort's units


@dataclass(frozen=True, eq=False)
class FittedPopulation:
    name: str
    analysis: Analysis
    design: Design
    settings: FitSettings
    fit: PopulationFit
    key: str
    reused: bool


@dataclass(eq=False)
class Outcome:
    study: Study
    analyses: dict[str, Analysis] = field(default_factory=dict)  # the main one first
    populations: dict[str, FittedPopulation] = field(default_factory=dict)  # in the study's order
    sensitivities: dict[str, list[Sensitivity]] = field(default_factory=dict)
    validations: dict[str, Validation] = field(default_factory=dict)
    failed_populations: dict[str, str] = field(default_factory=dict)
    damaged_files: list[str] = field(default_factory=list)

    @property
    def alone(self) -> dict[str, Analysis]:
        """The analyses in which units were fitted alone."""
        return {each.name: each for each in self.analyses.values() if each.cohort.fits}

    def put_in_order(self, names: Sequence[str]) -> None:
        """Population models finish in any order."""
        by_name: list[dict[str, Any]] = [
            self.populations,
            self.sensitivities,
            self.validations,
            self.failed_populations,
        ]
        for found in by_name:
            found |= {name: found.pop(name) for name in names if name in found}
