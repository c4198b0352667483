"""Writes measurements as experiments: one for each shape of protocol, with a table of its rows."""

import csv
import io
import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from rxdsl.formats.petab.clock import Timing
from rxdsl.formats.petab.problem import Measurement, Observable, Protocol
from rxdsl.formats.sbml.elements import Variable
from rxdsl.model.expr import ZERO, Expr, node, number, select, substitute, symbol, symbols, total
from rxdsl.model.printing import formula, number_text
from rxdsl.model.tables.cells import is_empty

SPREADS = {"normal": "sd", "lognormal": "sd_log", "laplace": "scale", "loglaplace": "scale"}


@dataclass
class Line:
    """A row of an experiment's table: one protocol and time, and at most one value of anything."""

    protocol: Protocol
    time: float
    measured: dict[Observable, Measurement] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Shape:
    equilibrates: bool
    periods: int  # that have begun by the time of the measurement
    steady: bool  # measured at the steady state
    # The periods and targets that other rows could not set to themselves without effect.
    exclusive_targets: frozenset[tuple[int, Expr]]

    @property
    def name(self) -> str:
        kind = "steady_states" if self.steady else "time_courses"
        return f"{kind}_after_equilibration" if self.equilibrates else kind


def arrange(
    measurements: Sequence[Measurement], variables: Mapping[Expr, Variable]
) -> dict[Shape, list[Line]]:
    lines: dict[Shape, dict[tuple[Protocol, float, int], Line]] = {}
    repeats = Counter[tuple[Protocol, float, Observable]]()
    for one in measurements:
        periods = [period for period in one.protocol.periods if period[0] <= one.time]
        exclusive_targets = frozenset(
            (index, key)
            for index, (_, changes) in enumerate(periods)
            for key in changes
            if not _is_self_assignment_neutral(variables[key], index, variables)
        )
        shape = Shape(
            periods[0][0] == -math.inf, len(periods), one.time == math.inf, exclusive_targets
        )
        rows = lines.setdefault(shape, {})
        key = one.protocol, one.time, repeats[one.protocol, one.time, one.observable]
        repeats[one.protocol, one.time, one.observable] += 1
        rows.setdefault(key, Line(one.protocol, one.time)).measured[one.observable] = one
    return {shape: list(rows.values()) for shape, rows in lines.items()}


def _is_self_assignment_neutral(
    variable: Variable, period_index: int, variables: Mapping[Expr, Variable]
) -> bool:
    """Whether `set x = x` changes nothing, whatever else is set at the same time."""
    if period_index == 0:  # it would replace an initial assignment by its value
        return not symbols(variable.start or ZERO)
    # It would keep the concentration where a rule changes the size, and the amount has to stay.
    compartment = variable.compartment if variable.concentration else None
    return not (compartment and variables[compartment].rule)


class Experiment:
    def __init__(
        self, shape: Shape, lines: list[Line], variables: Mapping[Expr, Variable], timing: Timing
    ) -> None:
        self.lines, self.variables = lines, variables
        settle = "equilibrate" if timing.matters else "settle"
        self.observables = list(dict.fromkeys(key for line in lines for key in line.measured))
        self.columns: dict[str, list[str]] = {one.name: [] for one in self.observables}
        time = self._add("time", [number_text(0 if shape.steady else line.time) for line in lines])
        condition = self._add("condition", [line.protocol.name for line in lines])
        self.columns = {key: self.columns[key] for key in (time, condition)} | self.columns
        self.steps: list[str] = []
        first_index = int(shape.equilibrates)  # of the periods in real time
        start_times = {
            index: self._varying(
                f"start_{index}", [number(line.protocol.periods[index][0]) for line in lines]
            )
            for index in range(first_index, shape.periods)
        }
        first_time = start_times[first_index]
        if first_time is not ZERO:
            self.steps.append(f"start at {formula(first_time)}")
        if shape.equilibrates:
            offset = timing.offset if first_time is not ZERO else None
            if offset:
                self.steps.append(f"set {offset.value} = {formula(first_time)}")
            self._set(0, "_before")
            self.steps.append(settle)
            if offset:
                self.steps.append(f"set {offset.value} = 0")
        self._set(first_index, "")
        for index in range(first_index + 1, shape.periods):
            start_time = start_times[index]
            if timing.events:
                margin = (node("abs", (start_time,)) + node("abs", (first_time,))) * 1e-15
                self.steps.append(
                    f"run until {formula(start_time - margin)}  # the condition precedes events"
                )
            else:
                self.steps.append(f"run until {formula(start_time)}")
            self._set(index, f"_{index}")
        self.steps.append(settle if shape.steady else f"run until data.{time}")
        self.steps += map(self._observe, self.observables)
        if shape.steady:
            del self.columns[time]

    def text(self, name: str, file: str) -> str:
        body = "".join(f"  {step}\n" for step in (f'data "{file}"', *self.steps))
        return f"experiment {name} {{\n{body}}}\n"

    def table(self) -> bytes:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [self.columns, *zip(*self.columns.values(), strict=True)]
        )
        return text.getvalue().encode()

    def _set(self, index: int, suffix: str) -> None:
        changes = [line.protocol.periods[index][1] for line in self.lines]
        targets = dict.fromkeys(key for change in changes for key in change)
        if index:  # PEtab keeps concentrations when it changes a compartment's size
            targets |= {
                key: None
                for key, one in self.variables.items()
                if one.concentration and one.compartment in targets and not one.rule
            }
        values = {
            key: self._varying(key.value + suffix, [change.get(key, key) for change in changes])
            for key in targets
        }
        parts = [f"{key.value} = {formula(value)}" for key, value in values.items()]
        if any(self._may_change(leaf, targets) for leaf in symbols(*values.values())) or any(
            self.variables[key].compartment in targets for key in targets
        ):
            parts = [", ".join(parts)]  # they take effect at once
        self.steps += [f"set {part}" for part in parts]

    def _may_change(self, leaf: Expr, targets: Container[Expr]) -> bool:
        """Whether setting `targets` one after another could change the value of `leaf`."""
        if leaf.value.startswith("data."):
            return False
        variable = self.variables.get(leaf)
        if leaf in targets or variable is None or variable.kind != "parameter" or variable.rule:
            return True
        return bool(symbols(variable.start or ZERO))

    def _observe(self, observable: Observable) -> str:
        found = [line.measured.get(observable) for line in self.lines]
        filler = next(filter(None, found))
        self.columns[observable.name] = [number_text(one.value) if one else "" for one in found]
        given = {
            key: self._varying(
                f"{observable.name}_{role}_{place}",
                [(one or filler).overrides[key] for one in found],
            )
            for role, keys in observable.placeholders.items()
            for place, key in enumerate(keys, 1)
        }
        value, spread = map(formula, substitute([observable.formula, observable.spread], given))
        head = observable.name if value == observable.name else f"{observable.name} = {value}"
        noise = f"{observable.noise}({SPREADS[observable.noise]} = {spread})"
        return f"observe {head} against data.{observable.name} ~ {noise}"

    def _varying(self, name: str, values: list[Expr]) -> Expr:
        """A formula that has each row's value. Numbers go in one column, and names in another."""
        if len(set(values)) == 1:
            return values[0]
        terms, labels = [], dict[Expr, str]()
        if any(value.op == "number" and value is not ZERO for value in values):
            cells = [
                number_text(v.value if v.op == "number" and math.isfinite(v.value) else 0)
                for v in values
            ]
            terms.append(symbol(f"data.{self._add(name, cells)}"))
        taken = {"number"}
        for value in dict.fromkeys(values):
            if value.op != "number" or not math.isfinite(value.value):
                label = value.value if value.op == "symbol" else "formula"
                while label.casefold() in taken or is_empty(
                    label
                ):  # texts match in any letter case
                    label += "_"
                labels[value] = label
                taken.add(label.casefold())
        if labels:
            column = self._add(f"{name}_is", [labels.get(value, "number") for value in values])
            terms += [
                select(symbol(f'data.{column} == "{label}"'), value, 0)
                for value, label in labels.items()
            ]
        return total(terms)

    def _add(self, name: str, cells: list[str]) -> str:
        while name in self.columns:
            name += "_"
        self.columns[name] = cells
        return name
