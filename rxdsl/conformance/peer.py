"""Bare SBML models, such as those of BioModels, against libRoadRunner at tight tolerances."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rxdsl.conformance.compare import NoAnswer, first_gap
from rxdsl.diagnostics import mistake
from rxdsl.results.blocks import Array
from rxdsl.study import load

TIMES = np.linspace(0, 100, 51)
RELATIVE, OF_OWN_PEAK, OF_LARGEST = 1e-3, 1e-4, 1e-12  # the three parts of the gap allowed


def require_peer() -> None:
    if not find_spec("roadrunner"):
        message = "models without expected results are compared with libRoadRunner"
        raise mistake("missing-package", message, hint="run `pip install libroadrunner`")


def judge(model: Path) -> str | None:
    study = load(model)
    names, expected = reference(model)
    found = study.simulate(TIMES, outputs=names, workers=1).values
    return first_gap(found, expected, allowed(expected), TIMES, names)


def allowed(expected: Array) -> Array:
    size = np.where(np.isfinite(expected), np.abs(expected), 0)
    return RELATIVE * size + OF_OWN_PEAK * size.max(axis=0) + OF_LARGEST * size.max(initial=0)


def reference(model: Path) -> tuple[list[str], Array]:
    """Every species, and everything else that has a rule, each as the model's formulas mean it."""
    import libsbml
    import roadrunner

    roadrunner.Logger.disableLogging()
    document = libsbml.readSBML(str(model))
    sbml = document.getModel()
    selected = {rule.getVariable(): rule.getVariable() for rule in sbml.getListOfRules()}
    for species in sbml.getListOfSpecies():
        name = species.getId()
        selected[name] = name if species.getHasOnlySubstanceUnits() else f"[{name}]"
    failure: Any = None
    for rtol, atol in ((1e-11, 1e-20), (1e-10, 1e-14), (1e-8, 1e-12)):
        try:
            solver = roadrunner.RoadRunner(str(model))
            solver.integrator.relative_tolerance, solver.integrator.absolute_tolerance = rtol, atol
            solver.integrator.maximum_num_steps = 10**6
            solver.timeCourseSelections = ["time", *selected.values()]
            return list(selected), np.array(solver.simulate(times=TIMES))[:, 1:]
        except RuntimeError as error:
            failure = error
    raise NoAnswer(f"libRoadRunner fails: {str(failure)[:100]}")
