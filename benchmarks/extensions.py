"""What a plugin author gives up by writing plain Python."""

from typing import Literal

import numpy as np
import pandas as pd

import hierx
from benchmarks.harness import case
from benchmarks.stages import Stages

TIMES = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 20, 24])


class PlainOral(hierx.CurveModel):
    """The twin of `one_compartment` for a single oral dose."""

    kind: Literal["plain_oral"] = "plain_oral"

    def parameters(self):
        return [hierx.Parameter(name, hierx.LogNormal(median=1, sd=2)) for name in ("cl", "v", "ka")]

    def needs(self):
        return hierx.Needs(doses=True)

    def predict(self, theta, unit):
        cl, v, ka = theta.T[..., None]
        rate, decays = cl / v, np.exp(-cl / v * unit.times) - np.exp(-ka * unit.times)
        return np.where(ka > rate, unit.doses[0].amount * ka / (v * (ka - rate)), np.nan) * decays


class ByColumn(hierx.PopulationStructure):
    """The twin of `nested` with one level."""

    kind: Literal["by_column"] = "by_column"

    def columns(self):
        return ["subject"]

    def groups(self, table):
        return {"subject": pd.factorize(table["subject"])[0]}


@case
def plugins(bench):
    """A NumPy unit model and a third-party structure, each beside its built-in twin."""
    rng, subjects, rows = np.random.default_rng(1), bench.size(20, 3), []
    for subject, own in enumerate(rng.normal(np.log([3, 30, 1.5]), 0.3, (subjects, 3))):
        for visit, theta in enumerate(np.exp(rng.normal(own, 0.2, (2, 3)))):
            curve = PlainOral().predict(theta[None], hierx.Unit.of(TIMES, doses=[hierx.Dose(0, 100)]))[0]
            values = curve * rng.lognormal(0, 0.1, TIMES.size)
            rows += [
                (subject, visit, 0, 100, np.nan),
                *((subject, visit, time, 0, dv) for time, dv in zip(TIMES, values, strict=True)),
            ]
    priors = {
        name: {"kind": "log_normal", "median": median, "sd": 2} for name, median in (("cl", 1), ("v", 10), ("ka", 1))
    }
    common = {"error": "log_normal", "priors": priors}
    settings = {
        "data": {
            "unit": ["subject", "visit"],
            "events": pd.DataFrame(rows, columns=["subject", "visit", "time", "amt", "dv"]),
        },
        "populations": {"one": {"structure": {"kind": "nested", "levels": ["subject"]}}},
    }
    built_in = settings | {"model": {"kind": "one_compartment", "route": "oral", **common}}
    compiled, plain = Stages(built_in), Stages(settings | {"model": PlainOral(**common)})
    bench.ratio("stage 1, NumPy / numba", sum(plain.unit_seconds), sum(compiled.unit_seconds), most=5)
    nested = compiled.population_seconds("one")
    bench.ratio("a population model, NumPy / numba", plain.population_seconds("one"), nested)
    other = Stages(built_in | {"populations": {"one": {"structure": ByColumn()}}})
    bench.ratio("a population model, third-party structure / nested", other.population_seconds("one"), nested, most=1.1)
