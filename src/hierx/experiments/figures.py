"""A comparison's figures, drawn from its tables. Bars reach two Monte Carlo errors each way."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hierx.experiments.trial import ONE_UNIT
from hierx.report.canvas import MARKERS, STYLE, series

MOST_ROWS, MOST_PANELS = 40, 16  # the tables have the rest


def draw_figures(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """SCENARIO-KIND.png for each scenario, in a new folder."""
    folder.mkdir()
    methods = list(tables["overall"]["method"].unique())
    drawings = [
        ("accuracy", "accuracy", _accuracy),
        ("ranks", "estimates", _ranks),
        ("selection", "selection", _selection),
        ("cost", "overall", _cost),
    ]
    with mpl.rc_context(STYLE):
        for kind, table, draw in drawings:
            for scenario, rows in tables[table].groupby("scenario"):
                figure = Figure(layout="constrained")
                figure.suptitle(f"{scenario}: {draw(figure, rows, methods)}")
                handles = [Line2D([], [], **_look(place)) for place in range(len(methods))]
                figure.legend(handles, methods, loc="outside lower center", ncols=4, frameon=False)
                figure.savefig(folder / f"{scenario}-{kind}.png", dpi=110)


def _look(place: int) -> dict[str, Any]:
    return series(place) | {"marker": MARKERS[place % len(MARKERS)]}


def _labelled(rows: pd.DataFrame, second: str) -> pd.DataFrame:
    """With a `label` for each quantity. A parameter's rows come together, with `one_unit` last."""
    rows = rows.assign(label=rows["parameter"] + ": " + rows[second])
    rows = rows.sort_values(second, kind="stable", key=lambda names: names == ONE_UNIT)
    return rows.sort_values("parameter", kind="stable", key=lambda names: pd.Series(pd.factorize(names)[0]))


def _dots(figure: Figure, rows: pd.DataFrame, methods: Sequence[str], titles: Mapping[str, str]) -> list[Axes]:
    """One panel for each column in `titles`, with a row for each label and a dot for each method."""
    labels = {label: place for place, label in enumerate(rows["label"].unique()[:MOST_ROWS])}
    figure.set_size_inches(2 + 2.7 * len(titles), 1.6 + len(labels) * (0.14 + 0.1 * len(methods)))
    panels = list(figure.subplots(1, len(titles), sharey=True, squeeze=False)[0])
    for panel, (column, title) in zip(panels, titles.items(), strict=True):
        for place, method in enumerate(methods):
            own = rows[(rows["method"] == method) & rows["label"].isin(labels)]
            heights = own["label"].map(labels) + 0.8 * ((place + 0.5) / len(methods) - 0.5)
            errors = 2 * own[f"{column}_mcse"].fillna(0)
            panel.errorbar(own[column], heights, xerr=errors, ms=4, lw=1, **_look(place) | {"linestyle": "none"})
        for place in range(1, len(labels), 2):
            panel.axhspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
        panel.set_xlabel(title)
    panels[0].set_yticks(range(len(labels)), list(labels))
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    return panels


def _accuracy(figure: Figure, rows: pd.DataFrame, methods: Sequence[str]) -> str:
    rows = _labelled(rows, "term")
    best = rows.groupby("label")["rmse"].transform("min")  # puts all quantities on one scale
    rows = rows.assign(**{name: rows[name] / best for name in ("bias", "bias_mcse", "rmse", "rmse_mcse")})
    titles = {"bias": "Bias / lowest RMSE", "rmse": "RMSE / lowest RMSE", "coverage": "Coverage of 95% intervals"}
    for panel, ideal in zip(_dots(figure, rows, methods, titles), (0, 1, 0.95), strict=True):
        panel.axvline(ideal, color="0.4", lw=0.8, zorder=1)
    return "accuracy, with bars of two Monte Carlo errors"


def _selection(figure: Figure, rows: pd.DataFrame, methods: Sequence[str]) -> str:
    titles = {"true_selection": "Selected, where it has an effect", "false_selection": "Selected, where it has none"}
    for panel in _dots(figure, _labelled(rows, "covariate"), methods, titles):
        panel.set_xlim(-0.03, 1.03)
    return "selection rates, with bars of two Monte Carlo errors"


def _cost(figure: Figure, rows: pd.DataFrame, methods: Sequence[str]) -> str:
    titles = {"stage1_seconds": "Stage 1, CPU-s", "stage2_seconds": "Stage 2, CPU-s", "likelihoods": "Likelihoods"}
    for panel in _dots(figure, rows.assign(label=""), methods, titles):
        panel.set_xlim(0, 1.05 * panel.get_xlim()[1])
        panel.locator_params(axis="x", nbins=4)
        panel.set_yticks([])
    return "the cost of one fit, with bars of two Monte Carlo errors"


def _ranks(figure: Figure, rows: pd.DataFrame, methods: Sequence[str]) -> str:
    groups = list(_labelled(rows, "term").groupby("label", sort=False))[:MOST_PANELS]
    across = min(4, len(groups))
    down, grid = -(-len(groups) // across), np.linspace(0, 1, 101)
    figure.set_size_inches(max(7.5, 2.5 * across), 1.2 + 1.9 * down)
    for place, (label, own) in enumerate(groups):
        panel = figure.add_subplot(down, across, place + 1, title=label, xlabel="Rank of the truth", xlim=(0, 1))
        band = 2 * np.sqrt(grid * (1 - grid) / own["replicate"].nunique())
        panel.fill_between(grid, -band, band, color="0.9", lw=0)
        for method, ranks in own.groupby("method")["rank"]:
            excess = np.searchsorted(np.sort(ranks), grid, side="right") / len(ranks) - grid
            panel.plot(grid, excess, lw=1.2, markersize=0, **_look(methods.index(method)))
    return "the ranks' ECDF minus a uniform's, with a pointwise 95% band"
