"""Summaries over replicates, each with its Monte Carlo error. Replicates are independent; rows within one are not."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from hierx.core.numerics.arrays import FloatArray
from hierx.experiments.trial import ONE_UNIT

CELL = ["scenario", "method"]
NOTABLE = 0.5  # the inclusion probability above which a covariate counts as selected
RANK_BINS = 10
SMOOTH_ORDER = 4
Scores = dict[str, float]


def mean_and_error(values: pd.Series, replicates: pd.Series) -> tuple[float, float]:
    """The mean over rows, and its standard error as a ratio of sums over replicates."""
    values = values.dropna().astype(float)
    if values.empty:
        return np.nan, np.nan
    sums = (values - values.mean()).groupby(replicates).sum()
    variance = np.square(sums).sum() * sums.size / (sums.size - 1) if sums.size > 1 else np.nan
    return float(values.mean()), float(np.sqrt(variance) / values.size)


def uniformity(ranks: FloatArray) -> float:
    """The p-value of Neyman's smooth test, whose four Legendre terms see shifts, wrong widths, skew and tails."""
    terms = np.polynomial.legendre.legvander(2 * ranks - 1, SMOOTH_ORDER)[:, 1:].mean(axis=0)
    return float(chdtrc(SMOOTH_ORDER, ranks.size * np.square(terms) @ (2 * np.arange(1, SMOOTH_ORDER + 1) + 1)))


def _means(rows: pd.DataFrame, **columns: pd.Series) -> Scores:
    scores = {}
    for name, values in columns.items():
        scores[name], scores[f"{name}_mcse"] = mean_and_error(values, rows["replicate"])
    return scores


def _covered(rows: pd.DataFrame) -> pd.Series:
    """No equal-tailed interval can hold an SD of zero, so that term has no coverage."""
    is_zero = rows["term"].astype(str).str.startswith("sd_") & (rows["truth"] == 0)
    return rows["truth"].between(rows["q2.5"], rows["q97.5"]).astype(float).mask(is_zero)


def _accuracy(rows: pd.DataFrame) -> Scores:
    error = rows["mean"] - rows["truth"]
    square, square_error = mean_and_error(error**2, rows["replicate"])
    return {
        "replicates": len(rows),
        **_means(rows, bias=error),
        "rmse": np.sqrt(square),
        "rmse_mcse": square_error / (2 * np.sqrt(square) or np.nan),
        **_means(rows, coverage=_covered(rows), width=rows["q97.5"] - rows["q2.5"], mean_rank=rows["rank"]),
        "uniformity_p": uniformity(rows["rank"].to_numpy()),
    }


def _selection_rates(rows: pd.DataFrame) -> Scores:
    chosen, real = (rows["probability"] > NOTABLE).astype(float), rows["truth"].astype(bool)
    return _means(rows, true_selection=chosen.where(real), false_selection=chosen.where(~real))


def _selection(rows: pd.DataFrame) -> Scores:
    return {
        "replicates": len(rows),
        "truly_included": rows["truth"].sum(),
        **_selection_rates(rows),
        **_means(rows, brier=(rows["probability"] - rows["truth"]) ** 2),
        "uniformity_p": uniformity(rows["rank"].to_numpy()),
    }


def _pooled_coverage(rows: pd.DataFrame) -> Scores:
    return _means(rows, coverage=_covered(rows).where(rows["term"] != ONE_UNIT))


def _effort(rows: pd.DataFrame) -> Scores:
    costs = {name: rows[name] for name in ("stage1_seconds", "stage2_seconds", "likelihoods", "sweeps")}
    return _means(rows, failed=rows["outcome"] == "failed", flagged=rows["outcome"] == "flagged", **costs)


def _by(table: pd.DataFrame, keys: Sequence[str], score: Callable[[pd.DataFrame], Scores]) -> pd.DataFrame:
    """One row for each group. With no groups, the table still has its header."""
    rows = [dict(zip(keys, key, strict=True)) | score(group) for key, group in table.groupby(list(keys), sort=False)]
    if rows:
        return pd.DataFrame(rows)
    return pd.DataFrame(columns=[*keys, *score(pd.DataFrame(1.0, [0], table.columns))])


def _rank_histograms(estimates: pd.DataFrame) -> pd.DataFrame:
    keys, edges, rows = [*CELL, "parameter", "term"], np.linspace(0, 1, RANK_BINS + 1), []
    for key, group in estimates.groupby(keys, sort=False):
        shares = np.histogram(group["rank"], edges)[0] / len(group)
        errors = np.sqrt(shares * (1 - shares) / len(group))
        rows += [(*key, *numbers) for numbers in zip(edges, edges[1:], shares, errors, strict=False)]
    return pd.DataFrame(rows, columns=[*keys, "rank_from", "rank_to", "share", "share_mcse"])


def summarise_replicates(raw: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """From the tables `estimates`, `inclusions` and `fits`, which have rows for each replicate."""
    fits = raw["fits"]
    cells = fits[CELL].drop_duplicates()  # merging on these keeps each method's rows together
    estimates, inclusions = (cells.merge(raw[name], on=CELL) for name in ("estimates", "inclusions"))
    overall = _by(fits, CELL, lambda rows: {"replicates": len(rows)})
    for table, score in ((estimates, _pooled_coverage), (inclusions, _selection_rates), (fits, _effort)):
        overall = overall.join(_by(table, CELL, score).set_index(CELL).astype(float), on=CELL)
    return {
        "overall": overall,
        "accuracy": _by(estimates, [*CELL, "parameter", "term"], _accuracy),
        "selection": _by(inclusions, [*CELL, "parameter", "covariate"], _selection),
        "ranks": _rank_histograms(estimates),
    }
