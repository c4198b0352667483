"""How the values that a `set` or an event assigns depend on the parameters, along a fixed path.

A constant that an event assigns is a state variable, `Course.kept`. Its derivative by a parameter,
or its value at perturbed parameters, is a further such variable that the same assignments update.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from rxdsl.model.course import Course
from rxdsl.model.expr import ZERO, Expr, substitute, symbol, symbols
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.symbolic.derivatives import gradients

Assignments = Mapping[Expr, Expr]


def list_assignments(course: Course) -> list[Assignments]:
    """The simultaneous assignments of each phase and of each event."""
    return [
        *(phase.changes for phase in course.phases),
        *(event.assignments for event in course.events),
    ]


class KeptValues:
    """The dependencies of a course's kept values. Species count as independent variables."""

    def __init__(self, course: Course) -> None:
        self.course = course
        self.assigned: dict[Expr, list[Expr]] = {}  # kept value -> all that is assigned to it
        for assignments in list_assignments(course):
            for row, value in assignments.items():
                if row not in course.initial:
                    self.assigned.setdefault(row, []).append(value)

    def find_sources(self, exprs: Iterable[Expr]) -> list[Expr]:
        """The symbols that `exprs` read, directly or through kept values."""
        sources = symbols(*exprs)
        visited = set(sources)
        for source in sources:  # grows during the iteration
            unvisited = [s for s in symbols(*self.assigned.get(source, ())) if s not in visited]
            visited.update(unvisited)
            sources += unvisited
        return sources

    def list_inputs(self, exprs: Iterable[Expr]) -> list[Expr]:
        """All that is assigned to the kept values that `exprs` read, directly or not."""
        return [value for row in self.find_sources(exprs) for value in self.assigned.get(row, ())]


class TrackedCourse(KeptValues):
    """Adds variables to `course` that follow the kept values in `rates`. Paths do not change."""

    def __init__(self, course: Course, rates: Sequence[Expr]) -> None:
        super().__init__(course)
        rows = [row for row in self.find_sources(rates) if row in self.assigned]
        self.sources = {row: self.find_sources([row]) for row in rows}
        self._perturbation_count = 0

    def track_derivatives(self, parameters: Collection[Expr]) -> dict[Expr, dict[Expr, Expr]]:
        """Return the variable that holds each derivative, by kept value and parameter."""
        derivatives = {
            row: {
                source: symbol(f"{row.value} by {source.value}")
                for source in sources
                if source in parameters
            }
            for row, sources in self.sources.items()
        }
        derivatives = {row: gradient for row, gradient in derivatives.items() if gradient}

        def differentiate(row: Expr, value: Expr) -> Assignments:
            (gradient,) = compute_total_gradients([value], parameters, derivatives)
            return {target: gradient.get(key, ZERO) for key, target in derivatives[row].items()}

        self._extend_assignments(derivatives, differentiate)
        return derivatives

    def track_perturbation(self, factors: Mapping[Expr, float]) -> dict[Expr, Expr]:
        """Return the substitution that multiplies parameters by `factors`, in kept values too."""
        self._perturbation_count += 1
        copies = {
            row: symbol(f"{row.value} under perturbation {self._perturbation_count}")
            for row, sources in self.sources.items()
            if not factors.keys().isdisjoint(sources)
        }
        perturbed = {key: key * factor for key, factor in factors.items()} | copies
        self._extend_assignments(
            copies, lambda row, value: {copies[row]: substitute([value], perturbed)[0]}
        )
        return perturbed

    def _extend_assignments(
        self, rows: Collection[Expr], derive: Callable[[Expr, Expr], Assignments]
    ) -> None:
        """Wherever one of `rows` is assigned a value, also make the assignments `derive` gives."""
        if not rows:
            return

        def extend(assignments: Assignments) -> Assignments:
            extended = dict(assignments)
            for row, value in assignments.items():
                if row in rows and value.op not in FUNCTIONALS:
                    extended |= derive(row, value)
            return extended

        course = self.course
        self.course = replace(
            course,
            phases=tuple(replace(one, changes=extend(one.changes)) for one in course.phases),
            events=tuple(
                replace(one, assignments=extend(one.assignments)) for one in course.events
            ),
        )


def compute_total_gradients(
    exprs: Iterable[Expr],
    parameters: Collection[Expr],
    derivatives: Mapping[Expr, Mapping[Expr, Expr]],
) -> list[dict[Expr, Expr]]:
    """Gradients by `parameters`, with the chain rule through the kept values' `derivatives`."""
    totals = []
    for partials in gradients(exprs, {*parameters, *derivatives}):
        gradient = {key: slope for key, slope in partials.items() if key not in derivatives}
        for row, slope in partials.items():
            for key, derivative in derivatives.get(row, {}).items():
                gradient[key] = gradient.get(key, ZERO) + slope * derivative
        totals.append(gradient)
    return totals
