"""What a command costs besides its sampling."""

import sys

from benchmarks.aspart import whole_paper
from benchmarks.harness import HIERX, case, compiled_files, execute, stamps
from benchmarks.samplers import compile_seconds


@case
def help_text(bench):
    """`hierx --help`, beside importing NumPy and pydantic."""
    commands = (HIERX, "--help"), (sys.executable, "-c", "import numpy; from pydantic import BaseModel")
    bench.ratio("hierx / imports", *(min(execute(*each).cpu for _ in range(5)) for each in commands), most=2)


@case
def first_run(bench):
    """Theophylline with nothing compiled, beside one Stan compilation."""
    settings, empty = bench.study("theophylline", report=True), {"NUMBA_CACHE_DIR": str(bench.folder())}
    usage, _ = bench.command(settings, bench.folder(), **empty)
    bench.ratio("Stan's compilation / hierx's whole run", compile_seconds(bench, "oral"), usage.cpu, least=1)
    bench.record("it says that it is compiling", "compiling" in usage.output.lower(), least=1)


@case
def cores(bench):
    """The whole aspart paper on two cores and on one, by the wall clock."""
    settings, first, _ = whole_paper(bench)
    walls = {1: [first.wall], 2: []}
    for workers in (2, 1, 2):  # the wall clock also counts whatever else the machine does
        usage, _ = bench.command(settings | {"sampling": settings["sampling"] | {"workers": workers}})
        walls[workers].append(usage.wall)
    bench.record("the slower runs, one / two", max(walls[1]) / max(walls[2]))
    bench.ratio("the faster runs, one / two", min(walls[1]), min(walls[2]), least=1.7)


@case
def rerun(bench):
    """The whole aspart paper again, with nothing changed."""
    settings, first, out = whole_paper(bench)
    before = stamps(out / "store", "*.h5") | compiled_files()
    usage, _ = bench.command(settings, out)
    after = stamps(out / "store", "*.h5") | compiled_files()
    bench.ratio("the first run / the second", first.cpu, usage.cpu)
    bench.record("tasks sampled or kernels compiled", len(after - before), most=0)
