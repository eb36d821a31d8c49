"""Small simulated studies whose answers are known, for the tests of tables and figures."""

from functools import cache
from typing import Literal

import numpy as np
import pandas as pd

import hierx
from hierx import CurveModel, Derived, LogNormal, Needs, Normal, Parameter

QUICK = {"workers": 1, "pool_ess": 1000, "target_ess": 400}
OWN_ERROR = {"kind": "additive", "shared": False}
TIMES = np.linspace(-1, 1, 15)


class Line(CurveModel):
    """y = level + slope · t."""

    kind: Literal["line"] = "line"

    def parameters(self):
        return [
            Parameter("level", LogNormal(median=10, sd=3), "log", "mg/l", display_factor=0.1),
            Parameter("slope", Normal(sd=100), "identity", "mg/l/h"),
        ]

    def needs(self):
        return Needs(time_unit="h", endpoint_units=("mg/l",))

    def predict(self, theta, unit):
        return theta[:, [0]] + theta[:, [1]] * unit.times

    def derived(self, theta, unit):
        return [Derived("end", theta[:, 0] + theta[:, 1], "mg/l"), Derived("rises", theta[:, 1] > 2)]


class TwoLines(Line):
    """The second endpoint is a hundred times the first."""

    kind: Literal["two_lines"] = "two_lines"

    def needs(self):
        return Needs(endpoints=("small", "large"), endpoint_units=("mg/l", "µg/dl"))

    def predict(self, theta, unit):
        return super().predict(theta, unit) * 100.0**unit.endpoints


def lines(n_units, seed=0, sd=0.5, sd_spread=0.0):
    """Two units for each person. Age raises the level by 2% a year, and the second site adds 1 to the slope."""
    rng = np.random.default_rng(seed)
    person = np.arange(n_units) // 2
    units = pd.DataFrame({"id": [f"u{n}" for n in range(n_units)], "person": [f"p{n}" for n in person]})
    units["age"] = rng.normal(50, 10, n_units)[person].round(1)
    units["site"] = rng.choice(["north", "south"], n_units)
    units["noise"] = rng.normal(size=n_units)
    effects = 0.2 * rng.normal(size=n_units)[person] + 0.1 * rng.normal(size=n_units)
    level = np.exp(np.log(10) + 0.02 * (units.age.to_numpy() - 50) + effects)
    slope = 1.5 + (units.site == "south").to_numpy() + 0.5 * rng.normal(size=n_units)
    errors = sd * np.exp(sd_spread * rng.normal(size=(n_units, 1))) * rng.normal(size=(n_units, TIMES.size))
    values = level[:, None] + slope[:, None] * TIMES + errors
    table = units.loc[units.index.repeat(TIMES.size)].reset_index(drop=True)
    return table.assign(time=np.tile(TIMES, n_units), dv=values.ravel())


def line_study(table, model=None, data=None, **settings):
    data = {"unit": ["id"], "observations": table} | (data or {})
    return hierx.build_study({"data": data, "model": model or Line(error=OWN_ERROR), "sampling": QUICK} | settings)


def estimate_study(table, **settings):
    """`table` has the columns id, estimate and se."""
    return line_study(table, **{"model": {"kind": "normal_estimate"}} | settings)


def remarks(results):
    return [finding.text for finding in results.findings if finding.level == "remark"]


def flagged(results, flag, analysis="stage1"):
    """The units that have a flag, each with its parameter."""
    rows = results.flags.query("flag == @flag and analysis == @analysis")
    return set(zip(rows["id"], rows["parameter"], strict=True))


NESTED = {"kind": "nested", "levels": ["person"]}


@cache
def full_results():
    """A study with every kind of table: methods, nesting, included and selected covariates."""
    return hierx.run(full_study())


def full_study(table=None):
    return line_study(
        lines(40) if table is None else table,
        methods={"fit": {"estimator": "least_squares"}},
        covariates={"all": {"columns": ["age", "site", "noise"]}},
        populations={
            "plain": {"structure": NESTED},
            "selected": {"structure": NESTED, "select": ["all"]},
            "fixed": {
                "include": {"level": [{"column": "age", "reference": 40, "coefficient": 0.02}], "slope": ["age"]}
            },
        },
    )
