"""Call a plain NumPy model once for many units, by stacking their rows of theta.

The model sees one unit whose data differ from row to row. Such data allow elementwise arithmetic alone, which cannot
mix two units up. A model that does anything else with them raises an exception, and is called for each unit in turn.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hierx.core.contracts.unit import SAMPLE_FIELDS, Unit
from hierx.core.numerics.arrays import FloatArray

DOSE_FIELDS = ("time", "amount", "duration")
ELEMENTWISE = (np.where, np.clip)


class ByRow(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for a number, as values[row], or for one number for each observation, as values[row, observation]."""

    def __init__(self, values: FloatArray) -> None:
        self._values = values

    @property
    def size(self) -> int:
        return self._values[0].size

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return NotImplemented if method != "__call__" or ufunc.signature or options else _apply(ufunc, operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function is np.outer and isinstance(operands[0], np.ndarray):
            return operands[0].reshape(-1, 1) * self
        return _apply(function, operands) if function in ELEMENTWISE and len(operands) == 3 else NotImplemented

    def __getitem__(self, index: Any) -> "ByRow":
        if index is None or (isinstance(index, tuple) and index == (None, slice(None))):
            return self
        raise TypeError("these data differ from row to row")

    def __bool__(self) -> Any:
        raise TypeError("these data differ from row to row")

    __array__ = __bool__


def _apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The result stays a ByRow until it meets an array from theta."""
    arrays = [each._values if isinstance(each, ByRow) else np.asarray(each) for each in operands]
    own = [each for each, operand in zip(arrays, operands, strict=True) if isinstance(operand, ByRow)]
    depth = max(each.ndim for each in arrays)
    if depth > 2:
        raise TypeError("these data differ from row to row")
    result = function(
        *(
            each[:, None] if isinstance(operand, ByRow) and each.ndim < depth else each
            for each, operand in zip(arrays, operands, strict=True)
        )
    )
    others = (each for each, operand in zip(arrays, operands, strict=True) if not isinstance(operand, ByRow))
    return result if any(each.ndim == depth and len(each) == len(own[0]) for each in others) else ByRow(result)


def alike(units: Sequence[Unit]) -> Iterator[list[int]]:
    """The positions of units that can be stacked: those whose data differ in their numbers alone."""
    groups: dict[object, list[int]] = {}
    for position, unit in enumerate(units):
        kinds = tuple(dose[len(DOSE_FIELDS) :] for dose in unit.doses)
        groups.setdefault(position if unit.inputs else (len(unit), kinds), []).append(position)
    return iter(groups.values())


def stacked(units: Sequence[Unit], n_rows: int) -> Unit:
    """One unit that stands for each of these in turn, over `n_rows` rows. What they have in common stays as it is."""

    def field(values: Sequence[Any]) -> Any:
        array = np.array(values)
        if np.array_equal(array, np.broadcast_to(array[0], array.shape), equal_nan=True):
            return values[0]
        return ByRow(np.asfortranarray(array.repeat(n_rows, axis=0)))  # NumPy's inner loops then run along the rows

    first = units[0]
    changes: dict[str, Any] = {name: field([getattr(unit, name) for unit in units]) for name in SAMPLE_FIELDS}
    for name in ("columns", "constants"):
        changes[name] = {key: field([getattr(unit, name)[key] for unit in units]) for key in getattr(first, name)}
    changes["doses"] = tuple(
        own[0]._replace(**{name: field([getattr(dose, name) for dose in own]) for name in DOSE_FIELDS})
        for own in zip(*(unit.doses for unit in units), strict=True)
    )
    changes["key"] = changes["rows"] = None
    return replace(first, **changes)
