"""Bad input and failed work, through the command line."""

import pandas as pd
import pytest
from running_study import N_UNITS, edit, stored
from typer.testing import CliRunner

import hierx
from hierx.cli import app
from hierx.core.run.workers import Task, Workers

FAULTY = """
import hierx
from hierx import Discrepancy, PopulationStructure


class Faulty(PopulationStructure):
    kind: Literal["faulty"] = "faulty"

    def columns(self):
        return []

    def groups(self, table):
        return {}

    def update(self, residuals, previous, rng):
        FAULT


class Broken(Discrepancy):
    kind: Literal["broken"] = "broken"

    def evaluate(self, observed, predicted, parameters):
        raise KeyError("oops")
"""


def run(study, out, *options):
    result = CliRunner().invoke(app, ["run", str(study), "--out", str(out), "--quiet", *options])
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    return result


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add_faulty_plugins(study, fault):
    with study.with_name("model.py").open("a") as file:
        file.write(FAULTY.replace("FAULT", fault))


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("data.csv", ",dv", ",level", ["data.csv", "dv"]),
        ("study.toml", "target_ess", "target_es", ["study.toml", "target_es", "target_ess"]),
        ("study.toml", '"straight"', '"straigt"', ["study.toml", "straigt", "straight"]),
        ("study.toml", "false }", 'false }, priors.slope = { kind = "uniform", low = 0, high = inf }', ["slope"]),
        ("study.toml", '"noise"', '"height"', ["height"]),
        ("study.toml", "workers = 1", 'scheduler = "nonsense://"', ["sampling.scheduler"]),
        ("model.py", "def predict", "def predict predict", ["model.py", "SyntaxError"]),
    ],
)
def test_bad_input_gets_one_message_and_leaves_earlier_results(study, out, sampled, file, old, new, words):
    before = everything(out)
    edit(study.with_name(file), old, new)
    result = run(study, out)
    assert (result.exit_code, result.stdout) == (2, "")
    assert [line.startswith("Error: ") for line in result.stderr.splitlines()].count(True) == 1
    assert all(word in result.stderr for word in words), result.stderr
    assert not sampled
    assert everything(out) == before


@pytest.mark.parametrize("name", ["units.csv", "scores.csv", "*.csv"])
def test_the_folder_of_the_studys_data_is_refused(study, sampled, name):
    study.with_name("data.csv").rename(study.with_name(name.replace("*", "units")))
    edit(study, "data.csv", name)
    before = everything(study.parent)
    result = run(study, study.parent)
    assert (result.exit_code, dict(sampled)) == (2, {})
    assert "a folder of their own" in result.stderr
    assert everything(study.parent) == before


def test_other_files_with_a_results_name_are_kept(study, tmp_path):
    for name in ("units.csv", "units.csv.kept", "report.html"):
        (tmp_path / name).write_text(name)
    hierx.run(hierx.load_study(study, populations={}, cross_validation=None), tmp_path)
    kept = [(tmp_path / name).read_text() for name in ("units.csv.kept.kept", "units.csv.kept", "report.html")]
    assert kept == ["units.csv", "units.csv.kept", "report.html"]


@pytest.mark.parametrize(("fault", "again"), [("return theta[:, [0]] * unit.times * float('nan')", 0), ("1 / 0", 1)])
def test_a_unit_that_cannot_be_fitted_is_named_and_the_rest_go_on(study, tmp_path, sampled, fault, again):
    edit(study.with_name("model.py"), "unit):\n", f"unit):\n        if unit.key == ('u3',):\n            {fault}\n")
    result = run(study, tmp_path / "out")
    assert result.exit_code == 3
    assert "could not fit u3" in result.stdout
    assert pd.read_csv(tmp_path / "out" / "units.csv").dropna(subset="mean")["id"].nunique() == N_UNITS - 1
    assert set(pd.read_csv(tmp_path / "out" / "population.csv")["population"]) == {"plain", "selected"}
    sampled.clear()
    assert (run(study, tmp_path / "out").exit_code, sampled.total()) == (3, again)


def test_a_missed_target_gives_status_3(study, out):
    edit(study, "target_ess = 100", "target_ess = 50000, max_sweeps = 100")
    edit(study, "cross_validation = { score_error = 0.2 }", "")
    result = run(study, out)
    assert result.exit_code == 3
    assert "target" in result.stdout


def test_a_plugins_exception_in_stage_2_loses_nothing_else(study, tmp_path):
    add_faulty_plugins(study, "1 / 0")
    edit(study, "plain = {}", 'plain = {}\nbad = { structure = "faulty" }')
    edit(study, "score_error = 0.2", 'score_error = 0.2, discrepancy = "broken"')
    assert run(study, tmp_path / "out").exit_code == 3
    results = hierx.load_results(tmp_path / "out")
    said = {text.split("'")[1]: text for text in (each.text for each in results.findings if each.level == "problem")}
    assert all(word in said["bad"] for word in ("ZeroDivisionError", "model.py, line"))
    assert all(word in said["plain"] for word in ("cross-validation", "KeyError: 'oops'"))
    assert set(results.population["population"]) == {"plain", "selected"}


def test_a_worker_that_dies_gives_a_message_and_loses_no_finished_work(study, tmp_path, monkeypatch):
    monkeypatch.setattr("hierx.core.run.workers.WORTH_STARTING", -1)
    add_faulty_plugins(study, "import os; os._exit(1)")
    edit(study, "plain = {}", 'plain = {}\nbad = { structure = "faulty" }')
    result = run(study, tmp_path / "out", "--workers", "2")
    assert result.exit_code == 1
    assert "a worker died" in result.stderr
    assert sum(name.startswith("unit") for name in stored(tmp_path / "out")) >= N_UNITS


def test_a_worker_refuses_a_plugin_file_that_was_edited_during_the_run(study):
    with Workers(2, plugin_files=[str(study.with_name("model.py"))]) as workers:
        edit(study.with_name("model.py"), "1 * theta", "2 * theta")
        with pytest.raises(ChildProcessError, match="changed during the run"):
            workers.run([[Task(abs, (number,), print, 60) for number in (1, 2)]])
