"""The converse of `minimize`."""

from typing import TYPE_CHECKING

from rxdsl.analyses.common.arguments import Count
from rxdsl.analyses.common.context import Run
from rxdsl.analyses.common.ensembles import OfOutcome
from rxdsl.analyses.minimize import check, optimum, report

if TYPE_CHECKING:
    from xarray import Dataset

__all__ = ["check", "maximize", "report"]


def maximize(run: Run, objective: OfOutcome, starts: Count = 64) -> Dataset:
    """Find the parameters that make an objective, such as `loglik()`, largest. See `minimize`."""
    return optimum(run, objective, starts, -1)
