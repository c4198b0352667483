"""Timing, and our studies as SBML for the peers. Import this first: it limits BLAS to a thread."""

import os
import platform
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import libsbml
import numpy as np

from rxdsl.codegen.native import host
from rxdsl.model.printing import formula

STUDIES = Path(__file__).parent.parent / "studies"


def machine():
    cpu = host()
    return f"{cpu.cpu}, {cpu.register} numbers per vector, Python {platform.python_version()}"


HEAD = "| Work | rxdsl | Peer | Its time | Ratio | Goal | Check |\n" + "|---" * 7 + "|"


def duration(seconds):
    factor, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "µs")
    )
    return f"{float(f'{factor * seconds:.3g}'):,g} {unit}"


def row(work, ours, peer, theirs, goal, check=""):
    """One line of the table of ratios."""
    verdict = "" if goal is None else f"{goal}" if theirs / ours >= goal else f"**{goal}, missed**"
    cells = work, duration(ours), peer, duration(theirs), f"{theirs / ours:,.1f}", verdict, check
    print(f"| {' | '.join(cells)} |", flush=True)


def errors_of(*sides):
    return "Errors " + ", and ".join(f"{np.median(one):.0e} / {one.max():.0e}" for one in sides)


def race(runs, repeats=3, clock=time.process_time):
    """Each run's best time and its last result. They take turns, so that load hits all alike."""
    seconds, results = dict.fromkeys(runs, float("inf")), {}
    for _ in range(repeats):
        for name, run in runs.items():
            start = clock()
            results[name] = run()
            seconds[name] = min(seconds[name], clock() - start)
    return seconds, results


def model_of(study):
    return study._resolved.model


def as_sbml(study, constants=None):
    """For models whose species have plain values. `constants` replaces the parameters."""
    model, document = model_of(study), libsbml.SBMLDocument(3, 2)
    sbml = document.createModel()
    sbml.setId("model")
    cell = sbml.createCompartment()
    cell.setId("cell"), cell.setSize(1), cell.setConstant(True)
    for name, quantity in model.species.items():
        species = sbml.createSpecies()
        species.setId(name), species.setCompartment("cell")
        species.setInitialAmount(quantity.value.value), species.setHasOnlySubstanceUnits(True)
        species.setConstant(False), species.setBoundaryCondition(False)
    inputs = {name: quantity.value.value for name, quantity in model.inputs.items()}
    for name, value in ((constants or study.parameters) | inputs).items():
        parameter = sbml.createParameter()
        parameter.setId(name), parameter.setValue(value), parameter.setConstant(True)
    for index, channel in enumerate(model.reactions):
        reaction = sbml.createReaction()
        reaction.setId(f"reaction{index}"), reaction.setReversible(False)
        sides = [
            (channel.reactants, reaction.createReactant),
            (channel.products, reaction.createProduct),
        ]
        for side, create in sides:
            for name in side.keys() & model.species.keys():
                term = create()
                (
                    term.setSpecies(name),
                    term.setStoichiometry(side[name].value),
                    term.setConstant(True),
                )
        reaction.createKineticLaw().setMath(libsbml.parseL3Formula(formula(channel.flux)))
    return libsbml.writeSBMLToString(document)
