"""Covariates that change within a unit, and occasions on one clock, against exact answers."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from quadrature import HYPERPRIORS, assert_agrees, linear, moments
from scipy import stats
from scipy.special import softmax
from small_studies import Level

import hierx

RNG = np.random.default_rng(4)
VISITS = pd.DataFrame({"subject": np.repeat(range(10), 4), "time": np.tile(range(4), 10)})
VISITS["x"], VISITS["period"] = RNG.normal(3, 1, 40).round(2), np.tile(list("aabb"), 10)
VISITS["dv"] = RNG.normal(1, 0.6, 10).repeat(4) + 0.15 * (VISITS.x - 3) + RNG.normal(0, 0.4, 40)


def level_study(population, table=VISITS, rule="carry_forward", **more):
    return {
        "data": {"unit": ["subject"], "observations": table, "within_unit": rule},
        "model": Level(error="additive", fixed={"kappa": 0.4}),
        "hyperpriors": {"all": HYPERPRIORS | {"coefficient": {"kind": "normal", "sd": 0.5}, "effect_range": 2.0}},
        "populations": {"main": population},
        "sampling": {"workers": 1},
    } | more


def exact(columns, kept=slice(None)):
    table, columns = VISITS[kept], {name: (np.asarray(x, float)[kept], sd) for name, (x, sd) in columns.items()}
    return linear(table.dv.to_numpy(), np.full(len(table), 0.4), {"sd_residual": table.subject}, columns, size=80)


@pytest.mark.parametrize("rule", ["carry_forward", "carry_back"])
def test_included_covariates_that_change_and_their_scores(rule):
    columns = {"x": (VISITS.x - 3, 0.5), "period=b": (VISITS.period == "b", 0.5)}
    population = {"include": {"effect": [{"column": "x", "reference": 3}, "period"]}}
    results = hierx.run(level_study(population, rule=rule, cross_validation={}))
    assert_agrees(results, exact(columns).terms)
    scores = [exact(columns).log_evidence - exact(columns, VISITS.subject != each).log_evidence for each in range(10)]
    np.testing.assert_array_less(np.abs(results.scores.log_predictive - scores), 4 * results.scores.mcse + 0.005)


def test_a_fixed_coefficient_of_a_covariate_that_changes():
    shifted = VISITS.assign(dv=VISITS.dv + 2 * (VISITS.x - 3))
    population = {"include": {"effect": [{"column": "x", "reference": 3, "coefficient": 2}]}}
    assert_agrees(hierx.run(level_study(population, shifted)), exact({}).terms)


def test_selection_among_covariates_that_change_matches_enumeration():
    columns = {"x": ((VISITS.x - VISITS.x.mean()) / VISITS.x.std(), 2 / 1.96 / 3.92)}
    columns["period=b"] = VISITS.period == "b", 2 / 1.96
    subsets = np.array(list(product([False, True], repeat=2)))
    fits = [exact({name: columns[name] for name, on in zip(columns, row, strict=True) if on}) for row in subsets]
    weight = softmax([fit.log_evidence for fit in fits])
    results = hierx.run(level_study({"select": ["all"]}, covariates={"all": {"columns": ["x", "period"]}}))
    mean, sd = np.array([fit.terms["x"] for fit in fits[2:]]).T / VISITS.x.std()
    assert_agrees(results, {"x": moments(weight[2:] / weight[2:].sum(), mean, sd**2)})
    np.testing.assert_array_less(np.abs(results.inclusion.probability - weight @ subsets), 4 * results.inclusion.mcse)


@pytest.mark.parametrize(
    ("population", "more", "message"),
    [
        ({"structure": {"kind": "nested", "levels": ["period"]}}, {}, "cannot group them"),
        ({"include": {"effect": ["x"]}, "update": "pooled"}, {}, "cannot follow that"),
        ({"select": ["g"]}, {"covariates": {"g": {"columns": ["x", "period"], "prior": "beta_binomial"}}}, "its own"),
    ],
)
def test_what_cannot_follow_a_change_is_refused(population, more, message):
    with pytest.raises(hierx.InputError, match=message):
        hierx.run(level_study(population, **more))


def dosed_study(table, unit, population, **data):
    model = {"kind": "one_compartment", "error": "log_normal", "fixed": {"v": 10, "sigma": 0.1}}
    settings = {"data": {"unit": unit, "events": table, **data}, "model": model, "populations": {"main": population}}
    return settings | {"hyperpriors": {"all": HYPERPRIORS}, "sampling": {"workers": 1}}


@pytest.mark.parametrize(("rule", "lost"), [("carry_forward", [1 * 2, 1 * 4 + 3 * 2]), ("carry_back", [2, 2 + 3 * 4])])
def test_each_rule_holds_a_value_over_its_own_stretch(rule, lost):
    rows = [(0, 1, 100, np.nan, 1), (2, 0, 0, 8, 1), (4, 2, 0, np.nan, 3), (6, 0, 0, 3, 3)]
    one = pd.DataFrame(rows, columns=["TIME", "EVID", "AMT", "DV", "CRCL"])
    include = {"cl": [{"column": "CRCL", "log": True, "reference": 1, "coefficient": 1}]}
    study = dosed_study(pd.concat([one.assign(ID=1), one.assign(ID=2)]), ["ID"], {"include": include}, within_unit=rule)
    study["hyperpriors"] = {"cl": {"intercept": {"kind": "normal", "sd": 1e-6}}}
    typical = hierx.run(study).predictions.query("analysis == 'main'").population_predicted
    np.testing.assert_allclose(typical[:2], 10 * np.exp(-np.array(lost) / 10), rtol=1e-4)


def occasions(gap, n_people=7):
    """Two doses, each with two samples. The first occasion's clearance applies until the second dose."""
    rng, rows = np.random.default_rng(1), []
    for person in range(n_people):
        first, second = rng.lognormal(0, 0.5, 2) / 10
        levels = (
            10 * np.exp(-first * np.array([2, 5])),
            10 * (1 + np.exp(-first * gap)) * np.exp(-second * np.array([2, 5])),
        )
        for occasion, own in enumerate(levels):
            rows.append((person, occasion, occasion * gap, 100, np.nan))
            rows += [
                (person, occasion, occasion * gap + t, 0, rng.lognormal(np.log(y), 0.1))
                for t, y in zip((2, 5), own, strict=True)
            ]
    return pd.DataFrame(rows, columns=["ID", "OCC", "TIME", "AMT", "DV"])


def exact_occasions(table, gap):
    """Each person's log evidence on a grid of the intercept and SD, and that grid's log prior."""
    z, (mean, sd) = np.linspace(-3.5, 2.5, 300), np.meshgrid(np.linspace(-1.5, 1.2, 50), np.linspace(0.03, 1.6, 60))
    rate, kernel = np.exp(z) / 10, stats.norm.pdf(z[:, None], mean.ravel(), sd.ravel()) * (z[1] - z[0])
    by_person = []
    for y in np.log(table.DV.dropna().to_numpy().reshape(-1, 4) / 10):
        first, second = rate[:, None], rate[None]
        curves = -2 * first, -5 * first, *(np.log1p(np.exp(-first * gap)) - time * second for time in (2, 5))
        likelihood = np.exp(
            sum(stats.norm.logpdf(each, curve, 0.1) - each - np.log(10) for each, curve in zip(y, curves, strict=True))
        )
        by_person.append(np.log((kernel * (likelihood @ kernel)).sum(axis=0) + 1e-300))
    return np.array(by_person), stats.norm.logpdf(mean, 0, 2).ravel() - sd.ravel() ** 2 / 2, mean.ravel(), sd.ravel()


def test_amounts_carry_over_between_occasions_and_folds_are_whole_people():
    study = dosed_study(table := occasions(6), ["ID", "OCC"], {}) | {"cross_validation": {"leave_out": "ID"}}
    by_person, log_prior, mean, sd = exact_occasions(table, 6)
    results, log_joint = hierx.run(study), log_prior + by_person.sum(axis=0)
    weight = softmax(log_joint)
    assert_agrees(results, {"intercept": moments(weight, mean), "sd_residual": moments(weight, sd)}, parameter="cl")
    scores = np.logaddexp.reduce(log_joint) - np.logaddexp.reduce(log_joint - by_person, axis=1)
    np.testing.assert_array_less(np.abs(results.scores.log_predictive - scores), 4 * results.scores.mcse + 0.01)
    by_unit = hierx.run(study | {"cross_validation": {}})
    assert by_unit.status == 3
    assert any("Set `leave_out`" in finding.text for finding in by_unit.findings)


@pytest.mark.parametrize(("gap", "status"), [(6, 3), (1000, 0)])
def test_stored_draws_serve_only_occasions_that_are_washed_out(gap, status):
    study = dosed_study(occasions(gap), ["ID", "OCC"], {"update": "pooled"})
    assert hierx.run(study).status == status


def test_washed_out_occasions_can_be_left_out_singly():
    results = hierx.run(dosed_study(occasions(1000), ["ID", "OCC"], {}) | {"cross_validation": {}})
    assert (results.status, len(results.scores)) == (0, 14)


def test_simulated_amounts_carry_over():
    study = dosed_study(occasions(6), ["ID", "OCC"], {})
    study["model"]["fixed"]["sigma"] = 1e-9
    (made,) = hierx.simulate(study, values={"cl": {"typical": 1, "sd_residual": 0.5}})
    y = made.events.rename(columns=str.lower).dv.dropna().to_numpy(float).reshape(-1, 4)
    first, second = np.log(y[:, 0] / y[:, 1]) / 3, np.log(y[:, 2] / y[:, 3]) / 3
    np.testing.assert_allclose(y[:, 2], 10 * (1 + np.exp(-6 * first)) * np.exp(-2 * second), rtol=1e-4)
