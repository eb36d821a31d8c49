"""Results keep draws in single precision only where nothing is lost by it."""

import numpy as np
import pytest

from hierx.core.output.draws import compact

NOISE = np.random.default_rng(0).normal(size=(3, 500))


@pytest.mark.parametrize("draws", [NOISE, 1e-9 * np.exp(NOISE), np.where(NOISE > 0, 50 + NOISE, np.nan)])
def test_ordinary_draws_are_halved(draws):
    assert compact(draws).nbytes == draws.nbytes / 2
    np.testing.assert_allclose(compact(draws), draws, rtol=1e-7)


@pytest.mark.parametrize(
    "draws",
    [1e6 + NOISE / 100, np.exp(60 * NOISE), np.exp(-200 + NOISE), 1 / (1 + np.exp(7 * NOISE)), NOISE[:, :1]],
    ids=["far from zero", "huge", "tiny", "nearly certain", "point estimates"],
)
def test_others_are_kept_whole(draws):
    np.testing.assert_array_equal(compact(draws), draws)
