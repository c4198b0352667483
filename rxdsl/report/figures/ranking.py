"""A ranking: bars on a linear axis, and dots on a log axis, where a bar would have no base."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from rxdsl.report.figures import canvas as look
from rxdsl.report.figures.canvas import GAP, WIDTH, Canvas, Drawing, Margins, floats, interval
from rxdsl.report.figures.lettering import LEADING, SMALL, tallest, widest, wrap
from rxdsl.report.figures.scale import Scale, drawable, lower_reach, mark
from rxdsl.report.numbers import number
from rxdsl.report.text import left_out
from rxdsl.results.blocks import Array, Ranking

BAR_HEIGHT = 12
MAX_BARS = 120


def draw_ranking(ranking: Ranking) -> Drawing:
    bars = ranking.bars[: len(look.PALETTE)]
    if not (len(ranking.labels) and bars):
        return look.blank()
    every = np.column_stack([floats(bar.values) for bar in bars])
    order = ranking.order[: min(look.MAX_LABELS, MAX_BARS // len(bars))]
    values = every[order]
    ends = np.array([interval(floats(bar.values), bar.error) for bar in bars])
    lower, upper = ends.transpose(1, 2, 0)[:, order]
    spanned = [floats(0), values, lower_reach(values, lower, ranking.log), upper]
    scale = Scale.around(spanned, log=ranking.log, padding=0.05)

    labels = [wrap(ranking.labels[index], look.LABEL_ROOM, max_lines=4) for index in order]
    row_height = max(BAR_HEIGHT * len(bars) + 9, tallest(labels) + 5)
    canvas = _frame(ranking, labels, values, scale, row_height)
    thickness = BAR_HEIGHT / row_height
    for index in range(len(bars)):
        rows = np.arange(len(order)) + (index - (len(bars) - 1) / 2) * thickness
        series = values[:, index], lower[:, index], upper[:, index]
        _draw_series(canvas.axes, scale, rows, thickness, look.colour(index), *series)
        _write_values(canvas.axes, scale, rows, look.colour(index), values[:, index])

    notes = [look.error_note("Error bars show")] if (upper > lower).any() else []
    notes += left_out(len(order), len(every), "row", which="largest")
    if not np.isfinite(hidden := np.delete(every, order, axis=0)).all():
        notes.append(f"Undefined or infinite among those: {(~np.isfinite(hidden)).sum():,}.")
    return canvas.finish(notes + left_out(len(bars), len(ranking.bars), "column"))


def _frame(
    ranking: Ranking, labels: list[str], values: Array, scale: Scale, row_height: float
) -> Canvas:
    title = wrap(ranking.axis, WIDTH - 2 * GAP)
    written = [number(value, 3) for value in values[drawable(values, scale.log)]]
    overhang = widest(scale.ticks(7)[1]) / 2
    margins = Margins(
        left=max(widest(labels) + GAP, overhang) + 2,
        right=max(widest(written, SMALL) + GAP, overhang) + 2,
        bottom=LEADING + 2 * GAP + tallest([title]),
    )
    headings = [bar.heading for bar in ranking.bars[: values.shape[1]]]
    legend = [(heading, Patch(color=look.colour(n))) for n, heading in enumerate(headings)]
    canvas = Canvas(row_height * len(labels), margins, legend if len(legend) > 1 else ())
    axes = canvas.axes
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
    axes.set_yticks(range(len(labels)), labels)
    if written:
        mark(axes.xaxis, scale.ticks_along(WIDTH - margins.left - margins.right))
    else:
        axes.set_xticks([])
    for row in range(1, len(labels), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f4f6f9", linewidth=0, zorder=0)
    if not scale.log:
        axes.axvline(float(scale.reach(floats(0))), color=look.MUTED, linewidth=0.8)
    canvas.title_x_axis(title)
    return canvas


def _draw_series(
    axes: Axes,
    scale: Scale,
    rows: Array,
    thickness: float,
    colour: str,
    values: Array,
    lower: Array,
    upper: Array,
) -> None:
    tips = scale.place(values)
    shown = np.isfinite(tips)
    if scale.log:
        axes.plot(tips, rows, "o", color=colour, markersize=6, clip_on=False)
    else:
        base, half = float(scale.reach(floats(0))), 0.45 * thickness
        outlines = [
            [(base, row - half), (tip, row - half), (tip, row + half), (base, row + half)]
            for tip, row in zip(tips[shown], rows[shown], strict=True)
        ]
        axes.add_collection(PolyCollection(outlines, facecolors=colour), autolim=False)
    shown &= upper > lower
    ends = scale.reach(lower[shown]), scale.reach(upper[shown])
    axes.hlines(rows[shown], *ends, color=colour if scale.log else look.INK, linewidth=1.2)


def _write_values(axes: Axes, scale: Scale, rows: Array, colour: str, values: Array) -> None:
    """Values go in the right margin. Those that have no mark go beside their label instead."""
    for row, value, has_mark in zip(rows, values, drawable(values, scale.log), strict=True):
        text = number(value, 3)
        if has_mark:
            axes.text(1.02, row, text, va="center", size=SMALL, color=look.MUTED)
        else:
            text += " (off the log axis)" if np.isfinite(value) else ""
            axes.text(0.02, row, text, va="center", size=SMALL, color=colour, style="italic")
