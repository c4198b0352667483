"""Gives written expressions their meaning: looks up names and applies functions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

from rxdsl import limits
from rxdsl.diagnostics import (
    MOST_SHOWN,
    Problems,
    Source,
    Span,
    StudyError,
    choose_from,
    did_you_mean,
    listing,
    mistake,
)
from rxdsl.model import functions
from rxdsl.model.enhancers import enhancer
from rxdsl.model.expr import (
    CONDITIONS,
    FALSE,
    INFINITY,
    NAN,
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    apply,
    as_number,
    node,
    number,
    post_order,
    substitute,
    symbol,
)
from rxdsl.model.frame import Array
from rxdsl.model.imported import Lowered
from rxdsl.model.interpolation import interpolate
from rxdsl.model.network import Place, at_start
from rxdsl.model.tables import Table, read_table
from rxdsl.model.tables.usage import StudyUnits, TableUsage
from rxdsl.resources import place
from rxdsl.syntax import tree
from rxdsl.syntax.spelling import NameSpellings

RESERVED = ("t", "pi", "data", "prior", "true", "false", "and", "or", "not", "if", "else")
QUANTITIES = ("species", "input", "parameter", "definition")
LITERALS = {"t": TIME, "true": TRUE, "false": FALSE} | {
    name: number(value) for name, value in functions.CONSTANTS.items()
}
OF_A_NAME = ("amount", "concentration", "initial")
OBJECTIVES = (
    "rmse",
    "mean_error",
    "max_error",
    "chi2",
    "loglik",
    "pearson",
    "curve_distance",
    "wasserstein",
)
ROW_OPERATIONS = ("sum", "mean", "all", "any", "area", "ec50", "diff", "variance", "quantile")

Locals = Mapping[str, Expr]


def article(kind: str) -> str:
    return f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"


def as_condition(expr: Expr) -> Expr:
    return expr if expr.op in CONDITIONS else apply("ne", expr, ZERO)


def match_arguments(
    call: tree.Call, names: Sequence[str], required: Collection[str], problems: Problems
) -> dict[str, tree.Node]:
    """Pair a call's arguments with the names that its function takes."""
    function, matched, named, sound = call.function.name, {}, False, True
    for position, argument in enumerate(call.arguments):
        with problems:
            was_sound, sound = sound, False
            if isinstance(argument, tree.Binding):
                name, value, named = argument.name.name, argument.value, True
                if name not in names:
                    message = f"`{function}` has no argument `{name}`"
                    hint = choose_from(name, names)
                    raise mistake("unknown-argument", message, argument.name.span, hint)
            elif named:
                raise mistake("argument", "after a named argument, name the rest", argument.span)
            elif position >= len(names):
                message = f"too many arguments: `{function}` takes {listing(names, most=12)}"
                raise mistake("argument", message, argument.span)
            else:
                name, value = names[position], argument
            if name in matched:
                raise mistake("argument", f"`{name}` is given twice", argument.span)
            matched[name], sound = value, was_sound
    missing = [name for name in names if name in required and name not in matched]
    if missing and sound:
        problems.add("argument", f"`{function}` needs {listing(missing)}", call.span)
    return matched


def required_arguments(
    call: tree.Call, names: Sequence[str], required: Collection[str] | None = None
) -> dict[str, tree.Node]:
    """The same, raising its mistakes. By default, every argument is required."""
    problems = Problems()
    matched = match_arguments(call, names, names if required is None else required, problems)
    problems.raise_if_any()
    return matched


def word(written: tree.Node, what: str, choices: Collection[str]) -> str:
    """An option word, with or without quotes."""
    given = written.span.text.strip('"')
    if given not in choices:
        message = f"`{given}` is not a choice for {what}"
        raise mistake("value", message, written.span, choose_from(given, choices))
    return given


def data_column(written: tree.Node) -> tree.Name | None:
    match written:
        case tree.Field(owner=tree.Name(name="data"), name=name):
            return name
    return None


def reads_results(written: tree.Node, scope: Scope, local: Collection[str] = ()) -> bool:
    """Whether this very node stands for something that experiments have to be run for."""
    match written:
        case tree.Name(name=name):
            return name not in local and scope.kinds.get(name) == "outcome"
        case tree.Call(function=tree.Name(name=name), arguments=arguments) if (
            name not in scope.functions
        ):
            positional = sum(not isinstance(argument, tree.Binding) for argument in arguments)
            over_rows = name in functions.EXTREMES and positional == 1
            return over_rows or name in OBJECTIVES or name in ROW_OPERATIONS
    return isinstance(written, tree.Select | tree.Field) and not data_column(written)


@dataclass
class Scope:
    """Every declared name, and the functions that the study defines."""

    kinds: dict[str, str] = field(default_factory=dict)
    places: dict[str, Span] = field(default_factory=dict)
    functions: dict[str, tree.Definition] = field(default_factory=dict)
    excused: Collection[str] | None = ()  # names that a broken line may declare; None for all
    bodies: dict[str, Expr] = field(default_factory=dict)
    suggestions: int = 0
    descriptions: Mapping[str, str] = field(default_factory=dict)  # of imported names
    folders: Mapping[Source, Path] = field(default_factory=dict)
    tables: dict[Path, str] = field(
        default_factory=dict
    )  # each data file that was read -> its hash

    compartments: dict[str, Place] = field(default_factory=dict)
    fluxes: dict[str, Expr] = field(default_factory=dict)  # of labelled reactions, once resolved
    files: Mapping[tuple[Source, str], bytes] = field(default_factory=dict)  # made by an importer
    units: StudyUnits = field(default_factory=StudyUnits)
    spellings: NameSpellings = field(default_factory=NameSpellings)

    def table(self, file: tree.Text, wanted: Mapping[str, Span], usage: TableUsage) -> Table:
        """A data file, relative to the file that names it."""
        folder = self.folders.get(file.span.source, Path())
        usage = replace(usage, units=self.units)
        if (made := self.files.get((file.span.source, file.value))) is not None:
            return read_table(folder / file.value, wanted, file.span, made, usage=usage)
        path = place(folder, file.value.replace("\\", "/"))
        table = read_table(path, wanted, file.span, usage=usage)
        self.tables[table.path] = table.digest
        return table

    def declare(self, name: tree.Name, kind: str) -> None:
        if name.name in RESERVED:
            message = f"`{name.name}` is a reserved word"
            raise mistake("reserved", message, name.span, f"call it `{name.name}_`, for example")
        if name.name in self.kinds:
            first = self.places[name.name]
            message = f"`{name.name}` is already {article(self.kinds[name.name])}, at {first}"
            hint = f'to change its value, write `include "…" {{ {name.name} = … }}`'
            included = first.source is not name.span.source and kind in QUANTITIES
            raise mistake("duplicate", message, name.span, hint if included else None)
        self.kinds[name.name], self.places[name.name] = kind, name.span

    def find(self, name: tree.Name, *kinds: str, local: Collection[str] = ()) -> str:
        """The kind of a name, which must be one of `kinds`."""
        kind = self.kinds.get(name.name)
        if kind is None:
            visible = [*local, *(other for other, its in self.kinds.items() if its in kinds)]
            raise self.unknown(name, f"`{name.name}` is not declared", visible)
        if kind not in kinds:
            wanted = "a number" if kinds == QUANTITIES else " or ".join(map(article, kinds))
            message = f"`{name.name}` is {article(kind)}, and {wanted} is needed here"
            scaled = f"declare a factor `f = 1`, and write `set {name.name} = f * {name.name}`"
            varied = kinds == ("parameter",) and kind in ("species", "input")
            raise mistake("wrong-kind", message, name.span, scaled if varied else None)
        return kind

    def unknown(self, name: tree.Name, message: str, visible: Collection[str]) -> StudyError:
        if self.excused is None or name.name in self.excused:
            return StudyError()
        self.suggestions += len(visible)  # searching is slow in a huge model with many typos
        affordable = self.suggestions <= max(MOST_SHOWN * 2000, len(visible))
        hint = did_you_mean(name.name, visible) if affordable else None
        wanted = name.name.casefold()
        meant = [
            other
            for other in (visible if affordable and self.descriptions else ())
            if self.descriptions.get(other, "").casefold() == wanted
            or other.endswith(f"_{name.name}")
        ]
        hint = f"did you mean {listing(meant, word='or')}?" if meant else hint
        return mistake("unknown-name", message, name.span, hint)

    def lower(self, written: tree.Node, local: Locals | None = None) -> Expr:
        """A number-valued expression. Every mistake in it is raised together."""
        if isinstance(written, Lowered):
            return written.expr
        return Lowering(self).whole(written, local or {})


class Lowering:
    """The translation of one expression."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.problems, self.failed = scope, Problems(), False
        self.depth = self.expansion = 0
        self.inside: list[str] = []  # the defined functions being translated

    def whole(self, written: tree.Node, local: Locals) -> Expr:
        expr = self.number(written, local)
        self.finish()
        return expr

    def number(self, written: tree.Node, local: Locals) -> Expr:
        return as_number(self.visit(written, local))

    def column(self, written: tree.Node) -> Array | None:
        """All the cells of a data column, where there are data."""
        return None

    def finish(self) -> None:
        self.problems.raise_if_any()
        if self.failed:
            raise StudyError()

    def visit(self, written: tree.Node, local: Locals) -> Expr:
        self.depth += 1
        try:
            with self.problems:
                if self.depth > limits.NESTING:
                    message = f"this expression is nested over {limits.NESTING} deep"
                    raise mistake("limit", message, written.span, "name its parts in `define`")
                return self.translate(written, local)
            self.failed = True
            return ONE
        finally:
            self.depth -= 1

    def translate(self, written: tree.Node, local: Locals) -> Expr:
        if reads_results(written, self.scope, local):
            message = "this is a result of experiments, which only `observe` and analyses can read"
            raise mistake("level", message, written.span)
        match written:
            case tree.Number(value=value):
                if value == float("inf"):
                    raise mistake("number", "this number is too large", written.span)
                return number(value)
            case tree.Name():
                return self.name(written, local)
            case tree.Chain(first=first, rest=rest):
                result = self.visit(first, local)
                for op, operand in rest:
                    result = operate(op, [result, self.visit(operand, local)])
                return result
            case tree.Operation(op=op, operands=operands):
                return operate(op, [self.visit(operand, local) for operand in operands])
            case tree.Call():
                return self.call(written, local)
            case tree.Section():
                return enhancer(written, self)
            case tree.Field():
                raise mistake("level", "only an experiment can read `data`", written.span)
        raise mistake("wrong-kind", "a number or a formula is needed here", written.span)

    def name(self, name: tree.Name, local: Locals) -> Expr:
        if name.name in local or name.name in LITERALS:
            return local.get(name.name) or LITERALS[name.name]
        if name.name in self.scope.functions and name.name not in self.scope.kinds:
            message = f"`{name.name}` is a function"
            raise mistake("wrong-kind", message, name.span, f"call it: `{name.name}(…)`")
        if name.name in self.scope.fluxes:
            return self.scope.fluxes[name.name]
        self.scope.find(name, *QUANTITIES, local=local)
        return symbol(name.name)

    def call(self, call: tree.Call, local: Locals) -> Expr:
        name = call.function.name
        if name in self.scope.functions:
            return self._defined(call, local)
        if name in functions.EXTREMES:
            if len(call.arguments) < 2:
                raise mistake("argument", f"`{name}` needs two numbers or more", call.span)
            values = [self.number(argument, local) for argument in call.arguments]
            return reduce(lambda a, b: node(name, (a, b)), values)
        if name in OF_A_NAME:
            return self._of_a_name(call)
        if name in functions.NON_FINITE and not call.arguments:
            return number(functions.NON_FINITE[name])
        if name == "interpolate":
            return interpolate(call, self, local)
        if name in functions.FUNCTIONALS:
            given = required_arguments(call, ("x", "from", "to"), ("x",))
            parts = {"x": ZERO, "from": -INFINITY, "to": INFINITY}
            parts |= {key: self.number(value, local) for key, value in given.items()}
            if (parts["from"] > parts["to"]) is TRUE:
                raise mistake("value", "`from` is after `to`", call.span)
            return node(name, tuple(parts.values()))
        if name == "detailed_balance":
            message = "`detailed_balance()` is the whole value of a parameter or a definition"
            raise mistake("wrong-kind", message, call.span)
        if name in functions.BUILT_IN:
            names = functions.argument_names(name)
            values = self.arguments(call, [other for other in names if other != "t"], local)
            return node(name, (*values, TIME) if "t" in names else (*values,))
        if name == "log":
            hint = "write `ln(…)` for the natural logarithm, or `log10(…)`"
            raise mistake("ambiguous", "tools disagree on the base of `log`", call.span, hint)
        if name in self.scope.kinds or name in local:
            hint = f"for a product, write `{name} * (…)`"
            raise mistake("wrong-kind", f"`{name}` is not a function", call.function.span, hint)
        known = [
            *self.scope.functions,
            *functions.BUILT_IN,
            *OF_A_NAME,
            *OBJECTIVES,
            *ROW_OPERATIONS,
        ]
        raise self.scope.unknown(call.function, f"there is no function `{name}`", known)

    def arguments(self, call: tree.Call, names: Sequence[str], local: Locals) -> list[Expr]:
        matched = match_arguments(call, names, names, self.problems)
        values = {name: self.number(value, local) for name, value in matched.items()}
        if len(values) < len(names):
            raise StudyError()
        return [values[name] for name in names]

    def body(self, name: tree.Name) -> Expr:
        """A defined function's formula, in placeholders for its arguments."""
        if name.name in self.inside:
            circle = " -> ".join([*self.inside[self.inside.index(name.name) :], name.name])
            raise mistake("circular", f"`{name.name}` calls itself: {circle}", name.span)
        if name.name not in self.scope.bodies:
            definition = self.scope.functions[name.name]
            names = enumerate(definition.arguments or ())
            self.inside.append(name.name)
            body = self.visit(definition.value, {arg.name: _placeholder(i) for i, arg in names})
            too_large = self.expansion > limits.FUNCTION_EXPANSION  # which is on record
            self.scope.bodies[self.inside.pop()] = NAN if too_large else body
        return self.scope.bodies[name.name]

    def _of_a_name(self, call: tree.Call) -> Expr:
        function, (given,) = call.function.name, required_arguments(call, ("name",)).values()
        if not isinstance(given, tree.Name):
            raise mistake("argument", f"`{function}` takes a name, not a formula", given.span)
        if function == "initial" and given.name == "t":
            return at_start("t")
        self.scope.find(given, *QUANTITIES)
        if function == "initial":
            return at_start(given.name)
        value, home = symbol(given.name), self.scope.compartments.get(given.name)
        if home is None or home.concentration == (function == "concentration"):
            return value
        size = symbol(home.compartment)
        return value * size if home.concentration else value / size

    def _defined(self, call: tree.Call, local: Locals) -> Expr:
        names = [name.name for name in self.scope.functions[call.function.name].arguments or ()]
        values, body = self.arguments(call, names, local), self.body(call.function)
        if body is NAN:
            return body
        self.expansion += len(post_order([body]))
        if self.expansion > limits.FUNCTION_EXPANSION:
            message = f"these calls expand to over {limits.FUNCTION_EXPANSION:,} terms"
            raise mistake("limit", message, call.span)
        return substitute([body], {_placeholder(i): value for i, value in enumerate(values)})[0]


def _placeholder(position: int) -> Expr:
    return symbol(f"argument {position}")


def operate(op: str, operands: list[Expr]) -> Expr:
    conditions = {"and": 2, "or": 2, "not": 1, "select": 1}.get(op, 0)
    args = (*map(as_condition, operands[:conditions]), *map(as_number, operands[conditions:]))
    return apply(op, *args) if op == "neg" else node(op, args)
