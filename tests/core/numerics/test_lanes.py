import numpy as np
import pytest
from scipy import stats

from hierx.core.numerics import lanes
from hierx.core.numerics.compiler import kernel
from hierx.core.numerics.lanes import (
    WIDTH,
    any_lane,
    exp,
    load,
    log,
    maximum,
    normal,
    sqrt,
    store,
    total,
    uniform,
    where,
)


@kernel
def apply_functions(x, out):
    for row in range(0, x.size, WIDTH):
        value = load(x, row)
        store(out, (0, row), exp(value))
        store(out, (1, row), log(value))
        value *= 2
        store(out, (2, row), where((value > 1) & ~(value >= 9.0), sqrt(value) - 1, maximum(-value, 3) / value))


@kernel
def draw(stream, out):
    for row in range(0, out.shape[1], WIDTH):
        store(out, (0, row), uniform(stream))
        store(out, (1, row), normal(stream))


@kernel
def reduce(x):
    return total(load(x, 0)), any_lane(load(x, 0) > 6), any_lane(load(x, 0) > 7)


def test_functions_match_numpy():
    rng = np.random.default_rng(1)
    special = [0.0, -1.0, np.inf, -np.inf, np.nan, 1.0, 1e300, -1e300]
    x = np.concatenate(
        [special, rng.uniform(-700, 700, 4000), np.exp(rng.uniform(-700, 0, 4000)), rng.uniform(0, 5, 4000)]
    )
    out = np.empty((3, x.size))
    apply_functions(x, out)
    with np.errstate(all="ignore"):
        mixed = np.where((2 * x > 1) & (2 * x < 9), np.sqrt(2 * x) - 1, np.maximum(-2 * x, 3) / (2 * x))
        np.testing.assert_allclose(out, [np.exp(x), np.log(x), mixed], rtol=2e-13)


def test_reductions():
    assert reduce(np.arange(8, dtype=np.float32)) == (28, True, False)


@pytest.mark.parametrize(("row", "distribution"), [(0, "uniform"), (1, "norm")])
def test_random_draws_have_their_distribution_and_are_uncorrelated(row, distribution):
    out = np.empty((2, 400_000))
    draw(lanes.new_stream(np.random.default_rng(2)), out)
    assert stats.kstest(out[row], distribution).pvalue > 1e-3
    for lag in (1, WIDTH):
        assert abs(np.corrcoef(out[row, lag:], out[row, :-lag])[0, 1]) < 4 / np.sqrt(400_000)
