"""Ways to fit one unit alone."""

from hierx.core.contracts.estimator import Estimator
from hierx.core.contracts.hookspecs import hookimpl
from hierx.plugins.estimators.ensemble import Emcee
from hierx.plugins.estimators.optimisers import LeastSquares, MaximumPosterior
from hierx.plugins.estimators.random_walk import RandomWalk
from hierx.plugins.estimators.smc import SequentialMonteCarlo


@hookimpl
def hierx_estimators() -> list[type[Estimator]]:
    return [SequentialMonteCarlo, Emcee, RandomWalk, LeastSquares, MaximumPosterior]
