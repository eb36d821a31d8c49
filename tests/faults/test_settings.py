"""A setting is applied or refused, and what it means does not hang on the others."""

import numpy as np
import pandas as pd
import pytest
import tomli_w
from small_studies import SHARED_ERROR, estimates, flat, nested, repeated, run

import hierx
from hierx.core.stage2 import sensitivity

HALF = {"kind": "half_normal", "scale": 1}
TIMES = np.array([0.5, 1, 2, 4, 8, 12, 24])


def boluses(weights, seed=1):
    """Clearance is 3 l/h at 70 kg."""
    rng, rows = np.random.default_rng(seed), []
    for person, weight in enumerate(weights):
        cl, v = rng.lognormal(np.log([3 * (weight / 70) ** 0.75, 30]), 0.1)
        rows.append((person, 0, 100, np.nan, weight))
        rows += [(person, time, 0, rng.lognormal(np.log(100 / v) - cl / v * time, 0.1), weight) for time in TIMES]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", "WT"])


def drug_study(table, population, **more):
    settings = {"data": {"unit": ["ID"], "events": table}, "model": "one_compartment", "sampling": {"workers": 1}}
    return settings | {"populations": {"main": population}} | more


def test_a_method_keeps_the_settings_that_it_does_not_restate():
    model = {"kind": "minimal_model", "insulin_unit": "pmol/l", "error": {"kind": "known_cv", "cv": 0.05}}
    methods = {"two_pools": {"model": "minimal_model_two_compartment"}}
    study = hierx.build_study({"data": {"unit": [], "observations": "a.csv"}, "model": model, "methods": methods})
    other = study.analyses()["two_pools"][0]
    assert (other.kind, other.insulin_unit, other.error.cv) == ("minimal_model_two_compartment", "pmol/l", 0.05)


def test_children_are_simulated_about_the_adults_centre():
    population = {"include": {"cl": [{"column": "WT", "log": True, "coefficient": 0.75}]}}
    adults = hierx.run(drug_study(boluses(np.linspace(55, 95, 16)), population))
    (made,) = hierx.simulate(drug_study(boluses(np.linspace(19, 21, 40)), population), posterior=adults)
    clearances = made.unit_truth.query("parameter == 'cl'").value
    assert clearances.median() == pytest.approx(3 * (20 / 70) ** 0.75, rel=0.15)


def test_folds_depend_on_leave_out_alone():
    populations = {"flat": {}, "visits": nested("subject", "visit")}
    results = run(estimates(), populations=populations, cross_validation={"leave_out": "visit", "score_error": 1})
    assert results.ranking.folds.tolist() == [2, 2]


def test_two_parameters_that_are_each_correlated_are_correlated_with_each_other():
    population = {"parameters": {name: {"structure": "correlated"} for name in ("cl", "v")}}
    assert "corr_cl" in hierx.run(drug_study(boluses([70] * 8), population)).population.term.tolist()


def test_a_hyperprior_on_a_shared_error_is_refused_and_all_leaves_it_alone():
    with pytest.raises(hierx.InputError, match=r"model\.priors\.kappa"):
        run(repeated(), model=SHARED_ERROR, hyperpriors={"kappa": {"intercept": {"kind": "normal", "sd": 1}}})
    tight = {"intercept": {"kind": "normal", "mean": 1, "sd": 0.01}}
    one, other = (run(repeated(), model=SHARED_ERROR, hyperpriors={key: tight}).population for key in ("all", "effect"))
    pd.testing.assert_frame_equal(one, other)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"kind": "one_compartment", "fixed": {"v": 30}, "priors": {"v": HALF}}}, "fixed"),
        ({"populations": {"main": {"parameters": {"cl": {"structure": "correlated"}}}}}, "no other parameter"),
        ({"hyperpriors": {"cl": {"coefficients": {"WT": {"kind": "normal", "sd": 1}}}}}, "estimates no 'WT'"),
        (
            {
                "model": {"kind": "one_compartment", "error": {"kind": "combined", "shared": False}},
                "methods": {"logs": {"model": {"kind": "one_compartment", "error": "log_normal"}}},
                "populations": {"main": {}, "other": {"method": "logs"}},
                "cross_validation": {},
            },
            "would hang on that parameter's prior",
        ),
    ],
)
def test_a_setting_that_would_do_nothing_or_mislead_is_refused(changes, message):
    with pytest.raises(hierx.InputError, match=message):
        hierx.run(drug_study(boluses([70] * 4), {}) | changes)


@pytest.mark.parametrize("fails", [False, True])
def test_an_unsound_sensitivity_refit_is_a_problem(monkeypatch, fails):
    fit_population = sensitivity.fit_population

    def refit(cohort, design, settings):
        if fails:
            raise hierx.FitError("it broke.")
        return fit_population(cohort, design, type(settings)(**vars(settings) | {"max_sweeps": 100}))

    monkeypatch.setattr(sensitivity, "LEAST_EFFECTIVE", np.inf)
    monkeypatch.setattr(sensitivity, "fit_population", refit)
    results = run(estimates(), {"select": ["all"]}, covariates={"all": {"columns": ["age"]}})
    assert results.status == 3
    assert any("sensitivity.csv" in each.text for each in results.findings if each.level == "problem")


def test_a_level_that_one_fold_holds_is_named():
    table = flat(np.linspace(0, 1, 9), 0.2, site=list("aaaabbbbc"))
    results = run(table, {"include": {"effect": ["site"]}}, cross_validation={})
    assert any("every unit with site=c" in each.text for each in results.findings)


def test_a_true_sd_of_zero_does_not_count_against_coverage(tmp_path):
    flat(np.zeros(10), 0.3).to_csv(tmp_path / "trials.csv", index=False)
    study = {"data": {"unit": ["subject"], "observations": "trials.csv"}, "model": "normal_estimate"}
    study |= {"populations": {"main": {}}, "sampling": {"target_ess": 100, "pool_ess": 400}}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study))
    scenarios = {"none": {"values": {"effect": {"intercept": 0.5, "sd_residual": 0}}}}
    comparison = hierx.compare({"study": tmp_path / "study.toml", "scenarios": scenarios}, workers=1, replicates=12)
    by_term = comparison.accuracy.set_index("term").coverage
    assert by_term["intercept"] > 0.8
    assert comparison.overall.coverage[0] == by_term["intercept"]


def test_a_relative_bioavailability_varies_about_one():
    table = boluses([70] * 20)
    table["DV"] *= np.random.default_rng(2).lognormal(0, 0.4, 20)[table.ID]
    model = {"kind": "one_compartment", "bioavailability": "relative"}
    results = hierx.run(drug_study(table, {}, model=model))
    found = results.parameters.set_index(["parameter", "term"]).loc["bioavailability"]
    assert results.status == 0
    assert found.loc["typical", ["q2.5", "q97.5"]].tolist() == pytest.approx([1, 1], abs=1e-4)
    assert found["q2.5"]["sd_residual"] < 0.4 < found["q97.5"]["sd_residual"]
    assert results.individuals.bioavailability.max() > 1.3
