"""Copies definitions from rxdsl's own source into a generated module."""

import ast
import inspect
from collections.abc import Collection
from types import ModuleType
from typing import NamedTuple


class SourceSection(NamedTuple):
    imports: frozenset[tuple[str, str]]  # (module, name); the module is empty for `import name`
    text: str


def extract_definitions(module: ModuleType, names: Collection[str] = ()) -> SourceSection:
    """The named functions and classes, or else everything but imports and assertions.

    The caller provides whatever they import from rxdsl.
    """
    source = inspect.getsource(module)
    lines = source.splitlines()
    imports: dict[str, tuple[str, str]] = {}
    used_names: set[str] = set()
    parts = []
    previous_end = 0
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            origin = getattr(statement, "module", "")
            if not origin.startswith("rxdsl"):
                imports |= {a.asname or a.name: (origin, ast.unparse(a)) for a in statement.names}
        elif (
            getattr(statement, "name", None) in names
            if names
            else not isinstance(statement, ast.Expr | ast.Assert)
        ):
            parts += lines[previous_end : statement.end_lineno]  # with the comments above it
            used_names |= {part.id for part in ast.walk(statement) if isinstance(part, ast.Name)}
        previous_end = statement.end_lineno or previous_end
    used_imports = frozenset(imports[name] for name in used_names & imports.keys())
    return SourceSection(used_imports, "\n".join(parts).strip())


def format_imports(imports: Collection[tuple[str, str]]) -> str:
    names_by_module: dict[str, list[str]] = {}
    for origin, name in sorted(imports):
        names_by_module.setdefault(origin, []).append(name)
    lines = [f"import {name}" for name in names_by_module.pop("", [])]
    lines += [f"from {origin} import {', '.join(x)}" for origin, x in names_by_module.items()]
    return "\n".join(lines)
