"""What a second run reuses, and that the numbers depend on the study alone."""

import importlib
import os
import shutil
import sys
import threading

import pandas as pd
import pytest
from running_study import MODEL, N_UNITS, edit, start, stored, tables

import hierx
from hierx.core.run.fingerprint import fingerprint

EVERYTHING = {"units": N_UNITS, "populations": 2, "validations": 2}


def test_a_second_run_samples_nothing(study, out, reference, sampled):
    hierx.run(study, out)
    assert not sampled
    assert tables(out) == tables(reference)


def test_a_second_process_neither_samples_nor_compiles_and_prints_to_an_ascii_terminal(study, out, reference):
    before, out = stored(out), out.rename(out.with_name("résultats"))
    process = start(study, out, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    printed, progress = process.communicate()
    assert (process.returncode, progress) == (0, "")
    assert "Results are in" in printed
    assert (stored(out), tables(out)) == (before, tables(reference))


def test_changing_one_units_data_refits_that_unit_only(study, out, sampled):
    data = pd.read_csv(study.with_name("data.csv"), dtype=str)
    data.loc[0, "dv"] = str(float(data.loc[0, "dv"]) + 0.1)
    data.to_csv(study.with_name("data.csv"), index=False)
    hierx.run(study, out)
    assert sampled == EVERYTHING | {"units": 1}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"seed": 2}, EVERYTHING),
        ({"model": {"priors": {"slope": {"kind": "normal", "sd": 50}}}}, EVERYTHING),
        ({"hyperpriors": {"all": {"sd": {"kind": "half_normal", "scale": 2}}}}, {"populations": 2, "validations": 2}),
        ({"populations": {"older": {"include": {"level": ["age"]}}}}, {"populations": 1, "validations": 1}),
        ({"cross_validation": {"score_error": 0.3}}, {"validations": 2}),
    ],
)
def test_a_change_costs_what_depends_on_it_and_gives_a_fresh_runs_numbers(study, out, sampled, change, expected):
    hierx.run(hierx.load_study(study, **change), out)
    assert sampled == expected
    hierx.run(hierx.load_study(study, **change), out.with_name("fresh"))
    assert tables(out) == tables(out.with_name("fresh"))


def slope(results):
    return results.units.query("analysis == 'stage1' and parameter == 'slope'")["mean"].mean()


def test_editing_a_plugin_file_refits_even_after_the_study_was_loaded(study, tmp_path):
    loaded = hierx.load_study(study, populations={}, cross_validation=None)
    edit(study.with_name("model.py"), "1 * theta", "2 * theta")
    old = hierx.run(loaded, tmp_path / "out")
    new = hierx.run(hierx.load_study(study, populations={}, cross_validation=None), tmp_path / "out")
    assert slope(new) == pytest.approx(slope(old) / 2, rel=0.02)


def test_a_class_in_a_notebook_is_refitted_when_it_or_its_globals_change(study, tmp_path, sampled):
    def run():
        data = {"unit": ["id"], "observations": study.with_name("data.csv")}
        model, sampling = cell["Straight"](error="additive"), {"workers": 1, "pool_ess": 400}
        return slope(hierx.run({"data": data, "model": model, "sampling": sampling, "report": False}, tmp_path / "out"))

    cell = {"__name__": "__main__", "FACTOR": 1}
    exec(MODEL.replace("1 * theta", "FACTOR * theta"), cell)
    first = run()
    assert (run(), sampled["units"]) == (first, N_UNITS)
    cell["FACTOR"] = 2
    assert run() == pytest.approx(first / 2, rel=0.02)
    exec(MODEL.replace("1 * theta", "4 * theta"), cell)
    assert run() == pytest.approx(first / 4, rel=0.02)
    cell["LOCK"] = threading.Lock()
    exec(MODEL.replace("1 * theta", "bool(LOCK) * theta"), cell)
    with pytest.raises(hierx.InputError, match="Straight uses a value that cannot be copied"):
        run()


def test_a_module_edited_after_its_import_shares_no_key_with_a_later_process(study, monkeypatch):
    monkeypatch.syspath_prepend(study.parent)
    plugin = importlib.import_module("model").Straight()
    edit(study.with_name("model.py"), "1 * theta", "20 * theta")
    stale = fingerprint(plugin)
    del sys.modules["model"]
    monkeypatch.setattr("hierx.core.run.fingerprint.STARTED", float("inf"))
    assert fingerprint(importlib.import_module("model").Straight()) != stale
    del sys.modules["model"]


def test_two_workers_give_the_same_numbers(study, reference, tmp_path, sampled, monkeypatch):
    monkeypatch.setattr("hierx.core.run.workers.WORTH_STARTING", -1)
    hierx.run(hierx.load_study(study, sampling={"workers": 2}), tmp_path / "out")
    assert not sampled  # so all of it was done in the workers
    assert tables(tmp_path / "out") == tables(reference)


def test_refits_are_stored_in_parts_and_a_lost_part_is_the_only_one_computed_again(study, tmp_path, monkeypatch):
    monkeypatch.setattr("hierx.core.cross_validation.parts.REFITS_PER_PART", 4)
    refitting = hierx.load_study(study, cross_validation={"refit": True})
    hierx.run(refitting, out := tmp_path / "out")
    first, before = tables(out), stored(out)
    lost = sorted(out.glob("store/folds-*-2.h5"))
    assert len(lost) == 2
    lost[0].unlink()
    hierx.run(refitting, out)
    assert {name for name, _ in stored(out).items() - before.items()} == {lost[0].name}
    assert tables(out) == first


def test_shuffled_rows_give_the_same_numbers(study, reference, tmp_path):
    data = study.with_name("data.csv")
    pd.read_csv(data, dtype=str).sample(frac=1, random_state=1).to_csv(data, index=False)
    hierx.run(study, tmp_path / "out")
    assert tables(tmp_path / "out") == tables(reference)


def test_a_pandas_table_and_no_folder_give_the_same_numbers(study, reference):
    table = pd.read_csv(study.with_name("data.csv"))
    results = hierx.run(hierx.load_study(study, observations=table))
    for name, expected in hierx.load_results(reference).tables.items():
        pd.testing.assert_frame_equal(results.tables[name], expected, check_dtype=False, check_exact=True)


def test_pools_enlarged_by_an_earlier_run_change_nothing(study, reference, tmp_path):
    hierx.run(hierx.load_study(study, sampling={"target_ess": 8000}, cross_validation=None), tmp_path / "out")
    assert sum(name.startswith("unit") for name in stored(tmp_path / "out")) > N_UNITS
    hierx.run(study, tmp_path / "out")
    assert tables(tmp_path / "out") == tables(reference)


def test_tables_of_an_earlier_run_go_even_if_the_store_was_deleted(study, out):
    assert "scores.csv" in tables(out)
    shutil.rmtree(out / "store")
    results = hierx.run(hierx.load_study(study, populations={}, cross_validation=None), out)
    assert {path.stem for path in out.glob("*.csv*")} == set(results.tables)
