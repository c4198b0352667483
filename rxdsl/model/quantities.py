"""Resolves declared quantities: their values, their order, and what each may depend on."""

import math
from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter

from rxdsl import limits
from rxdsl.diagnostics import Problems, Span, mistake
from rxdsl.model.expr import ONE, TIME, Expr, number, post_order, symbol, symbols
from rxdsl.model.functions import FUNCTIONALS, spelled_out
from rxdsl.model.imported import Lowered
from rxdsl.model.network import Quantity, started
from rxdsl.model.numeric import evaluate
from rxdsl.model.scope import Lowering, Scope, article, reads_results
from rxdsl.model.sources import Gathered
from rxdsl.syntax import tree

KINDS = {"species": "species", "inputs": "input", "parameters": "parameter"}


class Quantities:
    """Declares every species, input, parameter and definition; `resolve` gives them values."""

    def __init__(self, gathered: Gathered, scope: Scope, problems: Problems) -> None:
        self.scope, self.problems = scope, problems
        self.written: dict[str, tree.Node] = {}
        self.resolved: dict[str, Quantity] = {}
        self.order: tuple[str, ...] = ()
        self.sound = True  # false if a stand-in took the place of a value with a mistake
        self.tracing: set[Expr] = set()  # definitions that read a path functional
        self.constants: dict[Expr, float] = {}  # definitions that are plain numbers
        # For each name that can change during a run, one species, or `t`, that makes it change.
        self.with_state: dict[Expr, str] = {}
        self.with_time: dict[Expr, str] = {TIME: "t"}
        for section in gathered.of(*KINDS, "define"):
            for item in section.all(tree.Declaration):
                for name in item.names:
                    self._declare(name, KINDS[section.keyword], item.value)
            for definition in section.all(tree.Definition):
                self._define(definition)
        for section in gathered.of("enhancer"):
            self._declare(section.name, "definition", section)
        self.outcomes = self._split_off_outcomes()
        for binding, sources in gathered.overrides:
            with problems:
                scope.find(binding.name, *KINDS.values())
                if scope.places[binding.name.name].source not in sources:
                    message = f"the included file does not declare `{binding.name.name}`"
                    raise mistake("unknown-name", message, binding.name.span)
                self.written[binding.name.name] = binding.value
        self.marked = [
            name for name, value in self.written.items() if _is_mark(value, scope.kinds[name])
        ]
        scope.kinds |= dict.fromkeys(self.marked, "definition")  # so that nothing can set them

    def resolve(self, overrides: Mapping[str, float], balanced: Mapping[str, Expr]) -> None:
        """`balanced` has the formulas of the `marked` constants, once they are known."""
        failures = self.problems.failures
        for definition in self.scope.functions.values():
            with self.problems:
                lowering = Lowering(self.scope)
                lowering.body(definition.name)
                lowering.finish()
        values = dict.fromkeys(self.written, ONE)
        for name, written in self.written.items():
            with self.problems:
                pending = balanced.get(name, symbol("not yet balanced"))
                values[name] = pending if name in self.marked else self.scope.lower(written)
        values |= {name: number(value) for name, value in overrides.items()}
        self.order = self._sorted(values)
        for name in self.order:
            self.resolved[name] = Quantity(values[name], self.scope.places[name])
            with self.problems:
                self._classify(name, values[name], self.written[name].span)
        self.sound = self.problems.failures == failures

    def of(self, kind: str) -> dict[str, Quantity]:
        return {
            name: self.resolved[name] for name in self.written if self.scope.kinds[name] == kind
        }

    def constant(self, expr: Expr) -> float | None:
        """The value of an expression that no parameter, state or time enters."""
        if expr.op == "number":
            return expr.value
        leaves = symbols(expr)
        if all(leaf in self.constants for leaf in leaves) and not self.traces(expr):
            known = {leaf: self.constants[leaf] for leaf in leaves}
            return float(evaluate(spelled_out([expr]), known)[0])
        return None

    def momentary(self, written: tree.Node, expr: Expr | None = None) -> Expr:
        """A formula of the present state, as a rate has to be. `expr` is it, if lowered already."""
        expr = expr or self.scope.lower(written)
        if self.traces(expr):
            message = "`integral`, `peak` and `time_of_peak` can be observed, but not fed back"
            raise mistake(
                "level", message, written.span, "use `derivatives` to accumulate a quantity"
            )
        return expr

    def nominal(self, written: tree.Node, what: str) -> float:
        """A number that may be given in terms of the parameters' declared values."""
        (expr,) = spelled_out([self.momentary(written)])
        free = (
            {symbol(n): q.value.value for n, q in self.of("parameter").items() if q.free}
            if expr.op != "number"
            else {}
        )
        known = free | self.constants
        if all(leaf in known for leaf in symbols(expr)) and math.isfinite(
            value := evaluate([expr], known)[0]
        ):
            return float(value)
        raise mistake(
            "level",
            f"{what} must be a finite number, or a formula of declared values",
            written.span,
        )

    def traces(self, expr: Expr) -> bool:
        return any(part.op in FUNCTIONALS or part in self.tracing for part in post_order([expr]))

    def _split_off_outcomes(self) -> dict[str, tree.Node]:
        """Definitions that read results of experiments are no part of the model."""
        defined = {
            name: list(tree.walk(value))
            for name, value in self.written.items()
            if self.scope.kinds[name] == "definition" and not isinstance(value, Lowered)
        }
        outcomes: dict[str, tree.Node] = {}
        while found := [
            n for n, parts in defined.items() if any(reads_results(p, self.scope) for p in parts)
        ]:
            for name in found:
                self.scope.kinds[name], outcomes[name] = "outcome", self.written.pop(name)
                del defined[name]
        return outcomes

    def number(self, written: tree.Node, what: str) -> float:
        value = self.constant(self.scope.lower(written))
        if value is None or not math.isfinite(value):
            raise mistake("level", f"{what} must be a plain, finite number", written.span)
        return value

    def whole_number(
        self, written: tree.Node, what: str, least: int, most: float = limits.SAMPLES
    ) -> int:
        if written.span.text.isdecimal() and len(written.span.text) < 40:
            value: float = int(written.span.text)  # a long seed keeps all its digits
        else:
            value = self.number(written, what)
        if value != int(value) or value < least:
            raise mistake("value", f"{what} must be a whole number from {least} up", written.span)
        if value > most:
            raise mistake("limit", f"{what} can be at most {most:,}", written.span)
        return int(value)

    def cause(self, expr: Expr, causes: Collection[dict[Expr, str]]) -> str | None:
        """Why an expression changes during a run, as in "`X` (through `total`)"."""
        for leaf in symbols(expr):
            for table in causes:
                if leaf in table:
                    through = "" if table[leaf] == leaf.value else f" (through `{leaf.value}`)"
                    return f"`{table[leaf]}`{through}"
        return None

    def _declare(self, name: tree.Name, kind: str, value: tree.Node) -> None:
        with self.problems:
            self.scope.declare(name, kind)
            self.written[name.name] = value

    def _define(self, definition: tree.Definition) -> None:
        name = definition.name
        if definition.arguments is None:
            self._declare(name, "definition", definition.value)
        elif name.name in self.scope.functions:
            self.problems.add(
                "duplicate", f"the function `{name.name}` is defined twice", name.span
            )
        else:
            self.scope.functions[name.name] = definition
            for index, argument in enumerate(definition.arguments):
                if any(argument.name == other.name for other in definition.arguments[:index]):
                    self.problems.add(
                        "duplicate", f"`{argument.name}` is used twice", argument.span
                    )

    def _sorted(self, values: dict[str, Expr]) -> tuple[str, ...]:
        reads = {
            name: [
                read for leaf in symbols(value) if (read := started(leaf) or leaf.value) in values
            ]
            for name, value in values.items()
        }
        while True:
            try:
                return tuple(TopologicalSorter(reads).static_order())
            except CycleError as error:
                circle = error.args[1][::-1]
                message = f"`{circle[0]}` depends on itself: {' -> '.join(circle[:20])}"
                self.problems.add("circular", message, self.scope.places[circle[0]])
                reads[circle[0]], values[circle[0]] = [], ONE

    def _classify(self, name: str, value: Expr, span: Span) -> None:
        kind, key = self.scope.kinds[name], symbol(name)
        if self.traces(value):
            self.tracing.add(key)
            self.with_time[key] = "t"
            if kind != "definition":
                raise mistake("level", f"`{name}` cannot depend on a whole path", span)
        if kind == "species":
            self.with_state[key] = name
        elif kind != "definition":
            forbidden = (self.with_state,) if kind == "input" else (self.with_state, self.with_time)
            if cause := self.cause(value, forbidden):
                message = f"`{name}` is {article(kind)}, so it may not depend on {cause}"
                raise mistake("level", message, span, "move it to `define`")
        if kind != "species":
            for table in (self.with_state, self.with_time):
                if cause := next((table[leaf] for leaf in symbols(value) if leaf in table), None):
                    table[key] = cause

        constant = self.constant(value)
        if constant is None:
            return
        if not math.isfinite(constant) and not self._is_meant(name, value):
            raise mistake("value", f"`{name}` comes to {constant}", span)
        if kind == "definition":
            self.constants[key] = constant
        else:
            self.resolved[name] = Quantity(number(constant), self.scope.places[name])

    def _is_meant(self, name: str, value: Expr) -> bool:
        """Whether a value is infinite or undefined because its file says so."""
        return isinstance(self.written[name], Lowered) or any(
            part.op == "number" and not math.isfinite(part.value) for part in post_order([value])
        )


def _is_mark(written: tree.Node, kind: str) -> bool:
    match written:
        case tree.Call(function=tree.Name(name="detailed_balance"), arguments=[]):
            return kind in ("parameter", "definition")
    return False
