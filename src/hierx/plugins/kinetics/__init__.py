"""Kinetic models, and the dosing engine and solvers under them."""

from hierx.core.contracts.unit_model import UnitModel
from hierx.core.hookspecs import hookimpl
from hierx.plugins.kinetics.linear import OneCompartment, ThreeCompartment, TwoCompartment


@hookimpl
def hierx_unit_models() -> list[type[UnitModel]]:
    return [OneCompartment, TwoCompartment, ThreeCompartment]
