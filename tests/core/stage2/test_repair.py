"""Cases in which stored draws alone would give a wrong answer."""

import numpy as np
import pytest
from quadrature import assert_agrees, errors, linear, one_level
from scipy import stats
from small_studies import TwoModes, estimates, flat, nested, run, two_modes

from hierx.core.stage2 import chains
from hierx.core.stage2.moves import tree

GRID = np.linspace(-8, 14, 2200)


def unit_mean_is_right(results, unit, expected):
    row = results.units.query("analysis == 'main' and subject == @unit").iloc[0]
    return abs(row["mean"] - expected) < 4 * row.sd / np.sqrt(300)  # a unit's draws are thinned, and never fewer


@pytest.mark.parametrize("se", [0.1, 0.6])
def test_one_unit_ten_population_sds_from_the_rest(se):
    """A precise outlier widens the population. A vague one is pulled to where its pool has no draws."""
    y = np.append(np.random.default_rng(1).normal(0, 0.3, 60), 3.0)
    errors_of_y = np.append(np.full(60, 0.1), se)
    exact, means = one_level(
        GRID, stats.norm.logpdf(y[:, None], GRID, errors_of_y[:, None]), np.linspace(-0.4, 0.5, 90), top=1.0
    )
    results = run(flat(y, errors_of_y))
    assert_agrees(results, exact.terms)
    assert unit_mean_is_right(results, "60", means[-1])
    assert (results.pool_checks.repair.iloc[-1] != "none") == (se == 0.6)


def with_a_second_mode(position, shift, chance):
    y = np.append(np.random.default_rng(2).normal(0, 0.4, 20), position)
    table = flat(y, 0.15, shift=np.append(np.zeros(20), shift), chance=chance)
    log_likelihood = np.array(
        [two_modes(GRID, row.estimate, row.se, row.shift, row.chance) for row in table.itertuples()]
    )
    return table, *one_level(GRID, log_likelihood, np.linspace(-1.5, 2, 140))


@pytest.mark.parametrize("update", ["auto", "exact"])
def test_a_unit_with_two_modes(update):
    table, exact, means = with_a_second_mode(0.9, 1.9, 0.5)
    results = run(table, {"update": update}, TwoModes(), {"target_ess": 500})
    assert_agrees(results, exact.terms)
    assert unit_mean_is_right(results, "20", means[-1])


def test_a_mode_that_only_the_population_makes_probable():
    """Alone, the unit is at 8, bar one chance in a million. Its pool has no draw at 0, and its weights look healthy."""
    table, exact, means = with_a_second_mode(8.0, 8.0, 1e-6)
    assert abs(means[-1]) < 0.01
    results = run(table, model=TwoModes(), sampling={"target_ess": 500})
    assert_agrees(results, exact.terms)
    assert results.pool_checks.repair.iloc[-1] != "none"


@pytest.mark.parametrize("levels", [[], ["subject"]])
def test_a_true_sd_of_zero(levels):
    table = estimates(seed=5, subjects=14, sds=(0.5 * bool(levels), 0, 0), se=(0.2, 0.6))
    groups = {f"sd_{level}": table[level] for level in levels} | {"sd_residual": table.index}
    assert_agrees(run(table, nested(*levels)), linear(table.estimate.to_numpy(), table.se, groups, size=50).terms)


def test_three_units():
    y = np.array([0.2, 1.1, 0.7])
    assert_agrees(run(flat(y, 0.3)), linear(y, np.full(3, 0.3), {"sd_residual": range(3)}, size=200).terms)


def test_depleted_pools_are_repaired_by_default_and_reported_without_repair():
    y, se = np.random.default_rng(3).normal(0, 1, 40), np.ones(40)
    model = {"kind": "normal_estimate", "priors": {"effect": {"kind": "normal", "mean": 5, "sd": 1}}}
    exact = linear(y, se, {"sd_residual": range(40)}, size=120).terms
    repaired = run(flat(y, se), model=model)
    assert_agrees(repaired, exact)
    assert any("exact likelihood" in finding.text for finding in repaired.findings)
    plain = run(flat(y, se), {"update": "plain"}, model, {"max_sweeps": 3000})
    assert abs(errors(plain, exact)[0, 0]) > 4
    assert plain.status == 3
    assert any("Too few stored draws" in finding.text for finding in plain.findings)


def test_small_pools_get_more_blocks_and_their_error_is_counted():
    table, sampling = estimates(), {"pool_ess": 200, "update": "pooled"}
    results = run(table, sampling=sampling)
    assert_agrees(results, linear(table.estimate.to_numpy(), table.se, {"sd_residual": table.index}, size=80).terms)
    assert (results.pool_checks.repair == "more draws").any()
    # Endless sweeps cannot make up for them: each chain settles on its own block's answer.
    unrepaired = run(table, {"update": "plain"}, sampling=sampling | {"target_ess": 20_000, "max_sweeps": 30_000})
    assert unrepaired.status == 3
    assert unrepaired.population.ess_bulk.max() < 10_000


def test_a_frozen_chain_gets_status_3(monkeypatch):
    sweep = chains.Chains.sweep

    def sweep_with_one_sd_stuck(self, adapt=0.0):
        sweep(self, adapt)
        self.hierarchies[0].values[tree.RESIDUAL_SD, 0] = 0.8

    monkeypatch.setattr(chains.Chains, "sweep", sweep_with_one_sd_stuck)
    results = run(estimates(), sampling={"target_ess": 100})
    assert results.status == 3
    assert results.population.set_index("term").ess_bulk["sd_residual"] == 0
