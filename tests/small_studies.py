"""Small simulated studies, and unit models whose likelihoods are easy to put on a grid."""

from typing import Literal

import numpy as np
import pandas as pd
from quadrature import HYPERPRIORS
from scipy import stats

import hierx

WIDE = {"kind": "normal", "mean": 0, "sd": 30}


def estimates(seed=1, subjects=7, sds=(0.6, 0.3, 0.4), se=(0.15, 0.5), slope=0.0):
    """Two visits for most subjects, with one to three units in each."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(subjects):
        own, age = rng.normal(1, sds[0]), rng.normal(40, 10)
        for visit in range(1 + (subject % 3 > 0)):
            visit_mean = rng.normal(own, sds[1]) + slope * (age - 40)
            for meal in range(1 + (subject + visit) % 3):
                error = rng.uniform(*se)
                rows.append(
                    (
                        subject,
                        visit,
                        meal,
                        age,
                        rng.integers(2),
                        error,
                        rng.normal(rng.normal(visit_mean, sds[2]), error),
                    )
                )
    return pd.DataFrame(rows, columns=["subject", "visit", "meal", "age", "fed", "se", "estimate"])


def flat(estimate, se, **columns):
    return pd.DataFrame({"subject": range(len(estimate)), "estimate": estimate, "se": se, **columns})


def run(table, population=None, model=None, sampling=None, **more):
    return hierx.run(
        {
            "data": {"unit": [name for name in ("subject", "visit", "meal") if name in table], "observations": table},
            "model": model or {"kind": "normal_estimate", "priors": {"effect": WIDE}},
            "hyperpriors": {"all": HYPERPRIORS | {"coefficient": {"kind": "normal", "sd": 0.5}, "effect_range": 2.0}},
            "populations": {"main": population or {}},
            "sampling": {"workers": 1, **(sampling or {})},
            **more,
        }
    )


def nested(*levels, **settings):
    return {"structure": {"kind": "nested", "levels": list(levels), **settings}}


class Counts(hierx.LikelihoodModel):
    """Poisson counts, with a log-scale rate."""

    kind: Literal["counts"] = "counts"

    def parameters(self):
        return [hierx.Parameter("effect", hierx.Uniform(low=0, high=200))]

    def needs(self):
        return hierx.Needs(response="count", time=False)

    def log_likelihood(self, theta, unit):
        return stats.poisson.logpmf(unit.values[0], theta[:, 0])


class TwoModes(hierx.LikelihoodModel):
    """An estimate that, with probability `chance`, is off by `shift`."""

    kind: Literal["two_modes"] = "two_modes"

    def parameters(self):
        return [hierx.Parameter("effect", hierx.Normal(sd=30), "identity")]

    def needs(self):
        return hierx.Needs(response="estimate", time=False, constants=("se", "shift", "chance"))

    def log_likelihood(self, theta, unit):
        return two_modes(theta[:, 0], unit.values[0], **unit.constants)


def two_modes(z, estimate, se, shift, chance):
    near, far = (-0.5 * ((z + offset - estimate) / se) ** 2 - np.log(se * np.sqrt(2 * np.pi)) for offset in (0, shift))
    return np.logaddexp(np.log1p(-chance) + near, np.log(chance) + far)


class Level(hierx.CurveModel):
    """Repeated measurements of one value."""

    kind: Literal["level"] = "level"

    def parameters(self):
        return [hierx.Parameter("effect", hierx.Normal(sd=30), "identity")]

    def predict(self, theta, unit):
        return np.repeat(theta, len(unit), axis=1)

    def bind(self, units):
        lengths = [len(unit) for unit in units]
        return lambda theta: np.repeat(theta[:, 0], lengths, axis=0)


def repeated(seed=3, units=10):
    """One to three samples for each unit, with an error SD of 0.4."""
    rng = np.random.default_rng(seed)
    rows = [
        (unit, time, rng.normal(mean, 0.4))
        for unit, mean in enumerate(rng.normal(1, 0.7, units))
        for time in range(1 + unit % 3)
    ]
    return pd.DataFrame(rows, columns=["subject", "time", "dv"])


SHARED_ERROR = Level(error={"kind": "additive", "shared": True}, priors={"kappa": HYPERPRIORS["sd"]})
