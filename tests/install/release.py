"""Install a wheel, and from a git URL; run the aspart example from each, read-only and outside the checkout.

Run it as `python tests/install/release.py`, on Linux or macOS. Only committed work is tested. As root, it runs hierx as
`nobody`, who must be able to read this Python.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import venv
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CLUTTER = re.compile(r"__pycache__|\.(pyc|nbi|nbc|h5)$|/results/|/store/|_cache/|\.venv/")
QUICKER = "score_error = 1\n\n[sampling]\ntarget_ess = 300\n"  # the study ends with its [cross_validation] table


def run(*command, **options):
    print("$", *command, flush=True)
    return subprocess.run(command, check=True, **options)


def environment(folder, *requirements):
    venv.create(folder, with_pip=True, symlinks=True)
    run(folder / "bin" / "pip", "install", "--quiet", *requirements)
    return folder / "bin"


def build(folder):
    """The wheel, made from the sdist of a clone in which hierx has been used."""
    clone = folder / "clone"
    run("git", "clone", "--quiet", CHECKOUT, clone)
    for name in ("examples/aspart/results/units.csv", "examples/aspart/out/units.csv", "src/hierx/__pycache__/a.nbi"):
        (clone / name).parent.mkdir(parents=True)
        (clone / name).touch()
    programs = environment(folder / "builder", "build")
    run(programs / "python", "-m", "build", "--outdir", folder / "dist", clone, stdout=subprocess.DEVNULL)
    (sdist,), (wheel,) = folder.glob("dist/*.tar.gz"), folder.glob("dist/*.whl")
    with tarfile.open(sdist) as source, zipfile.ZipFile(wheel) as built:
        names = [*source.getnames(), *built.namelist()]
    assert not [name for name in names if CLUTTER.search(name) or "/out/" in name]
    assert "hierx/examples/aspart/study.toml" in names
    run(programs / "pip", "install", "--quiet", "--no-deps", "--editable", clone)
    assert not list(folder.glob("builder/lib/*/site-packages/hierx")), "an editable install holds a copy"
    return wheel


def run_example(folder, requirement):
    programs, home = environment(folder / "venv", requirement), folder / "home"
    home.mkdir()
    user = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    if user:
        shutil.chown(home, "nobody")

    def hierx(*arguments):
        started, variables = time.perf_counter(), {"HOME": str(home), "PATH": os.defpath}
        done = run(programs / "hierx", *arguments, cwd=home, env=variables, stderr=subprocess.PIPE, text=True, **user)
        print(f"{done.stderr}{time.perf_counter() - started:.0f} s", flush=True)
        return done.stderr

    def compiled():
        return {path: path.stat().st_mtime_ns for path in home.rglob("*.nbc")}

    run("chmod", "-R", "a+rX,a-w", folder / "venv")
    try:
        hierx("example", "aspart", "aspart")
        with (home / "aspart" / "study.toml").open("a") as study:
            study.write(QUICKER)
        assert "Compiling" in hierx("run", "aspart/study.toml", "--out", "results")
        assert (home / "results" / "report.html").exists()
        assert (cached := compiled())
        assert not hierx("run", "aspart/study.toml", "--out", "results"), "a second run did some work"
        assert "Compiling" not in hierx("run", "aspart/main_effects.toml", "--out", "elsewhere")
        assert compiled() == cached
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.stderr}{error}")
    finally:
        run("chmod", "-R", "u+w", folder / "venv")


def main(folder):
    os.umask(0o022)
    folder.chmod(0o755)
    run_example(folder / "wheel", build(folder))
    run_example(folder / "git", f"git+{(folder / 'clone').as_uri()}")
    print("Both installations ran the example.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
