"""An independent, slow simulation of a dosing history with SciPy, and random histories to compare on."""

from itertools import pairwise

import numpy as np
from scipy.integrate import solve_ivp

from hierx import Dose, Unit


def simulate(unit, rhs, initial, entry=0, central=1, tlag=0.0, fraction=1.0, duration=0.0, zero_order=False, cycles=45):
    """The states [sample, state]. A steady state is approached by giving the dose `cycles` times before."""
    rows = []
    restarts = [place for place, dose in enumerate(unit.doses) if dose.reset or dose.steady_state_interval]
    for first, last in pairwise([0, *restarts, len(unit.doses)]):
        opened = len(rows) > 0
        own = [i for i, before in enumerate(unit.doses_before) if first + opened <= before <= last]
        given = []  # start, length, amount, state, place
        for place in range(first, last):
            dose = unit.doses[place]
            routed = dose.compartment != "central" or (entry == central and not zero_order)
            length = duration if dose.modelled or (zero_order and routed and not dose.duration) else dose.duration
            for back in range(cycles if dose.steady_state_interval else 1):
                start = dose.time - back * dose.steady_state_interval + tlag * routed
                given.append((start, length, dose.amount * fraction**routed, entry if routed else central, place))
        rows.append(_epoch(unit, own, given, rhs, np.array(initial, float)) if own else {})
    found = {sample: state for epoch in rows for sample, state in epoch.items()}
    return np.array([found[sample] for sample in range(len(unit))])


def _epoch(unit, samples, given, rhs, state):
    knots = sorted({*unit.times[samples], *(dose[0] for dose in given), *(dose[0] + dose[1] for dose in given)})
    found = {}
    for now, then in pairwise([*knots, None]):
        inflow = np.zeros(state.size)
        found |= {sample: state.copy() for sample in samples if unit.times[sample] == now}
        for start, length, amount, target, place in given:
            if start == now and not length:
                state[target] += amount
                for sample in samples:
                    found.get(sample, inflow)[target] += (
                        amount * (unit.times[sample] == now) * (place < unit.doses_before[sample])
                    )
            elif start <= now < start + length:
                inflow[target] += amount / length
        if len(found) == len(samples):
            return found
        step = solve_ivp(lambda t, y, u=inflow: rhs(y) + u, (now, then), state, "DOP853", rtol=1e-11, atol=1e-14)
        state = step.y[:, -1]


def linear_rhs(cl, v, q=0.0, v2=1.0, q3=0.0, v3=1.0, ka=0.0, **_):
    """For the states depot, central, second and third."""
    matrix = np.array(
        [
            [-ka, 0, 0, 0],
            [ka, -(cl + q + q3) / v, q / v2, q3 / v3],
            [0, q / v, -q / v2, 0],
            [0, q3 / v, 0, -q3 / v3],
        ]
    )
    return lambda y: matrix @ y


def events(*rows):
    """A unit from rows in the order of events: a Dose, or a sample's time."""
    is_dose = np.array([isinstance(row, Dose) for row in rows])
    times = [row for row in rows if not isinstance(row, Dose)]
    doses = [row for row in rows if isinstance(row, Dose)]
    return Unit.of(times, 1.0, doses, doses_before=np.cumsum(is_dose)[~is_dose])


def random_history(rng, modelled=False, steady=True):
    """Boluses, overlapping infusions, ties, direct doses, a reset with a new clock, and a steady state."""
    rows = []
    for epoch in range(3 if steady else 2):
        clock = float(rng.integers(-20, 20))
        interval = 6.0 * (epoch == 2)
        length = rng.choice([0, 2.5, 6, 14] if interval else [0, 1.5])
        asks = bool(modelled and not length and rng.random() < 0.5)
        rows.append(Dose(clock, 50.0, length, "", epoch > 0, interval, asks))
        for _ in range(8):
            clock += rng.choice([0, 0.5, 1, rng.uniform(0, 3)])
            if rng.random() < 0.6:
                rows.append(clock)
            else:
                length = rng.choice([0, rng.uniform(0.1, 8)])
                asks = bool(modelled and not length and rng.random() < 0.5)
                rows.append(Dose(clock, rng.uniform(5, 50), length, str(rng.choice(["", "central"])), modelled=asks))
    return events(*rows)
