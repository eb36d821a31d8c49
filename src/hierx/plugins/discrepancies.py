"""Comparisons of a left-out unit with its prediction."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from hierx.core.contracts.discrepancy import Discrepancy
from hierx.core.contracts.hookspecs import hookimpl
from hierx.core.numerics.arrays import FloatArray


class Difference(Discrepancy):
    """Observed − predicted, for each parameter. A p-value near 0 marks a high value, and near 1 a low one."""

    kind: Literal["difference"] = "difference"

    def evaluate(
        self, observed: FloatArray, predicted: FloatArray, parameters: Sequence[str]
    ) -> Mapping[str, FloatArray]:
        return dict(zip(parameters, (observed - predicted).T, strict=True))


class Joint(Discrepancy):
    """A Mahalanobis distance over all parameters. A p-value near 0 marks a unit that is far from its prediction.

    With d = observed − predicted, D = |mean d|² − |d − mean d|² in the metric of d's covariance. The unit's own
    uncertainty counts once on each side, so the p-value stays uniform for units whose data say little.
    """

    kind: Literal["joint"] = "joint"

    def evaluate(
        self, observed: FloatArray, predicted: FloatArray, parameters: Sequence[str]
    ) -> Mapping[str, FloatArray]:
        difference = observed - predicted
        spread = difference.std(axis=0)
        difference = difference / np.where(spread > 0, spread, 1.0)  # or pinv would drop a parameter on a small scale
        gap = difference.mean(axis=0)
        noise = difference - gap
        metric = np.linalg.pinv(noise.T @ noise / len(noise), hermitian=True)
        return {"joint": gap @ metric @ gap - ((noise @ metric) * noise).sum(axis=1)}


@hookimpl
def hierx_discrepancies() -> list[type[Discrepancy]]:
    return [Difference, Joint]
