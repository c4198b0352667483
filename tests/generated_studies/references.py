"""Expected results with tolerances, from each reference solver in order of cost."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.integrate import DOP853, LSODA

from .master_equation import solve_master_equation
from .roadrunner_reference import RoadRunnerReference
from .scipy_reference import solve_ode

# 1000 times rxdsl's default `rtol`, which bounds the error of one step and not that of a run.
VALUE_RTOL = 1e-4
DERIVATIVE_RTOL = 3e-4
DIFFERENCE_STEP = 2e-3  # relative to the parameter's scale
# Per mean, so a million comparisons give a false alarm with a probability of at most 1%.
FALSE_ALARM_PROBABILITY = 1e-8
LEAP_BIAS = 0.01  # relative; a third of the default `rtol` of `tau_leap`


class Expectation(NamedTuple):
    values: np.ndarray  # NaN where the reference does not determine the value
    tolerances: np.ndarray


def make_ode_references(compute_expectation, description, study):
    """Return a function by solver name that computes that solver's `Expectation`."""
    expect = partial(compute_expectation, description)
    return {
        "libRoadRunner": lambda: expect(RoadRunnerReference(description, study).solve),
        "LSODA": lambda: expect(partial(solve_ode, description, LSODA)),
        "DOP853": lambda: expect(partial(solve_ode, description, DOP853)),
    }


def make_stochastic_references(description, study):
    return {
        method: partial(compute_expected_means, description, method) for method in ("BDF", "Radau")
    }


def compute_magnitudes(description, values):
    """Return the size to which the error of each value is relative."""
    readouts = description.readouts.values()
    units = np.array([[readout.unit] for readout in readouts])
    is_logarithm = np.array([[readout.functional == "ln"] for readout in readouts])
    return np.where(is_logarithm, 1.0, np.abs(values) + 1e-4 * units)


def compute_expected_values(description, solve):
    values = solve(description.parameters)
    return Expectation(values, VALUE_RTOL * compute_magnitudes(description, values))


def compute_expected_derivatives(description, solve):
    """Return derivatives of shape (readout_count, row_count, parameter_count).

    A derivative is NaN where one-sided differences do not converge, or converge to different limits.
    """
    values = solve(description.parameters)
    magnitudes = compute_magnitudes(description, values)
    derivatives = []
    tolerances = []
    for name in description.differentiated_parameters:
        scale = description.parameter_scales[name]
        step = DIFFERENCE_STEP * scale
        derivative, error = extrapolate_difference(description, solve, values, name, step)
        if not is_at_lower_bound(description, name, step):
            backward, backward_error = extrapolate_difference(
                description, solve, values, name, -step
            )
            error = np.maximum.reduce([error, backward_error, np.abs(derivative - backward)])
        tolerance = DERIVATIVE_RTOL * (np.abs(derivative) + 0.1 * magnitudes / scale)
        derivatives.append(np.where(error < tolerance / 4, derivative, np.nan))
        tolerances.append(tolerance)
    return Expectation(np.stack(derivatives, axis=-1), np.stack(tolerances, axis=-1))


def is_at_lower_bound(description, name, step):
    """Whether subtracting `step` would make a dose or a delay negative, or a lag precede the start."""
    if name.startswith("lag"):
        return 0 < description.parameters[name] - description.start_time < step
    return name.startswith(("dose", "delay")) and description.parameters[name] < step


def extrapolate_difference(description, solve, values, name, step):
    """Return a third-order one-sided difference by Richardson extrapolation, and its error estimate."""
    parameters = description.parameters
    coarse, medium, fine = (
        (solve(parameters | {name: parameters[name] + size}) - values) / size
        for size in (step, step / 2, step / 4)
    )
    second_order = 2 * fine - medium
    third_order = (4 * second_order - (2 * medium - coarse)) / 3
    return third_order, np.abs(third_order - second_order)


def compute_expected_means(description, method):
    """Bound the sampling error with Bernstein's inequality, which also holds for rare outcomes."""
    means, variances, max_deviations = solve_master_equation(description, method)
    level = np.log(2 / FALSE_ALARM_PROBABILITY) / description.replicate_count
    tolerances = np.sqrt(2 * level * variances) + 2 / 3 * level * max_deviations
    relative_bias = LEAP_BIAS if description.engine == "tau_leap" else VALUE_RTOL
    return Expectation(means, tolerances + relative_bias * np.abs(means) + 1e-6)
