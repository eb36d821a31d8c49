import json
import pickle
import subprocess
import sys

import pandas as pd
import pytest

from hierx import InputError, build_study, load_study
from hierx.core.contracts.plugin_files import import_plugin_files

STUDY = """plugins = ["model.py"]
[data]
unit = ["ID"]
observations = "data.csv"
[model]
kind = "flat"
"""
MODEL = """
from typing import Literal
import numba, numpy as np
from hierx import CurveModel, Parameter, Uniform

@numba.njit(cache=True)
def double(x):
    return 2 * x

class Base(CurveModel):
    def parameters(self):
        return [Parameter("level", Uniform(low=0, high=9))]

class Flat(Base):
    kind: Literal["flat"] = "flat"
    offset: float = 0.0

    def predict(self, theta, unit):
        return theta + np.zeros(len(unit))
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def test_paths_become_absolute_and_a_file_without_hooks_registers_its_models(path):
    study = load_study(path)
    assert (study.model.kind, study.source) == ("flat", str(path))
    assert (study.plugins, study.data.observations) == ([str(path.with_name("model.py"))], path.with_name("data.csv"))
    assert type(load_study(path).model) is type(study.model)


def test_overrides(path):
    frame = pd.DataFrame({"ID": [1]})
    study = load_study(path, events=frame, covariates=frame, seed=5, model={"offset": 2}, sampling={"target_ess": 99})
    assert study.data.events is frame is study.data.covariates
    assert (study.data.observations, study.seed, study.model.offset, study.sampling.target_ess) == (None, 5, 2, 99)
    assert "<a table of 1 rows>" in json.dumps(study.model_dump(mode="json"))
    assert list(load_study(path, covariates={"size": {"columns": ["WT"]}}).covariates) == ["size"]


def test_a_study_built_in_python(path):
    settings = {"plugins": ["model.py"], "data": {"unit": "ID", "events": "a.csv"}, "model": "flat"}
    assert build_study(settings, path.parent).data.events == path.with_name("a.csv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("observations", "obsevations", r"line 4: data\.obsevations: .*Did you mean 'observations'"),
        ('"flat"', '"flot"', r"line 5: model: .*Did you mean 'flat'"),
        ('"flat"', '"flat"\nofset = 1', r"line 7: model\.ofset: .*Did you mean 'offset'"),
        ('"flat"', '"flat"\noffset = "x"', r"line 7: model\.offset: this should be a number, but it is 'x'"),
        ('"flat"', '"flat"\npriors.level = { kind = "uniform", low = 0, hihg = 1 }', r"level\.hihg: .*mean 'high'"),
        ('"flat"', '"flat"\npriors.level = { kind = "uniform", low = 0, high = inf }', r"line 7: model\.priors\.level"),
        ('"flat"', '"flat"\nfixed = { levl = 1 }', r"model: `fixed` names 'levl'.*Did you mean 'level'"),
        ('unit = ["ID"]', "", r"data\.unit: this key is required"),
        ("[model]", 'columns = { CONC = "dv" }\n[model]', "'CONC' is not a role"),
        ("[model]", 'derived.x = { kind = "log", off = "a" }\n[model]', r"data\.derived\.x\.off: .*mean 'of'"),
        ("[model]", 'missing = "guess"\n[model]', r"data\.missing: this should be 'error', 'impute' or 'drop'"),
        ("[model]", "[model", r"not valid TOML.*line 5"),
        ("model.py", "other.py", r"other\.py is not a Python file"),
    ],
)
def test_a_fault_gets_its_file_place_and_remedy(path, old, new, message):
    path.write_text(STUDY.replace(old, new))
    with pytest.raises(InputError, match=r"study\.toml.*" + message):
        load_study(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numba,", "import numbo,", r"model\.py, line 3: ModuleNotFound"),
        ("predict", "predikt", "define: predict"),
    ],
)
def test_a_fault_in_an_edited_plugin_file_is_reported_every_time(path, old, new, message):
    load_study(path)
    path.with_name("model.py").write_text(MODEL.replace(old, new))
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            load_study(path)


def test_another_process_can_unpickle_the_model_and_reuse_its_compiled_code(path):
    study = load_study(path)
    [module] = import_plugin_files(study.plugins)
    assert module.double(2.0) == 4
    script = (
        "import pickle, sys; from hierx.core.contracts.plugin_files import import_plugin_files;"
        "[module] = import_plugin_files(sys.argv[1:]); module.double(2.0);"
        "print(pickle.load(sys.stdin.buffer).model.kind, sum(module.double.stats.cache_hits.values()))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *study.plugins], input=pickle.dumps(study), capture_output=True
    )
    assert done.stdout.split() == [b"flat", b"1"], done.stderr
