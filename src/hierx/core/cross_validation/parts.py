"""One population model's cross-validation, and the parts that it is put together from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hierx.core.cross_validation.estimates import LogEstimate
from hierx.core.numerics.arrays import FloatArray, IntArray, normalised
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.randomness import resample

PREDICTED_DRAWS = 4096
REFITS_PER_PART = 16  # each part warms up chains of its own, which costs about half a refit


@dataclass(eq=False)
class FoldDraws:
    """What one fit has said about one fold: its log likelihood in each state, and draws from its predictive."""

    values: FloatArray = field(default_factory=lambda: np.empty(0))
    predicted: list[FloatArray] = field(default_factory=list)

    @property
    def states(self) -> int:
        return self.values.size // WIDTH


@dataclass(eq=False)
class Fold:
    units: IntArray
    full: FoldDraws = field(default_factory=FoldDraws)
    refitted: FoldDraws = field(default_factory=FoldDraws)
    score: LogEstimate | None = None
    route: str = ""
    p_values: list[dict[str, float]] = field(default_factory=list)  # for each unit

    def predictive(self, score: float, rng: np.random.Generator) -> FloatArray:
        """z[unit, parameter, draw] from both fits, each weighted by how much likelier the refit makes its state."""
        fits = self.full, self.refitted
        n_full, n_refitted = (sum(part.shape[2] for part in each.predicted) for each in fits)
        log_ratio = np.append(self.full.values[:n_full], self.refitted.values[:n_refitted]) - score
        with np.errstate(divide="ignore"):
            log_weight = (
                -np.logaddexp(np.log(n_full) + log_ratio, np.log(n_refitted)) if n_full else np.zeros(n_refitted)
            )
        draws = np.concatenate([part for each in fits for part in each.predicted], axis=2)
        return draws[:, :, resample(normalised(log_weight), PREDICTED_DRAWS, rng)]


class Part(NamedTuple):
    folds: list[Fold]
    seconds: float

    def refits(self) -> list[list[Fold]]:
        """The folds that have no score yet, dealt into parts."""
        left = [fold for fold in self.folds if fold.score is None]
        count = -(-len(left) // REFITS_PER_PART)
        return [left[first::count] for first in range(count)]


@dataclass(frozen=True, eq=False)
class Validation:
    scores: FloatArray  # [fold]
    errors: FloatArray
    routes: list[str]
    names: list[str]  # the discrepancy's
    p_values: FloatArray  # [unit, name]
    seconds: float

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Validation":
        """The first part has every fold, in order, and the others have its refits."""
        folds = {int(fold.units[0]): fold for part in parts for fold in part.folds}.values()
        by_unit = dict(pair for fold in folds for pair in zip(fold.units.tolist(), fold.p_values, strict=True))
        scores, errors = np.array([fold.score for fold in folds]).T
        names = list(dict.fromkeys(name for own in by_unit.values() for name in own))
        p_values = np.array([[by_unit[unit].get(name, np.nan) for name in names] for unit in range(len(by_unit))])
        seconds = sum(part.seconds for part in parts)
        return cls(scores, errors, [fold.route for fold in folds], names, p_values, seconds)
