"""Runs one generated study in rxdsl, and compares it with the references."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np

import rxdsl

from .description import ReferenceSolverError, format_study
from .deterministic import generate_derivative_study, generate_value_study
from .references import (
    compute_expected_derivatives,
    compute_expected_values,
    make_ode_references,
    make_stochastic_references,
)
from .stochastic import generate_stochastic_study


class Status(StrEnum):
    AGREED = "agreed"
    REFUSED = "refused"  # every generated study is valid, so this is a fault too
    UNJUDGED = "unjudged"
    WRONG = "wrong"


class Verdict(NamedTuple):
    status: Status
    details: str = ""


class Check(NamedTuple):
    generate_study: Callable
    compute_actual: Callable
    make_references: Callable


def compute_values(description, study):
    return np.array(
        [study.evaluate(f"e.{name}", workers=1).values for name in description.readouts]
    )


def compute_derivatives(description, study):
    results = study.run(workers=1)
    selection = {"parameter": description.differentiated_parameters}
    return np.array(
        [results[f"d_{name}"]["derivative"].sel(selection).values for name in description.readouts]
    )


CHECKS = {
    "values": Check(
        generate_value_study, compute_values, partial(make_ode_references, compute_expected_values)
    ),
    "derivatives": Check(
        generate_derivative_study,
        compute_derivatives,
        partial(make_ode_references, compute_expected_derivatives),
    ),
    "stochastic": Check(generate_stochastic_study, compute_values, make_stochastic_references),
}


def run_check(kind, seed, notify_references=lambda: None):
    """Check one study. `notify_references` is called between rxdsl's run and the references'."""
    check = CHECKS[kind]
    description = check.generate_study(seed)
    notes = []
    try:
        study = rxdsl.parse(format_study(description))
        actual = check.compute_actual(description, study)
    except rxdsl.SimulationError as error:
        actual = np.nan
        notes.append(f"rxdsl failed: {error}")
    except rxdsl.StudyError as error:
        return Verdict(Status.REFUSED, str(error))
    notify_references()
    status = compare_results(description, actual, check.make_references(description, study), notes)
    return Verdict(status, "\n".join(notes))


@np.errstate(invalid="ignore")
def compare_results(description, actual, references, notes):
    """Consult the references in order until one agrees with `actual`, or two agree against it.

    A reference that agrees after one that does not leaves the study unjudged: either that
    reference or the SBML export is at fault. Each failure and mismatch is appended to `notes`.
    """
    dissenting_values = []
    for name, compute_expectation in references.items():
        try:
            expected, tolerances = compute_expectation()
        except ReferenceSolverError as error:
            notes.append(f"{name} failed: {error}")
            continue
        is_judged = np.isfinite(expected)
        if not is_judged.any():
            notes.append(f"{name} determines no value")
            continue
        is_mismatch = is_judged & ~(np.abs(actual - expected) <= tolerances)
        if not is_mismatch.any():
            return Status.UNJUDGED if dissenting_values else Status.AGREED
        notes += format_mismatches(description, name, actual, expected, is_mismatch)
        for other in dissenting_values:
            if (is_mismatch & (np.abs(other - expected) <= tolerances / 2)).any():
                return Status.WRONG
        dissenting_values.append(np.where(is_mismatch, expected, np.nan))
    return Status.UNJUDGED


def format_mismatches(description, reference_name, actual, expected, is_mismatch):
    actual = np.broadcast_to(actual, expected.shape)
    axes = [
        list(description.readouts),
        [f"at {time}" for time in description.observation_times],
        [f"by {name}" for name in description.differentiated_parameters],
    ]
    lines = []
    for index in map(tuple, np.argwhere(is_mismatch)[:4]):
        label = " ".join(axis[position] for axis, position in zip(axes, index, strict=False))
        lines.append(f"{label}: rxdsl {actual[index]:.9g}, {reference_name} {expected[index]:.9g}")
    return lines
