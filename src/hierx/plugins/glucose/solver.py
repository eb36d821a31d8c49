"""Take either minimal model through its units' tests."""

from typing import Literal

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import kernel
from hierx.core.numerics.lanes import WIDTH, load, store
from hierx.plugins.glucose import one_pool, two_pools
from hierx.plugins.glucose.schedule import BEFORE, FIRST_LENGTH, FIRST_READ, FIRST_STEP, INJECTION, Schedule, Steps


@kernel
def solve(
    schedule: Schedule,
    slow_pool: Literal[True] | None,
    weights: FloatArray,
    path: FloatArray,
    theta: FloatArray,
    out: FloatArray,
) -> None:
    """theta[unit, (si, sg, p2, g0, then any k21, k12), row] → out[observation, row].

    `weights` and `path` are scratch space. `slow_pool` is None and not False, so that numba compiles one branch only.
    """
    starts, basal_glucose, (lengths, length_index, insulin), reads = schedule
    for unit in range(theta.shape[0]):
        first, last = starts[unit, FIRST_STEP], starts[unit + 1, FIRST_STEP]
        own_lengths = lengths[starts[unit, FIRST_LENGTH] : starts[unit + 1, FIRST_LENGTH]]
        steps, basal = Steps(own_lengths, length_index[first:last], insulin[first:last]), basal_glucose[unit]
        for row in range(0, theta.shape[2], WIDTH):
            si, sg, p2 = load(theta, (unit, 0, row)), load(theta, (unit, 1, row)), load(theta, (unit, 2, row))
            store(path, BEFORE, basal)
            store(path, INJECTION, load(theta, (unit, 3, row)))
            if slow_pool is None:
                one_pool.fill_path(steps, basal, si, sg, p2, weights, path)
            else:
                k21, k12 = load(theta, (unit, 4, row)), load(theta, (unit, 5, row))
                two_pools.fill_path(steps, basal, si, sg, p2, k21, k12, weights, path)
            for observation in range(starts[unit, FIRST_READ], starts[unit + 1, FIRST_READ]):
                store(out, (observation, row), load(path, reads[observation]))
