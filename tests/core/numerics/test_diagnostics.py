import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from hierx.core.numerics import diagnostics


def chains(seed, memory, offset=0.0):
    rng = np.random.default_rng(seed)
    draws = signal.lfilter([1], [1, -memory], rng.standard_t(5, (8, 1000)), axis=1)
    return draws + offset * rng.normal(size=(8, 1))


@pytest.mark.parametrize(("memory", "offset"), [(0.0, 0.0), (0.5, 0.0), (0.95, 0.0), (0.5, 0.5)])
@pytest.mark.parametrize("seed", [1, 2])
def test_they_agree_with_arviz(seed, memory, offset):
    draws = chains(seed, memory, offset)
    assert diagnostics.ess(draws) == pytest.approx(array_stats.ess(draws, method="mean"), rel=0.03)
    assert diagnostics.ess(diagnostics.rank_normalise(draws)) == pytest.approx(array_stats.ess(draws), rel=0.03)
    assert diagnostics.ess_tail(draws) == pytest.approx(
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rel=0.03
    )
    assert diagnostics.r_hat(draws) == pytest.approx(array_stats.rhat(draws), abs=1e-6)


def test_ties_share_their_rank():
    draws = np.random.default_rng(1).integers(5, size=(2, 50)).astype(float)
    expected = stats.norm.ppf((stats.rankdata(draws) - 3 / 8) / 100.25)
    np.testing.assert_allclose(diagnostics.rank_normalise(draws).ravel(), expected)


def test_a_chain_that_never_moves_fails():
    draws = chains(1, 0.0)
    draws[3] = 0.0
    assert diagnostics.r_hat(draws) == np.inf


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=1)
    error = (1 + shape) / np.sqrt(3 * np.sqrt(weights.size))
    assert abs(diagnostics.pareto_k(np.log(weights)) - shape) < 4 * error
