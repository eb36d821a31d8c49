"""Whether default priors give intervals that cover ordinary truths, over many simulated studies."""

import loky
import numpy as np
import pandas as pd

import hierx
from benchmarks.harness import case
from hierx.plugins.glucose import MinimalModel

ORAL = {"cl": (3.0, 0.25), "v": (30.0, 0.2), "ka": (1.2, 0.35)}  # typical values and SDs
GLUCOSE = {"si": (4e-4, 0.5), "sg": (0.022, 0.25), "p2": (0.04, 0.3)}
RICH = np.array([0.25, 0.5, 1, 2, 4, 6, 9, 12, 24])
MINUTES = np.array([0, 2, 4, 8, 10, 14, 19, 22, 25, 30, 40, 50, 70, 100, 140, 180.0])
KAPPA, LAMBDA, SITE_SD, GLUCOSE_CV = 0.1, 0.12, 0.2, 0.07


def _terms(parameters):
    typical = {(name, "intercept"): np.log(value) for name, (value, _) in parameters.items()}
    return typical | {(name, "sd_residual"): sd for name, (_, sd) in parameters.items()}


def _drawn(parameters, rng):
    typical, sd = np.array(list(parameters.values())).T
    return rng.lognormal(np.log(typical), sd)


def _oral(rng, n_subjects, times, n_sites=0):
    tables, sites = [], rng.lognormal(0, SITE_SD * bool(n_sites), (n_sites or 1, len(ORAL)))
    for subject in range(n_subjects):
        (cl, v, ka), own = _drawn(ORAL, rng) * sites[subject % len(sites)], times()
        curve = 300 / v * ka / (ka - cl / v) * (np.exp(-cl / v * own) - np.exp(-ka * own))
        values = rng.normal(curve, np.hypot(KAPPA, LAMBDA * curve))
        columns = {"TIME": [0, *own], "AMT": [300, *0 * own], "DV": [np.nan, *values], "site": subject % len(sites)}
        tables.append(pd.DataFrame({"ID": subject, **columns}))
    truth = _terms(ORAL) | {("kappa", "shared"): KAPPA, ("lambda", "shared"): LAMBDA}
    truth |= {(name, "sd_site"): SITE_SD for name in ORAL if n_sites}
    settings = {
        "data": {"unit": ["ID"], "events": pd.concat(tables)},
        "model": {"kind": "one_compartment", "route": "oral"},
    }
    return settings | {
        "populations": {"main": {"structure": {"kind": "nested", "levels": ["site"] * bool(n_sites)}}}
    }, truth


def _glucose(rng):
    tables, model = [], MinimalModel(first_glucose_time=1)
    for subject in range(16):
        insulin = 9 + (MINUTES > 0) * rng.lognormal(4.3, 0.3) * np.exp(-MINUTES / 18)
        insulin += (MINUTES > 20) * 250 * np.exp(-np.abs(MINUTES - 22) / 7)
        unit = hierx.Unit.of(MINUTES, np.where(MINUTES, 200, 90), inputs={"insulin": hierx.Signal(MINUTES, insulin)})
        curve = model.predict(np.append(_drawn(GLUCOSE, rng), rng.lognormal(5.6, 0.1))[None], model.prepare(unit))[0]
        glucose = rng.normal(np.append(90, curve), GLUCOSE_CV * np.append(0, curve))
        tables.append(pd.DataFrame({"subject": subject, "time": MINUTES, "glucose": glucose, "insulin": insulin}))
    settings = {"data": {"unit": ["subject"], "observations": pd.concat(tables)}, "model": "minimal_model"}
    return settings | {"populations": {"main": {}}}, _terms(GLUCOSE) | {("lambda", "shared"): GLUCOSE_CV}


DESIGNS = {
    "rich": lambda rng: _oral(rng, 16, lambda: RICH),
    "two samples": lambda rng: _oral(rng, 50, lambda: np.sort(rng.choice(RICH, 2, replace=False))),
    "three groups": lambda rng: _oral(rng, 18, lambda: RICH, n_sites=3),
    "glucose": _glucose,
}


def _trial(design, seed):
    settings, truth = DESIGNS[design](np.random.default_rng(seed))
    results = hierx.run(settings | {"seed": seed, "sampling": {"workers": 1}})
    found, truth = results.population.set_index(["parameter", "term"]), pd.Series(truth)
    covered = truth.between(found["q2.5"].reindex(truth.index), found["q97.5"].reindex(truth.index)).mean()
    return covered, results.status == 0, any("pattern across units" in each.text for each in results.findings)


@case
def coverage(bench):
    """100 simulated studies of each of four designs, fitted with no prior stated."""
    seeds = range(bench.size(100, 2))
    with loky.ProcessPoolExecutor(2) as executor:
        for design in DESIGNS:
            covered, passed, patterned = np.mean(list(executor.map(_trial, [design] * len(seeds), seeds)), axis=0)
            bench.record(f"{design}: coverage of 95% intervals", covered, least=0.9, most=0.99)
            bench.record(f"{design}: share with status 0", passed, least=0.98)
            bench.record(f"{design}: share with a remark on the residuals", patterned, most=0.05)
