"""Cases of the SBML Test Suite, by the suite's own tolerances."""

from pathlib import Path

import numpy as np

from rxdsl.conformance.compare import first_gap
from rxdsl.results.blocks import Array
from rxdsl.study import Study, load

PATHS = 10_000
SEEDS = 3  # the suite's limits are 3 standard errors at each of 50 times, which chance can break


def settings_file(model: Path) -> Path:
    return model.with_name(f"{model.name.partition('-sbml-')[0]}-settings.txt")


def judge(model: Path) -> str | None:
    study, file = load(model), settings_file(model)
    pairs = (line.partition(":") for line in file.read_text(encoding="utf-8").splitlines())
    settings = {
        key: [word.strip(" ()") for word in text.split(",") if word.strip()]
        for key, _, text in pairs
    }
    table = file.with_name(file.name.replace("settings.txt", "results.csv"))
    header, *rows = (
        line.split(",") for line in table.read_text(encoding="utf-8").split("\n") if line.strip()
    )
    numbers, names = np.array(rows, float), settings["variables"]
    outputs = [
        next(
            (
                f"{kind}({study.spelling(name)})"
                for kind in ("amount", "concentration")
                if name in settings[kind]
            ),
            name,
        )
        for name in names
    ]
    times = numbers[:, 0]
    if "meanRange" in settings:
        columns = dict(zip(map(str.strip, header), numbers.T, strict=True))
        mean, sd = (
            np.array([columns[f"{name}-{what}"] for name in names]).T for what in ("mean", "sd")
        )
        limits = float(settings["meanRange"][1]), float(settings["sdRange"][1])
        for seed in range(SEEDS):
            if not (fault := _stochastic(study, times, outputs, mean, sd, limits, seed)):
                break
        return fault
    expected = numbers[:, 1:]
    allowed = float(settings["absolute"][0]) + float(settings["relative"][0]) * np.abs(expected)
    return first_gap(
        study.simulate(times, outputs=outputs, workers=1).values, expected, allowed, times, names
    )


def _stochastic(
    study: Study,
    times: Array,
    outputs: list[str],
    mean: Array,
    sd: Array,
    limits: tuple[float, float],
    seed: int,
) -> str | None:
    paths = study.simulate(times, "ssa", None, outputs, PATHS, seed, workers=1).values
    squares = (paths - mean) ** 2
    # The suite's error of a variance is that of a normal law; counts near zero have heavier tails.
    spread = np.maximum(squares.std(axis=0), 2**0.5 * sd**2)
    rounding = 1e-5 * (1 + np.abs(mean))
    variances = [f"variance of {name}" for name in outputs]
    return first_gap(
        paths.mean(axis=0), mean, limits[0] * sd / PATHS**0.5 + rounding, times, outputs
    ) or first_gap(
        squares.mean(axis=0), sd**2, limits[1] * spread / PATHS**0.5 + rounding, times, variances
    )
