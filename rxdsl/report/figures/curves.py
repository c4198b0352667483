"""Curves, with their bands, errors and sample paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rxdsl.report.figures import canvas as look
from rxdsl.report.figures.canvas import GAP, WIDTH, Canvas, Drawing, Margins, floats, interval
from rxdsl.report.figures.lettering import LEADING, SMALL, tallest, widest, wrap
from rxdsl.report.figures.scale import Scale, drawable, lower_reach, mark
from rxdsl.report.figures.thinning import MAX_POINTS, outline, scatter
from rxdsl.report.text import counted, left_out
from rxdsl.results.blocks import Array, Curves, Line

HEIGHT = 185
MAX_SAMPLES, CROWD = 20, 100
BAND_OPACITY = 0.17
SAMPLE_STYLE: dict[str, Any] = {"linewidth": 0.6, "alpha": 0.4}
# Each time that the palette runs out, the lines and the markers change instead.
LAPS = [("solid", "o"), ("dotted", "s"), ("dashdot", "^")]


@dataclass(frozen=True, slots=True)
class _Plot:
    axes: Axes
    x: Scale
    y: Scale


def draw_curves(curves: Curves) -> Drawing:
    lines = curves.lines[: look.MAX_LABELS]
    shown = [
        drawable(floats(line.x), curves.log_x) & drawable(floats(line.y), curves.log_y)
        for line in lines
    ]
    notes = _notes(curves, lines, shown)
    if not any(map(np.any, shown)):
        return look.blank(notes)
    has_points = any(line.style == "points" for line in lines)
    x = Scale.around(
        (floats(line.x) for line in lines), log=curves.log_x, padding=0.03 if has_points else 0
    )
    y = Scale.around((y for line in lines for y in _heights(line, curves)), log=curves.log_y)
    styles = list(_styles(lines))
    canvas = _frame(curves, x, y, _legend(lines, styles))
    for line, style in zip(lines, styles, strict=True):
        _draw_line(_Plot(canvas.axes, x, y), line, style)
    return canvas.finish(notes)


def _samples(line: Line) -> Array:
    return (
        np.empty((0, len(line.x))) if line.samples is None else floats(line.samples[:MAX_SAMPLES])
    )


def _heights(line: Line, curves: Curves) -> Iterator[Array]:
    """All that the y axis must span."""
    y = floats(line.y)
    lower, upper = interval(y, line.error)
    heights = [y, lower_reach(y, lower, curves.log_y), upper, *_samples(line)]
    heights += [floats(edge) for band in line.bands for edge in (band.lower, band.upper)]
    visible = drawable(floats(line.x), curves.log_x)
    return (height[visible] for height in heights)


def _styles(lines: Sequence[Line]) -> Iterator[dict[str, Any]]:
    claimed = {line.colour for line in lines}
    free = (number for number in count() if number not in claimed)
    for line in lines:
        number = next(free) if line.colour is None else line.colour
        dashes, marker = LAPS[number // len(look.PALETTE) % len(LAPS)]
        style = {"color": look.colour(number), "linewidth": 1.5, "markersize": 4}
        if line.style == "points":
            yield style | {"linestyle": "none", "marker": marker, "markeredgewidth": 0, "zorder": 3}
        else:
            yield style | {"linestyle": "dashed" if line.style == "dashed" else dashes}


def _legend(lines: Sequence[Line], styles: list[dict[str, Any]]) -> list[tuple[str, Artist]]:
    entries: list[tuple[str, Artist]] = [
        (line.label, Line2D([], [], **style))
        for line, style in zip(lines, styles, strict=True)
        if line.label and line.in_legend
    ]
    colours = {style["color"] for style in styles}
    shared = colours.pop() if len(colours) == 1 else look.MUTED
    depths = {band.label: depth for line in lines for depth, band in enumerate(line.bands, 1)}
    for label, depth in list(depths.items())[: look.MAX_LABELS]:
        opacity = 1 - (1 - BAND_OPACITY) ** depth  # inner bands lie on top of outer ones
        entries.append((label, Patch(facecolor=shared, alpha=opacity)))
    if any(len(_samples(line)) for line in lines):
        entries.append(("single paths", Line2D([], [], color=shared, **SAMPLE_STYLE)))
    return entries


def _frame(curves: Curves, x: Scale, y: Scale, legend: list[tuple[str, Artist]]) -> Canvas:
    x_title, y_title = wrap(curves.x_axis, WIDTH - 2 * GAP), wrap(curves.y_axis, HEIGHT + LEADING)
    y_ticks = y.ticks(6)
    margins = Margins(
        left=tallest([y_title]) + widest(y_ticks[1]) + 2 * GAP,
        right=widest(x.ticks(7)[1]) / 2 + 2,
        top=GAP + 2,
        bottom=LEADING + 2 * GAP + tallest([x_title]),
    )
    canvas = Canvas(HEIGHT, margins, legend)
    canvas.axes.set(xlim=(0, 1), ylim=(0, 1))
    mark(canvas.axes.xaxis, x.ticks_along(WIDTH - margins.left - margins.right))
    mark(canvas.axes.yaxis, y_ticks)
    canvas.title_x_axis(x_title)
    canvas.write(2, margins.bottom + HEIGHT / 2, y_title, rotation=90, ha="center", va="top")
    return canvas


def _draw_line(plot: _Plot, line: Line, style: dict[str, Any]) -> None:
    x, y = plot.x.place(floats(line.x)), plot.y.place(floats(line.y))
    colour = style["color"]
    for band in line.bands:
        _shade(plot, x, floats(band.lower), floats(band.upper), colour)
    for sample in map(plot.y.place, _samples(line)):
        kept = outline(x, sample)
        plot.axes.plot(x[kept], sample[kept], color=colour, zorder=1.5, **SAMPLE_STYLE)
    lower, upper = interval(floats(line.y), line.error)
    if line.style == "points":
        kept = scatter(x, y)
        _whiskers(plot, x[kept], lower[kept], upper[kept], colour)
        _name(plot, x, y, line.names)
        if len(kept) > CROWD:
            style = style | {"markersize": 2.2, "alpha": 0.6}
    else:
        kept = outline(x, y)
        _shade(plot, x, lower, upper, colour)
        # A point with no neighbour makes no line, so it gets a marker.
        present = np.pad(~np.isnan(x + y), 1)
        alone = present[1:-1] & ~present[:-2] & ~present[2:]
        if len(lone := kept[alone[kept]]):
            plot.axes.plot(x[lone], y[lone], ".", color=colour, clip_on=False)
            _whiskers(plot, x[lone], lower[lone], upper[lone], colour)
        if len(x) > MAX_POINTS:
            style = style | {"linewidth": 1}
    plot.axes.plot(x[kept], y[kept], clip_on=False, **style)


def _name(plot: _Plot, x: Array, y: Array, names: Sequence[str]) -> None:
    """From the top down, leaving out a name that would cover another."""
    written: list[int] = []
    for i in np.argsort(-y) if len(names) else ():
        if all(abs(x[i] - x[j]) > 0.1 or y[j] - y[i] > 0.05 for j in written):
            side = "right" if x[i] > 0.8 else "left"
            plot.axes.text(
                x[i],
                y[i],
                f"  {wrap(names[i], 80, max_lines=1)}  ",
                size=SMALL,
                ha=side,
                va="center",
            )
            written.append(i)


def _shade(plot: _Plot, x: Array, lower: Array, upper: Array, colour: str) -> None:
    if (upper > lower).any():
        lower, upper = plot.y.reach(lower), plot.y.reach(upper)
        if len(x) == 1:  # a band over one point has no area
            plot.axes.vlines(x, lower, upper, color=colour, alpha=BAND_OPACITY, linewidth=14)
            return
        kept = outline(x, lower, upper)
        plot.axes.fill_between(
            x[kept], lower[kept], upper[kept], color=colour, alpha=BAND_OPACITY, linewidth=0
        )


def _whiskers(plot: _Plot, x: Array, lower: Array, upper: Array, colour: str) -> None:
    if (known := upper > lower).any():
        ends = plot.y.reach(lower[known]), plot.y.reach(upper[known])
        plot.axes.vlines(x[known], *ends, color=colour, linewidth=0.9, alpha=0.7)


def _notes(curves: Curves, lines: Sequence[Line], shown: list[Array]) -> list[str]:
    notes = []
    uncertain = [
        line for line in lines if line.error is not None and (floats(line.error) > 0).any()
    ]
    if any(line.style == "points" for line in uncertain):
        notes.append(look.error_note("Error bars show"))
    if shaded := [line for line in uncertain if line.style != "points"]:
        has_bands = any(line.bands for line in shaded)
        marks = "Shading close to the line shows" if has_bands else "Shading shows"
        notes.append(look.error_note(marks))
    missing = sum(int((~points).sum()) for points in shown)
    late = all(points.any() and points[points.argmax() :].all() for points in shown)
    if missing and late and not (curves.log_x or curves.log_y):
        notes.append("Before a curve starts, its value is undefined.")
    elif missing:
        reason = ", or not positive on a log axis" if curves.log_x or curves.log_y else ""
        notes.append(f"Not drawn: {counted(missing, 'point')} (undefined or infinite{reason}).")
    for line, points in zip(lines, shown, strict=True):
        if line.style == "points" and points.sum() > MAX_POINTS:
            notes.append("Dense points are thinned; the CSV has all of them.")
        if line.samples is not None:
            notes += left_out(MAX_SAMPLES, len(line.samples), "single path")
    return [*dict.fromkeys(notes), *left_out(len(lines), len(curves.lines), "line")]
