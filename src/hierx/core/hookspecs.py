"""The hooks. Each only registers classes: it reads no file and does no arithmetic."""

from collections.abc import Sequence

import pluggy

from hierx.core.contracts.discrepancy import Discrepancy
from hierx.core.contracts.error_model import ErrorModel
from hierx.core.contracts.estimator import Estimator
from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.prior import Prior
from hierx.core.contracts.selection_prior import SelectionPrior
from hierx.core.contracts.structure import PopulationStructure
from hierx.core.contracts.unit_model import UnitModel

hookspec = pluggy.HookspecMarker("hierx")
hookimpl = pluggy.HookimplMarker("hierx")

CONTRACTS: dict[str, type[Plugin]] = {
    "unit model": UnitModel,
    "population structure": PopulationStructure,
    "selection prior": SelectionPrior,
    "discrepancy": Discrepancy,
    "error model": ErrorModel,
    "prior": Prior,
    "estimator": Estimator,
}


@hookspec
def hierx_unit_models() -> Sequence[type[UnitModel]]:
    """Models of one unit's data."""
    return ()


@hookspec
def hierx_population_structures() -> Sequence[type[PopulationStructure]]:
    """Which units share which effect."""
    return ()


@hookspec
def hierx_selection_priors() -> Sequence[type[SelectionPrior]]:
    """Priors over subsets of covariates."""
    return ()


@hookspec
def hierx_discrepancies() -> Sequence[type[Discrepancy]]:
    """Comparisons of a left-out unit with its prediction."""
    return ()


@hookspec
def hierx_error_models() -> Sequence[type[ErrorModel]]:
    """How observations scatter around a prediction."""
    return ()


@hookspec
def hierx_priors() -> Sequence[type[Prior]]:
    """Distributions for stage-1 priors and hyperpriors."""
    return ()


@hookspec
def hierx_estimators() -> Sequence[type[Estimator]]:
    """Ways to fit one unit alone."""
    return ()
