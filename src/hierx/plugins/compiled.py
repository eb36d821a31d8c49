"""What the unit models with a compiled `bind` share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import Batch, CurveModel
from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import FloatArray


class CompiledModel(CurveModel):
    """A model that writes `bind`, from which `predict` follows: the reverse of the usual way."""

    thread_safe = True

    @abstractmethod
    def bind(self, units: Sequence[Unit]) -> Batch: ...

    def predict(self, theta: FloatArray, unit: Unit) -> FloatArray:
        return self.bind([unit])(padded(theta))[:, : len(theta)].T if len(theta) else np.empty((0, len(unit)))


def padded(theta: FloatArray) -> FloatArray:
    """theta[row, parameter] as a batch of one unit, with the last row repeated up to a multiple of eight."""
    batch = lanes.empty(1, theta.shape[1], len(theta) + -len(theta) % lanes.WIDTH)
    batch[0, :, : len(theta)], batch[0, :, len(theta) :] = theta.T, theta[-1:].T
    return batch


def batch_of(fill: Callable[..., None], units: Sequence[Unit], *arguments: object) -> Batch:
    """The batch function for a kernel fill(*arguments, theta, out) that predicts these units' observations."""
    buffer = lru_cache(4)(partial(lanes.empty, sum(map(len, units))))

    def batch(theta: FloatArray) -> FloatArray:
        out = buffer(theta.shape[2])
        fill(*arguments, theta, out)
        return out

    return batch
