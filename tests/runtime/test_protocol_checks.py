"""Protocol lines and events either take effect or are refused."""

from math import exp

import numpy as np
import pytest
from helpers import assert_mean, diagnostics, draws, model, ode, outcome, text
from pytest import approx

import rxdsl


def make_dosing_study(steps, rest=""):
    return outcome("A = A0", "A -> 0 @ k = k", "k = 0.1; A0 = 0; late = 50", steps, rest)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("run until 24; at [0, 8] set A = A + 1; observe A", "no run follows"),
        ("at 0 set k = 5; settle; observe A", "no run follows"),
        ("at 0 set k = 5; settle; run until 1; observe A", "pending at `settle`"),
        ("at [1, 9] set k = k + 1; run until 5; settle; observe A", "t = 9 is still pending"),
        ("at 5 set A = 1; equilibrate; run until 9; observe A", "pending at `equilibrate`"),
        ("at 24 set A = 1; run until 24; observe A", "no observation can see"),
        ("at 1 set A = 1; observe A; run until 24", "no observation can see"),
        ("at late set A = 1; run until 50; observe A", "no observation can see"),
        ("scan end = [1, 2]; at [3, 4] set A = 1; run until end; observe A", "no observation can see"),
        ("run until 10; at [2, 12] set A = 1; run until 20; observe A", "t = 2 is already past"),
        ("at [-1, 1] set A = 1; run until 20; observe A", "t = -1 is already past"),
        ("at 1 set A0 = 5; run until 2; observe A", "only gives `A` its initial value"),
        ("settle; set A0 = 5; run until 2; observe A", "only gives `A` its initial value"),
    ],
)  # fmt: skip
def test_change_without_effect_is_refused_at_its_line(steps, message):
    with pytest.raises(rxdsl.StudyError) as caught:
        make_dosing_study(steps)
    (diagnostic,) = caught.value.diagnostics
    assert message in diagnostic.message
    assert "set " in diagnostic.span.text
    assert " or " in diagnostic.hint


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("at [0, 24] set A = A + 1; run until 24; observe A", exp(-2.4)),
        ("at late set A = 1; run until 24; observe A", 0),
        ("at 1 set A = 1; settle; run until 2; observe A", exp(-0.1)),
        ("scan end = [1, 5]; at 3 set A = 1; run until end; observe A", [0, exp(-0.2)]),
        ("scan begin = [0, 2]; run until begin; at [1, 3] set A = A + 1; run until 4; observe A", [exp(-0.3) + exp(-0.1), exp(-0.1)]),
        ("run until 1; set A0 = 2; set A = A0; run until 2; observe A", 2 * exp(-0.1)),
    ],
)  # fmt: skip
def test_schedule_that_can_take_effect_is_accepted(steps, expected):
    assert make_dosing_study(steps).evaluate("e.A").values == approx(expected, rel=1e-6)


@pytest.mark.parametrize("trigger", ["t >= 0", "t == 0", "t < 5", "k > 0", "mod(t, 24) < 12"])
def test_event_on_time_or_parameters_fires_at_the_start(trigger):
    study = make_dosing_study(
        "run until 1; observe A", f"event dose {{ when {trigger}; set A = 100 }}"
    )
    assert study.evaluate("e.A").item() == approx(100 * exp(-0.1), rel=1e-6)


def test_condition_on_the_state_that_holds_at_the_start_is_refused():
    refill = "event refill { when A < 1; set A = 5 }"
    rest = f"{refill}; priors {{ A0 ~ uniform(0, 2) }}; experiment e {{ run until 1 }}"
    source = text("A = A0", "A -> 0 @ k = 0.1", "A0 = 0.5", rest)
    (diagnostic,) = diagnostics(source)
    assert diagnostic.span.text == "refill"
    assert "initial_value = false" in diagnostic.hint and "initial_value = true" in diagnostic.hint
    with pytest.raises(rxdsl.StudyError, match="already holds at the start"):
        ode("A = 0", "A -> 0 @ k = 0.1", "", refill).simulate([1])


def test_sample_that_starts_beyond_a_threshold_fires_like_one_that_crosses_it_at_once():
    study = ode("A = 2", "A -> 0 @ k = 0.1", "", "event refill { when A < 1; set A = 5 }")
    found = study.simulate([1], parameters={"A": [1 + 1e-9, 1 - 1e-9]})
    assert found.values.ravel() == approx(5 * exp(-0.1), rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "trigger", "change", "expected"),
    [
        ("1", "A == 5", "A = 0", 4),
        ("1", "5 == A and t > 6", "A = 0", 0),
        ("1", "A == 5", "A = A", 1),
        ("1", "A^2 == 2", "A = -1e-3", 16),
        ("cos(t)", "A == 0.5", "A = A", 8),
        ("1", "floor(A) == 3", "A = 0", 7),
        ("1", "t / 60 == 0.1", "A = A", 1),
        ("1", "mod(t, 5) == 2", "A = A", 5),
        ("1", "floor(t / 0.7) == t / 0.7", "A = A", 32),
        ("1", "mod(t, 3) == 0 and t < 12", "A = A", 3),
        ("1", "mod(t, 3) == 0 and t > 3 and t <= 12", "A = A", 3),
        ("1", "mod(t, 0.1) == 0 and t >= 0.3 and t < 0.7", "A = A", 4),
        ("1", "phase == 0", "A = A", 7),
        ("0", "10 * step(3) == 5", "A = A", 0),
    ],
)
def test_equality_trigger_fires_each_time_that_the_sides_meet(rate, trigger, change, expected):
    rest = f"derivatives {{ A = {rate} }}; define {{ phase = mod(t, 3) }}; event meet {{ when {trigger}; set {change}, n = n + 1 }}"
    assert ode("A, n = 0", "", "", rest).simulate([23], outputs=["n"]).item() == expected


def test_jump_across_an_equality_does_not_fire():
    steps = "at 1 set A = 9; run until 2; observe n"
    study = outcome(
        "A, n = 0", "0 -> A @ k = 1", "", steps, "event meet { when A == 5; set n = 1 }"
    )
    assert study.evaluate("e.n").item() == 0


@pytest.mark.parametrize("engine", ["ode", "ssa", "tau_leap"])
def test_periodic_equality_has_fired_at_each_multiple_of_the_period(engine):
    study = model(
        "n = 0; X = 5",
        "X -> 0 @ k = 1",
        "period = 1",
        "event dose { when mod(t, period) == 0; set n = n + 1 }",
    )
    for period in (0.1, 0.7, 1 / 3):
        times = [float(f"{count * period:.15g}") for count in range(0, 300, 3)]
        found = study.simulate(times, engine, parameters={"period": period}, outputs=["n"])
        assert found.values.ravel().tolist() == list(range(0, 300, 3))


def test_equality_on_a_concentration_fires_at_the_first_count_beyond_it():
    # 4 nM in this volume is 2.4 molecules, so the third birth fires the event.
    settings = "amounts = nM; volume = 1e-15"
    study = model(
        "A = 0",
        "0 -> A @ k = k",
        "k = 5; n = 0",
        "event full { when A == 4; set n = 1 }",
        settings=settings,
    )
    mean_births = 5 * 0.602214076
    expected = 1 - np.exp(-mean_births) * (1 + mean_births + mean_births**2 / 2)
    assert_mean(draws(study, [1], outputs=["n"]), expected)


def test_timed_event_that_holds_before_settle_is_refused():
    with pytest.raises(rxdsl.StudyError, match="above `settle`"):
        make_dosing_study("settle; observe A", "event on { when t >= 0; set k = 5 }")


def test_recorded_path_sees_a_dose_after_the_last_observation():
    study = make_dosing_study(
        "observe A; at 1 set A = 1; run until 2", "analysis path = simulate(e, points = 2)"
    )
    assert study.run()["path"]["A"].values == approx([0, exp(-0.1)], rel=1e-6)


@pytest.mark.parametrize(
    ("steps", "rest"),
    [
        ("at [0, 1] set A = A + 1; at 1 set A = A + 1", ""),
        ("at [0, 1, late / 50] set A = A + 1", ""),
        (
            "at 0 set A = 1",
            "event a { when t > 1; set A = A + 1 }; event b { when t > 1; set A = A + 1 }",
        ),
    ],
)
def test_coincident_doses_add_up(steps, rest):
    study = make_dosing_study(f"{steps}; run until 2; observe A", rest)
    assert study.evaluate("e.A").item() == approx(exp(-0.2) + 2 * exp(-0.1), rel=1e-6)


def test_rounding_of_a_computed_time_changes_no_order():
    study = make_dosing_study("at [0, 0.7 + 0.1] set A = A + 1; run until 0.8; observe A")
    assert study.evaluate("e.A").item() == approx(exp(-0.08), rel=1e-6)
    study = make_dosing_study("run until 0.1 + 0.2; at 0.3 set A = 1; run until 1.3; observe A")
    assert study.evaluate("e.A").item() == approx(exp(-0.1), rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "trigger", "expected"),
    [("A", "A == 0", 0), ("A", "A <= 0", 0), ("A > 0", "A == 0", 1), ("sqrt(A)", "A == 0", 1)],
)
def test_trigger_at_zero_fires_only_at_a_real_extinction(rate, trigger, expected):
    study = ode(
        "A = 1; n = 0",
        f"A -> 0 @ rate = {rate}",
        "",
        f"event extinct {{ when {trigger}; set n = n + 1 }}",
    )
    assert study.simulate([100], outputs=["n"]).item() == expected


def test_periodic_equality_fires_at_time_zero_within_a_run():
    event = "event tick { when mod(t, 2) == 0; set n = n + 1 }"
    assert (
        outcome("n = 0", "", "", "start at -5; run until 5; observe n", event).evaluate("e.n") == 5
    )
