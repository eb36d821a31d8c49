"""Damaged, newer and foreign files in a results folder."""

import pickle
import warnings
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tables as pytables
from running_study import stored, tables
from typer.testing import CliRunner

import hierx
from hierx.cli import app
from hierx.core.results import archive


def seal(path):
    content = path.read_bytes()
    path.write_bytes(content + zlib.crc32(content).to_bytes(4))


def assert_refused(folder, words="damaged, or was not written by hierx"):
    result = CliRunner().invoke(app, ["report", str(folder)])
    assert result.exit_code == 2, result.exception
    assert words in result.stderr


def test_damaged_files_in_the_store_are_named_and_computed_again(study, out, reference):
    paths = [sorted(out.glob(f"store/{kind}-*.h5"))[0] for kind in ("unit", "population", "folds")]
    content = paths[0].read_bytes()
    paths[0].write_bytes(content[:5000] + bytes([content[5000] ^ 1]) + content[5001:])
    paths[1].write_bytes(b"")
    archive.write(paths[2], {"something_else": 1})
    results = hierx.run(study, out)
    assert any("damaged file" in finding.text for finding in results.findings)
    assert tables(out) == tables(reference)


def test_a_damaged_results_file_is_refused_and_a_run_replaces_it(study, out):
    (out / "results.h5").write_bytes((out / "results.h5").read_bytes()[:-100])
    assert_refused(out)
    hierx.run(study, out)
    assert hierx.load_results(out).status == 0


def test_a_newer_versions_folder_is_refused_and_left_alone(study, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        archive.write(out / "results.h5", {"unknown": 1})
    before = stored(out), tables(out)
    assert_refused(out, "Upgrade hierx")
    with pytest.raises(hierx.InputError, match="Upgrade hierx"):
        hierx.run(hierx.load_study(study, seed=5), out)
    assert (stored(out), tables(out)) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda results: None,
        lambda results: [1, 2],
        lambda results: replace(results, tables={}),
        lambda results: replace(results, findings=["text"]),
        lambda results: replace(results, plot_tables={}),
        lambda results: replace(results, tables={name: table.iloc[:, :1] for name, table in results.tables.items()}),
    ],
)
def test_wrong_content_under_a_right_checksum_is_refused(out, spoil):
    archive.write(out / "results.h5", {"results": spoil(hierx.load_results(out))})
    assert_refused(out)


def test_a_right_checksum_on_something_that_is_not_hdf5_is_refused(tmp_path):
    (tmp_path / "results.h5").write_bytes(b"not HDF5" * 100)
    seal(tmp_path / "results.h5")
    assert_refused(tmp_path)


class Touch:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("place", ["version", "attributes", "object_array", "class_name"])
def test_opening_a_folder_runs_no_code(tmp_path, place):
    path, marker = tmp_path / "results.h5", tmp_path / "ran"
    with warnings.catch_warnings(action="ignore"), pytables.open_file(path, "w") as file:
        group = file.create_group("/", "results")
        file.root._v_attrs.format_version = Touch(marker) if place == "version" else 1
        if place == "object_array":
            file.create_vlarray(group, "json", pytables.ObjectAtom()).append(Touch(marker))
        else:
            text = b'{"Touch": [["path", "ran"]]}' if place == "class_name" else b"[]"
            array = file.create_array(group, "json", np.frombuffer(text, np.uint8))
            for node in (file.root, group, array) if place == "attributes" else ():
                for name in ("TITLE", "FILTERS", "FLAVOR", "other"):
                    node._v_attrs._g_setattr(node, name, np.bytes_(pickle.dumps(Touch(marker), 0)))
    seal(path)
    assert_refused(tmp_path)
    assert not marker.exists()
    if place != "class_name":  # the file is a fair test: PyTables would run it if allowed
        with warnings.catch_warnings(action="ignore"), pytables.open_file(path, allow_pickle=True) as file:
            assert place != "object_array" or file.root.results.json.read() == [None]
        assert marker.exists()


def test_a_folders_list_of_files_cannot_remove_one_outside_it(study, out):
    (out / ".written").write_text(f"../study/data.csv\n{study}")
    hierx.run(study, out)
    assert study.exists()
    assert study.with_name("data.csv").exists()


def test_a_report_and_figures_drawn_later_go_with_their_run(study, out, monkeypatch):
    def save_figures(self, folder, format):
        folder.mkdir()
        (folder / f"fits.{format}").touch()
        return [folder / f"fits.{format}"]

    monkeypatch.setattr(hierx.Results, "save_figures", save_figures)
    monkeypatch.setattr(hierx.Results, "save_report", lambda self, path: path.touch())
    assert CliRunner().invoke(app, ["report", str(out), "--figures", "svg"]).exit_code == 0
    drawn = [out / "report.html", out / "figures" / "fits.svg"]
    assert all(path.exists() for path in drawn)
    hierx.run(study, out)
    assert not any(path.exists() for path in drawn)
