"""An outcome over the prior or a posterior."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np

from rxdsl.analyses.common.arguments import whole
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.draws import PRIOR, Draws, OverDraws
from rxdsl.analyses.common.ensembles import OfOutcome, RowAxis
from rxdsl.analyses.common.given import DEFAULT_SAMPLES, along, require_same_draws
from rxdsl.analyses.common.indices import require_priors
from rxdsl.analyses.common.space import Space
from rxdsl.results.blocks import Band, Block, Column, Curves, Finding, Line, Table
from rxdsl.results.estimates import Estimate, between, dataset, plus_minus, read
from rxdsl.stats.samples import LEVELS

if TYPE_CHECKING:
    from xarray import Dataset

HEAVY = 0.2  # of the variance, from a single draw


def predict(
    run: Run,
    outcome: OfOutcome,
    over: OverDraws = PRIOR,
    samples: Annotated[int, whole(2)] | None = None,
) -> Dataset:
    """Find what an outcome can be, given what is known of the parameters.

    - `outcome`: any formula of parameters and experiment results, such as `dose.response`.
    - `over`: `prior`, a posterior, or the draws that an `mc_filter` keeps. Parameters without a
      prior keep their declared values.
    - `samples`: by default all the draws of a posterior, or 4,096 of the prior. Those lie on
      scrambled Sobol sequences, so a power of two does best.

    The result holds the `draws`, their `weight` and the outcome's `value` for each, with its
    `mean`, `variance` and `quantiles` at 5, 25, 50, 75 and 95%. An outcome with rows adds the
    dimension `row`. If any draw fails, the analysis stops and says where the failures lie.
    """
    space, more = Space(run, outcome), {}
    if over.source:
        draws = over.draws(space, samples, DEFAULT_SAMPLES)
    else:
        more["prior_quantile"] = (
            "draw parameter",
            space.points(samples or DEFAULT_SAMPLES, len(space.names)),
        )
        draws = Draws.from_prior(space, more["prior_quantile"][1])
    values, rows = outcome.squeezed(along(space, draws).value, 1), outcome.dims
    squares, columns = (
        (values - values.mean(axis=0)) ** 2,
        draws.columns(run, derived=bool(over.source)),
    )
    variables = {
        **draws.variables(columns),
        **more,
        "value": (f"draw {rows}", values),
        "mean": (rows, draws.estimate(partial(np.mean, axis=0), values)),
        "variance": (rows, draws.estimate(partial(np.mean, axis=0), squares)),
        "quantiles": (
            f"quantile {rows}",
            draws.quantiles(LEVELS, values),
        ),
    }
    samples = len(values)
    spread = squares.sum(axis=0)
    notable = spread > 0.1 * spread.max() + samples * (1e-6 * np.abs(values).mean()) ** 2
    heavy = (notable & (squares.max(axis=0) > max(HEAVY, 20 / samples) * spread)).any()
    warning = (
        "A few draws dominate the variance, so trust the quantiles and not the mean or its error."
    )
    coords, attrs = outcome.labels()
    coords |= {"parameter": columns.names, "quantile": list(LEVELS)}
    return dataset(
        variables, coords, [warning] * bool(heavy) + draws.warnings, **attrs, **draws.attrs
    )


def check(bound: Bound) -> None:
    require_priors(bound)
    if source := bound.arguments["over"].source:
        require_same_draws(bound, source, ("vary",))


def report(result: Dataset) -> list[Block]:
    name, levels = result.attrs["outcome"], read(result, "quantiles")
    origin = result.attrs["origin"]
    if "row" not in result.dims:
        values = np.sort(result["value"].values)
        line = Line("", values, (np.arange(len(values)) + 0.5) / len(values))
        wide = bool(values[0] > 0 and levels.value[-1] > 50 * levels.value[0])
        columns = [Column("quantile", [f"{level:.0%}" for level in LEVELS]), Column(name, *levels)]
        return [
            Finding(
                f"Over {origin}, `{name}` has a median of "
                f"{plus_minus(*levels.at(2))}, and lies between "
                f"{between(*levels.value[[0, -1]])} in 90% of draws."
            ),
            Curves("Distribution", [line], name, "share of draws below", log_x=wide),
            Table("Quantiles", columns, f"The mean is {plus_minus(*read(result, 'mean'))}."),
        ]
    axis, (low, *_, high) = RowAxis.in_result(result), levels.value
    if axis.kinds:
        return _by_kind(name, origin, axis.kinds, levels)
    widest = int((high - low).argmax())
    place = next(
        (f" ({label})" for label, rows in axis.series.items() if label and widest in rows), ""
    )
    blocks: list[Block] = [
        Finding(
            f"Over {origin}, `{name}` is least certain at "
            f"{axis.name} = {axis.x[widest]:.4g}{place}, where "
            f"90% of draws lie between {between(low[widest], high[widest])}."
        )
    ]
    for label, rows in axis.shown():
        rows = rows[np.unique(axis.x[rows], return_index=True)[1]]
        part = levels.value[:, rows]
        wide = bool(part.min() > 0 and part.max() > 100 * np.median(part[2]))
        bands = [Band("5–95%", part[0], part[-1]), Band("25–75%", part[1], part[-2])]
        line = Line("median", axis.x[rows], *levels.at((2, rows)), bands)
        blocks.append(
            Curves(", ".join(filter(None, (name, label))), [line], axis.name, name, axis.log, wide)
        )
    return blocks


def _by_kind(name: str, origin: str, kinds: dict[str, int], levels: Estimate) -> list[Block]:
    spans = [f"{between(*levels.value[[0, -1], row])} with {label}" for label, row in kinds.items()]
    more = f", and {len(spans) - 3} more" * (len(spans) > 3)
    columns = [Column(f"{q:.0%}", *levels.at((i, [*kinds.values()]))) for i, q in enumerate(LEVELS)]
    return [
        Finding(
            f"Over {origin}, 90% of draws of `{name}` lie between {'; '.join(spans[:3])}{more}."
        ),
        Table("Quantiles", [Column("condition", list(kinds)), *columns]),
    ]
