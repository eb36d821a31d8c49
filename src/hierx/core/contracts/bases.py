"""Every base class that a plugin can have, under the words for it."""

from hierx.core.contracts.discrepancy import Discrepancy
from hierx.core.contracts.error_model import ErrorModel
from hierx.core.contracts.estimator import Estimator
from hierx.core.contracts.hookspecs import HOOKS
from hierx.core.contracts.plugin import Plugin
from hierx.core.contracts.prior import Prior
from hierx.core.contracts.selection_prior import SelectionPrior
from hierx.core.contracts.structure import PopulationStructure
from hierx.core.contracts.unit_model import UnitModel

_BASES = (UnitModel, PopulationStructure, SelectionPrior, Discrepancy, ErrorModel, Prior, Estimator)
CONTRACTS: dict[str, type[Plugin]] = {HOOKS[base.hook][0]: base for base in _BASES}
