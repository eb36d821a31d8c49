"""Many small panels drawn into one Axes. An Axes for each of 88 units would cost more than the rest of the report."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from hierx.core.arrays import FloatArray
from hierx.core.output.display import printable
from hierx.report import canvas

LEFT, BOTTOM = 0.3, 0.3  # inches for the axis labels
TICK = 0.035


class Multiples:
    """Call `panel`, then draw into it in its own coordinates. Marks of one style become one artist."""

    def __init__(self, count: int, x_label: str, y_label: str, keys: Sequence[Line2D | Patch]) -> None:
        self.across = min(count, 4 if count <= 16 else 5 if count <= 30 else 6)
        self.pitch = np.array([(canvas.WIDTH - LEFT) / max(self.across, 2), {5: 1.45, 6: 1.2}.get(self.across, 1.75)])
        if count <= 2:
            self.pitch[1] = 3.0
        self.size = self.pitch - [0.5, 0.45]
        self.down = -(-count // self.across)
        width, height = self.pitch * [self.across, self.down]
        self.figure = canvas.sheet(height + BOTTOM, keys, max(width + LEFT, 6))
        self.axes = canvas.place(self.figure, LEFT, BOTTOM, width, height)
        self.axes.set(xlim=(0, width), ylim=(0, height), xticks=[], yticks=[], frame_on=False)
        canvas.label(self.axes, x_label, y_label)
        self.axes.xaxis.set_label_coords(0.5, -0.06 / height)
        self.axes.yaxis.set_label_coords(-0.06 / width, 0.5)
        self._lines: dict[tuple[Any, ...], list[FloatArray]] = defaultdict(list)
        self._areas: dict[str, list[Path]] = defaultdict(list)
        self._count = 0

    def panel(
        self,
        title: str,
        x: tuple[float, float],
        y: tuple[float, float],
        flagged: bool,
        log_x: bool = False,
        y_ticks: bool = True,
    ) -> None:
        """Start the next panel. With `log_x`, x is given as logarithms."""
        row, column = divmod(self._count, self.across)
        self._count += 1
        self._corner = self.pitch * [column, self.down - 1 - row] + [0.42, 0.22]
        self._low, self._range = np.array([x[0], y[0]]), np.array([x[1] - x[0], y[1] - y[0]])
        (left, bottom), (right, top) = self._corner, self._corner + self.size
        frame = self._lines[("color", canvas.GREY), ("linewidth", 0.6)]
        frame.append(np.array([[left, top], [left, bottom], [right, bottom]]))
        text = printable(title, int(self.pitch[0] / 0.072) - 2) + " *" * flagged
        colour, weight = (canvas.RED, "bold") if flagged else (canvas.INK, "normal")
        self.axes.text((left + right) / 2, top + 0.04, text, ha="center", size=8, color=colour, weight=weight)
        most = 3 if self.across > 4 else 4
        low, high = np.exp(np.clip(x, -690, 690))
        ticks = canvas.log_ticks(low, high, most) if log_x else canvas.linear_ticks(*x)
        texts = [canvas.tick_text(tick) for tick in ticks]
        spacing = np.diff(np.log(ticks) if log_x else ticks).min(initial=self._range[0]) / self._range[0] * self.size[0]
        for tick in ticks[:: int(np.ceil((0.065 * max(map(len, texts)) + 0.08) / spacing))]:
            at = left + ((np.log(tick) if log_x else tick) - x[0]) / self._range[0] * self.size[0]
            frame.append(np.array([[at, bottom], [at, bottom - TICK]]))
            self.axes.text(at, bottom - 0.14, canvas.tick_text(tick), ha="center", size=7, color=canvas.INK)
        ticks = canvas.linear_ticks(*y)
        for tick in ticks[:: -(-ticks.size // most)] if y_ticks else ():
            at = bottom + (tick - y[0]) / self._range[1] * self.size[1]
            frame.append(np.array([[left, at], [left - TICK, at]]))
            self.axes.text(left - 0.05, at - 0.035, canvas.tick_text(tick), ha="right", size=7, color=canvas.INK)

    def _placed(self, x: FloatArray, y: FloatArray) -> FloatArray:
        return self._corner + ((np.column_stack([x, y]) - self._low) / self._range).clip(0, 1) * self.size

    def line(self, x: FloatArray, y: FloatArray, **style: Any) -> None:
        self._lines[tuple(style.items())].append(self._placed(x, y))

    def band(self, x: FloatArray, low: FloatArray, high: FloatArray, colour: str) -> None:
        outline = self._placed(np.concatenate([x, x[::-1]]), np.concatenate([low, high[::-1]]))
        if len(outline := outline[np.isfinite(outline).all(axis=1)]):
            self._areas[colour].append(Path(outline))

    def finish(self) -> Figure:
        for colour, outlines in self._areas.items():
            self.axes.add_artist(PathPatch(Path.make_compound_path(*outlines), color=colour, alpha=0.25, linewidth=0))
        gap = np.full((1, 2), np.nan)
        for style, pieces in self._lines.items():
            joined = np.concatenate([part for piece in pieces for part in (piece, gap)])
            self.axes.add_artist(Line2D(*joined.T, **dict(style)))
        return self.figure
