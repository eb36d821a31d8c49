"""Gather a run's tables, draws and findings into its results."""

from importlib.metadata import version

import numpy as np

from hierx.core.arrays import FloatArray
from hierx.core.outcome import Analysis, Outcome
from hierx.core.output import checks, estimates
from hierx.core.results import Results

LIBRARIES = ("hierx-bayes", "numpy", "scipy", "numba", "pandas", "emcee")


def assemble(outcome: Outcome) -> Results:
    tables = {
        "units": estimates.units_table(outcome),
        "population": estimates.population_table(outcome),
        "inclusion": estimates.inclusion_table(outcome),
        "pools": checks.pools_table(outcome),
        "pool_checks": checks.pool_checks_table(outcome),
    }
    findings = list(checks.check_findings(outcome))
    sources = {
        name: (each, np.array([fit.sketch for fit in each.cohort.fits]))
        for name, each in outcome.analyses.items()
        if each.cohort.fits
    }
    sources |= {name: (each.analysis, each.fit.z) for name, each in outcome.populations.items()}
    return Results(
        tables,
        {},
        {
            name: dict(zip(each.fit.draws.terms, each.fit.draws.values, strict=True))
            for name, each in outcome.populations.items()
        },
        {name: _natural(analysis, z) for name, (analysis, z) in sources.items()},
        {name: estimates.unit_keys(analysis) for name, (analysis, _) in sources.items()},
        findings,
        {"study": outcome.study.model_dump(mode="json"), "versions": {name: version(name) for name in LIBRARIES}},
    )


def _natural(analysis: Analysis, z: FloatArray) -> dict[str, FloatArray]:
    return {each.name: each.natural(z[:, index]) for index, each in enumerate(analysis.cohort.model.parameters)}
