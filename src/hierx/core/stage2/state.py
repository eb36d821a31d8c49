"""The state of eight chains, laid out for the kernels. The last axis of every array is the chain."""

from typing import NamedTuple

from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.core.numerics.compiler import inlined
from hierx.core.numerics.lanes import Lanes, Stream, full, load, store

# The planes of State.units. Given the population, z is normal around MEAN + OFFSET, with SD sd / ROOT_PRECISION.
Z, MEAN, OFFSET, ROOT_PRECISION = range(4)


class State(NamedTuple):
    units: FloatArray  # [plane, unit, parameter, chain]
    present: BoolArray  # [unit]: false while it is left out
    inverse_sd: FloatArray  # [parameter, chain]: 1 / sd_residual, or 0 for a parameter with no residual
    whitener: FloatArray  # [parameter, parameter, chain]: lower W with W′W the inverse correlation; or empty
    log_likelihood: FloatArray  # [unit, chain], with the priors that the unit keeps; only where units are exact
    stream: Stream
    orderings: FloatArray  # [ordering, parameter]: see `UnitModel.orderings`
    margins: FloatArray  # [ordering, chain]: their sums at the population's typical values


@inlined
def standardise(units: FloatArray, inverse_sd: FloatArray, unit: int, z: FloatArray, out: FloatArray) -> None:
    """out[parameter] = the residuals of z[unit], in SDs."""
    for parameter in range(z.shape[1]):
        residual = (
            load(z, (unit, parameter)) - load(units, (MEAN, unit, parameter)) - load(units, (OFFSET, unit, parameter))
        )
        store(out, parameter, residual * load(units, (ROOT_PRECISION, unit, parameter)) * load(inverse_sd, parameter))


@inlined
def half_distance(whitener: FloatArray, residuals: FloatArray) -> Lanes:
    """Half the squared Mahalanobis length of standardised residuals[parameter]."""
    result = full(0.0)
    for i in range(residuals.shape[0]):
        value = load(residuals, i)
        if whitener.size:
            value *= load(whitener, (i, i))
            for j in range(i):
                value += load(whitener, (i, j)) * load(residuals, j)
        result += value * value
    return 0.5 * result


@inlined
def inverse_correlation(whitener: FloatArray, i: int, j: int) -> Lanes:
    result = full(0.0)
    for k in range(max(i, j), whitener.shape[0]):
        result += load(whitener, (k, i)) * load(whitener, (k, j))
    return result if whitener.size else full(i == j)


@inlined
def keeps_order(margin: Lanes, change: Lanes) -> Lanes:
    """A chain that starts out of order may move towards it."""
    return (margin + change > 0.0) | (change >= 0.0)
