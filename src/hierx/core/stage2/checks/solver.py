"""Whether a coarser version of the model, such as an ODE solver with a wide tolerance, changes the posterior."""

import numpy as np

from hierx.core.stage2.chains import Chains
from hierx.core.stage2.cohort import Cohort

STATES = 8  # of each chain
MOST_SHIFT = 0.03  # posterior SDs


def is_too_coarse(chains: Chains, cohort: Cohort) -> bool:
    """Reweighting the draws to the true likelihood moves no mean by more SDs than the SD of the log weights."""
    if chains.cohort.model is cohort.model:
        return False
    entries = chains.history.entries[len(chains.history.entries) // 4 :]
    z = np.concatenate([each for _, each in entries[:: max(1, len(entries) // STATES)]], axis=2)
    log_weight = (cohort.bind_likelihood(chains.everyone)(z, chains.prior_weights) - chains.evaluate(z)).sum(axis=0)
    return not (np.isfinite(log_weight).all() and log_weight.std() < MOST_SHIFT)
