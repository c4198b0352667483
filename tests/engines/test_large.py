"""The paths for large models, forced onto small ones whose answers are known."""

import ctypes

import numpy as np
import pytest
from helpers import aligned, model
from pytest import approx
from scipy.integrate import solve_ivp

from rxdsl.codegen import elimination, native
from rxdsl.codegen.program import Block, Kernel, Layout
from rxdsl.engines import bdf, methods, newton, rosenbrock
from rxdsl.engines.ordering import markowitz
from rxdsl.engines.tabled import tabled
from rxdsl.model.expr import symbol
from rxdsl.runtime import deterministic, simulator
from rxdsl.runtime.simulator import build

CLOSE = 1e-5  # a hundred times the default tolerance of one step
TIMES = [0.001, 0.1, 1, 5, 30]
FORCED = {
    "tables": [(rosenbrock, "ON_PAPER", 0)],
    "bdf": [(methods, "MANY_SPECIES", 0)],
    "bdf with tables": [(methods, "MANY_SPECIES", 0), (newton, "ON_PAPER", 0)],
    "bdf with incomplete factors": [(methods, "MANY_SPECIES", 0), (newton, "MOST_OPERATIONS", -1)],
    "rolled": [(simulator, "LONGEST_STEP", 0), (simulator, "LONGEST_READOUT", 0)],
    "pivoting": [
        (methods, "rosenbrock", lambda *a, pivoting: rosenbrock.rosenbrock(*a, pivoting=True)),
        (elimination, "PIVOT_RATIO", 1.0),
    ],
}


@pytest.fixture(autouse=True)
def _no_stale_kernels():
    build.cache_clear()
    yield
    build.cache_clear()


@pytest.fixture(params=FORCED)
def forced(request, monkeypatch):
    for change in FORCED[request.param]:
        monkeypatch.setattr(*change)
    # A retry gets the same method, so that no other can stand in for one that fails.
    monkeypatch.setattr(deterministic, "ode_method", lambda *a: methods.ode_method(*a[:-1], False))


def study(*parts, **named):
    return model(*parts, settings="", **named)


def network(size, seed=0):
    """A stiff, random network of bindings, and its solution by SciPy at TIMES."""
    rng = np.random.default_rng(seed)
    start, rates = rng.uniform(0.1, 2, size), 10 ** rng.uniform(-2, 3, (size, 2))
    trios = np.array([rng.choice(size, 3, replace=False) for _ in range(size)])
    reactions = [
        f"S{a} + S{b} <-> S{c} @ kf = speed * {kf}, kr = {kr}"
        for (a, b, c), (kf, kr) in zip(trios, rates, strict=True)
    ]
    species = "; ".join(f"S{i} = {amount}" for i, amount in enumerate(start))

    def slopes(_, x):
        a, b, c = x[trios.T]
        flux = rates[:, 0] * a * b - rates[:, 1] * c
        return np.bincount(trios.ravel(), np.outer(flux, [-1, -1, 1]).ravel(), size)

    exact = solve_ivp(slopes, (0, TIMES[-1]), start, "LSODA", TIMES, rtol=1e-11, atol=1e-14)
    return study(species, "; ".join(reactions), "speed = 1"), exact.y.T


def test_a_stiff_network_agrees_with_scipy(forced):
    stiff, exact = network(12)
    assert stiff.simulate(TIMES).values == approx(exact, rel=CLOSE)


def test_bits_depend_on_no_neighbour_worker_or_output_time(forced):
    stiff, _ = network(12)
    speeds = np.geomspace(1e-3, 1e3, 70)  # more samples than lanes, so lanes are refilled
    together = stiff.simulate(TIMES, parameters={"speed": speeds}, workers=2).values
    assert np.isfinite(together).all()
    for sample in (0, 33, 69):
        alone = stiff.simulate(TIMES[2::2], parameters={"speed": speeds[sample]}, workers=1)
        assert np.array_equal(alone.values, together[sample, 2::2])


def test_an_event_refills_at_each_half_life(forced):
    refill = "event refill { when A < 0.5; set A = 1 }"
    decay = study("A = 1", "A -> 0 @ k = k", "k = 1", rest=refill)
    rates, times = np.linspace(0.5, 2, 11), np.array([1.0, 3.0])
    together = decay.simulate(times, parameters={"k": rates}).values[..., 0]
    assert together == approx(np.exp(-(np.outer(rates, times) % np.log(2))), rel=CLOSE)
    alone = decay.simulate(times, parameters={"k": rates[5]}).values[..., 0]
    assert np.array_equal(alone, together[5])


@pytest.mark.parametrize(
    ("rate", "dose"),
    [("100 if 50 <= t and t < 50.01 else 0", 1), ("100 * exp(-((t - 50) / 0.01)^2)", np.pi**0.5)],
)
def test_a_brief_pulse_is_not_missed(forced, rate, dose):
    found = study("X = 1", f"0 -> X @ rate = {rate}").simulate([60])
    assert found.item() == approx(1 + dose, rel=CLOSE)


def test_derivatives_follow_rates_and_the_time_of_a_switch(forced):
    rest = "experiment e { run until 2; observe X }; analysis s = elasticity(e.X)"
    reactions = "0 -> X @ rate = 1 if t < tau else 0; X -> 0 @ k = k"
    result = study("X = 0", reactions, "tau = 1; k = 1", rest).run()["s"]
    # X(2) = (exp(k (tau - 2)) - exp(-2 k)) / k
    exact = {"tau": np.exp(-1), "k": 3 * np.exp(-2) - 2 * np.exp(-1)}
    for name, slope in exact.items():
        assert result["derivative"].sel(parameter=name).item() == approx(slope, rel=CLOSE)


def test_peaks_and_integrals_are_found_between_steps(forced):
    rest = "experiment e { run until 5; observe top = peak(B); observe area = integral(B) }"
    chain = study("A = 1; B = 0", "A -> B @ k = 1; B -> 0 @ k = 1", rest=rest)  # B = t exp(-t)
    assert chain.evaluate("e.top").item() == approx(np.exp(-1), rel=CLOSE)
    assert chain.evaluate("e.area").item() == approx(1 - 6 * np.exp(-5), rel=CLOSE)


def test_a_steady_state_is_reached(forced):
    cycle = study("A = 7; B = 0; C = 0", "A -> B @ k = 1; B -> C @ k = 2; C -> A @ k = 4")
    assert cycle.steady_state().values == approx([4, 2, 1], rel=1e-9)


def test_a_failing_sample_holds_up_no_other(forced):
    growth = study("X = 1", "2 X -> 3 X @ rate = k * X^2", "k = 1")  # X = 1 / (1 - k t)
    found = growth.simulate([1], parameters={"k": [0.5, 2, 0.75]}).values.ravel()
    assert found == approx([2, np.nan, 4], rel=CLOSE, nan_ok=True)


def test_a_large_model_gets_bdf_and_on_failure_rosenbrock_with_pivoting(monkeypatch):
    used = []

    def stalling(*args):
        used.append("bdf")
        return bdf.bdf(*args)

    def rescuing(*args, pivoting):
        used.append(("rosenbrock", pivoting))
        return rosenbrock.rosenbrock(*args, pivoting)

    monkeypatch.setattr(bdf, "SHORTEST", 1.0)
    monkeypatch.setattr(methods, "bdf", stalling)
    monkeypatch.setattr(methods, "rosenbrock", rescuing)
    large, exact = network(methods.MANY_SPECIES)
    assert large.simulate(TIMES).values == approx(exact, rel=CLOSE)
    assert used == ["bdf", ("rosenbrock", True)]


def test_each_lane_swaps_its_own_rows():
    size, lanes, rng = 6, 4, np.random.default_rng(1)
    # Scaled permutations with a little noise: most diagonal entries are useless as pivots.
    numbers = np.array([rng.permutation(np.diag(rng.uniform(1, 2, size))) for _ in range(lanes)])
    numbers += 1e-14 * rng.normal(size=numbers.shape)
    right = rng.normal(size=(lanes, size))

    unknowns = [symbol(f"x {i}") for i in range(size)]
    matrix = {i: {j: symbol(f"a {i.value} {j.value}") for j in unknowns} for i in unknowns}
    spare = {row: symbol(f"spare {row.value}") for row in unknowns}
    system = tabled(matrix, markowitz(matrix), spare, pivoting=True)
    blocks = Block(system.entries), system.factorise, system.solve({x: x for x in unknowns})
    layout = Layout([*unknowns, *(entry for row in matrix.values() for entry in row.values())])
    code = native.compile_kernel(Kernel(blocks), layout, lanes)

    rows = aligned(layout.size, lanes).reshape(-1, lanes)
    rows[: size + size**2] = np.hstack([right, numbers.reshape(lanes, -1)]).T
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * 3)(code.address)
    call(rows.ctypes.data, len(rows), 2**lanes - 1, 1)
    exact = np.linalg.solve(numbers, right[..., None])[..., 0]
    assert rows[:size].transpose() == approx(exact, rel=1e-12)


def test_tables_give_the_bits_of_straight_line_code(monkeypatch):
    laws = (
        "A + B <-> C @ kf = 2, kr = 1; C -> A @ rate = hill(C, 0.3, 2.5) * exp(-t) if A > B else C"
    )
    parts = "A = 1; B = 2; C = 0", laws
    straight = study(*parts).simulate(TIMES).values
    monkeypatch.setattr(simulator, "LONGEST_STEP", 0)
    monkeypatch.setattr(simulator, "LONGEST_READOUT", 0)
    assert np.array_equal(study(*parts).simulate(TIMES).values, straight)
