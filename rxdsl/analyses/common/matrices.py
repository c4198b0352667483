"""What the exact information matrices share: their result, and its report."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.diagnostics import listing, mistake
from rxdsl.results.blocks import Array, Block, Column, Finding, Matrix, Ranking, Table
from rxdsl.results.estimates import dataset
from rxdsl.stats.information import block_statistics

if TYPE_CHECKING:
    from xarray import Dataset

NOISE = 1e-18  # of the largest entry on the log scale: what a solver's own error could put there
SMALLEST_POWER, MOST_FACTORS = 0.15, 6


def result_of_matrix(
    fim: Array,
    names: list[str],
    values: Array,
    scale: str,
    more: dict[str, tuple[str, Any]],
    warnings: Iterable[str] = (),
    **attrs: Any,
) -> Dataset:
    """`fim` is on the log scale, but for parameters that are zero."""
    if not np.isfinite(fim).all():
        broken = [
            name for name, own in zip(names, np.diag(fim), strict=True) if not np.isfinite(own)
        ]
        raise mistake("undefined", f"there is no finite derivative by {listing(broken)} here")
    seen, units = (
        np.diag(fim) > NOISE * fim.max(),
        np.where(values == 0, 1, values) if scale == "natural" else np.ones(len(names)),
    )
    fim = fim * np.outer(seen / units, seen / units)
    with np.errstate(divide="ignore"):
        found = block_statistics(fim, fim)
    strengths, directions = found["eigenvalue"][::-1], found["eigenvector"][::-1]
    variables = {
        "fim": ("parameter parameter2", fim),
        "diagonal": ("parameter", np.diag(fim)),
        "eigenvalue": ("direction", strengths),
        "eigenvector": ("direction parameter", directions),
        "combination": ("direction", [_combination(names, one, scale) for one in directions]),
        "relative_error": ("parameter", np.sqrt(found["cramer_rao"]) / np.abs(units)),
        "identifiable": ("parameter", np.isfinite(found["cramer_rao"])),
        "rank": ("", np.count_nonzero(strengths)),
    }
    return dataset(
        variables | more, {"parameter": names, "parameter2": names}, warnings, scale=scale, **attrs
    )


def _combination(names: list[str], direction: Array, scale: str) -> str:
    """Scaled so that the largest power is 1."""
    powers = np.round(direction / direction[np.abs(direction).round(6).argmax()], 2)
    shown = [
        i
        for i in sorted(np.argsort(-np.abs(powers), kind="stable")[:MOST_FACTORS])
        if abs(powers[i]) >= SMALLEST_POWER
    ]
    if scale == "natural":
        return " + ".join(f"{powers[i]:g} {names[i]}" for i in shown).replace("+ -", "- ")
    above, below = (
        " * ".join(
            names[i] if sign * powers[i] > 0.96 else f"{names[i]}^{sign * powers[i]:g}"
            for i in shown
            if sign * powers[i] > 0
        )
        for sign in (1, -1)
    )
    return above if not below else f"{above} / {f'({below})' if ' ' in below else below}"


def report_matrix(result: Dataset, source: str) -> list[Block]:
    """`source` is what carries the information, as the subject of a sentence in the plural."""
    names, products = (
        [str(one) for one in result[key].values] for key in ("parameter", "combination")
    )
    strengths, diagonal = result["eigenvalue"].values, result["diagonal"].values
    with np.errstate(divide="ignore"):  # of the combination as it is written
        errors = 1 / np.sqrt(strengths) / np.abs(result["eigenvector"].values).max(axis=1)
    if not strengths[0]:
        return [Finding(f"{source} say nothing of any parameter.")]
    text = f"{source} say most about `{products[0]}`"
    text += f" (to {100 * errors[0]:.2g}%)" * bool(errors[0] < 1 and result.attrs["scale"] == "log")
    if strengths[-1] == 0:
        unseen = np.array(products)[strengths == 0]
        blind = [
            name
            for name, seen in zip(names, result["identifiable"].values, strict=True)
            if not seen
        ]
        text += (
            f". The matrix is singular: they cannot see {listing(unseen)}, "
            f"so no number of them would identify {listing(blind)}"
        )
    elif len(names) > 1:
        text += f", and least about `{products[-1]}`"
    columns = [
        Column("combination", products, code=True),
        Column("eigenvalue", strengths),
        Column("standard error", errors),
    ]
    axis = f"information ({result.attrs['scale']} scale)"
    return [
        Finding(f"{text}."),
        Ranking(
            "Information on each parameter, if the others were known",
            names,
            [Column("information", diagonal)],
            axis,
            log=True,
        ),
        Table(
            "Directions, from stiff to sloppy",
            columns,
            f"Powers under {SMALLEST_POWER} are left out. On the log scale, errors are relative.",
        ),
        Matrix("The matrix", names, names, result["fim"].values),
    ]
