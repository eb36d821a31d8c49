"""Scatter plots that stay small, and the trend through one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.report.canvas import BLUE

MOST_POINTS = 2000  # in one panel


def scatter(plot: Callable[..., object], x: FloatArray, y: FloatArray, most: int, **style: Any) -> None:
    """Pass points to `plot`. Of very many, the most extreme and a fixed random sample of the rest."""
    kept = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if kept.size > most:
        extremes = [np.argsort(values[kept])[np.r_[:25, -25:0]] for values in (x, y)]
        kept = kept[np.unique(np.concatenate([*extremes, np.random.default_rng(0).permutation(kept.size)[:most]]))]
    few = kept.size < 300
    usual: dict[str, Any] = {
        "marker": "o",
        "color": BLUE,
        "markersize": 4 if few else 2.6,
        "markeredgewidth": 0,
        "alpha": 0.7 if few else 0.4,
    }
    plot(x[kept], y[kept], linestyle="", **usual | style)


def smoother(x: FloatArray, y: FloatArray, span: float = 0.5) -> tuple[FloatArray, FloatArray]:
    """Local straight lines with tricube weights over the nearest `span` of the points, at 30 quantiles of x."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if np.unique(x).size < 3 or x.size < 8:
        return np.empty(0), np.empty(0)
    if x.size > 5 * MOST_POINTS:
        kept = np.random.default_rng(0).choice(x.size, 5 * MOST_POINTS, replace=False)
        x, y = x[kept], y[kept]
    grid = np.unique(np.quantile(x, np.linspace(0, 1, 30)))
    offset = x - grid[:, None]
    rank = max(int(span * x.size), min(10, x.size - 1))
    reach = 1.001 * np.partition(np.abs(offset), rank, axis=1)[:, [rank]] + 1e-9 * np.ptp(x)
    offset /= reach
    weight = (1 - np.abs(offset * offset * offset)).clip(min=0)
    weight *= weight * weight
    weight /= weight.sum(axis=1, keepdims=True)
    centre = (weight * offset).sum(axis=1)
    offset -= centre[:, None]
    slope = (weight * offset) @ y / ((weight * offset * offset).sum(axis=1) + 1e-9)
    return grid, weight @ y - slope * centre
