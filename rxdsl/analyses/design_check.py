"""Tells an insensitive system from a design that cannot see (Dresch et al. 2010)."""

from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.arguments import Count
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfOutcome
from rxdsl.analyses.common.fits import predictions
from rxdsl.analyses.common.indices import (
    require_samples,
)
from rxdsl.analyses.common.points import DECLARED, AtPoint
from rxdsl.analyses.common.space import Space
from rxdsl.analyses.sobol import decomposed
from rxdsl.diagnostics import listing, mistake
from rxdsl.results.blocks import Block, Column, Curves, Finding, Line, Table
from rxdsl.results.estimates import read

if TYPE_CHECKING:
    from xarray import Dataset

UNSEEN, DRAWS = 0.02, 8  # a total index; draws at which to look for each parameter's effects


def design_check(
    run: Run, objective: OfOutcome, at: AtPoint | None = None, samples: Count | None = None
) -> Dataset:
    """Repeat `sobol` on data that the model itself makes, at values that are then known to be true.

    An index that is as low on such data says that these experiments cannot see the parameter,
    and nothing about the biology.

    - `at`: the true values: `declared` (the default), the name of a fit, or `values(k = 2, …)`.
    - `samples`: as for `sobol`.

    The result holds `first` and `total` on the real data, and `synthetic_first` and
    `synthetic_total` on noise-free synthetic data. `occurrences` counts the curves of data, one for
    each observed name and set of conditions, that a parameter can change.
    """
    space, truth = Space(run, objective), (at or DECLARED).values(run)
    made = {key: values[0] for key, (values, _) in predictions(space, truth, 1).items()}
    real, synthetic = (
        decomposed(space, samples),
        decomposed(Space(run, objective, synthetic=made), samples),
    )
    size = len(space.names)
    first, second = np.split(space.rng.uniform(0.02, 0.98, (DRAWS, 1, 2 * size)), 2, axis=2)
    units = np.concatenate(
        [first, np.where(np.eye(size, dtype=bool), second, first)], axis=1
    ).reshape(-1, size)
    occurrences = np.zeros(size, int)
    for values, axis in predictions(space, space.draws(units), len(units)).values():
        for rows in axis.series.values():
            part = np.nan_to_num(values[:, rows].reshape(DRAWS, 1 + size, -1))
            occurrences += (np.abs(part[:, 1:] - part[:, :1]) > 1e-6 * np.abs(part).max()).any(
                axis=(0, 2)
            )
    kept = [f"{key}{end}" for key in ("first", "total") for end in ("", "_se")]
    result = real[[*kept, "constant"]].assign({f"synthetic_{key}": synthetic[key] for key in kept})
    warnings = "\n".join(
        dict.fromkeys(filter(None, (one.attrs["warnings"] for one in (real, synthetic))))
    )
    return result.assign(occurrences=("parameter", occurrences)).assign_attrs(
        warnings=warnings, ranked_by=""
    )


def check(bound: Bound) -> None:
    require_samples(bound, 32)
    objective = bound.arguments["objective"]
    if objective.term.frame or not objective.uses.series:
        raise mistake(
            "no-data",
            "the objective must be one number that compares the model with data",
            bound.where("objective"),
        )


def report(result: Dataset) -> list[Block]:
    names, counts = [str(name) for name in result["parameter"].values], result["occurrences"].values
    real, made = read(result, "total"), read(result, "synthetic_total")
    if not np.isfinite(real.value + made.value).all():
        return [Finding(f"The indices of `{result.attrs['outcome']}` are undefined.")]
    low = real.value < UNSEEN
    clauses = {
        (
            "these experiments would miss {} even in perfect "
            "data, so a low index says nothing of the biology"
        ): low & (made.value < 2 * UNSEEN),
        "perfect data would show {}, yet the real data do not": low & (made.value >= 2 * UNSEEN),
    }
    said = "; ".join(
        text.format(listing(np.array(names)[flags]))
        for text, flags in clauses.items()
        if flags.any()
    )
    said = said or (
        "every parameter changes the misfit; whether the data can tell them apart is a question "
        "for `identifiability`"
    )
    lines = [
        Line("real data", counts - 0.1, *real, style="points"),
        Line("synthetic data", counts + 0.1, *made, style="points", names=names),
    ]
    columns = [
        Column("parameter", names, code=True),
        Column("curves it occurs in", counts),
        Column("real data", *real),
        Column("synthetic data", *made),
    ]
    return [
        Finding(f"{said[0].upper()}{said[1:]}."),
        Curves(
            "Total index against occurrence",
            lines,
            "curves of data that the parameter occurs in",
            "total index",
        ),
        Table("Total indices", columns),
    ]
