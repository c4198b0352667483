"""Draws any figure, the same way whatever the caller's Matplotlib settings are."""

import warnings
from typing import assert_never

import matplotlib.style
import numpy as np

from rxdsl.report.figures.canvas import STYLE, Drawing
from rxdsl.report.figures.curves import draw_curves
from rxdsl.report.figures.graph import draw_graph
from rxdsl.report.figures.matrix import draw_matrix
from rxdsl.report.figures.ranking import draw_ranking
from rxdsl.report.figures.strands import draw_strands
from rxdsl.results.blocks import BlockGraph, Curves, Figure, Matrix, Ranking, Strands


def draw(figure: Figure) -> Drawing:
    with (
        matplotlib.style.context(["default", STYLE]),
        np.errstate(all="ignore"),  # zeros, NaN and infinities are expected, and are noted
        warnings.catch_warnings(),
    ):
        # The SVG holds text, not outlines, so the reader's fonts supply any missing letters.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        match figure:
            case Ranking():
                return draw_ranking(figure)
            case Curves():
                return draw_curves(figure)
            case Matrix():
                return draw_matrix(figure)
            case Strands():
                return draw_strands(figure)
            case BlockGraph():
                return draw_graph(figure)
        assert_never(figure)
