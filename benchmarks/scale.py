"""How cost grows with ten times the input."""

import numpy as np
import pandas as pd

import hierx
from benchmarks.accuracy import simulated_aspart, simulated_cohort
from benchmarks.harness import case, estimates, only, timed
from benchmarks.stages import Stages

TWO_WORKERS = {"sampling": {"workers": 2}}


@case
def cohort(bench):
    """200 and 2,000 glucose tests, through both stages."""
    studies = (simulated_cohort(bench, n, TWO_WORKERS | {"methods": {}})[0] for n in bench.size((200, 2000), (5, 10)))
    small, large = (bench.command(settings)[0] for settings in studies)
    bench.ratio("2,000 / 200", large.cpu, small.cpu, most=13)
    bench.record("peak memory with 2,000, GB", large.gigabytes, most=2)


@case
def profiles(bench):
    """880 and 8,800 aspart profiles under the three-level model, and the exact sampler on the same."""
    usages, fits = [], []
    for n_subjects in bench.size((220, 2200), (3, 5)):
        settings = only(simulated_aspart(bench, TWO_WORKERS, n_subjects=n_subjects, effects=0), "visit")
        usage, out = bench.command(settings)
        usages.append(usage)
        default = estimates(out, "visit")
        exact = {"exact": settings["populations"]["visit"] | {"update": "exact"}}
        bench.command(settings | {"populations": settings["populations"] | exact}, out)
        fits.append(hierx.load_results(out).plot_tables["analyses"].query("role == 'population'").seconds.mean())
        bench.agree_on_means(f"{4 * n_subjects:,} against the exact sampler", default, estimates(out, "exact"))
    bench.ratio("8,800 / 880", usages[1].cpu, usages[0].cpu, most=15)
    bench.ratio("the same for the population fit alone, as the mean of both", fits[1], fits[0], most=15)
    bench.record("peak memory with 8,800, GB", usages[1].gigabytes, most=4)


@case
def covariates(bench):
    """15 and 150 covariates under a sparse prior: the population fit alone."""
    settings = simulated_aspart(bench, {}, n_subjects=bench.size(22, 12), noise_covariates=137)
    columns = [column for group in settings["covariates"].values() for column in group["columns"]]
    columns += [f"noise{number}" for number in range(1, 138)]
    groups = {f"of_{n}": {"columns": columns[:n], "prior": {"kind": "beta_binomial", "b": n}} for n in (15, 150)}
    populations = {name: settings["populations"]["visit"] | {"select": [name]} for name in groups}
    stages = Stages(settings | {"covariates": groups, "populations": populations})
    bench.ratio("150 / 15", stages.population_seconds("of_150"), stages.population_seconds("of_15"), most=15)


@case
def reading(bench):
    """Reading and checking an event table of 100,000 rows and of a million, with 20 rows a unit."""
    seconds = []
    for n_rows in (1000, *bench.size((100_000, 1_000_000), (1000, 10_000))):  # the first only pays for the imports
        unit, time = np.divmod(np.arange(n_rows), 20)
        dose, dv = time % 10 == 0, np.random.default_rng(1).lognormal(size=n_rows).round(3)
        events = pd.DataFrame({"ID": unit, "TIME": time, "AMT": 100 * dose, "DV": dv * ~dose, "WT": 50 + unit % 50})
        settings = bench.write_study({"data": {"unit": ["ID"]}, "model": {"kind": "one_compartment"}}, events=events)
        seconds.append(timed(hierx.check, hierx.build_study(settings))[1])
    bench.ratio("a million / 100,000", seconds[2], seconds[1], most=13)


def _sparse_study(bench, n_subjects, n_doses=1, n_covariates=0, **changes):
    """Simulated patients on daily oral doses, each with three samples after the last."""
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(n_subjects, n_covariates))).add_prefix("x").assign(ID=range(n_subjects))
    cl, v = rng.lognormal(np.log([3, 60]), [0.3, 0.2], (n_subjects, 2)).T[..., None]
    rate, ka = cl * np.exp(0.2 * x.filter(["x0"]).to_numpy().sum(axis=1, keepdims=True)) / v, 1.2
    since = rng.uniform([0.3, 2, 12], [2, 8, 24], (n_subjects, 3)).round(2)
    eliminated, absorbed = (np.exp(-k * since) * np.expm1(-24 * k * n_doses) / np.expm1(-24 * k) for k in (rate, ka))
    curve = 100 / v * ka / (ka - rate) * (eliminated - absorbed)
    samples = {
        "ID": x.ID.repeat(3),
        "TIME": 24 * (n_doses - 1) + since.ravel(),
        "DV": rng.normal(curve, 0.15 * curve).ravel(),
    }
    population = {"parameters": {"ka": {"structure": {"kind": "nested", "residual": False}}}}
    settings = {
        "data": {"unit": ["ID"]},
        "model": {"kind": "one_compartment", "route": "oral", "error": "proportional"},
    }
    if n_covariates:
        population["parameters"]["cl"] = {"select": ["all"]}
        group = {"columns": list(x)[:-1], "prior": {"kind": "beta_binomial", "b": n_covariates}}
        settings["covariates"] = {"all": group}
    return bench.write_study(
        settings | {"populations": {"main": population}} | changes,
        observations=pd.DataFrame(samples),
        doses=x[["ID"]].assign(TIME=0, AMT=100, II=24, ADDL=n_doses - 1),
        covariates=x,
    )


@case
def sparse(bench):
    """Ten times the units with cross-validation, the doses, and the covariates, in a sparse study."""
    studies = (_sparse_study(bench, n, cross_validation={}, **TWO_WORKERS) for n in (400, 4000))
    small, large = (bench.command(settings)[0] for settings in studies)
    bench.ratio("4,000 / 400 units", large.cpu, small.cpu, most=13)
    bench.record("peak memory with 4,000, GB", large.gigabytes, most=4)
    for label, studies in (
        ("2,000 / 200 doses", [_sparse_study(bench, 60, n_doses=n) for n in (200, 2000)]),
        ("300 / 30 covariates", [_sparse_study(bench, 400, n_covariates=n) for n in (30, 300)]),
    ):
        (few, _), (many, _) = bench.in_process(studies)
        bench.ratio(label, many, few, most=13)
