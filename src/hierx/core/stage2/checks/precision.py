"""The Monte Carlo error of a fit, and how far it is from its target."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from hierx.core.numerics import diagnostics
from hierx.core.numerics.arrays import FloatArray
from hierx.core.stage2.trace import Draws

MAX_R_HAT = 1.01
MAX_INCLUSION_ERROR = 0.01
MEAN_SHARE = 0.5  # of the target, for the effective draws of a mean itself
PRECISION = ("mcse_mean", "ess_bulk", "r_hat")


@dataclass(frozen=True, eq=False)
class Precision:
    terms: FloatArray  # [term, PRECISION]
    inclusion_error: FloatArray
    shortfall: float  # by what factor the run must grow to meet every target
    by_parameter: dict[str, float]  # the same for each parameter, leaving R-hat aside
    worst: str  # the quantity that falls furthest short


def measure(draws: Draws, pooled: bool, target_ess: int) -> Precision:
    terms = np.full((len(draws.terms), len(PRECISION)), np.nan)
    values = draws.values[~draws.selected]
    scores = diagnostics.rank_normalise(values)
    r_hat = diagnostics.r_hat(values, scores)
    effective = np.where(np.isfinite(r_hat), diagnostics.pooled_ess(scores, pooled), 0.0)
    error, inclusion_error = (
        diagnostics.mean_error(values, pooled),
        diagnostics.mean_error(draws.included.astype(float), pooled),
    )
    terms[~draws.selected] = np.column_stack([error, effective, r_hat])
    with np.errstate(divide="ignore", invalid="ignore"):
        # Ranks hide a short stay far from the rest, which the mean and SD do not.
        for_mean = np.nan_to_num(values.var(axis=(1, 2)) / error**2, nan=np.inf)
        counts = np.concatenate([target_ess / effective, (inclusion_error / MAX_INCLUSION_ERROR) ** 2])
        others = np.maximum((r_hat**2 - 1) / (MAX_R_HAT**2 - 1), MEAN_SHARE * target_ess / for_mean)
    shortfalls = np.maximum(counts, np.pad(others, (0, inclusion_error.size)))
    labels, index = [*compress(draws.terms, ~draws.selected), *draws.covariates], int(shortfalls.argmax())
    parameter, term = labels[index]
    if index < len(values):
        worst = (
            f"{term} of {parameter} has {min(effective[index], for_mean[index]):.0f} effective draws and R-hat "
            f"{r_hat[index]:.3f}"
        )
    else:
        worst = (
            f"the inclusion of {term} in {parameter} has a Monte Carlo error of "
            f"{inclusion_error[index - len(values)]:.3f}"
        )
    by_parameter: dict[str, float] = {}
    for (parameter, _), shortfall in zip(labels, counts, strict=True):
        by_parameter[parameter] = max(by_parameter.get(parameter, 0.0), float(shortfall))
    return Precision(terms, inclusion_error, float(shortfalls[index]), by_parameter, worst)


def measure_effects(draws: Draws, pooled: bool) -> FloatArray:
    """[selected coefficient, PRECISION] for the mean given inclusion, which is a ratio of two averages."""
    result = np.full((draws.selected.sum(), len(PRECISION)), np.nan)
    for row, values in zip(result, draws.values[draws.selected], strict=True):
        present = ~np.isnan(values)
        if present.sum() > 1:
            influence = np.nan_to_num(values - values[present].mean())[None] / present.mean()
            error = diagnostics.mean_error(influence, pooled)[0]
            with np.errstate(divide="ignore", invalid="ignore"):
                row[:] = error, values[present].var() / error**2, diagnostics.split_r_hat(influence)[0]
    return result


def within_chain_shortfall(draws: Draws, target_ess: int) -> float:
    """The shortfall if every chain had the same mean. If only the real one is large, pools are the cause."""
    values = np.concatenate([diagnostics.rank_normalise(draws.values[~draws.selected]), draws.included])
    centred = values - values.mean(axis=2, keepdims=True)
    wanted = np.concatenate(
        [
            np.full((~draws.selected).sum(), max(target_ess, 1000)),
            draws.included.var(axis=(1, 2)) / MAX_INCLUSION_ERROR**2,
        ]
    )
    return float(np.max(wanted / np.maximum(diagnostics.ess(centred), 1.0)))
