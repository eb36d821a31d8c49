"""Adaptive Cash–Karp Runge–Kutta between two events, with a step size for each of eight rows."""

from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import inlined, inner
from hierx.core.numerics.lanes import Lanes, absolute, any_lane, full, load, maximum, minimum, sqrt, store, where

TIME, STIFF_FROM, STIFF_FOR, STEP, TRANSIT_RATE, RESULTS = range(6)  # the first rows of the frame
STATE, TRIAL, PEAK, INFLOW, SLOPES = range(5)  # the first slots of work[slot, state, lane]
N_STAGES = 6
N_SLOTS = SLOPES + N_STAGES

_NODES = np.array([0, 1 / 5, 3 / 10, 3 / 5, 1, 7 / 8])
_MIXES = np.array(
    [
        [0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096],
    ]
)
_FIFTH_ORDER = np.array([37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771])
_ERROR = _FIFTH_ORDER - np.array([2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4])

# The tolerance is relative, down to these shares of a state's own peak and of the largest state's.
OWN_FLOOR, COMMON_FLOOR = 1e-4, 1e-10
# A state within this many tolerances of zero is zero, if it decays faster than the steps can follow.
SPENT = 10.0
# A row is stiff if, after some trial steps, its pace would need so many that the stiff solver is cheaper.
TRIAL_STEPS, STIFF_STEPS = 150, 1000


class System(NamedTuple):
    """The solver's states are the model's own, then its measured inputs, then any transit compartments."""

    rhs: int  # the addresses of functions of the frame
    outputs: int
    initial: int  # 0 if every state starts at zero
    stiff: int
    first_value: int  # the frame's row of the first parameter, which the constants follow
    first_state: int
    n_own: int
    first_transit: int
    entry: int  # the state into which the last transit compartment empties
    max_steps: int
    tolerance: float


@cast(Any, intrinsic)  # its first argument is not the caller's
def call(typing: Any, address: Any, frame: Any, results: Any) -> Any:
    """Call the C function at this address with pointers to the frame and to the results."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = zip((frame, results), values[1:], strict=True)
        data = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in data])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), data)
        return context.get_dummy_value()

    return types.void(types.intp, frame, results), lower


@inlined
def find_slopes(system: System, frame: FloatArray, work: FloatArray, slot: int) -> None:
    """work[slot] = the derivatives at the frame's time and states, without the constant work[INFLOW]."""
    call(system.rhs, frame, work[slot])
    if work.shape[1] > system.first_transit:
        arriving = full(0.0)
        for state in range(system.first_transit, work.shape[1]):
            leaving = load(frame, TRANSIT_RATE) * load(frame, system.first_state + state)
            store(work, (slot, state), arriving - leaving)
            arriving = leaving
        store(work, (slot, system.entry), load(work, (slot, system.entry)) + arriving)


@inlined
def _try_step(system: System, frame: FloatArray, work: FloatArray, time: Lanes, step: Lanes) -> Lanes:
    """Put the states after one step in work[TRIAL], and return the error as a multiple of what is tolerated."""
    n_states = work.shape[1]
    for stage in range(N_STAGES):
        store(frame, TIME, time + _NODES[stage] * step)
        for state in range(n_states):
            value = load(work, (STATE, state)) + (_NODES[stage] * step) * load(work, (INFLOW, state))
            for earlier in range(stage):
                value += (_MIXES[stage, earlier] * step) * load(work, (SLOPES + earlier, state))
            store(frame, system.first_state + state, value)
        find_slopes(system, frame, work, SLOPES + stage)
    largest, worst, check = full(1e-280), full(0.0), full(0.0)
    for state in range(n_states):
        slope = load(work, (INFLOW, state))
        for stage in range(N_STAGES):
            slope += _FIFTH_ORDER[stage] * load(work, (SLOPES + stage, state))
        value = load(work, (STATE, state)) + step * slope
        store(work, (TRIAL, state), value)
        largest, check = maximum(maximum(largest, load(work, (PEAK, state))), absolute(value)), check + 0.0 * value
    for state in range(n_states):
        error = full(0.0)
        for stage in range(N_STAGES):
            error += _ERROR[stage] * load(work, (SLOPES + stage, state))
        size = maximum(absolute(load(work, (STATE, state))), absolute(load(work, (TRIAL, state))))
        worst = maximum(
            worst, absolute(error) / (size + OWN_FLOOR * load(work, (PEAK, state)) + COMMON_FLOOR * largest)
        )
    return where(check == 0.0, worst * (step * (1.0 / system.tolerance)), np.inf)


@inner
def advance(system: System, frame: FloatArray, work: FloatArray, start: Lanes, length: Lanes) -> None:
    """Move work[STATE] on by `length`. A row whose solve fails becomes NaN, and costs nothing from then on."""
    left, proposed, stiff_for, attempts = length, load(frame, STEP), full(0.0), 0
    for state in range(work.shape[1]):
        value = load(work, (STATE, state))
        store(work, (PEAK, state), maximum(load(work, (PEAK, state)), absolute(value)))
        left = where(0.0 * value == 0.0, left, 0.0)
    while any_lane(left > 0.0):
        active, step = left > 0.0, minimum(proposed, left)
        error = _try_step(system, frame, work, start + (length - left), step)
        accepted, broken = active & (error <= 1.0), active & ~active
        if any_lane(error == np.inf):  # no smaller step can help where the first slope is not finite
            for state in range(work.shape[1]):
                broken |= active & ~(0.0 * load(work, (SLOPES, state)) == 0.0)
        for state in range(work.shape[1]):
            old, new = load(work, (STATE, state)), load(work, (TRIAL, state))
            # What is left of an emptied depot would hold every later step to the limit of stability. Zero does not.
            spent = absolute(new) < SPENT * system.tolerance * OWN_FLOOR * load(work, (PEAK, state))
            spent &= step * (load(work, (SLOPES, state)) + load(work, (INFLOW, state))) * old < -old * old
            value = where(accepted, where(spent, 0.0, new), where(broken, np.nan, old))
            store(work, (STATE, state), value)
            store(work, (PEAK, state), maximum(load(work, (PEAK, state)), absolute(value)))
        resized = step * minimum(maximum(0.85 / sqrt(sqrt(error)), 0.1), 5.0)
        # A step that was cut short by the next event says little about the step size.
        proposed = where(active, where(accepted & (step == left), maximum(proposed, resized), resized), proposed)
        left = where(broken, 0.0, where(accepted, left - step, left))
        attempts += 1
        if attempts >= min(TRIAL_STEPS, system.max_steps):
            slow = attempts >= minimum(TRIAL_STEPS + STIFF_STEPS * (1.0 - left / length), system.max_steps)
            stiff_for, left = where(slow & (left > 0.0), left, stiff_for), where(slow, 0.0, left)
    store(frame, STEP, proposed)
    if any_lane(stiff_for > 0.0):
        store(frame, STIFF_FROM, start + (length - stiff_for))
        store(frame, STIFF_FOR, stiff_for)
        call(system.stiff, frame, frame)
