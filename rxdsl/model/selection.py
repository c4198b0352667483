"""Which rows meet a condition, as in `e.y[dose < 5]`."""

import numpy as np

from rxdsl.diagnostics import listing, mistake
from rxdsl.model.expr import Expr, symbols
from rxdsl.model.frame import Array, Frame, row_value
from rxdsl.model.functions import spelled_out
from rxdsl.model.labels import LabelMatcher, text_test
from rxdsl.model.numeric import evaluate
from rxdsl.model.quantities import Quantities
from rxdsl.model.scope import LITERALS, Locals, Lowering, Scope, data_column
from rxdsl.syntax import tree


def rows_where(names: Quantities, frame: Frame, condition: tree.Node) -> Array:
    lowering = _Conditions(names.scope, frame)
    test, known = lowering.whole(condition, {}), names.constants | lowering.values
    if not lowering.values or any(leaf not in known for leaf in symbols(test)):
        hint = f"these rows have {listing(frame.conditions)}"
        message = "rows are selected by their conditions and plain numbers"
        raise mistake("rows", message, condition.span, hint)
    rows = np.flatnonzero(evaluate(spelled_out([test]), known)[0])
    if not len(rows):
        raise mistake("rows", "no row meets this condition", condition.span)
    return rows


class _Conditions(Lowering):
    """In `e.y[…]`, a name is first of all a condition of the rows, or a column of their data."""

    def __init__(self, scope: Scope, frame: Frame) -> None:
        super().__init__(scope)
        self.frame, self.values = frame, dict[Expr, Array]()
        self.label_matcher = LabelMatcher()

    def _column(self, written: tree.Node, local: Locals) -> tree.Name | None:
        if not isinstance(written, tree.Name) or written.name in local or written.name in LITERALS:
            return data_column(written)
        return (
            written
            if written.name in self.frame.conditions or written.name not in self.scope.kinds
            else None
        )

    def translate(self, written: tree.Node, local: Locals) -> Expr:
        key = row_value(f"test {len(self.values)}")
        if (test := text_test(written)) and (name := self._column(test[0], local)):
            labels, file_labels = self.frame.get_labels(name.name, name.span)
            self.values[key] = self.label_matcher.match_rows(
                test[1], name.name, labels, file_labels
            )
            return (
                key > 0
                if isinstance(written, tree.Operation) and written.op == "eq"
                else ~(key > 0)
            )
        if name := self._column(written, local):
            cells = self.frame.column(name.name, name.span)
            if cells.dtype.kind != "f":
                raise mistake(
                    "rows", f"`{name.name}` holds text", name.span, 'compare it: `== "…"`'
                )
            self.values[key] = cells
            return key
        return super().translate(written, local)
