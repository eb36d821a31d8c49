"""The moves that only speed the chains up leave the answer as it is, and do their job."""

import numpy as np
from quadrature import HYPERPRIORS, assert_agrees, one_level
from scipy import stats
from scipy.special import logsumexp
from small_studies import flat, run

import hierx
from hierx.core.numerics import diagnostics
from hierx.core.run.plan import plan_study
from hierx.core.stage2.chains import Chains, Scheme
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.trace import Trace


class OneEstimate(hierx.LikelihoodModel):
    def needs(self):
        return hierx.Needs(response="estimate", time=False)

    def log_likelihood(self, theta, unit):
        return self.bind([unit])(theta.T[None])[0]


class HeavyTailed(OneEstimate):
    """An estimate with a t error, whose Laplace approximation is wrong in the same way for every unit."""

    kind: str = "heavy_tailed"

    def parameters(self):
        return [hierx.Parameter("effect", hierx.Normal(sd=30), "identity")]

    def bind(self, units):
        observed = np.array([unit.values for unit in units])
        return lambda theta: -3 * np.log1p((theta[:, 0] - observed) ** 2 / 5)


def test_a_large_cohort_mixes_although_its_laplace_approximations_all_err_alike():
    y, z = 1 + stats.t(8, scale=1.25).ppf((np.arange(100) + 0.5) / 100), np.linspace(-4, 6, 400)
    exact, _ = one_level(z, np.tile(stats.t(5).logpdf(y[:, None] - z), (60, 1)), np.linspace(0.9, 1.1, 40), top=1.0)
    data = {"unit": ["subject"], "observations": flat(np.tile(y, 60), 1)}
    settings = {"data": data, "model": HeavyTailed(), "hyperpriors": {"all": HYPERPRIORS}, "populations": {"main": {}}}
    plan = plan_study(hierx.build_study(settings))
    cohort = Cohort(plan.stages["stage1"], plan.datasets["stage1"].units, [], None)
    sampler = Chains(cohort, plan.design("main"), Scheme.uniform(len(cohort), exact=True), np.random.default_rng(1))
    sampler.warm_up()
    trace = Trace(sampler, 1000)
    trace.extend(500)
    draws = trace.draws().values
    mean, sd = np.array(list(exact.terms.values())).T
    assert diagnostics.ess(draws).min() > 700  # of 4,000
    assert (np.abs(draws.mean(axis=(1, 2)) - mean) < 4 * sd / np.sqrt(diagnostics.ess(draws))).all()


class Ridge(OneEstimate):
    """The data give effect + exp(other) precisely, so the likelihood is a thin, curved ridge."""

    kind: str = "ridge"

    def parameters(self):
        other = hierx.Parameter("other", hierx.Normal(sd=0.7), "identity", nuisance=True)
        return [hierx.Parameter("effect", hierx.Normal(sd=5), "identity"), other]

    def bind(self, units):
        observed = np.array([unit.values for unit in units])
        return lambda theta: -0.5 * ((theta[:, 0] + np.exp(theta[:, 1]) - observed) / 0.03) ** 2


def test_units_on_thin_curved_ridges():
    rng, z, other = np.random.default_rng(2), np.linspace(-9, 7, 800), np.linspace(-3.5, 2.6, 2500)
    y = rng.normal(0, 1, 12) + rng.lognormal(0, 0.7, 12)
    prior = stats.norm.logpdf(other, 0, 0.7)
    marginal = [logsumexp(prior - 0.5 * ((z[:, None] + np.exp(other) - each) / 0.03) ** 2, axis=1) for each in y]
    exact, _ = one_level(z, np.array(marginal), np.linspace(-2.5, 2.5, 90))
    assert_agrees(run(flat(y, 1), {"update": "exact"}, Ridge()), exact.terms)
