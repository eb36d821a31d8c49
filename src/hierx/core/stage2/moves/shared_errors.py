"""The error parameters that units share, given the units. Only the first step needs the curves to be solved."""

import numpy as np

from hierx.core.numerics.lanes import WIDTH
from hierx.core.stage2.moves.chain_state import ChainState, Move
from hierx.core.stage2.moves.tree import INTERCEPT
from hierx.core.stage2.state import MEAN, Z

MOST_STEPS = 4


class SharedErrors(Move):
    """Random-walk Metropolis, shaped by the sum of the units' curvatures."""

    name = "shared_errors"

    def __init__(self, chains: ChainState) -> None:
        self.hierarchies = [each for each in chains.hierarchies if each.design.shared]
        self.indices = np.array([each.design.index for each in self.hierarchies])

    def step(self, chains: ChainState, adapt: float) -> None:
        if chains.sweeps % (2 if max(each.effort for each in self.hierarchies) >= 1 else 8):
            return
        state, z, rng = chains.state, chains.proposal, chains.rng
        z[:] = state.units[Z]
        values = z[0, self.indices]
        steps = self._factor @ rng.standard_normal((min(2 * len(values), MOST_STEPS), *values.shape))
        for step, threshold in zip(steps, -rng.standard_exponential((len(steps), WIDTH)), strict=True):
            z[:, self.indices] = values + step
            found = chains.evaluate(z)
            ratio = (found - state.log_likelihood)[state.present].sum(axis=0)
            accepted = (ratio > threshold) & (ratio < np.inf)
            values += step * accepted
            np.copyto(state.log_likelihood, found, where=accepted)
        state.units[Z : MEAN + 1, :, self.indices] = values
        for hierarchy, value in zip(self.hierarchies, values, strict=True):
            hierarchy.values[INTERCEPT] = value

    def tune(self, chains: ChainState, settled: bool) -> None:
        values, vectors = np.linalg.eigh(chains.laplace.curvature.sum(axis=0)[np.ix_(self.indices, self.indices)])
        self._factor = 2.4 * vectors / np.sqrt(values.size * (np.abs(values) + 1))
