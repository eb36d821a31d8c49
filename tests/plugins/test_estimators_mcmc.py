from typing import Literal

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from hierx import FitError, LikelihoodModel, Normal, Parameter, Uniform, Unit, UnitTarget
from hierx.core.model.model import Model
from hierx.plugins.estimators.ensemble import Emcee
from hierx.plugins.estimators.raftery_lewis import run_length
from hierx.plugins.estimators.random_walk import RandomWalk

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
both_samplers = pytest.mark.parametrize("sampler", [Emcee(), RandomWalk()], ids=lambda sampler: sampler.kind)


def log_normal(value, mean, sd):
    return -0.5 * ((value - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


class Mean(LikelihoodModel):
    kind: Literal["toy"] = "toy"

    def parameters(self):
        return [Parameter("mean", Normal(sd=2), "identity")]

    def log_likelihood(self, theta, unit):
        return log_normal(3, theta[:, 0], 1)


class Ridge(LikelihoodModel):
    """Like si and p2: as the rate goes to zero, only its product with the size is known."""

    kind: Literal["toy"] = "toy"

    def parameters(self):
        return [Parameter("size", Uniform(low=0, high=300)), Parameter("rate", Uniform(low=0, high=2))]

    def log_likelihood(self, theta, unit):
        times = np.array([1.0, 4.0])
        return log_normal(np.array([0.45, 1.0]), theta[:, [0]] * -np.expm1(-theta[:, [1]] * times), 0.1).sum(axis=1)


class Edge(Ridge):
    """A straight ridge that runs into zero."""

    def parameters(self):
        return [Parameter("a", Uniform(low=0, high=3)), Parameter("b", Uniform(low=0, high=3))]

    def log_likelihood(self, theta, unit):
        return log_normal(2, theta.sum(axis=1), 0.05) + log_normal(0.5, theta[:, 0], 0.25)


def draw(sampler, model, effective=1500, seed=1):
    target, rng = UnitTarget(Model(model), Unit.of([0])), np.random.default_rng(seed)
    return sampler.draw(target, sampler.tune(target, rng), effective, rng)


def assert_quantiles(block, parameter, cdf):
    effective = block.size / block.autocorrelation_time
    assert effective >= 1400
    error = cdf(np.quantile(block.z[parameter], LEVELS)) - LEVELS
    assert (np.abs(error) < 4 * np.sqrt(LEVELS * (1 - LEVELS) / effective)).all()


@both_samplers
def test_conjugate_normal(sampler):
    block = draw(sampler, Mean())
    assert_quantiles(block, 0, stats.norm(2.4, np.sqrt(0.8)).cdf)
    assert block.log_weight == pytest.approx(log_normal(3, 0, np.sqrt(5)), abs=0.02)


@both_samplers
@pytest.mark.parametrize("model", [Ridge(), Edge()], ids=["ridge", "edge"])
def test_hard_shapes_against_quadrature(sampler, model):
    highs = [parameter.prior.high for parameter in model.parameters()]
    edges = [np.linspace(np.log(high) - 11, np.log(high), 1001) for high in highs]
    z = np.stack(np.meshgrid(*[(each[1:] + each[:-1]) / 2 for each in edges], indexing="ij"), axis=-1).reshape(-1, 2)
    mass = np.exp(model.log_likelihood(np.exp(z), None) + z.sum(axis=1)).reshape(1000, -1) * 0.011**2 / np.prod(highs)
    block = draw(sampler, model)
    for parameter in range(2):
        cdf = np.append(0, mass.sum(axis=1 - parameter).cumsum()) / mass.sum()
        assert_quantiles(block, parameter, lambda z, grid=edges[parameter], cdf=cdf: np.interp(z, grid, cdf))
    assert block.log_weight == pytest.approx(np.log(mass.sum()), abs=0.06)


@both_samplers
def test_the_seed_alone_decides_the_draws(sampler):
    first, again, other = (draw(sampler, Mean(), 100, seed).z for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.isin(first, other).any()


@both_samplers
def test_chains_that_have_not_mixed_are_refused(sampler):
    with pytest.raises(FitError, match="not mixed after 100 steps"):
        draw(sampler.model_copy(update={"max_steps": 100}), Ridge())


def test_a_finer_precision_lengthens_the_random_walk():
    block = draw(RandomWalk(quantiles=[0.5], precisions=[0.006]), Mean(), effective=100)
    assert block.size / block.autocorrelation_time > 0.7 * 0.25 * (1.96 / 0.006) ** 2


def test_each_quantile_needs_a_precision():
    with pytest.raises(ValidationError, match="one precision for each"):
        RandomWalk(quantiles=[0.5])


def test_run_length_of_independent_draws_is_the_binomial_sample_size():
    burn_in, length = run_length(np.random.default_rng(1).normal(size=(8, 20_000)), 0.025, 0.005, 0.95)
    assert burn_in <= 2
    assert length == pytest.approx(3746, rel=0.03)


def test_run_length_delivers_its_precision_on_autocorrelated_chains():
    rng = np.random.default_rng(2)
    chains = rng.normal(size=(5000, 400))
    for step in range(1, len(chains)):
        chains[step] = 0.8 * chains[step - 1] + 0.6 * chains[step]
    _, length = run_length(chains.T[:4], 0.25, 0.05, 0.95)
    reached = np.abs(stats.norm.cdf(np.quantile(chains[: int(length)], 0.25, axis=0)) - 0.25) < 0.05
    assert 0.88 < reached.mean() < 0.99


def test_no_run_length_is_enough_for_chains_that_never_cross():
    assert run_length(np.arange(4.0)[:, None] * np.ones(100), 0.5, 0.05, 0.95) == (np.inf, np.inf)
