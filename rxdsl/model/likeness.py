"""`like other[condition]`: the protocol and readouts that some rows of an experiment share."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rxdsl.diagnostics import StudyError, listing, mistake
from rxdsl.model.experiment import Dose, Experiment, Observe, RunUntil, Set, Step, observed
from rxdsl.model.expr import Expr, number, substitute, symbols
from rxdsl.model.frame import ROW, Array
from rxdsl.model.quantities import Quantities
from rxdsl.model.selection import rows_where
from rxdsl.syntax import tree


class Likeness:
    def __init__(
        self, written: tree.Node, names: Quantities, earlier: Mapping[str, Experiment]
    ) -> None:
        name, self.span = (
            written.rows if isinstance(written, tree.Select) else written,
            written.span,
        )
        if not isinstance(name, tree.Name):
            raise mistake("wrong-kind", "the name of an experiment is needed here", name.span)
        names.scope.find(name, "experiment")
        if name.name not in earlier:
            raise mistake("order", f"`{name.name}` is like another too, so put it first", name.span)
        self.other = earlier[name.name]
        if not self.other.whole:
            raise StudyError()
        self.rows = np.arange(self.other.frame.size)
        if isinstance(written, tree.Select):
            self.rows = rows_where(names, self.other.frame, written.condition)
        steps = [step for step in self.other.steps if isinstance(step, Observe)]
        self.formulas = {step.name: step.value for step in steps}

    def protocol(self) -> list[Step]:
        """Without the readouts, and without the run that leads up to them."""
        steps = [step for step in self.other.steps if not isinstance(step, Observe)]
        if steps and isinstance(steps[-1], RunUntil):
            steps.pop()
        return [self._step(step) for step in steps]

    def readout(self, name: str) -> Expr:
        """In the rows that measure it, if any does."""
        formula = self.formulas[name]
        if not self.other.results.keys().isdisjoint(symbols(formula)):
            raise mistake("level", f"`{name}` reads another experiment, so write it out", self.span)
        own = {observed(other): other for other in self.formulas}
        inner = {key: self.readout(own[key]) for key in symbols(formula) if key in own}
        return self.fixed(substitute([formula], inner)[0], self._measuring(name.split()[0]))

    def noise(self, name: str) -> tuple[str, Expr | None] | None:
        """Its kind and level, unless that differs from one measurement to the next."""
        comparison = self.other.comparisons.get(name)
        if name not in self.other.noises or (comparison and comparison.grouping):
            return None
        try:
            level = self.readout(key) if (key := f"{name} noise") in self.formulas else None
        except StudyError:
            return None
        return self.other.noises[name], level

    def fixed(self, expr: Expr, rows: Array | None = None) -> Expr:
        frame, rows = self.other.frame, self.rows if rows is None else rows
        cells = {key: frame.values[key][rows] for key in symbols(expr) if key in frame.values}
        if any(key.value.startswith("observed ") for key in symbols(expr)):
            raise mistake("level", "this protocol reads its own observations", self.span)
        if differing := [key for key, own in cells.items() if (own != own[0]).any()]:
            columns = dict.fromkeys(
                key.value.removeprefix(ROW).split(" is ")[0] for key in differing
            )
            choice = f"{next(iter(columns))} == …"
            if frame.titles is not None:
                choice = f'condition == "{frame.titles[rows[0]]}"'
            hint = f"choose some, as in `like {self.other.name}[{choice}]`"
            raise mistake("rows", f"these rows differ in {listing(columns)}", self.span, hint)
        return substitute([expr], {key: number(float(own[0])) for key, own in cells.items()})[0]

    def _measuring(self, name: str) -> Array:
        rows = np.intersect1d(self.rows, self.other.measured(name))
        return rows if len(rows) else self.rows

    def _step(self, step: Step) -> Step:
        if isinstance(step, RunUntil):
            return replace(step, end=self.fixed(step.end))
        if isinstance(step, Dose):
            step = replace(step, times=tuple(map(self.fixed, step.times)))
        if isinstance(step, Set):
            variates = step.variates.items()
            shaped = {
                key: replace(one, shape=tuple(map(self.fixed, one.shape))) for key, one in variates
            }
            step = replace(step, variates=shaped)
        if isinstance(step, Set | Dose):
            return replace(step, values={key: self.fixed(x) for key, x in step.values.items()})
        return step
