"""The limits of quantification that a design implies, and censoring at them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import Needs
from hierx.core.messages import InputError, choices
from hierx.core.numerics.arrays import BoolArray, FloatArray

Limit = float | Mapping[str, float] | None


@dataclass(frozen=True, eq=False)
class Assay:
    """For each endpoint of one unit, the intervals (lower, upper) that stand for a value too low and too high."""

    below: FloatArray  # [endpoint, 2]; NaN where there is no limit
    above: FloatArray

    def censor(self, unit: Unit) -> Unit:
        """The unit as this assay would report it."""
        below, above = self.below[unit.endpoints], self.above[unit.endpoints]
        sides = [unit.values < below[:, 1], unit.values > above[:, 0]]
        return replace(
            unit,
            values=np.select(sides, [below[:, 1], above[:, 0]], unit.values),
            lower=np.select(sides, [below[:, 0], above[:, 0]], np.nan),
            upper=np.select(sides, [below[:, 1], above[:, 1]], np.nan),
        )


def is_below(unit: Unit) -> BoolArray:
    """Which samples lie below their limit of quantification."""
    return unit.values == unit.upper


def assays(units: Sequence[Unit], needs: Needs, stated: Limit, general: Limit) -> list[Assay]:
    """A limit is the `stated` one, or else the unit's own, the study's `general` one, or the mildest of any unit."""
    if stated is not None and needs.response is None:
        raise InputError("lloq: this model has no measured response to censor. Remove it.")
    for name in stated if isinstance(stated, Mapping) else ():
        if name not in needs.endpoints:
            raise InputError(f"lloq: {name!r} is not an endpoint. {choices(name, needs.endpoints)}")
    count = len(needs.endpoints)
    everyone = _mildest(units, count)
    from_scenario, from_study = (_intervals(limit, needs.endpoints) for limit in (stated, general))
    return [
        Assay(
            _first_known(from_scenario, own.below, from_study, everyone.below), _first_known(own.above, everyone.above)
        )
        for own in (_mildest([unit], count) for unit in units)
    ]


def _mildest(units: Sequence[Unit], n_endpoints: int) -> Assay:
    """The lowest lower limit and the highest upper limit among these units' censored samples."""
    below, above = np.full((2, n_endpoints, 2), np.nan)
    for unit in units:
        own = unit.take(unit.censored)
        for endpoint, lower, upper, is_low in zip(own.endpoints, own.lower, own.upper, is_below(own), strict=True):
            if is_low and not below[endpoint, 1] <= upper:
                below[endpoint] = lower, upper
            elif not is_low and not above[endpoint, 0] >= lower:
                above[endpoint] = lower, upper
    return Assay(below, above)


def _intervals(limit: Limit, endpoints: Sequence[str]) -> FloatArray:
    limits = [limit.get(name) if isinstance(limit, Mapping) else limit for name in endpoints]
    return np.array([(np.nan, np.nan) if each is None else (-np.inf, each) for each in limits])


def _first_known(*intervals: FloatArray) -> FloatArray:
    return np.select([~np.isnan(each) for each in intervals], intervals, np.nan)
