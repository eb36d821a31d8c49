"""Run and time hierx, and record figures against their targets."""

import argparse
import json
import os
import pickle
import resource
import runpy
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import loky
import numpy as np
import pandas as pd
import psutil
import tomli_w

import hierx

HERE = Path(__file__).resolve().parent
WORK, EXAMPLES = HERE / "work", HERE.parent / "examples"
HIERX = Path(sys.executable).with_name("hierx")
TABLES = ("observations", "doses", "covariates", "events")
TERM = ["parameter", "term"]
CASES = {}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "NUMBA_CACHE_DIR": str(WORK / "avx2"),
}


def case(function):
    CASES[function.__name__] = function
    return function


def child_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds():
    return time.process_time() + child_seconds()


def timed(function, *arguments):
    """The result and its CPU time."""
    started = cpu_seconds()
    return function(*arguments), cpu_seconds() - started


def stamps(folder, pattern):
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob(pattern)}


def compiled_files():
    return stamps(Path(os.environ.get("NUMBA_CACHE_DIR") or Path(hierx.__file__).parent), "*.nbc")


@dataclass(frozen=True)
class Usage:
    cpu: float
    wall: float
    gigabytes: float  # the peak, summed over the process and its workers
    status: int
    output: str


def execute(*command, allowed=(0,), **environment):
    with tempfile.TemporaryFile("w+") as log:
        cpu, wall, peak = child_seconds(), time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
                process.wait(0.25)  # looking more often would take time from a run that fills every core
        log.seek(0)
        usage = Usage(child_seconds() - cpu, time.perf_counter() - wall, peak / 1e9, process.returncode, log.read())
    if usage.status not in allowed:
        raise RuntimeError(f"{command} ended with status {usage.status}:\n{usage.output[-3000:]}")
    return usage


def read_study(path):
    """A study file's settings, with absolute paths."""
    settings = tomllib.loads(path.read_text())
    settings["data"] |= {
        name: str(path.resolve().parent / settings["data"][name]) for name in TABLES & settings["data"].keys()
    }
    return settings | {"plugins": [str(path.resolve().parent / file) for file in settings.get("plugins", [])]}


def simulator(example):
    return runpy.run_path(str(EXAMPLES / example / "simulate.py"))["simulate"]


def only(settings, *populations):
    return settings | {"populations": {name: settings["populations"][name] for name in populations}}


def estimates(out, population):
    table = pd.read_csv(out / "population.csv")
    return table[table.population == population].set_index(TERM)


def least_ess(table):
    """Of the intercepts and SDs."""
    return table.ess_bulk[table.index.get_level_values("term").str.match("intercept|sd_")].min()


def _tables(settings):
    return dict(hierx.run(settings).tables)


@dataclass(eq=False)
class Bench:
    options: argparse.Namespace
    scratch: Path
    case: str = ""
    figures: list = field(default_factory=list)

    def size(self, full, quick):
        return quick if self.options.quick else full

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def study(self, name, **changes):
        return self.write_study(read_study(self.options.studies / name / "study.toml") | changes)

    def everyday(self, name, **changes):
        return self.write_study(read_study(self.options.everyday / name / "study.toml") | changes)

    def kept(self, key, function, *arguments):
        """A slow peer's result, found once in a run. With `--keep`, one from an earlier run will do."""
        path = (WORK if self.options.keep else self.scratch) / f"kept-{key}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(function(*arguments)))
        return pickle.loads(path.read_bytes())

    def in_process(self, studies, **environment):
        """Each study's CPU and wall time, from raw data to tables."""
        paths = [self.folder() / "study.toml" for _ in studies]
        for path, settings in zip(paths, studies, strict=True):
            path.write_text(tomli_w.dumps(settings))
        program = sys.executable, "-m", "benchmarks.in_process"
        lines = execute(*program, *paths, OPENBLAS_NUM_THREADS="1", **environment).output.splitlines()
        runs = [json.loads(line) for line in lines if line.startswith("[")]
        if (status := max(run[2] for run in runs)) and not self.options.quick:
            self.record("hierx's exit status", status, most=0)
        return [run[:2] for run in runs]

    def write_study(self, settings, **tables):
        """The settings with one worker and no report unless they say otherwise, and with these tables as files."""
        folder = self.folder()
        paths = {name: str(folder / f"{name}.csv") for name in TABLES & tables.keys()}
        for name, path in paths.items():
            tables[name].to_csv(path, index=False)
        if self.options.quick and "cross_validation" in settings:
            settings = only(settings, "visit", "two") | {"cross_validation": {"score_error": 10}}
        short = self.size({}, {"target_ess": 50, "pool_ess": 200, "max_sweeps": 200})
        sampling = {"workers": 1} | settings.get("sampling", {}) | short
        return {"report": False} | settings | {"data": settings["data"] | paths, "sampling": sampling}

    def command(self, settings, out=None, **environment):
        """Time `hierx run`, and return its usage and its results folder. A fresh run that compiled is repeated."""
        study, compiled, folder = self.folder() / "study.toml", compiled_files(), out or self.folder()
        study.write_text(tomli_w.dumps(settings))
        usage = execute(HIERX, "run", study, "--out", folder, allowed=(0, 3), **environment)
        if not out and compiled_files() - compiled and not self.options.quick:
            return self.command(settings, self.folder(), **environment)
        if usage.status and not self.options.quick:
            self.record("hierx's exit status", usage.status, most=0, detail=usage.output)
        return usage, folder

    def replicates(self, studies):
        """Each study's tables, two at a time."""
        with loky.ProcessPoolExecutor(2) as executor:
            return list(executor.map(_tables, studies))

    def record(self, label, value, least=None, most=None, detail=""):
        bounds = [f"{sign} {bound:.3g}" for sign, bound in (("≥", least), ("≤", most)) if bound is not None]
        met = bool((least is None or value >= least) and (most is None or value <= most)) if bounds else None
        figure = {"case": self.case, "label": label, "value": float(value), "least": least, "most": most}
        self.figures.append(figure | {"met": met, "detail": detail})
        verdict = {True: "ok", False: "MISSED", None: ""}[met]
        print(f"  {label:<62}{value:>9.4g}  {' '.join(bounds):<15}{verdict:<7}{detail}".rstrip(), flush=True)

    def ratio(self, label, over, under, least=None, most=None):
        self.record(label, over / under, least, most, f"{over:.3g} s / {under:.3g} s")

    def agree(self, label, difference, error, detail=""):
        """Both are Series. A term that only one side has gives NaN, and so fails."""
        gaps = (difference / error).abs().fillna(np.inf)
        place = ", ".join(map(str, gaps.idxmax()))
        self.record(f"{label}: largest gap in MC errors", gaps.max(), most=4, detail=f"at {place} {detail}")

    def agree_on_means(self, label, ours, theirs, detail=""):
        ours = ours.reindex(theirs.index)
        self.agree(label, ours["mean"] - theirs["mean"], np.hypot(ours.mcse_mean, theirs.mcse_mean), detail)
