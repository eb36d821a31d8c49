"""G′ = −k G + sg Gb with k = sg + X, by an integrating factor.

Over a step from 0 to h, with E(s) = exp(−∫ k from s to h) in closed form,

    G(h) = E(0) G(0) + sg Gb ∫ E,        ∫ E = (1 − E(0)) / κ + ∫ (1 − k / κ) E   for any κ.

Four-point Lobatto quadrature takes the last integral. With κ = k(h) its integrand vanishes where E peaks, so the
result stays right when the rates are far too fast for the nodes to resolve. κ is kept above 1 / h.
"""

from hierx.core.arrays import FloatArray
from hierx.core.compiler import kernel
from hierx.core.lanes import WIDTH, exp, full, load, maximum, store
from hierx.plugins.glucose.action import action, action_area, capped, store_weights
from hierx.plugins.glucose.schedule import Schedule

NODES = (0.5 - 0.05**0.5, 0.5 + 0.05**0.5, 1.0)


@kernel
def solve(schedule: Schedule, theta: FloatArray, weights: FloatArray, path: FloatArray, out: FloatArray) -> None:
    """theta[unit, (si, sg, p2, g0), row] → out[observation, row]. `weights` and `path` are scratch space."""
    starts, basal_glucose, lengths, length_index, insulin, reads = schedule
    for unit in range(theta.shape[0]):
        first_step, first_length = starts[unit, 0], starts[unit, 1]
        for row in range(0, theta.shape[2], WIDTH):
            si, sg, p2 = load(theta, (unit, 0, row)), load(theta, (unit, 1, row)), load(theta, (unit, 2, row))
            for slot in range(3 * (starts[unit + 1, 1] - first_length)):
                store_weights(weights, slot, si, p2, lengths[first_length + slot // 3] * NODES[slot % 3])
            glucose, x, supply = load(theta, (unit, 3, row)), full(0.0), sg * basal_glucose[unit]
            store(path, 0, basal_glucose[unit])
            store(path, 1, glucose)
            for step in range(first_step, starts[unit + 1, 0]):
                slot, h = 3 * length_index[step], lengths[first_length + length_index[step]]
                level, slope = insulin[step, 0], insulin[step, 1]
                exponent = -h * sg - action_area(weights, slot + 2, x, level, slope)
                x_end = action(weights, slot + 2, x, level, slope)
                kappa, decay = maximum(sg + x_end, 1 / h), exp(exponent)
                margin, inner = kappa - sg, full(0.0)
                for node in range(2):
                    factor = exp(exponent + h * NODES[node] * sg + action_area(weights, slot + node, x, level, slope))
                    inner += (margin - action(weights, slot + node, x, level, slope)) * factor
                remainder = (margin - x) * decay + 5.0 * inner + (kappa - (sg + x_end))
                glucose = decay * glucose + supply / kappa * (1.0 - decay + h / 12 * remainder)
                x = x_end
                store(path, step - first_step + 2, capped(glucose))
            for observation in range(starts[unit, 2], starts[unit + 1, 2]):
                store(out, (observation, row), load(path, reads[observation]))
