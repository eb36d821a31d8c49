"""Random-walk Metropolis with uniform steps."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hierx.core.model.estimators import Block, Sampler, Tuning
from hierx.core.model.target import UnitTarget
from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.plugins.estimators.chains import TUNING_POINTS, WARM_UP, run_block, starting_points
from hierx.plugins.estimators.raftery_lewis import run_length
from hierx.plugins.estimators.views import choose_views, into_view, out_of_view

ACCEPTANCE = 0.25
TUNING_STEPS = 60
Fraction = Annotated[float, Field(gt=0, lt=1)]


class RandomWalk(Sampler):
    """Random-walk Metropolis with uniform steps, tuned automatically, and run for as long as Raftery–Lewis asks."""

    kind: Literal["random_walk"] = "random_walk"
    chains: int = Field(default=64, ge=4, le=1024)
    """Independent chains in each block, moved in lock-step."""
    quantiles: tuple[Fraction, ...] = (0.025, 0.25, 0.5, 0.75, 0.975)
    """The quantiles that set the run length."""
    precisions: tuple[Fraction, ...] = (0.02, 0.05, 0.05, 0.05, 0.02)
    """For each quantile, the error allowed in the share of the posterior that lies below its estimate."""
    probability: Fraction = 0.95
    """The probability of reaching each precision."""
    max_steps: int = Field(default=200_000, ge=100)
    """A unit whose chains have not mixed by then is reported as not fitted."""

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.quantiles) != len(self.precisions):
            raise ValueError(
                f"there are {len(self.quantiles)} quantiles and {len(self.precisions)} precisions. "
                "Give one precision for each quantile."
            )
        return self

    def tune(self, target: UnitTarget, rng: np.random.Generator) -> Tuning:
        z = starting_points(target, TUNING_POINTS, rng)
        for _ in range(2):  # the first round spreads the chains into any tail that their starting points missed
            views = choose_views(target, z)
            walk = _Walk(target, z, views, np.stack([_boxes(into_view(view[:, None], z)) for view in views]), rng)
            for step in range(TUNING_STEPS):
                boxes = walk.boxes[walk.steps % len(views)]
                boxes *= np.exp(3 * (walk.step().mean() - ACCEPTANCE) / np.sqrt(1 + step / len(views)))
            z = walk.z
        return {"views": views.astype(float), "boxes": walk.boxes}

    def draw(self, target: UnitTarget, tuning: Tuning, effective: int, rng: np.random.Generator) -> Block:
        walk = _Walk(target, starting_points(target, self.chains, rng), tuning["views"] > 0, tuning["boxes"], rng)
        return run_block(target, walk.advance, effective, self.max_steps, rng, self._shortfall)

    def _shortfall(self, z: FloatArray) -> float:
        goals = list(zip(self.quantiles, self.precisions, strict=True))
        needed = np.array([run_length(chains, *goal, self.probability) for chains in z for goal in goals])
        discarded = z.shape[2] * WARM_UP / (1 - WARM_UP)
        return float((needed.reshape(-1, 2) / [discarded, z[0].size]).max(initial=0))


def _boxes(z: FloatArray) -> FloatArray:
    """Edges [box, parameter, edge] fitted to the whole posterior, to its core and to each parameter's two tails.

    One box cannot suit both a narrow peak and a long ridge that leaves it at an angle. The ridge is some tail.
    """
    centred = z - np.median(z, axis=1, keepdims=True)
    spread = np.median(np.abs(centred), axis=1, keepdims=True)
    core = np.argsort(np.abs(centred / spread).max(axis=0))[: z.shape[1] // 2]
    tail = min(max(z.shape[1] // 16, 4 * len(z)), z.shape[1])
    orders = np.argsort(z, axis=1)
    parts = [z, z[:, core]] * len(z) + [z[:, end] for order in orders for end in (order[:tail], order[-tail:])]
    floor = np.diag(1e-10 * z.var(axis=1))
    return np.stack([np.linalg.cholesky(np.cov(part) + floor) for part in parts])


class _Walk:
    """Chains z[parameter, chain]. Each view takes a step in turn, uniform in one of its boxes at a random size.

    The choice ignores where the chain is, so the proposal is symmetric in that view.
    """

    def __init__(
        self, target: UnitTarget, z: FloatArray, views: BoolArray, boxes: FloatArray, rng: np.random.Generator
    ) -> None:
        self.target, self.z, self.views, self.boxes, self.rng = target, z, views, boxes, rng
        self.log_density = target.log_density(z)
        self.steps = 0

    def step(self) -> BoolArray:
        turn = self.steps % len(self.views)
        self.steps += 1
        view, uniform = self.views[turn, :, None], self.rng.random((len(self.z) + 3, self.z.shape[1]))
        boxes = self.boxes[turn, (uniform[0] * self.boxes.shape[1]).astype(int)]
        move = np.einsum("cpe,ec->pc", boxes, uniform[3:] - 0.5) * 4 ** (1 + uniform[1])
        proposed, log_jacobian = out_of_view(view, into_view(view, self.z) + move, self.z)
        log_density = self.target.log_density(proposed)
        accepted = log_density - self.log_density + log_jacobian > np.log1p(-uniform[2])
        self.z = np.where(accepted, proposed, self.z)
        self.log_density = np.where(accepted, log_density, self.log_density)
        return accepted

    def advance(self, steps: int) -> FloatArray:
        for _ in range(steps):
            self.step()
        return self.z
