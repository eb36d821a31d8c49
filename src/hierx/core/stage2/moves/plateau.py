"""Jumps to and from a plateau: where the likelihood levels off in one parameter, as it does for a very fast ka.

A plateau may be low, and yet hold much of a wide prior. No step would reach it, or come back.
"""

from collections.abc import Sequence

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.mixture import Mixture
from hierx.core.stage2.moves.chain_state import ChainState, Move
from hierx.core.stage2.moves.joint import Joint
from hierx.core.stage2.moves.laplace import Laplace
from hierx.core.stage2.moves.transport import CURRENT
from hierx.core.stage2.state import Z

PROBED_UNITS = 8
FAR = 10.0  # on a log or logit scale, a likelihood that will level off has done so by here
DEEPEST = 20.0  # a plateau further below the peak than this is left alone
COMPONENTS = 4


class TermProposal:
    """Some parameters' intercepts and SDs, either where the chains have been or anywhere in their priors."""

    def __init__(self, chains: ChainState, joint: Joint, indices: Sequence[int]) -> None:
        designs = [each for each in chains.design.parameters if each.index in indices]
        own = [np.flatnonzero((joint.terms.parameters == each.index).all(axis=1)) for each in designs]
        self.rows = np.array(
            [rows[0] for rows in own] + [r[-1] for r, d in zip(own, designs, strict=True) if d.residual]
        )
        self.mean, self.sd = np.array([each.intercept for each in designs]).T[..., None]
        self.sd_priors = [each.sd_prior for each in designs if each.residual]
        kept = ~np.isin(np.arange(len(chains.modelled)), indices)
        self.peak = laplace = chains.laplace
        self.flat = Laplace(
            laplace.centre, laplace.slope * kept, laplace.curvature * np.outer(kept, kept), laplace.spread
        )
        draws = joint.recent()[self.rows]
        self.visited = Mixture.fitted(draws, np.full(draws.shape[1], 1 / draws.shape[1]), COMPONENTS, chains.rng)

    def draw(self, on_plateau: bool, rng: np.random.Generator) -> FloatArray:
        if not on_plateau or rng.random() < 0.5:
            return self.visited.sample(WIDTH, rng)
        sds = (prior.quantile(rng.random(WIDTH)) for prior in self.sd_priors)
        return np.vstack([self.mean + self.sd * rng.standard_normal((len(self.sd), WIDTH)), *sds])

    def log_density(self, on_plateau: bool, values: FloatArray) -> FloatArray:
        visited = self.visited.log_density(values)
        if not on_plateau:
            return visited
        intercepts, sds = values[: len(self.sd)], values[len(self.sd) :]
        prior = (-0.5 * np.square((intercepts - self.mean) / self.sd) - np.log(self.sd * np.sqrt(2 * np.pi))).sum(
            axis=0
        )
        prior += sum(each.log_density(sd) for each, sd in zip(self.sd_priors, sds, strict=True))
        return np.logaddexp(visited, prior) - np.log(2)


class Plateaus(Move):
    """The units keep their whitened coordinates, which on the plateau ignore their data on that parameter."""

    name = "plateaus"

    def __init__(self, joint: Joint, chains: ChainState) -> None:
        self.joint = joint
        moved = set(joint.terms.parameters[: len(joint.terms.columns), 0].tolist())
        self.indices = [index for index in _levelling_off(chains) if index in moved]
        self.tune(chains, settled=True)

    def tune(self, chains: ChainState, settled: bool) -> None:
        self._slopes = [TermProposal(chains, self.joint, [index]) for index in self.indices]

    def step(self, chains: ChainState, adapt: float) -> None:
        rng, slope = chains.rng, self._slopes[chains.rng.integers(len(self._slopes))]
        was_on, is_on = ((False, True), (True, False), (True, True))[rng.integers(3)]
        self.joint.begin(chains, slope.flat if was_on else slope.peak)
        current, proposed = self.joint.terms.values[CURRENT], self.joint.terms.values[CURRENT].copy()
        proposed[slope.rows] = slope.draw(is_on, rng)
        correction = slope.log_density(was_on, current[slope.rows]) - slope.log_density(is_on, proposed[slope.rows])
        self.joint.jump(chains, slope.flat if is_on else slope.peak, proposed, correction)
        self.joint.end(chains)


def _levelling_off(chains: ChainState) -> list[int]:
    """The parameters in which some units, set far out in the prior, still fit nearly as well as they do now."""
    cohort = chains.cohort
    probes = [
        (each.index, side * min(3 * each.intercept[1], FAR))
        for each in chains.design.parameters
        for side in (-1, 1)
        if not each.shared and cohort.model.parameters[each.index].scale != "identity" and each.intercept[1] > 0.1
    ]
    units = np.unique(np.linspace(0, len(cohort) - 1, PROBED_UNITS).astype(int))
    log_likelihood, now, found = cohort.bind_likelihood(units), chains.state.log_likelihood[units], []
    for index, shift in probes:
        z = chains.state.units[Z][units]
        z[:, index] += shift
        if ((now - log_likelihood(z, chains.prior_weights)).mean(axis=0) * len(cohort) < DEEPEST).any():
            found.append(index)
    return sorted(set(found))
