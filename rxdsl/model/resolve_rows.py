"""Resolves where an experiment's rows come from, and formulas that read them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from rxdsl import limits
from rxdsl.diagnostics import Span, StudyError, mistake
from rxdsl.model.expr import Expr, substitute, symbol, symbols
from rxdsl.model.frame import TITLES, Array, Frame, row_value
from rxdsl.model.grids import read_grid
from rxdsl.model.labels import LabelMatcher, text_test
from rxdsl.model.quantities import Quantities
from rxdsl.model.scope import RESERVED, Locals, Lowering, data_column, reads_results
from rxdsl.model.tables import Table
from rxdsl.model.tables.usage import TableUsage
from rxdsl.syntax import tree


def find_table_usage(section: tree.Section) -> TableUsage:
    """Columns are measured if only `observe` lines read them."""
    observed_columns: set[str] = set()
    protocol_columns: set[str] = set()
    literals = set()
    for step in section.all(tree.Step):
        columns = observed_columns if step.kind == "observe" else protocol_columns
        for part in tree.walk(step):
            if name := data_column(part):
                columns.add(name.name)
            if test := text_test(part):
                literals.add(test[1].value.casefold())
    return TableUsage(
        measured_columns=frozenset(observed_columns - protocol_columns),
        compared_labels=frozenset(literals),
    )


class Rows:
    """Collects the columns that an experiment reads, and in what role."""

    def __init__(self, section: tree.Section, names: Quantities) -> None:
        self.names = names
        self.table: Table | None = None
        self.has_data = False
        self.scans: dict[str, tuple[Array, bool]] = {}
        self.values: dict[Expr, Array] = {}
        self.columns: dict[Expr, str] = {}
        self.conditions: dict[str, Array] = {}
        self.results: dict[Expr, tree.Node] = {}  # outcomes of other experiments
        self.label_matcher = LabelMatcher()
        wanted = {
            name.name: name.span for part in tree.walk(section) if (name := data_column(part))
        }
        for step in section.all(tree.Step):
            with names.problems:
                if step.kind == "data":
                    self._data(step, wanted, find_table_usage(section))
                elif step.kind == "scan":
                    self._scan(step.bindings[0], wanted)

    def lower(self, written: tree.Node, local: Locals, results: bool = False) -> Expr:
        scanned = {name: row_value(name) for name in self.scans}
        return _RowLowering(self, results).whole(written, {**scanned, **local})

    def lower_measurement(self, written: tree.Node, local: Locals) -> Expr:
        """Lower the data of `against`. A cell that several rows share counts in the first only."""
        target = self.lower(written, local)
        names = {leaf: self.columns[leaf] for leaf in symbols(target) if leaf in self.columns}
        if self.table is None or not names:
            return target
        is_repeated = self.table.find_repeated_rows(names.values())
        if not is_repeated.any():
            return target
        masked_leaves = {}
        for leaf, name in names.items():
            masked_leaves[leaf] = key = row_value(f"{name} is counted once in {len(self.values)}")
            self.values[key] = np.where(is_repeated, np.nan, self.values[leaf])
            self.columns[key] = name
        return substitute([target], masked_leaves)[0]

    def require(self, expr: Expr) -> Expr:
        """Make every column that an expression reads a condition, which no row may lack."""
        for leaf in symbols(expr):
            if leaf in self.columns and self.table is not None:
                name = self.columns[leaf]
                read_column = self.table.numbers if leaf is row_value(name) else self.table.texts
                self.conditions.setdefault(name, np.array(read_column(name)))
        return expr

    def texts(self, name: str, span: Span | None) -> Array:
        """Labels that group rows. Among numbers, a marker such as `NA` is a missing label."""
        return np.array(self.require_table(span).get_group_labels(name))

    def frame(self, span: Span) -> Frame:
        size = 1 if self.table is None else len(self.table)
        frame = Frame(size, self.values, self.conditions)
        if self.table is not None:
            frame = replace(frame, table=self.table, lines=np.arange(size))
            titled = len(self.conditions) > 2 and TITLES not in map(str.lower, self.conditions)
            if titled and self.table.has(TITLES) and not self.table.is_numeric(TITLES):
                with suppress(StudyError):  # some row has none
                    frame = replace(frame, titles=self.texts(TITLES, span))
        for name, (grid, logarithmic) in self.scans.items():
            if frame.size * len(grid) > limits.ROWS:
                raise mistake("limit", f"an experiment has at most {limits.ROWS:,} rows", span)
            frame = frame.crossed(name, grid, logarithmic)
        return frame

    def require_table(self, span: Span | None) -> Table:
        if self.table is None and self.has_data:
            raise StudyError()
        if self.table is None:
            raise mistake(
                "data", "this experiment has no data", span, 'add a line `data "file.csv"`'
            )
        return self.table

    def _data(self, step: tree.Step, wanted: dict[str, Span], usage: TableUsage) -> None:
        if self.has_data:
            raise mistake("duplicate", "an experiment has one `data` file", step.span)
        (file,), self.has_data = step.values, True
        assert isinstance(file, tree.Text)
        self.table = self.names.scope.table(file, wanted, usage)

    def _scan(self, binding: tree.Binding, columns: dict[str, Span]) -> None:
        name = binding.name.name
        if name in (*self.scans, *columns, *RESERVED):
            raise mistake("duplicate", f"`{name}` is taken", binding.name.span)
        self.scans[name] = np.ones(1), False
        self.scans[name] = read_grid(binding.value, self.names)


class _RowLowering(Lowering):
    def __init__(self, rows: Rows, results: bool) -> None:
        super().__init__(rows.names.scope)
        self.rows, self.results = rows, results

    def column(self, written: tree.Node) -> Array | None:
        name = data_column(written)
        if name is None:
            return None
        table = self.rows.require_table(written.span)
        table.require_single_column(name.name)
        return table.numbers(name.name, allow_empty=True)

    def _reject_second_conversion(self, written: tree.Node) -> None:
        """`data.time / 60` may be meant to convert a unit that the table reader has converted."""
        if not isinstance(written, tree.Chain) or self.rows.table is None:
            return
        operands = [written.first, *(operand for _, operand in written.rest)]
        is_product = any(op in ("mul", "div") for op, _ in written.rest)
        if not is_product or not any(isinstance(operand, tree.Number) for operand in operands):
            return
        for name in filter(None, map(data_column, operands)):
            if self.rows.table.get_time_factor(name.name) != 1:
                message = f"`{name.name}` is converted to the study's time unit, and scaled again"
                full_name = self.rows.table.get_full_name(name.name)
                hint = (
                    f'remove the factor, or read the numbers as written with `data."{full_name}"`'
                )
                raise mistake("data", message, written.span, hint)

    def translate(self, written: tree.Node, local: Locals) -> Expr:
        rows = self.rows
        self._reject_second_conversion(written)
        if (test := text_test(written)) and (name := data_column(test[0])):
            key = row_value(f"{name.name} is {test[1].value}")
            labels = np.array(rows.require_table(name.span).texts(name.name))
            matches = rows.label_matcher.match_rows(test[1], name.name, labels, labels)
            rows.values[key] = matches.astype(float)
            rows.columns[key] = name.name
            return (
                key > 0
                if isinstance(written, tree.Operation) and written.op == "eq"
                else ~(key > 0)
            )
        if name := data_column(written):
            key = row_value(name.name)
            if key not in rows.values:
                rows.values[key] = rows.require_table(written.span).numbers(
                    name.name, allow_empty=True
                )
            rows.columns[key] = name.name
            return key
        if self.results and reads_results(written, self.scope, local):
            key = symbol(f"result {len(rows.results)}")
            rows.results[key] = written
            return key
        return super().translate(written, local)
