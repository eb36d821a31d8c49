"""The population models: covariates, variance, shrinkage, chains and cross-validation."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from hierx.report import canvas
from hierx.report.axis_ranges import limits
from hierx.report.canvas import BLUE, GREY, INK, line_key, patch_key
from hierx.report.display import NOTABLE, Display, printable, with_unit
from hierx.report.multiples import Multiples, Scale

MOST_TERMS, MOST_TRACES, TRACE_POINTS, QQ_POINTS = 40, 20, 120, 150


def _distinct(rows: Sequence[dict[str, Any]], column: str) -> list[str]:
    return list(dict.fromkeys(row[column] for row in rows))


def _terms(rows: Sequence[dict[str, Any]]) -> list[str]:
    return sorted(
        (term for term in _distinct(rows, "term") if term.startswith("sd_")), key=lambda term: term == "sd_residual"
    )


def inclusion(shown: Display) -> Figure:
    """The probability that each covariate acts on each parameter. Notable ones, above 0.5, are dark and in bold."""
    rows = shown.rows("inclusion")
    populations, covariates = _distinct(rows, "population"), _distinct(rows, "covariate")
    if len(covariates) > MOST_TERMS:
        likeliest = _distinct(sorted(rows, key=lambda row: -row["probability"]), "covariate")[:MOST_TERMS]
        covariates = [name for name in covariates if name in likeliest]
    parameters = _distinct(rows, "parameter")
    across = max(1, min(4, 18 // max(len(parameters), 3)))
    figure, axes = canvas.panels(
        len(populations), across, 0.1 + 0.21 * len(covariates), names=covariates, widest=0.9 * len(parameters) + 0.6
    )
    for each, population in zip(axes, populations, strict=True):
        chances = np.full((len(covariates), len(parameters)), np.nan)
        for row in shown.rows("inclusion", population=population):
            if row["covariate"] in covariates:
                y, x, chance = (
                    covariates.index(row["covariate"]),
                    parameters.index(row["parameter"]),
                    row["probability"],
                )
                chances[y, x] = chance
                colour, weight = "white" if chance > 0.6 else INK, "bold" if chance > NOTABLE else "normal"
                each.text(x, y, f"{chance:.2f}", ha="center", va="center", size=7.5, color=colour, weight=weight)
        edges = (np.arange(size + 1) - 0.5 for size in chances.shape[::-1])
        each.pcolormesh(*edges, chances, cmap=colormaps["Blues"], vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
        texts, style = canvas.category_labels(parameters, canvas.inches(each)[0])
        each.set_xticks(range(len(texts)), texts, **style)
        each.set_frame_on(False)
        canvas.label(each, "" if "rotation" in style else "parameter", title=population)
    return figure


def variance(shown: Display) -> Figure:
    """Each level's variance on the population scale, as posterior medians. Covariates that matter shorten the bar."""
    rows = shown.rows("variance")
    populations, parameters, terms = _distinct(rows, "population"), _distinct(rows, "parameter"), _terms(rows)
    adjusted = {row["population"] for row in rows if row["covariates"]}
    names = [printable(name, 20) + " + covariates" * (name in adjusted) for name in populations]
    plain: dict[str, Any] = {"facecolor": canvas.PALE, "hatch": ""}
    styles = [canvas.filling(index) | (plain if term == "sd_residual" else {}) for index, term in enumerate(terms)]
    keys = [patch_key(term.removeprefix("sd_"), **style) for term, style in zip(terms, styles, strict=True)]
    figure, axes = canvas.panels(len(parameters), 4, 0.3 + 0.24 * len(names), keys, names)
    for each, parameter in zip(axes, parameters, strict=True):
        left = np.zeros(len(names))
        for term, style in zip(terms, styles, strict=True):
            boxes = []
            for row in shown.rows("variance", parameter=parameter, term=term):
                y = populations.index(row["population"])
                start, left[y] = left[y], left[y] + row["variance"]
                boxes.append([(start, y - 0.35), (left[y], y - 0.35), (left[y], y + 0.35), (start, y + 0.35)])
            each.add_collection(PolyCollection(boxes, **style), autolim=False)
        each.set_xlim(0, 1.05 * left.max() or 1)
        each.locator_params("x", nbins=3, min_n_ticks=2)
        quantity = shown.quantities(shown.rows("variance", parameter=parameter)[0]["population"])[parameter]
        name = parameter if quantity.scale == "identity" else f"{quantity.scale} {parameter}"
        unit = f" ({quantity.unit})²" if quantity.scale == "identity" and quantity.unit else ""
        canvas.label(each, f"variance{unit}", title=name)
    return figure


def shrinkage(shown: Display) -> Figure:
    """How far each level's estimated effects are pulled together. Past about 30%, plots of them hide real trends."""
    rows = [row for row in shown.rows("parameters") if row["term"].startswith("sd_")]
    populations, parameters, terms = _distinct(rows, "population"), _distinct(rows, "parameter"), _terms(rows)
    styles = [
        {"color": canvas.series(index)["color"], "marker": canvas.MARKERS[index % 5], "linestyle": ""}
        for index in range(len(terms))
    ]
    keys = [line_key(term.removeprefix("sd_"), **style) for term, style in zip(terms, styles, strict=True)]
    figure, axes = canvas.panels(len(parameters), 4, 0.3 + 0.24 * len(populations), keys, populations)
    for each, parameter in zip(axes, parameters, strict=True):
        each.axvline(30, color=GREY, linewidth=0.8, linestyle=":")
        each.hlines(range(len(populations)), -100, 100, color=canvas.PALE, linewidth=0.5)
        lowest = 0.0
        for term, style in zip(terms, styles, strict=True):
            own = shown.rows("parameters", parameter=parameter, term=term)
            percent = [100 * row["shrinkage"] for row in own]
            each.plot(percent, [populations.index(row["population"]) for row in own], markersize=5, **style)
            lowest = min([lowest, *percent])
        each.set_xlim(lowest - 5, 100)
        each.set_xticks([0, 50, 100])
        canvas.label(each, "shrinkage (%)", title=parameter)
    return figure


def traces(shown: Display, population: str | None = None) -> Figure:
    """Each chain's draws of the intercepts and SDs, thinned. Sound chains overlap and do not drift."""
    population = shown.choose(population, shown.ranked)
    effects = {(row["parameter"], row["covariate"]) for row in shown.rows("effects", population=population)}
    rows = [
        row for row in shown.rows("population", population=population) if (row["parameter"], row["term"]) not in effects
    ]
    worst = sorted(rows, key=lambda row: row["ess_bulk"])[:MOST_TRACES]
    rows, quantities = [row for row in rows if row in worst], shown.quantities(population)
    per_parameter = len(rows) // len(_distinct(rows, "parameter"))
    across = 3 if per_parameter == 3 else 2 if len(rows) <= 6 else 4
    grid = Multiples(len(rows), "draw", population, across=across, foot=0.2)
    for row in rows:
        draws = shown.results.population_draws[population][row["parameter"], row["term"]]
        kept, quantity = np.arange(0, draws.shape[1], -(-draws.shape[1] // TRACE_POINTS)), quantities[row["parameter"]]
        on_scale = quantity.scale != "identity" and row["term"] != "shared"
        name = f"{quantity.scale} {quantity.name}" if on_scale else with_unit(quantity.name, quantity.unit)
        caption = f"{printable(row['term'], 15)}, R-hat {row['r_hat']:.3f}"
        grid.panel(name, Scale(0, draws.shape[1]), Scale(*limits(draws[:, kept])), caption=caption)
        for chain, colour in zip(draws, cycle([*canvas.COLOURS, INK, GREY])):
            grid.line(kept, chain[kept], color=colour, linewidth=0.5, alpha=0.7)
    return grid.finish()


def p_values(shown: Display, populations: Sequence[str] | None = None) -> Figure:
    """Cross-validation p-values against uniform quantiles. The band holds 95% of each point if they are independent."""
    from scipy.special import betaincinv

    table = shown.results.tables["cv"].dropna(subset="p_value")
    known = [name for name in shown.ranked if name in set(table["population"].unique())]
    names = [shown.choose(name, known) for name in populations or known[:12]]
    parts = list(table.groupby("parameter", sort=False))
    keys = [line_key(name, **canvas.series(index)) for index, name in enumerate(names)]
    figure, axes = canvas.panels(
        len(parts), 2 if len(parts) == 4 else 3, 2.3, [*keys, patch_key("95% band", facecolor=canvas.PALE)], widest=3.2
    )
    for each, (parameter, part) in zip(axes, parts, strict=True):
        values = [np.sort(part.loc[part["population"] == name, "p_value"].to_numpy(dtype=float)) for name in names]
        size = max(1, *map(len, values))
        ranks = np.unique(np.linspace(1, size, QQ_POINTS).round())
        each.fill_between(
            ranks / (size + 1), *betaincinv(ranks, size + 1 - ranks, [[0.025], [0.975]]), color=canvas.PALE
        )
        each.plot([0, 1], [0, 1], color=GREY, linewidth=0.7)
        for index, own in enumerate(values):
            kept = np.unique(np.linspace(0, own.size - 1, min(own.size, QQ_POINTS)).round()).astype(int)
            marker = canvas.MARKERS[index % 5] if own.size <= 30 else ""
            each.plot(
                (kept + 1) / (own.size + 1), own[kept], marker=marker, markersize=3, linewidth=1, **canvas.series(index)
            )
        each.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        canvas.label(each, "uniform quantile", "p-value", parameter)
    return figure


def ranking(shown: Display) -> Figure:
    """Each model's predictive score minus the best one's, ± one and two standard errors of that difference."""
    rows = [row for name in shown.ranked for row in shown.rows("ranking", population=name)]
    difference, error = np.array([[row["difference"], row["se_difference"]] for row in rows], dtype=float).T
    figure, (axes,) = canvas.panels(1, 1, 0.3 + 0.28 * len(rows), names=_distinct(rows, "population"))
    axes.axvline(0, color=GREY, linewidth=0.8)
    for multiple, width in ((2, 1.0), (1, 3.0)):
        axes.hlines(
            range(len(rows)), difference - multiple * error, difference + multiple * error, color=BLUE, linewidth=width
        )
    axes.plot(difference, range(len(rows)), "o", color=INK, markersize=5)
    canvas.label(axes, "difference in elpd from the best model (log predictive density)")
    return figure
