"""The fixed rule that turns weak pools into a sound scheme. It uses rough costs, never a clock."""

from dataclasses import replace

import numpy as np

from hierx.core.model.model import Model
from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.stage2.chains import Scheme
from hierx.core.stage2.checks.pools import PoolChecks
from hierx.core.stage2.cohort import Cohort

LEAST_EFFECTIVE = 100  # draws under the population, for any one unit
BIAS_MARGIN = 60  # the bias common to all chains goes as √units / effective draws; this holds it near 0.02 SD
MAX_DOUBLINGS = 7
MAX_STORED = 8_000_000  # draws in one fit, over all units
DRAW_COST, MOVE_COST, CALL_COST = 220, 25, 3000  # nanoseconds for each row, besides the model's own
EXACT_SHARE = 0.25  # past this share of exact units all become exact, which also lets small SDs mix


def least_typical(n_units: int) -> float:
    """The harmonic mean of the units' effective draws below which the answer may be biased."""
    return BIAS_MARGIN * float(np.sqrt(n_units))


def typical(effective: FloatArray) -> float:
    """The harmonic mean, in which an exact unit (NaN) counts as having endless draws."""
    return float(effective.size / max(np.nansum(1 / effective), 1e-300))


def weak_units(checks: PoolChecks, slack: float = 1.0) -> BoolArray:
    """Units that are unsound on their own. `slack` allows for the noise in looking a second time."""
    heavy_tail = (checks.pareto_k > 0.7) & (checks.effective < 4 * LEAST_EFFECTIVE * slack)
    return (checks.effective < LEAST_EFFECTIVE * slack) | heavy_tail | checks.hidden_mass


def is_sound(checks: PoolChecks, wanted: float, slack: float = 1.0) -> bool:
    return not weak_units(checks, slack).any() and typical(checks.effective) >= wanted * slack


def exact_cost(model: Model, n_parameters: int, target_ess: int) -> float:
    """What the exact sampler costs for each unit, counted in pool draws."""
    rows = WIDTH * (200 + 0.7 * target_ess) * (2 + n_parameters)
    return rows * _exact_row(model) / (model.plugin.cost() + DRAW_COST)


def _exact_row(model: Model) -> float:
    return model.plugin.cost() + MOVE_COST + CALL_COST * model.is_looped


def repaired(scheme: Scheme, checks: PoolChecks, cohort: Cohort, wanted: float, budget: float) -> Scheme | None:
    """The cheapest scheme on which the typical pool has the effective draws wanted, or None if there is none.

    `budget` is the `exact_cost`, or infinite where no unit may be exact. Draws serve other populations too, so a
    unit's pool may cost twice that.
    """
    base_cost, base_draws = np.array([(fit.drawn, fit.draws) for fit in cohort.fits]).T
    effective, may_be_exact = np.nan_to_num(checks.effective, nan=np.inf), np.isfinite(budget)
    # With a handful of effective draws, the rest of the posterior lies beyond the pool, and doubling gains little.
    hopeless = checks.hidden_mass | (effective < LEAST_EFFECTIVE / 4)
    # The cheaper the likelihood, the less is saved by keeping the other units pooled.
    most_exact = EXACT_SHARE * _exact_row(cohort.model) / (_exact_row(cohort.model) + DRAW_COST)
    for floor in LEAST_EFFECTIVE * 1.5 ** np.arange(1, 30):
        with np.errstate(divide="ignore"):
            more = np.maximum(np.ceil(np.log2(floor / effective)), weak_units(checks))
        doublings = scheme.doublings + more.astype(np.int64)
        exact = scheme.exact | (
            may_be_exact & (hopeless | (doublings > MAX_DOUBLINGS) | (base_cost * (2.0**doublings - 1) > 2 * budget))
        )
        doublings = np.where(exact, 0, np.minimum(doublings, MAX_DOUBLINGS))
        cost = np.where(exact, budget, base_cost * (2.0**doublings - 1))
        if exact.mean() > most_exact or cost.mean() > 0.7 * budget or base_draws @ 2.0**doublings > MAX_STORED:
            break
        if typical(np.where(exact, np.nan, effective * 2.0 ** (doublings - scheme.doublings))) >= 1.1 * wanted:
            changed = (exact != scheme.exact).any() or (doublings != scheme.doublings).any()
            return replace(scheme, exact=exact, doublings=doublings) if changed else None
    return Scheme.uniform(len(cohort), exact=True) if may_be_exact else None


def enlarged(scheme: Scheme, cohort: Cohort, doublings: int) -> Scheme:
    """The scheme with every pool doubled this often, or as often as the limits allow."""
    stored = np.array([fit.draws for fit in cohort.fits]) @ 2.0**scheme.doublings
    allowed = int(np.clip(np.log2(MAX_STORED / stored), 0, doublings))
    return replace(scheme, doublings=np.minimum(scheme.doublings + allowed, MAX_DOUBLINGS))
