"""The insulin aspart study, beside Stan, JAGS and emcee."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from statistics import median

import pandas as pd

from benchmarks.aspart_peers import PARAMETERS, joint_stan, profiles, selection_jags
from benchmarks.harness import case, estimates, least_ess, only
from benchmarks.samplers import agree_with, ensemble, population_terms, stan
from benchmarks.stages import Stages, natural
from hierx import UnitTarget

PLAIN = ["one", "two", "visit", "meal"]
ESS = 1000


@cache
def _stages(bench):
    return Stages(bench.study("aspart"))


@cache
def _pools_folder(bench):
    """A results folder that holds stage 1 alone, and the CPU time of running into it again."""
    settings = only(bench.study("aspart"))
    _, out = bench.command(settings)
    return out, bench.command(settings, out)[0].cpu


@cache
def whole_paper(bench):
    """The settings, the usage and the results folder."""
    settings = bench.study("aspart", cross_validation={}, report=True)
    return settings, *bench.command(settings)


def _further(bench, name, peer, per_draw, least):
    """Add one model to stored pools, against the peer's CPU time per effective draw. Returns the results folder."""
    inside, (pools, idle) = _stages(bench).population_seconds(name), _pools_folder(bench)
    copy = shutil.copytree(pools, bench.folder(), dirs_exist_ok=True)
    usage, out = bench.command(only(bench.study("aspart"), name), copy)
    theirs = per_draw * least_ess(estimates(out, name))
    bench.ratio(f"{name}: {peer} / hierx in process, at equal ESS", theirs, inside, least)
    bench.ratio(f"{name}: {peer} / the command's extra time", theirs, max(usage.cpu - idle, inside), least)
    bench.ratio(f"{name}: {peer} / the whole command", theirs, usage.cpu)
    return out


@case
def population(bench):
    """One further population model, beside Stan."""
    for name in bench.size(PLAIN, ["visit"]):
        peer = joint_stan(bench, "aspart", name)
        out = _further(bench, name, f"Stan{peer.caveat()}", peer.seconds_to(ESS) / ESS, least=150)
        agree_with(bench, name, estimates(out, name), peer)


@case
def selection(bench):
    """One further model with covariate selection, beside JAGS."""
    name, (run, indicators) = "visit_selected", selection_jags(bench, bench.study("aspart"))
    peer = run.named(population_terms(PARAMETERS, ["subject", "visit"]))
    out = _further(bench, name, f"JAGS{peer.caveat()}", (peer.seconds_to(ESS) - peer.warmup) / ESS, least=1000)
    agree_with(bench, name, estimates(out, name), peer)
    ours = pd.read_csv(out / "inclusion.csv").set_index(["parameter", "covariate"]).probability
    gaps = (ours.reindex(indicators) - [run.draws[each].mean() for each in indicators.values()]).abs()
    bench.record("inclusion probabilities: mean gap", gaps.mean(skipna=False), detail=f"largest {gaps.max():.2f}")


@case
def stage1(bench):
    """Stage 1, beside Stan and emcee."""
    stages, (covariates, units) = _stages(bench), profiles(bench.study("aspart"))
    cohort, peers = stages.cohort, {"Stan": {}, "emcee": {}}
    data = dict(zip(covariates[["subject", "visit", "meal"]].astype(str).itertuples(False, None), units, strict=True))
    names = cohort.model.names
    for position in range(0, len(cohort), bench.size(7, 50)):  # an odd step, to meet both meals and both visits
        unit, start = cohort.units[position], cohort.fits[position].thinned[:, :128]
        peers["Stan"][position] = stan(bench, "aspart_unit", data[unit.key], 500, 2000).named({n: n for n in names})
        run = ensemble(bench, UnitTarget(cohort.model, unit).log_density, start, names, 2000)
        peers["emcee"][position] = natural(run, cohort.model)
    stages.beside(bench, "Stan", peers["Stan"], to_target=15, per_draw=60)
    stages.beside(bench, "emcee", peers["emcee"], to_target=15)


@case
def plain(bench):
    """From raw data to the four plain models through the command line, beside Stan."""
    usage, _ = bench.command(only(bench.study("aspart"), *PLAIN))
    theirs = sum(joint_stan(bench, "aspart", name).seconds_to(ESS) for name in PLAIN)
    bench.ratio("Stan / hierx", theirs, usage.cpu, least=50)
    bench.record("peak memory, GB", usage.gigabytes, most=1)


@case
def paper(bench):
    """Eight models, cross-validation and the report, beside Stan's three-level model alone."""
    (_, usage, out), peer = whole_paper(bench), joint_stan(bench, "aspart", "visit")
    bench.ratio("Stan / hierx", peer.seconds_to(ESS), usage.cpu, least=3)
    bench.record("folds", len(pd.read_csv(out / "scores.csv")), least=704)
    bench.record("report.html, MB", (out / "report.html").stat().st_size / 1e6, most=10)
    agree_with(bench, "visit", estimates(out, "visit"), peer)


@case
def release(bench):
    """The aspart cases beside an earlier release. Each version has a core of its own."""
    if not bench.options.release:
        raise SystemExit("This case needs an earlier release. Give its `src` folder as --release.")
    cases = {
        "plain": [only(bench.study("aspart", seed=seed), *PLAIN) for seed in range(1, 6)],
        "selection": [only(bench.study("aspart", seed=seed), "visit_selected") for seed in range(1, 6)],
        "aspart_tight": [bench.study("aspart_tight", seed=seed) for seed in range(1, 6)],
        "paper": [bench.study("aspart", cross_validation={})],
    }
    with ThreadPoolExecutor(2) as threads:
        for name, studies in cases.items():
            runs = [
                threads.submit(bench.in_process, studies, **each)
                for each in ({}, {"PYTHONPATH": bench.options.release})
            ]
            now, then = (median(cpu for cpu, _ in each.result()) for each in runs)
            bench.ratio(f"{name}: now / then", now, then, most=0.5 if name == "paper" else 1.1)
