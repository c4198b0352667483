"""Collects what an importer finds, as the sections of a study."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from rxdsl.diagnostics import Source, Span
from rxdsl.model.expr import ONE, Expr
from rxdsl.model.imported import Imported, Lowered
from rxdsl.model.network import Event, Side
from rxdsl.model.resolve_events import FLAGS
from rxdsl.model.scope import RESERVED
from rxdsl.syntax import tree


class Draft:
    def __init__(self, source: Source, folder: Path, ids: Iterable[str]) -> None:
        """`ids` are all the names that the file uses, which no name of ours may take."""
        self.whole = Span(source, 0, 0)
        self.taken = {*RESERVED, *ids}
        self.renamed = {name: self.fresh(name) for name in ids if name in RESERVED}
        self.settings: dict[str, str | float] = {"title": Path(source.name).stem}
        self.digests: dict[Path, str] = {}
        self.descriptions: dict[str, str] = {}
        self.notes: list[str] = []
        self._sections: dict[tuple[str, str], tree.Section] = {}
        self.record(folder / Path(source.name).name, source.text.encode())

    def record(self, path: Path, content: bytes) -> None:
        self.digests[path] = hashlib.sha256(content).hexdigest()

    def name(self, identifier: str) -> str:
        return self.renamed.get(identifier, identifier)

    def fresh(self, wanted: str) -> str:
        while wanted in self.taken:
            wanted += "_"
        self.taken.add(wanted)
        return wanted

    def declare(self, block: str, name: str, value: Expr, span: Span) -> None:
        """`block` is `species`, `inputs`, `parameters`, `define` or `derivatives`."""
        written, formula = tree.Name(span, name), Lowered(span, value)
        if block == "define":
            item: tree.Node = tree.Definition(span, written, None, formula)
        elif block == "derivatives":
            item = tree.Binding(span, written, formula)
        else:
            item = tree.Declaration(span, [written], formula)
        self._items(block, block, span).append(item)

    def place(self, name: str, compartment: str, concentration: bool, span: Span) -> None:
        kind = "concentration" if concentration else "amount"
        step = tree.Step(span, kind, values=(tree.Name(span, name),))
        self._items("compartment", compartment, span).append(step)

    def reaction(
        self, label: str | None, left: Side, right: Side, rates: Mapping[str, Expr], span: Span
    ) -> None:
        reactants, products = (
            [
                tree.Term(span, tree.Name(span, name), None if n is ONE else Lowered(span, n))
                for name, n in side.items()
            ]
            for side in (left, right)
        )
        written = tree.Name(span, label) if label else None
        self._items("reactions", "reactions", span).append(
            tree.Reaction(span, written, reactants, len(rates) > 1, products, _bound(rates, span))
        )

    def event(self, event: Event, span: Span) -> None:
        changes = {target.value: value for target, value in event.assignments.items()}
        options = _bound({"delay": event.delay, "priority": event.priority}, span)
        for word, flag in FLAGS.items():
            text = str(getattr(event, flag)).lower()
            value = tree.Name(Span(Source(span.source.name, text), 0, len(text)), text)
            options.append(tree.Binding(span, tree.Name(span, word), value))
        self._items("event", event.name, span).extend(
            [
                tree.Step(span, "when", values=(Lowered(span, event.trigger),)),
                tree.Step(span, "assign", bindings=tuple(_bound(changes, span))),
                tree.Step(span, "event_option", bindings=tuple(options)),
            ]
        )

    def finished(self) -> Imported:
        sections = list(self._sections.values())
        self.notes += [
            f"`{old}` is called `{name}` in formulas." for old, name in self.renamed.items()
        ]
        return Imported(
            sections, self.settings, self.digests, self.renamed, self.descriptions, self.notes
        )

    def _items(self, keyword: str, name: str, span: Span) -> list[tree.Node]:
        if (keyword, name) not in self._sections:
            self._sections[keyword, name] = tree.Section(span, keyword, tree.Name(span, name), [])
        return self._sections[keyword, name].items


def _bound(values: Mapping[str, Expr], span: Span) -> list[tree.Binding]:
    return [
        tree.Binding(span, tree.Name(span, key), Lowered(span, value))
        for key, value in values.items()
    ]
