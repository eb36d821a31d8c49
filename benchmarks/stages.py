"""hierx's two stages in this process, without start-up, files or tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

import hierx
from benchmarks.harness import timed
from hierx.core.model.spreads import spreads
from hierx.core.numerics.summary import STATISTICS
from hierx.core.population.design import build_design
from hierx.core.run.plan import plan_study
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.fit import fit_population
from hierx.core.study.schema import STAGE1


class Stages:
    """Fits the study's first `n_units` units. Each timing follows an untimed call that loads the compiled code."""

    def __init__(self, settings, n_units=None):
        self.plan = plan_study(hierx.build_study(settings))
        stage, units = self.plan.stages[STAGE1], self.plan.datasets[STAGE1].units[:n_units]
        stage.fit(units[0])
        results, self.unit_seconds = zip(*(timed(stage.fit, unit) for unit in units), strict=True)
        fits, pools = zip(*results, strict=True)
        self.cohort = Cohort(stage, units, fits, lambda unit, doubling: None if doubling else pools[unit])

    def population_seconds(self, name):
        """Every fit starts from the base pools, so it pays for any further draws that it needs."""
        cohort, settings = self.cohort, self.plan.fit_settings(name)
        covariates = self.plan.datasets[STAGE1].covariates
        found = spreads(cohort.model, cohort.units)
        design, designing = timed(build_design, self.plan.study, name, cohort.model, covariates, found)
        fit_population(replace(cohort, drawn={}), design, replace(settings, max_sweeps=100))
        return designing + timed(fit_population, replace(cohort, drawn={}), design, settings)[1]

    def beside(self, bench, peer, runs, to_target=None, per_draw=None):
        """Compare stage 1 with a peer's runs, given by the unit's position and on the natural scale."""
        fits, target = self.cohort.fits, self.cohort.stage1.pool_ess
        ours, effective = np.mean(self.unit_seconds), np.mean([fit.effective_draws for fit in fits])
        theirs = np.mean([run.seconds_to(target, tails=True) for run in runs.values()])
        bench.ratio(f"to the target for a unit, {peer} / hierx", theirs, ours, to_target)
        bench.ratio(f"per effective draw, {peer} / hierx", theirs / target, ours / effective, per_draw)
        gaps = {}  # of medians, since means can hang on a tail that a short chain never visits
        for position, run in runs.items():
            quantities = fits[position].quantities
            medians = dict(zip(quantities.names, quantities.statistics[:, STATISTICS.index("q50")], strict=True))
            error = 0.5 * np.sqrt(1 / run.ess(tails=True) + 1 / fits[position].effective_draws)
            for name, draws in run.draws.items():
                gaps[self.cohort.units[position].label, name] = (np.mean(draws < medians[name]) - 0.5) / error
        least = min(run.ess(tails=True) for run in runs.values())
        bench.agree(f"medians, {peer}", pd.Series(gaps), 1, f"(peer: least ESS {least:.0f})")


def natural(run, model):
    """A run on the population scale, turned to the natural one."""
    scales = {parameter.name: parameter.natural for parameter in model.parameters}
    return replace(run, draws={name: scales[name](draws) for name, draws in run.draws.items()})
