import numpy as np
from helpers import formulas, ode
from hypothesis import given, settings

from rxdsl.model.numeric import evaluate
from rxdsl.runtime.formulas import _plan

COSTLY = "exp(-a * x) + exp(-b * x) + ln(1 + a * x) + (x if a < b else 1) * ln(1 + b * x)"


@settings(max_examples=20)
@given(formulas(["a", "b", "x"]))
def test_a_compiled_formula_equals_numpy_and_has_the_same_bits_in_any_batch(formula):
    rest = f"experiment e {{ scan x = linspace(0.5, 3, points = 301); observe y = {COSTLY} + {formula} }}"
    study, (a, b) = (
        ode("X = 1", "", "a, b = 1", rest),
        np.random.default_rng(0).uniform(0.5, 2, (2, 75)),
    )
    course = study._plan.outcomes.courses["e"]
    reading, frame, model = course.readings["y"], course.experiment.frame, course.model
    assert _plan(reading, frame)
    found = study.evaluate("e.y", {"a": a, "b": b}, workers=2).values
    given = {model.handle("a"): a[:, None], model.handle("b"): b[:, None], **frame.values}
    np.testing.assert_allclose(found, evaluate([reading], given)[0], rtol=1e-12)
    assert np.array_equal(found[41], study.evaluate("e.y", {"a": a[41], "b": b[41]}))
