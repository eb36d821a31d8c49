"""Score a fold whose fits with and without it hardly overlap, by crossing between them in steps.

Each step widens the fold's residuals, until it no longer pulls on the population. The last leaves it out.
"""

from itertools import pairwise

import numpy as np

from hierx.core.arrays import FloatArray, IntArray
from hierx.core.lanes import WIDTH
from hierx.core.validation.estimates import LogEstimate, bridged, ladder
from hierx.core.validation.parts import Evidence
from hierx.core.validation.sampler import FIRST_STATES, MAX_STATES, FoldSampler
from hierx.core.validation.states import THINNING

MAX_RUNGS = 40


class _Rung:
    """The fit in which the precision of the fold's residuals is scaled, and the fold's `distance` in its sweeps."""

    def __init__(self, sampler: FoldSampler, units: IntArray, precision: float) -> None:
        self.sampler, self.units, self.precision = sampler, units, precision
        self.size = units.size * int(sampler.chains.has_residual.sum())
        self.distances: FloatArray = np.empty(0)
        self.extend()

    @property
    def sweeps(self) -> int:
        return self.distances.size // WIDTH

    @property
    def pulls(self) -> bool:
        return bool(self.precision * self.distances.mean() > self.size + 1)

    def extend(self) -> None:
        chains, found = self.sampler.chains, [self.distances]
        with chains.loosened(self.units, self.precision):
            self.sampler.settle()
            for _ in range(self.sweeps // 2 or 2 * FIRST_STATES):
                chains.sweep()
                found.append(chains.distance(self.units))
        self.distances = np.concatenate(found)

    def looser(self) -> "_Rung":
        return _Rung(self.sampler, self.units, self.precision * np.exp(-1.2 / np.sqrt(self.size)))

    def log_ratios(self, looser: "_Rung") -> tuple[FloatArray, FloatArray]:
        """Of this fit's density over the looser one's, in the sweeps of each."""
        constant, slope = self.size * np.log(self.precision / looser.precision), self.precision - looser.precision
        return 0.5 * (constant - slope * self.distances), 0.5 * (constant - slope * looser.distances)


def score_outlier(sampler: FoldSampler, units: IntArray, target: float) -> LogEstimate:
    rungs = [_Rung(sampler, units, 1.0)]
    while len(rungs) < 2 or (len(rungs) < MAX_RUNGS and rungs[-1].pulls):
        rungs.append(rungs[-1].looser())
    loose, without = Evidence(), Evidence()

    def extend_last_step() -> None:
        more = max(loose.states // 2, FIRST_STATES)
        with sampler.chains.loosened(units, rungs[-1].precision):
            sampler.settle()
            sampler.run(more, [(units, loose)])
            sampler.run_without(more, units, without)

    extensions = [*(rung.extend for rung in rungs), extend_last_step]
    extend_last_step()
    while True:
        climb, errors = ladder([tight.log_ratios(slack) for tight, slack in pairwise(rungs)], sampler.pooled)
        last = bridged(loose.values, without.values, sampler.pooled)
        variances = np.append(errors, last.error) ** 2
        score = LogEstimate(climb + last.value, float(np.sqrt(variances.sum())))
        sweeps = np.array([*(rung.sweeps for rung in rungs), 2 * THINNING * loose.states])
        if score.error <= target or sweeps.max() > THINNING * MAX_STATES:
            return score
        gains = variances / sweeps  # what one more sweep buys
        for position in np.flatnonzero(~(gains < 0.4 * gains.max())).tolist():
            extensions[position]()
