"""Kinetic models, and the dosing engine and solvers under them."""

from hierx.core.contracts.hookspecs import hookimpl
from hierx.core.contracts.unit_model import UnitModel
from hierx.plugins.kinetics.linear import OneCompartment, ThreeCompartment, TwoCompartment
from hierx.plugins.kinetics.nonlinear import MichaelisMenten, Transit, Turnover
from hierx.plugins.kinetics.ode import OdeModel

__all__ = ["OdeModel"]


@hookimpl
def hierx_unit_models() -> list[type[UnitModel]]:
    return [OneCompartment, TwoCompartment, ThreeCompartment, MichaelisMenten, Transit, Turnover]
