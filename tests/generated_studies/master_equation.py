"""Solves the chemical master equation of a stochastic study on a truncated state space."""

import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp

from .description import ReferenceSolverError
from .formulas import evaluate_assignments, evaluate_formula

MAX_LOST_PROBABILITY = 1e-6


class MasterEquation:
    """`probabilities` has an entry for each column of `counts`; what leaves them is lost."""

    def __init__(self, description, method):
        self.description = description
        self.method = method
        self.parameters = dict(description.parameters)
        self.species = list(description.species)
        self.shape = [description.max_counts[name] + 1 for name in self.species]
        self.counts = np.indices(self.shape).reshape(len(self.shape), -1).astype(float)
        self.count_events = [e for e in description.events if not e.condition.startswith("t ")]
        self.time = description.start_time
        self.probabilities = np.zeros(self.counts.shape[1])
        self.probabilities[0] = 1
        self.assign(description.species)
        self.jump_matrices = [self.make_jump_matrix(reaction) for reaction in description.reactions]

    def get_values(self, counts, time=None):
        return {**self.parameters, "t": time, **dict(zip(self.species, counts, strict=True))}

    def apply_assignments(self, assignments, counts):
        values = self.get_values(counts)
        values |= evaluate_assignments(assignments, values)
        return np.array([np.broadcast_to(values[name], counts.shape[1]) for name in self.species])

    def make_transition_matrix(self, targets):
        """Return the matrix that moves each state to its column of `targets`, then applies events."""
        for event in self.count_events:
            is_triggered = evaluate_formula(event.condition, self.get_values(targets))
            targets = np.where(
                is_triggered, self.apply_assignments(event.assignments, targets), targets
            )
        is_inside = ((targets >= 0) & (targets < np.c_[self.shape])).all(axis=0)
        rows = np.ravel_multi_index(targets[:, is_inside].astype(int), self.shape)
        entries = (np.ones(len(rows)), (rows, np.flatnonzero(is_inside)))
        return sparse.csr_array(entries, shape=(len(is_inside), len(is_inside)))

    def make_jump_matrix(self, reaction):
        change = [
            [reaction.products.count(name) - reaction.reactants.count(name)]
            for name in self.species
        ]
        return self.make_transition_matrix(self.counts + change) - sparse.eye_array(
            self.counts.shape[1]
        )

    def assign(self, assignments):
        if assignments.keys() <= self.parameters.keys():
            self.parameters |= evaluate_assignments(assignments, self.parameters)
        else:
            targets = self.apply_assignments(assignments, self.counts)
            self.probabilities = self.make_transition_matrix(targets) @ self.probabilities

    def compute_propensities(self, time):
        values = self.get_values(self.counts, time)
        for reaction in self.description.reactions:
            propensity = evaluate_formula(reaction.formula, values) * np.ones(self.counts.shape[1])
            if reaction.mass_action:
                for index, name in enumerate(reaction.reactants):
                    propensity *= np.maximum(
                        values[name] - reaction.reactants[:index].count(name), 0
                    )
            yield propensity

    def run_until(self, end_time):
        if end_time == self.time:
            return
        last_time = np.nextafter(end_time, -np.inf)

        def get_terms(time):
            return zip(
                self.jump_matrices, self.compute_propensities(min(time, last_time)), strict=True
            )

        solution = solve_ivp(
            lambda time, p: sum(matrix @ (rates * p) for matrix, rates in get_terms(time)),
            (self.time, end_time),
            self.probabilities,
            self.method,
            t_eval=[end_time],
            jac=lambda time, p: sum(matrix * rates for matrix, rates in get_terms(time)).tocsc(),
            rtol=1e-5,
            atol=1e-9,
        )
        if not solution.success:
            raise ReferenceSolverError(solution.message)
        self.time = end_time
        self.probabilities = solution.y[:, -1]

    def compute_moments(self, readout):
        """Return the mean, the variance, and the largest deviation that has non-negligible probability."""
        lost_probability = 1 - self.probabilities.sum()
        if lost_probability > MAX_LOST_PROBABILITY:
            raise ReferenceSolverError(f"truncation loses a probability of {lost_probability:.1e}")
        values = evaluate_formula(readout.formula, self.get_values(self.counts))
        mean = self.probabilities @ values
        deviations = np.abs(values - mean)
        variance = max(self.probabilities @ deviations**2, 0)
        return mean, variance, deviations[self.probabilities > 1e-8].max()


@np.errstate(divide="ignore")
def solve_master_equation(description, method):
    """Return the results of `compute_moments`, with shape (3, readout_count, row_count)."""
    equation = MasterEquation(description, method)
    timed = [(change.time, change.assignments) for change in description.changes]
    for event in description.events:
        if event not in equation.count_events:
            timed.append(
                (f"{event.condition.removeprefix('t >= ')} + {event.delay}", event.assignments)
            )
    timed += [(time, {}) for time in description.switch_times]
    changes = [
        (evaluate_formula(time, description.parameters), assignments) for time, assignments in timed
    ]

    rows = []
    for stop_time in sorted({*description.observation_times, *(time for time, _ in changes)}):
        equation.run_until(stop_time)
        if stop_time in description.observation_times:
            rows.append(
                [equation.compute_moments(readout) for readout in description.readouts.values()]
            )
        for time, assignments in changes:
            if time == stop_time:
                equation.assign(assignments)
    return np.array(rows).T
