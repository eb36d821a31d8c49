import numpy as np
import pytest
from scipy import special, stats

from hierx import InputError, Unit
from hierx.plugins.trials import NormalEstimate, TwoArmBinomial


def trial(model, *rows):
    columns = dict(zip(model.needs().columns, np.array(rows, float).T, strict=True))
    return Unit.of(np.full(len(rows), np.nan), columns=columns, source="trials.csv", rows=np.arange(len(rows)) + 2)


def test_normal_estimate_matches_scipy():
    model, theta = NormalEstimate(), np.random.default_rng(0).normal(size=(2, 1, 8))
    tables = [[(0.3, 0.5)], [(1.0, 0.2), (-1.0, 2.0)]]
    found = model.bind([trial(model, *rows) for rows in tables])(theta)
    for rows, effect, result in zip(tables, theta[:, 0], found, strict=True):
        np.testing.assert_allclose(result, sum(stats.norm.logpdf(y, effect, se) for y, se in rows))


def test_two_arm_binomial_matches_scipy():
    model, theta = TwoArmBinomial(), np.random.default_rng(0).normal(0, 3, (5, 2))
    rows = [(3, 20, 0, 25), (10, 10, 7, 12)]
    control, treated = (special.expit(theta[:, 1] + sign * theta[:, 0] / 2) for sign in (-1, 1))
    expected = sum(stats.binom.logpmf(a, n, control) + stats.binom.logpmf(b, m, treated) for a, n, b, m in rows)
    np.testing.assert_allclose(model.log_likelihood(theta, trial(model, *rows)), expected)
    assert np.isfinite(model.log_likelihood(np.array([[0.0, 2000.0]]), trial(model, *rows))).all()


def test_simulated_data_follow_the_models():
    rng, size = np.random.default_rng(1), 2000
    model = NormalEstimate()
    estimates = model.simulate(np.array([2.0]), trial(model, *[(0, 0.5)] * size), rng).columns["estimate"]
    assert stats.kstest(estimates, stats.norm(2, 0.5).cdf).pvalue > 1e-4
    model = TwoArmBinomial()
    columns = model.simulate(np.array([1.0, -1.0]), trial(model, (0, size, 0, size)), rng).columns
    for arm, logit in [("control", -1.5), ("treated", -0.5)]:
        assert stats.binomtest(int(columns[f"{arm}_events"][0]), size, special.expit(logit)).pvalue > 1e-4


@pytest.mark.parametrize(
    ("model", "row", "message"),
    [
        (NormalEstimate(), (1, 0), "`se` is 0"),
        (NormalEstimate(), (np.nan, 1), "`estimate` is nan"),
        (TwoArmBinomial(), (1, 9, 12, 10), "`treated_events` is 12, but must be at most `treated_total`"),
        (TwoArmBinomial(), (1.5, 9, 1, 10), "`control_events` is 1.5"),
        (TwoArmBinomial(), (1, -9, 1, 10), "`control_total` is -9"),
    ],
)
def test_impossible_values_are_refused_with_their_row(model, row, message):
    with pytest.raises(InputError, match=f"trials.csv, row 2: {message}"):
        model.prepare(trial(model, row))
