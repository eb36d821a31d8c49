"""Other coordinates for an MCMC step.

A ridge on which only a product is known is straight in z = log θ. One that runs into θ = 0 is straight in θ, and in
z bends into an endless tail that chains rarely enter and rarely leave. So steps are made in several views in turn.
A view is a mask [parameter, ...] of the coordinates that are taken as exp z.
"""

import numpy as np

from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import BoolArray, FloatArray


def choose_views(target: UnitTarget, z: FloatArray) -> BoolArray:
    """Masks [view, parameter]: no parameter, every bounded one, and those whose draws z it makes less skewed."""
    bounded = np.array([parameter.scale != "identity" for parameter in target.parameters])
    straighter = _skew(np.exp(z - z.max(axis=1, keepdims=True))) < _skew(z)
    return np.unique([np.zeros_like(bounded), bounded, bounded & straighter], axis=0)


def _skew(draws: FloatArray) -> FloatArray:
    centred = draws - draws.mean(axis=1, keepdims=True)
    return np.abs((centred**3).mean(axis=1)) / centred.std(axis=1) ** 3


def into_view(view: BoolArray, z: FloatArray) -> FloatArray:
    return np.exp(z, out=z.copy(), where=view)


def out_of_view(view: BoolArray, proposed: FloatArray, z: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A proposal [parameter, chain] as z, and what the change of coordinates adds to its log acceptance ratio."""
    possible = (~view | (proposed > 0)).all(axis=0)
    moved = np.where(possible, np.log(proposed, out=proposed.copy(), where=view & possible), z)
    return moved, np.where(possible, (view * (z - moved)).sum(axis=0), -np.inf)
