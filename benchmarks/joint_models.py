"""Whole studies from raw data, beside Stan's joint model."""

import shutil
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.aspart_peers import joint_stan
from benchmarks.harness import WORK, case, estimates
from benchmarks.samplers import agree_with, compile_seconds, population_terms, stan

ORAL = ["cl", "v", "ka"]


def read_events(path, unit, **reading):
    """An event table with lower-case names, and each row's `unit` numbered from 1."""
    table = pd.read_csv(path, na_values=".", encoding="utf-8-sig", **reading).rename(columns=str.lower)
    return table.assign(unit=table.groupby(unit).ngroup() + 1)


def beside_stan(bench, settings, peer, least, ess=1000, compiling=0.0):
    usage, out = bench.command(settings)
    bench.ratio(f"Stan / hierx, to ESS {ess:,}{peer.caveat()}", compiling + peer.seconds_to(ess), usage.cpu, least)
    agree_with(bench, "means", estimates(out, *settings["populations"]), peer)


@case
def aspart_tight(bench):
    """Depleted pools."""
    beside_stan(bench, bench.study("aspart_tight"), joint_stan(bench, "aspart_tight", "visit", (0, 1, 1, 1)), least=10)


@case
def mavoglurant(bench):
    """Two compartments, with occasions within people."""
    settings = bench.study("mavoglurant")
    events = read_events(settings["data"]["events"], ["id", "occ"])
    doses = events[events.evid == 1].set_index("unit").sort_index()
    samples = events[events.mdv == 0].join(doses[["time", "amt", "rate"]], on="unit", rsuffix="_dose")
    since = samples.time - samples.time_dose
    data = {
        "N": len(doses),
        "G": doses.id.nunique(),
        "M": len(samples),
        "subject": pd.factorize(doses.id)[0] + 1,
        "unit": samples.unit,
        "y": samples.dv,
        "rate": settings["model"]["scale"] * samples.rate_dose,
        "since_start": since,
        "since_stop": (since - samples.amt_dose / samples.rate_dose).clip(0),
        "centre": np.log([30, 50, 30, 100]),
        "lowest": 0,
        "highest": np.log(2000),
    }
    peer = stan(bench, "infusions", data, 300, 1000).named(population_terms(["cl", "v", "q", "v2"], ["ID"]))
    beside_stan(bench, settings, peer, least=10)


@case
def phenobarbital(bench):
    """Sparse units and a shared error, where the two-stage shortcut does not apply."""
    settings = bench.study("phenobarbital", sampling={"target_ess": 10_000})
    events = read_events(settings["data"]["events"], ["id"], sep=r"\s+").reset_index(names="row")
    samples, log_weight = events[events.dv > 0], np.log(events.groupby("unit").wgt.first())
    pairs = samples.assign(sample=np.arange(len(samples)) + 1).merge(
        events[events.amt > 0], on="unit", suffixes=("", "_dose")
    )
    pairs = pairs[pairs.row_dose < pairs.row]
    data = {"N": len(log_weight), "M": len(samples), "K": len(pairs), "unit": samples.unit, "y": samples.dv}
    data |= {"sample": pairs["sample"], "amount": pairs.amt_dose, "since": pairs.time - pairs.time_dose}
    names = {("cl", "log_wgt"): "slope[1]", ("v", "log_wgt"): "slope[2]", ("lambda", "shared"): "lambda"}
    run = stan(bench, "boluses", data | {"log_weight": log_weight - log_weight.mean()}, 1000, 3000)
    beside_stan(bench, settings, run.named(population_terms(["cl", "v"]) | names), least=2, ess=10_000)


def _oral_data(events, n_intercepts):
    samples = events.assign(dose=events.groupby("unit").amt.transform("max")).dropna(subset="conc")
    unit = pd.factorize(samples.unit)[0] + 1
    return {
        "N": unit.max(),
        "M": unit.size,
        "P": n_intercepts,
        "unit": unit,
        "t": samples.time,
        "y": samples.conc,
        "dose": samples.dose,
    }


def _theophylline_events(bench):
    return read_events(bench.study("theophylline")["data"]["events"], ["id"], sep="\t")


@cache
def _theophylline_stan(bench):
    return stan(bench, "oral", _oral_data(_theophylline_events(bench), 3), 1000, 1000).named(population_terms(ORAL))


@case
def theophylline(bench):
    """A small study: the whole command with its report, beside Stan with its compile step."""
    settings = bench.study("theophylline", report=True)
    beside_stan(bench, settings, _theophylline_stan(bench), least=5, compiling=compile_seconds(bench, "oral"))


@case
def preeclampsia(bench):
    """The same for a meta-analysis."""
    settings = bench.study("preeclampsia", report=True)
    trials = pd.read_csv(settings["data"]["observations"])
    peer = stan(bench, "trials", {"N": len(trials), **trials}, 1000, 2000).named(population_terms(["effect"]))
    beside_stan(bench, settings, peer, least=5, compiling=compile_seconds(bench, "trials"))


@case
def imported(bench):
    """Theophylline pools drawn by Stan, one unit at a time, through hierx's stage 2."""
    pools = []
    for seed, (person, events) in enumerate(_theophylline_events(bench).groupby("id"), 1):
        draws = stan(bench, "oral", _oral_data(events, 0), 1000, 10_000, seed=seed, adapt_delta=0.95).draws
        pools.append(pd.DataFrame({"ID": person} | {name: np.exp(draws[f"{name}[1]"]).ravel() for name in ORAL}))
    if bench.options.quick:  # too few to import as they are
        pools *= 10
    settings = bench.study("theophylline", data={"unit": ["ID"]})
    priors = {name: settings["model"]["priors"][name] for name in ORAL}
    settings["model"] = {"kind": "imported", "scales": dict.fromkeys(ORAL, "log"), "priors": priors}
    out = WORK / "imported" / "theophylline"
    shutil.rmtree(out, ignore_errors=True)
    bench.command(bench.write_study(settings, observations=pd.concat(pools)), out)
    agree_with(bench, "means, against the joint model", estimates(out, "one"), _theophylline_stan(bench))
    print(f"  Results are in {out}")
