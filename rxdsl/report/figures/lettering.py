"""Measures and wraps labels, so that figures need no layout engine, which is slow."""

import re
import textwrap
from collections.abc import Iterable
from functools import cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from rxdsl.report.text import one_line

# Matplotlib ships this font, and it is wider than the ones a browser may put in its place.
FONT = "DejaVu Sans"
SIZE = 10.5  # all lengths are in points
SMALL = 9.0
LEADING = 13.0


class _Wrapper(textwrap.TextWrapper):
    """Breaks after underscores as well as at spaces."""

    wordsep_re = re.compile(r"(\s+|[^\s_]+_)")


def width(text: str, size: float = SIZE) -> float:
    return size * max(sum(map(_advance, line)) for line in text.split("\n"))


def widest(texts: Iterable[str], size: float = SIZE) -> float:
    return max((width(text, size) for text in texts), default=0)


def tallest(texts: Iterable[str]) -> float:
    return LEADING * max((text.count("\n") + 1 for text in texts if text), default=0)


def wrap(text: str, room: float, max_lines: int = 3) -> str:
    """Break a label to fit. Past `max_lines` its middle goes, as names differ most at the ends."""
    text = one_line(text)
    if width(text) <= room:
        return text
    # Every line is measured, because letters differ in width.
    for length in range(int(room / SIZE * 2.2), 1, -1):
        lines = _Wrapper(length).wrap(text)
        if len(lines) > max_lines:
            lines[max_lines - 1 :] = ["…" + text[1 - length :]]
        if widest(lines) <= room:
            break
    return "\n".join(lines)


@cache
def _advance(character: str) -> float:
    """A character's share of a line, in ems. The bars on both sides make a space count."""
    font = FontProperties(family=FONT, size=1)
    between, bars = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return between - bars
