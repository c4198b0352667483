"""The report on a posterior."""

from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.draws import marked_names
from rxdsl.analyses.common.fits import report_points
from rxdsl.diagnostics import listing
from rxdsl.results.blocks import (
    Array,
    Block,
    Column,
    Curves,
    Finding,
    Line,
    Matrix,
    Ranking,
    Strands,
    Table,
)
from rxdsl.results.estimates import plus_minus, read
from rxdsl.stats.convergence import distances, own_levels
from rxdsl.stats.dependent import clustered
from rxdsl.stats.priors import off_axis, on_axis

if TYPE_CHECKING:
    from xarray import Dataset

MOST_MARGINALS, MOST_PAIRS, MOST_POINTS, MOST_STRANDS, BINS = 16, 4, 600, 150, 30
NOT_SAMPLED = "Effective draws are undefined for what is derived, or what no data reach."
LITTLE = 0.1  # nats
RIDGE = 0.95  # a correlation at which one of a pair has a third of its spread, given the other


def spaced(count: int, most: int = MOST_POINTS) -> Array:
    return np.arange(min(count, most)) * count // max(min(count, most), 1)


def top_pairs(strengths: Array, most: int = MOST_PAIRS) -> list[tuple[int, int]]:
    first, second = np.triu_indices(len(strengths), 1)
    order = np.argsort(-np.nan_to_num(strengths[first, second]), kind="stable")[:most]
    return list(zip(first[order].tolist(), second[order].tolist(), strict=True))


def pair_plot(
    names: list[str], log: Array, groups: dict[str, Array], i: int, j: int, caption: str = ""
) -> Curves:
    shown = {label: draws[spaced(len(draws))] for label, draws in groups.items()}
    lines = [
        Line(label, draws[:, i], draws[:, j], style="points") for label, draws in shown.items()
    ]
    return Curves(
        f"{names[j]} against {names[i]}",
        lines,
        names[i],
        names[j],
        bool(log[i]),
        bool(log[j]),
        caption,
    )


def report_posterior(result: Dataset, given: str) -> list[Block]:
    names, log, draws = (
        marked_names(result),
        result["log_axis"].values.astype(bool),
        result["draws"].values,
    )
    gain, levels = read(result, "entropy_reduction"), read(result, "quantiles")
    columns = [Column("parameter", names, code=True)]
    columns += [
        Column(heading, *levels.at(at))
        for heading, at in (("2.5%", 0), ("median", 3), ("97.5%", -1))
    ]
    columns += [Column("effective draws", np.round(result["parameter_ess"].values))]
    columns += [Column("R-hat", result["rhat"].values)] if "rhat" in result else []
    blocks: list[Block] = [
        _finding(result, given),
        _health(result),
        Ranking(
            "What was learned",
            names,
            [Column("entropy reduction", *gain)],
            "entropy reduction (nats)",
            caption="ln 2 = 0.69 is as much as halving the range.",
        ),
        Table(
            "Credible intervals",
            columns,
            NOT_SAMPLED * bool(result["parameter_ess"].isnull().any()),
        ),
        *report_points(result),
        *(
            _marginal(result, names[i], i)
            for i in np.argsort(-gain.value)[:MOST_MARGINALS]
            if gain.error[i]
        ),
    ]
    if len(names) > 1:
        value, error = read(result, "correlation")
        order, x = clustered(value), on_axis(draws, log)
        labels, cells = [names[i] for i in order], np.ix_(order, order)
        low, high = on_axis(result["prior_quantiles"].values[[0, -1]], log)
        strands = ((x[spaced(len(x), MOST_STRANDS)] - low) / (high - low))[:, order]
        sampled = ~result["derived"].values.astype(bool)
        blocks += [
            Matrix(
                "Correlations",
                labels,
                labels,
                value[cells],
                error[cells],
                "On each parameter's own scale, with like ones together.",
                correlations=True,
            ),
            Strands(
                "Draws across the parameters",
                labels,
                strands,
                "place within the prior's range",
                "Each line is one draw.",
            ),
            *(
                pair_plot(
                    names,
                    log,
                    {"": draws},
                    i,
                    j,
                    f"Their correlation is {plus_minus(value[i, j], error[i, j])}.",
                )
                for i, j in top_pairs(np.abs(value) + np.outer(sampled, sampled))
            ),
        ]
    return blocks


def _finding(result: Dataset, given: str) -> Finding:
    names, (gain, error) = (
        [str(name) for name in result["parameter"].values],
        read(result, "entropy_reduction"),
    )
    if not result["converged"]:
        return Finding(
            f"The draws given {given} have not converged, so they pin down nothing for certain."
        )
    ends, clear = result["quantiles"].values[[0, -1]], gain > np.maximum(LITTLE, 2 * error)
    digits = np.clip(
        np.ceil(np.log10(np.abs(ends).max(axis=0) / (ends[1] - ends[0] + 1e-300) + 1)) + 2, 3, 12
    ).astype(int)
    pinned = [
        f"`{names[i]}` ({ends[0, i]:.{digits[i]}g} to {ends[1, i]:.{digits[i]}g})"
        for i in np.argsort(-gain)
        if clear[i]
    ]
    if not pinned:
        text = f"Given {given}, no single parameter is known much better than before."
        return Finding(text + _ridge(result))
    loose = [name for name, known in zip(names, clear, strict=True) if not known]
    text = f"Given {given}, most is learned of {', '.join(pinned[:3])}, with 95% probability"
    return Finding(
        text + f"; little is learned of {listing(loose)} alone" * bool(loose) + "." + _ridge(result)
    )


def _ridge(result: Dataset) -> str:
    sampled = np.flatnonzero(~result["derived"].values.astype(bool))
    pairs = np.triu(np.nan_to_num(result["correlation"].values[np.ix_(sampled, sampled)]), 1)
    at = np.unravel_index(np.abs(pairs).argmax(), pairs.shape)
    names = listing(result["parameter"].values[sampled[list(at)]])
    text = f" {names} are known far better together than apart (correlation {pairs[at]:.3f})."
    return text * bool(abs(pairs[at]) > RIDGE)


def _health(result: Dataset) -> Finding:
    text = (
        f"The {result.sizes['draw']:,} draws are worth about "
        f"{float(result['ess']):,.0f} independent ones, and took "
        f"{int(result['evaluations']):,} evaluations. Two "
        "independent runs differ by a Kolmogorov-Smirnov "
        f"distance of at most {np.nanmax(result['run_distance'].values):.2g}."
    )
    if failed := int(result["failed"]):
        text += (
            f" {failed:,} evaluations failed and were rejected; mostly, {result.attrs['failure']}."
        )
    return Finding(text, minor=True)


def _marginal(result: Dataset, name: str, index: int) -> Curves:
    log = result["log_axis"].values[index]
    x, prior = (on_axis(result[key].values[:, index], log) for key in ("draws", "prior_quantiles"))
    low, high = np.quantile(x, [0.001, 0.999])
    density, edges = np.histogram(x, BINS, (low, high))
    reach = 2 * (edges[-1] - edges[0])
    grid = np.linspace(
        min(low, max(prior[0], low - reach)), max(high, min(prior[-1], high + reach)), 21
    )
    share = np.diff(np.interp(grid, prior, result["prior_level"].values))
    unit = np.log(10) if log else 1
    lines = [
        Line(
            "posterior",
            off_axis(edges.repeat(2), log),
            np.pad(density.repeat(2), 1) / len(x) / (edges[1] - edges[0]) * unit,
        ),
        Line(
            "prior",
            off_axis((grid[1:] + grid[:-1]) / 2, log),
            share / (grid[1] - grid[0] or 1) * unit,
            style="dashed",
        ),
    ]
    return Curves(
        f"Prior and posterior of {name}",
        lines,
        name,
        "density" + " per decade" * bool(log),
        bool(log),
    )


def report_copula(result: Dataset) -> list[Block]:
    if "copula" not in result:
        return []
    made, real = result["copula"].values
    names = [str(name) for name in result["copula_parameter"].values]
    text = (
        "The copula's margins are within a Kolmogorov-Smirnov distance "
        f"of {distances(made, real).max():.2g} of the earlier draws."
    )
    blocks: list[Block] = [
        Finding(f"{text} It only proposes, so its flaws cost time and not accuracy.", minor=True)
    ]
    if len(names) > 1:
        ours, theirs = (np.corrcoef(own_levels(side).T) for side in (made, real))
        pairs, ends = np.triu_indices(len(names), 1), np.array([-1.0, 1.0])
        lines = [
            Line("pairs of parameters", theirs[pairs], ours[pairs], style="points"),
            Line("equal", ends, ends, style="dashed"),
        ]
        log = result["log_axis"].sel(parameter=names).values
        blocks.append(
            Curves(
                "The copula against its sample",
                lines,
                "rank correlation in the earlier draws",
                "in the copula",
            )
        )
        blocks += [
            pair_plot(names, log, {"earlier draws": real, "copula": made}, *pair)
            for pair in top_pairs(np.abs(theirs), 1)
        ]
    return blocks
