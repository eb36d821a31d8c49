"""The fixed rule that turns weak pools into a sound scheme. It uses rough costs, never a clock."""

from dataclasses import replace

import numpy as np

from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.stage2.chains import Scheme
from hierx.core.stage2.checks.pools import PoolChecks
from hierx.core.stage2.cohort import Cohort

LEAST_EFFECTIVE = 100  # draws under the population, for any one unit
BIAS_MARGIN = 60  # the bias common to all chains goes as √units / effective draws; this holds it near 0.02 SD
MAX_DOUBLINGS = 7
MAX_STORED = 8_000_000  # draws in one fit, over all units
DRAW_COST, MOVE_COST, CALL_COST = 220, 25, 3000  # nanoseconds for each row, besides the model's own
EXACT_ROWS = 20  # of each unit's likelihood, for each effective draw


def least_typical(n_units: int) -> float:
    """The harmonic mean of the units' effective draws below which the answer may be biased."""
    return BIAS_MARGIN * float(np.sqrt(n_units))


def typical(effective: FloatArray) -> float:
    """The harmonic mean. Exact units (NaN) count as having endless draws."""
    return float(effective.size / max(np.nansum(1 / effective), 1e-300))


def weak_units(checks: PoolChecks, slack: float = 1.0) -> BoolArray:
    """Units that are unsound on their own. `slack` allows for the noise in looking a second time."""
    heavy_tail = (checks.pareto_k > 0.7) & (checks.effective < 4 * LEAST_EFFECTIVE * slack)
    return (checks.effective < LEAST_EFFECTIVE * slack) | heavy_tail | checks.hidden_mass


def is_sound(checks: PoolChecks, wanted: float, slack: float = 1.0) -> bool:
    return not weak_units(checks, slack).any() and typical(checks.effective) >= wanted * slack


def with_more_draws(scheme: Scheme, checks: PoolChecks, cohort: Cohort, wanted: float) -> Scheme | None:
    """Each pool doubled until it has the effective draws wanted, if the limits allow any of that."""
    with np.errstate(divide="ignore"):
        more = np.maximum(np.ceil(np.log2(0.8 * wanted / checks.effective)), weak_units(checks))
    doublings = np.minimum(scheme.doublings + np.maximum(more, not more.any()), MAX_DOUBLINGS).astype(np.int64)
    stored = np.array([fit.draws for fit in cohort.fits]) @ 2.0**doublings
    return (
        replace(scheme, doublings=doublings) if (doublings > scheme.doublings).any() and stored <= MAX_STORED else None
    )


def beats_exact(scheme: Scheme, checks: PoolChecks, cohort: Cohort, target_ess: int) -> bool:
    """Whether drawing these pools costs less than moving the units exactly, and will do."""
    # With a handful of effective draws, the rest of the posterior lies beyond the pool, and doubling gains little.
    if checks.hidden_mass.any() or checks.effective.min() < LEAST_EFFECTIVE / 4:
        return False
    model, draws = cohort.model, np.mean([fit.drawn for fit in cohort.fits] * (2.0**scheme.doublings - 1))
    exact = EXACT_ROWS * (target_ess + 300) * (model.plugin.cost() + MOVE_COST + CALL_COST * model.is_looped)
    return bool(draws * (model.plugin.cost() + DRAW_COST) < exact)


def enlarged(scheme: Scheme, cohort: Cohort, doublings: int) -> Scheme:
    """The scheme with every pool doubled this often, or as often as the limits allow."""
    stored = np.array([fit.draws for fit in cohort.fits]) @ 2.0**scheme.doublings
    allowed = int(np.clip(np.log2(MAX_STORED / stored), 0, doublings))
    return replace(scheme, doublings=np.minimum(scheme.doublings + allowed, MAX_DOUBLINGS))
