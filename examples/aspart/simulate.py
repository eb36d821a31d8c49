"""Simulate two trials of insulin aspart in pregnancy, in the design of Goudie et al. (2015).

python simulate.py [--subjects 22] [--seed 1] [--misfits 4] [--noise-covariates 0] [--out FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

MEALS = {"dinner": 1080, "breakfast": 1860}  # minutes from midnight of day 1
SAMPLES = np.array([-30, 0, 10, 20, 30, 40, 50, 60, 75, 90, 120, 150, 180, 240, 300])  # minutes from the meal
LAST = MEALS["breakfast"] + SAMPLES[-1]
CLOSED_LOOP_FROM = 840

# On the population scale: log tmax, log mcr, a, b.
INTERCEPT = np.array([np.log(55), np.log(0.025), -0.03, 40])
SD_SUBJECT = np.array([0.15, 0.20, 0.02, 10])
SD_VISIT = np.array([0.15, 0.20, 0.03, 10])
SD_RESIDUAL = np.array([0.10, 0.10, 0.05, 8])


def covariate_effects(profile):
    """Absorption slows with gestation, and is faster after years of diabetes and after breakfast in study 2."""
    exercise = profile["study"] == 2 and profile["meal"] == "breakfast"
    tmax = 0.017 * (profile["gestation"] - 22) - 0.011 * (profile["diabetes_years"] - 18) - 0.33 * exercise
    a = 0.012 * (profile["peak_bolus_rate"] - 9.3) + 0.09 * exercise
    return np.array([tmax, 0, a, 0])


def basal_infusion(closed_loop, daily_dose, rng):
    """Rows of (time, amt, dur). The rate changes a few times a day or, under closed loop, every 15 minutes."""
    changes = 30 * rng.choice(np.arange(1, LAST // 30), 7, replace=False)
    if closed_loop:
        changes = np.r_[changes[changes < CLOSED_LOOP_FROM], np.arange(CLOSED_LOOP_FROM, LAST, 15)]
    times = np.r_[0, np.sort(changes)]
    spread = np.where(closed_loop & (times >= CLOSED_LOOP_FROM), 0.8, 0.3)
    per_hour = np.maximum(np.round(daily_dose / 80 * rng.lognormal(0, spread) / 0.05) * 0.05, 0.05)
    durations = np.diff(times, append=LAST)
    return np.column_stack([times, np.round(per_hour * durations / 60, 4), durations])


def meal_boluses(time, daily_dose, rng):
    """Rows of (time, amt, dur): the meal's bolus, sometimes extended, and sometimes a correction later on."""
    amount = round(daily_dose / 6.3 * rng.lognormal(0, 0.35), 1)
    boluses = [(time, amount, rng.choice([30, 60]) if rng.random() < 8 / 88 else 1)]
    if rng.random() < 17 / 88:
        boluses.append((time + 10 * rng.integers(7, 19), round(rng.uniform(1, 3), 1), 1))
    return np.array(boluses, dtype=float)


def insulin(times, doses, tmax, mcr, weight):
    """Plasma insulin from the pump, in pmol/l. Each dose is one step up in the rate, and one step down."""
    start, amount, duration = doses.T
    u = np.maximum(times[:, None] - np.stack([start, start + duration])[:, None], 0) / tmax
    remaining = (1 + u) * np.exp(-u)
    return 6000 / (weight * mcr) * (remaining[1] - remaining[0]) @ (amount / duration)


def simulate_visit(visit, z_visit, effects, misfit_meals, rng):
    """The visit's doses, and for each meal its covariates, true parameters, sample times and concentrations."""
    boluses = {meal: meal_boluses(time, visit["daily_dose"], rng) for meal, time in MEALS.items()}
    doses = np.concatenate([basal_infusion(visit["closed_loop"], visit["daily_dose"], rng), *boluses.values()])
    profiles = []
    for meal, own in boluses.items():
        time, amount, duration = own[0]
        profile = visit | {
            "meal": meal,
            "t_end": time + SAMPLES[-1],
            "peak_bolus_rate": amount,  # units delivered within an hour
            "long_bolus": int(duration > 1),
            "multiple_boluses": int(len(own) > 1),
        }
        z = z_visit + effects * covariate_effects(profile) + rng.normal(0, SD_RESIDUAL)
        (tmax, mcr), (a, b), kappa, cv = np.exp(z[:2]), z[2:], rng.uniform(3, 10), rng.uniform(0.04, 0.09)
        given = np.vstack([doses, (time + 150, 2 * amount, 1)]) if meal in misfit_meals else doses
        mean = insulin(time + SAMPLES, given, tmax, mcr, visit["weight"]) + a * (SAMPLES - SAMPLES[-1]) + b
        truth = {"tmax": tmax, "mcr": mcr, "a": a, "b": b, "kappa": kappa, "lambda": cv}
        truth["misfit"] = int(meal in misfit_meals)
        profiles.append((profile, truth, time + SAMPLES, rng.normal(mean, np.hypot(kappa, cv * mean)).round(1)))
    return doses[np.argsort(doses[:, 0], kind="stable")], profiles


def subject_visits(subject, study, rng):
    """The covariates that hold for a whole visit, for each of a subject's two."""
    bmi, height, dose_per_kg = rng.normal(27, 3.3), rng.normal(1.64, 0.06), rng.lognormal(np.log(0.65), 0.25)
    person = {
        "study": study,
        "age": round(rng.normal(32, 4.5)),
        "bmi": round(bmi, 1),
        "hba1c": round(rng.normal(7.1, 1.0), 1),
        "kings": int(rng.random() < 5 / 22),
    }
    person["diabetes_years"] = round(np.clip(rng.normal(18, 8.6), 1, person["age"] - 2))
    weeks = rng.uniform([12, 28], [16, 32]) if study == 1 else rng.uniform(14, 27) + np.array([0, rng.uniform(2, 6)])
    closed_loop = rng.permutation(2) * (study == 2)  # study 2 is a crossover
    weights = bmi * height**2 + 0.4 * (weeks - 12)
    return [
        {"subject": subject, "visit": index + 1}
        | person
        | {
            "weight": round(weights[index], 1),
            "gestation": round(weeks[index], 1),
            "daily_dose": round(dose_per_kg * weights[index] * (1 + 0.015 * (weeks[index] - 18))),
            "closed_loop": closed_loop[index],
        }
        for index in range(2)
    ]


def simulate(n_subjects=22, seed=1, misfits=0, noise_covariates=0, effects=1.0):
    """The observations, doses, covariates and true parameters of four profiles a subject.

    A misfit profile had a large bolus that nobody recorded. Noise covariates, `noise1` onwards, affect nothing.
    `effects` multiplies every covariate's effect.
    """
    rng, extras = np.random.default_rng(seed).spawn(2)
    spoilt = set(extras.choice(4 * n_subjects, misfits, replace=False))
    keys, visits, doses, profiles = ["subject", "visit", "meal"], [], [], []
    for subject in range(1, n_subjects + 1):
        z_subject = rng.normal(INTERCEPT, SD_SUBJECT)
        for visit in subject_visits(subject, 1 if subject <= n_subjects * 10 / 22 else 2, rng):
            misfit_meals = [meal for index, meal in enumerate(MEALS, len(profiles)) if index in spoilt]
            given, meals = simulate_visit(visit, rng.normal(z_subject, SD_VISIT), effects, misfit_meals, rng)
            visits += [(subject, visit["visit"])] * len(given)
            doses.append(given)
            profiles += meals
    described, truth, times, values = zip(*profiles, strict=True)
    covariates = pd.DataFrame(described)
    units = covariates[keys]
    noise = pd.DataFrame(extras.normal(size=(len(units), noise_covariates)).round(3))
    return {
        "observations": units.loc[units.index.repeat(SAMPLES.size)]
        .assign(time=np.concatenate(times), dv=np.concatenate(values))
        .reset_index(drop=True),
        "doses": pd.DataFrame(visits, columns=keys[:2]).join(
            pd.DataFrame(np.concatenate(doses), columns=["time", "amt", "dur"])
        ),
        "covariates": units.join(covariates.drop(columns=keys)).join(noise.rename(columns=lambda n: f"noise{n + 1}")),
        "truth": units.join(pd.DataFrame(truth)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=22)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--misfits", type=int, default=4)
    parser.add_argument("--noise-covariates", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for name, table in simulate(given.subjects, given.seed, given.misfits, given.noise_covariates).items():
        table.to_csv(given.out / f"{name}.csv", index=False, float_format="%.6g")
