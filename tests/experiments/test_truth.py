"""The simulated truth has the distribution that the model states."""

import numpy as np
import pytest
from scipy import integrate, stats

import hierx
from hierx.experiments.settings import Scenario
from hierx.experiments.simulator import Simulator

VALUES = {"intercept": 1.0, "sd_subject": 0.5, "sd_residual": 0.2}


def draws(settings, count, **scenario):
    simulator = Simulator.of(hierx.build_study(settings), Scenario(**scenario))
    return [simulator.draw(1, number) for number in range(count)]


def follows(sample, distribution):
    return stats.kstest(np.ravel(sample), distribution).pvalue > 1e-4


def two_parameters(settings, structure):
    table = settings["data"]["observations"]
    table[["control_events", "control_total", "treated_events", "treated_total"]] = 0, 50, 0, 50
    settings["model"] = {"kind": "two_arm_binomial"}
    settings["populations"] = {"main": {"structure": structure, "parameters": {"baseline": {}}}}


def test_stated_values_give_their_means_and_covariances(settings):
    table = settings["data"]["observations"]
    made = draws(settings, 400, values={"effect": VALUES | {"age": 0.05, "arm=z": -1}})
    z = np.array([each.z[0] for each in made])
    mean = 1 + 0.05 * (table["age"] - table["age"].mean()) - (table["arm"] == "z")
    covariance = 0.25 * np.kron(np.eye(6), np.ones((2, 2))) + 0.04 * np.eye(12)
    assert follows(np.linalg.solve(np.linalg.cholesky(covariance), (z - mean.to_numpy()).T), stats.norm.cdf)
    estimates = np.array([[unit.columns["estimate"][0] for unit in each.units] for each in made])
    assert follows((estimates - z) / 0.2, stats.norm.cdf)
    assert made[0].terms["effect", "arm=y"] == 0


def test_included_covariates_keep_their_reference_and_fixed_coefficient(settings):
    include = [{"column": "age", "log": True, "reference": 40, "coefficient": 0.75}, {"column": "se2", "reference": 1}]
    table = settings["data"]["observations"]
    table["se2"] = np.arange(12.0)
    settings["hyperpriors"]["all"]["coefficient"] = {"kind": "normal", "mean": 3, "sd": 1}
    settings["populations"] = {"main": {"include": {"effect": include}}}
    (made,) = draws(settings, 1, values={"effect": {"typical": 2, "sd_residual": 0, "se2": 0.1}})
    assert made.z[0] == pytest.approx(2 + 0.75 * np.log(table["age"] / 40) + 0.1 * (table["se2"] - 1))


def test_student_t_residuals(settings):
    settings["populations"] = {"main": {"structure": {"kind": "student_t", "df": 2}}}
    z = [each.z for each in draws(settings, 200, values={"effect": {"intercept": 0, "sd_residual": 2}})]
    assert follows(z, stats.t(2, scale=2).cdf)
    assert not follows(z, stats.norm(scale=2).cdf)


def test_a_correlation_may_be_named_either_way_round(settings):
    two_parameters(settings, {"kind": "correlated"})
    own = {"intercept": 0, "sd_residual": 1}
    with pytest.raises(hierx.InputError, match=r"nothing is given for baseline\.corr_effect"):
        draws(settings, 1, values={"effect": own, "baseline": own})
    made = draws(settings, 100, values={"effect": own | {"corr_baseline": -0.7}, "baseline": own})
    effect, baseline = np.hstack([each.z for each in made])
    assert follows((baseline + 0.7 * effect) / np.sqrt(1 - 0.49), stats.norm.cdf)
    assert [label for label in made[0].terms if "corr" in label[1]] == [("baseline", "corr_effect")]


def test_nuisance_parameters_take_a_number_or_a_prior(settings):
    two_parameters(settings, {"kind": "nested"})
    del settings["populations"]["main"]["parameters"]
    effect = {"intercept": 0, "sd_residual": 1}
    assert (draws(settings, 1, values={"effect": effect, "baseline": -1})[0].z[1] == -1).all()
    made = draws(settings, 40, values={"effect": effect, "baseline": {"kind": "uniform", "low": -2, "high": 0}})
    assert follows([each.z[1] for each in made], stats.uniform(-2, 2).cdf)
    with pytest.raises(hierx.InputError, match="nothing is given for baseline"):
        draws(settings, 1, values={"effect": effect})


def test_the_prior_gives_its_subsets_and_coefficients(settings):
    settings["covariates"] = {
        "cells": {"columns": ["arm"], "prior": "interaction_cells"},
        "people": {"columns": ["age"], "prior": {"kind": "beta_binomial", "a": 3, "b": 1}},
    }
    settings["populations"]["main"]["select"] = ["cells", "people"]
    terms = [each.terms for each in draws(settings, 600, prior=True)]
    sizes = np.bincount([sum(each["effect", f"arm={arm}"] != 0 for arm in "xyz") for each in terms])
    assert stats.chisquare(sizes, 600 * np.array([1, 3, 1]) / 5).pvalue > 1e-4
    slopes = np.array([each["effect", "age"] for each in terms])
    assert stats.binomtest(np.count_nonzero(slopes), 600, 0.75).pvalue > 1e-4
    sd = 2 / (1.96 * 3.92) / settings["data"]["observations"]["age"].std()
    assert follows(slopes[slopes != 0], stats.norm(scale=sd).cdf)
    assert follows([each["effect", "sd_subject"] for each in terms], stats.halfnorm(scale=0.5).cdf)


def test_under_the_prior_one_impossible_unit_rejects_the_whole_draw(settings):
    settings["model"]["priors"] = {"effect": {"kind": "uniform", "low": 0, "high": 100}}
    settings["populations"] = {"main": {}}
    made = draws(settings, 300, prior=True, values={"effect": {"sd_residual": 0.5}})
    grid = np.linspace(-2, 6, 2000)
    mass = integrate.cumulative_trapezoid(stats.norm.pdf(grid) * stats.norm.cdf(grid / 0.5) ** 12, grid, initial=0)
    assert follows([each.terms["effect", "intercept"] for each in made], lambda x: np.interp(x, grid, mass / mass[-1]))
    assert sum(each.rejected_populations for each in made) > 300


def test_under_stated_values_only_that_unit_is_drawn_again(settings):
    settings["model"]["priors"] = {"effect": {"kind": "uniform", "low": 0, "high": 100}}
    settings["populations"] = {"main": {}}
    made = draws(settings, 60, values={"effect": {"intercept": 0, "sd_residual": 1}})
    assert follows([each.z for each in made], stats.halfnorm.cdf)
    assert sum(each.redrawn_units for each in made) > 300


def test_the_posterior_gives_joint_draws(settings):
    results = hierx.run(settings)
    fitted = {tuple(row) for row in results.draws("main").fillna(0).to_numpy()}
    made = hierx.simulate(settings, posterior=results, replicates=20)
    truths = {tuple(each.truth["value"]) for each in made}
    assert truths <= fitted
    assert len(truths) > 15
    settings["data"]["exclude"] = [{"subject": "A"}]
    assert len(hierx.simulate(settings, posterior=results)) == 1
    settings["populations"]["main"]["select"] = []
    with pytest.raises(hierx.InputError, match=r"differ in effect\.age"):
        hierx.simulate(settings, posterior=results)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({}, "say where the truth comes from"),
        ({"prior": True, "posterior": "results"}, "both"),
        ({"priors": True}, "priors: this key is not known.*prior"),
        ({"prior": True, "population": "mian"}, "none named 'mian'.*main"),
        ({"values": {"efect": VALUES}}, "no free parameter 'efect'"),
        ({"values": {"effect": 1}}, "give its terms"),
        ({"values": {"effect": {"intercept": 1}}}, r"nothing is given for effect\.sd_subject, effect\.sd_residual"),
        ({"values": {"effect": VALUES | {"aeg": 1}}}, "no term 'aeg'.*age"),
        ({"values": {"effect": VALUES | {"sd_subject": -1}}}, "cannot be negative"),
        ({"values": {"effect": VALUES | {"age": "big"}}}, "finite number"),
        ({"values": {"effect": VALUES | {"typical": 1}}}, "only one"),
        ({"prior": True, "times": [1]}, "times: the model reads estimate, se"),
        ({"prior": True, "doses": [{"time": 0, "amt": 1}]}, "takes no doses"),
        ({"prior": True, "lloq": 1}, "no measured response"),
        ({"prior": True, "copies": 10**7}, "the limit is"),
    ],
)
def test_a_bad_scenario_is_refused(settings, scenario, message):
    with pytest.raises(hierx.InputError, match=message):
        hierx.simulate(settings, scenario)


@pytest.mark.parametrize("setting", ["intercept", "sd", "effect_range"])
def test_the_prior_must_be_stated(settings, setting):
    del settings["hyperpriors"]["all"][setting]
    with pytest.raises(hierx.InputError, match=rf"hyperpriors\.effect\.{setting} at its default"):
        hierx.simulate(settings, prior=True)


def test_a_truth_outside_the_priors_is_refused(settings):
    settings["model"]["priors"] = {"effect": {"kind": "uniform", "low": 50, "high": 100}}
    with pytest.raises(hierx.InputError, match=r"effect was .* outside its stage-1 prior"):
        hierx.simulate(settings, values={"effect": VALUES})
