"""A population of two hidden classes, such as poor and extensive metabolisers."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from hierx import BoolArray, Conditional, FloatArray, InputError, IntArray, PopulationStructure, Residuals, hookimpl


class TwoClasses(PopulationStructure):
    """Each unit is in a low or a high class, whose means lie `class_gap` apart, either side of the intercept.

    The high class is the one with the larger mean of `ordered_by`, so the labels cannot switch. `high_share` is its
    share of the population, and has a flat prior. Both classes have the SD `sd_residual`.
    """

    kind: Literal["two_classes"] = "two_classes"
    residual: Literal[True] = True
    """Each unit has a residual of its own."""
    ordered_by: str | None = None
    """The parameter that separates the classes best. Default: the first."""
    gap_sd: float = Field(default=2.0, gt=0, allow_inf_nan=False)
    """The SD of each gap's normal prior, on the population scale."""

    def columns(self) -> Sequence[str]:
        return []

    def groups(self, table: Any) -> Mapping[str, IntArray]:
        return {}

    def update(self, residuals: Residuals, previous: Conditional | None, rng: np.random.Generator) -> Conditional:
        """Gibbs steps for the classes, then for the share and the gaps."""
        values, variance = residuals.values, residuals.sd**2
        n_units, _, n_chains = values.shape
        if previous is None:
            high = values[:, self._leader(residuals.parameters)] > 0
        else:
            gap, share = previous.state
            log_odds = np.einsum("upc,pc->uc", values, gap / variance) + np.log(share / (1 - share))
            high = rng.logistic(size=(n_units, n_chains)) < log_odds
        count = high.sum(axis=0)
        precision = n_units / (4 * variance) + self.gap_sd**-2
        mean = np.einsum("upc,uc->pc", values, high - 0.5) / variance / precision
        gap = mean + rng.standard_normal(mean.shape) / np.sqrt(precision)
        return self._labelled(residuals.parameters, high, gap, rng.beta(1 + count, 1 + n_units - count))

    def draw(
        self,
        parameters: tuple[str, ...],
        n_units: int,
        known: Mapping[tuple[str, str], float],
        rng: np.random.Generator,
    ) -> Conditional:
        leader, drawn = self._leader(parameters), rng.normal(0, self.gap_sd, len(parameters))
        drawn[leader] = abs(drawn[leader])
        gap = np.array([[known.get((name, "class_gap"), value)] for name, value in zip(parameters, drawn, strict=True)])
        share = known.get((parameters[leader], "high_share"), rng.random())
        if gap[leader] < 0 or not 0 <= share <= 1:
            raise InputError(f"{parameters[leader]} needs a class_gap of at least 0, and a high_share from 0 to 1.")
        return self._labelled(parameters, rng.random((n_units, 1)) < share, gap, np.array([share]))

    def _leader(self, parameters: tuple[str, ...]) -> int:
        if self.ordered_by is not None and self.ordered_by not in parameters:
            raise InputError(f"two_classes: `ordered_by` is {self.ordered_by!r}. Choose from: {', '.join(parameters)}.")
        return parameters.index(self.ordered_by or parameters[0])

    def _labelled(
        self, parameters: tuple[str, ...], high: BoolArray, gap: FloatArray, share: FloatArray
    ) -> Conditional:
        """Swapping the labels changes neither the prior nor any offset, so a chain that crosses is swapped back."""
        leader = self._leader(parameters)
        offset = (high - 0.5)[:, None] * gap
        swapped = gap[leader] < 0
        gap, share = np.where(swapped, -gap, gap), np.where(swapped, 1 - share, share)
        report = {(name, "class_gap"): row for name, row in zip(parameters, gap, strict=True)}
        return Conditional(offset, report=report | {(parameters[leader], "high_share"): share}, state=(gap, share))


@hookimpl
def hierx_population_structures() -> list[type[PopulationStructure]]:
    return [TwoClasses]
