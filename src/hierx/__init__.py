"""Explore Bayesian hierarchical models fast. Names are imported on first use, which keeps start-up short."""

from importlib import import_module
from typing import Any

_MODULES = {
    "api": ["run"],
    "core.loading": ["build_study", "load_study"],
    "core.study": ["Study"],
    "core.results": ["Results", "load_results"],
    "core.exceptions": ["FitError", "InputError"],
    "tools.check": ["check"],
    "tools.predict": ["predict"],
    "tools.starter": ["starter_study"],
    "tools.catalogue": ["plugin_settings", "plugin_table", "study_schema"],
    "tools.scaffold": ["new_plugin"],
    "tools.example": ["copy_example"],
    "tools.export": ["to_arviz"],
    "experiments.simulate": ["Simulation", "simulate"],
    "experiments.compare": ["Comparison", "compare"],
    # For plugin authors.
    "core.hookspecs": ["hookimpl"],
    "core.arrays": ["BoolArray", "FloatArray", "IntArray"],
    "core.unit": ["Dose", "Signal", "Unit"],
    "core.terms": ["Term", "main_effect"],
    "core.contracts.parameter": ["Derived", "Parameter"],
    "core.contracts.unit_model": ["CurveModel", "DrawsModel", "LikelihoodModel", "Needs", "UnitModel"],
    "core.contracts.error_model": ["ErrorModel"],
    "core.contracts.prior": ["Prior"],
    "core.contracts.estimator": ["Block", "Estimate", "Estimator", "Optimiser", "Sampler"],
    "core.stage1.target": ["UnitTarget"],
    "core.contracts.structure": ["Conditional", "PopulationStructure", "Residuals"],
    "core.contracts.selection_prior": ["SelectionPrior"],
    "core.contracts.discrepancy": ["Discrepancy"],
    "plugins.priors": [
        "Exponential",
        "FlatThenExponential",
        "HalfCauchy",
        "HalfNormal",
        "LogNormal",
        "LogUniform",
        "LogitNormal",
        "Normal",
        "Uniform",
    ],
    "plugins.kinetics": ["OdeModel"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hierx-bayes")
    if name not in _HOMES:
        raise AttributeError(f"module 'hierx' has no attribute {name!r}")
    return getattr(import_module(f"hierx.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
