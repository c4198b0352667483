import ctypes

import numpy as np
import pytest
from helpers import aligned, formulas
from hypothesis import given

from rxdsl.codegen import native, vector
from rxdsl.codegen.program import Block, Kernel, Layout
from rxdsl.diagnostics import Source
from rxdsl.engines import random
from rxdsl.engines.rows import RANDOM
from rxdsl.model.expr import TIME, apply, symbol
from rxdsl.model.functions import PRIMITIVES, spelled_out
from rxdsl.model.numeric import evaluate
from rxdsl.model.scope import Scope
from rxdsl.syntax.parser import parse_expression

A, B, OUT = symbol("a"), symbol("b"), symbol("out")
EDGES = [
    0,
    -0.0,
    1,
    -1,
    2,
    3,
    -3,
    0.5,
    5e-324,
    1e-310,
    1e308,
    709,
    -745,
    800,
    np.inf,
    -np.inf,
    np.nan,
]


def run(blocks, values, width=4):
    """Each row after the blocks have run on arrays of any length."""
    layout = Layout(values)
    code = native.compile_kernel(Kernel(tuple(blocks)), layout, width)
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * 3)(code.address)
    count, rows = len(next(iter(values.values()))), layout.size
    table = np.zeros((rows, -(-count // width) * width))
    table[: len(values), :count] = list(values.values())
    for first in range(0, count, width):
        block = aligned(rows, width)
        block[:] = table[:, first : first + width].ravel()
        call(block.ctypes.data, rows, 2**width - 1, 1)
        table[:, first : first + width] = block.reshape(rows, width)
    return dict(zip(layout.rows, table[:, :count], strict=True))


@pytest.mark.parametrize("op", [*PRIMITIVES, "pow", "min", "max"])
def test_vector_functions_equal_numpy(op):
    rng = np.random.default_rng(1)
    a, b = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    a = np.concatenate([a, rng.normal(0, 3, 500), 10 ** rng.uniform(-20, 20, 500)])
    values = {A: a, B: np.concatenate([b, rng.uniform(-4, 4, 1000)])}
    if op == "pow":  # C's rules for infinities and minus zero are not kept
        usual = np.isfinite(a) & np.isfinite(values[B]) & ~(np.signbit(a) & (a == 0))
        values = {key: column[usual] for key, column in values.items()}
    expr = apply(op, A) if op in PRIMITIVES else apply(op, A, B)
    # exp(n ln x) magnifies the rounding of ln x by up to 745.
    tolerance = 3e-13 if op == "pow" else 1e-15
    found = run([Block({OUT: expr})], values)[OUT]
    np.testing.assert_allclose(found, evaluate([expr], values)[0], rtol=tolerance, atol=1e-323)


def test_whole_powers_of_whole_numbers_are_exact():
    a, b = (grid.ravel() for grid in np.meshgrid(np.arange(-12.0, 13), np.arange(1.0, 12)))
    assert np.array_equal(run([Block({OUT: A**B})], {A: a, B: b})[OUT], a**b)


@given(formulas("abt", rough=True))
def test_the_vector_back_end_equals_numpy_at_every_width(source):
    written = Scope().lower(parse_expression(Source("", source)), {"a": A, "b": B})
    (expr,) = spelled_out([written])
    values = dict(zip((A, B, TIME), np.random.default_rng(2).uniform(0.1, 3, (3, 16)), strict=True))
    narrow, wide = (run([Block({OUT: expr})], values, width)[OUT] for width in (2, 8))
    assert np.array_equal(narrow, wide)
    np.testing.assert_allclose(wide, evaluate([expr], values)[0], rtol=1e-10)


def test_a_block_cut_into_pieces_still_reads_only_old_values(monkeypatch):
    monkeypatch.setattr(vector, "PIECE", 5)
    rng, rows = np.random.default_rng(3), [symbol(f"r{i}") for i in range(12)]
    pool = list(rows)
    for _ in range(80):
        a, b = rng.choice(len(pool), 2)
        pool.append(apply(rng.choice(["add", "sub", "max"]), pool[a], pool[b]))
    stores = dict(zip(rows, [rows[1], rows[0], *pool[-10:]], strict=True))
    values = dict(zip(rows, rng.normal(size=(12, 4)), strict=True))
    found = run([Block(stores)], values)
    assert np.array_equal([found[row] for row in rows], evaluate(stores.values(), values))


def test_the_generator_is_numpys_sfc64():
    generators = [np.random.SFC64(seed) for seed in range(400)]
    states = np.array([generator.state["state"]["state"] for generator in generators])
    rows = dict(zip(RANDOM, states.T.view(np.float64), strict=True))
    for _ in range(3):
        rows = run(random.draws(jitter=False), rows)
        bits = np.array([generator.random_raw() for generator in generators], np.uint64)
        assert np.array_equal(rows[random.ONE_TO_TWO], 1 + (bits >> 12) / 2**52)
        exact = np.log((((bits << 32 | bits >> 32) >> 12) + 0.5) / 2**52)
        np.testing.assert_allclose(rows[random.LOG_UNIFORM], exact, rtol=2e-13)


def test_a_damaged_cache_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("RXDSL_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        native._load.cache_clear()
        assert run([Block({OUT: A + 17})], {A: [1.0]})[OUT] == 18
        (entry,) = (tmp_path / "kernels").iterdir()
        entry.write_bytes(entry.read_bytes()[:100])
