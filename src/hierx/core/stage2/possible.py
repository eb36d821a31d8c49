"""Find the units that a model cannot have produced, so that a population can be fitted without them."""

from collections.abc import Sequence

import numpy as np

from hierx.core.contracts.unit import Unit
from hierx.core.model.model import Model
from hierx.core.numerics.arrays import IntArray


def impossible_units(model: Model, units: Sequence[Unit]) -> IntArray:
    """Those whose likelihood is zero, or fails, at thousands of draws from them."""
    left, rng, n_params = np.arange(len(units)), np.random.default_rng(0), len(model.names)
    for chances in (rng.uniform(0.3, 0.7, (n_params, 8)), *rng.uniform(1e-9, 1 - 1e-9, (16, n_params, 256))):
        theta = np.tile(model.space.natural(model.space.quantile(chances)), (left.size, 1, 1))
        left = left[~np.isfinite(model.bind([units[each] for each in left.tolist()])(theta)).any(axis=1)]
        if not left.size:
            break
    return left
