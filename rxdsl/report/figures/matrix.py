"""A matrix as a heat map on a signed log scale, or on an even one for correlations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from rxdsl.report.figures import canvas as look
from rxdsl.report.figures.canvas import GAP, WIDTH, Canvas, Drawing, Margins, floats
from rxdsl.report.figures.lettering import LEADING, SMALL, tallest, widest, wrap
from rxdsl.report.figures.scale import decade
from rxdsl.report.numbers import number
from rxdsl.report.text import left_out
from rxdsl.results.blocks import Array, Matrix

MAX_WRITTEN = 10  # columns whose values still fit in their cells
MAX_DECADES = 12
PALEST = 0.12  # keeps the smallest value apart from a blank zero
KEY_HEIGHT = 40
COLOURS = colormaps["RdBu"].with_extremes(bad="#b9c0c8")


@dataclass(frozen=True, slots=True)
class _Shades:
    """Maps magnitudes between two powers of ten to depths of colour."""

    low: int
    high: int
    even: bool = False  # from -1 to 1, in place of the powers

    @classmethod
    def spanning(cls, values: Array) -> _Shades:
        powers = np.log10(abs(values[np.isfinite(values) & (values != 0)]))
        high = math.ceil(powers.max()) if powers.size else 1
        return cls(max(math.floor(powers.min(initial=high - 1)), high - MAX_DECADES), high)

    def depth(self, values: Array) -> Array:
        """From -1 to 1."""
        if self.even:
            return 0.9 * values
        powers = np.log10(abs(values))
        return np.sign(values) * np.interp(powers, [self.low, self.high], [PALEST, 0.9])


def draw_matrix(matrix: Matrix) -> Drawing:
    every = floats(matrix.values)
    if not every.size:
        return look.blank()
    strength = every - np.eye(len(every)) if matrix.correlations else every
    rows, columns = np.sort(look.largest(strength)), np.sort(look.largest(strength.T))
    values = every[np.ix_(rows, columns)]
    texts = {
        (row, column): _cell_text(value, has_room=len(columns) <= MAX_WRITTEN)
        for (row, column), value in np.ndenumerate(values)
        if value != 0
    }
    canvas = _frame(
        [wrap(matrix.rows[index], look.LABEL_ROOM, max_lines=2) for index in rows],
        [wrap(matrix.columns[index], look.LABEL_ROOM, max_lines=2) for index in columns],
        widest(texts.values(), SMALL),
    )
    shades = _Shades(0, 0, True) if matrix.correlations else _Shades.spanning(values)
    depths = shades.depth(values)
    _paint(canvas.axes, {cell: float(depths[cell]) for cell in texts})
    for (row, column), text in texts.items():
        if text:
            ink = "white" if abs(depths[row, column]) > 0.62 else look.INK
            canvas.axes.text(column, row, text, ha="center", va="center", size=SMALL, color=ink)
    _draw_key(canvas, shades)

    notes = ["Blank cells are exactly zero."] if (values == 0).any() else []
    if np.isnan(values).any():
        notes.append("Grey cells (?) are undefined.")
    notes += left_out(len(rows), every.shape[0], "row", which="largest")
    return canvas.finish(notes + left_out(len(columns), every.shape[1], "column", which="largest"))


def _cell_text(value: float, *, has_room: bool) -> str:
    """Without room for numbers, only what colour cannot tell is written."""
    if math.isnan(value):
        return "?"
    return number(value, 2 if abs(value) < 0.1 else 3) if has_room or math.isinf(value) else ""


def _frame(rows: list[str], columns: list[str], text_width: float) -> Canvas:
    left = widest(rows) + GAP + 2
    needed = max(text_width + 3, tallest(columns) + 2)
    cell_width = max(min((WIDTH - left - 2) / len(columns), 90), needed)
    cell_height = max(min(cell_width, 28), tallest(rows) + 2)
    upright = widest(columns) + 3 <= cell_width
    top = (tallest(columns) if upright else widest(columns)) + GAP + 2
    inner = cell_width * len(columns)
    width = max(WIDTH, left + inner + 2)
    spare = (width - left - inner) / 2
    margins = Margins(left + spare, spare, top, KEY_HEIGHT)
    canvas = Canvas(cell_height * len(rows), margins, width=width)
    axes = canvas.axes
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    axes.set_frame_on(False)
    axes.set_yticks(range(len(rows)), rows)
    turn = {"ha": "center", "va": "bottom"} if upright else {"rotation": 90, "va": "center"}
    for index, label in enumerate(columns):
        x = margins.left + (index + 0.5) * cell_width
        canvas.write(x, KEY_HEIGHT + cell_height * len(rows) + GAP - 2, label, **turn)
    rules: dict[str, Any] = {"color": look.RULE, "linewidth": 0.8, "clip_on": False}
    axes.hlines(np.arange(len(rows) + 1) - 0.5, *axes.get_xlim(), **rules)
    axes.vlines(np.arange(len(columns) + 1) - 0.5, *axes.get_ylim(), **rules)
    return canvas


def _paint(axes: Axes, depths: dict[tuple[int, ...], float]) -> None:
    square = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    cells = [square + np.array([column, row]) for row, column in depths]
    colours = COLOURS((floats(list(depths.values())) + 1) / 2)
    axes.add_collection(PolyCollection(cells, facecolors=colours, linewidths=0), autolim=False)


def _draw_key(canvas: Canvas, shades: _Shades) -> None:
    """A strip of swatches, from the most negative decade through zero to the most positive."""
    powers = np.unique(np.linspace(shades.low, shades.high, 3).round().astype(int))
    depths = shades.depth(np.power(10.0, powers))
    names = [decade(power) for power in powers]
    if shades.even:
        depths, names = shades.depth(np.array([0.5, 1])), ["0.5", "1"]
    labels = [*(f"−{name}" for name in reversed(names)), "0", *names]
    swatches = np.concatenate([-depths[::-1], [0], depths])
    width = 42 * len(labels)
    key = canvas.add_axes((canvas.width - width) / 2, LEADING + 3, width, 9)
    key.set(xlim=(-0.5, len(labels) - 0.5), ylim=(-0.5, 0.5))
    key.set_axis_off()
    _paint(key, {(0, index): depth for index, depth in enumerate(swatches) if depth})
    for index, label in enumerate(labels):
        key.text(index, -1.8, label, ha="center", size=SMALL, color=look.MUTED)
