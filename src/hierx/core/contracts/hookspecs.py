"""The hooks. Each only registers classes: it reads no file and does no arithmetic."""

from collections.abc import Sequence

import pluggy

from hierx.core.contracts.plugin import Plugin

hookspec = pluggy.HookspecMarker("hierx")
hookimpl = pluggy.HookimplMarker("hierx")

# By hook: what its plugins are called, and their base class. The base classes import this module.
HOOKS = {
    "hierx_unit_models": ("unit model", "UnitModel"),
    "hierx_population_structures": ("population structure", "PopulationStructure"),
    "hierx_selection_priors": ("selection prior", "SelectionPrior"),
    "hierx_discrepancies": ("discrepancy", "Discrepancy"),
    "hierx_error_models": ("error model", "ErrorModel"),
    "hierx_priors": ("prior", "Prior"),
    "hierx_estimators": ("estimator", "Estimator"),
}


@hookspec
def hierx_unit_models() -> Sequence[type[Plugin]]:
    """Models of one unit's data."""
    return ()


@hookspec
def hierx_population_structures() -> Sequence[type[Plugin]]:
    """Which units share which effect."""
    return ()


@hookspec
def hierx_selection_priors() -> Sequence[type[Plugin]]:
    """Priors over subsets of covariates."""
    return ()


@hookspec
def hierx_discrepancies() -> Sequence[type[Plugin]]:
    """Comparisons of a left-out unit with its prediction."""
    return ()


@hookspec
def hierx_error_models() -> Sequence[type[Plugin]]:
    """How observations scatter around a prediction."""
    return ()


@hookspec
def hierx_priors() -> Sequence[type[Plugin]]:
    """Distributions for stage-1 priors and hyperpriors."""
    return ()


@hookspec
def hierx_estimators() -> Sequence[type[Plugin]]:
    """Ways to fit one unit alone."""
    return ()
