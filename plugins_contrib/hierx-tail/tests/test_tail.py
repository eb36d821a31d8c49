import numpy as np
import pandas as pd
import pytest
from hierx_tail import Tail
from scipy import stats

import hierx
from hierx.testing import check_plugin


def test_it_keeps_its_contract():
    check_plugin(Tail())


@pytest.mark.parametrize("quantile", [0.02, 0.3, 0.98])
def test_the_p_value_is_twice_the_smaller_tail_of_a_skewed_predictive(quantile):
    predicted = stats.expon.ppf((np.arange(10_000) + 0.5) / 10_000)[:, None]
    result = Tail().evaluate(np.full_like(predicted, stats.expon.ppf(quantile)), predicted, ["cl"])
    assert np.mean(result["cl"] <= 0) == pytest.approx(2 * min(quantile, 1 - quantile), abs=3e-4)


def test_a_study_marks_a_low_and_a_high_outlier(tmp_path):
    estimates = np.append(stats.norm.ppf((np.arange(28) + 0.5) / 28), [-5, 5])
    study = {
        "data": {"unit": ["id"], "observations": pd.DataFrame({"id": range(30), "estimate": estimates, "se": 0.2})},
        "model": {"kind": "normal_estimate"},
        "populations": {"normal": {}},
        "cross_validation": {"discrepancy": "tail"},
        "report": False,
    }
    assert hierx.run(hierx.build_study(study), out=tmp_path).status == 0
    assert set(pd.read_csv(tmp_path / "cv.csv").query("p_value < 0.02")["id"]) == {28, 29}
