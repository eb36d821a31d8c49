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
