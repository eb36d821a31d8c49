import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy import stats

from hierx import InputError, Residuals
from hierx.core.numerics.diagnostics import ess
from hierx.plugins.structures import Correlated, Crossed, Nested, StudentT

TABLE = pd.DataFrame({"subject": list("BBAAA"), "visit": ["1", "2", "1", "1", "2"]})


def test_a_nested_visit_belongs_to_its_subject():
    groups = Nested(levels=["subject", "visit"]).groups(TABLE)
    assert {level: list(group) for level, group in groups.items()} == {
        "subject": [1, 1, 0, 0, 0],
        "visit": [2, 3, 0, 0, 1],
    }
    assert Nested().groups(TABLE) == {}


def test_a_crossed_visit_is_shared_between_subjects():
    assert list(Crossed(levels=["subject", "visit"]).groups(TABLE)["visit"]) == [0, 1, 0, 0, 1]


def test_labels_that_would_join_into_the_same_text_stay_apart():
    table = pd.DataFrame({"a": ["1", "11"], "b": ["11", "1"]}).set_index("a", drop=False)
    assert list(Nested(levels=["a", "b"]).groups(table)["b"]) == [0, 1]


@pytest.mark.parametrize(
    ("structure", "settings"),
    [
        (Nested, {"levels": ["a", "a"]}),
        (Nested, {"levels": ["residual"]}),
        (Crossed, {"levels": []}),
        (StudentT, {"df": 0}),
        (StudentT, {"residual": False}),
        (Correlated, {"eta": float("inf")}),
    ],
)
def test_bad_settings_are_refused(structure, settings):
    with pytest.raises(ValidationError):
        structure(**settings)


def test_student_t_precisions_have_their_conjugate_distribution():
    residuals = Residuals(("a",), np.tile([[[0.1]], [[5.0]]], 4000), np.full((1, 4000), 0.5))
    precision = StudentT(df=3).update(residuals, None, np.random.default_rng(1)).precision
    for draws, standardised in zip(precision[:, 0], (0.2, 10.0), strict=True):
        assert stats.kstest(draws, stats.gamma(2, scale=2 / (3 + standardised**2)).cdf).pvalue > 1e-4


def test_student_t_draws_give_t_residuals():
    rng = np.random.default_rng(2)
    precision = StudentT().draw(("a", "b"), 10_000, {}, rng).precision.ravel()
    residuals = rng.normal(size=precision.size) / np.sqrt(precision)
    assert stats.kstest(residuals, stats.t(4).cdf).pvalue > 1e-4


def correlation_chains(standardised, eta, n_sweeps, rng):
    """[pair, chain, sweep], for pairs in the order (1, 0), (2, 0), (2, 1), ..."""
    size = standardised.shape[1]
    sd = rng.uniform(0.1, 10, (size, 8))
    residuals = Residuals(tuple("abcdef"[:size]), standardised[:, :, None] * sd, sd)
    structure, state, draws = Correlated(eta=eta), None, []
    for _ in range(50 + n_sweeps):
        state = structure.update(residuals, state, rng)
        draws.append(list(state.report.values()))
    return np.moveaxis(draws[50:], 0, -1)


@pytest.mark.parametrize(("size", "n_units", "eta"), [(2, 3, 1.0), (2, 200, 2.0), (3, 12, 2.0), (3, 6, 4.0)])
def test_correlations_match_quadrature(size, n_units, eta):
    rng = np.random.default_rng(n_units)
    truth = np.array([[1, 0.7, -0.4], [0.7, 1, 0], [-0.4, 0, 1]])[:size, :size]
    standardised = rng.multivariate_normal(np.zeros(size), truth, n_units)
    rows, columns = np.tril_indices(size, -1)
    axis = np.polynomial.legendre.leggauss(400 if size == 2 else 50)
    grid, volume = (np.stack(np.meshgrid(*[each] * rows.size), -1).reshape(-1, rows.size) for each in axis)
    matrices = np.tile(np.eye(size), (len(grid), 1, 1))
    matrices[:, rows, columns] = matrices[:, columns, rows] = grid
    valid = np.linalg.det(matrices) > 1e-9
    trace = np.einsum("gij,ij->g", np.linalg.inv(matrices[valid]), standardised.T @ standardised)
    log_density = (eta - 1 - n_units / 2) * np.log(np.linalg.det(matrices[valid])) - trace / 2
    weight = np.exp(log_density - log_density.max()) * volume[valid].prod(axis=1)
    chains = correlation_chains(standardised, eta, 2000, rng)
    for power in (1, 2):
        error = (chains**power).std(axis=(1, 2)) / np.sqrt(ess(chains**power))
        exact = np.average(grid[valid] ** power, weights=weight, axis=0)
        assert (error < 0.01).all()
        assert (np.abs((chains**power).mean(axis=(1, 2)) - exact) < 4 * error).all()


def test_correlations_mix_beside_a_nearly_collinear_pair():
    rng = np.random.default_rng(3)
    truth = np.full((4, 4), 0.4) + 0.6 * np.eye(4)
    truth[1, 2] = truth[2, 1] = 0.99
    chains = correlation_chains(rng.multivariate_normal(np.zeros(4), truth, 500), 2.0, 500, rng)
    assert ess(chains).min() > chains[0].size / 5


def test_a_single_parameter_cannot_be_correlated():
    with pytest.raises(InputError, match="no other parameter"):
        Correlated().draw(("a",), 5, {}, np.random.default_rng(4))


def test_prior_correlations_have_the_lkj_margins():
    rng = np.random.default_rng(5)
    draws = np.array([list(Correlated(eta=1.5).draw(tuple("abcd"), 1, {}, rng).report.values()) for _ in range(2000)])
    for pair in draws[:, :, 0].T:
        assert stats.kstest(pair, stats.beta(2.5, 2.5, loc=-1, scale=2).cdf).pvalue > 1e-4


def test_stated_correlations_are_kept_and_the_rest_drawn_given_them():
    rng = np.random.default_rng(6)
    known = {("v", "corr_cl"): 0.99, ("cl", "corr_ka"): 0.99}
    reports = [Correlated().draw(("cl", "v", "ka"), 1, known, rng).report for _ in range(100)]
    assert all(report["v", "corr_cl"] == report["ka", "corr_cl"] == 0.99 for report in reports)
    partial = np.array([(report["ka", "corr_v"][0] - 0.99**2) / (1 - 0.99**2) for report in reports])
    assert stats.kstest(partial, stats.beta(2, 2, loc=-1, scale=2).cdf).pvalue > 1e-4


def test_impossible_correlations_are_refused():
    known = {("b", "corr_a"): 0.9, ("c", "corr_a"): 0.9, ("c", "corr_b"): -0.9}
    with pytest.raises(InputError, match="no correlation matrix"):
        Correlated().draw(tuple("abc"), 1, known, np.random.default_rng(7))
