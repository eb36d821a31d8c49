"""A two-sided discrepancy, for finding outlying units."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from hierx import Discrepancy, FloatArray, hookimpl


class Tail(Discrepancy):
    """How far out a unit lies in either tail of its predictive, for each parameter. A p-value near 0 marks an outlier.

    Distance is measured in ranks, so both tails count alike even where the predictive is skewed.
    """

    kind: Literal["tail"] = "tail"

    def evaluate(
        self, observed: FloatArray, predicted: FloatArray, parameters: Sequence[str]
    ) -> Mapping[str, FloatArray]:
        result = {}
        for name, own, reference in zip(parameters, observed.T, predicted.T, strict=True):
            ordered, draws = np.sort(reference), np.stack([own, reference])
            below, above = np.searchsorted(ordered, draws), ordered.size - np.searchsorted(ordered, draws, side="right")
            distance = np.abs(below - above) / ordered.size
            result[name] = distance[0] - distance[1]
        return result


@hookimpl
def hierx_discrepancies() -> list[type[Discrepancy]]:
    return [Tail]
