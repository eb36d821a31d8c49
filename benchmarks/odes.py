"""Models that need an ODE solver."""

import numpy as np
import pandas as pd
from scipy.integrate import odeint, solve_ivp

import hierx
from benchmarks import user_model
from benchmarks.everyday import beside_stan
from benchmarks.harness import case, estimates, timed
from benchmarks.joint_models import read_events
from benchmarks.samplers import agree_with, ensemble, population_terms, stan
from benchmarks.stages import Stages, natural
from hierx.core.model.model import Model

HYPERPRIORS = {
    "all": {
        "intercept": {"kind": "normal", "sd": 10},
        "sd": {"kind": "half_normal", "scale": 1},
        "coefficient": {"kind": "normal", "sd": 10},
    }
}
SATURABLE = {"vmax": 15.0, "km": 3.0, "v": 20.0, "ka": 1.2}
TYPICAL = np.log(list(SATURABLE.values()))
TIMES = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 9, 12, 16, 20, 24])


def uniform(high):
    return {"kind": "uniform", "low": 0, "high": high}


def _glucose_density(data, highs):
    """The log posterior of z[parameter, walker] = log θ under flat priors, through SciPy's LSODA."""
    knots = np.r_[0, np.cumsum(data["dt"])]
    times, basal, insulin, y = np.r_[0, knots[data["at"]]], data["basal"], data["insulin"], data["y"]

    def slope(state, time, si, sg, p2):
        glucose, action = state
        return sg * basal - (sg + action) * glucose, p2 * (si * np.interp(time, knots, insulin) - action)

    def log_density(z):
        result = np.where((np.log(highs) > z.T).all(axis=1), z.sum(axis=0), -np.inf)
        for walker in np.flatnonzero(np.isfinite(result)):
            *rates, g0 = np.exp(z[:, walker]).tolist()
            glucose = odeint(slope, [g0, 0], times, tuple(rates), rtol=1e-5, atol=[1e-3, 1e-7])[1:, 0]
            result[walker] -= 0.5 * np.sum(np.square((glucose - y) / (0.02 * y)))
        return result

    return log_density


@case
def ivgtt(bench):
    """Stage 1 of the minimal model per effective draw of si, beside Stan and emcee with SciPy's solver."""
    settings = bench.study("ivgtt", methods={})
    stages, tests = (
        Stages(settings, bench.size(3, 1)),
        pd.read_csv(settings["data"]["observations"], dtype={"subject": str}),
    )
    cohort, peers = stages.cohort, {"Stan": {}, "emcee": {}}
    highs = [settings["model"]["priors"][name]["high"] for name in cohort.model.names]
    for position, (unit, fit) in enumerate(zip(cohort.units, cohort.fits, strict=True)):
        test = tests[tests.subject == unit.label]
        basal, test = test[test.time <= 0][["glucose", "insulin"]].mean(), test[test.time >= 0]
        fitted = np.flatnonzero(test.time >= settings["model"]["first_glucose_time"])
        data = {"S": len(test) - 1, "M": fitted.size, "dt": np.diff(test.time), "at": fitted, "basal": basal.glucose}
        data |= {"insulin": test.insulin.to_numpy() - basal.insulin, "y": test.glucose.to_numpy()[fitted]}
        start = dict(zip(cohort.model.names, cohort.model.space.natural(fit.thinned)[:, 0], strict=True))
        peers["Stan"][position] = stan(bench, "glucose_unit", data, 300, 500, inits=start).named({"si": "si"})
        run = ensemble(bench, _glucose_density(data, highs), fit.thinned[:, :16], cohort.model.names, 300)
        peers["emcee"][position] = natural(run.named({"si": "si"}), cohort.model)
    for peer, runs in peers.items():
        stages.beside(bench, peer, runs, per_draw=50)


def _saturable_curve(theta, dose, method="LSODA", tolerance=1e-9):
    def slope(_, state):
        return user_model.Saturable.rhs(*state, *theta)

    solution = solve_ivp(slope, (0, TIMES[-1]), [dose, 0], method, TIMES, rtol=tolerance, atol=tolerance * dose)
    return solution.y[1] / theta[2]


@case
def right_hand_side(bench):
    """A user's own equations, per likelihood, beside solve_ivp at the same tolerance."""
    dose, sd, model = 200.0, 0.2, Model(user_model.Saturable(error={"kind": "additive"}))
    rng = np.random.default_rng(1)
    y = rng.normal(_saturable_curve(np.exp(TYPICAL), dose), sd)
    theta = np.column_stack([np.exp(rng.normal(TYPICAL, 0.3, (1024, 4))), np.full(1024, sd)])
    batch = model.bind([model.prepare(hierx.Unit.of(TIMES, y, [hierx.Dose(0.0, dose)]))])
    rows, few = np.ascontiguousarray(theta.T)[None], theta[: bench.size(200, 5), :4].tolist()
    ours = batch(rows)[0, : len(few)].copy()
    seconds = timed(lambda: [batch(rows) for _ in range(100)])[1] / (100 * len(theta))

    def by_scipy(method):
        curves = np.array([_saturable_curve(row, dose, method, model.plugin.tolerance) for row in few])
        return -0.5 * np.square((curves - y) / sd).sum(axis=1) - y.size * np.log(sd * np.sqrt(2 * np.pi))

    theirs, spent = min((timed(by_scipy, method) for method in ("RK45", "DOP853", "LSODA")), key=lambda run: run[1])
    bench.ratio("the fastest of solve_ivp's methods / hierx", spent / len(few), seconds, least=300)
    bench.record(
        "largest relative gap in the log likelihood", np.max(np.abs(ours - theirs) / (1 + np.abs(ours))), most=1e-3
    )


@case
def michaelis_menten(bench):
    """A simulated study with four population models, from raw data, beside Stan."""
    rng, n_subjects = np.random.default_rng(1), bench.size(6, 3)
    units = pd.DataFrame({"id": np.arange(2 * n_subjects) // 2, "period": np.arange(2 * n_subjects) % 2})
    dose, size = np.where(units.period, 250.0, 200.0), rng.normal(0, 0.2, n_subjects).repeat(2)
    z = rng.normal(TYPICAL, 0.15, (n_subjects, 4)).repeat(2, axis=0) + rng.normal(0, 0.2, (len(units), 4))
    z[:, 2] += size
    y = rng.lognormal(np.log([_saturable_curve(np.exp(row), amount) for row, amount in zip(z, dose, strict=True)]), 0.1)
    populations = {
        name + suffix: {"structure": {"kind": "nested", "levels": levels}, "include": include}
        for name, levels in (("one", []), ("two", ["id"]))
        for suffix, include in (("", {}), ("_size", {"v": ["size"]}))
    }
    model = {"kind": "michaelis_menten", "route": "oral", "error": "log_normal", "priors": {"sigma": uniform(1)}}
    settings = bench.write_study(
        {"data": {"unit": ["id", "period"]}, "model": model, "hyperpriors": HYPERPRIORS, "populations": populations},
        observations=units.loc[units.index.repeat(TIMES.size)].assign(time=np.tile(TIMES, len(units)), dv=y.ravel()),
        doses=units.assign(time=0, amt=dose),
        covariates=units.assign(size=size),
    )
    (usage, out), theirs = bench.command(settings), 0.0
    for name, population in populations.items():
        levels, n_effects = population["structure"]["levels"], len(population["include"])
        data = {"N": len(units), "T": TIMES.size, "L": len(levels) + 1, "K": n_effects, "times": TIMES, "y": y}
        data |= {"dose": dose, "x": (size - size.mean())[:, None][:, :n_effects], "centre": TYPICAL}
        names = population_terms(SATURABLE, levels) | ({("v", "size"): "effect[1]"} if n_effects else {})
        peer = stan(bench, "michaelis_menten", data, 200, 400).named(names)
        agree_with(bench, name, estimates(out, name), peer)
        theirs += peer.seconds_to(1000)
    bench.ratio("Stan / hierx, to ESS 1,000", theirs, usage.cpu, least=20)


@case
def warfarin(bench):
    """Two endpoints: an oral dose with a lag, and a turnover response, beside Stan."""
    path = (bench.options.warfarin or bench.options.studies / ".." / "inputs" / "warfarin_data.csv").resolve()
    events = read_events(path, ["id"])
    drug, response = (events[events.dvid == label].dropna(subset="dv") for label in (1, 2))
    typical = {"cl": 0.13, "v": 8, "ka": 1.2, "tlag": 0.8, "r0": 96, "kout": 0.05, "ic50": 1.2}
    points, weights = np.polynomial.legendre.leggauss(12)
    points = (points + 1) / 2  # squared below, to crowd them where the concentration rises
    data = {
        "N": events.unit.max(),
        "dose": events.groupby("unit").amt.max(),
        "centre": np.log(list(typical.values())),
        "noncentred": [0, 0, 1, 1, 1, 1, 0],
    }
    data |= {"Q": points.size, "node": points**2, "weight": weights * points}
    data |= {"M": len(drug), "unit": drug.unit, "t": drug.time, "y": drug.dv}
    data |= {"R": len(response), "response_unit": response.unit, "response_t": response.time, "response": response.dv}
    errors = {
        "kappa_concentration": ("kappa", 5),
        "lambda_concentration": ("lambda", 1),
        "kappa_response": ("kappa_response", 50),
    }
    names = population_terms(typical) | {(ours, "shared"): theirs for ours, (theirs, _) in errors.items()}
    peer = stan(bench, "warfarin", data, 300, 2200, inits=0.1).named(names)
    settings = {
        "data": {"unit": ["id"], "events": str(path), "endpoints": {"concentration": 1, "response": 2}},
        "model": {
            "kind": "turnover",
            "ordered_rates": False,
            "fixed": {"imax": 1},
            "errors": {
                "concentration": {"kind": "combined", "shared": True},
                "response": {"kind": "additive", "shared": True},
            },
            # Unbounded, so the joint posterior does not depend on them.
            "priors": {name: {"kind": "log_normal", "median": value, "sd": 1} for name, value in typical.items()}
            | {name: uniform(high) for name, (_, high) in errors.items()},
        },
        "hyperpriors": HYPERPRIORS,
        "populations": {"main": {}},
    }
    beside_stan(bench, bench.write_study(settings), peer, least=20)
