"""Parallel coordinates, with the rows one under another so that many names fit."""

import numpy as np
from matplotlib.collections import LineCollection

from rxdsl.report.figures import canvas as look
from rxdsl.report.figures.canvas import GAP, WIDTH, Canvas, Drawing, Margins, floats
from rxdsl.report.figures.lettering import LEADING, tallest, widest, wrap
from rxdsl.report.figures.scale import Scale, mark
from rxdsl.report.text import left_out
from rxdsl.results.blocks import Strands

MOST_ROWS = 80


def draw_strands(strands: Strands) -> Drawing:
    values = floats(strands.values)[:, :MOST_ROWS]
    if not np.isfinite(values).any():
        return look.blank()
    labels = [wrap(label, look.LABEL_ROOM, max_lines=1) for label in strands.labels[:MOST_ROWS]]
    scale, title = Scale.around([values.ravel()], log=False), wrap(strands.axis, WIDTH - 2 * GAP)
    margins = Margins(
        widest(labels) + GAP + 2, 2 * GAP, bottom=LEADING + 2 * GAP + tallest([title])
    )
    canvas = Canvas(max(LEADING + 2, 185 / len(labels)) * len(labels), margins)
    canvas.axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
    canvas.axes.set_yticks(range(len(labels)), labels)
    mark(canvas.axes.xaxis, scale.ticks_along(WIDTH - margins.left - margins.right))
    lines = [np.column_stack([scale.place(draw), np.arange(len(draw))]) for draw in values]
    canvas.axes.add_collection(
        LineCollection(lines, colors=look.colour(0), linewidths=0.5, alpha=0.2), autolim=False
    )
    canvas.title_x_axis(title)
    return canvas.finish(left_out(len(labels), len(strands.labels), "row"))
