"""What all figures share: their look, their frame, their legend and their way to SVG."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rxdsl.report.figures.lettering import FONT, LEADING, SIZE, tallest, widest, wrap
from rxdsl.report.studio import MAX_LABELS, WIDTH, Drawing
from rxdsl.results.blocks import Array

LABEL_ROOM = 130
GAP = 6
Z_95 = 1.96

INK, MUTED, RULE = "#1d2733", "#566270", "#e4e8ed"
# Okabe and Ito's colours without their pale yellow, then three of Paul Tol's.
PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"),
    *("#882255", "#999933", "#332288"),
)

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rxdsl",
    "text.parse_math": False,
    "font.sans-serif": [FONT, "Helvetica Neue", "Arial"],
    "font.size": SIZE,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#98a2ae",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": GAP,
    "ytick.major.pad": GAP,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.25,
    "legend.labelspacing": 0.3,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
}


@dataclass(frozen=True, slots=True)
class Margins:
    left: float = GAP
    right: float = GAP
    top: float = GAP
    bottom: float = GAP


class Canvas:
    """Axes of a given height inside given margins, under a legend that has a strip to itself."""

    def __init__(
        self,
        height: float,
        margins: Margins,
        legend: Sequence[tuple[str, Artist]] = (),
        width: float = WIDTH,
    ) -> None:
        self._figure = Figure(dpi=72)
        self.width = math.ceil(width)
        self.height = math.ceil(self._add_legend(legend) + margins.top + height + margins.bottom)
        self._figure.set_size_inches(self.width / 72, self.height / 72)
        inner_width = self.width - margins.left - margins.right
        self.axes = self.add_axes(margins.left, margins.bottom, inner_width, height)

    def add_axes(self, left: float, bottom: float, width: float, height: float) -> Axes:
        return self._figure.add_axes(
            (left / self.width, bottom / self.height, width / self.width, height / self.height)
        )

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        """Put text so many points from the bottom left corner."""
        self._figure.text(x / self.width, y / self.height, text, rotation_mode="anchor", **style)

    def title_x_axis(self, title: str) -> None:
        """Centre a title under the axes, as nearly as the figure's edges allow."""
        half = widest([title]) / 2
        centre = self.axes.get_position().intervalx.mean() * self.width
        self.write(np.clip(centre, half, self.width - half), 2, title, ha="center", va="bottom")

    def finish(self, notes: Sequence[str] = ()) -> Drawing:
        svg = io.StringIO()
        unstamped = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        self._figure.savefig(svg, format="svg", metadata=unstamped)
        return Drawing(svg.getvalue(), self.width, self.height, notes)

    def _add_legend(self, entries: Sequence[tuple[str, Artist]]) -> float:
        """Return the height that the legend takes."""
        if not entries:
            return 0
        key_width = 3.3 * SIZE  # the handle, its padding and the space between columns
        labels = [wrap(label, self.width - key_width, max_lines=2) for label, _ in entries]
        columns = max(int(self.width // (widest(labels) + key_width)), 1)
        if sum(widest([label]) + key_width for label in labels) <= self.width:
            columns = len(labels)
        # Matplotlib may drop labels with a leading underscore, so the real ones go in afterwards.
        legend = self._figure.legend(
            [key for _, key in entries], ["-"] * len(labels), loc="upper center", ncols=columns
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        stacks = np.array_split(np.array(labels, dtype=object), columns)
        heights = (sum(max(tallest([label]), LEADING) + 1 for label in stack) for stack in stacks)
        return max(heights) + GAP


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)]


def floats(values: Any) -> Array:
    return np.asarray(values, dtype=float)


def interval(values: Array, error: Array | None) -> tuple[Array, Array]:
    """The ends of each 95% interval, or NaN where there is none."""
    reach = np.nan if error is None else Z_95 * floats(error)
    return values - reach, values + reach


def error_note(marks: str) -> str:
    return f"{marks} ±{Z_95} standard errors."


def largest(sizes: Array, count: int = MAX_LABELS) -> Array:
    """The indices of the rows that hold the greatest magnitudes, greatest first and NaN last."""
    return np.argsort(-np.fmax.reduce(abs(sizes), axis=1, initial=-1), kind="stable")[:count]


def blank(notes: Sequence[str] = ()) -> Drawing:
    canvas = Canvas(40, Margins())
    canvas.axes.set_axis_off()
    canvas.write(WIDTH / 2, 22, "Nothing to draw", ha="center", color=MUTED)
    return canvas.finish(notes)
