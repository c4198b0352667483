"""What the global methods share: their groups, the form of their results, and its report."""

from collections.abc import Mapping, Sequence, Sized
from itertools import takewhile
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rxdsl.analyses.common.arguments import items
from rxdsl.analyses.common.context import Bound, Setting
from rxdsl.analyses.common.draws import marked_names
from rxdsl.analyses.common.ensembles import RowAxis
from rxdsl.analyses.common.options import chosen
from rxdsl.analyses.common.space import Space, Spread, without_derivatives
from rxdsl.diagnostics import listing, mistake
from rxdsl.model.experiment import SAMPLING
from rxdsl.results.blocks import Array, Block, Column, Curves, Finding, Line, Matrix, Ranking
from rxdsl.results.estimates import Estimate, dataset, plus_minus, read
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from xarray import Dataset

MOST_NAMED, MOST_CURVES = 3, 8
Groups = Mapping[str, Sequence[str]]
Variables = dict[str, tuple[str, Any]]


def _groups(written: tree.Node, setting: Setting, what: str) -> Groups:
    groups: dict[str, list[str]] = {}
    for item in items(written):
        members = chosen(item, setting, setting.priors)
        if twice := [name for others in groups.values() for name in others if name in members]:
            raise mistake("duplicate", f"{listing(twice)} cannot be in two groups", item.span)
        groups[item.value if isinstance(item, tree.Text) else ", ".join(members)] = members
    return groups


OfGroups = Annotated[Groups, _groups]


def require_priors(bound: Bound, *, allow_improper: bool = False) -> None:
    if bound.options and not bound.options.priors:
        hint = "add a block such as `priors { k ~ loguniform(fold = 10) }`"
        raise mistake("prior", "no parameter varies here: that takes a prior", bound.span, hint)
    priors = bound.options.priors if bound.options and not allow_improper else {}
    if improper := [name for name, prior in priors.items() if not prior.proper]:
        message = (
            f"`{bound.method}` needs proper priors, and has a flat one for {listing(improper)}"
        )
        hint = "give each a prior such as `loguniform(fold = 100)`, or leave it out with `vary`"
        raise mistake("prior", message, bound.span, hint)


def require_derivatives(bound: Bound, name: str) -> None:
    engine = bound.options.engine if bound.options else None
    if any((engine or c.experiment.engine) in SAMPLING for c in bound.arguments[name].uses.courses):
        raise without_derivatives().at(bound.span)


def require_one_value(bound: Bound, name: str, reduction: str) -> None:
    if bound.arguments[name].term.frame:
        message = f"`{name}` is one value for each draw, and this has rows"
        raise mistake("rows", message, bound.where(name), f"reduce them, as with `{reduction}(…)`")


def require_samples(bound: Bound, least: int, given: int | None = None) -> None:
    require_priors(bound)
    if (given := given or bound.arguments["samples"] or least) < least:
        message = f"`{bound.method}` needs at least {least:,} samples here, not {given:,}"
        raise mistake("samples", message, bound.where("samples"))


def factors(space: Space, groups: Groups | None) -> tuple[list[str], list[str], Array]:
    """All labels, those that can reach the outcome, and which live parameters each of these has."""
    grouped = {name for members in (groups or {}).values() for name in members}
    every = {
        label: members
        for label, members in (groups or {}).items()
        if set(members) & set(space.names)
    }
    every |= {name: [name] for name in space.names if name not in grouped}
    live_names = np.array(space.live)
    live = {label: np.isin(live_names, members) for label, members in every.items()}
    live = {label: mask for label, mask in live.items() if mask.any()}
    return list(every), list(live), np.array([*live.values()])


def result_of_indices(
    space: Space,
    spread: Spread,
    measures: Mapping[str, Estimate],
    labels: tuple[Sequence[str], Sequence[str]],
    ranked_by: str,
    of_variance: bool = True,
    more: Variables | None = None,
    warnings: Sequence[str] = (),
    robust: bool = False,
) -> Dataset:
    """`measures` are by (live label, …, row), and `labels` has all of them and the live ones.

    A heavy tail spoils shares of variance, unless their errors are `robust` enough to show it.
    """
    outcome, (every, live) = space.outcome, labels
    spoilt = spread.constant | (spread.heavy & (withheld := of_variance and not robust))
    place, variables = [every.index(label) for label in live], dict(more or {})

    def filled(numbers: Array) -> Array:
        full = np.zeros((len(every),) * (numbers.ndim - 1) + numbers.shape[-1:])
        full[np.ix_(*[place] * (numbers.ndim - 1))] = numbers
        return outcome.squeezed(np.moveaxis(np.where(spoilt, np.nan, full), -1, 0), 0)

    for key, measure in measures.items():
        dims = " ".join([outcome.dims, *["parameter", "parameter2"][: measure.value.ndim - 1]])
        variables[key] = dims, Estimate(*map(filled, measure))
    for key in ("constant", "heavy"):
        variables[key] = outcome.dims, outcome.squeezed(getattr(spread, key), 0)
    variables["evaluations"] = "", space.runs
    variables["reaches"] = "parameter", [label in live and bool(space.read) for label in every]
    if of_variance:
        variables["variance"] = outcome.dims, outcome.squeezed(spread.variance, 0)
    where = f" in {spread.heavy.sum()} of its {space.rows} rows" * bool(outcome.dims)
    tails = (
        f"`{outcome.text}` has a heavy tail{where}: a few draws carry its variance, "
        f"so no shares of that are given. Analyse `ln({outcome.text})`, or use `pawn`."
    )
    coords, attrs = outcome.labels()
    coords |= {"parameter": list(every)} | (
        {"parameter2": list(every)} if "second" in measures else {}
    )
    return dataset(
        variables,
        coords,
        [*[tails] * bool(spread.heavy.any() and withheld), *warnings],
        ranked_by=ranked_by,
        **attrs,
    )


def colour_of(index: int, names: Sized) -> int | None:
    """Where there are colours enough, a parameter has the same one in every plot."""
    return int(index) if len(names) <= MOST_CURVES else None


def noise_share(space: Space, spread: Spread, variance: Array) -> dict[str, Estimate]:
    with np.errstate(all="ignore"):
        share = Estimate(spread.noise / variance, spread.noise_error / variance)
    return {"noise": share} if space.stochastic else {}


def report_indices(
    result: Dataset, measures: Mapping[str, str], axis: str, saying: str
) -> list[Block]:
    """`measures` gives each variable its name. `saying` has a place for the leading parameters."""
    names, outcome, key = (
        [str(n) for n in result["parameter"].values],
        result.attrs["outcome"],
        result.attrs["ranked_by"],
    )
    found = {
        one: Estimate(*(part.reshape(-1, len(names)) for part in read(result, one)))
        for one in measures
    }
    defined = np.isfinite(found[key].value).all(axis=1)
    if result["constant"].values.all():
        return [
            Finding(
                f"In {int(result['evaluations']):,} runs, "
                f"`{outcome}` does not vary beyond numerical "
                "noise, so its indices are undefined."
            )
        ]
    if not defined.any():
        return [Finding(f"No index of `{outcome}` could be settled.")]
    has_rows, weighted = "row" in result.dims, "variance" in result
    weights = result["variance"].values.ravel()[defined] + 1e-300 if weighted else None
    signed = (np.abs(np.sign(found[key].value[defined]).sum(axis=0)) == defined.sum()) | weighted
    means = {
        one: Estimate(
            np.average(np.where(signed, value, np.abs(value))[defined], 0, weights),
            np.average(error[defined], 0, weights),
        )
        for one, (value, error) in found.items()
    }
    sizes = np.abs(means[key].value)
    over_rows = (
        "its rows"
        + " by their variance" * weighted
        + ", without sign where that changes" * (key == "prcc")
    )
    order = [
        i
        for i in np.argsort(-sizes)
        if sizes[i] > 2 * means[key].error[i] and sizes[i] > 1e-3 * sizes.max()
    ]
    # A leader that is lost in its error leaves the order of those after it open.
    sure = [*takewhile(order.__contains__, np.argsort(-sizes)[:MOST_NAMED])]
    leaders = ", then ".join(f"`{names[i]}` ({plus_minus(*means[key].at(i))})" for i in sure)
    text = f"No parameter's effect on `{outcome}` stands out from its error"
    if sure:
        text = f"`{outcome}` {saying.format(leaders)}"
    elif order:
        text = (
            f"The errors are too large to rank what drives `{outcome}`, which takes more `samples`"
        )
    text += f", averaged over {over_rows}" * has_rows
    if idle := [
        name for name, reaches in zip(names, result["reaches"].values, strict=True) if not reaches
    ]:
        text += f"; {listing(idle)} cannot change it"
    if "noise" in result:
        noise = (part.ravel()[defined].mean() for part in read(result, "noise"))
        text += f". Intrinsic noise makes up {plus_minus(*noise)} of its variance"
    bars = [Column(title, *means[one]) for one, title in measures.items()]
    blocks: list[Block] = [
        Finding(f"{text}."),
        Ranking(
            f"What drives {outcome}",
            marked_names(result) if "derived" in result else names,
            bars,
            axis,
            caption=f"Averaged over {over_rows}." * has_rows,
            by=list(measures).index(key),
        ),
    ]
    if has_rows:
        blocks += curves_by_row(result, measures[key].capitalize(), found[key], order, axis)
    if "second" in result and len(names) > 1:
        value, error = (
            np.nan_to_num(part.reshape(-1, len(names), len(names))[defined].mean(axis=0))
            for part in read(result, "second")
        )
        clear = np.abs(value) > np.maximum(2 * error, 1e-4)
        if clear.any():
            blocks.append(
                Matrix(
                    "Interactions of pairs",
                    names,
                    names,
                    value * clear,
                    error * clear,
                    "A share within two errors of zero is shown as zero.",
                )
            )
    return blocks


def curves_by_row(
    result: Dataset, what: str, found: Estimate, order: list[int], axis: str
) -> list[Block]:
    """For each series of rows, a curve for each of the leading parameters."""
    rows, names = RowAxis.in_result(result), [str(name) for name in result["parameter"].values]
    blocks: list[Block] = []
    for label, at in rows.shown():
        lines = [
            Line(names[i], rows.x[at], *found.at((at, i)), colour=colour_of(i, names))
            for i in order[:MOST_CURVES]
        ]
        title = ", ".join(filter(None, (f"{what} by {rows.name}", label)))
        blocks.append(Curves(title, lines, rows.name, axis, rows.log))
    return blocks
