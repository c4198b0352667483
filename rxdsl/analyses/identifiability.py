"""Stiff and sloppy directions of the data's Fisher information (Gutenkunst et al. 2007)."""

from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.context import Run
from rxdsl.analyses.common.ensembles import OfExperiments
from rxdsl.analyses.common.matrices import report_matrix, result_of_matrix
from rxdsl.analyses.common.points import DECLARED, AtPoint
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import mistake
from rxdsl.model.expr import symbol
from rxdsl.results.blocks import Block, Column, Ranking

if TYPE_CHECKING:
    from xarray import Dataset


def identifiability(run: Run, experiments: OfExperiments, at: AtPoint = DECLARED) -> Dataset:
    """Find which combinations of parameters the data pin down near one point, and which they miss.

    It covers the parameters with priors, or all if none has one.

    - `experiments`: one, or a list, each with a noise model. Without it, all that have data.
    - `at`: `declared`, the name of a fit, or `values(k = 2, …)`.

    `fim` is the information about the logarithms of the parameters; one that is zero keeps its
    natural scale. Each `eigenvector` is a product of powers, written out in `combination`, which
    the data fix to a relative error of one over the root of its `eigenvalue`. `relative_error` is
    that of each parameter when all are fitted, and is infinite where it is not `identifiable`.
    """
    space = Space(run, experiments)
    names = space.names or run.model.free_parameters
    if not names:
        raise mistake("value", "the model has no parameters")
    by, given = [symbol(name) for name in names], at.values(run)
    curvature = space.at(given, None, by, curvature=True, looser=0.01).curvature
    assert curvature is not None
    values = np.array([(run.model.values | space.fixed | given)[key] for key in by])
    fim = curvature[0] * np.outer(*[np.where(values == 0, 1, values)] * 2)
    return result_of_matrix(
        fim, names, values, "log", {"at": ("parameter", values)}, point=at.label
    )


def report(result: Dataset) -> list[Block]:
    names, point = [str(name) for name in result["parameter"].values], result.attrs["point"]
    errors = [Column("relative error", result["relative_error"].values)]
    return [
        *report_matrix(
            result, f"At {'the declared values' if point == 'declared' else f'`{point}`'}, the data"
        ),
        Ranking(
            "How well each parameter is known, with all fitted",
            names,
            errors,
            "relative standard error",
            log=True,
        ),
    ]
