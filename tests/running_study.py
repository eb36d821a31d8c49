"""A small simulated study on disk, with a plugin file, for the tests of running."""

import signal
import subprocess
import sys
import time

from line_studies import lines

from hierx.core.run import workers

MODEL = """\
from typing import Literal

from hierx import CurveModel, LogNormal, Normal, Parameter


class Straight(CurveModel):
    kind: Literal["straight"] = "straight"

    def parameters(self):
        return [Parameter("level", LogNormal(median=10, sd=3)), Parameter("slope", Normal(sd=100), "identity")]

    def predict(self, theta, unit):
        return theta[:, [0]] + 1 * theta[:, [1]] * unit.times
"""
STUDY = """\
plugins = ["model.py"]
report = false
data = { unit = ["id"], observations = "data.csv" }
model = { kind = "straight", error = { kind = "additive", shared = false } }
covariates.all.columns = ["age", "noise"]
sampling = { workers = 1, pool_ess = 400, target_ess = 100 }
cross_validation = { score_error = 0.2 }

[populations]
plain = {}
selected = { select = ["all"] }
"""
N_UNITS = 12


def write_study(folder, n_units=N_UNITS):
    folder.mkdir(exist_ok=True)
    lines(n_units).round(4).to_csv(folder / "data.csv", index=False)
    (folder / "model.py").write_text(MODEL)
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def tables(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.csv")}


def stored(folder):
    """Each finished task's file, with when it was written."""
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("store/*.h5")}


def start(study, out, *options, **keywords):
    """`hierx run` in a process of its own, which uses its workers however small the study is."""
    command = [sys.executable, __file__, "run", study, "--out", out, *options]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its child
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **keywords)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


if __name__ == "__main__":
    from hierx.cli import app

    workers.WORTH_STARTING = -1  # every task is then worth a worker process
    app()
