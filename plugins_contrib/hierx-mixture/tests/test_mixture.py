import numpy as np
import pandas as pd
import pytest
from hierx_mixture import TwoClasses
from scipy import stats

import hierx
from hierx.testing import check_plugin


@pytest.mark.parametrize("ordered_by", [None, "v"])
def test_it_keeps_its_contract(ordered_by):
    check_plugin(TwoClasses(ordered_by=ordered_by))


def test_the_ordered_gap_and_share_match_quadrature_where_labels_switch():
    rng, values, n_chains = np.random.default_rng(1), np.array([-0.9, -0.7, -0.4, -0.5, 0.1, 1.2]), 4000
    gap, share = np.meshgrid(np.arange(0.005, 8, 0.01), np.arange(0.005, 1, 0.01))
    weight = stats.norm.pdf(gap, 0, 2)
    for value in values:
        weight *= share * stats.norm.pdf(value, gap / 2, 0.8) + (1 - share) * stats.norm.pdf(value, -gap / 2, 0.8)
    residuals = hierx.Residuals(("a",), np.tile(values[:, None, None], n_chains), np.full((1, n_chains), 0.8))
    structure, state = TwoClasses(), None
    for _ in range(100):
        state = structure.update(residuals, state, rng)
    assert state.report["a", "class_gap"].min() >= 0
    for term, grid in (("class_gap", gap), ("high_share", share)):
        draws = state.report["a", term]
        assert abs(draws.mean() - np.average(grid, weights=weight)) < 4 * stats.sem(draws)


def test_an_unknown_parameter_is_refused():
    with pytest.raises(hierx.InputError, match="Choose from: cl"):
        TwoClasses(ordered_by="CL").draw(("cl",), 3, {}, np.random.default_rng(2))


def test_a_study_finds_the_simulated_classes():
    rng, high = np.random.default_rng(3), np.arange(60) < 15
    estimates = rng.normal(1 + 2 * high, np.hypot(0.25, 0.1))
    study = {
        "data": {"unit": ["id"], "observations": pd.DataFrame({"id": range(60), "estimate": estimates, "se": 0.1})},
        "model": {"kind": "normal_estimate"},
        "populations": {"classes": {"structure": "two_classes"}},
        "report": False,
    }
    results = hierx.run(hierx.build_study(study))
    found = results.population.set_index("term")
    assert results.status == 0
    # The classes lie so far apart that they are as good as known.
    exact = {"high_share": 16 / 62, "class_gap": estimates[high].mean() - estimates[~high].mean()}
    for term, mean in exact.items():
        assert found.loc[term, "sd"] < 0.12
        assert abs(found.loc[term, "mean"] - mean) < 4 * found.loc[term, "mcse_mean"] + 0.005
