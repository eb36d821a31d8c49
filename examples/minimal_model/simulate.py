"""Simulate insulin-modified glucose tolerance tests in type 2 diabetes.

python simulate.py [--subjects 30] [--seed 1] [--out FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from hierx import Signal, Unit
from hierx.plugins.glucose import MinimalModel

TIMES = np.array([-10, 0, 2, 4, 6, 8, 10, 12, 15, 19, 22, 24, 27, 30, 35, 40, 50, 60, 75, 90, 120, 150, 180, 240.0])
CV = 0.02


def insulin_curve(rng):
    """Basal insulin, a blunted response to the glucose, and an infusion from minute 20 to 25."""
    basal, response, infusion = rng.lognormal(np.log([11, 6, 400]), [0.3, 0.5, 0.2])
    since = TIMES.clip(0)
    secreted = response * since / 20 * np.exp(1 - since / 20)
    infused = infusion * -np.expm1(-(TIMES - 20).clip(0, 5) / 5) * np.exp(-(TIMES - 25).clip(0) / 5)
    return np.round((basal + secreted + infused) * rng.lognormal(0, 0.05, TIMES.size), 1)


def simulate(n_subjects, seed):
    """The observations, the covariates and the true parameters. Insulin sensitivity falls by 7% per kg/m² of BMI."""
    rng = np.random.default_rng(seed)
    tests, covariates, truth = [], [], []
    for subject in range(1, n_subjects + 1):
        bmi, age = round(rng.normal(30, 4), 1), int(rng.integers(40, 76))
        si = 0.4e-4 * np.exp(np.log(0.93) * (bmi - 30) + rng.normal(0, 0.9))
        sg, p2, rise, basal = rng.lognormal(np.log([0.014, 0.03, 180, 160]), [0.3, 0.6, 0.15, 0.15])
        insulin, basal = insulin_curve(rng), round(basal, 1)
        unit = Unit.of(TIMES, inputs={"insulin": Signal(TIMES, insulin)})
        glucose = MinimalModel(basal_glucose=basal).predict(np.array([[si, sg, p2, basal + rise]]), unit)[0]
        glucose *= 1 + 0.3 * np.exp(-TIMES.clip(0) / 1.5) + rng.normal(0, CV, TIMES.size)  # mixing, then the assay
        glucose = np.where(TIMES > 0, glucose.round(1), basal)  # the model takes basal glucose as exact
        tests.append(pd.DataFrame({"subject": subject, "time": TIMES, "glucose": glucose, "insulin": insulin}))
        covariates.append({"subject": subject, "bmi": bmi, "age": age})
        truth.append({"subject": subject, "si": si, "sg": sg, "p2": p2, "g0": basal + rise})
    return {"observations": pd.concat(tests), "covariates": pd.DataFrame(covariates), "truth": pd.DataFrame(truth)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, table in simulate(arguments.subjects, arguments.seed).items():
        table.to_csv(arguments.out / f"{name}.csv", index=False, float_format="%.5g")
