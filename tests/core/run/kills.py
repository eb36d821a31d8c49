"""Stop runs at random moments, and check what each leaves.

Run it as `python tests/core/run/kills.py [COUNT] [SIGKILL or SIGINT]`.
"""

import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[2]))

from running_study import start, stored, tables, wait_for, write_study

import hierx


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def stop(process, number):
    """Signal the driver alone, or for Ctrl-C its workers too. No worker may outlive it. Returns its standard error."""
    children = []
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    for child in children if number == signal.SIGINT else ():
        with suppress(psutil.NoSuchProcess):
            child.send_signal(number)
    _, message = process.communicate(timeout=30)
    wait_for(lambda: not any(map(alive, children)), 10)
    return message


def kill_and_resume(study, earlier, reference, out, moment, number=signal.SIGKILL, workers=1):
    """`earlier` holds another run's results, which this one replaces. Returns the run's status and standard error."""
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(earlier, out, ignore=shutil.ignore_patterns("*-*.h5", "lock"))
    process = start(study, out, "--quiet", "--workers", str(workers))
    try:
        wait_for(lambda: (out / "store" / "lock").exists())
        moment(process)
    finally:
        message = stop(process, number)
    left, finished = tables(out), stored(out)
    assert any(left.items() <= tables(run).items() for run in (earlier, reference)), "two runs are mixed"
    if (out / "results.h5").exists():
        source = reference if hierx.load_results(out).provenance["study"]["seed"] == 1 else earlier
        assert left == tables(source)
    results = hierx.run(study, out)
    assert not any("damaged" in finding.text for finding in results.findings)
    assert finished.items() <= stored(out).items(), "finished work was done again"
    assert tables(out) == tables(reference)
    assert not list(out.glob("*.kept"))
    return process.returncode, message, len(finished)


def main(folder, count=50, name="SIGKILL"):
    study, rng, outcomes = write_study(folder), random.Random(1), Counter()
    hierx.run(hierx.load_study(study, seed=2), folder / "earlier")
    hierx.run(study, folder / "reference")
    out, total = folder / "out", len(stored(folder / "reference"))
    for index in range(int(count)):
        tasks, delay = rng.randint(0, total + 5), rng.random()

        def moment(process, tasks=tasks, delay=delay):
            """Spread over the work, and not over the clock, most of which goes on imports."""
            ready = (lambda: len(stored(out)) >= tasks) if tasks <= total else (out / "store" / "staged").exists
            wait_for(lambda: ready() or process.poll() is not None)
            time.sleep(delay * (0.1 if tasks else 1))

        status, message, finished = kill_and_resume(
            study, folder / "earlier", folder / "reference", out, moment, signal.Signals[name], 1 + (index % 5 == 0)
        )
        assert "Traceback" not in message, message
        print(f"{index + 1}: status {status}, with {finished} of {total} tasks stored", flush=True)
        outcomes[status] += 1
    print(f"Every run resumed to the same numbers. Statuses: {dict(outcomes)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
