"""The conformance kit: one check for each promise in a plugin's contract.

A check is called as `check(plugin, **example)` and raises AssertionError. All checks are seeded.
"""

from typing import Any

from hierx.core.contracts.plugin import Plugin
from hierx.testing.common import Check
from hierx.testing.discrepancies import discrepancy_checks
from hierx.testing.error_models import error_model_checks
from hierx.testing.estimators import estimator_checks
from hierx.testing.priors import prior_checks
from hierx.testing.selection_priors import selection_prior_checks
from hierx.testing.structures import structure_checks
from hierx.testing.unit_models import unit_model_checks

__all__ = [
    "check_plugin",
    "checks_for",
    "discrepancy_checks",
    "error_model_checks",
    "estimator_checks",
    "prior_checks",
    "selection_prior_checks",
    "structure_checks",
    "unit_model_checks",
]

_KITS = {
    "hierx_unit_models": unit_model_checks,
    "hierx_population_structures": structure_checks,
    "hierx_selection_priors": selection_prior_checks,
    "hierx_discrepancies": discrepancy_checks,
    "hierx_error_models": error_model_checks,
    "hierx_priors": prior_checks,
    "hierx_estimators": estimator_checks,
}


def checks_for(plugin: Plugin | type[Plugin]) -> list[Check]:
    """The checks for this plugin's contract."""
    return _KITS[plugin.hook]()


def check_plugin(plugin: Plugin, **example: Any) -> None:
    """Run every check, and name all that fail in one AssertionError."""
    if isinstance(plugin, type):
        raise TypeError(f"check_plugin takes a plugin with its settings, not its class. Pass {plugin.__name__}().")
    failures = []
    for check in checks_for(plugin):
        try:
            check(plugin, **example)
        except AssertionError as error:
            failures.append(f"{check.__name__}: {error}")
        except Exception as error:
            if not failures:
                raise
            # An earlier failure, such as a wrong shape, is the likely cause, and must not be lost.
            failures.append(f"{check.__name__}: it stopped with {type(error).__name__}: {error}")
    if failures:
        raise AssertionError("\n".join([f"{type(plugin).__name__} breaks its contract.", *failures]))
