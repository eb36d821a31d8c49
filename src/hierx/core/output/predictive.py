"""The visual predictive check: percentiles of the data beside those of studies simulated from a population."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray
from hierx.core.numerics.randomness import generator
from hierx.core.numerics.summary import PROBABILITIES, quantiles
from hierx.core.output.predictor import Predictor, natural
from hierx.core.output.residuals import Fitted
from hierx.core.output.typical import flat_draws
from hierx.core.output.views import View
from hierx.core.population.generative import add_residuals, draw_means
from hierx.core.results.thinning import evenly

REPLICATES = 200
MOST_UNITS = 500
MOST_BINS, LEAST_IN_BIN = 12, 10
PERCENTILES = np.array([10, 50, 90])
COLUMNS = ("population", "endpoint", "axis", "x", "percentile", "observed", "q2.5", "q50", "q97.5")


def new_units(view: View, rng: np.random.Generator) -> FloatArray:
    """z[unit, parameter, replicate] for the units' covariates and groups, with every random effect drawn anew.

    A parameter outside the population model keeps the unit's own posterior.
    """
    assert view.population
    design, draws = view.population.design, view.population.fit.draws
    picked = rng.integers(draws.values[0].size, size=REPLICATES)
    terms = {label: values[picked] for label, values in flat_draws(draws).items()}
    z = view.z[:, :, rng.integers(view.z.shape[2], size=REPLICATES)].astype(float)
    draw_means(design, terms, z, rng)
    add_residuals(design, terms, z, rng)
    return z


def _simulate(fitted: Fitted, units: IntArray) -> FloatArray:
    """[observation, replicate]; NaN for a simulated unit that the stage-1 priors or the model rule out."""
    view, model = fitted.view, fitted.view.model
    rng = generator(view.analysis.cohort.stage1.seed, "predictive check", view.name)
    z = new_units(view, rng)[units]
    allowed = z.clip(model.space.low[:, None], model.space.high[:, None])
    theta, inside = natural(model, allowed), (z == allowed).all(axis=1)
    whole = len(units) == len(view.units)
    curves = fitted.samples.predictor if whole else Predictor(model, [view.units[unit] for unit in units])
    parts = []
    for unit, predicted, rows, kept in zip(curves.units, curves(allowed), model.complete(theta), inside, strict=True):
        for endpoint, (error, place) in enumerate(model.errors):
            own = unit.endpoints == endpoint
            with np.errstate(all="ignore"):
                predicted[own] = error.sample(predicted[own].T, rows[place].T, rng).T
        parts.append(np.where(kept, predicted, np.nan))
    return np.concatenate(parts)


def predictive_table(fits: Sequence[Fitted]) -> pd.DataFrame:
    rows = [row for fitted in fits if fitted.view.population for row in _rows(fitted)]
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _rows(fitted: Fitted) -> Iterator[tuple[object, ...]]:
    view, samples = fitted.view, fitted.samples
    units = evenly(len(view.units), MOST_UNITS)
    used = np.isin(samples.owner, units)
    values = np.column_stack([samples.values[used], _simulate(fitted, units)])  # the data are column 0
    axis, x = samples.axis()
    x = x[used]
    side, typical = samples.side[used], fitted.typical[used]
    for index, endpoint in enumerate(view.model.needs.endpoints):
        own = (samples.endpoints[used] == index) & np.isfinite(x) & np.isfinite(typical)
        # Data and simulations alike are held at the limits of quantification.
        floor = values[own & (side == "below"), 0].max(initial=-np.inf)
        ceiling = values[own & (side == "above"), 0].min(initial=np.inf)
        for inside in bins(x, own):
            corrected = _corrected(values[inside].clip(floor, ceiling), typical[inside, None])
            percentiles = quantiles(corrected.T, PERCENTILES / 100)
            bands, centre = quantiles(percentiles[1:].T, PROBABILITIES), np.median(x[inside])
            for percentile, observed, band in zip(PERCENTILES, percentiles[0], bands, strict=True):
                yield view.name, endpoint, axis, centre, percentile, observed, *band


def bins(x: FloatArray, own: BoolArray) -> list[BoolArray]:
    """Bins with about equal counts. Each edge moves to the widest gap nearby, so nominal sampling times stay whole."""
    if not own.any():
        return []
    n_bins = int(np.clip(own.sum() // LEAST_IN_BIN, 1, MOST_BINS))
    ordered = np.sort(x[own])
    windows = ((np.arange(n_bins) + 0.5) * (ordered.size - 1) / n_bins).astype(int)
    edges = [ordered[start + np.diff(ordered[start : end + 1]).argmax()] for start, end in pairwise(windows)]
    counts = np.searchsorted(ordered, edges, side="right")
    kept = [edge for edge, size in zip(edges, np.diff(counts, prepend=0), strict=True) if size >= LEAST_IN_BIN / 2]
    number = np.searchsorted(kept, x)
    return [own & (number == each) for each in np.unique(number[own])]


def _corrected(values: FloatArray, typical: FloatArray) -> FloatArray:
    """Prediction correction: rescale to the bin's median typical prediction, or shift where one is near zero."""
    centre = np.median(typical)
    return values * (centre / typical) if typical.min() > max(0.01 * centre, 0) else values + (centre - typical)
