"""Compares a column of labels with a string literal, as in `data.genotype == "Aa"`."""

from rxdsl.diagnostics import choose_from, listing, mistake
from rxdsl.model.frame import Array, comparable
from rxdsl.model.tables.cells import as_label
from rxdsl.syntax import tree
from rxdsl.syntax.spelling import normalize_mu


def text_test(written: tree.Node) -> tuple[tree.Node, tree.Text] | None:
    """The two sides of a comparison with a text."""
    match written:
        case tree.Operation(
            op="eq" | "ne", operands=(tree.Text() as text, other) | (other, tree.Text() as text)
        ):
            return other, text
    return None


class LabelMatcher:
    """Resolves the literals of one experiment or one row selection to labels.

    A literal may differ from its label in letter case, provided that this merges neither two
    labels of the column nor two literals.
    """

    def __init__(self) -> None:
        self._literals: dict[tuple[str, str], str] = {}  # by column and label

    def match_rows(self, text: tree.Text, column: str, labels: Array, file_labels: Array) -> Array:
        """Return a mask over `labels`, which are some or all of the column's `file_labels`."""
        literal = normalize_mu(as_label(text.value))
        distinct_labels = list(dict.fromkeys(comparable(file_labels).tolist()))
        candidates = [literal]
        if literal not in distinct_labels:
            candidates = [one for one in distinct_labels if one.casefold() == literal.casefold()]
        if len(candidates) > 1:
            message = f'no row has "{text.value}" in `{column}`, whose labels differ in letter case'
            raise mistake("data", message, text.span, f"write {listing(candidates, word='or')}")
        label = candidates[0] if candidates else literal
        matches = comparable(labels) == label
        if not matches.any():
            hint = choose_from(text.value, list(dict.fromkeys(map(str, labels.tolist()))))
            raise mistake("data", f'no row has "{text.value}" in `{column}`', text.span, hint)
        earlier_literal = self._literals.setdefault((column, label), literal)
        if earlier_literal != literal:
            message = f'`{column}` is compared with "{earlier_literal}" and with "{literal}"'
            hint = f'write "{label}" in both, or remove the comparison that no row matches'
            raise mistake("data", f'{message}, but its rows have only "{label}"', text.span, hint)
        return matches
