"""Whether a coarser version of the model, such as an ODE solver with a wide tolerance, changes the posterior."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.stage2.chains import Chains
from hierx.core.stage2.cohort import Cohort

STATES = 8  # of each chain
MOST_SHIFT = 0.03  # posterior SDs


def is_too_coarse(chains: Chains, cohort: Cohort) -> bool:
    """Reweighting the draws to the true likelihood moves no mean by more SDs than the SD of the log weights."""
    if chains.cohort.model is cohort.model or not chains.scheme.exact:
        return False
    entries = chains.history.entries[len(chains.history.entries) // 4 :]
    z = np.concatenate([each for _, each in entries[:: max(1, len(entries) // STATES)]], axis=2)
    return _differ(cohort, chains.cohort, z)


def carries_over(cohort: Cohort, z: FloatArray) -> bool:
    """Whether draws z[unit, parameter, draw] depend on their occasions having been solved apart."""
    return _differ(cohort, cohort.coarsened(0), np.ascontiguousarray(z[..., -STATES * WIDTH :]))


def _differ(first: Cohort, second: Cohort, z: FloatArray) -> bool:
    one, other = (each.bind_likelihood(np.arange(len(z)))(z, np.zeros(z.shape[1])) for each in (first, second))
    with np.errstate(invalid="ignore"):
        return not (one - other).sum(axis=0).std() < MOST_SHIFT
