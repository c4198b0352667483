"""What an importer makes of a file: the sections that a study would have had to write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rxdsl.diagnostics import Source
from rxdsl.model.expr import Expr
from rxdsl.syntax import tree


@dataclass(slots=True)
class Lowered(tree.Node):
    """A formula whose names an importer has looked up already."""

    expr: Expr


@dataclass(frozen=True, slots=True)
class Imported:
    sections: Sequence[tree.Section]
    settings: Mapping[str, str | float]  # these hold unless the study gives its own
    digests: Mapping[Path, str]  # of every file that was read
    renamed: Mapping[str, str] = field(default_factory=dict)  # id -> name, where they differ
    descriptions: Mapping[str, str] = field(default_factory=dict)  # of names
    notes: Sequence[str] = ()  # what had to be assumed, or was left out
    # Priors and experiments come as .rxn text, with the data files that it names.
    script: Source | None = None
    tables: Mapping[tuple[Source, str], bytes] = field(default_factory=dict)


Importer = Callable[[Source, Path], Imported | None]  # None for a .rxn file
