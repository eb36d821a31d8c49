import numpy as np
import pandas as pd
import pytest
import tomli_w


@pytest.fixture
def settings():
    """Twelve estimates from six subjects."""
    table = pd.DataFrame(
        {
            "subject": np.repeat(list("ABCDEF"), 2),
            "visit": [1, 2] * 6,
            "estimate": np.linspace(-1, 1, 12),
            "se": 0.2,
            "age": np.repeat([20, 55, 31, 47, 68, 39], 2),
            "arm": list("xyzxyzzyxxzy"),
        }
    )
    priors = {"intercept": {"kind": "normal", "sd": 1}, "sd": {"kind": "half_normal", "scale": 0.5}, "effect_range": 2}
    return {
        "data": {"unit": ["subject", "visit"], "observations": table},
        "model": {"kind": "normal_estimate"},
        "hyperpriors": {"all": priors},
        "covariates": {"people": {"columns": ["age", "arm"]}},
        "populations": {"main": {"structure": {"kind": "nested", "levels": ["subject"]}, "select": ["people"]}},
        "sampling": {"target_ess": 50, "pool_ess": 400, "max_sweeps": 200, "workers": 1},
    }


@pytest.fixture
def saved(tmp_path):
    def save(settings):
        settings["data"]["observations"].to_csv(tmp_path / "design.csv", index=False)
        data = settings["data"] | {"observations": "design.csv"}
        (tmp_path / "study.toml").write_text(tomli_w.dumps(settings | {"data": data}))
        return tmp_path / "study.toml"

    return save
