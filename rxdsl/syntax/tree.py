"""A study as it was written. Nothing here is resolved or checked."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from rxdsl.diagnostics import Span


@dataclass(slots=True)
class Node:
    span: Span


# ---- Expressions


@dataclass(slots=True)
class Number(Node):
    value: float


@dataclass(slots=True)
class Text(Node):
    value: str


@dataclass(slots=True)
class Name(Node):
    name: str


@dataclass(slots=True)
class Chain(Node):
    """Operators applied from left to right. It is flat, so a long sum needs no recursion."""

    first: Node
    rest: list[tuple[str, Node]]


@dataclass(slots=True)
class Operation(Node):
    op: str
    operands: tuple[Node, ...]


@dataclass(slots=True)
class Binding(Node):
    name: Name
    value: Node


@dataclass(slots=True)
class Call(Node):
    function: Name
    arguments: list[Node]  # a named argument is a Binding


@dataclass(slots=True)
class Field(Node):
    owner: Node
    name: Name


@dataclass(slots=True)
class Select(Node):
    rows: Node
    condition: Node


@dataclass(slots=True)
class List(Node):
    items: list[Node]


# ---- Statements


@dataclass(slots=True)
class Declaration(Node):
    names: list[Name]
    value: Node


@dataclass(slots=True)
class Prior(Node):
    targets: list[Name | Text]
    distribution: Node


@dataclass(slots=True)
class Definition(Node):
    name: Name
    arguments: list[Name] | None
    value: Node


@dataclass(slots=True)
class Term(Node):
    name: Name
    coefficient: Node | None


@dataclass(slots=True)
class Reaction(Node):
    label: Name | None
    left: list[Term]
    reversible: bool
    right: list[Term]
    rates: list[Binding]


@dataclass(slots=True)
class Step(Node):
    """A line of an experiment, event or enhancer. `kind` is the name of its grammar rule."""

    kind: str
    name: Name | None = None
    values: tuple[Node | None, ...] = ()
    bindings: tuple[Binding, ...] = ()


# ---- Sections


@dataclass(slots=True)
class Section(Node):
    """A keyword, perhaps a name or a quoted text, and the statements that follow."""

    keyword: str
    name: Name  # the keyword again, where the section has no name
    items: list[Node]
    damaged: bool = False  # a line of it could not be parsed

    def all[T](self, kind: type[T]) -> list[T]:
        return [item for item in self.items if isinstance(item, kind)]


@dataclass(slots=True)
class File:
    sections: list[Section]
    unread: set[str]  # words on lines that could not be parsed


def walk(root: Node) -> Iterator[Node]:
    """The node and all below it, but not the names of functions, fields or arguments."""
    pending: list[object] = [root]
    while pending:
        current = pending.pop()
        if isinstance(current, list | tuple):
            pending += reversed(current)
        elif isinstance(current, Node):
            yield current
            parts = (field.name for field in fields(current))
            pending += [
                getattr(current, part) for part in parts if part not in ("name", "function")
            ]
