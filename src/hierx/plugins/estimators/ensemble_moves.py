"""emcee's moves, made in each view. emcee is slow to import, so this module is loaded on first use."""

import numpy as np
from emcee.moves import DEMove, RedBlueMove, StretchMove

from hierx.core.numerics.arrays import BoolArray, FloatArray
from hierx.plugins.estimators.views import into_view, out_of_view


def moves_in(views: BoolArray) -> list[tuple[RedBlueMove, float]]:
    """Moves and their weights. A whole difference between two walkers can carry a third to another mode."""
    moves = [(DEMove(), 0.6), (DEMove(gamma0=1.0), 0.15), (StretchMove(), 0.25)]
    return [(_InView(move, view), weight) for view in views for move, weight in moves]


class _InView(RedBlueMove):
    def __init__(self, move: RedBlueMove, view: BoolArray) -> None:
        super().__init__()
        self.move, self.view = move, view

    def setup(self, coords: FloatArray) -> None:
        self.move.setup(coords)

    def get_proposal(
        self, sample: FloatArray, complement: list[FloatArray], random: np.random.RandomState
    ) -> tuple[FloatArray, FloatArray]:
        others = [into_view(self.view, each) for each in complement]
        proposed, log_ratio = self.move.get_proposal(into_view(self.view, sample), others, random)
        z, log_jacobian = out_of_view(self.view[:, None], proposed.T, sample.T)
        return z.T, log_ratio + log_jacobian
