"""How well the curves fit the observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hierx.core.numerics.arrays import FloatArray
from hierx.core.results.thinning import MOST_DRAWN
from hierx.report import canvas
from hierx.report.axis_ranges import limits
from hierx.report.canvas import BLUE, GREY, INK, RED, line_key, patch_key
from hierx.report.display import Display, with_unit
from hierx.report.multiples import Multiples, Scale
from hierx.report.point_clouds import MOST_POINTS, scatter, smoother
from hierx.report.selection import chosen_units, flagged_units, rows_by_unit, rows_of

MOST_SAMPLES = 150  # drawn for one unit
POINTS: dict[str, dict[str, Any]] = {
    "": {"marker": "o", "markersize": 2.8, "markeredgewidth": 0, "color": INK},
    "below": {"marker": "v", "markersize": 4, "markerfacecolor": "none", "color": INK},
    "above": {"marker": "^", "markersize": 4, "markerfacecolor": "none", "color": INK},
}
AXES = {"time": "time", "time_after_dose": "time after dose"}


def with_curves(shown: Display) -> list[str]:
    """The analyses that have predictions: the best population first, then the rest."""
    table = shown.results.tables.get("predictions")
    have = set() if table is None else set(table["analysis"].unique())
    return [name for name in [*shown.ranked, *shown.methods] if name in have]


def _endpoints(shown: Display, analysis: str) -> dict[str, tuple[str, str]]:
    """For each endpoint, its name and unit as an axis shows them. `dv` says nothing, so it goes unnamed."""
    rows = shown.rows("endpoints", analysis=analysis)
    return {row["endpoint"]: ("" if row["endpoint"] == "dv" else row["endpoint"], row["unit"]) for row in rows}


def _axis(word: str, name: str, unit: str) -> str:
    return with_unit(f"{word} {name}".strip(), unit)


def _time_label(shown: Display, analysis: str, axis: str = "time") -> str:
    return with_unit(AXES[axis], shown.rows("endpoints", analysis=analysis)[0]["time_unit"])


def fits(shown: Display, analyses: Sequence[str] | None = None, units: Sequence[str] | None = None) -> Figure:
    """Each unit's data, with the median curve and its 95% band. A star marks a unit that is fitted badly."""
    available, predictions = with_curves(shown), shown.results.tables["predictions"]
    usual = [name for name in shown.methods if name in available][:4]
    usual = usual if len(usual) > 1 else [*available[:1], *usual]
    names = list(dict.fromkeys(shown.choose(name, available) for name in analyses or usual))
    observed, smooth = (
        [rows_by_unit(shown, table, name) for name in names]
        for table in (predictions, shown.results.plot_tables["curves"])
    )
    data = {label: rows for each in reversed(observed) for label, rows in each.items()}
    endpoints = _endpoints(shown, names[0])
    wanted = [
        (label, endpoint)
        for label in chosen_units(shown, units, list(data), MOST_DRAWN // len(endpoints))
        for endpoint in dict.fromkeys(data[label]["endpoint"])
    ]
    sides = {side for label, _ in wanted for side in data[label]["censored"]}
    keys = [
        line_key(f"{side} the limit" if side else "observed", linestyle="", **POINTS[side]) for side in sorted(sides)
    ]
    order = [*shown.methods, *shown.ranked]  # an analysis has the colour that it has in the other figures
    styles = [
        canvas.series(index) | {"color": canvas.series(order.index(name))["color"]} for index, name in enumerate(names)
    ]
    keys += [line_key(name, **style) for name, style in zip(names, styles, strict=True)]
    y_label = (
        _axis("observed and fitted", *next(iter(endpoints.values()))) if len(endpoints) == 1 else "observed and fitted"
    )
    band_key = [patch_key(f"95% band, {names[0]}", facecolor=styles[0]["color"], alpha=0.25)] * (
        shown.analyses[names[0]]["role"] != "optimiser"
    )
    grid = Multiples(len(wanted), _time_label(shown, names[0]), y_label, [*keys, *band_key])
    flagged = flagged_units(shown, names, "poor_fit")
    for label, endpoint in wanted:
        samples = _of_endpoint(data[label], endpoint, MOST_SAMPLES)
        curves = {
            index: _of_endpoint(dense.get(label) or sparse[label], endpoint, 2 * MOST_SAMPLES)
            for index, (dense, sparse) in enumerate(zip(smooth, observed, strict=True))
            if label in sparse
        }
        first = next(iter(curves.values()))
        low, high = limits(np.concatenate([samples["observed"], first["predicted"]]))
        band = np.concatenate([first["q2.5"], first["q97.5"]]).clip(low - (high - low) / 3, high + (high - low) / 3)
        title = (
            label if len(endpoints) == 1 else f"{label}: {with_unit(endpoint, endpoints.get(endpoint, ('', ''))[1])}"
        )
        x_limits = limits(np.concatenate([samples["time"], first["time"]]), 0.03)
        grid.panel(title, Scale(*x_limits), Scale(*limits(np.append(band, [low, high]), 0)), label in flagged)
        for index, curve in reversed(curves.items()):
            restarts = np.flatnonzero(np.diff(curve["time"]) < 0) + 1
            for part in np.split(np.arange(curve["time"].size), restarts):
                grid.line(curve["time"][part], curve["predicted"][part], linewidth=1.1, **styles[index])
                if index == 0:
                    grid.band(curve["time"][part], curve["q2.5"][part], curve["q97.5"][part], styles[0]["color"])
        for side, style in POINTS.items():
            if (own := samples["censored"] == side).any():
                grid.line(samples["time"][own], samples["observed"][own], linestyle="", zorder=3, **style)
    return grid.finish()


def _of_endpoint(rows: dict[str, Any], endpoint: str, most: int) -> dict[str, Any]:
    own = np.flatnonzero(rows["endpoint"] == endpoint)
    own = own[:: max(1, -(-own.size // most))]
    return {name: column[own] for name, column in rows.items()} | {"time": rows["time"][own].astype(float)}


def _by_endpoint(shown: Display, analysis: str) -> list[tuple[tuple[str, str], pd.DataFrame]]:
    table = rows_of(shown.results.tables["predictions"], analysis)
    parts = [(names, table[table["endpoint"] == endpoint]) for endpoint, names in _endpoints(shown, analysis).items()]
    return [(names, part) for names, part in parts if len(part)]


def _column(table: pd.DataFrame, name: str) -> FloatArray:
    return table[name].to_numpy(dtype=float)


def observed_predicted(shown: Display, analysis: str | None = None) -> Figure:
    """Observed against predicted values, with the line of equality and a smoother. Censored values are left out."""
    analysis = shown.choose(analysis, with_curves(shown))
    kinds = {"population_predicted": "population prediction"} if analysis in shown.populations else {}
    kinds["predicted"] = "individual prediction"
    parts = _by_endpoint(shown, analysis)
    figure, axes = canvas.panels(len(parts) * len(kinds), 2, 3.0, widest=3.6)
    for (names, part), first in zip(parts, range(0, len(axes), len(kinds)), strict=True):
        observed = np.where(part["censored"] == "", _column(part, "observed"), np.nan)
        for each, (column, word) in zip(axes[first:], kinds.items(), strict=False):
            predicted = _column(part, column)
            ends = limits(np.concatenate([observed, predicted]))
            each.plot(ends, ends, color=GREY, linewidth=0.8, linestyle="--")
            scatter(each.plot, predicted, observed, MOST_POINTS // len(parts))
            each.plot(*smoother(predicted, observed), color=RED)
            each.set(xlim=ends, ylim=ends)
            canvas.label(each, with_unit(word, names[1]), _axis("observed", *names), analysis)
    return figure


def residuals(shown: Display, analysis: str | None = None) -> Figure:
    """Standardised residuals, with a smoother. Under a sound model they have no trend, and few pass ±2.

    A triangle is a censored value, whose residual is drawn at random between its limits.
    """
    analysis = shown.choose(analysis, with_curves(shown))
    parts = _by_endpoint(shown, analysis)
    clocks = {
        axis: _time_label(shown, analysis, axis) for axis in AXES if any(part[axis].notna().any() for _, part in parts)
    }
    across = len(clocks) + 1
    figure, axes = canvas.panels(len(parts) * across, across, 2.2)
    for ((name, unit), part), first in zip(parts, range(0, len(axes), across), strict=True):
        residual, measured = _column(part, "standardised_residual"), (part["censored"] == "").to_numpy()
        against = clocks | {"predicted": with_unit("prediction", unit)}
        for each, (column, x_label) in zip(axes[first:], against.items(), strict=False):
            x = _column(part, column)
            ends = limits(x)
            each.hlines([-2, 0, 2], *ends, color=[canvas.PALE, GREY, canvas.PALE], linewidth=0.8)
            scatter(each.plot, x[measured], residual[measured], MOST_POINTS // len(parts))
            if not measured.all():
                scatter(
                    each.plot,
                    x[~measured],
                    residual[~measured],
                    MOST_POINTS // (4 * len(parts)),
                    marker="v",
                    color=canvas.ORANGE,
                )
            each.plot(*smoother(x, residual), color=RED)
            each.set_xlim(ends)
            canvas.label(each, x_label, "standardised residual", f"{analysis}: {name}" if name else analysis)
    return figure


def predictive_check(shown: Display, population: str | None = None) -> Figure:
    """The data's 10th, 50th and 90th percentiles, with 95% bands from studies simulated with new units.

    Values are prediction-corrected, which removes the differences that doses and covariates make.
    """
    population = shown.choose(population, [name for name in shown.ranked if shown.rows("predictive", population=name)])
    table = shown.results.plot_tables["predictive"]
    parts = list(table[table["population"] == population].groupby("endpoint", sort=False))
    styles: dict[bool, dict[str, Any]] = {
        True: {"color": RED, "marker": "o", "markersize": 3.5},
        False: {"color": BLUE, "marker": "s", "markersize": 3, "linestyle": "--"},
    }
    keys: list[Line2D | Patch] = [
        line_key("observed median", **styles[True]),
        line_key("observed 10th, 90th", **styles[False]),
        patch_key("simulated, 95%", facecolor=GREY, alpha=0.3),
    ]
    figure, axes = canvas.panels(len(parts), 2, 3.0, keys)
    for each, (endpoint, part) in zip(axes, parts, strict=True):
        for percentile, rows in part.groupby("percentile"):
            style, x = styles[percentile == 50], _column(rows, "x")
            if x.size == 1:  # a band needs some width
                each.vlines(x, rows["q2.5"], rows["q97.5"], color=style["color"], alpha=0.2, linewidth=20)
            each.fill_between(
                x, _column(rows, "q2.5"), _column(rows, "q97.5"), color=style["color"], alpha=0.2, linewidth=0
            )
            each.plot(x, _column(rows, "observed"), **style)
        name, unit = _endpoints(shown, population)[endpoint]
        y_label = _axis("prediction-corrected", name or "value", unit)
        canvas.label(each, _time_label(shown, population, part["axis"].iloc[0]), y_label, population)
    return figure
