"""Solves a deterministic study with SciPy, from its description alone."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from .description import Event, ReferenceSolverError
from .formulas import evaluate_assignments, evaluate_formula

SETTLE_DURATION = 256.0  # 17 time constants of the slowest decay, in the largest compartment
MAX_STEP_COUNT = 20_000
MAX_EVENT_COUNT = 300


@dataclass(eq=False)
class PendingEvent:
    time: float
    event: Event
    trigger_values: dict


class Trajectory:
    """One solution. `state` holds the amount of each species, then the integral of each readout."""

    def __init__(self, description, parameters, solver_class):
        self.description = description
        self.solver_class = solver_class
        self.parameters = {name: np.float64(value) for name, value in parameters.items()}
        self.species = list(description.species)
        self.integrands = [
            r.windowed_formula if r.functional == "integral" else "0"
            for r in description.readouts.values()
        ]
        self.stoichiometry = np.array(
            [
                [r.products.count(name) - r.reactants.count(name) for r in description.reactions]
                for name in self.species
            ]
        )
        self.laws = [
            " * ".join([r.formula, *r.reactants]) if r.mass_action else r.formula
            for r in description.reactions
        ]
        self.time = description.start_time
        self.state = np.zeros(len(self.species) + len(self.integrands))
        self.assign(evaluate_assignments(description.species, self.parameters))
        self.triggers = [event.initial_value for event in description.events]
        self.pending_events = []
        self.peaks = {
            r.windowed_formula: -np.inf
            for r in description.readouts.values()
            if r.functional == "peak"
        }
        self.step_count = 0
        self.event_count = 0

    def get_values(self, time, state):
        values = {**self.parameters, "t": time}
        values |= evaluate_assignments(self.description.compartment_sizes, values)
        # The floor gives `K / S` and `A / (A + B)` their limits at zero.
        for name, amount in zip(self.species, np.maximum(state, 1e-200), strict=False):
            values[name] = amount / self.get_size(name, values)
        return values

    def get_size(self, name, values):
        return values.get(self.description.compartment_by_species.get(name), 1.0)

    def assign(self, new_values):
        values = self.get_values(self.time, self.state)
        for name, value in new_values.items():
            if name in self.species:
                self.state[self.species.index(name)] = value * self.get_size(name, values)
            else:
                self.parameters[name] = value

    def compute_rates(self, time, state):
        values = self.get_values(time, state)
        fluxes = np.array([evaluate_formula(law, values) for law in self.laws], float)
        # Otherwise the floor of `get_values` would seed a loop through `sqrt(S)` that rests at 0.
        fluxes[np.abs(fluxes) < 1e-45 * self.description.unit] = 0
        integrands = np.array(
            [evaluate_formula(formula, values) for formula in self.integrands], float
        )
        return np.concatenate([self.stoichiometry @ fluxes, integrands])

    def evaluate_triggers(self, time, state):
        values = self.get_values(time, state)
        return [
            bool(evaluate_formula(event.condition, values)) for event in self.description.events
        ]

    def execute_events(self):
        """Execute the events that are due, and those that they trigger, as SBML specifies."""
        events = self.description.events
        while True:
            values = self.get_values(self.time, self.state)
            # The path begins after the events at the start, as the outputs there do.
            for formula, peak in self.peaks.items() if self.step_count else ():
                self.peaks[formula] = max(peak, evaluate_formula(formula, values))
            triggers = self.evaluate_triggers(self.time, self.state)
            for event, was_true, is_true in zip(events, self.triggers, triggers, strict=True):
                if is_true and not was_true:
                    time = self.time + evaluate_formula(event.delay, values)
                    self.pending_events.append(PendingEvent(time, event, values))
                elif not is_true and not event.persistent:
                    self.pending_events = [p for p in self.pending_events if p.event is not event]
            self.triggers = triggers

            due = [pending for pending in self.pending_events if pending.time <= self.time]
            if not due:
                return
            first = min(due, key=lambda p: (-p.event.priority, events.index(p.event)))
            self.pending_events.remove(first)
            if first.event.use_values_from_trigger_time:
                values = first.trigger_values
            self.assign(evaluate_assignments(first.event.assignments, values))
            self.event_count += 1
            if self.event_count > MAX_EVENT_COUNT:
                raise ReferenceSolverError(f"more than {MAX_EVENT_COUNT} events")

    def generate_steps(self, compute_rates, duration):
        """Yield the solver after each step. Its time runs from 0 to `duration`."""
        names = [*self.species, *self.description.readouts]
        atol = np.array([self.description.get_reference_atol(name) for name in names])
        solver = self.solver_class(compute_rates, 0, self.state, duration, rtol=1e-11, atol=atol)
        while solver.status == "running":
            message = solver.step()
            self.step_count += 1
            if message or self.step_count > MAX_STEP_COUNT or not np.isfinite(solver.y).all():
                raise ReferenceSolverError(message or f"no solution in {self.step_count} steps")
            yield solver

    def settle(self):
        read = [index for index, name in enumerate(self.species) if name != self.description.sink]
        for _ in range(4):
            previous = self.state[read]
            *_, solver = self.generate_steps(
                lambda _, y: self.compute_rates(self.time, y), SETTLE_DURATION / 2
            )
            self.state[read] = solver.y[read]
            if np.allclose(
                self.state[read], previous, rtol=1e-7, atol=1e-12 * self.description.unit
            ):
                return
        raise ReferenceSolverError("no steady state")

    def integrate(self, end_time):
        """Integrate to `end_time`, or to the first time at which a trigger changes."""
        start_time = self.time
        last_time = np.nextafter(end_time, -np.inf)

        def get_time(elapsed):
            # Inside the open interval, and in extended precision for a singularity at its start.
            return min(np.longdouble(start_time) + max(elapsed, 1e-40), last_time)

        def compute_rates(elapsed, state):
            return self.compute_rates(get_time(elapsed), state)

        for solver in self.generate_steps(compute_rates, end_time - start_time):
            if not (self.triggers or self.peaks):
                continue
            interpolant = solver.dense_output()
            crossing = self.find_crossing(interpolant, get_time)
            self.update_peaks(interpolant, get_time, solver.t if crossing is None else crossing)
            if crossing is not None:
                self.time = float(get_time(crossing))
                self.state = interpolant(crossing)
                return
        self.time = end_time
        self.state = solver.y.copy()

    def find_crossing(self, interpolant, get_time):
        """Return the elapsed time just after the first change of a trigger in a step, or None."""

        def has_changed(elapsed):
            return self.evaluate_triggers(get_time(elapsed), interpolant(elapsed)) != self.triggers

        for lower, upper in itertools.pairwise(np.linspace(interpolant.t_old, interpolant.t, 4)):
            if has_changed(upper):
                while upper - lower > 1e-13:
                    middle = (lower + upper) / 2
                    if has_changed(middle):
                        upper = middle
                    else:
                        lower = middle
                return upper
        return None

    def update_peaks(self, interpolant, get_time, end):
        for formula, peak in self.peaks.items():

            def compute_negated(elapsed, formula=formula):
                return -float(
                    evaluate_formula(
                        formula, self.get_values(get_time(elapsed), interpolant(elapsed))
                    )
                )

            grid = np.linspace(interpolant.t_old, end, 4)
            samples = [compute_negated(elapsed) for elapsed in grid]
            slope_interval = 1e-4 * (end - grid[0])
            is_rising = compute_negated(grid[0] + slope_interval) < samples[0]
            if is_rising and compute_negated(end - slope_interval) < samples[-1]:
                options = {"xatol": 1e-8}
                samples.append(
                    minimize_scalar(compute_negated, bounds=grid[[0, -1]], options=options).fun
                )
            self.peaks[formula] = max(peak, -min(samples))

    def run_until(self, end_time):
        while self.time < end_time:
            self.integrate(min([end_time, *(pending.time for pending in self.pending_events)]))
            self.execute_events()

    def evaluate_readouts(self):
        values = self.get_values(self.time, self.state)
        results = []
        for readout, integral in zip(
            self.description.readouts.values(), self.state[len(self.species) :], strict=True
        ):
            value = evaluate_formula(readout.formula, values)
            match readout.functional:
                case "integral":
                    value = integral
                case "peak":
                    value = self.peaks[readout.windowed_formula]
                case "ln":
                    atol = self.description.get_reference_atol(readout.formula)
                    value = np.log(value) if value > 1e8 * atol else np.nan
            results.append(value)
        return results


@np.errstate(all="ignore")
def solve_ode(description, solver_class, parameters):
    """Return the readouts, with shape (readout_count, row_count)."""
    trajectory = Trajectory(description, parameters, solver_class)
    if description.settles:
        trajectory.settle()
    changes = [(evaluate_formula(c.time, parameters), c.assignments) for c in description.changes]
    stop_times = {description.start_time, *description.observation_times}
    stop_times |= {time for time, _ in changes}
    stop_times |= {evaluate_formula(time, parameters) for time in description.switch_times}

    rows = []
    for stop_time in sorted(stop_times):
        if not description.start_time <= stop_time <= description.observation_times[-1]:
            continue
        trajectory.run_until(stop_time)
        if stop_time in description.observation_times:
            rows.append(trajectory.evaluate_readouts())
        if not description.settles:  # a `set` after `settle` precedes the path
            trajectory.execute_events()
        for time, assignments in changes:
            if time == stop_time:
                values = trajectory.get_values(time, trajectory.state)
                trajectory.assign(evaluate_assignments(assignments, values))
                trajectory.execute_events()
    return np.array(rows, float).T
