"""Random streams keyed on what a task is, never on where or when it runs."""

import hashlib
import json

import numpy as np

from hierx.core.numerics.arrays import FloatArray, IntArray


def generator(seed: int, *identity: object) -> np.random.Generator:
    digest = hashlib.sha256(json.dumps([seed, *identity]).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def resample(weight: FloatArray, size: int, rng: np.random.Generator) -> IntArray:
    """Systematic resampling, in increasing order of index. Weights sum to one."""
    cumulative = np.cumsum(weight)
    return np.searchsorted(cumulative, (np.arange(size) + rng.random()) * (cumulative[-1] / size))
