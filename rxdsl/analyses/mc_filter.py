"""Monte Carlo filtering: which parameters set some draws apart from the rest."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.analyses.common.arguments import Count
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.draws import POSTERIORS, Columns, marked_names
from rxdsl.analyses.common.ensembles import OfOutcome, RowAxis
from rxdsl.analyses.common.given import OfEnsemble, along
from rxdsl.analyses.common.indices import require_one_value
from rxdsl.analyses.common.posterior_report import pair_plot, spaced, top_pairs
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import listing, mistake
from rxdsl.results.blocks import Array, Block, Column, Curves, Finding, Line, Ranking
from rxdsl.results.estimates import Estimate, dataset, plus_minus, read
from rxdsl.stats.convergence import family_ess
from rxdsl.stats.dependent import pair_divergences
from rxdsl.stats.priors import off_axis, on_axis
from rxdsl.stats.ranks import class_distances, leaving_out, levels_of

if TYPE_CHECKING:
    from xarray import Dataset

BINS, MOST_PLOTTED, FEWEST, MOST_CURVES = 20, 6, 8, 20


def mc_filter(
    run: Run,
    ensemble: OfEnsemble,
    keep: OfOutcome,
    pairs: bool = False,
    samples: Count | None = None,
) -> Dataset:
    """Keep the draws that meet a condition, and find the parameters in which they differ.

    - `ensemble`: a `predict`, a posterior, or another `mc_filter`. An outcome is run `samples`
      times over the prior.
    - `keep`: a condition on any outcomes, such as `misfit < best.value + 0.02`.
    - `pairs`: `true` adds `kl`, the Kullback-Leibler divergence of the kept draws from the rest for
      each pair of parameters, less what chance gives.

    The result holds the `fraction` kept, each parameter's Kolmogorov-Smirnov distance `ks` between
    the kept draws and the rest, and both `histogram`s. The kept `draws` and their `value`s are an
    ensemble themselves, for `binned_sobol`, `predict` or another filter.
    """
    space, draws, values = ensemble.drawn(run, samples)
    if not (count := len(values)):
        raise mistake("samples", "the earlier filter has kept no draws")
    known = (
        {}
        if ensemble.source and ensemble.source.method in POSTERIORS
        else {space.outcome.term: values}
    )
    verdict = along(Space(run, keep), draws, known=known).value[:, 0]
    if not np.isin(verdict, (0, 1)).all():
        raise mistake(
            "value",
            f"`keep` must be a condition, and `{keep.text}` is a number",
            hint="compare it, as in `keep = misfit < 0.1`",
        )
    kept, columns = verdict == 1, draws.columns(run)
    both, size, levels = 0 < kept.sum() < count, len(columns.names), levels_of(columns.values)
    share = leaving_out(draws.family, lambda chosen: kept[chosen].mean())
    variables: dict[str, tuple[str, Any]] = {
        "fraction": ("", Estimate(share.value, np.fmax(share.error, 1 / count))),
        "kept": ("", kept.sum()),
        "tried": ("", count),
        "ks": (
            "parameter",
            leaving_out(draws.family, lambda at: class_distances(levels[at], kept[at]))
            if both
            else _undefined(size),
        ),
        "ks_floor": ("", _chance(columns.values, draws.family, kept) if both else np.nan),
        **_histograms(columns, kept),
    }
    if pairs:
        enough = min(kept.sum(), (~kept).sum()) >= FEWEST
        variables["kl"] = (
            "parameter parameter2",
            pair_divergences(columns.values, kept, draws.family, space.rng)
            if enough
            else _undefined(size, size),
        )
    rest, outcome = (
        np.flatnonzero(~kept)[spaced((~kept).sum())],
        space.outcome,
    )
    draws = replace(draws.take(kept), origin=f"the draws that `{run.name}` keeps")
    variables |= draws.variables(replace(columns, values=columns.values[kept])) | {
        "value": (f"draw {outcome.dims}", outcome.squeezed(values[kept], 1)),
        "other_draws": ("other parameter", columns.values[rest]),
        "other_value": (f"other {outcome.dims}", outcome.squeezed(values[rest], 1)),
    }
    coords, attrs = outcome.labels()
    coords |= {"parameter": columns.names, "side": ["kept", "rest"]} | (
        {"parameter2": columns.names} if pairs else {}
    )
    return dataset(variables, coords, draws.warnings, keep=keep.text, **attrs, **draws.attrs)


def _undefined(*shape: int) -> Estimate:
    return Estimate(np.full(shape, np.nan), np.full(shape, np.nan))


def _chance(values: Array, family: Array, kept: Array) -> float:
    """The distance that chance passes once in 100."""
    worth = (np.median(family_ess(values[side], family[side])) for side in (kept, ~kept))
    return 1.63 * float(sum(1 / count for count in worth)) ** 0.5


def _histograms(columns: Columns, kept: Array) -> dict[str, tuple[str, Any]]:
    x = on_axis(columns.values, columns.log)
    low, high = np.quantile(x, [0.001, 0.999], axis=0)
    bins = np.clip((x - low) / (high - low + 1e-300) * BINS, 0, BINS - 1).astype(int)
    shares = [
        [np.bincount(column, minlength=BINS) / max(len(column), 1) for column in bins[side].T]
        for side in (kept, ~kept)
    ]
    middles = off_axis(low + (high - low) * (np.arange(BINS)[:, None] + 0.5) / BINS, columns.log)
    return {
        "histogram": ("side parameter bin", np.array(shares)),
        "bin_middle": ("parameter bin", middles.T),
    }


def check(bound: Bound) -> None:
    bound.arguments["ensemble"].check(bound, 32)
    require_one_value(bound, "keep", "all")


def report(result: Dataset) -> list[Block]:
    kept, tried, (ks, error) = int(result["kept"]), int(result["tried"]), read(result, "ks")
    percent = plus_minus(*(100 * part for part in read(result, "fraction")))
    text = f"{kept:,} of {tried:,} draws meet `{result.attrs['keep']}` ({percent}%)"
    if min(kept, tried - kept) < FEWEST:
        return [Finding(f"{text}. To compare their parameters takes {FEWEST} draws on each side.")]
    names, log, chance, order = (
        marked_names(result),
        result["log_axis"].values,
        float(result["ks_floor"]),
        np.argsort(-ks),
    )
    marked = [str(result["parameter"].values[i]) for i in order if ks[i] > chance]
    differ = (
        f"they differ from the rest most in {listing(marked[:3])}"
        if marked
        else "no parameter sets them apart beyond chance"
    )
    caption = f"Chance alone stays under {chance:.2g}."
    blocks: list[Block] = [
        Finding(f"{text}; {differ}."),
        *_curves_by_class(result),
        Ranking(
            "Kept against the rest",
            names,
            [Column("distance", ks, error)],
            "Kolmogorov-Smirnov distance",
            caption=caption,
        ),
    ]
    for i in order[:MOST_PLOTTED]:
        lines = [
            Line(side, result["bin_middle"].values[i], shares[i])
            for side, shares in zip(("kept", "rest"), result["histogram"].values, strict=True)
        ]
        blocks.append(
            Curves(names[i], lines, names[i], f"share of draws, in {BINS} bins", bool(log[i]))
        )
    if "kl" in result and len(names) > 1:
        kl, groups = (
            read(result, "kl"),
            {"kept": result["draws"].values, "rest": result["other_draws"].values},
        )
        top = top_pairs(kl.value, 10)
        bars = [Column("divergence", *kl.at(tuple(np.array(top).T)))]
        blocks.append(
            Ranking(
                "Pairs that set them apart",
                [f"{names[i]}, {names[j]}" for i, j in top],
                bars,
                "Kullback-Leibler divergence (nats)",
            )
        )
        blocks += [pair_plot(names, log, groups, *pair) for pair in top[:3]]
    return blocks


def _curves_by_class(result: Dataset) -> list[Block]:
    if "row" not in result.dims:
        return []
    axis, name, blocks = RowAxis.in_result(result), result.attrs["outcome"], list[Block]()
    for label, rows in axis.shown():
        sides = {
            "kept": result["value"].values[:, rows],
            "rest": result["other_value"].values[:, rows],
        }
        lines = [
            Line(
                f"{side}, median",
                axis.x[rows],
                np.median(y, axis=0),
                samples=y[spaced(len(y), MOST_CURVES)],
            )
            for side, y in sides.items()
        ]
        blocks.append(
            Curves(
                ", ".join(filter(None, (f"{name} by class", label))),
                lines,
                axis.name,
                name,
                axis.log,
            )
        )
    return blocks
