"""G′ = −k G + sg Gb with k = sg + X, by an integrating factor.

Over a step from 0 to h, with E(s) = exp(−∫ k from s to h) in closed form,

    G(h) = E(0) G(0) + sg Gb ∫ E,        ∫ E = (1 − E(0)) / κ + ∫ (1 − k / κ) E   for any κ.

Four-point Lobatto quadrature takes the last integral. With κ = k(h) its integrand vanishes where E peaks, so the
result stays right when the rates are far too fast for the nodes to resolve. κ is kept above 1 / h.
"""

from hierx.core.numerics.arrays import FloatArray
from hierx.core.numerics.compiler import inlined
from hierx.core.numerics.lanes import Lanes, exp, full, load, maximum, store
from hierx.plugins.glucose.action import action, action_area, capped, store_weights
from hierx.plugins.glucose.schedule import INJECTION, STEP_ENDS, Steps

NODES = (0.5 - 0.05**0.5, 0.5 + 0.05**0.5, 1.0)


@inlined
def fill_path(
    steps: Steps, basal: float, si: Lanes, sg: Lanes, p2: Lanes, weights: FloatArray, path: FloatArray
) -> None:
    lengths, length_index, insulin = steps
    for slot in range(3 * lengths.size):
        store_weights(weights, slot, si, p2, lengths[slot // 3] * NODES[slot % 3])
    glucose, x, supply = load(path, INJECTION), full(0.0), sg * basal
    for step in range(length_index.size):
        slot, h = 3 * length_index[step], lengths[length_index[step]]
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
        store(path, STEP_ENDS + step, capped(glucose))
