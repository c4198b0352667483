"""What an analysis has to say, free of any medium.

All strings are plain text, never markup. In sentences and captions, `backticks` set off names.
Numbers may be NaN (undefined) or infinite. An `error` is one standard error.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Finding:
    """A conclusion in a plain sentence. Findings open the report."""

    text: str
    minor: bool = False  # opens the report only if nothing else does


@dataclass(frozen=True, slots=True)
class Caution:
    """A reason not to take a result at face value. It is shown wherever the findings are."""

    text: str


@dataclass(frozen=True, slots=True)
class Column:
    heading: str
    values: Sequence[str] | Array
    error: Array | None = None
    code: bool = False  # names and formulas


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    columns: Sequence[Column]
    caption: str = ""


@dataclass(frozen=True, slots=True)
class Ranking:
    """One group of bars per label, with one bar per column, shown largest first."""

    title: str
    labels: Sequence[str]
    bars: Sequence[Column]
    axis: str
    log: bool = False
    caption: str = ""
    by: int | None = None  # the column that decides the order; by default, whichever is largest

    @property
    def order(self) -> Array:
        """With NaN last."""
        bars = self.bars if self.by is None else [self.bars[self.by]]
        sizes = np.abs(
            np.array([bar.values for bar in bars], float).reshape(len(bars), len(self.labels))
        )
        return np.argsort(-np.fmax.reduce(sizes, initial=-1), kind="stable")


@dataclass(frozen=True, slots=True)
class Band:
    label: str
    lower: Array
    upper: Array


@dataclass(frozen=True, slots=True)
class Line:
    """One series. Lines with the same `colour` number belong together, as a model and its data."""

    label: str
    x: Array
    y: Array
    error: Array | None = None
    bands: Sequence[Band] = ()  # widest first
    samples: Array | None = None  # (sample, x): single paths, drawn faintly
    style: Literal["line", "dashed", "points"] = "line"
    colour: int | None = None
    names: Sequence[str] = ()  # of its points
    in_legend: bool = True


@dataclass(frozen=True, slots=True)
class Curves:
    title: str
    lines: Sequence[Line]
    x_axis: str
    y_axis: str
    log_x: bool = False
    log_y: bool = False
    caption: str = ""


@dataclass(frozen=True, slots=True)
class Matrix:
    """Signed values that may span many decades. Exact zeros are left blank."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Array
    error: Array | None = None
    caption: str = ""
    correlations: bool = False  # shaded evenly from -1 to 1, and kept in their order


@dataclass(frozen=True, slots=True)
class Strands:
    """Parallel coordinates: a line for each draw, through a row for each label."""

    title: str
    labels: Sequence[str]
    values: Array  # (draw, label)
    axis: str
    caption: str = ""


@dataclass(frozen=True, slots=True)
class BlockGraph:
    """Reactions joined to the parameters that they read, grouped into the FIM's blocks."""

    title: str
    reads: Mapping[str, Sequence[str]]  # reaction -> parameters
    blocks: Sequence[Sequence[str]]  # of parameters
    caption: str = ""


Figure = Ranking | Curves | Matrix | Strands | BlockGraph
Block = Finding | Caution | Table | Figure


@dataclass(frozen=True, slots=True)
class Section:
    """The blocks of one analysis, or of the model."""

    name: str
    call: str  # as the study wrote it: `pathwise_fim(paths, scale = log)`
    blocks: Sequence[Block]


@dataclass(frozen=True, slots=True)
class Document:
    """A whole report."""

    title: str
    analyses: Sequence[Section]
    model: Sequence[Block]
    facts: Mapping[str, str]  # what it takes to reproduce the run: command, seed, versions
    sources: Mapping[str, str]  # file name -> study text
