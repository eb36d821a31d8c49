"""Many small panels drawn into one Axes. An Axes for each of 88 units would cost more than the rest of the report."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from hierx.core.numerics.arrays import FloatArray
from hierx.report import canvas
from hierx.report.axis_ranges import linear_ticks, log_ticks, tick_text
from hierx.report.display import printable

LEFT, BOTTOM = 0.3, 0.3  # inches for the axis labels
TICK = 0.035
TEXT: dict[str, Any] = {"ha": "center", "size": 7, "color": canvas.INK}


class Scale(NamedTuple):
    """One axis of a panel. With `log`, its ends and all that is drawn along it are logarithms."""

    low: float
    high: float
    log: bool = False
    names: Sequence[str] | None = None  # for the positions 0, 1, ..., in place of numbers

    def ticks(self, most: int) -> tuple[FloatArray, list[str]]:
        """Each tick's share of the way along, and its text."""
        if self.names is not None:
            places, texts = np.arange(len(self.names), dtype=float), list(self.names)
        else:
            low, high = np.exp(np.clip([self.low, self.high], -690, 690))
            values = log_ticks(low, high, most) if self.log else linear_ticks(self.low, self.high)
            values = values[:: -(-values.size // most)]
            places, texts = np.log(values) if self.log else values, [tick_text(value) for value in values]
        return (places - self.low) / (self.high - self.low), texts


class Multiples:
    """Call `panel`, then draw into it in its own coordinates. Marks of one style become one artist.

    `foot` is the room in inches for a caption under each panel.
    """

    def __init__(
        self,
        count: int,
        x_label: str,
        y_label: str,
        keys: Sequence[Line2D | Patch] = (),
        across: int | None = None,
        foot: float = 0.0,
    ) -> None:
        self.across = min(count, across or (4 if count <= 16 else 5 if count <= 30 else 6))
        height = 3.0 if count <= 2 else {5: 1.45, 6: 1.2}.get(self.across, 1.75)
        self.pitch = np.array([(canvas.WIDTH - LEFT) / max(self.across, 2), height + foot])
        self.size, self.foot = self.pitch - [0.5, 0.45 + foot], foot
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

    def panel(self, title: str, x: Scale, y: Scale, flagged: bool = False, caption: str = "") -> None:
        """Start the next panel."""
        row, column = divmod(self._count, self.across)
        self._count += 1
        self._corner = self.pitch * [column, self.down - 1 - row] + [0.42, 0.22 + self.foot]
        self._low, self._range = np.array([x.low, y.low]), np.array([x.high - x.low, y.high - y.low])
        (left, bottom), (right, top) = self._corner, self._corner + self.size
        frame = self._lines[("color", canvas.GREY), ("linewidth", 0.6)]
        frame.append(np.array([[left, top], [left, bottom], [right, bottom]]))
        letters, most = int(self.pitch[0] / 0.072) - 2, 3 if self.across > 4 else 4
        emphasis = {"color": canvas.RED, "weight": "bold"} if flagged else {}
        self._text((left + right) / 2, top + 0.04, printable(title, letters) + " *" * flagged, size=8, **emphasis)

        shares, texts = x.ticks(most)
        if x.names:
            texts, style, step = *canvas.category_labels(texts, self.size[0]), 1
        else:
            room = np.diff(shares).min(initial=1) * self.size[0]
            style, step = {}, int(np.ceil((0.065 * max(map(len, texts)) + 0.08) / room))
        for at, text in zip(left + shares[::step] * self.size[0], texts[::step], strict=True):
            frame.append(np.array([[at, bottom], [at, bottom - TICK]]))
            self._text(at, bottom - 0.14, text, **style)
        if caption:
            drop = 0.56 if "rotation" in style else 0.3
            self._text((left + right) / 2, bottom - drop, printable(caption, letters), size=8)
        for share, text in zip(*y.ticks(most + (most > 3)), strict=True):
            at = bottom + share * self.size[1]
            frame.append(np.array([[left, at], [left - TICK, at]]))
            self._text(left - 0.05, at - 0.035, text, ha="right")

    def _text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.axes.text(x, y, text, **(TEXT | style))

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
