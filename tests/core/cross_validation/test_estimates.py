"""The scores' stated errors against their real spread."""

from itertools import pairwise

import numpy as np
import pytest

from hierx.core.cross_validation.estimates import log_mean, stepping_stones


def test_a_ladders_error_counts_the_states_that_two_steps_share():
    """Fit k is N(k, 1), left unnormalised as exp(kx − x² / 2), so the first's evidence over the last's is exp(−8)."""
    rng, found = np.random.default_rng(1), []
    for _ in range(200):
        states = [rng.normal(mean, 1, 800) for mean in range(5)]
        value, errors = stepping_stones([(-first, -second) for first, second in pairwise(states)], pooled=False)
        found.append((value + 8) / np.linalg.norm(errors))
    assert abs(np.mean(found)) < 4 / np.sqrt(200)
    assert np.std(found) == pytest.approx(1, abs=4 / np.sqrt(400))


def test_an_error_that_stays_with_each_chain_counts_where_units_are_pooled():
    rng = np.random.default_rng(2)
    runs = [(rng.normal(0, 0.02, 8) + rng.normal(0, 0.5, (4000, 8))).ravel() for _ in range(200)]
    values, errors = np.array([log_mean(each, pooled=True) for each in runs]).T
    assert values.std() / np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=4 / np.sqrt(400))
