"""The checks that every kind of plugin shares, and the comparisons that the others are built from."""

import pickle
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from hierx.core.contracts.plugin import Plugin
from hierx.core.numerics.arrays import FloatArray

Check = Callable[..., None]
Calls = Mapping[str, tuple[Any, ...]]  # by name: a function, then the arguments that follow the plugin

FALSE_ALARM = 1e-6  # for each statistical comparison
STANDARD_ERRORS = 5


def seeded() -> np.random.Generator:
    return np.random.default_rng(20150)


def require(holds: Any, problem: str) -> None:
    if not np.all(holds):
        raise AssertionError(problem)


def require_shape(result: Any, shape: tuple[int, ...], name: str) -> None:
    require(isinstance(result, np.ndarray), f"{name} is a {type(result).__name__}. Return a NumPy array.")
    require(result.shape == shape, f"{name} has the shape {result.shape}, where the contract asks for {shape}.")


def same(first: Any, second: Any, tolerance: float = 0.0) -> bool:
    """Equality through containers. `tolerance` is relative to each value, plus a little of the typical size."""
    if isinstance(first, np.random.Generator):  # it is meant to change
        return True
    if isinstance(first, pd.DataFrame):
        return bool(first.equals(second))
    if is_dataclass(first):
        return same(vars(first), vars(second), tolerance)
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(same(first[key], second[key], tolerance) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(same(*pair, tolerance) for pair in zip(first, second, strict=True))
    if np.asarray(first).dtype.kind in "fiub":
        sizes = np.abs(np.asarray(first, dtype=float)[np.isfinite(first)])
        floor = tolerance * np.median(sizes) / 100 if sizes.size else 0.0
        return np.shape(first) == np.shape(second) and np.allclose(first, second, tolerance, floor, equal_nan=True)
    # An object that defines no equality cannot be compared with its copy.
    return type(first).__eq__ is object.__eq__ or bool(np.all(first == second))


def require_independent_rows(function: Callable[..., Any], *batches: Any, name: str, tolerance: float = 1e-9) -> None:
    """`function` must give a row the same result alone, in the batch, and in the batch reversed."""

    def on(rows: slice) -> Any:
        return np.array(function(*(batch[rows].copy() for batch in batches)))

    whole = on(slice(None))
    singles = [slice(row, row + 1) for row in np.unique(np.linspace(0, len(whole) - 1, 8).astype(int))]
    for rows in [*singles, slice(None, None, -1)]:
        require(
            same(whole[rows], on(rows), tolerance),
            f"a row of {name} depends on the other rows of the batch. Look for a sum, mean or maximum with no axis.",
        )


def require_same_distribution(first: FloatArray, second: FloatArray, problem: str) -> None:
    from scipy.stats import ks_2samp

    # Rounding keeps a value that is the same in both samples from differing in its last digits.
    test = ks_2samp(first.astype(np.float32), second.astype(np.float32), method="asymp")
    require(test.pvalue > FALSE_ALARM, f"{problem} (Kolmogorov–Smirnov distance {test.statistic:.2f})")


def integrals(density: Callable[[FloatArray], FloatArray], edges: FloatArray) -> FloatArray:
    """The integral between each pair of neighbouring edges, by Gauss–Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    half = np.diff(edges)[:, None] / 2
    points = edges[:-1, None] + half * (1 + nodes)
    return (density(points.ravel()).reshape(points.shape) * half) @ weights


def require_order_free(function: Callable[[pd.DataFrame], Mapping[str, Any]], table: pd.DataFrame, name: str) -> None:
    """Shuffling the table's rows must only shuffle the rows of each array that `function` returns."""
    order = seeded().permutation(len(table))
    expected = {key: rows[order] for key, rows in function(table.copy()).items()}
    shuffled = function(table.iloc[order].reset_index(drop=True))
    require(same(expected, shuffled, 1e-9), f"{name} depends on the order of the units. Go by their values alone.")


def general_checks(calls: Callable[..., Calls]) -> list[Check]:
    """The checks of any plugin, given `calls(plugin, **example)`: a typical call of each method."""

    def results(plugin: Plugin, planned: Calls) -> dict[str, Any]:
        return {name: deepcopy(call(plugin, *deepcopy(arguments))) for name, (call, *arguments) in planned.items()}

    def leaves_its_inputs_intact(plugin: Plugin, **example: Any) -> None:
        for name, (call, *arguments) in calls(plugin, **example).items():
            given = deepcopy(arguments)
            call(plugin, *given)
            require(same(arguments, given), f"`{name}` changed an argument in place. Work on a copy.")

    def is_repeatable(plugin: Plugin, **example: Any) -> None:
        planned = calls(plugin, **example)
        first, second = results(plugin, planned), results(plugin, planned)
        for name in planned:
            require(
                same(first[name], second[name]),
                f"`{name}` gave two results for one input. Keep no state, and draw only from the `rng` it is given.",
            )

    def survives_pickling(plugin: Plugin, **example: Any) -> None:
        planned = calls(plugin, **example)
        before = results(plugin, planned)  # first, since a used plugin may hold on to something
        try:
            copy = pickle.loads(pickle.dumps(plugin))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise AssertionError(
                f"it cannot be sent to a worker ({error}). Define it at the top of a module, and store no function."
            ) from error
        require(same(before, results(copy, planned)), "it behaves differently after pickling, as it would in a worker.")

    return [leaves_its_inputs_intact, is_repeatable, survives_pickling, is_described_by_its_settings]


def is_described_by_its_settings(plugin: Plugin, **example: Any) -> None:
    """Cache keys and stored results hold only the settings, so those must rebuild the plugin."""
    require(
        type(plugin).model_fields["kind"].default == plugin.kind,
        'its kind has no default. Declare `kind: Literal["name"] = "name"`.',
    )
    require(plugin.model_config.get("frozen"), "it can be changed after it is built. Leave `frozen` on.")
    try:
        rebuilt = type(plugin).model_validate(plugin.model_dump(mode="json"))
    except (ValidationError, ValueError) as error:
        raise AssertionError(f"its settings cannot be written as JSON and read back: {error}") from error
    require(
        all(same(getattr(plugin, name), getattr(rebuilt, name)) for name in type(plugin).model_fields),
        "writing its settings and reading them back gives a different plugin. Exclude no field, and alter none twice.",
    )
