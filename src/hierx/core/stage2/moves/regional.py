"""The nearby and joint moves again, under approximations that each hold in one region of the posterior.

Where a spare compartment or a plateau bends the posterior, no one approximation holds throughout. The region is chosen
at random, whatever the chains' state, so each step leaves the posterior intact.
"""

import numpy as np

from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.mixture import Mixture
from hierx.core.stage2.moves.chain_state import ChainState, Move
from hierx.core.stage2.moves.joint import STEPS, Joint
from hierx.core.stage2.moves.units import Exact

REGIONS = 8
ROUNDS = 2


class Regional(Move):
    name = "regional"

    def __init__(self, joint: Joint, units: Exact) -> None:
        self.joint, self.units = joint, units

    def step(self, chains: ChainState, adapt: float) -> None:
        for _ in range(ROUNDS):
            region = chains.rng.integers(len(self._laplaces))
            laplace, mixture = self._laplaces[region], self._mixture
            if chains.free.size:
                self.units.nearby(chains, laplace, chains.free, np.full(len(chains.cohort), 0.8))
            self.joint.run(chains, laplace, mixture.means[region], mixture.factors[region], STEPS)

    def tune(self, chains: ChainState, settled: bool) -> None:
        draws = self.joint.recent()
        weight = np.full(draws.shape[1], 1 / draws.shape[1])
        mixture = self._mixture = Mixture.fitted(draws, weight, REGIONS, chains.rng).refitted(draws, weight, 10)
        entries = [(self.joint.history[sweep], z) for sweep, z in chains.history.entries if sweep in self.joint.history]
        terms, z = (np.concatenate(each, axis=-1) for each in zip(*entries, strict=True))
        densities = np.array(
            [Mixture(*(part[[k]] for part in mixture)).log_density(terms) for k in range(len(mixture.weights))]
        )
        shares = densities - np.logaddexp.reduce(densities, axis=0)
        picked = np.argsort(-shares - chains.rng.gumbel(size=shares.shape))[:, : 3 * WIDTH].reshape(-1, 3, WIDTH)
        self._laplaces = [chains.fit_laplace([z.take(each, axis=2) for each in own], chains.laplace) for own in picked]
