"""Rows of parameters for checking unit models and error models."""

from collections.abc import Sequence

import numpy as np

from hierx.core.contracts.parameter import Parameter
from hierx.core.messages import InputError
from hierx.core.model.space import Space
from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.lanes import WIDTH
from hierx.testing.common import require, seeded

BIND_TOLERANCE = 1e-5  # room for a compiled twin's own exp, log and step control


def typical_rows(parameters: Sequence[Parameter]) -> FloatArray:
    """theta, (n_rows, n_params), from the middle of the priors. The first row is their medians."""
    theta = seeded().uniform(0.25, 0.75, (19, len(parameters)))
    theta[0] = 0.5
    for column, parameter in zip(theta.T, parameters, strict=True):
        column[:] = parameter.prior.quantile(column.copy())
    return theta


def as_bound(batches: Sequence[FloatArray]) -> FloatArray:
    """Each unit's (n_rows, n) array as `bind` takes them: [unit, n, row], with rows repeated to fill the lanes."""
    n_rows = len(batches[0])
    rows = np.arange(n_rows + -n_rows % WIDTH) % n_rows
    return np.ascontiguousarray([batch[rows].T for batch in batches], dtype=float)


def require_usable(parameters: Sequence[Parameter]) -> None:
    names = [parameter.name for parameter in parameters]
    require(len(set(names)) == len(names), f"two parameters share a name: {names}.")
    try:
        Space(parameters)
    except InputError as error:
        raise AssertionError(str(error)) from error
