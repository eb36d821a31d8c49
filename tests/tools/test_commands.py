"""Slips in a command's paths, and the version."""

from importlib.metadata import version

import pytest
from line_studies import line_study, lines
from typer.testing import CliRunner

import hierx
from hierx.cli import app


def test_the_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"hierx {version('hierx-bayes')}\n")


def test_a_file_in_place_of_a_results_folder(tmp_path):
    (path := tmp_path / "results.h5").write_text("mine")
    with pytest.raises(hierx.InputError, match="is a file"):
        hierx.load_results(path)
    with pytest.raises(hierx.InputError, match="is a file"):
        hierx.run(line_study(lines(2)), path)
    assert path.read_text() == "mine"
