"""The affine-invariant ensemble sampler, emcee."""

from typing import Literal

import numpy as np
from pydantic import Field

from hierx.core.model.estimators import Block, Sampler, Tuning
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray
from hierx.plugins.estimators.chains import TUNING_POINTS, run_block, starting_points
from hierx.plugins.estimators.views import choose_views


class Emcee(Sampler):
    """emcee's ensemble sampler. Each block is a separate ensemble with its own warm-up."""

    kind: Literal["emcee"] = "emcee"
    walkers: int = Field(default=64, ge=16, le=1024)
    """Raised to four for each parameter, if that is more."""
    max_steps: int = Field(default=100_000, ge=100)
    """A unit whose ensemble has not mixed by then is reported as not fitted."""

    def tune(self, target: UnitTarget, rng: np.random.Generator) -> Tuning:
        return {"views": choose_views(target, starting_points(target, TUNING_POINTS, rng)).astype(float)}

    def draw(self, target: UnitTarget, tuning: Tuning, effective: int, rng: np.random.Generator) -> Block:
        import emcee

        from hierx.plugins.estimators.ensemble_moves import moves_in

        z = starting_points(target, max(self.walkers, 4 * len(target.parameters)), rng)
        sampler = emcee.EnsembleSampler(
            *z.T.shape,
            lambda walkers: target.log_density(walkers.T),
            moves=moves_in(tuning["views"] > 0),
            vectorize=True,
        )
        start = emcee.State(z.T, random_state=np.random.RandomState(rng.integers(2**32, size=4)).get_state())
        states = sampler.sample(start, iterations=None, store=False, skip_initial_state_check=True)

        def advance(steps: int) -> FloatArray:
            for _ in range(steps):
                state = next(states)
            return state.coords.T.copy()

        return run_block(target, advance, effective, self.max_steps, rng)
