"""Finding the peak of a function of the parameters, and its curvature there.

Points are theta[parameter, row] on the natural scale, so that a peak can lie on a bound, such as zero.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hierx.core.numerics.arrays import BoolArray, FloatArray

Function = Callable[[FloatArray], FloatArray]
GRADIENT_STEP = 1e-4  # in widths
CURVATURE_STEP = 0.01  # in widths
SINGULAR = 1e-12


@dataclass(frozen=True)
class Surface:
    """A function of a batch of points inside a box. It is −inf where a point is impossible."""

    height: Function
    low: FloatArray
    high: FloatArray

    def at(self, point: FloatArray) -> float:
        return float(self.height(point[:, None])[0])

    def clip(self, points: FloatArray) -> FloatArray:
        return np.clip(points, self.low[:, None], self.high[:, None])

    def widths(self, point: FloatArray, typical: FloatArray) -> FloatArray:
        """How far each parameter can move alone before the height changes by about ½. `typical` is a rough guess."""
        lengths = typical[:, None] * 2.0 ** np.arange(-39, 9)
        steps = np.einsum("pq,s,qk->pqsk", np.eye(point.size), [-1, 1], lengths)
        heights = self.height(self.clip(point[:, None] + steps.reshape(point.size, -1))).reshape(steps.shape[1:])
        heights = np.where(heights > -np.inf, heights, self.at(point))  # an impossible bound says nothing of the peak
        gentle = np.cumprod(np.abs(heights - self.at(point)).max(axis=1) < 0.5, axis=1).sum(axis=1)
        return np.minimum(lengths[np.arange(point.size), np.maximum(gentle - 1, 0)], self.high - self.low)

    def slopes(self, function: Function, point: FloatArray, widths: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A function's value [...] and derivatives [..., parameter], from one batch that stays inside the box."""
        steps = np.diag(GRADIENT_STEP * widths)
        above, below = self.clip(point[:, None] + steps), self.clip(point[:, None] - steps)
        values = function(np.column_stack([point, above, below]))
        rise = values[..., 1 : point.size + 1] - values[..., point.size + 1 :]
        return values[..., 0], rise / np.diag(above - below)

    def climb(self, start: FloatArray, typical: FloatArray) -> FloatArray:
        """The local peak above `start`, by L-BFGS-B in units of the widths there."""
        from scipy.optimize import Bounds, minimize

        widths, floor = self.widths(start, typical), self.at(start)
        bounds = Bounds((self.low - start) / widths, (self.high - start) / widths)

        def place(offset: FloatArray) -> FloatArray:
            inside = np.clip(start + offset * widths, self.low, self.high)
            return np.where(offset <= bounds.lb, self.low, np.where(offset >= bounds.ub, self.high, inside))

        def descent(offset: FloatArray) -> tuple[float, FloatArray]:
            height, gradient = self.slopes(self.height, place(offset), widths)
            if not np.isfinite(height + gradient.sum()):
                return 1e3, np.zeros(start.size)  # far worse than the start: a line search cannot back away from inf
            return float(floor - height), -gradient * widths

        options = {"ftol": 1e-12, "gtol": 1e-6, "maxiter": 200 + 20 * start.size, "maxcor": 20}
        peak = place(minimize(descent, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
        return peak if self.at(peak) >= floor else start

    def snap_to_bounds(self, peak: FloatArray, typical: FloatArray) -> FloatArray:
        """The peak, put exactly on any lower bound that it has all but reached."""
        settled = np.where(peak - self.low < 1e-8 * typical, self.low, peak)
        return settled if self.at(settled) > self.at(peak) - 1e-8 else peak

    def curvature(self, point: FloatArray, widths: FloatArray) -> FloatArray:
        """Minus the Hessian. On a bound it is taken just inside."""
        step = CURVATURE_STEP * widths
        centre = np.clip(point, self.low + 3 * step, self.high - 3 * step)
        moves = np.column_stack([np.diag(step), -np.diag(step)])
        points = centre[:, None, None] + moves[:, :, None] + moves[:, None, :]
        heights = self.height(points.reshape(point.size, -1)).reshape(2, point.size, 2, point.size)
        return -np.einsum("s,t,sptq->pq", [1, -1], [1, -1], heights) / np.outer(2 * step, 2 * step)


def standard_deviations(information: FloatArray, on_bound: BoolArray) -> FloatArray:
    """The roots of the inverse's diagonal: infinite for a parameter with no information, and huge where singular."""
    known = np.isfinite(np.diag(information)) & (np.diag(information) > 0)
    sd = np.full(known.size, np.inf)
    # A peak on a bound need not curve downwards across it. The other parameters' SDs then hold on the bound.
    for free in (known, known & ~on_bound):
        scale = np.sqrt(np.diag(information)[free])
        scaled = information[np.ix_(free, free)] / np.outer(scale, scale)
        if np.isfinite(scaled).all():
            values, vectors = np.linalg.eigh(scaled)
            if (values > -1e-5).all():
                sd[free] = np.sqrt(vectors**2 @ (1 / np.maximum(values, SINGULAR))) / scale
                break
    return sd
