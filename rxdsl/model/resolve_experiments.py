"""Resolves the lines of an experiment."""

from collections.abc import Callable, Mapping

import numpy as np

from rxdsl.diagnostics import Span, StudyError, choose_from, mistake
from rxdsl.model.experiment import (
    ENGINES,
    NOISES,
    Comparison,
    Dose,
    Experiment,
    Observe,
    RunUntil,
    Set,
    Settle,
    Step,
    observed,
)
from rxdsl.model.expr import ONE, TIME, ZERO, Expr, number, symbol, symbols
from rxdsl.model.frame import Array, Frame, comparable, groups, row_value
from rxdsl.model.functions import spelled_out
from rxdsl.model.grids import is_spacing, read_grid
from rxdsl.model.likeness import Likeness
from rxdsl.model.numeric import evaluate
from rxdsl.model.quantities import KINDS, Quantities
from rxdsl.model.resolve_rows import Rows
from rxdsl.model.scope import RESERVED, data_column, required_arguments, word
from rxdsl.model.variation import read_variation
from rxdsl.syntax import tree


def resolve_experiments(sections: list[tree.Section], names: Quantities) -> dict[str, Experiment]:
    def borrows(section: tree.Section) -> bool:
        return any(step.kind == "like" for step in section.all(tree.Step))

    found: dict[str, Experiment] = {}
    for section in sorted(sections, key=borrows):
        found[section.name.name] = _experiment(section, names, found)
    return {section.name.name: found[section.name.name] for section in sections}


def _experiment(
    section: tree.Section, names: Quantities, earlier: Mapping[str, Experiment]
) -> Experiment:
    failures = names.problems.failures
    reader, frame = _Reader(names, Rows(section, names), earlier), Frame()
    for step in section.all(tree.Step):
        with names.problems:
            if step.kind not in ("data", "scan"):
                getattr(reader, step.kind)(step)
    with names.problems:
        frame = reader.rows.frame(section.name.span)
    whole = names.sound and not section.damaged and names.problems.failures == failures
    for name, span in reader.scans_unused(section) if whole else ():
        hint = f"a scan variable is local; write `scan level = …` and `set {name} = level`"
        names.problems.add(
            "unused",
            f"nothing here reads `{name}`",
            span,
            hint if name in names.scope.kinds else None,
        )
    return Experiment(
        section.name.name,
        tuple(reader.steps),
        reader.start or ZERO,
        reader.engine,
        reader.replicates,
        section.name.span,
        whole,
        frame,
        reader.comparisons,
        reader.rows.results,
        reader.noises,
        engine_span=reader.engine_span,
    )


class _Reader:
    """One method for each kind of line, named as in the grammar."""

    def __init__(self, names: Quantities, rows: Rows, earlier: Mapping[str, Experiment]) -> None:
        self.names, self.scope, self.rows = names, names.scope, rows
        self.earlier = earlier
        self.likeness: Likeness | None = None
        self.steps: list[Step] = []
        self.local: dict[str, Expr] = {}
        self.observed: list[str] = []
        self.comparisons: dict[str, Comparison] = {}
        self.noises: dict[str, str] = {}
        self.start: Expr | None = None
        self.engine: str | None = None
        self.engine_span: Span | None = None
        self.replicates: int | None = None

    @property
    def _place(self) -> int:
        """A number for the next step, which no step that it has borrowed can have."""
        return len(self.steps) + (len(self.likeness.other.steps) if self.likeness else 0)

    def scans_unused(self, section: tree.Section) -> list[tuple[str, Span]]:
        read = {part.name for part in tree.walk(section) if isinstance(part, tree.Name)}
        scanned = [step.bindings[0].name for step in section.all(tree.Step) if step.kind == "scan"]
        return [(name.name, name.span) for name in scanned if name.name not in read]

    def option(self, step: tree.Step) -> None:
        name, value = step.bindings[0].name, step.bindings[0].value
        if name.name not in ("engine", "replicates"):
            hint = choose_from(name.name, ("engine", "replicates"))
            if name.name in self.scope.kinds:
                hint = f"to change it, write `set {name.name} = …`"
            raise mistake("unknown-argument", f"`{name.name}` is not an option", name.span, hint)
        if getattr(self, name.name) is not None:
            raise mistake("duplicate", f"`{name.name}` is given twice", name.span)
        if name.name == "engine":
            self.engine = word(value, "`engine`", ENGINES)
            self.engine_span = value.span
        else:
            self.replicates = self.names.whole_number(value, "`replicates`", 1)

    def like(self, step: tree.Step) -> None:
        if self.likeness or not all(
            isinstance(one, Set) and not one.variates for one in self.steps
        ):
            raise mistake(
                "order", "`like` comes once, and only `set` may come before it", step.span
            )
        assert step.values[0] is not None
        self.likeness = Likeness(step.values[0], self.names, self.earlier)
        self.steps += self.likeness.protocol()
        if self.likeness.other.start is not ZERO:
            self.start = self.start or self.likeness.fixed(self.likeness.other.start)

    def start_at(self, step: tree.Step) -> None:
        if self.start or any(isinstance(earlier, RunUntil) for earlier in self.steps):
            raise mistake("order", "`start at` comes once, before the first run", step.span)
        self.start = self._condition(step.values[0])
        if not set(self.local.values()).isdisjoint(symbols(self.start)):
            raise mistake("level", "the start time may not depend on an observation", step.span)
        if cause := self.names.cause(self.start, (self.names.with_state, self.names.with_time)):
            raise mistake("level", f"the start time may not depend on {cause}", step.span)

    def run(self, step: tree.Step) -> None:
        (end,) = step.values
        self.steps.append(RunUntil(self._condition(end), step.span))
        column = data_column(end) if end else None
        if end and column and self.rows.table is not None:
            factor = self.rows.table.get_unconverted_time_factor(column.name)
            if factor != 1:
                conversion = f"* {factor:g}" if factor > 1 else f"/ {1 / factor:g}"
                raise mistake(
                    "data",
                    f"the column `{column.name}` is not in the study's unit of time",
                    end.span,
                    f"write `{end.span.text} {conversion}`, or change `time` in the `study` block",
                )

    def settle(self, step: tree.Step) -> None:
        self.steps.append(Settle(step.span))

    def equilibrate(self, step: tree.Step) -> None:
        self.steps.append(Settle(step.span, in_time=True))

    def set(self, step: tree.Step) -> None:
        self.steps.append(Set(self._assignments(step), step.span))

    def draw(self, step: tree.Step) -> None:
        (written,), key = step.values, symbol(f"cell variate {self._place}")
        assert step.name is not None and written is not None
        self.scope.find(step.name, *KINDS.values())
        variate, value = read_variation(
            written, self._condition, symbol(step.name.name), key, self._place
        )
        if TIME in symbols(value, *variate.shape):
            raise mistake("level", "a distribution cannot depend on `t`", written.span)
        self.steps.append(Set({step.name.name: value}, step.span, {key: variate}))

    def timed_set(self, step: tree.Step) -> None:
        (when,) = step.values
        assert when is not None
        if is_spacing(when):
            times = [number(time) for time in read_grid(when, self.names)[0]]
        else:
            times = [
                self._condition(item)
                for item in (when.items if isinstance(when, tree.List) else [when])
            ]
        if len(dict.fromkeys(times)) < len(times):
            raise mistake("duplicate", "a time is listed twice", when.span)
        self.steps.append(Dose(tuple(times), self._assignments(step), step.span))

    def _assignments(self, step: tree.Step) -> dict[str, Expr]:
        values = {}
        for binding in step.bindings:
            with self.names.problems:
                name, value = binding.name.name, self._condition(binding.value)
                drives = step.kind == "set" and self._is_drive(name)
                kind = "input" if drives else self.scope.find(binding.name, *KINDS.values())
                if name in values:
                    raise mistake("duplicate", f"`{name}` is set twice", binding.name.span)
                if step.kind == "set" and kind != "input" and TIME in symbols(value):
                    message = f"only an input may be set to a formula of `t`; `{name}` is a {kind}"
                    raise mistake("level", message, binding.value.span)
                if step.kind != "set" and kind == "input" and TIME in symbols(value):
                    hint = "write the whole time course in one `set`, with `step` or `if`"
                    raise mistake(
                        "level",
                        "`at … set` gives a value, not a formula of `t`",
                        binding.value.span,
                        hint,
                    )
                values[name] = value
        return values

    def _is_drive(self, name: str) -> bool:
        """A definition of time and parameters alone, which is how SBML writes an input."""
        key = symbol(name)
        timed = key in self.names.with_time and key not in self.names.with_state
        return self.scope.kinds.get(name) == "definition" and timed and not self.names.traces(key)

    def observe(self, step: tree.Step) -> None:
        name, (formula, against, noise) = step.name, step.values
        assert name is not None
        if name.name in self.observed:
            hint = f"give this one a name of its own: `observe later = {name.name}`"
            raise mistake("duplicate", f"`{name.name}` is observed twice", name.span, hint)
        if name.name in RESERVED:
            raise mistake("reserved", f"`{name.name}` is a reserved word", name.span)
        self.observed.append(name.name)
        lender = None if formula else self._lender(name)
        try:
            if lender:
                value = lender.readout(name.name)
            else:
                value = self.rows.require(
                    self.rows.lower(formula or name, self.local, results=True)
                )
            self.steps.append(Observe(name.name, value, name.span))
        finally:
            if formula or (lender and name.name not in self.scope.kinds):
                self.local[name.name] = observed(name.name)
        if lender and not (against or noise) and (known := lender.noise(name.name)):
            self.noises[name.name], level = known
            self.steps += [Observe(f"{name.name} noise", level, name.span)] if level else []
        if against or noise:
            comparison = self._comparison(name.name, against, noise)
            self.comparisons |= {name.name: comparison} if against else {}
            self.noises |= {name.name: comparison.noise} if comparison.noise else {}

    def _lender(self, name: tree.Name) -> Likeness | None:
        """The experiment that this one is like, if it observes the name."""
        if self.likeness and name.name in self.likeness.formulas:
            return self.likeness
        for other in self.earlier.values() if name.name not in self.scope.kinds else ():
            if name.name not in self.rows.scans and any(
                isinstance(step, Observe) and step.name == name.name for step in other.steps
            ):
                message = f"`{name.name}` is a readout of `{other.name}`, and not of the model"
                raise mistake("unknown-name", message, name.span, f"start with `like {other.name}`")
        return None

    def _comparison(
        self, name: str, against: tree.Node | None, noise: tree.Node | None
    ) -> Comparison:
        """The data and the noise level become observations too, under names with a space."""
        target = self.rows.lower_measurement(against, self.local) if against else ONE
        kind, given = None, {}
        present = self._present(target)
        if against:
            self.steps.append(Observe(f"{name} data", target, against.span))
        if noise:
            kind = noise.function.name if isinstance(noise, tree.Call) else noise.span.text
            if not isinstance(noise, tree.Call) or kind not in NOISES:
                raise mistake(
                    "noise", f"`{kind}` is not a noise model", noise.span, choose_from(kind, NOISES)
                )
            given = required_arguments(noise, NOISES[kind], ())
        grouping = given.pop("scale", None) if kind in ("normal", "lognormal") else None
        if noise and kind != "poisson":
            if len(given) != 1:
                raise mistake(
                    "argument", f"`{kind}` needs one `{NOISES[kind or ''][0]}`", noise.span
                )
            (written,) = given.values()
            spread = self.rows.lower(written, self.local, results=True)
            if grouping and (
                self.names.cause(spread, (self.names.with_state,))
                or not set(self.local.values()).isdisjoint(symbols(spread))
            ):
                message = (
                    "with `scale`, the noise is in the data's units, so it cannot follow the model"
                )
                raise mistake("noise", message, written.span, "for relative noise, use `lognormal`")
            self.steps.append(Observe(f"{name} noise", spread, written.span))
            self._check(
                spread,
                present,
                lambda x: x > 0,
                "a noise level must be given, and positive",
                written,
            )
        if against is None:
            return Comparison(kind, None)
        if kind in ("lognormal", "loglaplace"):
            self._check(
                target, present, lambda x: x > 0, f"`{kind}` data must be positive", against
            )
        if kind == "poisson":
            whole = "`poisson` data must be whole numbers, from 0 up"
            self._check(target, present, lambda x: (x >= 0) & (x == np.floor(x)), whole, against)
        if not present.any():
            raise mistake("data", "every cell of these data is empty", against.span)
        return Comparison(kind, self._grouping(grouping, name) if grouping else None)

    def _present(self, target: Expr) -> Array:
        columns = [self.rows.values[leaf] for leaf in symbols(target) if leaf in self.rows.values]
        return np.atleast_1d(~np.isnan(columns).any(axis=0))

    def _check(
        self,
        expr: Expr,
        present: Array,
        holds: Callable[[Array], Array],
        rule: str,
        written: tree.Node,
    ) -> None:
        """Judge what the data alone decide, in the rows that have an observation."""
        rows, columns = self.rows, [leaf for leaf in symbols(expr) if leaf in self.rows.values]
        known = {**self.names.constants, **rows.values}
        if all(leaf in known for leaf in symbols(expr)) and not self.names.traces(expr):
            sound = holds(np.asarray(evaluate(spelled_out([expr]), known)[0]))
        else:
            sound = self._present(expr)
        for row in np.flatnonzero(present & ~sound)[:1]:
            if columns and rows.table is not None:
                column = rows.columns[columns[0]]
                raise mistake(
                    "data",
                    f"{rule} ({rows.table.place(row, column)})",
                    rows.table.span(row, column),
                )
            raise mistake("value", rule, written.span)

    def _grouping(self, written: tree.Node, name: str) -> Expr:
        """The row value that numbers the groups, each of which gets a factor of its own."""
        if not (
            isinstance(written, tree.Call)
            and written.function.name == "per"
            and all(map(data_column, written.arguments))
        ):
            hint = "write `scale = per(data.gel)`, or `per()` for one factor"
            raise mistake("argument", "`scale` says which rows share a factor", written.span, hint)
        columns = [
            self.rows.texts(c.name, c.span) for c in map(data_column, written.arguments) if c
        ]
        if self.rows.table is None:
            raise (
                StudyError()
                if self.rows.has_data
                else mistake("data", "`per` needs data", written.span)
            )
        key = row_value(f"group of {name}")
        self.rows.values[key] = groups(
            [comparable(cells) for cells in columns], len(self.rows.table)
        )[1]
        return key

    def _condition(self, written: tree.Node | None) -> Expr:
        assert written is not None
        return self.rows.require(
            self.names.momentary(written, self.rows.lower(written, self.local))
        )
