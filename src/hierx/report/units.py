"""The units' parameters: under each method, across the cohort, and against covariates."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hierx.core.messages import InputError, choices
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.levels import level_name
from hierx.core.results.thinning import MOST_CATEGORIES
from hierx.report import canvas
from hierx.report.axis_ranges import limits
from hierx.report.canvas import GREY, RED, line_key, patch_key
from hierx.report.display import Display, Quantity
from hierx.report.multiples import Multiples, Scale
from hierx.report.point_clouds import scatter, smoother
from hierx.report.selection import chosen_units, flagged_units, rows_by_unit, rows_of

MOST_INTERVALS, MOST_DENSITIES, MOST_PARAMETERS, MOST_COVARIATES = 30, 30, 8, 12


def compared(shown: Display, analyses: Sequence[str] | None = None) -> list[str]:
    """Those asked for, or every method and the best population."""
    usual = [*shown.methods[:5], *shown.ranked[:1]]
    return [shown.choose(name, list(shown.analyses)) for name in analyses or usual]


def _quantities(shown: Display, names: Sequence[str], asked: Sequence[str] | None) -> list[Quantity]:
    known = {key: each for name in names for key, each in shown.quantities(name).items()}
    for name in set(asked or ()) - set(known):
        raise InputError(f"there is no parameter {name!r} to draw. {choices(name, known)}")
    usual = [each for each in known.values() if each.role == "main"] or list(known.values())
    return [known[name] for name in asked] if asked else usual[:MOST_PARAMETERS]


def _estimates(shown: Display, analysis: str) -> pd.DataFrame:
    table = rows_of(shown.results.tables["individuals"], analysis)
    return table.set_axis(shown.labels(table))[lambda table: ~table.index.duplicated()]


def intervals(
    shown: Display,
    analyses: Sequence[str] | None = None,
    parameters: Sequence[str] | None = None,
    units: Sequence[str] | None = None,
) -> Figure:
    """Each unit's estimate and 95% interval, by analysis. An arrowhead marks an interval that runs off the axis."""
    names = compared(shown, analyses)
    quantities, tables = _quantities(shown, names, parameters), [_estimates(shown, name) for name in names]
    labels = chosen_units(
        shown, units, list(dict.fromkeys(label for each in tables for label in each.index)), MOST_INTERVALS
    )
    tables = [table.reindex(labels) for table in tables]
    styles = [
        {"color": canvas.series(index)["color"], "marker": canvas.MARKERS[index % 5], "markersize": 3.5}
        for index in range(len(names))
    ]
    keys = [line_key(name, **style) for name, style in zip(names, styles, strict=True)]
    height = max(1.0, len(labels) * (0.06 + 0.07 * len(names)))
    figure, axes = canvas.panels(len(quantities), 4, height, keys, labels)
    for each, quantity in zip(axes, quantities, strict=True):
        columns = [quantity.name + end for end in ("", "_q2.5", "_q97.5")]
        values = (
            np.array([[table[name].to_numpy(dtype=float) for name in columns] for table in tables]) / quantity.factor
        )
        ends = _main_range(values)
        if ends[0] < 0 < ends[1]:
            each.axvline(0, color=GREY, linewidth=0.8)
        each.hlines(np.arange(len(labels) - 1) + 0.5, *ends, color=canvas.PALE, linewidth=0.5)
        for index, ((centre, low, high), style) in enumerate(zip(values, styles, strict=True)):
            y = np.arange(len(labels)) + 0.8 * ((index + 0.5) / len(names) - 0.5)
            bars = np.column_stack([low.clip(*ends), high.clip(*ends), np.full(y.size, np.nan)])
            each.plot(bars.ravel(), y.repeat(3), color=style["color"], linewidth=1.1)
            each.plot(centre, y, linestyle="", **style)
            for end, beyond, head in ((ends[0], low < ends[0], "<"), (ends[1], high > ends[1], ">")):
                if beyond.any():
                    each.plot([end] * beyond.sum(), y[beyond], head, color=style["color"], markersize=4, clip_on=False)
        each.set_xlim(ends)
        canvas.label(each, quantity.label)
    return figure


def _main_range(values: FloatArray) -> tuple[float, float]:
    """For values[analysis, estimate / low / high, unit]: every estimate, and all intervals but the very long ones."""
    low, high = limits(values[:, 0], 0)
    widths = (values[:, 2] - values[:, 1]).ravel()
    widths = widths[np.isfinite(widths)]
    reach = max((high - low) / 2, 2 * float(np.median(widths)) if widths.size else 0)
    return limits(values.clip(low - reach, high + reach), 0.03)


def with_draws(shown: Display, analyses: Sequence[str] | None = None) -> list[str]:
    return [name for name in compared(shown, analyses) if shown.analyses[name]["role"] != "optimiser"]


def densities(
    shown: Display,
    parameter: str | None = None,
    analyses: Sequence[str] | None = None,
    units: Sequence[str] | None = None,
) -> Figure:
    """One parameter's posterior density in each unit, by analysis. A star marks a unit with a flag on it.

    A positive parameter is drawn on a logarithmic axis, as the density of its logarithm.
    """
    names, results = compared(shown, analyses), shown.results
    quantity = _quantities(shown, names, [parameter] if parameter else None)[0]
    styles = {
        name: canvas.series(index) for index, name in enumerate(names) if quantity.name in results.unit_values[name]
    }
    if not styles:
        raise InputError(f"{quantity.name!r} is a derived quantity, whose draws are not kept. Choose a parameter.")
    draws = {
        name: dict(zip(shown.labels(results.unit_keys[name]), results.unit_values[name][quantity.name], strict=True))
        for name in styles
    }
    marginals = results.plot_tables["marginals"]
    for name, each in draws.items():
        finer = rows_by_unit(shown, marginals[marginals["parameter"] == quantity.name], name)
        each |= {label: rows["value"] for label, rows in finer.items()}
    labels = chosen_units(
        shown, units, list(dict.fromkeys(label for each in draws.values() for label in each)), MOST_DENSITIES
    )
    keys = [line_key(name, **style) for name, style in styles.items()]
    grid, on_logs = Multiples(len(labels), quantity.label, "posterior density", keys), quantity.scale == "log"
    flagged = flagged_units(shown, names, parameter=quantity.name)
    for label in labels:
        with np.errstate(divide="ignore"):
            values = {
                name: each[label].astype(float) / quantity.factor for name, each in draws.items() if label in each
            }
            values = {name: np.log(each) if on_logs else each for name, each in values.items()}
        spans = [np.quantile(each, [0.004, 0.996]) if each.size > 1 else each for each in values.values()]
        ends = limits(np.concatenate([each for each in spans if np.ptp(each) > 0] or spans), 0.1)
        x = np.linspace(*ends, 80)
        curves = {name: _density(each, x) for name, each in values.items() if each.size > 1}
        top = 1.05 * max((float(each.max()) for each in curves.values()), default=1.0) or 1.0
        grid.panel(label, Scale(*ends, on_logs), Scale(0, top, names=()), label in flagged)
        for name, each in values.items():  # a point estimate is a vertical line
            grid.line(*((x, curves[name]) if name in curves else (each.repeat(2), np.array([0, top]))), **styles[name])
    return grid.finish()


def _density(draws: FloatArray, x: FloatArray) -> FloatArray:
    """A normal kernel estimate with Silverman's bandwidth, never narrower than the grid."""
    first, third = np.quantile(draws, [0.25, 0.75])
    width = max(0.9 * min(draws.std(), (third - first) / 1.34) * draws.size**-0.2, x[1] - x[0])
    return np.exp(-0.5 * np.square((x[:, None] - draws) / width)).mean(axis=1) / (width * np.sqrt(2 * np.pi))


def histogram(shown: Display, analyses: Sequence[str] | None = None, parameters: Sequence[str] | None = None) -> Figure:
    """The cohort's estimates, by analysis. The end bins also hold the few values far beyond the others."""
    names = compared(shown, analyses)
    quantities, tables = _quantities(shown, names, parameters), [_estimates(shown, name) for name in names]
    styles = [canvas.filling(index) for index in range(len(names))]
    keys = [patch_key(name, **style) for name, style in zip(names, styles, strict=True)]
    figure, axes = canvas.panels(len(quantities), 2 if len(quantities) == 4 else 3, 1.8, keys)
    for each, quantity in zip(axes, quantities, strict=True):
        values = [table[quantity.name].to_numpy(dtype=float) / quantity.factor for table in tables]
        together = np.concatenate(values)
        low, high = np.nanquantile(together, [0.05, 0.95])
        ends = limits(together.clip(2 * low - high, 2 * high - low), 0)
        edges = np.linspace(*ends, int(np.clip(1.5 * np.sqrt(values[0].size), 6, 24)) + 1)
        for index, own in enumerate(values):
            if (own := own[~np.isnan(own)]).size:
                counts = np.histogram(own.clip(*ends), edges)[0]
                sides = 0.08 + 0.84 * (index + np.array([0, 0, 1, 1])) / len(names)  # bars stand side by side
                x = edges[:-1, None] + (edges[1] - edges[0]) * sides
                each.fill(x.ravel(), np.outer(counts, [0, 1, 1, 0]).ravel(), **styles[index])
        each.set_ylim(bottom=0)
        each.locator_params("y", integer=True)
        canvas.label(each, quantity.label, "units")
    return figure


def plottable_covariates(shown: Display) -> list[str]:
    table = shown.results.plot_tables["covariates"]
    counts = {name: column.nunique() for name, column in table.items() if name not in shown.unit_columns}
    return [
        name
        for name, count in counts.items()
        if count > 1 and (table[name].dtype.kind in "iuf" or count <= MOST_CATEGORIES)
    ]


def covariates(
    shown: Display,
    analysis: str | None = None,
    columns: Sequence[str] | None = None,
    parameters: Sequence[str] | None = None,
) -> Figure:
    """The units' estimates against each covariate, with a smoother or each category's median.

    Estimates are from stage 1, which no population has pulled together, if there is one and the units are not sparse.
    """
    main = next(iter(shown.analyses.values()))
    has_curve = "predictions" in shown.results.tables
    sparse = has_curve and main["observations"] < main["units"] * len(
        shown.quantities(main["analysis"], "main", "nuisance", "error")
    )
    analysis = shown.choose(analysis, [*(shown.ranked if sparse or not shown.methods else ()), *shown.analyses])
    known = plottable_covariates(shown)
    for name in set(columns or ()) - set(known):
        raise InputError(f"there is no covariate {name!r} to draw. {choices(name, known)}")
    columns, table = columns or known[:MOST_COVARIATES], shown.results.plot_tables["covariates"]
    quantities = _quantities(shown, [analysis], parameters)[: None if parameters else 4]
    estimates = _estimates(shown, analysis).reindex(shown.labels(table))
    count, across = len(columns) * len(quantities), len(quantities) if 1 < len(quantities) <= 6 else 3
    grid = Multiples(count, "covariate", f"estimate under {analysis}", across=across, foot=0.4)
    jitter, most = np.random.default_rng(0).uniform(-0.2, 0.2, len(table)), max(300, 12_000 // count)
    for name, quantity in product(columns, quantities):
        y, column = estimates[quantity.name].to_numpy(dtype=float) / quantity.factor, table[name]
        on_logs = quantity.scale == "log" and not (y <= 0).any()
        y = np.log(y) if on_logs else y
        if column.dtype.kind in "iuf" and column.nunique() > 2:
            x = column.to_numpy(dtype=float)
            scale, trend = Scale(*limits(x)), smoother(x, y, span=0.8)
        else:
            codes, levels = pd.factorize(column, sort=True)
            x, places = np.where(codes < 0, np.nan, codes + jitter), np.arange(len(levels))
            scale = Scale(-0.5, len(levels) - 0.5, names=[level_name(level) for level in levels])
            medians = pd.Series(y).groupby(codes).median().reindex(places).to_numpy()
            trend = np.add.outer(places, [-0.3, 0.3, np.nan]).ravel(), medians.repeat(3)
        grid.panel(quantity.label, scale, Scale(*limits(y), on_logs), caption=name)
        scatter(grid.line, x, y, most)
        grid.line(*trend, color=RED, zorder=3)
    return grid.finish()
