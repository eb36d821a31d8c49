"""Short study files, as a new user writes them, on simulated data that once gave wrong answers."""

import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from line_studies import remarks
from quadrature import assert_agrees, moments
from scipy import integrate, stats
from scipy.special import logsumexp, softmax

import hierx

HERE = Path(__file__).parent


def table_of(name):
    return pd.read_csv(HERE / name / "data.csv", na_values=".")


def run(name, table=None, **changes):
    settings = tomllib.loads((HERE / name / "study.toml").read_text()) | changes
    if table is not None:
        settings["data"]["events" if "events" in settings["data"] else "observations"] = table
    settings["sampling"] = settings.get("sampling", {}) | {"workers": 1}
    results = hierx.run(hierx.build_study(settings, HERE / name))
    assert results.status == 0, results.findings
    return results


fitted = cache(run)


def interval(results, parameter, term="typical"):
    row = results.parameters.set_index(["parameter", "term"]).loc[parameter, term]
    return row["q2.5"], row["q50"], row["q97.5"]


def holds(results, parameter, truth, term="typical"):
    low, _, high = interval(results, parameter, term)
    return low < truth < high


def says(results, *words):
    return any(all(word in text for word in words) for text in remarks(results))


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_trial_that_says_nothing_changes_nothing(seed):
    without = run("uninformative_trial", table_of("uninformative_trial")[:-1]).inclusion
    found = run("uninformative_trial", seed=seed).inclusion
    np.testing.assert_array_less(
        np.abs(found.probability - without.probability), 4 * np.hypot(found.mcse, without.mcse)
    )


def test_large_estimates():
    assert interval(fitted("large_estimates"), "effect")[1] == pytest.approx(2.09e9, rel=0.01)


def test_a_covariate_in_small_units():
    row = fitted("small_covariate").population.set_index("term").loc["CREAT"]
    assert row["mean"] == pytest.approx(-14_000, rel=0.06)
    assert row["q97.5"] < 0


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        ({"kind": "half_cauchy", "scale": 1}, stats.halfcauchy.pdf),
        ({"kind": "log_normal", "median": 1, "sd": 2}, stats.lognorm(2).pdf),
    ],
)
def test_a_heavy_tailed_prior(prior, density):
    mass, first, second = (
        integrate.quad(lambda x, k=power: x**k * density(x) * stats.norm.pdf(5, x, 3), 0, 40, points=[0.01, 1])[0]
        for power in range(3)
    )
    results = run("heavy_prior", model={"kind": "normal_estimate", "priors": {"effect": prior}})
    pool, sd = results.pools.iloc[0], np.sqrt(second / mass - (first / mass) ** 2)
    assert abs(results.units["mean"][0] - first / mass) < 4 * sd / np.sqrt(pool.effective_draws)
    assert abs(pool.log_evidence - np.log(mass)) < 4 * pool.log_evidence_error + 0.01


def test_error_models_rank_alike_in_any_unit():
    table = table_of("error_ranking")
    first, second = (
        run("error_ranking", each).ranking.set_index("population") for each in (table, table.assign(DV=1000 * table.DV))
    )
    gaps = [each.elpd - each.elpd["log_normal"] for each in (first, second)]
    assert (gaps[0] - gaps[1]).abs().max() < 4 * 2 * first.mcse.max()
    assert abs(gaps[0]["proportional"]) < 1.5


def test_two_samples_each():
    results = fitted("two_samples")
    for parameter, cv in {"cl": 0.24, "v": 0.16, "ka": 0.37}.items():
        assert holds(results, parameter, np.sqrt(np.log1p(cv**2)), "sd_residual")


@pytest.mark.parametrize("vague", [False, True])
def test_a_likelihood_that_levels_off_matches_quadrature(vague):
    stated = {"ka": {"intercept": {"kind": "normal", "sd": 100}}} if vague else {}
    results = run("flat_absorption", hyperpriors=stated)
    priors, samples = tomllib.loads(results.priors)["hyperpriors"]["ka"], table_of("flat_absorption").dropna()
    z, rate = np.linspace(-2, 9, 1100), 2.8 / 32
    times = samples.TIME.to_numpy()[:, None]
    curves = 10 / (1 - rate * np.exp(-z)) * (np.exp(-rate * times) - np.exp(-np.exp(z) * times))
    log_likelihood = pd.DataFrame(stats.norm.logpdf(samples[["DV"]], curves, 0.9)).groupby(samples.ID.to_numpy()).sum()
    likelihood = softmax(log_likelihood.to_numpy(), axis=1)
    means, sds = np.append(np.arange(-1, 6, 0.02), np.arange(6, 500, 0.5)), (np.arange(60) + 0.5) / 15
    edges = np.concatenate([[-np.inf], (z[1:] + z[:-1]) / 2, [np.inf]])
    log_joint = np.array(
        [np.log(likelihood @ np.diff(stats.norm.cdf(edges[:, None], means, sd), axis=0) + 1e-300).sum(0) for sd in sds]
    )
    log_joint += stats.norm.logpdf(means, priors["intercept"]["mean"], priors["intercept"]["sd"])
    log_joint += np.log(np.gradient(means)) + stats.halfnorm.logpdf(sds, scale=priors["sd"]["scale"])[:, None]
    weight = np.exp(log_joint - logsumexp(log_joint))
    exact = {"intercept": moments(weight, means), "sd_residual": moments(weight, sds[:, None])}
    assert_agrees(results, exact, parameter="ka")


@pytest.mark.parametrize(
    ("name", "parameter", "low", "high"), [("no_early_samples", "ka", 0.5, 100), ("no_lag", "tlag", 1e-3, 0.1)]
)
def test_where_the_data_are_silent_the_answer_is_plausible_and_says_so(name, parameter, low, high):
    lower, _, upper = interval(fitted(name), parameter)
    assert low < lower < upper < high
    assert says(fitted(name), f"say little about {parameter}")


def test_a_singular_curvature():
    assert interval(fitted("singular_curvature"), "cl")[1] == pytest.approx(3.2, abs=0.1)


def test_a_spare_compartment():
    assert holds(fitted("spare_compartment"), "cl", 3)
    assert says(fitted("spare_compartment"), "say little about q", "v2")


def test_a_missing_compartment():
    assert says(fitted("missing_compartment"), "pattern across units")
    assert not says(fitted("small_covariate"), "pattern across units")


def test_slow_release_beside_an_intravenous_dose():
    for parameter, truth in {"cl": 10, "v": 20, "ka": 0.1}.items():
        assert interval(fitted("slow_release"), parameter)[1] == pytest.approx(truth, rel=0.1)
        assert interval(fitted("slow_release"), parameter, "sd_residual")[1] > 0.1


def test_two_sites():
    low, _, high = interval(fitted("two_sites"), "cl")
    assert 0.5 < low < 3 < high < 15
    assert says(fitted("two_sites"), "2 groups of site say little")


def test_noisy_glucose_has_its_cv_estimated_and_its_outlier_named():
    assert holds(fitted("noisy_glucose"), "lambda", 0.07, "shared")
    assert says(fitted("noisy_glucose"), "unit 25", "moves the SD")


def test_a_unit_on_a_ridge_does_not_hold_back_a_cohort_with_errors_of_its_own():
    model = {"kind": "minimal_model", "error": {"kind": "proportional", "shared": False}}
    assert holds(run("noisy_glucose", model=model, sampling={"max_sweeps": 10_000}), "si", 5e-4)


@pytest.mark.parametrize("name", ["small_covariate", "uninformative_trial", "two_sites"])
def test_the_priors_in_force_can_be_pasted_into_the_study(name):
    first, settings = fitted(name), tomllib.loads((HERE / name / "study.toml").read_text())
    stated = tomllib.loads(first.priors)
    again = run(name, model=settings["model"] | stated["model"], hyperpriors=stated["hyperpriors"])
    assert again.priors == first.priors
    gaps = (again.population["mean"] - first.population["mean"]) / first.population.mcse_mean
    assert gaps.abs().max() < 4 * np.sqrt(2)
