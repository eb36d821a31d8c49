"""Stage 1 on posteriors with awkward shapes, against grids."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import hierx
from hierx.core.model.model import Model
from hierx.core.stage1.fit import Stage1
from hierx.plugins.estimators import smc


class Surface(hierx.LikelihoodModel):
    kind: str = "surface"
    shape: str

    def parameters(self):
        return [hierx.Parameter(name, hierx.Uniform(low=0, high=high)) for name, high in (("x", 4), ("y", 4))]

    def log_likelihood(self, theta, unit):
        x, y = theta.T
        if self.shape == "ridge":  # only x · y is known, so it runs to both bounds
            return -0.5 * ((x * y - 0.02) / 0.002) ** 2
        if self.shape == "bend":  # thin and curved, reaching zero 2 SDs from its peak
            return -0.5 * ((x - 1) / 0.5) ** 2 - 0.5 * ((y - 3 + 2 * x - 0.6 * x**2) / 0.03) ** 2
        return np.logaddexp(
            -0.5 * np.square((theta - 1) / 0.05).sum(axis=1), -3 - 0.5 * np.square((theta - 3) / 0.1).sum(axis=1)
        )


def fit(model, unit, seed=1):
    return Stage1(Model(model), smc.SequentialMonteCarlo(), seed, 4000).fit(unit)


def assert_matches(fitted, pool, z, log_density, cell):
    """z[parameter, point] is an even grid. The quantiles' true levels may be off by four of their errors."""
    weight = softmax(log_density)
    assert fitted.effective_draws >= 4000
    assert abs(fitted.log_evidence - logsumexp(log_density) - np.log(cell)) < 4 * fitted.log_evidence_error + 0.01
    for grid, draws in zip(z, pool.z, strict=True):
        nodes, position = np.unique(grid, return_inverse=True)
        below = np.cumsum(np.bincount(position, weight))
        for level in (0.025, 0.5, 0.975):
            node = np.searchsorted(below, level)
            found = pool.weight[draws < nodes[node] + (nodes[1] - nodes[0]) / 2].sum()
            assert abs(found - below[node]) < 4 * np.sqrt(level * (1 - level) / 4000)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("shape", ["ridge", "bend", "modes"])
def test_tails_and_marginal_likelihood(shape, seed):
    model, step = Surface(shape=shape), 0.008
    axis = np.log(4) - step * (np.arange(1300) + 0.5)
    z = np.array(np.meshgrid(axis, axis)).reshape(2, -1)
    log_density = model.log_likelihood(np.exp(z.T), None) + z.sum(axis=0) - np.log(16)
    assert_matches(*fit(model, hierx.Unit.of([0]), seed), z, log_density, step**2)


def test_the_markov_chains_that_finish_hard_units(monkeypatch):
    monkeypatch.setattr(smc, "POOR_EFFICIENCY", 1.0)
    test_tails_and_marginal_likelihood("bend", 1)


class Polynomial(hierx.CurveModel):
    kind: str = "polynomial"

    def parameters(self):
        return [hierx.Parameter(f"c{power}", hierx.Normal(sd=30), "identity") for power in range(5)]

    def predict(self, theta, unit):
        return theta @ np.vander(unit.times, 5).T


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_narrow_peak_below_a_wide_funnel(seed):
    """With the error SD near its upper bound any curve fits, and tempering alone can stay there."""
    times, rng = np.linspace(-1, 1, 11), np.random.default_rng(seed)
    design = np.vander(times, 5)
    y = design @ rng.normal(0, 10, 5) + rng.normal(0, 0.01, 11)
    model = Polynomial(error="additive", priors={"kappa": {"kind": "uniform", "low": 0, "high": 100}})
    fitted, pool = fit(model, hierx.Unit.of(times, y), seed)
    z, (variances, axes) = np.arange(-8, np.log(100), 0.01), np.linalg.eigh(900 * design @ design.T)
    log_density = (
        stats.norm.logpdf(y @ axes, 0, np.sqrt(variances.clip(0) + np.exp(2 * z)[:, None])).sum(axis=1)
        + z
        - np.log(100)
    )
    error_only = type(pool).of([hierx.Block(pool.z[-1:], pool.log_weight, 1.0)])
    assert_matches(fitted, error_only, z[None], log_density, 0.01)


def test_blocks_are_independent_and_a_doubling_is_reproducible():
    stage, unit = Stage1(Model(Surface(shape="bend")), smc.SequentialMonteCarlo(), 1, 400), hierx.Unit.of([0])
    fitted, pool = stage.fit(unit)
    more, again = (stage.double(unit, fitted.tuning, 1) for _ in range(2))
    np.testing.assert_array_equal(more.z, again.z)
    draws = np.concatenate([pool.z, more.z], axis=1)
    assert np.unique(draws, axis=1).shape == draws.shape
