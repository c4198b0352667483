"""Runs an analysis once for each of its cases, and reports on each."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.context import Cases, Run
from rxdsl.diagnostics import StudyError
from rxdsl.results.blocks import Block, Caution, Column, Finding, Table

if TYPE_CHECKING:
    from xarray import Dataset

MOST_SHOWN = 12  # cases with figures of their own
SIDE_BY_SIDE = 5  # as many as fit a page


def for_each_case(run: Run, cases: Cases, compute: Callable[[Run], Dataset]) -> Dataset:
    from xarray import concat

    found, count = [], len(cases.labels)
    for index, (label, values) in enumerate(zip(cases.labels, cases.values, strict=True)):
        earlier = {
            name: one_case(result, index) if "case" in result.dims else result
            for name, result in run.results.items()
            if name in run.needs
        }

        def progress(done: float, index: int = index) -> None:
            run.progress((index + done) / count)

        try:
            found.append(compute(replace(run, fixed=values, results=earlier, progress=progress)))
        except StudyError as error:
            raise type(error)(
                *(replace(d, message=f"{d.message} (case: {label})") for d in error.diagnostics)
            ) from None
    longest = {dim: max(one.sizes[dim] for one in found) for dim in found[0].dims}
    uneven = [dim for dim, size in longest.items() if any(one.sizes[dim] < size for one in found)]
    padded = [
        one.pad({dim: (0, longest[dim] - one.sizes[dim]) for dim in uneven}) if uneven else one
        for one in found
    ]
    result = concat(
        padded, "case", data_vars="all", coords="minimal", compat="override", join="exact"
    )
    lengths = {f"{dim}_count": ("case", [one.sizes[dim] for one in found]) for dim in uneven}
    warnings = (
        f"{label}: {line}"
        for label, one in zip(cases.labels, found, strict=True)
        for line in one.attrs["warnings"].splitlines()
    )
    return (
        result.assign(lengths)
        .assign_coords(case=list(cases.labels))
        .assign_attrs(warnings="\n".join(warnings))
    )


def one_case(result: Dataset, index: int) -> Dataset:
    """Without the padding that made it as long as the others."""
    one = result.isel(case=index, drop=True)
    return one.isel(
        {dim: slice(int(one[f"{dim}_count"])) for dim in one.dims if f"{dim}_count" in one}
    )


def report_cases(result: Dataset, report: Callable[[Dataset], list[Block]]) -> list[Block]:
    labels, blocks = [str(label) for label in result["case"].values], list[Block]()
    key = result.attrs.get("ranked_by")
    if key and result[key].dims == ("case", "parameter"):
        errors = (
            result[f"{key}_se"].values if f"{key}_se" in result else np.zeros(result[key].shape)
        )
        columns = [
            Column(label, result[key].values[index], errors[index])
            for index, label in enumerate(labels)
        ]
        names = Column("parameter", [str(name) for name in result["parameter"].values], code=True)
        for first in range(
            0, len(columns), step := SIDE_BY_SIDE if len(columns) <= MOST_SHOWN else len(columns)
        ):
            blocks.append(Table(f"All cases: {key}", [names, *columns[first : first + step]]))
    for index, label in enumerate(labels):
        for block in report(one_case(result, index)):
            if isinstance(block, Finding | Caution):
                blocks.append(replace(block, text=f"{label}: {block.text}"))
            elif index < MOST_SHOWN:
                blocks.append(replace(block, title=f"{block.title} ({label})"))
    return blocks
