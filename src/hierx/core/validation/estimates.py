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
    """log mean exp over states, of which every eighth is from the same chain."""
    if not np.isfinite(log_values.max()):
        return LogEstimate(float(log_values.max()), np.inf)
    relative = (normalised(log_values) * log_values.size).reshape(-1, WIDTH).T
    error = relative.std() / np.sqrt(max(float(diagnostics.ess(relative)), 1.0))
    return LogEstimate(float(log_sum_exp(log_values) - np.log(log_values.size)), float(error))


def bridged(first: FloatArray, second: FloatArray) -> LogEstimate:
    """The log ratio of two fits' evidence, from their log density ratio in the states of each.

    Its weights are bounded, unlike those of either fit alone.
    """
    value = bridge(first, second)
    return LogEstimate(value, math.hypot(*(log_mean(terms).error for terms in bridge_terms(first, second, value))))


def summed(parts: list[LogEstimate]) -> LogEstimate:
    values, errors = np.array(parts).T
    return LogEstimate(float(values.sum()), float(np.linalg.norm(errors)))
