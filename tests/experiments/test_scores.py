import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hierx.experiments.scores import mean_and_error, summarise_replicates, uniformity
from hierx.experiments.trial import Effort


def test_the_error_of_a_mean_allows_for_rows_that_share_a_replicate():
    values = pd.Series(np.random.default_rng(1).normal(size=50))
    assert mean_and_error(values, values.index) == pytest.approx((values.mean(), stats.sem(values)))
    copies = values.repeat(4).reset_index(drop=True)
    assert mean_and_error(copies, copies.index // 4) == pytest.approx((values.mean(), stats.sem(values)))


def test_the_uniformity_test_has_its_size_and_sees_wrong_widths():
    rng = np.random.default_rng(2)
    assert stats.kstest([uniformity(rng.random(100)) for _ in range(1000)], "uniform").pvalue > 1e-4
    for mean, sd in ((0.6, 1), (0, 1.6), (0, 0.5)):
        assert uniformity(stats.norm.cdf(rng.normal(mean, sd, 200))) < 1e-4


def test_summaries_match_a_case_with_known_answers():
    size, rng = 4000, np.random.default_rng(3)
    cell = {"scenario": "s", "replicate": range(size), "method": "m", "parameter": "p"}
    mean = rng.normal(0.5, 1, size)
    numbers = {"truth": 0.0, "mean": mean, "q2.5": mean - 1.96, "q97.5": mean + 1.96, "rank": stats.norm.cdf(-mean)}
    real = np.arange(size) % 4 == 0
    chances = {"truth": real, "probability": rng.random(size) ** np.where(real, 0.5, 2), "rank": rng.random(size)}
    fits = pd.DataFrame([Effort("failed", "why"), *[Effort("passed", "", 1, 2, 3, 4)] * (size - 1)]).assign(**cell)
    tables = summarise_replicates(
        {
            "estimates": pd.DataFrame(cell | {"term": "t"} | numbers),
            "inclusions": pd.DataFrame(cell | {"covariate": "c"} | chances),
            "fits": fits,
        }
    )
    found = tables["overall"].iloc[0].to_dict() | tables["accuracy"].iloc[0].to_dict()
    coverage = stats.norm.cdf(1.46) - stats.norm.cdf(-2.46)
    expected = {  # each value, and the SD of one replicate's contribution to it
        "bias": (0.5, 1),
        "rmse": (1.25**0.5, (3 / 5) ** 0.5),
        "coverage": (coverage, (coverage * (1 - coverage)) ** 0.5),
        "true_selection": (0.75, (0.75 * 0.25 * 4) ** 0.5),
        "false_selection": (1 - 0.5**0.5, (0.293 * 0.707 * 4 / 3) ** 0.5),
    }
    for name, (value, sd) in expected.items():
        assert found[name] == pytest.approx(value, abs=4 * sd / size**0.5)
        assert found[f"{name}_mcse"] == pytest.approx(sd / size**0.5, rel=0.12)
    assert (found["failed"], found["stage2_seconds"]) == (1 / size, 2)
    assert tables["ranks"]["share"].sum() == pytest.approx(1)
