"""Insulin action, X′ = −p2 (X − si (I − Ib)), in closed form over a step in which insulin is linear."""

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import inner
from hierx.core.numerics.lanes import Lanes, exp, load, store, where

N_WEIGHTS = 5
CEILING = 1e30


@inner
def capped(glucose: Lanes) -> Lanes:
    """While insulin is below basal, an absurd si makes glucose explode. The solvers then overflow or change sign."""
    return where((glucose > 0.0) & (glucose < CEILING), glucose, CEILING)


@inner
def store_weights(weights: FloatArray, slot: int, si: Lanes, p2: Lanes, time: float) -> None:
    """Fill weights[slot] for `action` and `action_area` at this time after a step's start.

    With x = p2 · time, they are built from φk = Σ (−x)^j / (j + k)!, whose closed forms cancel as x → 0.
    """
    x = p2 * time
    decay, inverse, small = exp(-x), 1.0 / x, x < 0.1
    series = 1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720 - x * (1 / 5040 - x * (1 / 40320 - x * (1 / 362880))))))
    phi1 = where(small, 1.0 - x * (0.5 - x * series), (1.0 - decay) * inverse)
    phi2 = where(small, 0.5 - x * series, (1.0 - phi1) * inverse)
    store(weights, (slot, 0), decay)
    store(weights, (slot, 1), si * x * phi1)
    store(weights, (slot, 2), si * x * phi2 * time)
    store(weights, (slot, 3), phi1 * time)
    store(weights, (slot, 4), si * where(small, x * series, 0.5 - phi2) * (time * time))


@inner
def action(weights: FloatArray, slot: int, start: Lanes, insulin: float, slope: float) -> Lanes:
    """X, given X and I − Ib at the step's start."""
    return load(weights, (slot, 0)) * start + (load(weights, (slot, 1)) * insulin + load(weights, (slot, 2)) * slope)


@inner
def action_area(weights: FloatArray, slot: int, start: Lanes, insulin: float, slope: float) -> Lanes:
    """The integral of X from the step's start."""
    return load(weights, (slot, 3)) * start + (load(weights, (slot, 2)) * insulin + load(weights, (slot, 4)) * slope)
