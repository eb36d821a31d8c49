"""Log averages and ratios from the chains' states, each with its Monte Carlo error."""

import math
from typing import NamedTuple

import numpy as np

from hierx.core import diagnostics
from hierx.core.arrays import FloatArray, log_sum_exp, normalised
from hierx.core.lanes import WIDTH
from hierx.core.stage1.evidence import bridge, bridge_terms


class LogEstimate(NamedTuple):
    value: float
    error: float


def log_mean(log_values: FloatArray) -> LogEstimate:
    """log mean exp over the states."""
    if not np.isfinite(log_values.max()):
        return LogEstimate(float(log_values.max()), np.inf)
    relative = _by_chain(normalised(log_values) * log_values.size)
    error = relative.std() / np.sqrt(max(float(diagnostics.ess(relative)), 1.0))
    return LogEstimate(float(log_sum_exp(log_values) - np.log(log_values.size)), float(error))


def bridged(first: FloatArray, second: FloatArray) -> LogEstimate:
    """The log ratio of two fits' evidence, from their log density ratio in the states of each.

    Its weights are bounded, unlike those of either fit alone.
    """
    sizes = [max(float(diagnostics.ess(diagnostics.rank_normalise(_by_chain(each)))), 1.0) for each in (first, second)]
    balance = math.log(sizes[1] / sizes[0])
    value = bridge(first, second, balance)
    return LogEstimate(
        value, math.hypot(*(log_mean(terms).error for terms in bridge_terms(first, second, value + balance)))
    )


def _by_chain(values: FloatArray) -> FloatArray:
    """[state] → [chain, draw]."""
    return values.reshape(-1, WIDTH).T


def summed(parts: list[LogEstimate]) -> LogEstimate:
    values, errors = np.array(parts).T
    return LogEstimate(float(values.sum()), float(np.linalg.norm(errors)))
