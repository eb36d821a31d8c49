"""Jumps to and from a plateau: where the likelihood levels off in one parameter, as it does for a very fast ka.

A plateau may be low, and yet hold much of a wide prior. No step would reach it, or come back.
"""

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.stage2.moves.chain_state import ChainState, Move
from hierx.core.stage2.moves.joint import Joint
from hierx.core.stage2.moves.laplace import Laplace
from hierx.core.stage2.moves.transport import CURRENT
from hierx.core.stage2.state import Z

PROBED_UNITS = 8
FAR = 10.0  # on a log or logit scale, a likelihood that will level off has done so by here
DEEPEST = 20.0  # a plateau further below the peak than this is left alone
FREEDOM = 4


class _Slope:
    """One parameter's intercept and SD, either around their peak or anywhere in their prior."""

    def __init__(self, chains: ChainState, joint: Joint, index: int) -> None:
        self.design = next(each for each in chains.design.parameters if each.index == index)
        own = np.flatnonzero((joint.terms.parameters == index).all(axis=1))
        self.rows = own[[0, -1]] if self.design.residual else own[:1]
        draws = joint.recent()[self.rows]
        self.centre, self.scale = draws.mean(axis=1, keepdims=True), draws.std(axis=1, keepdims=True)
        kept = np.arange(len(chains.modelled)) != index
        self.peak = laplace = chains.laplace
        self.flat = Laplace(
            laplace.centre, laplace.slope * kept, laplace.curvature * np.outer(kept, kept), laplace.spread
        )

    def draw(self, on_plateau: bool, rng: np.random.Generator) -> FloatArray:
        if not on_plateau:
            return self.centre + self.scale * rng.standard_t(FREEDOM, (self.rows.size, WIDTH))
        drawn = rng.normal(*self.design.intercept, WIDTH), self.design.sd_prior.quantile(rng.random(WIDTH))
        return np.array(drawn[: self.rows.size])

    def log_density(self, on_plateau: bool, values: FloatArray) -> FloatArray:
        if not on_plateau:  # 3/8 is the peak of a t with four degrees of freedom
            squares = np.square((values - self.centre) / self.scale)
            return (np.log(3 / 8 / self.scale) - (FREEDOM + 1) / 2 * np.log1p(squares / FREEDOM)).sum(axis=0)
        mean, sd = self.design.intercept
        density = -0.5 * np.square((values[0] - mean) / sd) - np.log(sd * np.sqrt(2 * np.pi))
        return density + self.design.sd_prior.log_density(values[1:]).sum(axis=0)


class Plateaus(Move):
    """The units keep their whitened coordinates, which on the plateau ignore their data on that parameter."""

    name = "plateaus"

    def __init__(self, joint: Joint, chains: ChainState) -> None:
        self.joint = joint
        moved = set(joint.terms.parameters[: len(joint.terms.columns), 0].tolist())
        self.slopes = [_Slope(chains, joint, index) for index in _levelling_off(chains) if index in moved]

    def step(self, chains: ChainState, adapt: float) -> None:
        rng, slope = chains.rng, self.slopes[chains.sweeps % len(self.slopes)]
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
        if not each.shared and cohort.model.parameters[each.index].scale != "identity"
    ]
    units = np.unique(np.linspace(0, len(cohort) - 1, PROBED_UNITS).astype(int))
    log_likelihood, now, found = cohort.bind_likelihood(units), chains.state.log_likelihood[units], []
    for index, shift in probes:
        z = chains.state.units[Z][units]
        z[:, index] += shift
        if ((now - log_likelihood(z, chains.prior_weights)).mean(axis=0) * len(cohort) < DEEPEST).any():
            found.append(index)
    return sorted(set(found))
