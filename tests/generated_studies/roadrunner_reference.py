"""Solves a study with libRoadRunner, from rxdsl's SBML export plus the protocol as SBML events."""

import re
import tempfile
from pathlib import Path

import libsbml
import numpy as np
import roadrunner

from .description import ReferenceSolverError
from .scipy_reference import SETTLE_DURATION

TIME_SYMBOL = re.compile(r"<csymbol[^>]*symbols/time[^>]*>[^<]*</csymbol>")
OBSERVATION_PRIORITY = 2000
CHANGE_PRIORITY = -1000  # events that fire at the start precede a dose there


class RoadRunnerReference:
    def __init__(self, description, study):
        if any(readout.functional == "peak" for readout in description.readouts.values()):
            raise ReferenceSolverError("`peak` has no SBML form")
        self.description = description
        self.settle_duration = SETTLE_DURATION if description.settles else 0.0
        self.time_offset = description.start_time - self.settle_duration
        roadrunner.Logger.disableLogging()
        try:
            self.runner = roadrunner.RoadRunner(self.make_sbml(study))
        except RuntimeError as error:
            raise ReferenceSolverError(str(error)) from error
        self.runner.integrator.relative_tolerance = 1e-12
        atol = min(map(description.get_reference_atol, description.species))
        # libRoadRunner multiplies this by each nonzero initial amount.
        self.runner.integrator.absolute_tolerance = atol / max(description.unit, 1)
        self.runner.integrator.maximum_num_steps = 100_000

    def make_sbml(self, study):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "model.xml"
            study.convert(path)
            exported = path.read_text(encoding="utf-8")
        # The study's clock holds at `start_time` while libRoadRunner's runs through the settling.
        clock = (
            rf"<apply><max/><cn>{self.description.start_time}</cn>"
            rf"<apply><plus/>\g<0><cn>{self.time_offset}</cn></apply></apply>"
        )
        document = libsbml.readSBMLFromString(TIME_SYMBOL.sub(clock, exported))
        self.add_protocol(document.getModel())
        return libsbml.writeSBMLToString(document)

    def add_protocol(self, model):
        description = self.description
        for index, change in enumerate(description.changes):
            self.add_event(model, change.time, change.assignments, CHANGE_PRIORITY - index)
        for time in description.switch_times:  # restarts the integrator at each discontinuity
            self.add_event(model, time, {}, CHANGE_PRIORITY + 1)

        for name, readout in description.readouts.items():
            formula = readout.formula
            if readout.functional == "integral":
                formula = add_variable(model, f"{name}_integral")
                rule = model.createRateRule()
                rule.setVariable(formula)
                start, end = readout.window or (description.start_time, "INF")
                clock = f"time + ({self.time_offset})"
                integrand = (
                    f"piecewise({readout.formula}, {clock} >= {start} && {clock} <= {end}, 0)"
                )
                rule.setMath(libsbml.parseL3Formula(integrand))
            elif readout.functional == "ln":
                formula = f"ln({formula})"
            for row, time in enumerate(description.observation_times):
                assignments = {add_variable(model, f"{name}_{row}"): formula}
                self.add_event(model, time, assignments, OBSERVATION_PRIORITY)

    def add_event(self, model, time, assignments, priority):
        event = model.createEvent()
        event.setUseValuesFromTriggerTime(False)
        trigger = event.createTrigger()
        trigger.setPersistent(True)
        trigger.setInitialValue(False)
        trigger.setMath(libsbml.parseL3Formula(f"time >= ({time}) - ({self.time_offset})"))
        event.createPriority().setMath(libsbml.parseL3Formula(str(priority)))
        for target, formula in assignments.items():
            model.getElementBySId(target).setConstant(False)
            assignment = event.createEventAssignment()
            assignment.setVariable(target)
            assignment.setMath(libsbml.parseL3Formula(formula))

    def solve(self, parameters):
        """Return the readouts, with shape (readout_count, row_count)."""
        description = self.description
        runner = self.runner
        for name, value in parameters.items():
            runner.model[f"init({name})"] = value
        runner.resetAll()
        try:
            runner.simulate(0, description.observation_times[-1] - self.time_offset + 0.01, 2)
        except RuntimeError as error:
            raise ReferenceSolverError(str(error)[:80]) from error
        rows = range(len(description.observation_times))
        return np.array(
            [[runner[f"{name}_{row}"] for row in rows] for name in description.readouts]
        )


def add_variable(model, name):
    parameter = model.createParameter()
    parameter.setId(name)
    parameter.setValue(0)
    parameter.setConstant(False)
    return name
