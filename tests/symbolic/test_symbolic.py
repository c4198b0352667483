import numpy as np
import pytest
from helpers import formulas, model
from hypothesis import given, settings

from rxdsl.diagnostics import Source
from rxdsl.model.expr import TIME, symbol
from rxdsl.model.functions import PRIMITIVES, spelled_out
from rxdsl.model.numeric import evaluate
from rxdsl.model.printing import formula
from rxdsl.model.scope import Scope
from rxdsl.symbolic import derivatives
from rxdsl.symbolic.bounds import bounds
from rxdsl.syntax.parser import parse_expression

A, B = symbol("a"), symbol("b")


def lower(source):
    return Scope().lower(parse_expression(Source("", source)), {"a": A, "b": B})


@settings(max_examples=200)
@given(formulas("abt", rough=True))
def test_printing_and_parsing_again_changes_nothing(source):
    assert lower(formula(lower(source))) is lower(source)


@settings(max_examples=150)
@given(formulas("ab", rough=True))
def test_gradients_match_finite_differences(source):
    assert_gradient(source, a=0.8123, b=1.3771)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_function_has_its_derivative(name):
    assert_gradient(f"{name}(a * b)", a=1.7 if name == "acosh" else 0.3, b=1.3)


def assert_gradient(source, a, b):
    (expr,) = spelled_out([lower(source)])
    (gradient,) = derivatives.gradients([expr], {A, B})
    at = {A: a, B: b, TIME: 0.9}
    for variable in (A, B):
        (ends,) = evaluate([expr], at | {variable: at[variable] + np.array([-1e-6, 1e-6])})
        low, high = np.broadcast_to(ends, 2)
        exact = evaluate([gradient[variable]], at)[0] if variable in gradient else 0
        # Central differences lose 1e-16 / 1e-6 of the value to rounding.
        assert exact == pytest.approx((high - low) / 2e-6, rel=1e-6, abs=1e-8 * (1 + abs(high)))


@pytest.mark.parametrize("source", ["a^b", "hill(a, 2, b)", "sqrt(a * b)", "b / a if a > 0 else 0"])
def test_derivatives_by_a_parameter_are_zero_not_nan_at_an_empty_species(source):
    (gradient,) = derivatives.gradients(spelled_out([lower(source)]), {B})
    assert evaluate([gradient[B]], {A: 0.0, B: 0.5})[0] == 0


def test_each_shape_is_differentiated_once():
    derivatives._differentiate.cache_clear()
    laws = [symbol(f"v{i}") * A / (symbol(f"K{i}") + A) for i in range(300)]
    assert len(derivatives.gradients(laws, {A})) == 300
    assert derivatives._differentiate.cache_info().misses == 1


@settings(max_examples=300)
@given(formulas(["a", "(t + 0.1)", "(4.1 - t)"], rough=True))
def test_bounds_hold_at_every_instant_and_close_in(source):
    (expr,) = spelled_out([lower(source)])
    start, end = symbol("from"), symbol("to")
    rng = np.random.default_rng(0)
    first, length = rng.uniform(0, 2, 40), np.append(rng.uniform(0, 2, 30) ** 4 / 8, [1e-12] * 10)
    low, high = evaluate(bounds([expr], start, end)[0], {A: 0.8, start: first, end: first + length})
    (values,) = evaluate([expr], {A: 0.8, TIME: first + np.linspace(0, 1, 200)[:, None] * length})
    slack = 1e-12 * np.abs(values)
    assert np.all((low <= values + slack) & (values - slack <= high))
    assert np.all(np.broadcast_to((high - low) / (1 + high), 40)[30:] < 1e-6)


def column(study, title):
    return next(block for block in study.describe() if block.title == title).columns[-1].values


def test_conservation_laws_are_the_ones_a_modeller_would_write():
    reactions = (
        "E + S + u <-> C @ kf = 1, kr = 1; C -> E + P @ k = 1; 2 P -> D @ k = 1; 0 -> Z @ k = 1"
    )
    study = model("C, D, E, S, P, Z = 1", reactions, rest="inputs { u = 1 }")
    assert sorted(column(study, "Conservation laws")) == ["C + 2 D + S + P", "C + E"]


def test_blocks_see_through_definitions_and_derived_constants():
    study = model(
        "A, B = 1",
        "A <-> B @ kf = kf, Kd = Kd; A -> 0 @ rate = law; B -> 0 @ k = twice",
        "kf, Kd, V, K, k, unused = 1; twice = 2 * k",
        "define { law = V * A / (K + A) }",
    )
    blocks = column(study, "Blocks of the pathwise Fisher information matrix")
    assert blocks == ["kf, Kd", "V, K", "k", "unused"]


def test_the_law_that_is_used_is_printed():
    study = model("A, B = 1", "A + A -> B @ k = c", "c = 1")
    table = next(block for block in study.describe() if block.title == "Reactions")
    assert [c.values[0] for c in table.columns] == ["2 A -> B", "c * A^2", "c * A * (A - 1)"]
