from multiprocessing import active_children

import numpy as np

from rxdsl.report import studio
from rxdsl.report.figures import draw
from rxdsl.results.blocks import Column, Ranking


def test_a_second_process_draws_the_same_and_its_death_costs_nothing(monkeypatch):
    first, second = (Ranking("r", ["a", "b"], [Column("c", np.array([1, x]))], "x") for x in (2, 3))
    expected, others = [studio.drawing(first), studio.drawing(second)], set(active_children())
    with studio.drawing_aside():
        with monkeypatch.context() as patch:
            patch.setattr(draw, "draw", None)
            assert studio.drawing(first) == expected[0]
        (process,) = set(active_children()) - others
        process.kill()
        assert studio.drawing(second) == expected[1]
