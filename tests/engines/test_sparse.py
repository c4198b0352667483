"""The rejection SSA, forced onto small models whose answers are known."""

import math

import numpy as np
import pytest
from helpers import assert_estimate, assert_mean, draws, model
from pytest import approx

import rxdsl
from rxdsl.analyses import pathwise_fim
from rxdsl.engines import sparse
from rxdsl.runtime import simulator


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    monkeypatch.setattr(sparse, "MANY_CHANNELS", 1)
    monkeypatch.setattr(sparse, "MOST_LAWS", 1)
    monkeypatch.setattr(simulator, "direct_method", None)
    simulator.build.cache_clear()
    yield
    simulator.build.cache_clear()


def test_a_pair_needs_two_molecules():
    counts = draws(model("X = 3", "2 X -> 0 @ k = 0.5"), [1])
    assert set(counts.ravel()) == {1, 3}
    assert_mean(counts, 1.099574)


def test_many_channels_over_many_scales_are_each_poisson():
    births = np.geomspace(1e-2, 30, 150)
    species = "; ".join(f"X{i} = 0" for i in range(150))
    reactions = "; ".join(f"0 <-> X{i} @ kf = {k}, kr = 1" for i, k in enumerate(births))
    counts, means = draws(model(species, reactions), [2], 3000)[:, 0], births * (1 - math.exp(-2))
    assert_mean(counts, means)
    assert_mean(((counts - means) ** 2 / means).mean(axis=1), 1)


def test_bounds_follow_a_total_rate_that_swings_by_decades():
    study = model("A = 200; B = 0; C = 0", "A -> B @ k = 1; B -> C @ k = 1e9")
    assert_mean(draws(study, [1], 1000)[:, 0, ::2], [200 / math.e, 200 - 200 / math.e])


def test_any_law_agrees_with_detailed_balance():
    study = model("X = 0", "0 -> X @ k = 4; X -> 0 @ rate = X^3 / (1 + X)")
    n = np.arange(1, 30)
    weights = np.cumprod([1, *(4 * (1 + n) / n**3)])
    assert_mean(draws(study, [20])[:, 0, 0], weights @ np.arange(30) / weights.sum())


def test_inputs_doses_and_events_act_at_their_times():
    rest = "event refill { when Y == 0; set Y = 3 }; inputs { on = pulse(1, 0.01) }"
    study = model(
        "X = 0; Y = 3; Z = 0", "0 -> X @ rate = 500 * on; Y -> Z @ rate = 2 * (Y > 0)", rest=rest
    )
    counts = draws(study, [0.99, 3])
    assert not counts[:, 0, 0].any()
    assert counts[..., 1].min() == 1
    assert_mean(counts[:, 1, ::2], [5, 6])


@pytest.mark.parametrize(
    ("reaction", "words"),
    [("X -> 0 @ rate = 1", "without its reactants"), ("0 -> X @ rate = 4.5 - X", "is negative")],
)
def test_an_impossible_law_stops_the_run(reaction, words):
    with pytest.raises(rxdsl.SimulationError, match=f"`r`.*{words}"):
        draws(model("X = 3", f"r: {reaction}"), [100], 1)


def test_paths_depend_on_no_worker_output_time_or_observer():
    study = model(
        "A = 50; B = 30; C = 0", "A + B <-> C @ kf = 0.1, kr = 1; C -> A @ rate = C / (3 + C)"
    )
    one = draws(study, [1, 2], 20, workers=1, outputs=["A"])[:, 1, 0]
    other = draws(study, np.linspace(0, 2, 51), 20, workers=2, outputs=["A", "integral(A * C)"])
    assert np.array_equal(one, other[:, -1, 0])


def test_integrals_equal_sums_over_a_fine_grid():
    study = model("A = 9; B = 6; C = 0", "A + B <-> C @ kf = 0.1, kr = 1")
    parts = ["A * B + 2 * C", "A * (A - 1)", "A / (1 + C)"]
    times = np.linspace(0, 2, 200_001)
    found = draws(
        study, times, 1, outputs=[*parts, *(f"integral({x})" for x in parts), "peak(C)", "C"]
    )[0]
    # Each of some 20 jumps is misplaced by under one grid step of 1e-5.
    assert found[-1, 3:6] == approx(np.trapezoid(found[:, :3], times, axis=0), rel=1e-4)
    assert found[-1, 6] == found[:, 7].max()


@pytest.mark.parametrize("most_dense", [1000, 1])
def test_information_and_entropy_rate_match_their_closed_forms(monkeypatch, tmp_path, most_dense):
    monkeypatch.setattr(pathwise_fim, "MOST_DENSE", most_dense)
    rest = """experiment e { run until 100; set Z = 0; run until 200 }; analysis p = simulate(e, engine = ssa, discard = 20)
    analysis fim = pathwise_fim(p); analysis rer = entropy_rate(p, change = 0.1)"""
    reactions = "0 <-> X @ kf = a, kr = 1; 0 <-> Y @ kf = 3, kr = 1; X + Y -> X + Y + Z @ k = b * c"
    results = model("X = 5; Y = 3; Z = 0", reactions, "a = 5; b = 2; c = 1", rest).run(tmp_path)
    assert_estimate(results["fim"], "diagonal", [5, 30, 30])
    assert_estimate(results["rer"], "rer", 30 * (0.1 - math.log(1.1)), parameter="b", change=0.1)
    fim = results["fim"]
    if most_dense == 1:
        cells = dict(
            zip(
                zip(fim["fim_row"].values, fim["fim_column"].values, strict=True),
                fim["fim"].values,
                strict=True,
            )
        )
        assert cells.keys() == {(0, 0), (1, 1), (1, 2), (2, 1), (2, 2)}
        assert cells[2, 1] == approx(fim["diagonal"][1].item())
