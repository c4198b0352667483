"""Reads an outcome: any formula of parameters and of what experiments observe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from rxdsl.diagnostics import Span, StudyError, choose_from, listing, mistake, use_default_span
from rxdsl.model.course import Course, untouched
from rxdsl.model.expr import Expr, fold, post_order, substitute, symbol, symbols
from rxdsl.model.frame import Array, Frame, comparable, groups
from rxdsl.model.pruning import pruned
from rxdsl.model.quantities import Quantities
from rxdsl.model.resolve import Resolved
from rxdsl.model.scope import Locals, Lowering, reads_results
from rxdsl.runtime import objectives, row_operations
from rxdsl.runtime.formulas import by_row
from rxdsl.runtime.preflight import require_engine
from rxdsl.runtime.readings import find_relative_parts, trajectories
from rxdsl.runtime.sampling import Batch, Manner, Term
from rxdsl.runtime.snapshots import Snapshot
from rxdsl.symbolic.relative_scale import select_relative_parts
from rxdsl.symbolic.singularities import evaluate_with_limits, fill_limits
from rxdsl.syntax import tree


@dataclass
class Uses:
    """What an outcome reads. Dictionaries serve as ordered sets."""

    formulas: dict[Expr, None] = field(default_factory=dict)
    courses: dict[Course, None] = field(default_factory=dict)  # that it simulates
    series: dict[tuple[Course, str], None] = field(default_factory=dict)  # compared with data
    plans: dict[tuple[Course, Frame], None] = field(default_factory=dict)  # each with its rows
    snapshots: dict[Snapshot, None] = field(default_factory=dict)
    statistics: dict[str, None] = field(default_factory=dict)  # over replicates, but for the mean
    results: dict[Expr, tree.Field] = field(default_factory=dict)  # numbers of earlier analyses

    def add(self, other: Uses) -> None:
        for name, own in vars(self).items():
            own |= getattr(other, name)

    def inputs(self, values: Mapping[Expr, float], settled: Mapping[Expr, Expr]) -> set[Expr]:
        """All that can reach it from these starting `values`, once `settled` is put in."""
        parts = (part for course in self.courses for part in _formulas(pruned(course, values)))
        return set(symbols(*substitute([*self.formulas, *parts], settled)))


def _formulas(course: Course) -> list[Expr]:
    model = course.model
    own = course.expand([*(one.value for one in model.derivatives.values()), *course.species])
    own += course.expand(amount for change in model.changes for amount in change.values())
    own += [part for phase in course.phases for part in (phase.end, *phase.changes.values())]
    for event in course.events:
        own += [
            event.trigger,
            event.delay,
            event.priority,
            *event.assignments.values(),
            *event.sizes.values(),
        ]
    own += [part for variate in course.variates.values() for part in variate.shape]
    return [*own, course.start, *course.initial.values(), *course.units.values(), *course.fluxes]


class Outcomes:
    """Turns what a study writes into terms, and finds its mistakes on the way."""

    def __init__(self, resolved: Resolved, courses: Mapping[str, Course]) -> None:
        self.model, self.courses = resolved.model, courses
        self.names: Quantities = resolved.names
        self._scripts = [file.script for file in resolved.imports]
        self.uses = Uses()  # of what is being read
        self._terms: dict[object, tuple[Term, Uses]] = {}
        self._open: list[object] = []
        self.of_analysis: Callable[[tree.Field], Term | None] = lambda written: None

    @cached_property
    def _plain(self) -> Course:
        return untouched(self.model)

    def tracked(self, make: Callable[[], Term]) -> tuple[Term, Uses]:
        outer, self.uses = self.uses, Uses()
        try:
            return make(), self.uses
        finally:
            self.uses = outer

    def runs(self, course: Course, *formulas: Expr) -> None:
        """Note that an outcome simulates a course, and reads these formulas along it."""
        self.uses.courses[course] = None
        self.uses.formulas |= dict.fromkeys(formulas)

    def read(self, written: tree.Node) -> Term:
        lowering = _OutcomeLowering(self)
        expr = lowering.whole(written, {})
        cause = self.names.cause(expr, (self.names.with_state, self.names.with_time))
        if cause := cause or ("a value over time" if self.names.traces(expr) else None):
            message = f"{cause} changes during an experiment, so it is not an outcome"
            hint = "`observe` it, or its `peak` or `integral`, and write `experiment.name`"
            raise mistake("level", message, written.span, hint)
        if expr in lowering.terms:
            return lowering.terms[expr]
        (expr,) = self._plain.expand([expr])
        self.uses.formulas[expr] = None
        frames = [term.frame for term in lowering.terms.values() if term.frame]
        frame = max(frames, key=lambda one: one.size, default=None)
        parts = {key: aligned(term, frame, written.span) for key, term in lowering.terms.items()}

        relative = select_relative_parts(expr, parts)

        def compute(batch: Batch) -> Array:
            values = {
                key: batch.select_accuracy(term, relative=key in relative)(term)
                for key, term in parts.items()
            }
            return evaluate_with_limits(expr, batch.values | values)

        only = next(iter(parts.values())).squares if len(set(parts.values())) == 1 else None
        rising = _rises(expr, {key for key, term in parts.items() if term.pieces})
        pieces = {piece: name for term in parts.values() for piece, name in term.pieces.items()}
        cost = 1 + sum(term.cost for term in parts.values())
        return Term(frame, compute, cost, only, pieces if rising else {})

    def defined(self, name: tree.Name) -> Term:
        return self._once(
            name.name, name.name, name.span, lambda: self.read(self.names.outcomes[name.name])
        )

    def course(self, written: tree.Node) -> Course:
        if not isinstance(written, tree.Name):
            raise mistake("wrong-kind", "the name of an experiment is needed here", written.span)
        self.names.scope.find(written, "experiment")
        if written.name not in self.courses:
            raise StudyError()
        return self.usable(self.courses[written.name])

    def is_imported(self, course: Course) -> bool:
        return bool((span := course.experiment.span) and span.source in self._scripts)

    def usable(self, course: Course) -> Course:
        with use_default_span(course.experiment.engine_span):
            require_engine(course, course.experiment.engine or "ode")
        return course

    def field(self, written: tree.Field) -> Term:
        if self.names.scope.kinds.get(owner := written.owner.span.text) == "analysis":
            if term := self.of_analysis(written):
                return term
            key = symbol(f"{owner} has {written.name.name}")
            self.uses.results[key] = written
            return Term(None, partial(_earlier_result, key, written.span))
        course, name = self.course(written.owner), written.name
        if name.name not in course.readings or " " in name.name:
            shown = [other for other in course.readings if " " not in other]
            hint = (
                f"add `observe {name.name}`"
                if name.name in self.model.quantities and not self.is_imported(course)
                else choose_from(name.name, shown)
            )
            raise mistake(
                "unknown-name",
                f"`{course.experiment.name}` does not observe `{name.name}`",
                name.span,
                hint,
            )
        return self.reading(course, name.name, course.experiment.frame, written.span)

    def reading(self, course: Course, name: str, frame: Frame, span: Span) -> Term:
        """One observation of an experiment, on its own rows or on others like them."""

        def make() -> Term:
            formula, plan = course.readings[name], trajectories(course, frame)
            others = self.foreign(course, formula, frame)
            moves = not set(plan.outputs).isdisjoint(post_order([formula]))
            self.uses.formulas[formula] = None
            if moves:
                self.runs(course)
                self.uses.plans[course, frame] = None

            relative = find_relative_parts(course, name, {*plan.outputs, *others})

            def compute(batch: Batch) -> Array:
                known = batch.values | dict(frame.values)
                if not (moves or others or course.variates):
                    value = by_row(formula, batch.values, frame, batch.workers)
                    return fill_limits(value, formula, known)
                for key, term in others.items():
                    known[key] = batch.select_accuracy(term, relative=key in relative).overall(term)
                if moves:
                    known |= batch.simulated(course, frame)
                return evaluate_with_limits(formula, known)

            has_rows = frame.table is not None or bool(frame.conditions)
            paths = Manner().replicates_of(course)
            cost = paths * frame.size * (1 + len(plan.outputs)) + sum(
                term.cost for term in others.values()
            )
            return Term(frame if has_rows else None, compute, cost)

        return self._once((course, name, frame), f"{course.experiment.name}.{name}", span, make)

    def foreign(self, course: Course, formula: Expr, frame: Frame) -> dict[Expr, Term]:
        """What a formula reads of other experiments, matched to these rows."""
        results = course.experiment.results
        keys = [leaf for leaf in symbols(formula) if leaf in results]
        return {key: aligned(self.read(results[key]), frame, results[key].span) for key in keys}

    def _once(self, key: object, label: str, span: Span, make: Callable[[], Term]) -> Term:
        if key in self._open or len(self._open) > 40:
            raise mistake("circular", f"`{label}` depends on itself", span)
        if key not in self._terms:
            self._open.append(key)
            try:
                self._terms[key] = self.tracked(make)
            finally:
                self._open.pop()
        term, uses = self._terms[key]
        self.uses.add(uses)
        return term


def _rises(expr: Expr, parts: set[Expr]) -> bool:
    """Whether a formula is never negative, and only rises with these parts, which are neither."""

    def visit(current: Expr, args: list[bool]) -> bool:
        if current.op in ("div", "pow"):
            return all(args) and current.args[1].op == "number"
        if args:
            return all(args) and current.op in ("add", "mul", "max", "min", "sqrt")
        return current in parts or (current.op == "number" and current.value > 0)

    return fold([expr], visit)[0]


def _earlier_result(key: Expr, span: Span, batch: Batch) -> Array:
    if key not in batch.values:
        raise mistake("level", "only an analysis can read the result of another", span)
    return batch.values[key]


def aligned(term: Term, frame: Frame | None, span: Span) -> Term:
    """A term on other rows, matched on the conditions that both have and never by position."""
    source = term.frame
    if source is None or frame is None or source is frame or source.size == 1:
        return term
    shared = [name for name in source.conditions if name in frame.conditions]
    if unmatched := [name for name in source.varying if name not in shared]:
        message = f"these rows cannot be matched: only one side has {listing(unmatched)}"
        raise mistake(
            "rows", message, span, "give both the same conditions, or reduce one to a number"
        )
    shared = [name for name in shared if name in source.varying]
    keys = [
        np.concatenate([comparable(side.conditions[name]) for side in (source, frame)])
        for name in shared
    ]
    first, group = groups(keys, source.size + frame.size)
    rows = first[group[source.size :]]
    for row in np.flatnonzero(rows >= source.size)[:1]:
        raise mistake("rows", f"the other side has no row with {frame.label(row, shared)}", span)
    return replace(term, frame=frame, compute=lambda batch: batch(term)[:, rows])


class _OutcomeLowering(Lowering):
    """Lowers the arithmetic as usual, and puts a symbol in the place of each term."""

    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__(outcomes.names.scope)
        self.outcomes, self.terms = outcomes, dict[Expr, Term]()

    def translate(self, written: tree.Node, local: Locals) -> Expr:
        if not reads_results(written, self.scope, local):
            return super().translate(written, local)
        match written:
            case tree.Name():
                term = self.outcomes.defined(written)
            case tree.Field():
                term = self.outcomes.field(written)
            case tree.Select():
                term = row_operations.selected(self.outcomes, written)
            case tree.Call(function=function):
                module = objectives if function.name in objectives.NAMES else row_operations
                term = module.called(self.outcomes, written)
        key = symbol(f"term {len(self.terms)}")
        self.terms[key] = term
        return key
