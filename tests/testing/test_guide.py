"""Every example in docs/plugins.md is run as written."""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hierx
from hierx.core.contracts.bases import CONTRACTS
from hierx.core.study.loading import import_plugin_files
from hierx.testing import check_plugin

GUIDE = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text(encoding="utf-8")
SECTIONS = {
    re.sub("^An? ", "", text.partition("\n")[0]): dict(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL))
    for text in GUIDE.split("\n## ")
}


def saved(noun, folder):
    path = folder / f"{noun.replace(' ', '_')}.py"
    path.write_text(SECTIONS[noun]["python"], encoding="utf-8")
    return path


def simulated_table():
    rng = np.random.default_rng(1)
    units = pd.DataFrame({"id": range(12), "centre": list("abcd") * 3, "weight": rng.normal(70, 9, 12)})
    units = units.assign(height=rng.normal(170, 9, 12), top=rng.lognormal(4, 0.3, 12), half=rng.lognormal(1.6, 0.5, 12))
    table = units.merge(pd.DataFrame({"exposure": [2.0, 5, 12, 40]}), how="cross")
    mean = table["top"] / (1 + (table["half"] / table["exposure"]) ** 1.5)
    return table.assign(dv=rng.lognormal(np.log(mean), 0.1))


@pytest.mark.parametrize("noun", CONTRACTS)
def test_the_example_keeps_its_contract(noun, tmp_path):
    (module,) = import_plugin_files([saved(noun, tmp_path)])
    (plugin,) = getattr(module, CONTRACTS[noun].hook)()
    check_plugin(plugin())


def test_a_unit_model_takes_at_most_25_lines():
    assert len(SECTIONS["unit model"]["python"].splitlines()) <= 25


def test_the_example_test_passes(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "hill", *import_plugin_files([saved("unit model", tmp_path)]))
    names = {}
    exec(SECTIONS["Testing a plugin"]["python"], names)
    names["test_hill"]()


def test_all_the_examples_run_in_one_study(tmp_path):
    settings = tomllib.loads("\n".join(SECTIONS[noun]["toml"] for noun in CONTRACTS))
    settings["model"]["fixed"] = {"dispersion": 0.5}
    settings |= {
        "plugins": [saved(noun, tmp_path) for noun in CONTRACTS],
        "data": {"unit": ["id"], "observations": simulated_table()},
        "sampling": {"target_ess": 100, "pool_ess": 400, "workers": 1},
        "report": False,
    }
    results = hierx.run(hierx.build_study(settings), out=tmp_path / "results")
    assert "sd_centre" in set(results.population.query("population == 'robust'")["term"])
    assert list(results.inclusion["prior_probability"]) == pytest.approx([1 / 3] * 4)
    assert set(pd.read_csv(tmp_path / "results" / "cv.csv")["parameter"]) == {"emax/ec50"}
