"""How far the temperature of a cloud of particles can rise in one step."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import kernel
from hierx.core.numerics.lanes import WIDTH, exp, full, load, total

SURVIVING = 0.3  # the effective share of the particles after each rise in temperature


@kernel
def largest_rise(fit: FloatArray, most: float) -> float:
    """The largest rise in temperature, up to `most`, that leaves enough particles. fit ≤ 0 is the log likelihood."""
    low, high, rise = most * 1e-100, most, most
    for _ in range(13):
        first = second = full(0.0)
        for row in range(0, fit.size, WIDTH):
            weight = exp(rise * load(fit, row))
            first += weight
            second += weight * weight
        if total(first) ** 2 < SURVIVING * fit.size * total(second):
            high = rise
        elif rise == most:
            break
        else:
            low = rise
        rise = np.sqrt(low * high)
    return rise
