"""Store a small result of this release, from simulated data.

Run it as `python tests/core/results/stored/make.py`, once for each release.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[2]))

from line_studies import NESTED, line_study, lines  # noqa: E402

import hierx  # noqa: E402
from hierx.results import save_results  # noqa: E402


def thinned(draws):
    """Draws are most of the file's size."""
    return {name: {key: each[:, ::10].copy() for key, each in own.items()} for name, own in draws.items()}


if __name__ == "__main__":
    study = line_study(
        lines(8).iloc[::2],
        methods={"fit": {"estimator": "least_squares"}},
        covariates={"all": {"columns": ["age"]}},
        populations={"plain": {}, "selected": {"structure": NESTED, "select": ["all"]}},
        hyperpriors={"all": {"sd": {"kind": "half_normal", "scale": 1}}},
        cross_validation={"score_error": 0.2},
        sampling={"workers": 1, "pool_ess": 200, "target_ess": 50},
        report=False,
    )
    release = HERE / version("hierx-bayes")
    release.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as out:
        results = hierx.run(study, out)
        small = replace(
            results, population_draws=thinned(results.population_draws), unit_values=thinned(results.unit_values)
        )
        save_results(small, Path(out), report=False)
        for name in ("results.h5", "population.csv", "units.csv"):
            shutil.copyfile(Path(out, name), release / name)
