"""With no prior stated, rescaling the data rescales the estimates, and leaves inclusion and rankings as they were."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_studies import Counts, flat

import hierx

TIMES = np.array([0.5, 1, 2, 4, 8, 12, 24])
# The powers of time, dose and concentration in each parameter.
POWERS = dict.fromkeys(("cl", "q"), (-1, 1, -1)) | dict.fromkeys(("v", "v2"), (0, 1, -1))
POWERS |= {"ka": (-1, 0, 0), "tlag": (1, 0, 0), "mtt": (1, 0, 0), "vmax": (-1, 1, 0), "km": (0, 0, 1)}
MODELS = {
    "one_compartment": ({"route": "oral"}, {"cl": 3, "v": 30, "ka": 1.2}),
    "two_compartment": ({}, {"cl": 4, "v": 10, "q": 5, "v2": 30}),
    "michaelis_menten": ({}, {"vmax": 12, "km": 2, "v": 20}),
}


def fit(table, model, unit="subject", key="observations", ranked=True):
    settings = {
        "data": {"unit": [unit], key: table},
        "model": model,
        "covariates": {"all": {"columns": ["x", "noise"]}},
    }
    settings |= {"populations": {"plain": {}, "selected": {"select": ["all"]}}}
    settings |= {"cross_validation": {"score_error": 0.1}} if ranked else {}
    results = hierx.run(settings | {"sampling": {"workers": 1, "target_ess": 300, "pool_ess": 1000}})
    assert results.status == 0, results.findings
    return results


def assert_alike(first, second, in_first_units):
    """`in_first_units` takes a row of the second's population.csv to a factor and a shift."""
    factor, shift = np.array([in_first_units(row) for row in second.population.itertuples()]).T
    error = np.hypot(first.population.mcse_mean, second.population.mcse_mean * factor)
    gap = (second.population["mean"] * factor + shift - first.population["mean"]).abs()
    assert (gap < 4 * error + 0.03 * first.population.sd).all()  # a default prior is rounded to two digits
    gap = (first.inclusion.probability - second.inclusion.probability).abs()
    assert (gap < 4 * np.hypot(first.inclusion.mcse, second.inclusion.mcse) + 0.005).all()
    if "ranking" in first.tables:
        one, other = (each.ranking.set_index("population") for each in (first, second))
        gap = (one.elpd - other.elpd).diff().abs().max()
        assert gap < 4 * np.sqrt(np.square(one.mcse).sum() + np.square(other.mcse).sum())


def covariates(rng, size):
    return {"x": rng.normal(10, 2, size), "noise": rng.normal(size=size)}


@pytest.mark.parametrize(("values", "covariate"), [(1e9, 1e-9), (1e-9, 1e9), (37.0, 0.0021)])
def test_trials(values, covariate):
    rng = np.random.default_rng(1)
    table = flat(rng.normal(0, 0.3, 16), rng.uniform(0.1, 0.3, 16), **covariates(rng, 16))
    table["estimate"] += 0.07 * table.x
    scaled = table.assign(estimate=table.estimate * values, se=table.se * values, x=table.x * covariate)
    results = (fit(each, "normal_estimate") for each in (table, scaled))
    assert_alike(*results, lambda row: ((covariate if row.term == "x" else 1) / values, 0))


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_a_plugins_covariates(factor):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"subject": range(16), **covariates(rng, 16)})
    table["count"] = rng.poisson(np.exp(1.5 + 0.1 * table.x + rng.normal(0, 0.3, 16)))
    results = (fit(each, Counts(), ranked=False) for each in (table, table.assign(x=table.x * factor)))
    assert_alike(*results, lambda row: (factor if row.term == "x" else 1, 0))


@pytest.mark.parametrize(
    ("kind", "factors"),
    [
        ("one_compartment", (3600, 1e9, 1e-9)),
        ("two_compartment", (1e-9, 1e-9, 1e9)),
        ("michaelis_menten", (1e9, 1, 1e-6)),
    ],
)
def test_drug_models(kind, factors):
    rng, (settings, typical) = np.random.default_rng(3), MODELS[kind]
    model = {"kind": kind, **settings}
    plugin, tables = hierx.build_study({"data": {"unit": [], "events": "a.csv"}, "model": model}).model, []
    for person, (x, noise) in enumerate(zip(*covariates(rng, 12).values(), strict=True)):
        theta, dose = rng.lognormal(np.log(list(typical.values())), 0.2), 150.0 * (1 + person % 3)
        theta[0] *= np.exp(0.06 * (x - 10))
        curve = plugin.predict(theta[None], hierx.Unit.of(TIMES, doses=[hierx.Dose(0, dose)]))[0]
        columns = {
            "TIME": [0, *TIMES],
            "AMT": [dose, *0 * TIMES],
            "DV": [np.nan, *rng.normal(curve, 0.02 + 0.07 * curve)],
        }
        tables.append(pd.DataFrame({"ID": person, **columns, "x": x, "noise": noise}))
    table = pd.concat(tables)
    scaled = table.assign(
        **{name: table[name] * each for name, each in zip(("TIME", "AMT", "DV"), factors, strict=True)}
    )

    def in_first_units(row):
        if row.term == "intercept":
            return 1, -np.log(factors) @ POWERS[row.parameter]
        return 1 / factors[2] if row.parameter == "kappa" else 1e6 if row.term == "x" else 1, 0

    scaled["x"] *= 1e6
    results = (fit(each, model, "ID", "events", kind == "one_compartment") for each in (table, scaled))
    assert_alike(*results, in_first_units)


def test_glucose_in_each_of_its_units():
    table = pd.read_csv(Path(__file__).parent / "noisy_glucose" / "data.csv").query("subject <= 12")
    table = table.join(pd.DataFrame(covariates(np.random.default_rng(4), 13)), on="subject")
    molar = table.assign(glucose=table.glucose / 18.016, insulin=6 * table.insulin)
    units = {"glucose_unit": "mmol/l", "insulin_unit": "pmol/l"}
    results = fit(table, "minimal_model", ranked=False), fit(molar, {"kind": "minimal_model", **units}, ranked=False)
    assert_alike(*results, lambda row: (1, 0))
