"""One parameter's population terms in eight chains, and the moves that update them."""

from collections.abc import Callable

import numpy as np

from hierx.core.contracts.parameter import Parameter
from hierx.core.model.space import Space
from hierx.core.numerics import lanes
from hierx.core.numerics.arrays import BoolArray, FloatArray, IntArray
from hierx.core.numerics.lanes import WIDTH
from hierx.core.population.design import ParameterDesign, nested_runs
from hierx.core.stage2.moves import tree as moves
from hierx.core.stage2.moves.search import SubsetSearch
from hierx.core.stage2.moves.tree import (
    CURRENT,
    EFFECT,
    ESTIMATE,
    GIBBS,
    INTERCEPT,
    RESIDUAL_SD,
    SLOPES,
    VARIANCE,
    Tree,
)
from hierx.core.stage2.state import MEAN, State, Z

UNSEEN = 1e20  # a left-out unit's pseudo-observation's variance, in typical variances


class Hierarchy:
    """Nested levels make one tree. Crossed levels make several, each updated given the others."""

    def __init__(self, design: ParameterDesign, state: State, rng: np.random.Generator) -> None:
        self.design = design
        regression, z = design.regression, state.units[Z, :, design.index]
        n_units, n_params = state.units.shape[1:3]
        self.first_coefficient = RESIDUAL_SD + 1 + len(design.levels)
        self.first_flag = self.first_coefficient + regression.prior_sd.size
        values = lanes.filled(0.0, 2, self.first_flag + len(regression.selectable), WIDTH)
        self.values = values[CURRENT]

        # Chains start apart: each from its own draw of the units, with SDs scattered around their spread.
        centres = np.median(z - regression.offset[:, None], axis=0)
        self.centre = float(np.median(centres))
        lower, upper = np.quantile(z - regression.offset[:, None], [0.16, 0.84])
        self.spread = float(upper - lower) / 2 or float(z.std()) or 1.0
        allowed = design.sd_prior.quantile(np.array([1e-9, 0.99]))
        scatter = np.exp(rng.uniform(-1.5, 0.5, (1 + len(design.levels), WIDTH)))
        self.values[INTERCEPT] = centres
        self.values[RESIDUAL_SD : self.first_coefficient] = np.maximum(
            min(self.spread, allowed[1] / 2) * scatter, allowed[0]
        )
        self.values[RESIDUAL_SD] *= design.residual
        self.values[self.first_flag :] = np.concatenate(
            [np.empty(0), *(group.likeliest for group in regression.groups)]
        )[:, None]
        state.units[MEAN, :, design.index] = centres + regression.offset[:, None]
        if design.residual:
            state.inverse_sd[design.index] = 1 / self.values[RESIDUAL_SD]
        else:
            z[:] = state.units[MEAN, :, design.index]

        self.runs = nested_runs(list(design.levels.values()))
        self.trees = [self._tree(run, values, n_units, n_params) for run in self.runs]
        self.search = SubsetSearch(regression, self.first_coefficient, self.trees[0]) if regression.terms else None
        self.held = np.zeros((n_units, SLOPES + 2 * n_params))  # the pseudo-observations under which units stay put
        self.held[:, SLOPES + n_params + design.index] = 1
        self.following: FloatArray | None = (
            None  # the pseudo-observations under which they follow, where that is worth its cost
        )
        self.effort, self._owed, self._rounds, self._is_linked = 1.0, 0.0, 0, False

    def _tree(self, run: list[int], values: FloatArray, n_units: int, n_params: int) -> Tree:
        groups = list(self.design.levels.values())
        layers = [
            np.arange(n_units),
            *(groups[position] for position in reversed(run)),
            np.zeros(n_units, dtype=np.int64),
        ]
        starts = np.cumsum([0] + [layer.max() + 1 for layer in layers[:-1]])
        links = np.full((starts[-1] + 1, 2), starts[-1])
        for layer in range(len(layers) - 1):
            links[starts[layer] + layers[layer]] = np.column_stack(
                [starts[layer + 1] + layers[layer + 1], starts[-2] + layers[-2]]
            )
        mean, sd = self.design.intercept
        table = Space([Parameter("sd", self.design.sd_prior)]).table
        steps = np.full((5, len(run) + 2), 0.3)
        steps[:, -1] = 1.0
        typical = np.zeros(values.shape[1])
        typical[INTERCEPT] = 1.0
        typical[self.first_coefficient : self.first_flag] = self.design.regression.columns.mean(axis=1)
        return Tree(
            self.design.index,
            self.design.residual,
            links,
            starts,
            np.array([RESIDUAL_SD] + [RESIDUAL_SD + 1 + position for position in reversed(run)]),
            np.array([self.centre, mean - self.centre, sd**-2, self.spread**2], dtype=float),
            table.limits,
            table.cells,
            values,
            lanes.filled(0.0, moves.SLOTS, len(links), WIDTH),
            steps,
            np.zeros((2, len(run) + 2)),
            lanes.filled(0.0, len(run) + 2, WIDTH),
            lanes.empty(n_params, WIDTH),
            typical,
        )

    def keep_together(self, leaders: IntArray) -> None:
        """Clusters that share a series of linked units are accepted or rejected as one."""
        self._is_linked = bool((leaders != np.arange(leaders.size)).any())
        for tree in self.trees:
            clusters, size = tree.links[: leaders.size, moves.CLUSTER], len(tree.links)
            if (clusters != clusters[leaders]).any():
                from scipy.sparse import coo_array, csgraph

                ties = coo_array((np.ones(leaders.size), (clusters, clusters[leaders])), shape=(size, size))
                labels = csgraph.connected_components(ties)[1]
                tree.links[:, moves.CLUSTER] = np.unique(labels, return_index=True)[1][labels][
                    tree.links[:, moves.CLUSTER]
                ]

    @property
    def is_flat(self) -> bool:
        """Whether it has neither levels nor selection."""
        return not (self.design.levels or self.design.regression.groups)

    def changing(self) -> list[FloatArray]:
        """The arrays that sweeps and `release` write to."""
        pseudo = [self.held] if self.following is None else [self.held, self.following]
        return [self.values, *(tree.nodes[EFFECT] for tree in self.trees), *pseudo]

    def release(self, masked: BoolArray) -> None:
        """Let these units follow the population alone."""
        self.held[masked, VARIANCE], self.held[masked, ESTIMATE] = UNSEEN * self.spread**2, self.centre
        if self.following is not None:
            self.following[masked] = self.held[masked]

    def update(self, state: State, rng: np.random.Generator, z: FloatArray, adapt: float, turn: int) -> None:
        """The Gibbs step, given the units. A parameter with no residual has none, as its units would pin it."""
        follow_often = self.following is not None and self.effort >= 1
        if not self.design.residual or (follow_often and turn % 2):
            return
        period = 4 if follow_often else round(2 / self.effort)  # the search costs more than all the rest
        for tree in self.trees:
            begun = tree is self.trees[0] and turn % period == 0 and self._regress(state, rng, self.held, GIBBS)
            moves.propose(tree, state, self.held, GIBBS, adapt, z, begun)

    def _regress(self, state: State, rng: np.random.Generator, pseudo: FloatArray, move: int) -> bool:
        """Begin a move of the first tree with new coefficients, if there are any."""
        if self.search:
            moves.begin(self.trees[0], state, pseudo, move)
            self.search.regress(state.stream, rng)
        return self.search is not None

    def move_non_centred(
        self,
        state: State,
        rng: np.random.Generator,
        z: FloatArray,
        adapt: float,
        evaluate: Callable[[FloatArray], FloatArray],
    ) -> None:
        """The moves in which units follow their population, which let small SDs mix: `effort` rounds for each sweep."""
        if self.following is None:
            return
        self._owed += self.effort
        while self._owed >= 1:
            self._owed -= 1
            self._rounds += 1
            for tree in self.trees:
                plan = (
                    [moves.NON_CENTRED_SDS]
                    if self.design.residual
                    else [moves.NON_CENTRED_SDS, moves.NON_CENTRED_INTERCEPT]
                )
                if tree.sd_rows.size > 1 and (self._rounds % 2 or not self.design.residual):
                    plan.append(moves.NON_CENTRED_GROUPS)
                if self.search and tree is self.trees[0]:
                    plan.append(moves.NON_CENTRED_COEFFICIENTS)
                for move in plan:
                    begun = move == moves.NON_CENTRED_COEFFICIENTS and self._regress(state, rng, self.following, move)
                    moves.propose(tree, state, self.following, move, adapt, z, begun)
                    moves.accept(tree, state, self.following, move, adapt, z, evaluate(z))
                if self._is_linked and moves.NON_CENTRED_GROUPS in plan and not self.design.residual:
                    # Linked units' approximations are rough, and only a short step frees a group from their tail.
                    move, tuned = moves.NON_CENTRED_GROUPS, tree.steps[moves.NON_CENTRED_GROUPS, -1]
                    tree.steps[move, -1] = tuned * np.exp(rng.uniform(-3.0, -0.5))
                    moves.propose(tree, state, self.following, move, 0.0, z, False)
                    moves.accept(tree, state, self.following, move, 0.0, z, evaluate(z))
                    tree.steps[move, -1] = tuned

    def sd_rows(self) -> IntArray:
        """The rows of `values` that hold `design.sd_terms`."""
        return np.array(
            [*range(RESIDUAL_SD + 1, self.first_coefficient)] + [RESIDUAL_SD] * self.design.residual, dtype=int
        )

    def effects(self) -> dict[str, FloatArray]:
        """Each level's current effects, [group, chain]."""
        names, found = list(self.design.levels), {}
        for run, tree in zip(self.runs, self.trees, strict=True):
            for layer, position in enumerate(reversed(run), start=1):
                nodes = slice(tree.starts[layer], tree.starts[layer + 1])
                found[names[position]] = tree.nodes[EFFECT, nodes] - tree.nodes[EFFECT, tree.links[nodes, moves.PARENT]]
        return {name: found[name] for name in names}
