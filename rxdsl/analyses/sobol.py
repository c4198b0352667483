"""Variance-based sensitivity (Sobol 2001; Saltelli et al. 2010)."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from rxdsl.analyses.common.arguments import Count, Positive
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfOutcome
from rxdsl.analyses.common.indices import (
    MOST_CURVES,
    Groups,
    OfGroups,
    colour_of,
    factors,
    noise_share,
    report_indices,
    require_samples,
    result_of_indices,
)
from rxdsl.analyses.common.space import MOST_NUMBERS, Space
from rxdsl.results.blocks import Array, Block, Curves, Line
from rxdsl.results.estimates import Estimate
from rxdsl.runtime.preflight import require_room
from rxdsl.stats.variance import (
    REPLICATES,
    jackknife,
    make_pick_freeze_masks,
    pick_freeze_indices,
    pick_freeze_sums,
)

if TYPE_CHECKING:
    from xarray import Dataset

ONLY_OVER_THE_PRIOR = True
FIRST_LOOK = 256  # base samples, before which neither failures nor errors say much
FEWEST = 2048  # for an open-ended design, so that an effect in one draw of 1,000 is seen
MAX_BASE_VALUES = 2**27  # in the matrices A and B of an open-ended design
MAX_BLOCK_VALUES = 4 * MOST_NUMBERS  # in the draws and values that are simulated together
MEASURES = {"total": "total", "first": "first order"}
SAYING = "owes most of its variance to {}, interactions included"


def sobol(
    run: Run,
    outcome: OfOutcome,
    samples: Count | None = None,
    groups: OfGroups | None = None,
    second: bool = False,
    precision: Positive = 0.02,
    budget: Count = 1_000_000,
) -> Dataset:
    """Share the variance of an outcome over the prior among the parameters.

    `first` is the share that knowing one parameter would remove. `total` is the share that would
    remain if all others were known, so a parameter with none can be fixed anywhere in its range.

    - `samples`: the base size N of a design of N (D + 2) runs for D parameters. Without it, N
      doubles until every 95% interval is within ± `precision`, or `budget` runs are spent.
    - `groups`: parameters to treat as one, as in `["Q*", [R, C]]`. The rest stand alone.
    - `second`: `true` adds the shares of pairs, for nearly twice the runs.

    Each index ± 1.96 of its `_se` is a 95% interval. `history` has the total indices at each size
    in `history_samples`. A stochastic outcome has the share of its intrinsic `noise` apart.
    """
    return decomposed(Space(run, outcome), samples, groups, second, precision, budget)


def _evaluate_design(
    space: Space, base_points: Array, matrix_masks: Array, progress_range: tuple[float, float]
) -> Array:
    """Evaluate a pick-freeze design in blocks, since its size is quadratic in the parameters.

    Parameters
    ----------
    base_points : ndarray of shape (point_count, 2 * parameter_count)
        The matrices A and B, side by side.
    matrix_masks : ndarray of shape (matrix_count, parameter_count)

    Returns
    -------
    ndarray of shape (point_count, matrix_count, row_count)
    """
    matrix_count, parameter_count = matrix_masks.shape
    matrix_a, matrix_b = np.split(base_points[:, None], 2, axis=-1)
    block_size = max(1, MAX_BLOCK_VALUES // (len(base_points) * (parameter_count + space.rows)))
    starts = range(0, matrix_count, block_size)
    progress_ranges = pairwise(np.linspace(*progress_range, len(starts) + 1).tolist())
    blocks = []
    for start, block_range in zip(starts, progress_ranges, strict=True):
        design = np.where(matrix_masks[start : start + block_size], matrix_b, matrix_a)
        values = space.sampled(design.reshape(-1, parameter_count), part=block_range).value
        blocks.append(values.reshape(*design.shape[:2], -1))
    return np.concatenate(blocks, axis=1)


def decomposed(
    space: Space,
    samples: int | None,
    groups: Groups | None = None,
    second: bool = False,
    precision: float = 0.02,
    budget: int = 1_000_000,
) -> Dataset:
    every, live, masks = factors(space, groups)
    width, size = 2 + len(live) * (1 + second), len(space.live)
    if second:
        require_room(REPLICATES * len(live) ** 2, 1, space.rows)
    matrix_masks = make_pick_freeze_masks(masks, second)
    affordable_count = min(budget // width, MAX_BASE_VALUES // (2 * size))
    most = -(-(samples or max(affordable_count, FIRST_LOOK)) // REPLICATES) * REPLICATES
    points, chunk = (
        space.points(most, 2 * size),
        max(MOST_NUMBERS // (width * (size + space.rows)) // REPLICATES, 1) * REPLICATES,
    )
    sums, plain, history, done, goal = dict[str, Any](), [], {}, 0, min(FIRST_LOOK, most)
    while True:
        part = points[done : min(goal, done + chunk)]
        progress_range = (done / most, (done + len(part)) / most)
        values = _evaluate_design(space, part, matrix_masks, progress_range)
        plain.append(values[:, :2].copy())
        for key, new in pick_freeze_sums(
            values - np.median(plain[0], axis=(0, 1)), len(live)
        ).items():
            sums[key] = sums.get(key, 0) + new
        if (done := done + len(part)) < goal:
            continue
        found = jackknife(
            {key: part * REPLICATES / done for key, part in sums.items()}, pick_freeze_indices
        )
        variance, history[done] = found.pop("variance").value, found["total"].value
        # Evenly spread points can agree closely on a rare event that they all resolve too coarsely.
        with np.errstate(all="ignore"):
            grain = np.ptp(np.concatenate(plain), axis=(0, 1)) ** 2 / (50 * done * variance)
        found = {
            key: Estimate(np.minimum(value, 1), np.hypot(error, grain * value))
            for key, (value, error) in found.items()
        }
        if (samples is None and done >= FEWEST) or done == most:
            spread = space.spread(
                points[:done].reshape(-1, size), np.concatenate(plain).reshape(2 * done, -1)
            )
            widest = max(
                np.nanmax(1.96 * one.error[..., ~spread.constant], initial=0)
                for one in found.values()
            )
            if done == most or (widest <= precision and not spread.heavy.any()):
                break
        goal = min(2 * goal, most)
    noise = noise_share(space, spread, variance)
    if noise:
        total, share = found["total"], noise["noise"]
        found["total"] = Estimate(total.value - share.value, np.hypot(total.error, share.error))
    typical = np.zeros((len(history), len(every)))
    typical[:, [every.index(label) for label in live]] = [
        (one - (noise["noise"].value if noise else 0))[:, ~spread.constant].sum(axis=1)
        / max((~spread.constant).sum(), 1)
        for one in history.values()
    ]
    more = {
        "history": ("size parameter", typical * (np.nan if spread.heavy.any() else 1)),
        "history_samples": ("size", list(history)),
        "samples": ("", done),
    }
    unsettled = samples is None and widest > precision and not spread.heavy.any()
    warning = f"The budget of {budget:,} runs is spent, and an interval is still ± {widest:.2g}."
    return result_of_indices(
        space,
        spread,
        found | noise,
        (every, live),
        "total",
        more=more,
        warnings=[warning] * bool(unsettled),
    )


def check(bound: Bound) -> None:
    require_samples(bound, 2 * REPLICATES)


def report(result: Dataset) -> list[Block]:
    blocks, history = (
        report_indices(result, MEASURES, "share of the variance", SAYING),
        result["history"].values,
    )
    if len(blocks) > 1 and len(history) > 1 and np.isfinite(history).all():
        names, sizes = result["parameter"].values, result["history_samples"].values.astype(float)
        lines = [
            Line(str(names[i]), sizes, history[:, i], colour=colour_of(i, names))
            for i in np.argsort(-history[-1])[:MOST_CURVES]
        ]
        blocks.append(Curves("Convergence", lines, "base samples", "total index", log_x=True))
    return blocks
