"""Power spectra of stationary paths."""

from typing import TYPE_CHECKING

import numpy as np

from rxdsl.analyses.common.arguments import Positive
from rxdsl.analyses.common.context import Bound, Run
from rxdsl.analyses.common.curves import check_sampling, compared, distance_blocks, sample
from rxdsl.analyses.common.paths import SeriesList
from rxdsl.results.blocks import Block, Curves, Finding, Line
from rxdsl.results.estimates import read, stack
from rxdsl.stats.averages import time_average
from rxdsl.stats.signals import periodograms, segment_length

if TYPE_CHECKING:
    from xarray import Dataset


def spectrum(
    run: Run, series: SeriesList, step: Positive | None = None, segment: Positive | None = None
) -> Dataset:
    """Estimate the power spectral density of observed quantities, and compare them.

    - `series`: what a `simulate` observes, such as `paths.X`, or a list of them.
    - `step`: the time between samples. By default it is short enough to follow the first series.
    - `segment`: the length of the stretches whose periodograms are averaged. A longer one resolves
      finer detail, with more noise. The default is a path, or less where errors need more.

    The result holds `power` by `series` and `frequency`, in cycles per unit time. It is one-sided,
    so its area is the variance. `distance` is the area between two spectra, and `noise_floor` the
    area that sampling error alone would leave.
    """
    sampled, step, warnings = sample(run, series, step)
    length = round(segment / step) if segment else min(segment_length(*x.shape) for x in sampled)
    curves = [periodograms(values, length, step) for values in sampled]
    variables = {"power": ("series frequency", stack(map(time_average, curves)))}
    axis = ("frequency", np.fft.rfftfreq(length, step))
    return compared(run, series, sampled, curves, axis, dict(variables), warnings)


def check(bound: Bound) -> None:
    check_sampling(bound, "segment")


def report(result: Dataset) -> list[Block]:
    labels, frequency = result["series"].values, result["frequency"].values
    power = read(result, "power")
    value, error = power.at(0)
    peak, low = int(value.argmax()), slice(0, 4)
    if not result.attrs["resolved"]:
        text = f"`{labels[0]}` changes too fast for this `step` to show a period."
    elif peak >= low.stop and value[peak] - 4 * error[peak] > (value + 2 * error)[low].max():
        text = f"`{labels[0]}` oscillates with a period of about {1 / frequency[peak]:.3g}."
    else:
        text = (
            f"`{labels[0]}` shows no oscillation with a period under "
            f"{1 / frequency[:5][-1]:.3g}; a longer `segment` looks for slower ones."
        )
    lines = [
        Line(str(name), frequency[1:], *power.at((i, slice(1, None))))
        for i, name in enumerate(labels)
    ]
    plot = Curves("Power spectra", lines, "cycles per unit time", "power density", True, True)
    return [Finding(text), plot, *distance_blocks(result, "spectrum")]
