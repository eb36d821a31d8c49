"""A unit's stored draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hierx.core.model.estimators import Block
from hierx.core.numerics.arrays import FloatArray, IntArray, log_sum_exp, normalised
from hierx.core.numerics.lanes import WIDTH
from hierx.core.numerics.randomness import resample

CHAINS = WIDTH


@dataclass(frozen=True, eq=False)
class Pool:
    """Independent blocks, end to end. Block b belongs to chain b mod 8, so no two chains share a draw.

    Draws are kept in single precision, as differences from `centre` and from `log_weight_offset`.
    """

    centre: FloatArray  # [parameter]
    deviations: FloatArray  # [parameter, draw]
    log_weight_offset: float
    relative_log_weight: FloatArray  # [draw]
    lengths: IntArray  # [block]
    sizes: FloatArray  # [block]: see Block
    autocorrelation_times: FloatArray  # [block]

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "Pool":
        z = np.concatenate([block.z for block in blocks], axis=1)
        log_weight = np.concatenate([block.log_weight for block in blocks])
        centre, offset = z @ normalised(log_weight), float(log_weight.max())
        return cls(
            centre,
            np.ascontiguousarray(z - centre[:, None], dtype=np.float32),
            offset,
            (log_weight - offset).astype(np.float32),
            np.array([block.log_weight.size for block in blocks]),
            np.array([block.size for block in blocks], dtype=float),
            np.array([block.autocorrelation_time for block in blocks], dtype=float),
        )

    def blocks(self) -> list[Block]:
        ends = np.cumsum(self.lengths)[:-1]
        parts = np.split(self.z, ends, axis=1), np.split(self.log_weight, ends), self.sizes, self.autocorrelation_times
        return [Block(*block) for block in zip(*parts, strict=True)]

    def __len__(self) -> int:
        return self.relative_log_weight.size

    @property
    def z(self) -> FloatArray:
        return self.deviations + self.centre[:, None]

    @property
    def log_weight(self) -> FloatArray:
        return self.relative_log_weight.astype(float) + self.log_weight_offset

    @property
    def weight(self) -> FloatArray:
        return normalised(self.relative_log_weight)

    @property
    def chain(self) -> IntArray:
        """The chain that each draw belongs to."""
        return np.repeat(np.arange(self.lengths.size) % CHAINS, self.lengths)

    @property
    def autocorrelation_time(self) -> float:
        return float(np.average(self.autocorrelation_times, weights=self.lengths))

    def log_evidence(self) -> tuple[float, float]:
        """The log marginal likelihood, and its Monte Carlo error from the spread between chains' blocks."""
        mass = np.bincount(self.chain, self.weight, CHAINS)
        share = np.bincount(np.arange(self.sizes.size) % CHAINS, self.sizes) / self.sizes.sum()
        error = np.std(mass / share, ddof=1) / np.sqrt(CHAINS)
        return float(log_sum_exp(self.log_weight) - np.log(self.sizes.sum())), float(error)

    def effective_draws(self) -> float:
        """The fewest effective draws: for the weights as a whole, or for any parameter's 5% or 95% quantile."""
        weight = self.weight
        squares = np.square(weight)
        tails = np.quantile(
            self.deviations[:, np.searchsorted(np.cumsum(weight), np.linspace(0.001, 0.999, 999))], [0.05, 0.95], axis=1
        )
        beyond = np.concatenate([self.deviations < tails[0, :, None], self.deviations > tails[1, :, None]]).astype(
            float
        )
        mass, squared_mass = beyond @ weight, beyond @ squares
        with np.errstate(invalid="ignore", divide="ignore"):
            tail = mass * (1 - mass) / ((1 - 2 * mass) * squared_mass + mass**2 * squares.sum())
        return float(min(1 / squares.sum(), np.nan_to_num(tail).min()) / self.autocorrelation_time)

    def sample(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Equally weighted draws in random order: z[parameter, draw]."""
        return self.deviations[:, rng.permutation(resample(self.weight, size, rng))] + self.centre[:, None]
