"""Checks for estimators, on a decay curve whose posterior is known by quadrature. They take no example."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from hierx.core.contracts.estimator import Estimator
from hierx.core.contracts.parameter import Parameter
from hierx.core.contracts.unit import Unit
from hierx.core.contracts.unit_model import CurveModel
from hierx.core.model.estimators import Block, Optimiser, Sampler
from hierx.core.model.model import Model
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import FloatArray, log_sum_exp, normalised
from hierx.core.numerics.diagnostics import weights_ess
from hierx.plugins.priors import Uniform
from hierx.testing.common import STANDARD_ERRORS, Calls, Check, general_checks, require, require_shape, seeded

EFFECTIVE = 1000
N_BLOCKS = 4


class _Decay(CurveModel):
    kind: Literal["conformance_decay"] = "conformance_decay"

    def parameters(self) -> Sequence[Parameter]:
        return [Parameter("height", Uniform(low=2, high=20)), Parameter("rate", Uniform(low=0.05, high=1))]

    def predict(self, theta: FloatArray, unit: Unit) -> FloatArray:
        return theta[:, [0]] * np.exp(-theta[:, [1]] * unit.times)


def _target() -> UnitTarget:
    model = Model(_Decay.model_validate({"error": "additive", "fixed": {"kappa": 0.8}}))
    return UnitTarget(model, Unit.of([0.5, 1, 2, 3, 5, 8], [9.1, 6.8, 5.9, 3.6, 2.7, 0.6]))


@cache
def _grid() -> tuple[FloatArray, FloatArray, FloatArray, float]:
    """z[parameter, point], the log prior and log likelihood there, and the log marginal likelihood."""
    target = _target()
    width = (target.space.high - target.space.low) / 200
    z = target.space.low[:, None] + width[:, None] * (0.5 + np.indices((200, 200)).reshape(2, -1))
    log_prior, log_likelihood = target.evaluate(z)
    return z, log_prior, log_likelihood, log_sum_exp(log_prior + log_likelihood) + np.log(width).sum()


def _blocks(sampler: Sampler, count: int = N_BLOCKS) -> list[Block]:
    target, rng = _target(), seeded()
    tuning = sampler.tune(target, rng)
    return [sampler.draw(target, tuning, EFFECTIVE, rng) for _ in range(count)]


def _calls(estimator: Estimator) -> Calls:
    """The target counts its evaluations, so each call gets a new one."""

    def on_target(name: str) -> Any:
        return lambda plugin, *arguments: getattr(plugin, name)(_target(), *arguments)

    if isinstance(estimator, Sampler):
        return {
            "tune": (on_target("tune"), seeded()),
            "draw": (on_target("draw"), estimator.tune(_target(), seeded()), EFFECTIVE // 4, seeded()),
        }
    return {"estimate": (on_target("estimate"), seeded())}


def tuning_can_be_stored(estimator: Estimator) -> None:
    if isinstance(estimator, Sampler):
        for name, value in estimator.tune(_target(), seeded()).items():
            require(
                isinstance(name, str) and isinstance(value, np.ndarray) and value.dtype.kind in "fiub",
                f"the tuning {name!r} must be a NumPy array of numbers, to be stored with the pool.",
            )


def blocks_are_well_formed_and_new(estimator: Estimator) -> None:
    if isinstance(estimator, Sampler):
        first, second = _blocks(estimator, 2)
        require_shape(first.z, (2, first.log_weight.size), "a block's `z`")
        require(np.isfinite(first.z), "a block holds a draw that is not finite.")
        require(first.log_weight < np.inf, "a block holds a log weight that is NaN or +inf.")
        require(
            np.isin(first.z[0], second.z[0]).mean() < 0.01,
            "two blocks share draws, so stage 2 could not see the pools' error. Draw each block afresh.",
        )


def draws_match_the_posterior(estimator: Estimator) -> None:
    """The error allowed is that of the effective draws which the blocks claim, so an overstated claim fails too."""
    if not isinstance(estimator, Sampler):
        return
    z, log_prior, log_likelihood, _ = _grid()
    weight = normalised(log_prior + log_likelihood)
    mean = (z @ weight)[:, None]
    blocks = _blocks(estimator)
    effective = np.array([weights_ess(block.log_weight) / block.autocorrelation_time for block in blocks])
    require(
        effective.mean() > EFFECTIVE / 10, f"asked for {EFFECTIVE} effective draws, it gave {effective.mean():.0f}."
    )
    for power, moment in ((1, "mean"), (2, "variance")):
        exact = (z - mean) ** power @ weight
        spread = np.sqrt((z - mean) ** (2 * power) @ weight - exact**2)
        found = effective @ [(block.z - mean) ** power @ normalised(block.log_weight) for block in blocks]
        errors = np.abs(found / effective.sum() - exact) / spread * np.sqrt(effective.sum())
        require(
            errors < STANDARD_ERRORS,
            f"the posterior {moment} is off by {errors.max():.1f} standard errors. Check the weights, the prior and "
            "`autocorrelation_time`.",
        )


def weights_give_the_marginal_likelihood(estimator: Estimator) -> None:
    if isinstance(estimator, Sampler):
        found = np.array([log_sum_exp(block.log_weight) - np.log(block.size) for block in _blocks(estimator)])
        error = log_sum_exp(found) - np.log(found.size) - _grid()[3]
        require(
            abs(error) < STANDARD_ERRORS / np.sqrt(EFFECTIVE),
            f"log Σ weight / size misses the log marginal likelihood by {error:.2f}. Are all constants in?",
        )


def estimate_is_near_the_best_fit(estimator: Estimator) -> None:
    if isinstance(estimator, Optimiser):
        z, log_prior, log_likelihood, _ = _grid()
        theta = np.exp(z)
        sd = np.sqrt(np.cov(theta, aweights=normalised(log_prior + log_likelihood)).diagonal())
        best, estimate = theta[:, log_likelihood.argmax()], estimator.estimate(_target(), seeded())
        require_shape(estimate.value, best.shape, "`value`")
        require(np.abs(estimate.value - best) < sd / 2, f"the estimate is {estimate.value}, not about {best}.")
        require(np.abs(estimate.sd / sd - 1) < 0.3, f"the SDs are {estimate.sd}, not about {sd} on the natural scale.")


def estimator_checks() -> list[Check]:
    return [
        tuning_can_be_stored,
        blocks_are_well_formed_and_new,
        draws_match_the_posterior,
        weights_give_the_marginal_likelihood,
        estimate_is_near_the_best_fit,
        *general_checks(_calls),
    ]
