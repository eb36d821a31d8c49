"""Parameters that change while the amounts carry over, against SciPy's solver."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from hierx import Course, Dose, Unit
from hierx.plugins.compiled import padded
from hierx.plugins.kinetics.linear import OneCompartment, ThreeCompartment, TwoCompartment
from hierx.plugins.kinetics.nonlinear import MichaelisMenten

TYPICAL = {"cl": 2, "v": 12, "q": 3, "v2": 25, "q3": 0.7, "v3": 40, "vmax": 15, "km": 4, "ka": 0.9, "tlag": 1.5}
TYPICAL |= {"bioavailability": 1}
KINDS = [OneCompartment, TwoCompartment, ThreeCompartment, MichaelisMenten]
SETTINGS = [{}, {"route": "oral"}, {"route": "oral", "bioavailability": "relative"}]
SETTINGS += [{"route": "oral", "lag": True, "bioavailability": "relative"}]


def history(rng):
    """Boluses and infusions, some of which span a change. Some doses and samples fall on a change."""
    starts = np.sort(rng.choice(np.arange(2.0, 46), 5, replace=False))
    times = np.sort([0, *starts[:2], *rng.uniform(0, 40, 5)])
    doses = [Dose(time, rng.uniform(50, 150), rng.choice([0, 0, 3, 11])) for time in times]
    return Unit.of(np.sort([*starts[1:3], *rng.uniform(0.5, 50, 12)]), doses=doses), np.append(-np.inf, starts)


def predicted(model, unit, starts, theta):
    course = Course(unit, starts, np.searchsorted(starts, unit.times, side="right") - 1, [{}] * len(starts))
    batch = np.concatenate([padded(row[None]) for row in theta])
    return model.bind_segments([course, course])(np.concatenate([2 * batch, batch]))[len(unit) :, 0]


def by_scipy(model, unit, starts, theta):
    def at(time):
        return dict(zip(model._names(), theta[np.searchsorted(starts, time, side="right") - 1], strict=True))

    def slope(_, y, p, inflow):
        level, absorbed = y[1] / p["v"], p.get("ka", 0) * y[0]
        out = [p.get(q, 0) * (level - amount / p.get(v, 1)) for q, v, amount in (("q", "v2", y[2]), ("q3", "v3", y[3]))]
        lost = p["cl"] * level if "cl" in p else p["vmax"] * level / (p["km"] + level)
        return np.array([-absorbed, absorbed - lost - sum(out), *out]) + inflow * entry

    entry, y, found = np.eye(4)[int(model.route != "oral")], np.zeros(4), {}
    doses = [
        (dose.time + at(dose.time).get("tlag", 0), dose.amount * at(dose.time).get("bioavailability", 1), dose.duration)
        for dose in unit.doses
    ]
    stops = sorted({0, *starts[1:], *unit.times, *(time + end for time, _, length in doses for end in (0, length))})
    for begin, end in pairwise(stops):
        y = y + entry * sum(amount for time, amount, length in doses if time == begin and not length)
        inflow = sum(amount / length for time, amount, length in doses if time <= begin < time + length)
        y = solve_ivp(slope, (begin, end), y, "DOP853", args=(at(begin), inflow), rtol=1e-10, atol=1e-10).y[:, -1]
        found[end] = y[1] / at(end)["v"]
    return [found[time] for time in unit.times]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_segments_match_scipy(kind, settings):
    model = kind(**settings)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        unit, starts = history(rng)
        theta = rng.lognormal(np.log([TYPICAL[name] for name in model._names()]), 0.4, (6, len(model._names())))
        expected = by_scipy(model, unit, starts, theta)
        np.testing.assert_allclose(predicted(model, unit, starts, theta), expected, rtol=2e-5, atol=1e-8)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_a_change_to_the_same_values_changes_nothing(kind, settings):
    """Also across resets and steady states."""
    model = kind(**settings)
    theta = np.array([[TYPICAL[name] for name in model._names()]], dtype=float)
    events = [{"reset": True}, {"steady_state_interval": 12.0}, {"steady_state_interval": 24.0, "superposed": True}]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        unit, starts = history(rng)
        doses = list(unit.doses)
        for place in rng.choice(len(doses), 2):
            doses[place] = doses[place]._replace(amount=60.0, **events[rng.integers(3)])
        unit = replace(unit, doses=tuple(doses))
        expected = model.predict(theta, unit)[0]
        np.testing.assert_allclose(predicted(model, unit, starts, theta.repeat(6, 0)), expected, rtol=1e-4, atol=1e-8)
