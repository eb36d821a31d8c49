"""Every feature, as a command and from Python, on a small and a large input."""

import numpy as np
import pandas as pd
import tomli_w

import hierx
from benchmarks.harness import HIERX, case, execute, timed

TIMES = np.array([0.25, 0.5, 1, 2, 3, 5, 8, 12, 24])
AT = "cl=3,v=30,ka=1.2"


def oral_events(n_subjects):
    """A simulated event table: one oral dose each, with a clearance that rises with weight."""
    rng, tables = np.random.default_rng(3), []
    for subject in range(1, n_subjects + 1):
        weight, age = rng.integers(50, 100), rng.integers(20, 80)
        cl, v, ka = rng.lognormal(np.log([3 * (weight / 70) ** 0.75, 30, 1.2]), 0.25)
        curve = 300 / v * ka / (ka - cl / v) * (np.exp(-cl / v * TIMES) - np.exp(-ka * TIMES))
        columns = {
            "TIME": [0, *TIMES],
            "AMT": [300, *0 * TIMES],
            "DV": [np.nan, *rng.lognormal(np.log(curve), 0.1).round(3)],
        }
        tables.append(pd.DataFrame({"ID": subject, **columns, "WT": weight, "AGE": age, "SEX": subject % 2}))
    return pd.concat(tables)


def _pairs(bench, n_subjects):
    """Each feature's name, its command's arguments and its Python twin. Later ones use what earlier ones wrote."""
    model = {"kind": "one_compartment", "route": "oral"}
    populations = {"plain": {}, "selected": {"select": ["all"]}}
    settings = {"data": {"unit": ["ID"]}, "model": model, "populations": populations, "report": True}
    settings = bench.write_study(
        settings | {"covariates": {"all": {"columns": ["WT", "AGE", "SEX"]}}}, events=oral_events(n_subjects)
    )
    data, cli, own = settings["data"]["events"], bench.folder(), bench.folder()
    study, comparison, out = cli / "study.toml", cli / "compare.toml", cli / "results"
    study.write_text(tomli_w.dumps(settings))
    scenarios = {"fitted": {"posterior": "results"}}
    comparison.write_text(
        tomli_w.dumps({"study": "study.toml", "replicates": 2, "scenarios": scenarios, "methods": {"default": {}}})
    )
    yield "init", ["init", data, "--out", cli / "new.toml"], lambda: hierx.starter_study(data, own / "new.toml")
    yield "check", ["check", study], lambda: hierx.check(hierx.load_study(study))
    yield "predict", ["predict", study, "--at", AT], lambda: hierx.predict(hierx.load_study(study), AT)
    for name in ("run", "rerun"):
        yield name, ["run", study, "--out", out], lambda: hierx.run(study, own / "results")
    yield "load_results", None, lambda: hierx.load_results(out)
    yield "report", ["report", out], lambda: hierx.load_results(out).save_report(own / "report.html")
    yield "figures", ["report", out, "--figures", "pdf"], lambda: hierx.load_results(out).save_figures(own)
    yield "export", ["export", out, "--out", cli / "fit.nc"], lambda: hierx.to_arviz(out, out=own / "fit.nc")
    yield (
        "simulate",
        ["simulate", study, "--posterior", out, "--out", cli / "simulated"],
        lambda: hierx.simulate(study, out=own / "simulated", posterior=out),
    )
    yield (
        "compare",
        ["compare", comparison, "--out", cli / "compared", "--workers", "1"],
        lambda: hierx.compare(comparison, own / "compared", workers=1),
    )


def _without_data(bench):
    cli, own = bench.folder(), bench.folder()
    yield "plugins", ["plugins"], hierx.plugin_table
    yield "schema", ["schema"], hierx.study_schema
    yield "example", ["example", "aspart", cli], lambda: hierx.copy_example("aspart", own)
    yield "new-plugin", ["new-plugin", "prior", "new", "--out", cli], lambda: hierx.new_plugin("prior", "new", own)


def _seconds(pairs):
    seconds = {}
    for name, arguments, function in pairs:
        if arguments:
            seconds[f"{name}, command"] = execute(HIERX, *arguments, allowed=(0, 3)).cpu
        seconds[f"{name}, Python"] = timed(function)[1]
    return seconds


@case
def features(bench):
    """Each command and its Python twin, on 12 and 240 simulated oral profiles."""
    for label, seconds in _seconds(_without_data(bench)).items():
        bench.record(f"{label}, CPU-s", seconds)
    few, many = bench.size((12, 240), (6, 12))
    # The first pass pays for compiling and for Python's imports.
    _, small, large = (_seconds(_pairs(bench, n_subjects)) for n_subjects in (few, few, many))
    for label in small:
        bench.ratio(f"{label}: {many} / {few}", large[label], small[label], most=1.5 * many / few)
