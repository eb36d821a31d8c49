"""A unit's marginal likelihood from equally weighted posterior draws."""

import numpy as np

from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray, log_sum_exp
from hierx.core.numerics.mixture import Mixture

DRAWS = 4096


def log_evidence(target: UnitTarget, z: FloatArray, rng: np.random.Generator) -> float:
    """Bridge sampling (Meng and Wong, 1996) between z[parameter, draw] and a mixture fitted to its other half."""
    training, held_out = (half[:, :: -(-half.shape[1] // DRAWS)] for half in np.array_split(z, 2, axis=1))
    size = training.shape[1]
    mixture = Mixture.fitted(training, np.full(size, 1 / size), 1 + min(size // 300, 5), rng)
    posterior, proposal = (
        target.log_density(each) - mixture.log_density(each)
        for each in (held_out, mixture.sample(DRAWS, rng, stratified=True))
    )
    return bridge(posterior, proposal)


def bridge_terms(first: FloatArray, second: FloatArray, shift: float) -> tuple[FloatArray, FloatArray]:
    """The logs of what the bridge averages over each sample."""
    return -np.logaddexp(first, shift), second - np.logaddexp(second, shift)


def bridge(first: FloatArray, second: FloatArray, balance: float = 0.0) -> float:
    """The log ratio of two densities' integrals, from their log ratio at draws from the first and from the second.

    It is most precise where `balance` is the log of the second sample's effective size over the first's.
    """
    estimate = float(np.median(first))
    for _ in range(100):
        below, above = (
            log_sum_exp(terms) - np.log(terms.size) for terms in bridge_terms(first, second, estimate + balance)
        )
        previous, estimate = estimate, float(above - below)
        if not abs(estimate - previous) > 1e-4:
            break
    return estimate
