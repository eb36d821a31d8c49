"""Every release's stored result still opens. make.py writes them, and a released one is never written again."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import hierx
from hierx.cli import app
from hierx.core.results.csv_text import write_csv

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.h5"))


def test_the_first_release_is_kept():
    assert "0.1.0" in [folder.name for folder in RELEASES]


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_it_opens_whole(folder):
    results = hierx.load_results(folder)
    assert results.provenance["versions"]["hierx-bayes"] == folder.name
    assert {"inclusion", "scores", "comparison"} <= results.tables.keys()
    for name in ("population", "units"):
        write_csv(results.tables[name], text := io.StringIO())
        assert text.getvalue() == (folder / f"{name}.csv").read_text(encoding="utf-8")
    for row in results.population.query("term == 'intercept'").to_dict("records"):
        draws = results.draws(row["population"])[row["parameter"], "intercept"]
        assert draws.mean() == pytest.approx(row["mean"], abs=0.5 * row["sd"])  # the stored draws are thinned
    for analysis in ("stage1", "fit", "plain", "selected"):
        assert np.isfinite(results.unit_draws(analysis)["level"]).all()
    assert "selected" in repr(results)


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_its_report_is_drawn_again(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert CliRunner().invoke(app, ["report", str(copy)], catch_exceptions=False).exit_code == 0
    page = (copy / "report.html").read_text(encoding="utf-8")
    assert page.count("<figure") >= len(hierx.load_results(copy).figures) > 3
