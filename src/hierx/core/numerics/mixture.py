"""Mixtures of multivariate t distributions, fitted to weighted draws and used as proposals."""

from typing import NamedTuple

import numpy as np

from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray, Integer
from hierx.core.numerics.compiler import inlined, kernel
from hierx.core.numerics.lanes import WIDTH, Lanes, Stream, full, load, log, normal, sqrt, store, total
from hierx.core.numerics.student import FREEDOM, chi_square, peak_density

PRIOR_DRAWS = 3.0  # a component's previous shape counts as this many draws, which keeps it from collapsing
DEFENSIVE_WIDTH, DEFENSIVE_SHARE = 3.0, 0.2


class Mixture(NamedTuple):
    weights: FloatArray  # [component]
    means: FloatArray  # [component, parameter]
    factors: FloatArray  # [component, parameter, parameter]: lower Cholesky factors of the scale matrices

    @classmethod
    def around(cls, z: FloatArray, weight: FloatArray) -> "Mixture":
        """One component with the mean and covariance of z[parameter, draw]. Weights sum to one."""
        mean = z @ weight
        centred = z - mean[:, None]
        covariance = (centred * weight) @ centred.T
        covariance += np.diag(1e-10 * covariance.diagonal() + (1e-14 * mean) ** 2 + 1e-100)
        return cls(np.ones(1), mean[None], np.linalg.cholesky(covariance)[None])

    @classmethod
    def fitted(cls, z: FloatArray, weight: FloatArray, size: int, rng: np.random.Generator) -> "Mixture":
        seeds = z[:, rng.choice(weight.size, size - 1, p=weight)]
        return cls.around(z, weight).grown(seeds, 1 - 1 / size).refitted(z, weight, 10)

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        weights = np.concatenate([self.weights * (1 - share), other.weights * share])
        return Mixture(
            weights, np.concatenate([self.means, other.means]), np.concatenate([self.factors, other.factors])
        )

    def grown(self, seeds: FloatArray, share: float) -> "Mixture":
        """With a new component at each of seeds[parameter, seed], shaped like the nearest old one."""
        count = seeds.shape[1]
        if not count:
            return self
        distance = np.square(np.linalg.solve(self.factors, seeds - self.means[..., None])).sum(axis=1)
        return self.joined(
            Mixture(np.full(count, 1 / count), seeds.T, 0.8 * self.factors[distance.argmin(axis=0)]), share
        )

    def refitted(self, z: FloatArray, weight: FloatArray, iterations: int) -> "Mixture":
        """After some steps of weighted EM, less any component that has no weight left."""
        result = Mixture(*(np.array(part, dtype=float, order="C") for part in self))
        extra = -weight.size % WIDTH
        z, weight = (_padded(z, extra), np.append(weight, np.zeros(extra)))
        size, dimension = self.means.shape
        moments = lanes.empty(size, dimension + 1, dimension + 1, WIDTH)
        work = lanes.empty(size, dimension + 2, WIDTH), np.empty((size, 2))
        for _ in range(iterations):
            _expect(*result, result.heights(), z, weight, moments, *work)
            _maximise(*result, moments, work[1])
        alive = result.weights > 1e-4
        return (
            result
            if alive.all()
            else Mixture(result.weights[alive] / result.weights[alive].sum(), *(p[alive] for p in result[1:]))
        )

    def defensive(self, widened: BoolArray) -> "Mixture":
        """With one more component, which spans the others and is much wider in these parameters.

        An error SD that the data let vanish has a long, thin tail. A chain sticks there if its proposals miss it.
        """
        mean = self.weights @ self.means
        offsets = (self.means - mean)[..., None]
        scatter = self.factors @ self.factors.transpose(0, 2, 1) + offsets @ offsets.transpose(0, 2, 1)
        covariance = np.tensordot(self.weights, scatter, 1)
        covariance += np.diag(covariance.diagonal() * widened * DEFENSIVE_WIDTH**2)
        return self.joined(Mixture(np.ones(1), mean[None], np.linalg.cholesky(covariance)[None]), DEFENSIVE_SHARE)

    def marginal(self, kept: IntArray) -> "Mixture":
        rows = self.factors[:, kept]
        return Mixture(
            self.weights, np.ascontiguousarray(self.means[:, kept]), np.linalg.cholesky(rows @ rows.transpose(0, 2, 1))
        )

    def heights(self) -> FloatArray:
        """Each component's weight times its density at its own centre."""
        return peak_density(self.means.shape[1]) * self.weights / self.factors.diagonal(axis1=1, axis2=2).prod(axis=1)

    def log_density(self, z: FloatArray) -> FloatArray:
        padded = _padded(z, -z.shape[1] % WIDTH)
        out = np.empty(padded.shape[1])
        _log_density(self.means, self.factors, self.heights(), padded, np.empty((1, len(z) + 2, WIDTH)), out)
        return out[: z.shape[1]]

    def sample(self, size: int, rng: np.random.Generator, stratified: bool = False, centred: bool = True) -> FloatArray:
        """z[parameter, draw], with `size` rounded up to a multiple of eight. Eight neighbours share a component.

        Stratified draws suit importance sampling. Without `centred`, they are the steps of a symmetric random walk.
        """
        batches = -(-size // WIDTH)
        position = (np.arange(batches) + rng.random()) / batches if stratified else rng.random(batches)
        components = np.searchsorted(np.cumsum(self.weights)[:-1], position)
        z = lanes.empty(self.means.shape[1], batches * WIDTH)
        _sample(
            self.means if centred else np.zeros_like(self.means), self.factors, components, lanes.new_stream(rng), z
        )
        return z


def _padded(z: FloatArray, extra: int) -> FloatArray:
    return np.ascontiguousarray(
        np.concatenate([z, np.repeat(z[:, :1], extra, axis=1)], axis=1) if extra else z, dtype=float
    )


@inlined
def draw_component(mean: FloatArray, factor: FloatArray, stream: Stream, z: FloatArray, row: Integer) -> None:
    """Eight draws from one component, into z[:, row:]."""
    stretch = sqrt(FREEDOM / chi_square(FREEDOM, stream))
    for i in range(mean.size):
        store(z, (i, row), normal(stream) * stretch)
    for i in range(mean.size - 1, -1, -1):
        value = full(mean[i])
        for j in range(i + 1):
            value += factor[i, j] * load(z, (j, row))
        store(z, (i, row), value)


@kernel
def _sample(means: FloatArray, factors: FloatArray, components: IntArray, stream: Stream, z: FloatArray) -> None:
    for batch in range(components.size):
        draw_component(means[components[batch]], factors[components[batch]], stream, z, batch * WIDTH)


@inlined
def density(
    means: FloatArray, factors: FloatArray, heights: FloatArray, z: FloatArray, row: Integer, work: FloatArray
) -> Lanes:
    """The mixture's density at z[:, row:].

    work[component] receives the whitened point, then 1 / (1 + distance² / ν), then that component's part of the
    density. Where only the density matters, one work[0] can serve all components.
    """
    dimension = means.shape[1]
    result = full(1e-300)
    for component in range(heights.size):
        slot = min(component, work.shape[0] - 1)
        distance = full(0.0)
        for i in range(dimension):
            value = load(z, (i, row)) - means[component, i]
            for j in range(i):
                value -= factors[component, i, j] * load(work, (slot, j))
            value *= 1.0 / factors[component, i, i]
            store(work, (slot, i), value)
            distance += value * value
        closeness = FREEDOM / (FREEDOM + distance)
        part = heights[component] * (sqrt(closeness) if dimension % 2 else full(1.0))
        for _ in range((FREEDOM + dimension) // 2):
            part *= closeness
        store(work, (slot, dimension), closeness)
        store(work, (slot, dimension + 1), part)
        result += part
    return result


@kernel
def _log_density(
    means: FloatArray, factors: FloatArray, heights: FloatArray, z: FloatArray, work: FloatArray, out: FloatArray
) -> None:
    for row in range(0, out.size, WIDTH):
        store(out, row, log(density(means, factors, heights, z, row, work)))


@kernel
def _expect(
    weights: FloatArray,
    means: FloatArray,
    factors: FloatArray,
    heights: FloatArray,
    z: FloatArray,
    weight: FloatArray,
    moments: FloatArray,
    work: FloatArray,
    counts: FloatArray,
) -> None:
    """Each component's weighted moments of (whitened point, 1), and its share of the weights and of their squares."""
    dimension = means.shape[1]
    moments[:] = 0.0
    counts[:] = 0.0
    for row in range(0, weight.size, WIDTH):
        own = load(weight, row)
        relative = own / density(means, factors, heights, z, row, work)
        for component in range(weights.size):
            share = relative * load(work, (component, dimension + 1))
            counts[component, 0] += total(share)
            counts[component, 1] += total(share * own)
            pull = share * load(work, (component, dimension)) * (1 + dimension / FREEDOM)
            store(work, (component, dimension), 1.0)
            for i in range(dimension + 1):
                left = pull * load(work, (component, i))
                for j in range(i + 1):
                    store(
                        moments, (component, i, j), load(moments, (component, i, j)) + left * load(work, (component, j))
                    )


@kernel
def _maximise(
    weights: FloatArray, means: FloatArray, factors: FloatArray, moments: FloatArray, counts: FloatArray
) -> None:
    """Update each component in its own whitened coordinates, where its previous shape is the identity."""
    dimension = means.shape[1]
    for component in range(weights.size):
        weights[component] = counts[component, 0]
        if not counts[component, 1] > 1e-200:
            continue
        effective = counts[component, 0] ** 2 / counts[component, 1]
        trust = effective / (effective + PRIOR_DRAWS + dimension)
        mass = total(load(moments, (component, dimension, dimension)))
        shape, factor = moments[component, :, :, 0], factors[component]
        for i in range(dimension):
            shape[dimension, i] = total(load(moments, (component, dimension, i))) / mass
            for j in range(i + 1):
                value = total(load(moments, (component, i, j))) / mass - shape[dimension, i] * shape[dimension, j]
                value = trust * value + (1 - trust) * (i == j)
                for k in range(j):
                    value -= shape[i, k] * shape[j, k]
                shape[i, j] = np.sqrt(max(value, 1e-12)) if i == j else value / shape[j, j]
        for i in range(dimension):
            for j in range(i + 1):
                means[component, i] += factor[i, j] * shape[dimension, j]
                value = 0.0
                for k in range(j, i + 1):
                    value += factor[i, k] * shape[k, j]
                factor[i, j] = value
