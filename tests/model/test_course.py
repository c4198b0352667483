"""The protocol, read off models in which nothing happens by chance."""

import pytest
from helpers import model


def last(steps, shown):
    study = model(
        "A = 2 * n; B = A + 1",
        "",
        "n = 1; k = 3; derived = 10 * k",
        f"inputs {{ u = 0 }}; experiment e {{ {steps}; observe y = {shown} }};"
        "analysis p = simulate(e, engine = ssa, replicates = 2, points = 2)",
    )
    return study.run()["p"]["y"].values[-1]


@pytest.mark.parametrize(
    ("steps", "shown", "value"),
    [
        ("set n = 5; run until 1", "B", 11),
        ("set A = 7; set n = 5; run until 1", "B", 8),
        ("run until 1; set n = 5; run until 2", "A + n", 7),
        ("set k = 2 * k; set k = k + 1; run until 1", "derived", 70),
        ("set derived = 1; set k = 5; run until 1", "derived", 1),
        ("run until 1; set A = B, B = A; run until 2", "10 * A + B", 32),
        ("run until 1; set A = 9; set B = A; run until 2", "B", 9),
        ("run until 1; set k = A; set A = 0; run until 2", "derived + A", 20),
        ("run until 1; set u = k * A * t; set k = 0, A = 0; run until 2", "u", 12),
        ("set u = t; run until 3; set k = u; run until 5", "k + u", 8),
        ("start at -2; run until t + 5", "t", 3),
        ("observe before = A; run until 1; set A = 6; run until 2", "A / before", 3),
    ],
)
def test_set_and_run(steps, shown, value):
    assert last(steps, shown) == value
