"""Parameters that change within a person: with covariates, and from one occasion to the next on a running clock."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from hierx.core.contracts.parameter import Parameter
from hierx.core.contracts.unit import SAMPLE_FIELDS, Course, Signal, Unit
from hierx.core.contracts.unit_model import Batch, UnitModel
from hierx.core.model.model import Model
from hierx.core.numerics.arrays import FloatArray, IntArray

WHOLE = np.array([-np.inf])


@dataclass(frozen=True, eq=False)
class Effects:
    """In each segment, z gains Σ coefficient × column. Each estimated coefficient is one more parameter."""

    coefficients: tuple[Parameter, ...]
    fixed: FloatArray  # the coefficients of the remaining columns
    targets: IntArray  # the parameter that each column acts on
    by_unit: Mapping[tuple[str, ...], tuple[FloatArray, FloatArray]]  # the segments' starts, and [segment, column]


def carries_state(plugin: UnitModel) -> bool:
    return type(plugin).bind_segments is not UnitModel.bind_segments


def series_of(units: Sequence[Unit]) -> list[list[int]]:
    """The units' positions, in runs of occasions across which amounts carry over."""
    places = {unit.key: place for place, unit in enumerate(units)}
    after = {places[each.follows[0]]: at for at, each in enumerate(units) if each.follows and each.follows[0] in places}
    series = [[place] for place in sorted(set(range(len(units))) - set(after.values()))]
    for own in series:
        while own[-1] in after:
            own.append(after[own[-1]])
    return series


class SegmentedModel(Model):
    """The model as a population fits it. A unit's own parameters hold where the changing covariates' columns are 0."""

    def __init__(self, plain: Model, effects: Effects | None, is_linked: bool) -> None:
        vars(self).update({name: value for name, value in vars(plain).items() if name != "space"})
        self.effects, self.is_linked, self._size = effects, is_linked, len(plain.names)
        added = effects.coefficients if effects else ()
        self.parameters, self.defaults = self.parameters + added, self.defaults + added
        self.names += tuple(each.name for each in added)

    def versions(self) -> list[Model]:
        """Occasions that are washed out can be solved apart, which is far cheaper."""
        versions = super().versions()
        apart = copy(versions[0])
        apart.is_linked = False
        return [apart] * self.is_linked + versions

    def complete(self, theta: FloatArray) -> FloatArray:
        return super().complete(theta[:, : self._size])

    def bind_curves(self, units: Sequence[Unit]) -> Batch:
        if not (self.effects or self.is_linked):
            return super().bind_curves(units)
        series = series_of(units) if self.is_linked else [[place] for place in range(len(units))]
        parts = [[self._segments(units[at], is_first=at == own[0]) for at in own] for own in series]
        courses = [
            _course([units[at] for at in own], [starts for starts, _ in pieces])
            for own, pieces in zip(series, parts, strict=True)
        ]
        order, columns = np.concatenate(series), np.concatenate([x for own in parts for _, x in own])
        owners = order.repeat([starts.size for own in parts for starts, _ in own])
        batch, own_size = self.plugin.bind_segments(courses), len(self.plugin.parameters())
        samples = np.argsort(order.repeat([len(units[at]) for at in order]), kind="stable")
        is_sorted, firsts = bool((np.diff(order) > 0).all()), np.flatnonzero(np.diff(owners, prepend=-1))

        def curves(theta: FloatArray) -> FloatArray:
            whole = self.complete(self._changed(theta.take(owners, axis=0), columns))
            result = batch(whole[:, :own_size].copy())
            if not self.has_curve:
                return np.add.reduceat(result, firsts)
            return result if is_sorted else result[samples]

        return curves

    def _segments(self, unit: Unit, is_first: bool) -> tuple[FloatArray, FloatArray]:
        starts, columns = self.effects.by_unit[unit.key] if self.effects else (WHOLE, np.empty((1, 0)))
        if is_first or not unit.follows:
            return starts, columns
        first = np.searchsorted(starts, unit.follows[1], side="right") - 1
        return np.maximum(starts[first:], unit.follows[1]), columns[first:]

    def _changed(self, theta: FloatArray, columns: FloatArray) -> FloatArray:
        """theta[segment, parameter, row], moved by the segments' covariates."""
        if self.effects:
            slopes = [*theta[:, self._size :].swapaxes(0, 1), *self.effects.fixed]
            for target in dict.fromkeys(self.effects.targets.tolist()):
                own, parameter = np.flatnonzero(self.effects.targets == target), self.parameters[target]
                shift = sum(columns[:, [each]] * slopes[each] for each in own)
                with np.errstate(all="ignore"):
                    if parameter.scale == "log":
                        theta[:, target] *= np.exp(shift)
                    else:
                        theta[:, target] = parameter.natural(parameter.transformed(theta[:, target]) + shift)
        return theta


def _course(units: Sequence[Unit], starts: list[FloatArray]) -> Course:
    """The last occasion's doses include all the earlier ones."""
    ends = [each[0] for each in starts[1:]] + [np.inf]
    firsts = np.cumsum([0, *map(len, starts)])
    segments = [
        first + np.searchsorted(own[1:], unit.times, side="right")
        for unit, own, first in zip(units, starts, firsts, strict=False)
    ]
    whole = units[-1]
    if len(units) > 1:
        samples = {name: np.concatenate([getattr(unit, name) for unit in units]) for name in SAMPLE_FIELDS}
        inputs = {name: Signal(*np.hstack([unit.inputs[name] for unit in units])) for name in whole.inputs}
        whole = replace(whole, **samples, inputs=inputs, rows=None)  # type: ignore[arg-type]
    constants = [unit.constants for unit, own in zip(units, starts, strict=True) for _ in own]
    clipped = np.concatenate([np.minimum(own, end) for own, end in zip(starts, ends, strict=True)])
    return Course(whole, clipped, np.concatenate(segments), constants)
