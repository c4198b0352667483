"""Reads the table of `cases = "file.csv"`."""

from rxdsl.analyses.common.context import Cases, Setting
from rxdsl.diagnostics import StudyError, did_you_mean, mistake
from rxdsl.model.network import Model
from rxdsl.model.tables import Table, cells
from rxdsl.model.tables.usage import TableUsage
from rxdsl.model.tables.vocabulary import NOTES_HEADING
from rxdsl.syntax import tree
from rxdsl.syntax.spelling import normalize_mu

LABEL_HEADINGS = ("case", "name", "label")
MAX_CASE_COUNT = 1000


def read_cases(written: tree.Node, setting: Setting) -> Cases:
    if not isinstance(written, tree.Text):
        raise mistake("value", "`cases` is the name of a file, in quotes", written.span)
    model = setting.model
    table = setting.names.scope.table(written, {}, TableUsage(has_measurements=False))
    if len(table) > MAX_CASE_COUNT:
        raise mistake("limit", f"there can be at most {MAX_CASE_COUNT:,} cases", written.span)

    columns: dict[str, list[float]] = {}
    text_headings = []
    for heading in dict.fromkeys(table.headings):
        name = _find_quantity(model, table, heading)
        if name is None:
            text_headings.append(heading)
        elif name in columns:
            raise mistake("cases", f"two columns set `{name}`", table.span(0, heading))
        else:
            columns[name] = table.numbers(heading).tolist()
    labels = _read_labels(model, table, text_headings)
    if not columns:
        raise mistake("cases", "no column of this table sets a value", written.span)

    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    labels = labels or [
        ", ".join(f"{name} = {value:.12g}" for name, value in row.items()) for row in rows
    ]
    for index, label in enumerate(labels):
        if label in labels[:index]:
            span = table.span(index, table.headings[0])
            raise mistake("cases", f"the case `{label}` comes twice", span)
    values = ({model.handle(name): value for name, value in row.items()} for row in rows)
    return Cases(tuple(labels), tuple(values))


def _list_settable_names(model: Model) -> list[str]:
    return [
        name
        for name, quantity in model.quantities.items()
        if quantity.free and name not in model.definitions
    ]


def _find_quantity(model: Model, table: Table, heading: str) -> str | None:
    """Return the quantity that a column sets. Letter case matters only where it has to."""
    settable_names = _list_settable_names(model)
    names = [name for name in model.quantities if normalize_mu(name) == heading]
    names = names or [name for name in settable_names if name.casefold() == heading.casefold()]
    if not names:
        return None
    if len(names) > 1 or names[0] not in settable_names:
        raise _make_unknown_column_error(model, table, heading)
    return names[0]


def _read_labels(model: Model, table: Table, headings: list[str]) -> list[str] | None:
    """Return the names of the cases, from the one column that is neither a quantity nor notes."""
    notes_headings = [heading for heading in headings if NOTES_HEADING.fullmatch(heading)]
    label_headings = [heading for heading in headings if heading not in notes_headings]
    for index, heading in enumerate(label_headings):
        if index or not _holds_labels(model, table, heading):
            raise _make_unknown_column_error(model, table, heading)
    if label_headings:
        return table.texts(label_headings[0])
    for heading in notes_headings:
        notes = [cells.as_label(table.cell(row, heading)) for row in range(len(table))]
        if all(map(cells.is_word, notes)) and len(set(notes)) == len(notes):
            return notes
    return None


def _holds_labels(model: Model, table: Table, heading: str) -> bool:
    """Values under a misspelt name are not labels, even if one of them is `n.d.` or `5 nM`."""
    if heading.lower() in LABEL_HEADINGS:
        return True
    column = [table.cell(row, heading) for row in range(len(table))]
    is_like_a_name = did_you_mean(heading, _list_settable_names(model)) is not None
    if table.is_numeric(heading):  # `null` and `NA` are labels where there is no number
        return not is_like_a_name and not any(map(cells.is_number, column))
    return not is_like_a_name or not any(
        cells.is_number(cell) or cells.resembles_value(cells.as_text(cell)) for cell in column
    )


def _make_unknown_column_error(model: Model, table: Table, heading: str) -> StudyError:
    message = f"the column `{heading}` is no input, parameter or species with a plain value"
    hint = did_you_mean(heading, _list_settable_names(model))
    hint = hint or "a column named `case` names the cases, and one named `notes` is skipped"
    return mistake("cases", message, table.span(0, heading), hint)
