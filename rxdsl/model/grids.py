"""Lists of numbers as a study writes them: `[1, 2, 5]`, `linspace(…)` and `logspace(…)`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rxdsl import limits
from rxdsl.diagnostics import mistake
from rxdsl.model.frame import Array, tidied
from rxdsl.model.scope import required_arguments
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from rxdsl.model.quantities import Quantities

SPACINGS: dict[str, Callable[..., Array]] = {"linspace": np.linspace, "logspace": np.geomspace}


def is_spacing(written: tree.Node) -> bool:
    return isinstance(written, tree.Call) and written.function.name in SPACINGS


def read_grid(written: tree.Node, names: Quantities) -> tuple[Array, bool]:
    """The numbers, and whether they are spaced on a log scale."""
    if not (isinstance(written, tree.Call) and is_spacing(written)):
        items = written.items if isinstance(written, tree.List) else [written]
        return np.array([names.number(item, "each value") for item in items]), False
    spacing, given = written.function.name, required_arguments(written, ("start", "end", "points"))
    start, end = (names.number(given[key], f"`{key}`") for key in ("start", "end"))
    points = names.whole_number(given["points"], "`points`", 2)
    if points > limits.ROWS:
        raise mistake("limit", f"a grid has at most {limits.ROWS:,} points", given["points"].span)
    if spacing == "logspace" and min(start, end) <= 0:
        hint = "write `logspace(0.01, 100, points = 5)`, not the exponents"
        raise mistake("value", "the ends of `logspace` must be positive", written.span, hint)
    return tidied(SPACINGS[spacing](start, end, points)), spacing == "logspace"
