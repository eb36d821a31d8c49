"""Find the units that the model fits badly.

A unit's own error parameters absorb its misfit, so its residuals look no larger than another's. Two things still
show it: an error far beyond the cohort's, and runs of residuals on one side of the curve.
"""

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri, polygamma, stdtr

from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray
from hierx.core.output.residuals import Fitted
from hierx.core.output.views import is_error

FALSE_ALARMS = 0.01  # nominally, of studies with a true model; estimating the spread makes it a few times that
LEAST_RATIO = 1.5  # an error this close to the usual one is no cause for a remark, however certain
LEAST_UNITS, LEAST_SPARE, LEAST_PAIRS = 5, 3, 6


def poorly_fitted(fitted: Fitted) -> tuple[BoolArray, FloatArray]:
    """Whether each unit is flagged, and its error's size as a multiple of the usual one."""
    view, owner = fitted.view, fitted.samples.owner
    model, n_units = view.model, len(view.units)
    errors = [name for name, error in zip(model.names, is_error(model), strict=True) if error]
    counts = np.bincount(owner, minlength=n_units)
    squares = np.bincount(owner, np.nan_to_num(fitted.cohort_residual) ** 2, n_units).astype(float)
    spare = counts - (len(model.names) - len(errors))
    if set(errors) <= set(model.shared if view.population else ()):  # one error size for all, known or shared
        ratio, size = np.sqrt(squares / counts.clip(min=1)), -ndtri(chdtrc(counts.clip(min=1), squares))
    else:
        ratio, size = _against_cohort(squares, spare)
    order = np.lexsort((fitted.samples.endpoints, owner))
    runs = _serial_correlation(fitted.pivots[order], owner[order], fitted.samples.endpoints[order], n_units)
    runs = np.where(spare >= LEAST_SPARE, runs, 0.0)
    # A median over draws varies less than one draw, so the scores with `runs` in them add few false alarms.
    critical = -ndtri(FALSE_ALARMS / n_units)
    large = (ratio > LEAST_RATIO) & (np.maximum(size, (size + runs) / np.sqrt(2)) > critical)
    return large | (runs > critical), ratio


def _against_cohort(squares: FloatArray, spare: IntArray) -> tuple[FloatArray, FloatArray]:
    """Each unit's error size over the median one, and its normal score among sizes that truly vary between units."""
    ratio, score = np.full(squares.size, np.nan), np.zeros(squares.size)
    usable = (spare >= LEAST_SPARE) & (squares > 0)
    if usable.sum() >= LEAST_UNITS:
        freedom = spare[usable]
        middle, sampling = chdtri(freedom, 0.5), polygamma(1, freedom / 2) / 4  # of χ², and the variance of log χ
        log_size = 0.5 * np.log(squares[usable] / middle)
        gap = log_size - np.median(log_size)
        # The median deviation resists outliers but is noisy, so it only says which units count towards the spread.
        usual = np.abs(gap) <= 3 * max(1.4826 * np.median(np.abs(gap)), np.sqrt(np.median(sampling)))
        between = np.sqrt(max(gap[usual].var(ddof=1) - sampling[usual].mean(), 0.0))
        # The chance of so large a sum of squares: χ² given the true size, which is log-normal over units.
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        chance = weights @ chdtrc(freedom, middle * np.exp(2 * (gap - between * nodes[:, None]))) / weights.sum()
        # The centre and the spread are estimated, which a t distribution allows for.
        score[usable] = -ndtri(stdtr(usable.sum() - 1, ndtri(chance.clip(1e-300, 1 - 1e-9))))
        ratio[usable] = np.exp(gap)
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
