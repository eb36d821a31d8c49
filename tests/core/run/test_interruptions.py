"""Ctrl-C, kills, a full disk and a second run lose nothing."""

import itertools
import shutil
import signal
from pathlib import Path

import pytest
from running_study import start, stored, tables, wait_for, write_study

import hierx
from hierx.results import save_results

resource = pytest.importorskip("resource", reason="these tests use POSIX signals and limits")

from core.run.kills import kill_and_resume  # noqa: E402


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    hierx.run(hierx.load_study(write_study(folder), seed=2), folder / "out")
    return folder / "out"


@pytest.mark.parametrize(
    ("number", "workers", "tasks"), [(signal.SIGKILL, 2, 3), (signal.SIGKILL, 1, 13), (signal.SIGINT, 2, 5)]
)
def test_a_stopped_run_leaves_no_worker_and_resumes(study, earlier, reference, tmp_path, number, workers, tasks):
    out = tmp_path / "out"
    status, message, _ = kill_and_resume(
        study, earlier, reference, out, lambda _: wait_for(lambda: len(stored(out)) >= tasks), number, workers
    )
    if number == signal.SIGINT:
        assert (status, len(message.splitlines())) == (130, 1), message
        assert message.startswith("Interrupted")
    else:
        assert status == -signal.SIGKILL


def test_ctrl_c_inside_a_callback_from_c_is_not_lost(study, tmp_path):
    callback = "ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()"
    study.with_name("model.py").write_text(f"import ctypes, signal, time\n{callback}\ntime.sleep(5)")
    process = start(study, tmp_path / "out")
    _, message = process.communicate()
    assert (process.returncode, len(message.splitlines())) == (130, 1), message


def test_a_stop_at_any_step_of_replacing_the_results_mixes_no_runs(earlier, reference, tmp_path, monkeypatch):
    results, old, new = hierx.load_results(reference), tables(earlier), tables(reference)
    monkeypatch.setattr("hierx.results.write_csv", lambda table, path: path.write_bytes(new[path.name]))
    monkeypatch.setattr("hierx.core.results.archive.write", lambda path, parts: path.write_bytes(b"new"))

    def stopping(function, steps):
        def step(*arguments, **options):
            if next(steps, None) is None:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return step

    for allowed in itertools.count():
        out = shutil.copytree(earlier, tmp_path / str(allowed), ignore=shutil.ignore_patterns("*-*.h5"))
        with monkeypatch.context() as patch:
            steps = iter(range(allowed))
            for name in ("unlink", "replace"):
                patch.setattr(Path, name, stopping(getattr(Path, name), steps))
            try:
                save_results(results, out, False)
                break
            except KeyboardInterrupt:
                pass
        assert tables(out).items() <= old.items() or tables(out).items() <= new.items()
        assert not (out / "results.h5").exists() or tables(out) == old
        save_results(results, out, False)
        assert (tables(out), list(out.glob("*.kept"))) == (new, [])
    assert allowed > 2 * len(new)


def test_a_full_disk_gives_a_message_and_leaves_the_earlier_results(study, earlier, reference, tmp_path):
    out = shutil.copytree(earlier, tmp_path / "out")
    limit = (reference / "results.h5").stat().st_size // 2
    process = start(study, out, "--quiet", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    _, message = process.communicate()
    assert (process.returncode, len(message.splitlines())) == (1, 1), message
    assert "Free some space" in message
    assert tables(out) == tables(earlier)
    assert len(stored(out)) > len(stored(earlier))
    assert not list(out.rglob("*.partial"))
    hierx.run(study, out)
    assert tables(out) == tables(reference)


def test_a_second_run_into_a_busy_folder_is_refused(study, reference, tmp_path):
    first = start(study, tmp_path / "out")
    wait_for(lambda: stored(tmp_path / "out"))
    first.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(hierx.InputError, match="another run"):
            hierx.run(hierx.load_study(study, seed=2), tmp_path / "out")
    finally:
        first.send_signal(signal.SIGCONT)
    first.communicate()
    assert (first.returncode, tables(tmp_path / "out")) == (0, tables(reference))
