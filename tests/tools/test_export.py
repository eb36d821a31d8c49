import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hierx
from hierx.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
arviz = pytest.importorskip("arviz")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    table = pd.DataFrame({"subject": np.repeat(list("ABCDE"), 2), "visit": [1, 2] * 5, "arm": list("xyzxyzzyxx")})
    table = table.assign(estimate=np.arange(10) % 4, se=0.3, age=np.arange(10) ** 2)
    settings = {
        "data": {"unit": ["subject", "visit"], "observations": table},
        "model": "normal_estimate",
        "covariates": {"people": {"columns": ["age", "arm"]}},
        "populations": {"selected": {"select": ["people"]}, "plain": {}},
        "sampling": {"target_ess": 100, "pool_ess": 1000, "workers": 1},
        "report": False,
    }
    hierx.run(settings, out := tmp_path_factory.mktemp("results"))
    return out


def test_terms_and_inclusion_agree_with_the_tables(folder):
    results = hierx.load_results(folder)
    posterior = hierx.to_arviz(results).posterior
    assert posterior["effect"].dims == ("chain", "draw", "effect_term")
    table = results.population.query("population == 'selected'").set_index("term")["mean"]
    chances = results.inclusion.set_index("covariate")["probability"]
    np.testing.assert_allclose(posterior["effect_included"].mean(["chain", "draw"]).to_series(), chances)
    means = posterior["effect"].mean(["chain", "draw"]).to_series()
    assert means["sd_residual"] == pytest.approx(table["sd_residual"])
    assert means["arm=z"] == pytest.approx(table["arm=z"] * chances["arm"])
    summary = arviz.summary(hierx.to_arviz(results, "plain"), round_to="none")
    plain = results.population.query("population == 'plain'")
    assert list(summary.index) == ["effect[intercept]", "effect[sd_residual]"]
    np.testing.assert_allclose(summary["r_hat"], plain["r_hat"], rtol=1e-3)


@pytest.mark.parametrize(("analysis", "group"), [("plain", "units"), ("stage1", "posterior")])
def test_the_command_writes_each_units_draws(folder, tmp_path, analysis, group):
    command = ["export", str(folder), "--population", analysis, "--out", str(tmp_path / "fit.nc")]
    assert CliRunner().invoke(app, command).exit_code == 0
    draws = arviz.from_netcdf(tmp_path / "fit.nc")[group]["effect"].sel(unit="B/2")
    assert (draws["subject"], draws["visit"], draws.dims) == ("B", "2", ("chain", "draw"))
    expected = hierx.load_results(folder).unit_draws(analysis).query("subject == 'B' and visit == '2'")
    np.testing.assert_array_equal(draws.to_numpy().T.ravel(), expected["effect"])
    assert CliRunner().invoke(app, command).exit_code == 2


def test_an_unknown_population_is_refused(folder):
    with pytest.raises(hierx.InputError, match=r"no draws for 'plan'.*plain"):
        hierx.to_arviz(folder, "plan")
