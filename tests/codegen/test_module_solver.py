"""`solve` and `simulate_ssa` of a generated module."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_mean, compiled, model, ode
from pytest import approx
from scipy.stats import binom

from rxdsl.codegen import bytecode_interpreter
from rxdsl.codegen.bytecode import Listing
from rxdsl.codegen.instructions import BINARY
from rxdsl.codegen.program import Block, Factorise, Kernel, Layout, Loop, Pattern, Solve
from rxdsl.model.expr import node, number, symbol
from rxdsl.model.functions import PRIMITIVES
from rxdsl.model.numeric import OPERATIONS, evaluate
from rxdsl.runtime import solver_source

ODE_RTOL = 3e-6  # thirty times the tolerance of one step


@pytest.fixture
def load_module(tmp_path):
    def load(study):
        module = compiled(study, tmp_path)
        module.run_kernel = bytecode_interpreter.run_kernel  # the same source, compiled once
        return module, module.default_parameters.py_func()

    return load


def run_blocks(blocks, values):
    layout = Layout(values)
    listing = Listing()
    listing.add_kernel(Kernel(blocks), layout, 1)
    (routine_indices,) = listing.kernels
    routines = [routine.text for routine in listing.routines]
    assembler = bytecode_interpreter.Assembler()
    code = assembler.assemble([routines[index] for index in routine_indices])
    rows = np.concatenate([np.zeros(layout.size), assembler.get_constants()])
    rows[: len(values)] = list(values.values())
    tables = np.array([entry for table in listing.tables for entry in table], np.int32)
    bytecode_interpreter.run_kernel(code, tables, rows, rows.view(np.uint64), 1)
    return {key: rows[index] for key, index in layout.rows.items()}


@pytest.mark.parametrize("x", [-1.5, 0.0, 0.4, 1.0, 2.5, np.nan])
def test_interpreter_equals_numpy_for_every_operation(x):
    a, b = map(symbol, "ab")
    arguments = dict.fromkeys((*PRIMITIVES, "neg"), (a,))
    arguments |= {"fma": (a, b, a), "select": (a > 0, a, b), "not": (a > 0,)}
    arguments |= dict.fromkeys(("and", "or"), (a > 0, a < b))
    stores = {symbol(op): node(op, arguments.get(op, (a, b))) for op in OPERATIONS}
    stores |= {a: b, b: a}  # assignments are simultaneous
    values = {a: np.float64(x), b: np.float64(0.4)}
    actual = run_blocks((Block(stores),), values)
    expected = np.array(evaluate(stores.values(), values), float)
    np.testing.assert_allclose([actual[key] for key in stores], expected, rtol=1e-15)


def test_interpreter_has_every_word_operation():
    names = {op.replace(" ", "_") for op in BINARY if op.startswith("word")}
    assert names <= bytecode_interpreter.Opcode.__members__.keys()


@pytest.mark.parametrize(("sources", "expected"), [("cd", [6, 8, 14]), ("ab", [2, 4, 6])])
def test_loop_assignments_are_simultaneous_even_if_columns_alias(sources, expected):
    target, source, total = map(symbol, ("target", "source", "total"))
    columns = {target: [*map(symbol, "ab")], source: [*map(symbol, sources)]}
    loop = Loop({target: 2 * source, total: total + source + source}, columns, 2)
    actual = run_blocks((loop,), dict(zip(map(symbol, "abcd"), (1, 2, 3, 4), strict=True)))
    assert [actual[row] for row in (*columns[target], total)] == expected


@pytest.mark.parametrize("pivoting", [False, True])
def test_linear_solver_equals_numpy(pivoting):
    matrix = np.random.default_rng(0).normal(size=(4, 4))
    matrix += np.diag(-matrix.diagonal() if pivoting else [5] * 4)
    entries = {index: symbol(f"entry {index}") for index in np.ndindex(4, 4)}
    vector = [symbol(f"unknown {index}") for index in range(4)]
    pattern = Pattern([range(4)] * 4, pivoting)
    right_side = Block({row: number(index) for index, row in enumerate(vector)})
    blocks = (Factorise(pattern, vector, entries), right_side, Solve(pattern, vector))
    actual = run_blocks(blocks, {row: matrix[index] for index, row in entries.items()})
    assert [actual[row] for row in vector] == approx(np.linalg.solve(matrix, range(4)), rel=1e-10)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("1e6 * pulse(5, 1e-6) + step(19)", 2),
        ("floor(t) + (mod(t, 2) < 0.001)", 190.01),
        ("exp(-((t - 7) / 1e-3)^2)", 1e-3 * np.sqrt(np.pi)),
        ("1 if A < 3 else 0.1", 4.7),
    ],
)
def test_solve_resolves_discontinuous_and_narrow_inflows(load_module, rate, expected):
    module, p = load_module(ode("A = 0", f"0 -> A @ rate = {rate}"))
    assert module.solve([20], p).item() == approx(expected, rel=ODE_RTOL)


def test_solve_retries_with_the_program_for_a_sliding_mode(load_module):
    reactions = "0 -> A @ rate = 0.5 + 2 * step(5); A -> 0 @ rate = 1 if A > 0 else 0"
    module, p = load_module(ode("A = 1", reactions))
    assert module.solve([1, 4, 7], p)[:, 0] == approx([0.5, 0, 3], abs=ODE_RTOL)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_solve_of_a_stiff_model_at_any_scale(load_module, scale):
    reactions = "A <-> B @ kf = 1e9, kr = 1e9; B -> C @ k = k"
    module, _ = load_module(ode("A = start; B, C = 0", reactions, "k = 1; start = 1"))
    times = np.array([3, 0.5, 3, 1])
    remaining = np.exp(-2 * times)
    expected = scale * np.column_stack([remaining / 2, remaining / 2, 1 - remaining])
    np.testing.assert_allclose(module.solve(times, [4, scale]), expected, rtol=ODE_RTOL)


def test_solve_of_a_model_that_is_large_enough_for_bdf(load_module, monkeypatch):
    monkeypatch.setattr(solver_source, "MAX_FALLBACK_CHARACTERS", 0)
    size = 60
    species = "X0 = 1; " + "; ".join(f"X{i} = 0" for i in range(1, size + 1))
    reactions = "; ".join(f"X{i} -> X{i + 1} @ k = {size - i}" for i in range(size))
    module, p = load_module(ode(species, reactions))
    expected = binom.pmf(range(size + 1), size, 1 - np.exp(-1))
    assert module.solve([1], p)[0] == approx(expected, abs=ODE_RTOL * expected.max())


EVENTS = """
event start { when t >= 0; set Y = 1; initial_value = false }
event skipped { when t >= 0; set Y = 100; initial_value = true }
event add { when t > 1; set Y = Y + 3; priority = 2; use_values_from_trigger_time = false }
event double { when t > 1; set Y = 2 * Y; priority = 1; use_values_from_trigger_time = false }
event cancelled { when t > 2 and t < 2.5; set Y = 0; delay = 1; persistent = false }
event kept { when t > 2 and t < 2.5; set Y = Y + 1, k = 2 * k; delay = 1 }
"""


def test_events_follow_their_options_in_both_engines(load_module):
    module, p = load_module(model("X = 1000; Y = 0", "X -> 0 @ k = k", "k = 0.1", EVENTS))
    times = [0.5, 1.5, 2.9, 4]
    decay = np.exp([-0.05, -0.15, -0.29, -0.5])
    expected = np.column_stack([1000 * decay, [1, 8, 8, 9], [0.1, 0.1, 0.1, 0.2]])
    assert module.SPECIES == ("X", "Y", "k")
    assert module.solve(times, p) == approx(expected, rel=ODE_RTOL)
    assert_mean(np.array([module.simulate_ssa(times, p, seed) for seed in range(64)]), expected)


def test_simulate_ssa_is_exact_for_time_dependent_rates(load_module):
    reactions = "0 -> A @ rate = 1e4 * pulse(1, 1e-3); 0 -> B @ rate = 3 * t^2"
    module, p = load_module(model("A, B = 0", reactions))
    counts = np.array([module.simulate_ssa([2], p, seed)[0] for seed in range(400)])
    assert_mean(counts, [10, 8])
    assert_mean((counts - [10, 8]) ** 2, [10, 8])  # Poisson


def test_results_equal_those_of_the_study(load_module):
    study = model(
        "A = 20; B = 0",
        "2 A <-> B @ kf = 0.1, kr = 1; 0 -> A @ rate = u * (2 + sin(t))",
        rest="inputs { u = 3 }; event reset { when B > 12; set B = 0; delay = 0.1 }",
        settings="amounts = nM; volume = 1e-14",
    )
    module, p = load_module(study)
    times = np.linspace(0, 5, 11)
    expected = study.simulate(times, parameters={"u": 6}).values
    assert module.solve(times, 2 * p) == approx(expected, rel=ODE_RTOL)
    expected = study.simulate(times, engine="ssa", seed=7).values[0]
    assert module.simulate_ssa(times, p, 7) == approx(expected, rel=1e-14)


def test_failures_and_invalid_arguments_raise(load_module):
    module, p = load_module(ode("A = 1", "0 -> A @ rate = k * A^2", "k = 1"))
    with pytest.raises(RuntimeError, match="blows up at t = 1"):
        module.solve([2], p)
    with pytest.raises(ValueError, match="what the amounts count"):
        module.simulate_ssa([1], p, 0)
    with pytest.raises(ValueError, match="p must have 1 values"):
        module.solve([1], [1, 2])
    for times in ([], [-1], [np.nan], [[1]]):
        with pytest.raises(ValueError, match="times must be"):
            module.solve(times, p)


def test_solver_runs_without_rxdsl_from_a_path(tmp_path):
    model("A = 0", "0 -> A @ rate = 100 * pulse(5, 1)").compile(tmp_path / "pulse.py")
    script = """
import runpy, sys
sys.modules["rxdsl"] = None
module = runpy.run_path("pulse.py")
print(module["solve"]([20], []).item(), module["simulate_ssa"]([20], [], 1).item())
"""
    output = subprocess.check_output([sys.executable, "-Werror", "-c", script], cwd=tmp_path)
    deterministic, stochastic = map(float, output.split())
    assert deterministic == approx(100, rel=ODE_RTOL)
    assert stochastic == approx(100, abs=45)  # 4.5 standard deviations


def test_solvers_take_the_limit_of_a_singular_rate(load_module):
    module, p = load_module(model("S, P = 0", "0 -> S @ k = 1; 0 -> P @ rate = 1 + S * ln(S)"))
    assert module.solve([2], p)[0] == approx([2, 1 + 2 * np.log(2)], rel=ODE_RTOL)
    assert module.simulate_ssa([1e-9], p, 0).tolist() == [[0, 0]]
