"""The default `bind`: a model's method for one unit, applied to many."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from hierx.core.contracts.stacking import alike, stacked
from hierx.core.contracts.unit import Unit
from hierx.core.messages import InputError
from hierx.core.numerics.arrays import FloatArray

Method = Callable[[FloatArray, Unit], FloatArray]
MOST_STACKED_ROWS = 64  # with more, a call for each unit costs little


def batched(method: Method, units: Sequence[Unit], has_curve: bool) -> Callable[[FloatArray], FloatArray]:
    """As `UnitModel.bind`."""
    ends = np.cumsum([len(unit) if has_curve else 1 for unit in units])
    places = np.split(np.arange(ends[-1]), ends[:-1])
    groups = [
        (own, np.concatenate([places[each] for each in own]), _Group(method, [units[each] for each in own], has_curve))
        for own in map(np.array, alike(units))
    ]

    @np.errstate(all="ignore")
    def batch(theta: FloatArray) -> FloatArray:
        result = np.empty((ends[-1], theta.shape[2]))
        for own, place, group in groups:
            result[place] = group(theta[own])
        return result

    return batch


class _Group:
    """Units that are stacked into one call, once that has given the same results as a call for each."""

    def __init__(self, method: Method, units: Sequence[Unit], has_curve: bool) -> None:
        self.method, self.units, self.shape = method, units, (len(units[0]),) * has_curve
        self.stacks: bool | None = None if len(units) > 2 else False
        self._stacked = lru_cache(4)(partial(stacked, units))

    def __call__(self, theta: FloatArray) -> FloatArray:
        together = None
        if self.stacks is not False and theta.shape[2] <= MOST_STACKED_ROWS:
            with suppress(Exception):  # if the model is at fault, the calls for each unit will say so
                together = self._together(theta)
            if together is None:
                self.stacks = False
            elif self.stacks:
                return together
        apart = np.array([self._call(rows.T, unit).T for rows, unit in zip(theta, self.units, strict=True)])
        apart = apart.reshape(-1, theta.shape[2])
        if together is not None and np.isfinite(apart).any(axis=1).all():
            self.stacks = np.allclose(together, apart, rtol=1e-10, atol=0, equal_nan=True)
        return apart

    def _together(self, theta: FloatArray) -> FloatArray:
        n_units, n_params, n_rows = theta.shape
        result = self._call(theta.transpose(1, 0, 2).reshape(n_params, -1).T, self._stacked(n_rows))
        return result.reshape(n_units, n_rows, -1).transpose(0, 2, 1).reshape(-1, n_rows)

    def _call(self, theta: FloatArray, unit: Unit) -> FloatArray:
        """Kernels read the result without checking bounds, so its shape must be right."""
        result, wanted = np.asarray(self.method(theta, unit)), (len(theta), *self.shape)
        if result.shape != wanted:
            raise InputError(
                f"`{self.method.__qualname__}` gave the shape {result.shape} in place of {wanted}. Return one value "
                f"for each row of theta{' and each observation' if self.shape else ''}."
            )
        return result
