import numpy as np
import pytest
from helpers import diagnostics, ode, outcome, text
from pytest import approx
from scipy.optimize import brentq

import rxdsl
from rxdsl.runtime import deterministic, simulator

BISTABLE = ("X = 1.9", "0 -> X @ rate = 6 + 6 * X^2; X -> 0 @ rate = 11 * X + X^3")
SQUARE = (
    "R = 1; A = 2; B = 0.5; RA, RB, RAB = 0",
    "a: R + A <-> RA @ kf = 1, Kd = Ka; b: R + B <-> RB @ kf = 1, Kd = Kb;"
    "ab: RA + B <-> RAB @ kf = 1, Kd = Kab; ba: RB + A <-> RAB @ kf = 1, Kd = Kba",
)


@pytest.fixture(params=["reduced", "by dynamics"])
def either_way(request, monkeypatch):
    if request.param == "by dynamics":
        monkeypatch.setattr(deterministic, "binding_network", lambda course: None)
    simulator.build.cache_clear()


def test_binding_gives_the_positive_root_over_twelve_decades(either_way):
    study = ode("A = 2; B = 1; C = 0", "A + B <-> C @ kf = 1, kr = kr", "kr = 1")
    assert study.steady_state().sel(output="C").item() == approx(0.585786, abs=1e-6)
    kd = np.geomspace(1e-6, 1e6, 50)
    bound = 4 / (3 + kd + np.sqrt((3 + kd) ** 2 - 8))
    exact = np.array([2 - bound, kd * bound / (2 - bound), bound]).T
    assert study.steady_state({"kr": kd}).values == approx(exact, rel=1e-7, abs=0)


def test_a_cycle_settles_to_its_partition_function(either_way):
    study = ode(*SQUARE, "Ka, Kb, Kab = 1", "define { Kba = detailed_balance() }")
    ka, kb, kab = 10 ** np.random.default_rng(0).uniform(-3, 3, (3, 200))
    r, a, b, ra, rb, rab = study.steady_state({"Ka": ka, "Kb": kb, "Kab": kab}).values.T
    np.testing.assert_allclose(
        [ra, rb, rab], [r * a / ka, r * b / kb, r * a * b / ka / kab], rtol=1e-7
    )
    np.testing.assert_allclose(
        [r + ra + rb + rab, (a + ra + rab) / 2, (b + rb + rab) * 2], 1, rtol=1e-7
    )


@pytest.mark.parametrize(
    ("species", "reactions", "exact"),
    [
        ("A = 1; B = 0", "A + B <-> 2 B @ kf = 1, kr = 1", [1, 0]),  # no B, so none is ever made
        ("A = 1; B = 0", "A <-> B @ kf = 0, kr = 0", [1, 0]),
        ("A = 0; B = 1", "A + u <-> B @ kf = 1, kr = 1", [1, 0]),
        ("A = 1; B, C = 0", "A + B <-> C @ kf = 1, kr = 1", [1, 0, 0]),
        ("A = 1; B = 0", "2 A -> B @ k = 1", [0, 0.5]),
        ("A = 1; B, C = 0", "A <-> B @ kf = 1e5, kr = 1e5; B -> C @ k = 1e-6", [0, 0, 1]),
        ("A = 1e-30", "A -> 2 A @ k = 1; 2 A -> A @ k = 0.25", [4]),
        ("A = 0", "A -> 2 A @ k = 1; 2 A -> A @ k = 0.25", [0]),
        ("A = 3; B, C = 0", "A <-> B @ kf = 2, kr = 1; B <-> C @ kf = 2, kr = 1; C <-> A @ kf = 2, kr = 1", [1, 1, 1]),
        ("A = 0", "0 -> A @ k = 0.9999; A -> 0 @ rate = A / (1 + A)", [9999]),
    ],
)  # fmt: skip
def test_the_state_is_the_one_that_is_reached(species, reactions, exact):
    found = ode(species, reactions, rest="inputs { u = 0 }").steady_state().values
    assert found == approx(exact, rel=1e-6, abs=1e-9)
    assert (found >= 0).all()


def test_a_switch_settles_to_the_side_that_it_starts_on():
    found = ode(*BISTABLE).steady_state({"X": [1.9, 2.1, 1.999, 2.001, 0, 1e6, 2]})
    assert found.values.ravel() == approx([1, 3, 1, 3, 1, 3, np.nan], nan_ok=True)
    assert "unstable" in found["status"].values[-1]


@pytest.mark.parametrize(
    ("species", "reactions", "words"),
    [
        ("X, Y = 2", "0 -> X @ k = 1; X -> Y @ k = 3; 2 X + Y -> 3 X @ k = 1; X -> 0 @ k = 1", "oscillates"),
        ("X = 1; Y = 3", "0 -> X @ k = 1; X -> Y @ k = 3; 2 X + Y -> 3 X @ k = 1; X -> 0 @ k = 1", "oscillates"),
        ("X = 2; Y = 1", "X -> 2 X @ k = 1; X + Y -> 2 Y @ k = 1; Y -> 0 @ k = 1", "oscillates"),
        ("X = 0", "0 -> X @ k = 1", "`X` diverges"),
        ("A = 1; B, X = 0", "A <-> B @ kf = 1, kr = 1; B -> B + X @ k = 1e-3", "`X` diverges"),
        ("X = 1", "X -> 2 X @ k = 1", "`X` diverges"),
        ("X = 1", "X -> 0 @ rate = 1 + X", "`X` is negative"),
    ],
)  # fmt: skip
def test_a_system_with_no_steady_state_is_named_for_what_it_does(species, reactions, words):
    with pytest.raises(rxdsl.SimulationError, match=words):
        ode(species, reactions).steady_state()


def test_a_symmetric_toggle_never_reports_its_saddle():
    toggle = "0 -> X @ rate = a / (1 + Y^3); 0 -> Y @ rate = a / (1 + X^3); X -> 0 @ k = 1; Y -> 0 @ k = 1"
    found = ode("X, Y = 0", toggle, "a = 9").steady_state({"a": np.linspace(2, 20, 40)})
    assert not (abs(found[:, 0] - found[:, 1]) < 1).any()
    assert all(status == "ok" or "unstable" in status for status in found["status"].values)


def test_settling_takes_no_time_fires_no_timed_event_and_counts_in_no_integral(either_way):
    study = outcome(
        "A = 2; B = 0",
        "A <-> B @ kf = k, kr = 1",
        "k = 1",
        "start at 5; settle; observe rest = B; set A = 2 * A + B; settle; set k = 0; run until 6;"
        "observe B; observe clock = t; observe area = integral(B)",
    )
    values = [study.evaluate(f"e.{name}").item() for name in ("rest", "B", "clock", "area")]
    assert values == approx([1, 2 / np.e, 6, 2 * (1 - 1 / np.e)])
    timed = ode(
        "A = 2; B = 0", "A <-> B @ kf = 1, kr = 1", rest="event e { when t > 1; set A = 9 }"
    )
    assert timed.steady_state().values == approx([1, 1])


def test_an_event_on_the_state_does_fire_while_settling():
    study = ode(
        "X = 0", "0 -> X @ k = k; X -> 0 @ k = 1", "k = 5", "event e { when X > 2; set k = 3 }"
    )
    assert study.steady_state().item() == approx(3)


def test_an_input_that_varies_in_time_is_refused():
    rest = "inputs { u = step(1) }; experiment e { settle }; experiment fine { set u = 0; settle }"
    (found,) = diagnostics(text("X = 0", "0 -> X @ rate = u", rest=rest))
    assert "`u` varies in time" in found.message


def test_a_dimer_with_an_input_matches_a_root_finder():
    study = ode(
        "M = 1; D, DL = 0",
        "2 M <-> D @ kf = 1, Kd = 0.1; D + 2 L <-> DL @ kf = 1, Kd = 4",
        rest="inputs { L = 3 }",
    )
    free = brentq(lambda m: m + 20 * m * m * (1 + 9 / 4) - 1, 0, 1, xtol=1e-15)
    assert study.steady_state().values == approx([free, 10 * free**2, 22.5 * free**2], rel=1e-10)


def shown(study, title):
    return next(block for block in study.describe() if block.title == title)


def test_the_derived_constant_and_its_cycle_are_shown():
    study = ode(*SQUARE, "Ka, Kb, factor = 1; Kab = factor * Kb; Kba = detailed_balance()")
    assert shown(study, "Definitions").columns[1].values[-1] == "Ka * factor"
    assert shown(study, "Cycles in detailed balance").columns[0].values == ["a, b, ab, ba"]
    assert ode(*SQUARE, "Ka, Kb, c = 1; Kab = c * Kb; Kba = c * Ka")


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ("Ka, Kb, Kab, Kba = 1", ["cycle `a`, `b`, `ab` and `ba`", "`Kb * Kba / (Ka * Kab)` is 1", "valid choice"]),
        ("Ka, Kb = 1; Kab, Kba = detailed_balance()", ["too many", "`Kba`", "valid choice to mark with `detailed_balance()` is `Kab`"]),
    ],
)  # fmt: skip
def test_a_cycle_with_too_few_or_too_many_marks_is_shown(parameters, words):
    (found,) = diagnostics(text(*SQUARE, parameters))
    assert all(part in str(found) for part in words), str(found)


def with_bystanders(species, reactions):
    """Enough species for the way to a steady state to be followed only roughly at first."""
    names = [f"Y{i}" for i in range(10)]
    more = "; ".join(f"0 <-> {name} @ kf = 1, kr = 1" for name in names)
    return ode(f"{species}; {', '.join(names)} = 0", f"{reactions}; {more}")


@pytest.mark.parametrize(
    ("species", "reactions", "exact"),
    [
        *(
            (
                f"X = {2 + side * gap}",
                "0 -> X @ rate = 6 + 6*X^2; X -> 0 @ rate = 11*X + X^3",
                2 + side,
            )
            for side in (-1, 1)
            for gap in (0.1, 1e-2, 1e-4)
        ),
        ("X = 0; A = 1; B = 0", "A -> X @ k = 1; 2 A -> B @ k = 0.5", np.log(2)),
        ("X = 0; A = 2", "A -> 0 @ rate = A - 1; 0 -> X @ rate = (A - 1)^2", 0.5),
        ("X = 0", "0 -> X @ k = 3; 2 X -> 0 @ k = 6", 0.5),
    ],
)
def test_haste_changes_no_steady_state(species, reactions, exact):
    found = with_bystanders(species, reactions).steady_state(outputs=["X"])
    assert found.item() == approx(exact, rel=1e-6)


def test_haste_damps_no_oscillation():
    brusselator = "0 -> X @ k = 1; 2 X + Y -> 3 X @ k = 1; X -> Y @ k = 2.05; X -> 0 @ k = 1"
    with pytest.raises(rxdsl.SimulationError, match="oscillates"):
        with_bystanders("X = 1; Y = 2", brusselator).steady_state()
