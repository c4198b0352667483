import numpy as np
from helpers import STUDIES, outcome
from pytest import approx

import rxdsl
from rxdsl.runtime import door

REACTIONS = "A -> B @ k = k; B + E -> C + E @ k = q; C -> A @ rate = C^2 / (1 + A)"


def test_absent_species_change_nothing_but_the_work():
    rest = "priors { k, q ~ uniform(1, 2) }; analysis s = sobol(e.y, samples = 64)"
    study = outcome(
        "A = 1; B, C, E = 0", REACTIONS, "k = 1; q = 1", "run until 1; observe y = B + C", rest
    )
    assert study.evaluate("e.y").item() == approx(1 - np.exp(-1))
    assert study.run()["s"]["reaches"].values.tolist() == [True, False]
    both = study.evaluate("e.y", {"E": [0, 5]}).values
    assert both[0] == approx(1 - np.exp(-1)) and both[1] < both[0] - 0.01
    assert study.evaluate("e.y", {"E": 5}).item() == approx(both[1])


def test_a_species_that_is_added_later_is_present():
    steps = "run until 1; set E = 1; run until 30; observe y = C"
    assert outcome("A = 1; B, C, E = 0", REACTIONS, "k = 1; q = 1", steps).evaluate("e.y") > 0.1


def test_a_binding_equilibrium_takes_no_steps(monkeypatch):
    answers, real = [], door.run
    monkeypatch.setattr(door, "run", lambda *given: answers.append(real(*given)) or answers[-1])
    rxdsl.load(STUDIES / "camkii.rxn").evaluate("rmse(little_cam)")
    assert answers and not answers[0].steps.any()
