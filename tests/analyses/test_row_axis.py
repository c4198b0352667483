import numpy as np

from rxdsl.analyses.common.ensembles import RowAxis
from rxdsl.model.frame import Frame


def test_conditions_that_change_together_give_one_curve_with_every_row():
    along = np.linspace(0, 1, 17)
    axis = RowAxis.of(Frame(17, {}, {"dorsal": 1 - along, "twist": along**2}))
    assert [rows.tolist() for _, rows in axis.shown()] == [list(range(17))]


def test_a_grid_gives_a_curve_for_each_level():
    dose, time = np.repeat([1.0, 2.0], 9), np.tile(np.arange(9.0), 2)
    axis = RowAxis.of(Frame(18, {}, {"dose": dose, "time": time}))
    assert (axis.name, [len(rows) for _, rows in axis.shown()]) == ("time", [9, 9])
