"""What the MCMC estimators share: where chains start, and how long they run."""

from collections.abc import Callable

import numpy as np

from hierx.core.messages import FitError
from hierx.core.model.estimators import Block
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.diagnostics import worst_ess
from hierx.plugins.estimators.tempering import posterior_particles

TUNING_POINTS = 512
FIRST_LENGTH = 256
MAX_STORED = 1024  # states of each chain; a longer run is thinned as it goes
WARM_UP = 0.25  # the share of each chain that is discarded
EFFECTIVE_PER_CHAIN = 10  # a shorter chain cannot show its own autocorrelation


def starting_points(target: UnitTarget, n_chains: int, rng: np.random.Generator) -> FloatArray:
    """Distinct points z[parameter, chain] spread over the whole posterior, ridges and minor modes included."""
    particles = np.unique(posterior_particles(target, rng, max(1024, 4 * n_chains)), axis=1)
    if particles.shape[1] < n_chains:
        raise FitError("its posterior is too narrow to start chains in. Check whether its data determine the error.")
    return rng.choice(particles, n_chains, replace=False, axis=1)


def run_block(
    target: UnitTarget,
    advance: Callable[[int], FloatArray],
    effective: int,
    max_steps: int,
    rng: np.random.Generator,
    shortfall: Callable[[FloatArray], float] = lambda chains: 0.0,
) -> Block:
    """Lengthen the chains until they hold enough effective draws and `shortfall` is at most 1.

    `advance(n)` makes n steps and returns z[parameter, chain]. `shortfall` takes z[parameter, chain, draw] after
    warm-up, and returns the length that it needs over the length that it got.
    """
    states: list[FloatArray] = []
    stride, steps = 1, min(FIRST_LENGTH, max_steps)
    while True:
        while steps > MAX_STORED * stride:
            states, stride = states[1::2], 2 * stride
        states += [advance(stride) for _ in range(steps // stride - len(states))]
        chains = np.stack(states[int(WARM_UP * len(states)) :], axis=-1)
        wanted = max(effective, EFFECTIVE_PER_CHAIN * chains.shape[1])
        growth = wanted / max(worst_ess(chains), 1.0)
        if growth <= 1 and (growth := shortfall(chains)) <= 1:
            return Block.bridged(target, chains, rng)
        if steps == max_steps:
            raise FitError(f"its chains had not mixed after {max_steps:,} steps. Raise `max_steps`, or use `smc`.")
        steps = min(int(steps * np.clip(1.15 * growth, 1.3, 4)), max_steps)
