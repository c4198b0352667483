"""What an outcome can do with rows: select them, reduce them, and difference them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rxdsl.diagnostics import listing, mistake
from rxdsl.model.frame import Array, Frame
from rxdsl.model.scope import data_column, required_arguments
from rxdsl.model.selection import rows_where
from rxdsl.runtime.sampling import Batch, Term
from rxdsl.runtime.snapshots import compute_replicate_statistic, replicates_in
from rxdsl.stats.objectives import half_way
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from rxdsl.runtime.outcomes import Outcomes

PLAIN: dict[str, Callable[[Array], Array]] = {
    "min": lambda y: y.min(axis=1),
    "max": lambda y: y.max(axis=1),
    "sum": lambda y: y.sum(axis=1),
    "mean": lambda y: y.mean(axis=1),
    "variance": lambda y: ((y - y.mean(axis=1, keepdims=True)) ** 2).sum(axis=1) / (y.shape[1] - 1),
    "all": lambda y: np.abs(np.sign(y)).min(axis=1),
    "any": lambda y: np.abs(np.sign(y)).max(axis=1),
}

OVER_TIME = {"max": "peak({})", "min": "-peak(-{})", "area": "integral({})"}


def _with_rows(outcomes: Outcomes, written: tree.Node) -> tuple[Term, Frame]:
    term = outcomes.read(written)
    return term, term.frame or Frame()


def selected(outcomes: Outcomes, written: tree.Select) -> Term:
    term, frame = _with_rows(outcomes, written.rows)
    rows = rows_where(outcomes.names, frame, written.condition)
    return replace(
        term,
        frame=frame.take(rows) if len(rows) > 1 else None,
        compute=lambda batch: batch(term)[:, rows],
    )


def called(outcomes: Outcomes, call: tree.Call) -> Term:
    name = call.function.name
    extra = {"ec50": ("along", "otherwise"), "quantile": ("level", "along")}.get(name, ("along",))
    spelled = [
        replace(one, name=replace(one.name, name="level"))
        if isinstance(one, tree.Binding) and one.name.name in ("q", "p")
        else one
        for one in call.arguments
    ]
    given = required_arguments(
        replace(call, arguments=spelled),
        ("rows", *extra),
        ("rows", "level")[: 1 + (name == "quantile")],
    )
    reduce = PLAIN.get(name)
    if name == "quantile":
        if not 0 <= (level := outcomes.names.number(given["level"], "the level")) <= 1:
            raise mistake("value", "the level of a quantile is from 0 to 1", given["level"].span)
        reduce = partial(np.quantile, q=level, axis=1)
    if "along" in given and given["along"].span.text == "replicate":
        return _over_cells(outcomes, call, given["rows"], reduce)
    _require_rows(outcomes, call, given["rows"])
    term, frame = _with_rows(outcomes, given["rows"])
    if reduce and "along" not in given:
        if name in ("variance", "quantile") and frame.size == 1:
            raise mistake("rows", f"`{name}` of one number", call.span, "add `along = replicate`")
        return Term(None, lambda batch: reduce(batch(term))[:, None], term.cost)
    along = _axis(frame, call, given.get("along"))
    x, series = frame.conditions[along], frame.series(along)
    if not reduce and (x.dtype.kind != "f" or min(map(len, series)) < 2):
        raise mistake(
            "rows", f"`{name}` needs two numbers or more of `{along}` in each series", call.span
        )
    if name == "diff":
        later, earlier = (
            np.concatenate([rows[part] for rows in series]) for part in (slice(1, None), slice(-1))
        )
        return Term(
            frame.take(later),
            lambda batch: batch(term)[:, later] - batch(term)[:, earlier],
            term.cost,
        )
    fallback = outcomes.read(given["otherwise"]) if "otherwise" in given else None

    def one(y: Array, rows: Array) -> Array:
        if name == "ec50":
            return half_way(x[rows], y, along in frame.logarithmic)
        return reduce(y) if reduce else np.trapezoid(y, x[rows])

    def compute(batch: Batch) -> Array:
        found = np.stack([one(batch(term)[:, rows], rows) for rows in series], axis=1)
        if name == "ec50" and fallback is None:
            batch.fail(
                np.isnan(found).any(axis=1),
                "there is no ec50: the response is flat (see `otherwise`)",
            )
        return np.where(np.isnan(found), batch(fallback), found) if fallback else found

    if fallback and fallback.frame:
        raise mistake("rows", "`otherwise` is one number", given["otherwise"].span)
    rest = frame.take(np.array([rows[0] for rows in series]))
    rest = replace(
        rest, conditions={key: cells for key, cells in rest.conditions.items() if key != along}
    )
    return Term(rest if len(series) > 1 else None, compute, term.cost)


def _require_rows(outcomes: Outcomes, call: tree.Call, rows: tree.Node) -> None:
    """People write `max(X)` and `area(e.X)` for what happens over time."""
    text, name = rows.span.text, call.function.name
    final = isinstance(rows, tree.Field) and rows.owner.span.text in outcomes.courses
    if name in OVER_TIME and (
        text in outcomes.model.species or (final and not outcomes.read(rows).frame)
    ):
        hint = f"over time, write `observe y = {OVER_TIME[name].format(text.rpartition('.')[2])}`"
        raise mistake("rows", f"`{name}` works over rows, and `{text}` has none", call.span, hint)


def _over_cells(
    outcomes: Outcomes, call: tree.Call, written: tree.Node, reduce: Callable[[Array], Array] | None
) -> Term:
    """The formula is worked out for each replicate first."""
    name, (term, uses) = call.function.name, outcomes.tracked(lambda: outcomes.read(written))
    if reduce is None or not uses.courses or uses.statistics:
        why = "has no replicates" if reduce else "needs rows in an order"
        raise mistake("rows", f"`{written.span.text if reduce else name}` {why}", call.span)
    outcomes.uses.add(uses)
    outcomes.uses.statistics |= {} if name == "mean" else {name: None}

    def compute_statistic(batch: Batch) -> Array:
        cells = batch.cells(
            term, count := replicates_in(batch, uses.courses, call.span, 1 + (name != "mean"))
        )
        if name == "variance":
            return batch.average((cells - cells.mean(axis=0)) ** 2) * count / (count - 1)
        return batch.average(cells) if name == "mean" else reduce(np.moveaxis(cells, 0, 1))

    def compute(batch: Batch) -> Array:
        return compute_replicate_statistic(batch, compute_statistic, uses.plans, call.span)

    return Term(term.frame, compute, 2 * term.cost)


def _axis(frame: Frame, call: tree.Call, along: tree.Node | None) -> str:
    choices = frame.varying
    name = (
        (data_column(along) or along).span.text.strip('"')
        if along
        else choices[0]
        if len(choices) == 1
        else None
    )
    if name not in frame.conditions:
        message = f"say `along = …` which condition; these rows have {listing(frame.conditions)}"
        raise mistake("rows", message, (along or call).span)
    return str(name)
