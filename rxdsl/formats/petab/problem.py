"""Reads the tables of a problem, of either version, into measurements with their protocols."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rxdsl.diagnostics import Problems, Span, did_you_mean, listing, mistake
from rxdsl.formats.draft import Draft
from rxdsl.formats.petab.clock import find_time_dependent_formulas, fix_time
from rxdsl.formats.petab.index import Index
from rxdsl.formats.petab.parameters import (
    choose_value,
    has_nominal_value,
    is_estimated,
    prior_of,
    read_bounds,
)
from rxdsl.formats.petab.sheets import IDENTIFIER, Row, Sheets
from rxdsl.formats.sbml.elements import Elements, Variable
from rxdsl.formats.sbml.reader import freeze_at_start
from rxdsl.model.expr import (
    FALSE,
    INFINITY,
    NAN,
    ONE,
    TIME,
    TRUE,
    Expr,
    as_number,
    node,
    number,
    symbol,
)

Changes = Mapping[Expr, Expr]
LITERALS = {
    "time": TIME,
    "inf": INFINITY,
    "true": as_number(TRUE),
    "false": as_number(FALSE),
    "pi": number(math.pi),
}
DISTRIBUTIONS = ("normal", "laplace", "log-normal", "log-laplace", "log10-normal", "log10-laplace")
UNUSED = ("initializationPriorType", "priorType")
ROLES = ("observable", "noise")


@dataclass(frozen=True, eq=False)
class Protocol:
    name: str
    periods: tuple[tuple[float, Changes], ...]  # each from its time; minus infinity equilibrates


@dataclass(frozen=True, eq=False)
class Observable:
    name: str
    formula: Expr
    noise: str  # as a study names it
    spread: Expr
    placeholders: Mapping[str, list[Expr]]  # by role


@dataclass(frozen=True, eq=False)
class Measurement:
    observable: Observable
    protocol: Protocol
    time: float
    value: float
    overrides: Changes  # of the placeholders


@dataclass
class Problem:
    measurements: list[Measurement] = field(default_factory=list)
    priors: dict[str, str] = field(default_factory=dict)
    targets: set[Expr] = field(default_factory=set)  # of conditions


class Reader:
    """One method for each kind of table. Parameters and conditions add to the model's elements."""

    def __init__(self, index: Index, sheets: Sheets, draft: Draft, elements: Elements) -> None:
        self.index, self.sheets, self.draft, self.variables = (
            index,
            sheets,
            draft,
            elements.variables,
        )
        self.found, self.problems = Problem(), Problems()
        self.known = {*self.variables, *(symbol(reaction.name) for reaction in elements.reactions)}
        self.local_parameters = elements.local_parameters
        self.time_dependent = find_time_dependent_formulas(elements)
        original_ids = {name: identifier for identifier, name in draft.renamed.items()}
        sheets.ids.update(original_ids.get(key.value, key.value) for key in self.known)
        self.aliases: dict[str, str] = {}
        self.listed: set[Expr] = set()  # in the parameter table
        self.added: dict[Expr, Span] = {}  # parameters of the tables that nothing has read yet
        self.outside: list[str] = []
        self.unvalued: list[str] = []
        self.unused: dict[str, None] = {}
        self.conditions: dict[str, dict[Expr, Expr]] = {}
        self.periods: dict[str, dict[float, dict[Expr, Expr]]] = {}
        self.observables: dict[str, Observable] = {}
        self.protocols: dict[tuple[str, ...], Protocol] = {}

    def read(self) -> Problem:
        first = self.index.version == 1
        steps = (
            ("mapping", self.mapping, ("petabEntityId",)),
            ("parameter", self.parameter, ("parameterId", "estimate")),
            (
                "condition",
                self.condition if first else self.change,
                ("conditionId",) if first else ("conditionId", "targetId", "targetValue"),
            ),
            ("experiment", self.period, ("experimentId", "time", "conditionId")),
            ("observable", self.observable, ("observableId", "observableFormula", "noiseFormula")),
            (
                "measurement",
                self.measurement,
                ("observableId", "time", "measurement", *["simulationConditionId"] * first),
            ),
        )
        for kind, step, columns in steps:
            for row in self.sheets.rows(self.index.files[kind], *columns):
                with self.problems:
                    step(row)
            self.problems.raise_if_any()  # later tables would only repeat it
        idle = [key.value for key in self.added if key in self.listed]
        for key in self.added.keys() - self.listed:
            message = (
                f"a condition sets `{key.value}`, which neither the model nor an observable has"
            )
            hint = did_you_mean(
                key.value, [other.value for other in self.known if other is not key]
            )
            self.problems.add("unknown-name", message, self.added[key], hint)
        self.problems.raise_if_any()
        notes = (
            (
                self.unvalued,
                (
                    "No finite nominal value is given for {}: the model's "
                    "is used, or else one within the bounds."
                ),
            ),
            (self.outside, "The value of {} is outside its bounds."),
            (idle, "Nothing reads {} of the parameter table."),
            (self.unused, "The parameter table's {} is not used."),
            (
                self.sheets.doubted,
                "The column {} is ignored, though PEtab has one with a similar name.",
            ),
        )
        self.draft.notes += [note.format(listing(names)) for names, note in notes if names]
        if not self.found.measurements:
            self.draft.notes.append("The problem has no measurements.")
        return self.found

    def mapping(self, row: Row) -> None:
        model_id = row.text("modelEntityId")
        if model_id in self.local_parameters:
            self.aliases[row.declare_id("petabEntityId")] = self.local_parameters[model_id].value
        elif model_id:
            self.aliases[row.declare_id("petabEntityId")] = row.identifier("modelEntityId")

    def parameter(self, row: Row) -> None:
        key, variable = self._settable(row, "parameterId", row.declare_id("parameterId"))
        if key in self.listed:
            raise row.wrong("parameterId", f"`{key.value}` is listed twice")
        self.listed.add(key)
        variable.start = choose_value(row, variable.start)
        if is_estimated(row):
            lower, upper = read_bounds(row)
            if not lower <= variable.start.value <= upper:
                self.outside.append(key.value)
        if is_estimated(row) and (variable.kind != "parameter" or variable.rate):
            message = f"`{key.value}` is not a constant parameter, so it cannot be estimated"
            raise row.wrong("parameterId", message, "set it to a new parameter in a condition")
        if is_estimated(row) and (prior := prior_of(row)):
            self.found.priors[key.value] = prior
        elif is_estimated(row):
            self.draft.notes.append(f"The bounds of `{key.value}` are equal, so it stays fixed.")
        if not has_nominal_value(row):
            self.unvalued.append(key.value)
        self.unused |= {column: None for column in UNUSED if row.text(column)}

    def condition(self, row: Row) -> None:
        """Version 1 has a row for each condition, and a column for each target."""
        name = self._new(row, "conditionId", self.conditions)
        changes = self.conditions[name] = {}
        for column in row.table.headings:
            if column.lower() not in ("conditionid", "conditionname"):
                target = self._target(row, column, column)
                if row.text(column):
                    changes[target] = row.formula(column, self._name)

    def change(self, row: Row) -> None:
        changes = self.conditions.setdefault(row.declare_id("conditionId"), {})
        target = self._target(row, "targetId", row.declare_id("targetId"))
        if target in changes:
            raise row.wrong("targetId", f"this condition sets `{target.value}` twice")
        if row.text("targetValue"):
            changes[target] = row.formula("targetValue", self._name)

    def period(self, row: Row) -> None:
        periods, time = (
            self.periods.setdefault(row.declare_id("experimentId"), {}),
            row.number("time"),
        )
        changes = self._find(row, "conditionId", self.conditions) if row.text("conditionId") else {}
        if time == math.inf or not changes.keys().isdisjoint(periods.setdefault(time, {})):
            raise row.wrong("time", "this time is infinite, or has two conditions for one target")
        periods[time] |= changes

    def observable(self, row: Row) -> None:
        identifier = self._new(row, "observableId", self.observables)
        placeholders = {role: self._placeholders(row, role, identifier) for role in ROLES}
        local = {
            word: symbol(f"placeholder {word}") for words in placeholders.values() for word in words
        }

        def names(word: str, span: Span) -> Expr:
            return local.get(word) or self._name(word, span)

        formula = row.formula("observableFormula", names)
        name = identifier if formula is symbol(identifier) else self.draft.fresh(identifier)
        local.setdefault(identifier, symbol(name))
        spread, noise = (
            row.formula("noiseFormula", names),
            row.word("noiseDistribution", DISTRIBUTIONS, "normal"),
        )
        scale, _, noise = noise.rpartition("-")
        scale = scale or row.word("observableTransformation", ("lin", "log", "log10"), "lin")
        self.observables[identifier] = Observable(
            name,
            formula,
            noise if scale == "lin" else f"log{noise}",
            node("mul", (node("ln", (number(10),)), spread)) if scale == "log10" else spread,
            {role: [local[word] for word in words] for role, words in placeholders.items()},
        )

    def measurement(self, row: Row) -> None:
        observable, overrides = (
            self._find(row, "observableId", self.observables),
            dict[Expr, Expr](),
        )
        for role, placeholders in observable.placeholders.items():
            column = f"{role}Parameters"
            if len(parts := row.parts(column)) != len(placeholders):
                what = (
                    f"`{observable.name}` has {len(placeholders)} "
                    f"placeholders, but {len(parts)} values are given"
                )
                raise row.wrong(column, what)
            overrides |= {
                key: row.formula(column, self._name, part)
                for key, part in zip(placeholders, parts, strict=True)
            }
        protocol, time = self._protocol(row), row.number("time")
        if time < next((start for start, _ in protocol.periods if start > -math.inf), 0):
            raise row.wrong("time", "this is before the experiment starts")
        value = row.number("measurement")
        if not math.isfinite(value) or (observable.noise.startswith("log") and value <= 0):
            raise row.wrong(
                "measurement", "a finite number is needed, and a positive one on a log scale"
            )
        self.found.measurements.append(Measurement(observable, protocol, time, value, overrides))

    def _protocol(self, row: Row) -> Protocol:
        first = self.index.version == 1
        columns = (
            ("preequilibrationConditionId", "simulationConditionId") if first else ("experimentId",)
        )
        key = tuple(map(row.text, columns))
        if key not in self.protocols:
            if first:
                periods = {0.0: self._find(row, columns[-1], self.conditions)}
                if key[0]:
                    periods[-math.inf] = earlier = self._find(row, columns[0], self.conditions)
                    periods[0.0] = self._defaults(earlier) | periods[0.0]
            else:
                periods = dict(self._find(row, columns[0], self.periods)) if key[0] else {}
            if max(periods, default=-math.inf) == -math.inf:
                periods[0.0] = {}
            name = " then ".join(filter(None, key)) or "default"
            self.protocols[key] = Protocol(
                name, tuple((time, self._fix_time(periods[time], time)) for time in sorted(periods))
            )
        return self.protocols[key]

    def _fix_time(self, changes: Changes, period_start: float) -> Changes:
        return {
            target: fix_time(value, period_start, self.time_dependent)
            for target, value in changes.items()
        }

    def _defaults(self, changes: Changes) -> dict[Expr, Expr]:
        """In version 1, only the state carries over from pre-equilibration."""
        constants = {key: self.variables[key] for key in changes}
        return {
            key: freeze_at_start(one.start or ONE)
            for key, one in constants.items()
            if one.kind != "species" and not one.rate
        }

    def _placeholders(self, row: Row, role: str, identifier: str) -> list[str]:
        if self.index.version > 1:
            return row.parts(f"{role}Placeholders")
        formulas = f"{row.text('observableFormula')} {row.text('noiseFormula')}"
        numbers = re.findall(rf"\b{role}Parameter(\d{{1,3}})_{identifier}\b", formulas)
        return [
            f"{role}Parameter{n + 1}_{identifier}" for n in range(max(map(int, numbers), default=0))
        ]

    def _name(self, word: str, span: Span) -> Expr:
        key = symbol(self.draft.name(self.aliases.get(word, word)))
        if key in self.known and (key is not TIME):
            self.added.pop(key, None)
            return key
        if word.lower() in LITERALS:
            return LITERALS[word.lower()]
        message = f"`{word}` is not in the model, nor in the parameter table"
        raise mistake(
            "unknown-name", message, span, did_you_mean(word, [key.value for key in self.known])
        )

    def _settable(self, row: Row, column: str, identifier: str) -> tuple[Expr, Variable]:
        """What is not in the model becomes a parameter of it."""
        identifier = self.aliases.get(identifier, identifier)
        if not IDENTIFIER.fullmatch(identifier):
            raise row.wrong(column, f"`{identifier}` is not an id")
        key = symbol(self.draft.name(identifier))
        if key not in self.known:
            if (name := self.draft.fresh(identifier)) != identifier:
                self.draft.renamed[identifier] = name
            self.known.add(key := symbol(name))
            self.sheets.ids.add(identifier)
            self.variables[key] = Variable("parameter", row.span(column), None)
            self.added[key] = row.span(column)
        if key not in self.variables or self.variables[key].rule:
            raise row.wrong(column, f"the model computes `{identifier}`, so it cannot be set")
        return key, self.variables[key]

    def _target(self, row: Row, column: str, identifier: str) -> Expr:
        key, variable = self._settable(row, column, identifier)
        if key.value in self.found.priors:
            raise row.wrong(column, f"`{identifier}` is estimated, so no condition may set it")
        self.found.targets.add(key)
        if variable.kind == "parameter" and key not in self.listed:
            variable.kind, variable.start = "input", variable.start or NAN
        return key

    def _new(self, row: Row, column: str, existing: Mapping[str, object]) -> str:
        if (name := row.declare_id(column)) in existing:
            raise row.wrong(column, f"`{name}` is listed twice")
        return name

    def _find[T](self, row: Row, column: str, among: Mapping[str, T]) -> T:
        if (name := row.identifier(column)) not in among:
            raise row.wrong(column, f"there is no `{name}`", did_you_mean(name, among))
        return among[name]
