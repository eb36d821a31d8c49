"""Stage 1 from elsewhere: a unit model whose data are posterior draws."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hierx.core.contracts.hookspecs import hookimpl
from hierx.core.contracts.parameter import Parameter, Scale
from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import DrawsModel, Needs, UnitModel
from hierx.core.messages import InputError
from hierx.core.numerics.arrays import FloatArray
from hierx.plugins.refusal import refusal

LEAST_DRAWS = 400  # each of the eight chains of stage 2 gets its own eighth


class Imported(DrawsModel):
    """Each unit's posterior draws, made elsewhere under the stated, independent `priors`.

    `data.observations` has the unit columns and one column for each parameter, on the natural scale.
    """

    kind: Literal["imported"] = "imported"
    scales: dict[str, Scale] = Field(min_length=1)
    """The parameters to read, each with the scale of its population model: `log`, `logit` or `identity`."""
    nuisance: list[str] = Field(default_factory=list)
    """Those of the parameters that stay out of the population model."""
    order: list[str] = Field(default_factory=list)
    """Columns that put a unit's draws in order, such as ["chain", "draw"]. Default: the order of the rows."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for name in self.scales:
            if name not in self.priors:
                raise ValueError(f"stage 2 divides by the prior that the draws were made under. State priors.{name}.")
        for name in set(self.nuisance) - set(self.scales):
            raise ValueError(f"`nuisance` names {name!r}, which is not under `scales`. Add it there, or remove it.")
        if self.fixed:
            raise ValueError("the draws are already made, so no parameter can be `fixed`. Leave it out of `scales`.")
        return self

    def parameters(self) -> Sequence[Parameter]:
        return [
            Parameter(name, self.priors[name], scale, nuisance=name in self.nuisance)
            for name, scale in self.scales.items()
        ]

    def needs(self) -> Needs:
        return Needs(response=None, time=False, columns=(*self.scales, *self.order))

    def prepare(self, unit: Unit) -> Unit:
        if len(unit) < LEAST_DRAWS:
            raise refusal(unit, f"it has {len(unit)} draws, and needs at least {LEAST_DRAWS}. Import thousands.")
        # Rows arrive sorted by value, and autocorrelation shows only in the order in which they were drawn.
        rows = np.arange(len(unit)) if unit.rows is None else unit.rows
        unit = unit.take(np.lexsort([rows, *(unit.columns[name] for name in reversed(self.order))]))
        for parameter in self.parameters():
            name, draws = parameter.name, unit.columns[parameter.name]
            low, high = parameter.prior.quantile(np.array([0.0, 1.0]))
            with np.errstate(invalid="ignore"):
                inside = (draws >= low) & (draws <= high) & np.isfinite(parameter.transformed(draws))
            for index in np.flatnonzero(~inside).tolist():
                raise InputError(
                    f"{unit.place(index)}: {name} is {draws[index]:g}, outside its stated prior ({low:g} to {high:g}) "
                    f"or its {parameter.scale} scale. State the prior that was used, and give natural-scale draws."
                )
            if np.ptp(draws) == 0:
                raise refusal(unit, f"every draw of {name} is {draws[0]:g}. Import a chain that moved.")
        return unit

    def draws(self, unit: Unit) -> FloatArray:
        return np.column_stack([unit.columns[name] for name in self.scales])


@hookimpl
def hierx_unit_models() -> list[type[UnitModel]]:
    return [Imported]
