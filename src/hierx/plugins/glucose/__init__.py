"""Minimal models of the intravenous glucose tolerance test."""

from hierx.core.contracts.hookspecs import hookimpl
from hierx.core.contracts.unit_model import UnitModel
from hierx.plugins.glucose.models import MinimalModel, TwoCompartmentMinimalModel


@hookimpl
def hierx_unit_models() -> list[type[UnitModel]]:
    return [MinimalModel, TwoCompartmentMinimalModel]
