"""The affine-invariant ensemble sampler, emcee."""

from typing import Literal

import numpy as np
from pydantic import Field

from hierx.core.arrays import FloatArray
from hierx.core.contracts.estimator import Block, Sampler, Tuning
from hierx.core.stage1.target import UnitTarget
from hierx.plugins.estimators.chains import run_block, starting_points


class Emcee(Sampler):
    """emcee's ensemble sampler. Each block is a separate ensemble with its own warm-up."""

    kind: Literal["emcee"] = "emcee"
    walkers: int = Field(default=64, ge=16, le=1024)
    """Raised to four for each parameter, if that is more."""
    max_steps: int = Field(default=100_000, ge=100)
    """A unit whose ensemble has not mixed by then is reported as not fitted."""

    def tune(self, target: UnitTarget, rng: np.random.Generator) -> Tuning:
        return {}

    def draw(self, target: UnitTarget, tuning: Tuning, effective: int, rng: np.random.Generator) -> Block:
        import emcee

        n_parameters = len(target.parameters)
        n_walkers = max(self.walkers, 4 * n_parameters)
        # A whole difference between two walkers carries a third to another mode, or far along a ridge.
        moves = [(emcee.moves.DEMove(), 0.5), (emcee.moves.DEMove(gamma0=1.0), 0.2), (emcee.moves.StretchMove(), 0.3)]
        sampler = emcee.EnsembleSampler(
            n_walkers, n_parameters, lambda walkers: target.log_density(walkers.T), moves=moves, vectorize=True
        )
        random_state = np.random.RandomState(rng.integers(2**32, size=4)).get_state()
        start = emcee.State(starting_points(target, n_walkers, rng).T, random_state=random_state)
        states = sampler.sample(start, iterations=None, store=False, skip_initial_state_check=True)

        def advance(steps: int) -> FloatArray:
            for _ in range(steps):
                state = next(states)
            return state.coords.T.copy()

        return run_block(target, advance, effective, self.max_steps, rng)
