"""Jumps along the profile likelihood of the parameters that the data say little about.

A spare compartment can take any small volume or clearance, if v and cl make up for it. That ridge bends, so no one
Laplace approximation can follow it.
"""

import numpy as np

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.stage2.moves.chain_state import ChainState, Move
from hierx.core.stage2.moves.joint import Joint
from hierx.core.stage2.moves.laplace import STEP
from hierx.core.stage2.moves.plateau import TermProposal
from hierx.core.stage2.moves.transport import CURRENT
from hierx.core.stage2.state import MEAN, Z

HELD = 1e4  # a unit's whitened coordinate in any other parameter is this multiple of z, in posterior SDs
NEWTON_STEPS = 3
LOOSE = 0.2


class Profile(Move):
    """The loose parameters' terms are drawn afresh, and their units follow.

    Each unit's other parameters shift by as much as their best values do, and so do those intercepts. The shifts
    depend on the loose parameters alone, so they change no volume. Those SDs stretch with their residuals.
    """

    name = "profile"

    def __init__(self, joint: Joint, chains: ChainState, loose: list[int]) -> None:
        self.joint, self.loose = joint, loose
        parameters = joint.terms.parameters[: len(joint.terms.columns), 0].tolist()
        self.others = np.array([i for i in dict.fromkeys(parameters) if chains.has_residual[i] and i not in loose], int)
        self._intercepts = [parameters.index(index) for index in self.others]
        self._sds = [np.flatnonzero((joint.terms.parameters == index).all(axis=1))[-1] for index in self.others]

    def tune(self, chains: ChainState, settled: bool) -> None:
        laplace, others = chains.laplace, self.others
        self._terms, self._centre = TermProposal(chains, self.joint, self.loose), laplace.centre
        self._root = np.where(np.isin(np.arange(len(chains.modelled)), self.loose), 0.0, HELD / laplace.spread)
        curvature = np.square(self._root)[..., None] * np.eye(len(chains.modelled))
        self._held = laplace._replace(slope=0 * laplace.slope, curvature=curvature)
        self._precision = np.median(chains.state.inverse_sd[others], axis=1, keepdims=True) ** 2
        self._covariance = np.linalg.inv(
            laplace.curvature[:, others[:, None], others] + self._precision * np.eye(others.size)
        )

    def step(self, chains: ChainState, adapt: float) -> None:
        joint, terms, rng = self.joint, self._terms, chains.rng
        if chains.sweeps % (1 + self.others.size // 2):  # its cost grows with their number
            return
        joint.begin(chains, self._held)
        current, proposed = joint.terms.values[CURRENT], joint.terms.values[CURRENT].copy()
        if rng.random() < 0.6:
            proposed[terms.rows] = terms.draw(True, rng)
            correction = terms.log_density(True, current[terms.rows]) - terms.log_density(True, proposed[terms.rows])
        else:
            proposed[terms.rows] += terms.visited.sample(WIDTH, rng, centred=False) * np.exp(rng.uniform(-2, 0, WIDTH))
            correction = np.zeros(WIDTH)
        best = self._best(chains, np.concatenate([self._units(chains, each) for each in (current, proposed)], axis=2))
        shift = best[..., WIDTH:] - best[..., :WIDTH]
        proposed[self._intercepts] += shift.mean(axis=0)
        residuals = (chains.state.units[Z] - chains.state.units[MEAN])[:, self.others]
        stretch = np.linalg.norm(residuals + shift - shift.mean(axis=0), axis=0) / np.linalg.norm(residuals, axis=0)
        proposed[self._sds] *= stretch
        correction += np.log(stretch).sum(axis=0)
        joint.terms.whitened[:, np.searchsorted(chains.free, self.others)] += self._root[:, self.others, None] * shift
        joint.jump(chains, self._held, proposed, correction)
        joint.end(chains)

    def _units(self, chains: ChainState, values: FloatArray) -> FloatArray:
        """z with the loose parameters where these terms put them, and the rest at their centres."""
        z, terms = np.repeat(self._centre[..., None], WIDTH, axis=2), self.joint.terms
        intercepts, sds = iter(self._terms.rows), iter(self._terms.rows[len(self.loose) :])
        for index, row in zip(self.loose, intercepts, strict=False):
            z[:, index] = chains.state.units[MEAN, :, index] + values[row] - terms.values[CURRENT, row]
            if chains.has_residual[index]:
                z[:, index] += values[next(sds)] * terms.whitened[:, np.searchsorted(chains.free, index)]
        return z

    def _best(self, chains: ChainState, z: FloatArray) -> FloatArray:
        """How far from their centres the other parameters fit best, [unit, other, row]."""
        others, size = self.others, self.others.size
        nudges = STEP * np.sqrt(self._covariance.diagonal(axis1=1, axis2=2))[..., None]
        best = np.zeros((len(z), size, z.shape[2]))
        for _ in range(NEWTON_STEPS):
            rows = np.repeat(z[:, :, None], 1 + size, axis=2)
            rows[:, others] += best[:, :, None] + (nudges * np.eye(size, 1 + size, 1))[..., None]
            found = chains.evaluate(rows.reshape(*z.shape[:2], -1)).reshape(len(z), 1 + size, -1)
            with np.errstate(invalid="ignore"):
                step = self._covariance @ ((found[:, 1:] - found[:, :1]) / nudges - self._precision * best)
            reach = self._precision**-0.5
            best += np.nan_to_num(step).clip(-reach, reach)
        return best


def loose_parameters(chains: ChainState, joint: Joint) -> list[int]:
    """Those whose intercepts have ranged over a fair part of what their priors allow."""
    parameters, sds = joint.terms.parameters[: len(joint.terms.columns), 0].tolist(), joint.recent().std(axis=1)
    return [
        each.index
        for each in chains.design.parameters
        if not each.shared
        and each.index in parameters
        and sds[parameters.index(each.index)] > LOOSE * chains.ranges[each.index]
    ]
