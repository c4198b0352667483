"""The extended Fourier amplitude sensitivity test."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import numpy as np

from rxdsl.analyses.common.arguments import Count, whole
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.ensembles import OfOutcome
from rxdsl.analyses.common.indices import (
    OfGroups,
    factors,
    noise_share,
    report_indices,
    require_samples,
    result_of_indices,
)
from rxdsl.analyses.common.space import Space
from rxdsl.analyses.sobol import MEASURES, SAYING
from rxdsl.results.blocks import Block
from rxdsl.results.estimates import Estimate
from rxdsl.runtime.preflight import require_room
from rxdsl.stats.fourier import Curve, fewest_samples, indices
from rxdsl.stats.variance import REPLICATES, Means, heavy_tailed, jackknife

if TYPE_CHECKING:
    from xarray import Dataset

ONLY_OVER_THE_PRIOR = True
DEFAULT_SAMPLES, PILOT = 500, 1024


def efast(
    run: Run,
    outcome: OfOutcome,
    samples: Count | None = None,
    groups: OfGroups | None = None,
    harmonics: Annotated[int, whole(2)] = 4,
) -> Dataset:
    """Find the same shares as `sobol`, from the spectrum of the outcome along search curves.

    - `samples`: the points on one curve; 500 by default, or as many as the parameters need. Each
      parameter gets 16 curves with phases and frequencies of their own, whose scatter is the error.
    - `groups`: as for `sobol`. A group takes twice the runs of one parameter.
    - `harmonics`: the others' frequencies are multiples of the first prime above four times this.
      Raise it for an outcome with jumps.

    The result holds `first` and `total`; each ± 1.96 of its `_se` is a 95% interval.
    """
    space = Space(run, outcome)
    every, live, masks = factors(space, groups)
    size, wide = len(space.live), masks.sum(axis=1) > 1
    samples, sets = (
        samples or max(DEFAULT_SAMPLES, fewest_samples(size, harmonics)),
        [*masks, *~masks[wide]],
    )
    require_room(REPLICATES * samples, 1, size)
    pilot = space.points(PILOT, size)
    plain = [space.sampled(pilot, part=(0, 0)).value]
    spread, centre, moments = space.spread(pilot, plain[0]), np.median(plain[0], axis=0), []
    for index, studied in enumerate(sets):
        curves = [Curve.draw(studied, samples, harmonics, space.rng) for _ in range(REPLICATES)]
        values = space.sampled(
            np.concatenate([curve.points for curve in curves]),
            part=(index / len(sets), (index + 1) / len(sets)),
        ).value
        moments.append(
            [
                curve.moments(part - centre, spread.noise)
                for curve, part in zip(curves, np.split(values, REPLICATES), strict=True)
            ]
        )
        plain.append(values[:: len(sets)].copy())

    def statistics(means: Means, count: int) -> Means:
        found = indices(means, count)
        rest = 1 - spread.noise / found["variance"] - found["total"][len(masks) :]
        found["first"][: len(masks)][wide] = rest  # what the others have no part in
        return {key: one if key == "variance" else one[: len(masks)] for key, one in found.items()}

    means = {
        key: np.array([[curves[r][key] for curves in moments] for r in range(REPLICATES)])
        for key in moments[0][0]
    }
    found = jackknife(means, statistics)
    tail, noise = (
        np.maximum(found.pop("tail").value, 0),
        noise_share(space, spread, found.pop("variance").value),
    )
    doubts = {"first": tail, "total": np.hypot(tail, noise["noise"].error if noise else 0)}
    found = {
        key: Estimate(one.value, np.hypot(one.error, doubts[key])) for key, one in found.items()
    }
    spread = replace(spread, heavy=heavy_tailed(np.concatenate(plain)[::4]) & ~spread.constant)
    return result_of_indices(space, spread, found | noise, (every, live), "total")


def check(bound: Bound) -> None:
    require_samples(
        bound,
        fewest_samples(
            len(bound.options.priors if bound.options else ()), bound.arguments["harmonics"]
        ),
    )


def report(result: Dataset) -> list[Block]:
    return report_indices(result, MEASURES, "share of the variance", SAYING)
