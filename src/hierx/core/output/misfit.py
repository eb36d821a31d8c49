"""Find the units that the model fits badly.

A unit's own error parameters absorb its misfit, so its residuals look no larger than another's. Two things still
show it: an error far beyond the cohort's, and runs of residuals on one side of the curve.
"""

import numpy as np
from scipy.special import chdtrc, ndtri, stdtr

from hierx.core.arrays import BoolArray, FloatArray, IntArray
from hierx.core.output.residuals import Fitted
from hierx.core.output.views import is_error

FALSE_ALARMS = 0.05  # at most this share of studies with a true model should have any unit flagged
LEAST_RATIO = 1.5  # an error this close to the usual one is no cause for a remark, however certain
LEAST_UNITS, LEAST_SPARE, LEAST_PAIRS = 5, 3, 6


def poorly_fitted(fitted: Fitted) -> tuple[BoolArray, FloatArray]:
    """Whether each unit is flagged, and its error's size as a multiple of the usual one."""
    view, owner = fitted.view, fitted.samples.owner
    model, n_units = view.model, len(view.units)
    errors = [name for name, error in zip(model.names, is_error(model), strict=True) if error]
    counts = np.bincount(owner, minlength=n_units)
    squares = np.bincount(owner, np.nan_to_num(fitted.cohort_residual) ** 2, n_units)
    spare = counts - (len(model.names) - len(errors))
    if set(errors) <= set(model.shared if view.population else ()):  # one error size for all, known or shared
        ratio, size = np.sqrt(squares / counts.clip(min=1)), -ndtri(chdtrc(counts.clip(min=1), squares))
    else:
        ratio, size = _against_cohort(squares, spare)
    order = np.lexsort((fitted.samples.endpoints, owner))
    runs = _serial_correlation(fitted.pivots[order], owner[order], fitted.samples.endpoints[order], n_units)
    runs = np.where(spare >= LEAST_SPARE, runs, 0.0)
    critical = -ndtri(FALSE_ALARMS / (3 * n_units))
    large = (ratio > LEAST_RATIO) & (np.maximum(size, (size + runs) / np.sqrt(2)) > critical)
    return large | (runs > critical), ratio


def _against_cohort(squares: FloatArray, spare: IntArray) -> tuple[FloatArray, FloatArray]:
    """Each unit's error size over the median one, and its normal score among sizes that truly vary between units."""
    ratio, score = np.full(squares.size, np.nan), np.zeros(squares.size)
    usable = (spare >= LEAST_SPARE) & (squares > 0)
    if usable.sum() >= LEAST_UNITS:
        log_size, sampling = 0.5 * np.log(squares[usable] / spare[usable]), 0.5 / spare[usable]
        gap = log_size - np.median(log_size)
        between = max((1.4826 * np.median(np.abs(gap))) ** 2 - np.median(sampling), 0.0)
        ratio[usable] = np.exp(gap)
        # The spread is estimated, but never below that of sampling. So it errs less than a bare median deviation.
        score[usable] = -ndtri(stdtr(usable.sum() - 1, -gap / np.sqrt(between + sampling)))
    return ratio, score


def _serial_correlation(pivots: FloatArray, owner: IntArray, endpoints: IntArray, n_units: int) -> FloatArray:
    """A normal score for the lag-1 correlation of each unit's residuals: the median over posterior draws."""
    pivots = np.nan_to_num(pivots)
    paired = (np.diff(owner) == 0) & (np.diff(endpoints) == 0)
    pairs, counts = np.bincount(owner[1:][paired], minlength=n_units), np.bincount(owner, minlength=n_units)
    products = np.array([np.bincount(owner[1:], draw[1:] * draw[:-1] * paired, n_units) for draw in pivots.T])
    squares = np.array([np.bincount(owner, draw**2, n_units) for draw in pivots.T])
    with np.errstate(all="ignore"):
        correlation = np.median(products / squares, axis=0)
        # Under independence it has mean 0 and variance pairs / (n (n + 2)), like an ordinary correlation with this
        # many degrees of freedom.
        freedom = counts * (counts + 2) / pairs - 1
        score = -ndtri(stdtr(freedom, -correlation * np.sqrt(freedom / (1 - correlation**2))))
    return np.where(pairs >= LEAST_PAIRS, np.nan_to_num(score), 0.0)
