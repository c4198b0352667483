"""Sets our numbers beside a suite's."""

from collections.abc import Sequence

import numpy as np

from rxdsl.results.blocks import Array


class NoAnswer(Exception):
    """The case ran, but there is nothing to compare it with."""


def first_gap(
    found: Array, expected: Array, allowed: Array, times: Array, names: Sequence[str]
) -> str | None:
    """Describe the earliest cell, by (time, name), that is further off than `allowed`."""
    with np.errstate(invalid="ignore"):
        close = (np.abs(found - expected) <= allowed) & np.isfinite(expected) | (found == expected)
    for row, column in np.argwhere(~(close | np.isnan(found) & np.isnan(expected)))[:1]:
        return (
            f"`{names[column]}` is {found[row, column]:.8g} at t = {times[row]:g}, "
            f"not {expected[row, column]:.8g}"
        )
    return None
