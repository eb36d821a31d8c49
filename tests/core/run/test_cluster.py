"""A real Dask cluster on this machine gives the same numbers."""

import shutil
from pathlib import Path

import pandas as pd
import psutil
import pytest
from running_study import edit, tables

import hierx
from hierx.core.run.store import Store

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


@pytest.fixture(scope="module")
def cluster():
    """Two threads in each worker, so that tasks which shared a buffer or HDF5's state would be found out."""
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    ) as cluster:
        yield cluster


def on(cluster, study):
    return hierx.load_study(study, sampling={"scheduler": cluster.scheduler_address})


def test_a_worker_killed_during_the_run_changes_nothing(cluster, study, reference, tmp_path, sampled, monkeypatch):
    put, victims = Store.put, [psutil.Process(cluster.workers[0].pid)]

    def put_and_kill(*arguments):
        put(*arguments)
        if victims:
            victims.pop().kill()

    monkeypatch.setattr(Store, "put", put_and_kill)
    hierx.run(on(cluster, study), tmp_path / "out")
    assert not victims
    assert not sampled
    assert tables(tmp_path / "out") == tables(reference)


def test_workers_that_cannot_see_the_folder_give_the_same_numbers(cluster, study, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "__reduce__", lambda self: (Store, (tmp_path / "nowhere",)))
    hierx.run(on(cluster, study), tmp_path / "out")
    assert tables(tmp_path / "out") == tables(reference)


def test_with_no_folder_the_pools_go_with_the_tasks(cluster, study, reference):
    expected = hierx.load_results(reference).scores
    pd.testing.assert_frame_equal(hierx.run(on(cluster, study)).scores, expected, check_dtype=False, check_exact=True)


def test_replicates_give_the_same_numbers(cluster, tmp_path, sampled):
    folder = shutil.copytree(Path(__file__).parents[3] / "examples" / "method_comparison", tmp_path / "example")
    alone = hierx.compare(folder / "compare.toml", workers=1, replicates=2)
    sampled.clear()
    edit(folder / "study.toml", "[sampling]", f'[sampling]\nscheduler = "{cluster.scheduler_address}"')
    together = hierx.compare(folder / "compare.toml", replicates=2)
    assert not sampled
    pd.testing.assert_frame_equal(together.estimates, alone.estimates, check_exact=True)


def test_another_version_on_the_workers_is_refused(cluster, study, monkeypatch):
    monkeypatch.setattr("hierx.core.run.fingerprint.engine_code", lambda: b"another")
    with pytest.raises(ChildProcessError, match="another version of hierx"):
        hierx.run(on(cluster, study))
