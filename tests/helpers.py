import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

import rxdsl

ROOT = Path(__file__).parent.parent
STUDIES = ROOT / "studies"


def text(species, reactions, parameters="", rest="", settings="amounts = molecules"):
    """A study from lists whose items are separated by `;`."""
    blocks = {'study "test"': settings, "species": species, "parameters": parameters}
    blocks["reactions"] = reactions
    written = "".join(f"{head} {{\n{body}\n}}\n" for head, body in blocks.items())
    return (written + rest).replace(";", "\n")


def model(*parts, folder=".", **named):
    return rxdsl.parse(text(*parts, **named), folder)


def ode(*parts, **named):
    return model(*parts, settings="", **named)


def outcome(species, reactions, parameters, steps, rest="", folder="."):
    """A model with one experiment, `e`."""
    return ode(
        species, reactions, parameters, f"experiment e {{\n{steps}\n}}\n{rest}", folder=folder
    )


def compute_derivatives(species, reactions, parameters, steps, rest=""):
    """The value of the readout `y` of an experiment, and its derivative by each parameter."""
    analysis = f"{rest}\nanalysis gradient = elasticity(e.y)"
    result = outcome(species, reactions, parameters, steps, analysis).run(workers=1)["gradient"]
    derivatives = result["derivative"].transpose("parameter", ...).values.tolist()
    return result["value"].values, dict(
        zip(result["parameter"].values.tolist(), derivatives, strict=True)
    )


def birth_death(analyses, until=1000, start=10):
    return model(
        f"X = {start}",
        "make: 0 -> X @ k = birth; lose: X -> 0 @ k = death",
        "birth = 10; death = 1",
        f"experiment e {{ run until {until} }}; {analyses}",
    )


def draws(study, times, count=4000, **options):
    """(replicate, time, output)"""
    return study.simulate(times, engine="ssa", replicates=count, **options).values


def assert_mean(sample, exact):
    """Within 4.5 standard errors: a right answer fails once in 150,000 comparisons."""
    error = sample.std(axis=0, ddof=1) / np.sqrt(len(sample))
    assert np.all(np.abs(sample.mean(axis=0) - exact) <= 4.5 * error + 1e-12), sample.mean(axis=0)


def assert_estimate(result, name, exact, **where):
    """The same for a result's own error, which must itself be small enough to mean something."""
    value, error = (result[key].sel(where).values for key in (name, f"{name}_se"))
    assert np.all(np.abs(value - exact) <= 4.5 * error + 1e-9 * np.abs(exact)), (value, error)
    assert np.all(error <= 0.1 * np.abs(exact).max())


def diagnostics(source, folder="."):
    with pytest.raises(rxdsl.StudyError) as caught:
        rxdsl.parse(source, folder)
    return caught.value.diagnostics


def compiled(study, folder, name="generated"):
    study.compile(folder / f"{name}.py")
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def formulas(names, rough=False):
    """Formulas that are finite and positive wherever their names are."""
    leaves = st.sampled_from([*names, "0.7", "2"])
    shapes = [
        *("({} + {})", "({} * {})", "({} / {})", "exp(-{} / {})", "sqrt({} + {})", "({}^2 + {})"),
        *("ln(1.5 + {} * {})", "hill({}, {}, 2.5)", "({}^(1 / (1 + {})))", "(2 + sin({} - {}))"),
        *("(2 + cos({}) * tanh({}))", "(1 + ({} - {})^2)", "(2 + atan({} - {}))"),
    ]
    if rough:
        shapes += [
            "min({}, {})",
            "max({}, {})",
            "(1 + abs({} - {}))",
            "({0} if {0} < 1.1 * {1} else 3)",
        ]
        shapes += ["(1 + floor({}) + mod({}, 0.7))", "(1 + pulse({}, {}))"]
        shapes += ["(1 + spikes(0.5, 0.02, 0.1, 0.3, 4) * {} + step({}))"]

    def grow(inner):
        return st.builds(str.format, st.sampled_from(shapes), inner, inner)

    return st.recursive(leaves, grow, max_leaves=6)


def aligned(rows, lanes):
    """Zeros for a kernel to work in."""
    raw = np.zeros(rows * lanes + 8)
    return raw[-raw.ctypes.data % 64 // 8 :][: rows * lanes]
