"""Stage 2 against exact answers."""

from collections import ChainMap
from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
from quadrature import INTERCEPT_SD, SD_SCALE, assert_agrees, errors, linear, moments, one_level, sd_grid
from scipy import stats
from scipy.special import expit, softmax
from small_studies import SHARED_ERROR, Counts, Level, estimates, flat, nested, repeated, run

import hierx
from hierx.core.contracts.parameter import Parameter
from hierx.core.stage2 import chains
from hierx.core.stage2.moves import pooled, search

TABLE = estimates()
Y, SE = TABLE.estimate.to_numpy(), TABLE.se.to_numpy()
SUBJECT, VISIT, EACH = TABLE.subject, TABLE.subject * 2 + TABLE.visit, np.arange(len(TABLE))


@pytest.mark.parametrize("update", ["auto", "pooled", "exact", "plain", "normal_approximation"])
def test_a_conjugate_model(update):
    """With the SD pinned at 0.5, the intercept's posterior is normal."""
    hyperpriors = {
        "effect": {
            "intercept": {"kind": "normal", "mean": 2, "sd": 0.3},
            "sd": {"kind": "uniform", "low": 0.4999, "high": 0.5001},
        }
    }
    precision = 1 / (SE**2 + 0.25)
    total = precision.sum() + 1 / 0.09
    results = run(TABLE, sampling={"update": update}, hyperpriors=hyperpriors)
    assert_agrees(results, {"intercept": ((precision @ Y + 2 / 0.09) / total, total**-0.5)})


@pytest.mark.parametrize("update", ["auto", "pooled", "exact"])
def test_unbalanced_nesting(update):
    exact = linear(Y, SE, {"sd_subject": SUBJECT, "sd_visit": VISIT, "sd_residual": EACH}, size=22)
    assert_agrees(run(TABLE, nested("subject", "visit"), sampling={"update": update}), exact.terms)


@pytest.mark.parametrize("update", ["pooled", "exact"])
def test_crossed_levels(update):
    exact = linear(Y, SE, {"sd_subject": SUBJECT, "sd_meal": TABLE.meal, "sd_residual": EACH}, size=22)
    population = {"structure": {"kind": "crossed", "levels": ["subject", "meal"]}, "update": update}
    assert_agrees(run(TABLE, population), exact.terms)


@pytest.mark.parametrize("levels", [["subject"], []])
def test_a_parameter_that_varies_by_subject_only_or_not_at_all(levels):
    exact = linear(Y, SE, {"sd_subject": SUBJECT} if levels else {}, {"fed": (TABLE.fed.to_numpy(float), 0.5)}, size=80)
    results = run(TABLE, {"parameters": {"effect": nested(*levels, residual=False)}, "include": {"effect": ["fed"]}})
    assert_agrees(results, exact.terms)
    spread = results.unit_draws("main").groupby(["subject", "draw", "visit", "meal"]).effect.first().to_frame()
    fed = TABLE.astype({"subject": str, "visit": str, "meal": str}).set_index(["subject", "visit", "meal"]).fed
    assert spread.join(fed).groupby(["subject", "draw", "fed"]).effect.std().max() < 1e-9


@pytest.mark.parametrize(("update", "block"), [("pooled", search.BLOCK), ("exact", search.BLOCK), ("exact", 2)])
@pytest.mark.parametrize("prior", ["uniform_models", {"kind": "beta_binomial", "a": 1, "b": 3}])
def test_selection_matches_enumeration(update, block, prior, monkeypatch):
    monkeypatch.setattr(search, "BLOCK", block)
    table = estimates(seed=4, slope=0.04).assign(
        twin=lambda each: each.age + np.random.default_rng(0).normal(0, 5, len(each))
    )
    y, levels = table.estimate.to_numpy(), {"sd_subject": SUBJECT, "sd_residual": EACH}
    columns = {
        name: (((table[name] - table[name].mean()) / table[name].std()).to_numpy(), 2 / 1.96 / 3.92)
        for name in ("age", "twin")
    }
    columns["fed"] = table.fed.to_numpy(float), 2 / 1.96
    subsets = np.array(list(product([False, True], repeat=3)))
    fits = [
        linear(y, table.se, levels, {name: columns[name] for name, on in zip(columns, row, strict=True) if on})
        for row in subsets
    ]
    sizes = subsets.sum(axis=1)
    chance = (
        np.full(8, 1 / 8)
        if isinstance(prior, str)
        else stats.betabinom(3, 1, 3).pmf(sizes) / np.array([1, 3, 3, 1])[sizes]
    )
    weight = softmax([fit.log_evidence for fit in fits] + np.log(chance))
    terms = {}
    for term in ("intercept", *levels, *columns):
        has = np.array([term in fit.terms for fit in fits])
        mean, sd = np.array([fit.terms[term] for fit in fits if term in fit.terms]).T / (
            table[term].std() if term in ("age", "twin") else 1
        )
        terms[term] = moments(weight[has] / weight[has].sum(), mean, sd**2)

    groups = {"all": {"columns": list(columns), "prior": prior}}
    results = run(table, nested("subject") | {"select": ["all"], "update": update}, covariates=groups)
    assert_agrees(results, terms)
    assert results.inclusion.mcse.max() <= 0.01
    assert (np.abs(results.inclusion.probability - weight @ subsets) < 4 * results.inclusion.mcse).all()
    np.testing.assert_allclose(results.inclusion.prior_probability, chance @ subsets)


@pytest.mark.parametrize("block", [search.BLOCK, 1])
def test_a_factor_is_selected_whole_beside_a_covariate_that_is_always_in(block, monkeypatch):
    monkeypatch.setattr(search, "BLOCK", block)
    table = TABLE.assign(site=np.array(list("abc"))[EACH % 3])
    always = {"age": ((table.age - table.age.mean()).to_numpy(), 0.5)}
    terms = [
        {f"site={site}": ((table.site == site).to_numpy(float), 2 / 1.96) for site in "bc"},
        {"fed": (table.fed.to_numpy(float), 2 / 1.96)},
    ]
    subsets = np.array(list(product([False, True], repeat=2)))
    levels = {"sd_subject": SUBJECT, "sd_residual": EACH}
    fits = [linear(Y, SE, levels, always | dict(ChainMap(*compress(terms, subset)))) for subset in subsets]
    weight = softmax([fit.log_evidence for fit in fits])
    population = nested("subject") | {"select": ["all"], "include": {"effect": ["age"]}, "update": "exact"}
    results = run(table, population, covariates={"all": {"columns": ["site", "fed"]}})
    mean, sd = np.array([fit.terms["age"] for fit in fits]).T
    assert_agrees(results, {"age": moments(weight, mean, sd**2)})
    assert (np.abs(results.inclusion.probability - weight @ subsets) < 4 * results.inclusion.mcse).all()


def test_the_prior_comes_back_when_the_data_say_nothing():
    table = TABLE.assign(se=1e4, cell=np.array(list("abcd"))[EACH % 4])
    groups = {"cells": {"columns": ["cell"], "prior": "interaction_cells"}}
    results = run(table, nested("subject") | {"select": ["cells"]}, covariates=groups)
    sd = stats.halfnorm(scale=SD_SCALE)
    terms = {"intercept": (0, INTERCEPT_SD), "sd_subject": (sd.mean(), sd.std()), "sd_residual": (sd.mean(), sd.std())}
    assert_agrees(results, terms | {"cell=a": (0, 2 / 1.96)})
    expected = (4 * 1 + 6 * 2 + 1 * 3) / 12 / 4
    np.testing.assert_allclose(results.inclusion.prior_probability, expected)
    assert (np.abs(results.inclusion.probability - expected) < 4 * results.inclusion.mcse).all()


COUNTS = pd.DataFrame({"subject": range(12), "count": [2, 9, 4, 1, 14, 6, 3, 22, 5, 0, 8, 3]})
LOG_RATES = np.linspace(-5, np.log(200), 700)
COUNTS_EXACT, _ = one_level(
    LOG_RATES, stats.poisson.logpmf(COUNTS["count"].to_numpy()[:, None], np.exp(LOG_RATES)), np.linspace(-1, 4, 120)
)
STAGE1_PRIORS = [{"kind": "uniform", "low": 0, "high": 200}, {"kind": "log_normal", "median": 10, "sd": 1.2}]


@pytest.mark.parametrize("prior", STAGE1_PRIORS, ids=lambda prior: prior["kind"])
def test_two_stage_1_priors_give_one_population_posterior(prior):
    assert_agrees(run(COUNTS, {"update": "pooled"}, Counts(priors={"effect": prior})), COUNTS_EXACT.terms)


def test_that_would_fail_without_the_prior_correction(monkeypatch):
    monkeypatch.setattr(chains, "pack", lambda pools, table, replaced: pooled.pack(pools, table, replaced[:0]))
    assert np.abs(errors(run(COUNTS, {"update": "pooled"}, Counts()), COUNTS_EXACT.terms)[0, 0]) > 10


def test_a_unit_alone_has_its_conjugate_posterior_and_would_not_without_the_jacobian(monkeypatch):
    def mean_error():
        results = run(COUNTS[:3], model=Counts(), populations={})
        shape = COUNTS["count"][:3] + 1  # of a gamma distribution
        np.testing.assert_array_less(4000, results.pools.effective_draws)
        return np.abs((results.units["mean"] - shape) / np.sqrt(shape / 4000)).max()

    assert mean_error() < 4
    monkeypatch.setattr(Parameter, "log_jacobian", lambda self, z: np.zeros_like(z))
    assert mean_error() > 10


def test_student_t_residuals():
    y, z = np.array([0.9, 1.3, 0.7, 1.1, 1.6, 0.4, 1.0, 1.2, 5.0]), np.linspace(-2, 8, 900)
    exact, _ = one_level(z, stats.norm.logpdf(y[:, None], z, 0.25), np.linspace(-1, 3.5, 150), stats.t(4).pdf)
    for update in ("auto", "exact"):
        assert_agrees(run(flat(y, 0.25), {"structure": "student_t", "update": update}), exact.terms)


class Pair(hierx.LikelihoodModel):
    kind: str = "pair"

    def parameters(self):
        return [hierx.Parameter(name, hierx.Normal(sd=30), "identity") for name in "ab"]

    def needs(self):
        return hierx.Needs(response=None, time=False, columns=("first", "second"))

    def log_likelihood(self, theta, unit):
        return self.bind([unit])(theta.T[None])[0]

    def bind(self, units):
        observed = np.array([[unit.columns["first"], unit.columns["second"]] for unit in units])
        return lambda theta: -0.5 * np.square((theta - observed) / 0.4).sum(axis=1) - np.log(2 * np.pi * 0.16)


def correlated_exact(y):
    """With η = 1 the correlation of two parameters is uniform. The intercepts are integrated out."""
    (nodes, log_mass), correlations = sd_grid(36), (np.arange(40) + 0.5) / 20 - 1
    first, second, correlation = (each.ravel() for each in np.meshgrid(range(36), range(36), correlations))
    a, b = nodes[first], nodes[second]
    own = np.array([[a**2 + 0.16, a * b * correlation], [a * b * correlation, b**2 + 0.16]]).transpose(2, 0, 1)
    of_mean, centred = own / len(y) + INTERCEPT_SD**2 * np.eye(2), y - y.mean(axis=0)
    log_joint = log_mass[first] + log_mass[second] - np.log(40) - len(y) * np.log(2 * np.pi) - np.log(len(y))
    log_joint -= 0.5 * (
        (len(y) - 1) * np.linalg.slogdet(own)[1] + (np.linalg.inv(own) * (centred.T @ centred)).sum(axis=(1, 2))
    )
    log_joint -= 0.5 * (np.linalg.slogdet(of_mean)[1] + np.linalg.inv(of_mean) @ y.mean(axis=0) @ y.mean(axis=0))
    weight = softmax(log_joint)
    return np.logaddexp.reduce(log_joint), {"sd_residual": moments(weight, b), "corr_a": moments(weight, correlation)}


@pytest.mark.parametrize("update", ["pooled", "exact"])
def test_correlated_parameters_and_their_scores(update):
    y = np.random.default_rng(2).multivariate_normal([1, -1], [[0.8, 0.5], [0.5, 0.7]], 12)
    table = pd.DataFrame({"subject": range(12), "first": y[:, 0], "second": y[:, 1]})
    results = run(table, {"structure": {"kind": "correlated", "eta": 1}, "update": update}, Pair(), cross_validation={})
    log_evidence, terms = correlated_exact(y)
    assert_agrees(results, terms, parameter="b")
    scores = [log_evidence - correlated_exact(np.delete(y, unit, axis=0))[0] for unit in range(12)]
    np.testing.assert_array_less(np.abs(results.scores.log_predictive - scores), 4 * results.scores.mcse + 0.005)


def test_a_shared_error_with_single_samples():
    """The error acts as one more level, with one group for each sample."""
    table = repeated()
    exact = linear(
        table.dv.to_numpy(), np.full(len(table), 1e-4), {"sd_residual": table.subject, "shared": table.index}, size=60
    )
    results = run(table, model=SHARED_ERROR)
    assert_agrees(results, {"shared": exact.terms.pop("shared")}, parameter="kappa")
    assert_agrees(results, exact.terms)


def test_an_error_parameter_with_a_population_distribution():
    rng, z = np.random.default_rng(5), np.linspace(-5, 3, 500)
    values = rng.normal(0, np.exp(rng.normal(-0.5, 0.6, 10))[:, None], (10, 5))
    exact, _ = one_level(z, stats.norm.logpdf(values[..., None], 0, np.exp(z)).sum(axis=1), np.linspace(-3, 2, 120))
    table = pd.DataFrame({"subject": np.repeat(range(10), 5), "time": np.tile(range(5), 10), "dv": values.ravel()})
    results = run(table, {"parameters": {"kappa": {}}}, Level(error="additive", fixed={"effect": 0}))
    assert_agrees(results, exact.terms, parameter="kappa")


class Fraction(Counts):
    def parameters(self):
        return [hierx.Parameter("effect", hierx.Uniform(low=0, high=1), "logit")]

    def log_likelihood(self, theta, unit):
        return stats.binom.logpmf(unit.values[0], 25, theta[:, 0])


def test_a_parameter_on_the_logit_scale():
    z = np.linspace(-10, 7, 700)
    exact, _ = one_level(
        z, stats.binom.logpmf(COUNTS["count"].to_numpy()[:, None], 25, expit(z)), np.linspace(-4, 2, 120)
    )
    assert_agrees(run(COUNTS, model=Fraction()), exact.terms)


def test_included_covariates_with_a_reference_and_a_fixed_coefficient():
    weight = np.random.default_rng(1).uniform(40, 110, len(TABLE))
    include = [
        {"column": "weight", "log": True, "reference": 70, "coefficient": 0.75},
        {"column": "age", "reference": 30},
    ]
    exact = linear(
        Y - 0.75 * np.log(weight / 70), SE, {"sd_residual": EACH}, {"age": (TABLE.age.to_numpy() - 30, 0.5)}, size=80
    )
    assert_agrees(run(TABLE.assign(weight=weight), {"include": {"effect": include}}), exact.terms)


def test_large_values_with_small_errors_lose_no_precision():
    hyperpriors = {
        "effect": {
            "intercept": {"kind": "normal", "mean": 1e6, "sd": INTERCEPT_SD / 100},
            "sd": {"kind": "half_normal", "scale": 0.01},
        }
    }
    model = {"kind": "normal_estimate", "priors": {"effect": {"kind": "normal", "sd": 1e7}}}
    exact = linear(Y, SE, {"sd_subject": SUBJECT, "sd_residual": EACH}).terms
    terms = {term: (mean / 100 + 1e6 * (term == "intercept"), sd / 100) for term, (mean, sd) in exact.items()}
    table = TABLE.assign(estimate=1e6 + Y / 100, se=SE / 100)
    assert_agrees(run(table, nested("subject"), model, hyperpriors=hyperpriors), terms)


@pytest.mark.parametrize(
    ("population", "message"),
    [
        (nested("site"), "'site' has one group"),
        (nested("subject", "visit", "meal"), "'meal' has one unit in every group"),
        (nested("subject", "age"), "make the same groups"),
        ({"include": {"efect": ["age"]}}, "Did you mean 'effect'"),
        ({"include": {"effect": ["site"]}}, "the same for every unit"),
        ({"include": {"effect": ["age", "age"]}}, "twice"),
        (nested("subject", residual=False) | {"update": "plain"}, "cannot do"),
    ],
)
def test_a_population_that_cannot_be_fitted_is_refused(population, message):
    with pytest.raises(hierx.InputError, match=f"populations.main.*{message}"):
        run(TABLE.assign(site="north"), population)


def test_more_covariates_than_units():
    rng = np.random.default_rng(6)
    columns = {f"x{index}": rng.normal(size=12) for index in range(25)}
    table = flat(columns["x3"] * 0.6 + rng.normal(0, 0.1, 12), 0.05, **columns)
    groups = {"all": {"columns": list(columns), "prior": {"kind": "beta_binomial", "a": 1, "b": 25}}}
    results = run(table, {"select": ["all"]}, covariates=groups)
    assert results.status == 0
    assert results.inclusion.query("probability > 0.5").covariate.tolist() == ["x3"]


def test_a_shared_error_when_the_curve_is_fixed():
    table, (sds, log_mass) = repeated(), sd_grid(400)
    weight = softmax(log_mass + stats.norm.logpdf(table.dv.to_numpy()[:, None], 1, sds).sum(axis=0))
    results = run(table, model=SHARED_ERROR.model_copy(update={"fixed": {"effect": 1}}))
    assert_agrees(results, {"shared": moments(weight, sds)}, parameter="kappa")
