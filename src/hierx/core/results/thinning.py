"""Choose a few of many, where all would be too many to draw."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from hierx.core.numerics.arrays import IntArray

Item = TypeVar("Item", bound=Hashable)
MOST_DRAWN = 96  # units in the figure of fits
MOST_CATEGORIES = 8  # in a covariate that is plotted; more would be names or dates


def evenly(size: int, most: int) -> IntArray:
    """At most `most` positions, spread evenly over range(size)."""
    return np.arange(min(size, most)) * size // max(min(size, most), 1)


def flagged_and_spread(items: Sequence[Item], flagged: Iterable[Item], most: int) -> list[Item]:
    """At most `most` items, in their own order: flagged ones for up to half, and an even spread of the rest."""
    present = set(items)
    chosen = set([item for item in dict.fromkeys(flagged) if item in present][: most // 2])
    others = [item for item in items if item not in chosen]
    chosen |= {others[place] for place in evenly(len(others), most - len(chosen))}
    return list(items) if len(items) <= most else [item for item in items if item in chosen]
