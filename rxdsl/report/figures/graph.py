"""Reactions joined to the parameters that they read, one shaded group per block."""

from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyBboxPatch

from rxdsl.report.figures import canvas as look
from rxdsl.report.figures.canvas import GAP, WIDTH, Canvas, Drawing, Margins
from rxdsl.report.figures.lettering import LEADING, SMALL, tallest, wrap
from rxdsl.report.text import left_out
from rxdsl.results.blocks import Array, BlockGraph

MAX_ROWS = 60  # two names share a row, and a graph that is cut loses more than a ranking
LEFT, RIGHT = 135, WIDTH - 135  # where the edges end
ROOM = LEFT - 3 * GAP


@dataclass(slots=True)
class _Group:
    parameters: list[str]
    reactions: list[str] = field(default_factory=list)
    is_block: bool = True

    @property
    def rows(self) -> int:
        return max(len(self.reactions), len(self.parameters))


def draw_graph(graph: BlockGraph) -> Drawing:
    every = _groups(graph)
    groups = _that_fit(every)
    if not groups:
        return look.blank()
    labels = {
        name: wrap(name, ROOM, max_lines=2)
        for group in groups
        for name in group.reactions + group.parameters
    }
    row_height = tallest(labels.values()) + 4
    heights = [group.rows * row_height + GAP for group in groups]
    height = sum(heights) + GAP * len(groups)
    canvas = Canvas(height, Margins(0, 0, LEADING + GAP, 0))
    axes = canvas.axes
    axes.set(xlim=(0, WIDTH), ylim=(height, 0))
    axes.set_axis_off()
    axes.text(LEFT - GAP, -GAP, "Reactions", ha="right", size=SMALL, color=look.MUTED)
    axes.text(RIGHT + GAP, -GAP, "Parameters", size=SMALL, color=look.MUTED)

    reactions: dict[str, float] = {}
    parameters: dict[str, float] = {}
    top = 0.0
    for number, (group, tall) in enumerate(zip(groups, heights, strict=True)):
        _shade(axes, top, tall, look.colour(number) if group.is_block else "#b9c0c8")
        for names, column in (group.reactions, reactions), (group.parameters, parameters):
            column.update(zip(names, _centred(len(names), top + tall / 2, row_height), strict=True))
        top += tall + GAP
    edges = [
        [(LEFT, y), (RIGHT, parameters[name])]
        for reaction, y in reactions.items()
        for name in graph.reads[reaction]
        if name in parameters
    ]
    axes.add_collection(LineCollection(edges, colors=look.MUTED, linewidths=0.9), autolim=False)
    for column, x, shift, align in (
        (reactions, LEFT, -GAP, "right"),
        (parameters, RIGHT, GAP, "left"),
    ):
        axes.plot([x] * len(column), list(column.values()), "o", color=look.INK, markersize=3.5)
        for name, y in column.items():
            axes.text(x + shift, y, labels[name], ha=align, va="center")

    notes = [] if groups[-1].is_block else ["The last, grey group belongs to no block."]
    notes += left_out(len(reactions), len(graph.reads), "reaction")
    notes += left_out(len(parameters), sum(len(group.parameters) for group in every), "parameter")
    return canvas.finish(notes)


def _groups(graph: BlockGraph) -> list[_Group]:
    """Each block with its reactions, then whatever belongs to no block."""
    blocks = [_Group(list(block)) for block in graph.blocks]
    home = {name: group for group in blocks for name in group.parameters}
    read = dict.fromkeys(name for names in graph.reads.values() for name in names)
    rest = _Group([name for name in read if name not in home], is_block=False)
    for reaction, names in graph.reads.items():
        next((home[name] for name in names if name in home), rest).reactions.append(reaction)
    return [group for group in [*blocks, rest] if group.rows]


def _that_fit(groups: list[_Group]) -> list[_Group]:
    fitting, room = [], MAX_ROWS
    for group in groups:
        if room <= 0:
            break
        fitting.append(_Group(group.parameters[:room], group.reactions[:room], group.is_block))
        room -= group.rows
    return fitting


def _centred(count: int, middle: float, spacing: float) -> Array:
    return middle + (np.arange(count) - (count - 1) / 2) * spacing


def _shade(axes: Axes, top: float, height: float, colour: str) -> None:
    corners = "round,pad=0,rounding_size=5"
    box = FancyBboxPatch((0, top), WIDTH, height, corners, color=colour, alpha=0.14, linewidth=0)
    axes.add_artist(box)
