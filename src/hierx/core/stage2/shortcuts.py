"""The two usual shortcuts, for people who compare methods. Each is the same engine on a simplified cohort."""

from dataclasses import dataclass, replace

import numpy as np

from hierx.core.model.estimators import Block
from hierx.core.numerics.arrays import FloatArray, IntArray
from hierx.core.population.changing import with_coefficients
from hierx.core.population.design import Design
from hierx.core.stage1.pool import CHAINS, Pool
from hierx.core.stage2.cohort import Cohort, LogLikelihood
from hierx.core.study.updates import UpdateRule


def simplified(cohort: Cohort, design: Design, rule: UpdateRule) -> tuple[Cohort, Design]:
    """What this update fits. Unless it is a shortcut, that is the cohort itself."""
    if rule.approximation == "point":
        return _point_estimates(cohort), replace(
            design, parameters=tuple(each for each in design.parameters if not each.shared)
        )
    if rule.approximation == "normal":
        return NormalApproximation(cohort.stage1, cohort.units, cohort.fits, cohort.stored), design
    return cohort, with_coefficients(design, cohort.model)


def _point_estimates(cohort: Cohort) -> Cohort:
    """Each unit is known exactly, at its stage-1 medians."""
    pools = [Pool.of([Block(medians[:, None], np.zeros(1), 1.0)] * CHAINS) for medians in cohort.medians()]
    return replace(cohort, stored=lambda unit, doubling: pools[unit])


@dataclass(frozen=True, eq=False)
class NormalApproximation(Cohort):
    """Each unit's likelihood is taken to be the normal distribution with its stage-1 mean and covariance."""

    def bind_likelihood(self, units: IntArray) -> LogLikelihood:
        pools = [self.pool(unit) for unit in units]
        centres = np.array([pool.centre for pool in pools])[..., None]
        covariances = np.array([np.atleast_2d(np.cov(pool.deviations, aweights=pool.weight)) for pool in pools])
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances))

        def evaluate(z: FloatArray, prior_weights: FloatArray) -> FloatArray:
            return -0.5 * np.square(whiteners @ (z - centres)).sum(axis=1)

        return evaluate
