"""The aspart design as Stan and JAGS take it."""

import itertools
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.samplers import jags, population_terms, stan

PARAMETERS = ["tmax", "mcr", "a", "b"]
CENTRE, WIDTH = np.array([4, -3.7, 0, 40]), np.array([0.2, 0.2, 0.1, 20])


def profiles(settings):
    """The covariates, and each profile with its pump history cut into constant-rate segments."""
    observations, doses, covariates = (
        pd.read_csv(settings["data"][n]) for n in ("observations", "doses", "covariates")
    )
    covariates = covariates.sort_values(["subject", "visit", "meal"], ignore_index=True)
    if (
        not (covariates.groupby(["subject", "visit"]).size() == 2).all()
        or len(covariates) != 4 * covariates.subject.nunique()
    ):
        raise ValueError("the peers need two visits of two meals for every subject.")
    samples, histories, found = (
        observations.groupby(["subject", "visit", "meal"]),
        doses.groupby(["subject", "visit"]),
        [],
    )
    for row in covariates.itertuples():
        own, pump = samples.get_group((row.subject, row.visit, row.meal)), histories.get_group((row.subject, row.visit))
        times, starts, stops = own.time.to_numpy(), pump.time.to_numpy(), (pump.time + pump.dur).to_numpy()
        knots = np.unique(np.r_[0, times, starts, stops].clip(max=times.max()))
        middles = (knots[1:, None] + knots[:-1, None]) / 2
        found.append(
            {
                "dt": np.diff(knots),
                "rate": ((starts < middles) & (middles < stops)) @ (pump.amt / pump.dur).to_numpy(),
                "at": np.searchsorted(knots, times),
                "y": own.dv.to_numpy(),
                "since_end": times - row.t_end,
                "gain": 6000 / row.weight,
                "S": knots.size - 1,
                "M": times.size,
            }
        )
    return covariates, found


def _joined(units, *names):
    return {name: np.hstack([unit[name] for unit in units]) for name in names}


@cache
def joint_stan(bench, study, population, noncentred=(0, 0, 1, 1)):
    settings = bench.study(study)
    levels, (covariates, units) = settings["populations"][population]["structure"]["levels"], profiles(settings)
    groups = [covariates[level].to_numpy()[:4] for level in levels] + [np.arange(4)]
    data = _joined(units, "dt", "rate", "at", "y", "since_end", "gain")
    data |= {
        "N": len(units),
        "S": data["dt"].size,
        "M": data["y"].size,
        "L": len(groups),
        "first_segment": np.cumsum([0] + [unit["S"] for unit in units]),
        "first_sample": np.cumsum([0] + [unit["M"] for unit in units]),
        "pattern": np.array([group[:, None] == group for group in groups], dtype=float),
        "noncentred": list(noncentred),
        "centre": CENTRE,
        "width": WIDTH,
    }
    return stan(bench, "aspart", data, 300, 600).named(population_terms(PARAMETERS, levels))


def selection_jags(bench, settings):
    """The three-level visit model with selection: the run, and each indicator's name by (parameter, covariate)."""
    covariates, units = profiles(settings)
    continuous, binary, cells = (
        covariates[settings["covariates"][g]["columns"]] for g in ("continuous", "binary", "cells")
    )
    x = pd.concat(
        [(continuous - continuous.mean()) / continuous.std(), binary, pd.get_dummies(cells, prefix_sep="=")], axis=1
    )
    ranges = np.array([settings["hyperpriors"][name]["effect_range"] for name in PARAMETERS])
    cell_on = np.array([subset for subset in itertools.product((0, 1), repeat=4) if sum(subset) < 4])
    size, longest = len(units), max(unit["S"] for unit in units)
    data = _joined(units, "at", "y", "since_end", "gain")
    data |= {name: [np.pad(unit[name], (0, longest - unit["S"])) for unit in units] for name in ("dt", "rate")}
    data |= {
        "N": size,
        "G": size // 4,
        "M": data["y"].size,
        "K": x.shape[1],
        "x": x.to_numpy(dtype=float),
        "segments": [unit["S"] for unit in units],
        "unit": np.repeat(np.arange(size) + 1, [unit["M"] for unit in units]),
        "visit_of": np.arange(size) // 2 + 1,
        "subject_of": np.arange(size // 2) // 2 + 1,
        "top": [100, 100, 1000, 1000],
        "cell_on": cell_on,
        "cell_weight": np.where(cell_on.sum(axis=1) == 3, 0.25, 1),
        "slab": ranges / (1.96 * np.where(x.columns.isin(continuous.columns), 3.92, 1)[:, None]),
    }
    inits = {
        "intercept": CENTRE,
        "sigma": np.outer(WIDTH, np.full(3, 0.7)),
        "z": np.tile(CENTRE, (size, 1)),
        "kappa": np.full(size, 10.0),
        "lambda": np.full(size, 0.1),
    }
    indicators = {
        (parameter, covariate): f"on[{row},{column}]"
        for row, covariate in enumerate(x, 1)
        for column, parameter in enumerate(PARAMETERS, 1)
    }
    return jags(bench, "aspart_selection", data, inits, ["intercept", "sigma", "on"], 500, 6000), indicators
