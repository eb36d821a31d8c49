"""The tasks as workers run them: one that fails returns its reason, in words."""

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hierx.core.exceptions import FitError, InputError
from hierx.core.stage1.fit import Stage1, UnitFit
from hierx.core.stage1.pool import Pool
from hierx.core.stage2.cohort import Cohort
from hierx.core.stage2.design import Design
from hierx.core.stage2.fit import FitSettings, PopulationFit, fit_population
from hierx.core.unit import Unit

FittedUnits = tuple[list[tuple[UnitFit | str, Pool | None]], float]
Fitted = tuple[PopulationFit | str, dict[tuple[int, int], Pool]]


class Fault(str):
    """An unforeseen exception, in words. It may not happen again, so it is not stored as a FitError's reason is."""


def _reason(error: Exception) -> str:
    """Why a task failed. A plugin's fault in one task must not lose the others."""
    if isinstance(error, FitError):
        return str(error)
    if isinstance(error, SystemError) and isinstance(error.__cause__, KeyboardInterrupt):
        raise KeyboardInterrupt from None  # compiled code reports Ctrl-C in this way
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "site-packages" not in each.filename), frames[-1])
    return Fault(f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})")


def units(stage: Stage1, batch: Sequence[Unit]) -> FittedUnits:
    """Each unit's fit, or why it has none; and the CPU time."""
    started, results = time.process_time(), list[tuple[UnitFit | str, Pool | None]]()
    for unit in batch:
        try:
            results.append(stage.fit(unit))
        except InputError:
            raise
        except Exception as error:
            results.append((_reason(error), None))
    return results, time.process_time() - started


def population(cohort: Cohort, design: Design, settings: FitSettings) -> Fitted:
    """The fit, or why there is none; and the further pools that it drew."""
    cohort = replace(cohort, drawn={})
    fit = call(fit_population, cohort, design, settings)
    return fit, {(unit, doubling): pool for (unit, doubling), pool in cohort.drawn.items() if doubling}


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """The function's result, or why there is none."""
    try:
        return function(*arguments)
    except Exception as error:
        return _reason(error)
