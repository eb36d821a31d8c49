"""Names for the array types in signatures."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
Integer: TypeAlias = int | np.int64  # numba compiles a kernel once more for each literal, so callers wrap those


def log_sum_exp(values: FloatArray, axis: int | None = None) -> Any:
    """log Σ exp(values). SciPy's version costs ten times as much on the short arrays used here."""
    top = np.max(values, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + np.squeeze(top, axis=axis)


def normalised(log_weight: FloatArray) -> FloatArray:
    """Weights that sum to one."""
    weight = np.exp(log_weight - log_weight.max(), dtype=np.float64)
    return weight / weight.sum()
