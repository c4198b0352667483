"""PEtab's tables, read cell by cell so that every mistake has its place."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from rxdsl.diagnostics import Span, StudyError, choose_from, mistake
from rxdsl.formats.mathml import infix
from rxdsl.model.expr import Expr, number
from rxdsl.model.tables import Table, cells, read_table

OPTIONAL = (  # a misspelt one would silently get its default
    *("preequilibrationConditionId", "experimentId", "observableParameters", "noiseParameters"),
    *("observableTransformation", "noiseDistribution", "parameterScale", "nominalValue"),
    *("objectivePriorType", "objectivePriorParameters", "priorDistribution"),
)
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
NOT_A_NUMBER = ("nan", "NaN", "NAN")
NOT_AVAILABLE = ("NA", "na", "N/A", "n/a", "#N/A")  # as R and spreadsheets write an empty cell
Names = Callable[[str, Span], Expr]


def _has_chained_comparison(formula: str) -> bool:
    has_comparison = [False]  # in the current operand, for each open bracket
    for token in re.findall(r"[<>]=?|[=!]=|&&|\|\||[(),]", formula):
        if token == "(":
            has_comparison.append(False)
        elif token == ")":
            del has_comparison[max(len(has_comparison) - 1, 1) :]  # the parser reports a stray one
        elif token in ("&&", "||", ","):
            has_comparison[-1] = False
        elif has_comparison[-1]:
            return True
        else:
            has_comparison[-1] = True
    return False


@dataclass(frozen=True, slots=True)
class Row:
    table: Table
    index: int
    ids: set[str]  # that the model and the tables have declared so far

    def text(self, column: str) -> str:
        """Empty if the table has no such column."""
        text = self._read_cell(column)
        is_missing = text in NOT_A_NUMBER or (text in NOT_AVAILABLE and text not in self.ids)
        return "" if is_missing else text

    def declare_id(self, column: str) -> str:
        """The id that this cell introduces. From here on it is not read as a missing value."""
        if IDENTIFIER.fullmatch(text := self._read_cell(column)):
            self.ids.add(text)
        return self.identifier(column)

    def span(self, column: str) -> Span:
        return self.table.span(self.index, column if self.table.has(column) else None)

    def wrong(self, column: str, what: str, hint: str | None = None) -> StudyError:
        message = f"{self.table.place(self.index, column)}: {what}"
        return mistake("petab", message, self.span(column), hint)

    def identifier(self, column: str) -> str:
        if not IDENTIFIER.fullmatch(text := self.text(column)):
            what = f"`{text}` is not an id" if text else "an id is needed"
            raise self.wrong(column, what, "an id has letters, digits and `_`")
        return text

    def word(self, column: str, choices: Sequence[str], default: str | None = None) -> str:
        text = self.text(column) or default or ""
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise self.wrong(column, f"`{text}` is not a choice here", choose_from(text, choices))

    def number(self, column: str, text: str | None = None) -> float:
        """`text` is a part of the cell."""
        text = self.text(column) if text is None else text
        value = self._number(text)
        if value is None:
            what, fix = (
                cells.fault(text, self.table.decimal_mark) if text else ("a number is needed", None)
            )
            raise self.wrong(column, what, fix)
        return value

    def formula(self, column: str, names: Names, text: str | None = None) -> Expr:
        text = self.text(column) if text is None else text
        if not text:
            raise self.wrong(column, "a value is needed")
        if text not in self.ids and (value := self._number(text)) is not None:
            return number(value)
        span = self.span(column)
        if IDENTIFIER.fullmatch(text):
            return names(text, span)
        if _has_chained_comparison(text):
            hint = "write `a < b && b < c` for both conditions, or `(a < b) < c` as PEtab groups it"
            raise self.wrong(column, "a chain of comparisons is ambiguous", hint)
        return infix(text, lambda word: names(word, span), span)

    def parts(self, column: str) -> list[str]:
        return [part.strip() for part in self.text(column).split(";")] if self.text(column) else []

    def _read_cell(self, column: str) -> str:
        return cells.as_text(self.table.cell(self.index, column)).strip()

    def _number(self, text: str) -> float | None:
        if cells.INFINITY.fullmatch(text):
            return -math.inf if text[0] in "-−" else math.inf
        return cells.as_number(text, self.table.decimal_mark) if cells.is_number(text) else None


@dataclass(frozen=True, slots=True)
class Sheets:
    """The tables that a problem file names."""

    folder: Path
    digests: dict[Path, str]
    doubted: list[str] = field(default_factory=list)  # headings that may be misspelt
    ids: set[str] = field(default_factory=set)

    def rows(self, files: Sequence[tuple[str, Span]], *required: str) -> Iterator[Row]:
        for name, span in files:
            table = read_table(
                self.folder / name, dict.fromkeys(required, span), span, records=True
            )
            self.digests[table.path] = table.digest
            absent = [known.lower() for known in OPTIONAL if not table.has(known)]
            self.doubted.extend(
                own for own in table.headings if get_close_matches(own.lower(), absent, 1, 0.9)
            )
            yield from (Row(table, index, self.ids) for index in range(len(table)))
