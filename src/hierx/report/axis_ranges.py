"""An axis's range, and the round values along it."""

import numpy as np

from hierx.core.numerics.arrays import FloatArray


def tick_text(value: float, _position: object = None) -> str:
    return f"{value:.6g}".replace("e-0", "e-").replace("e+0", "e").replace("-", "−")


def log_ticks(low: float, high: float, most: int = 5) -> FloatArray:
    """Round values between two positive ones, for a logarithmic axis."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for steps in ([1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]):
        ticks = np.outer(decades, steps).ravel()
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        if ticks.size <= most:
            break
    return ticks[:: -(-ticks.size // most)] if ticks.size >= 2 else linear_ticks(low, high)


def linear_ticks(low: float, high: float) -> FloatArray:
    """Two to four round values within a range."""
    steps = 10.0 ** np.floor(np.log10((high - low) / 4)) * np.array([1, 2, 2.5, 5, 10])
    counts = np.floor(high / steps) - np.ceil(low / steps) + 1
    step = steps[np.argmax(counts <= 4)]
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def limits(values: FloatArray, margin: float = 0.05) -> tuple[float, float]:
    """A range that holds the finite values and is never empty."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    extra = margin * (high - low) if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 1.0
    return low - extra, high + extra
