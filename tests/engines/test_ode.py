import math

import numpy as np
import pytest
from helpers import assert_mean, compiled, draws, model, ode, outcome
from pytest import approx
from scipy.integrate import quad, solve_ivp

import rxdsl


def random_network(seed, size=6, closed=False):
    """Constants over six decades. Every reaction keeps the mass, so nothing can blow up."""
    rng = np.random.default_rng(seed)
    masses, reactions = [1, 1, *rng.integers(1, 3, size - 2)], []
    while len(reactions) < size + 2:
        a, b, c = rng.choice(size, 3, replace=False)
        j = len(reactions)
        if masses[a] + masses[b] == masses[c]:
            reactions.append(f"X{a} + X{b} <-> X{c} @ kf = f{j}, kr = r{j}")
        elif masses[a] == masses[b] and j % 2:
            reactions.append(f"X{a} -> X{b} @ rate = f{j} * X{a} * X{c} / (r{j} + X{a})")
        elif masses[a] == masses[b]:
            reactions.append(f"X{a} <-> X{b} @ kf = f{j}, kr = r{j}")
    constants = [
        f"{kind}{j} = {10 ** rng.uniform(-3, 3)}" for j in range(size + 2) for kind in "fr"
    ]
    amounts = [f"X{i} = {rng.uniform(0.1, 2) * (closed or i % 3 != 2)}" for i in range(size)]
    return "; ".join(amounts), "; ".join(reactions), "; ".join(constants)


def tight(module, times):
    p = module.default_parameters()
    options = {"args": (p,), "jac": module.jacobian, "rtol": 1e-11, "atol": 1e-16}
    return solve_ivp(
        module.rhs, (0, times[-1]), module.initial_state(p), "LSODA", times, **options
    ).y.T


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_agree_with_scipy_in_time_and_at_rest(seed, tmp_path):
    study, times = ode(*random_network(seed, closed=seed % 2)), [*np.geomspace(1e-4, 1e3, 15), 1e9]
    exact = tight(compiled(study, tmp_path), times)
    # A hundred times the default tolerance allows for error that builds up over the steps.
    floor = 1e-9 * exact.max(axis=0) + 1e-15
    assert np.all(
        np.abs(study.simulate(times[:-1]).values - exact[:-1]) <= 1e-5 * np.abs(exact[:-1]) + floor
    )
    assert study.steady_state().values == approx(exact[-1], rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("start", [0, -1])
def test_outputs_do_not_move_the_start(start):
    study = outcome(
        "A = 1",
        "A -> 0 @ rate = A",
        "",
        f"scan T = [3, 2]; start at {start}; run until T; observe A",
    )
    assert study.evaluate("e.A").values == approx(np.exp([start - 3, start - 2]), rel=1e-6)
    assert study.simulate([2, 3]).values.ravel() == approx([0.135335, 0.049787], abs=1e-6)


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        ("100 if 50 <= t and t < 50.01 else 0", 0.368063),
        ("100 * pulse(50, 0.01)", 0.368063),
        ("100 if abs(t - 50.005) < 0.005 else 0", 0.368063),
        ("100 if (t - 50.005)^2 < 2.5e-5 else 0", 0.368063),
        ("100 if mod(t, 50) < 0.01 and t > 1 else 0", 0.368063),
        ("1000 * exp(-((t - 50) / 0.001)^2)", math.sqrt(math.pi) / math.e),
        ("1000 * max(0, 1 - abs(t - 50) / 0.001)", 1 / math.e),
        ("50 * (tanh((t - 50) / 1e-4) - tanh((t - 50.01) / 1e-4))", 0.368063),
        ("1e6 / (1 + ((t - 50) / 1e-6)^2)", math.pi / math.e),
        ("interpolate([49.999, 50, 50.001], [0, 1000, 0])", 1 / math.e),
    ],
)
@pytest.mark.parametrize("rest", [0, 1])
def test_a_system_at_rest_does_not_stride_past_a_brief_input(law, exact, rest):
    study = ode(f"X = {rest}", f"0 -> X @ rate = {0.1 * rest} + ({law}); X -> 0 @ rate = 0.1 * X")
    assert study.simulate([60]).item() == approx(rest + exact, abs=2e-6)


def test_a_rate_may_rise_from_zero_with_a_vertical_tangent():
    study = ode("A = 0", "0 -> A @ rate = sqrt(t - 5) if t > 5 else 0")
    assert study.simulate([6]).item() == approx(2 / 3)


def test_robertsons_problem_matches_its_asymptote():
    reactions = "A -> B @ k = 0.04; 2 B -> B + C @ k = 3e7; B + C -> A + C @ k = 1e4"
    # At long times A tends to k3^2 / (k1^2 k2 t), which is 5.208e-8 at t = 4e10.
    assert ode("A = 1; B, C = 0", reactions).simulate([4e10])[0, 0].item() == approx(
        1e8 / 0.0016 / 3e7 / 4e10, rel=1e-4
    )


def test_a_spike_train_is_followed():
    study = ode(
        "X = 0", "0 -> X @ rate = u", rest="inputs { u = spikes(10, 0.001, 0.01, 100, 25) }"
    )
    summit = math.log(10) * 0.01 * 0.001 / 0.009
    area = 0.009 / (math.exp(-summit / 0.01) - math.exp(-summit / 0.001))
    assert study.simulate([99, 135, 1000]).values.ravel() == approx(
        [0, 4 * area, 25 * area], rel=1e-6
    )


def test_a_stiff_species_is_right_between_steps():
    times = np.linspace(1, 20, 200)
    found = ode("X = 0", "", rest="derivatives { X = 1e9 * (sin(t) - X) }").simulate(times)
    assert found.values.ravel() == approx(np.sin(times), abs=2e-6)


@pytest.mark.parametrize("unit", [1e-18, 1, 1e18])
@pytest.mark.parametrize("bystander", [0, 1])
def test_accuracy_does_not_depend_on_the_scale(unit, bystander):
    study = ode(
        f"A = {unit}; B, C = 0; Z = {bystander}", f"2 A -> B @ k = {1 / unit}; B -> C @ k = 1"
    )
    b = quad(lambda s: math.exp(s - 3) / (1 + 2 * s) ** 2, 0, 3)[0]
    assert study.simulate([3]).values[0, :3] / unit == approx([1 / 7, b, 3 / 7 - b], rel=1e-6)


@pytest.mark.parametrize("depth", [5, 18, 40, 100])
def test_a_population_comes_back_from_a_deep_dip(depth):
    study = ode("X = 1", f"X -> 0 @ k = 1; X -> 2 X @ rate = 2 * X * step({depth})")
    assert study.simulate([2 * depth]).item() == approx(1, rel=1e-4)


def test_a_diluted_species_is_as_accurate_as_before():
    steps = "run until 1; set X = 1e-15; run until 4; observe X"
    found = outcome("X = 1", "X -> 0 @ k = 1", "", steps).evaluate("e.X").item()
    assert found == approx(1e-15 * math.exp(-3), rel=1e-6, abs=0)


def test_initial_values_follow_their_parameters():
    assert ode("A = 2 * a0", "A -> 0 @ rate = A", "a0 = 1").simulate(
        [1], parameters={"a0": 5}
    ).item() == approx(3.678794)
    study = ode("A = 1", "A -> 0 @ rate = k * A", "k = 1")
    for given in ({"k": 2, "A": 3}, {"A": 3, "k": 2}):
        assert study.simulate([1], parameters=given).item() == approx(0.406006, abs=1e-6)


def test_a_blow_up_names_the_time_and_the_species_and_spares_other_samples():
    study = ode("Y = 5; X = 1", "2 X -> 3 X @ rate = k * X^2", "k = 2")
    with pytest.raises(rxdsl.SimulationError, match=r"`X` blows up at t = 0\.5\b"):
        study.simulate([1])
    k = np.linspace(0.005, 1.995, 200)
    found = study.simulate([1], parameters={"k": k}, outputs=["X"])
    assert found.values.ravel() == approx(
        np.where(k < 1, 1 / (1 - k), np.nan), rel=1e-4, nan_ok=True
    )
    assert set(found["status"].values[k > 1]) == {"the solution blows up"}


def test_an_undefined_rate_is_named():
    with pytest.raises(rxdsl.SimulationError, match="rate of `r` is not a number"):
        ode("X = 2", "r: X -> 0 @ rate = sqrt(1 - X)").simulate([1])


def test_a_sample_is_the_same_alone_and_in_any_company():
    study, k = ode(*random_network(1)), np.geomspace(1e-3, 1e3, 70)
    together = study.simulate([0.1, 10], parameters={"f0": k}, workers=2).values
    assert np.array_equal(
        together[::-1], study.simulate([0.1, 10], parameters={"f0": k[::-1]}, workers=1)
    )
    assert np.array_equal(together[9, 1], study.simulate([10], parameters={"f0": k[9]})[0])


@pytest.mark.parametrize("half", [1e-3, 1e-9, 1e-14])
def test_a_saturated_enzyme_stops_at_zero(half):
    study = ode("S = 1; P = 0", f"S -> P @ rate = S / ({half} + S)")
    assert study.simulate([5, 100]).values == approx(np.array([[0, 1], [0, 1]]), abs=1e-9)


def test_an_amount_that_really_goes_negative_is_not_clipped():
    assert ode("X = 1", "X -> 0 @ rate = 1").simulate([3]).item() == approx(-2)


def test_totals_hold_in_a_run_far_longer_than_the_fastest_reaction():
    cycle = "A -> B @ k = 3e6; B -> C @ k = 7e5; C -> A @ k = k; C -> D @ k = 1e-7"
    k, times = np.geomspace(1e5, 1e7, 20), np.array([1e7, 1e8, 1e20])
    found = ode("A = 1; B, C, D = 0", cycle, "k = 1").simulate(times, parameters={"k": k})
    rate = 1e-7 / k / (1 / 3e6 + 1 / 7e5 + 1 / k)
    assert found.sum("output").values == approx(1, rel=1e-7)  # the default tolerance
    assert found.sel(output="D").values == approx(1 - np.exp(-rate[:, None] * times), rel=1e-3)


def test_a_solution_slides_along_a_switch():
    study = ode("X = 1", "0 -> X @ rate = 0.5 + 2 * step(5); X -> 0 @ rate = 1 if X > 0 else 0")
    assert study.simulate([1, 4, 7]).values.ravel() == approx([0.5, 0, 3], abs=1e-6)


@pytest.mark.parametrize("condition", ["X < 3", "X <= 3", "not X > 3"])
def test_solution_slides_along_a_threshold_until_the_inflow_stops(condition):
    study = ode("X = 0", f"0 -> X @ rate = 1 if {condition} and t < 20 else 0; X -> 0 @ k = 0.1")
    expected = [10 * (1 - np.exp(-0.2)), 3, 3 / np.e]
    assert study.simulate([2, 15, 30]).values.ravel() == approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("events", "exact"),
    [
        ("event a { when t >= 2; set X = X + 10 }", [1, 12, 13, 15]),
        ("event a { when t >= 0; set X = 10; initial_value = true }", [1, 2, 3, 5]),
        ("event a { when t >= 0; set X = 10; initial_value = false }", [11, 12, 13, 15]),
        ("event a { when X > 1.75; set X = 0 }", [1, 0.25, 1.25, 1.5]),
        ("event a { when t > 1.5; set k = 2 * k }", [1, 2.5, 4.5, 8.5]),
        ("event a { when t > 0.5; delay = 2; set X = X }", [1, 2, 1, 3]),
        ("event a { when t > 0.5; delay = 2; set X = 2 * X; use_values_from_trigger_time = false }", [1, 2, 5.5, 7.5]),
        ("event a { when X > 0.5 and X < 1.5; delay = 1.9; set X = 0 }", [1, 2, 0.6, 0.2]),
        ("event a { when X > 0.5 and X < 1.5; delay = 2; set X = 0; persistent = false }", [1, 2, 3, 5]),
        ("event a { when t > 1.5; set X = 7; priority = 1 }; event b { when t > 1.5; set X = 0; priority = 2 }", [1, 7.5, 8.5, 10.5]),
        ("event a { when t > 1.5; set X = 20 }; event b { when X > 10; set k = 0 }", [1, 20, 20, 20]),
        ("event a { when mod(t, 0.1) > 0.05; delay = 2.52; set k = k + 1; use_values_from_trigger_time = false }", [1, 2, 4.15, 35.75]),
    ],
)  # fmt: skip
def test_events_follow_sbml(events, exact):
    study = ode("X = 0", "0 -> X @ k = k", "k = 1", events)
    assert study.simulate([1, 2, 3, 5]).values.ravel() == approx(exact, abs=1e-9)


def test_events_that_never_stop_are_reported():
    events = "event a { when X > 1; set X = -5 }; event b { when X < -1; set X = 5 }"
    with pytest.raises(rxdsl.SimulationError, match="without end at t = 1"):
        ode("X = 0", "0 -> X @ k = 1", rest=events).simulate([2])


def test_events_fire_under_the_ssa():
    study = model(
        "X, Laps = 0; Y = 0",
        "0 -> X @ k = k; Y -> 0 @ k = 1",
        "k = 10",
        "event lap { when X >= 3; set X = 0, Laps = Laps + 1 }; event dose { when t >= 1; set Y = 50, k = 2 * k }",
    )
    x, laps, y = draws(study, [1, 2], 5000).T
    assert x.max() == 2
    assert_mean((x + 3 * laps).T, [10, 30])
    assert_mean(y.T, [50, 50 / math.e])


def test_doses_come_after_an_observation_at_the_same_time():
    steps = "scan T = [0, 0.5, 1, 2, 2.5]; at [2, 0, 1] set A = A + dose; run until T; observe A"
    exact = [sum(3 * math.exp(at - T) for at in (0, 1, 2) if at < T) for T in (0, 0.5, 1, 2, 2.5)]
    assert outcome("A = 0", "A -> 0 @ k = 1", "dose = 3", steps).evaluate("e.A").values == approx(
        exact
    )


def test_path_functionals():
    study = outcome(
        "A = 1; B = 0",
        "A -> B @ k = 2; B -> 0 @ k = 1",
        "",
        "scan T = [0.25, 5]; run until T; observe area = integral(B); observe top = peak(B);"
        "observe when = time_of_peak(B); observe late = peak(B, from = 0.1, to = 0.2) + integral(A, to = 0.1)",
    )

    def b(time):
        return 2 * (math.exp(-time) - math.exp(-2 * time))

    assert study.evaluate("e.area").values == approx([quad(b, 0, end)[0] for end in (0.25, 5)])
    assert study.evaluate("e.top").values == approx([b(0.25), 0.5])
    assert study.evaluate("e.when").values == approx([0.25, math.log(2)], rel=1e-5)
    assert study.evaluate("e.late").values == approx(b(0.2) + (1 - math.exp(-0.2)) / 2)


def test_path_functionals_and_doses_under_the_ssa():
    result = model(
        "X = 0",
        "X -> 0 @ k = 1",
        rest="experiment e { at [1, 2] set X = 30; run until 3; observe area = integral(X, from = 0.5); observe top = peak(X) };"
        "analysis p = simulate(e, ssa, 2000, points = 2)",
    ).run()["p"]
    assert result["top"][-1] == 30
    assert result["area"][-1] == approx(
        60 * (1 - 1 / math.e), abs=4.5 * result["area_se"][-1].item()
    )


@pytest.mark.parametrize(
    ("rest", "end", "exact"),
    [
        ("event v { when sin(A) > 0.5; set B = B + 1 }", 100, 16),
        ("derivatives { B = 1 if abs(A - 500) < 10 else 0 }", 1000, 20),
        ("derivatives { B = max(0, 1 - abs(A - 500)) }", 1000, 1),
        ("derivatives { B = exp(-((A - 500) / 0.1)^2) }", 1000, 0.1 * math.sqrt(math.pi)),
        (
            "derivatives { B = sin(t)^200 }",
            100 * math.pi,
            100 * math.pi * math.comb(200, 100) / 2**200,
        ),
    ],
)
def test_a_smooth_species_does_not_carry_the_solver_past_a_narrow_feature(rest, end, exact):
    assert ode("A, B = 0", "0 -> A @ k = 1", rest=rest).simulate([end]).values[0, 1] == approx(
        exact, rel=1e-5
    )


def test_a_population_that_was_nearly_wiped_out_regrows_and_settles():
    study = ode(
        "N, D = 1", "N -> 2 N @ k = 1; 2 N -> N @ k = 1; N + D -> D @ k = 70; D -> 0 @ k = 1"
    )
    assert study.simulate([500]).values[0, 0] == approx(1)
    assert study.steady_state().values[0] == approx(1)


def test_a_decay_is_never_shown_below_zero():
    assert ode("A = 1", "A -> 0 @ k = 1").simulate(np.linspace(0, 200, 500)).min() >= 0


def test_a_grid_point_meets_a_dose_exactly():
    steps = "at [0.3] set A = A + 1; scan T = linspace(0, 1, points = 11); run until T; observe A"
    study = outcome("A = 1", "", "", steps, "analysis p = simulate(e, points = 11)")
    assert list(study.evaluate("e.A")[3:5]) == list(study.run()["p"]["A"][3:5]) == [1, 2]


def test_no_step_crosses_a_pole_of_a_rate():
    # Decay pushes X towards the pole at 0.001, and the ever faster supply holds it off.
    reactions = "0 -> X @ rate = 1e-6 * X / (X - 0.001); X -> 0 @ rate = 0.1 * X + 0.01"
    rest = np.roots([-0.1, 1e-6 + 1e-4 - 0.01, 1e-5]).max()
    assert ode("X = 2", reactions).simulate([100]).item() == approx(rest, rel=1e-6)


@pytest.mark.parametrize("seed", [1e-13, 1e-15, 1e-18])
def test_what_grows_from_a_seed_is_as_accurate_as_anything_else(seed):
    # I + V = seed * e^t, and the two soon become equal.
    study = ode(f"S = 1; I = {seed}; V = 0", "I -> I + V @ k = 1; V -> V + I @ k = 1")
    time = -np.log(seed)
    assert study.simulate([time], outputs=["I"]).item() == approx(0.5, rel=2e-5)
