"""The files that a study converts to."""

from pathlib import Path

from rxdsl.diagnostics import mistake
from rxdsl.formats.rxn import write_rxn
from rxdsl.model.resolve import Resolved
from rxdsl.output_files import report_write_errors, write_files_atomically


def convert(resolved: Resolved, origin: str | None, target: Path, force: bool) -> list[Path]:
    """`origin` names the file if it is another tool's. Returns what was written."""
    files = _contents(resolved, origin, target)
    for path, content in files.items():
        with report_write_errors(path):
            if not force and path.exists() and path.read_bytes() != content:
                hint = "choose another name, or pass `--force` to replace it"
                raise mistake("output", f"`{path}` exists already", hint=hint)
    write_files_atomically(files)
    return list(files)


def _contents(resolved: Resolved, origin: str | None, target: Path) -> dict[Path, bytes]:
    imports, suffix = resolved.imports, target.suffix.lower()
    if suffix in (".xml", ".sbml"):
        from rxdsl.formats.sbml.writer import write_sbml

        originals = {name: old for file in imports for old, name in file.renamed.items()}
        descriptions = {name: text for file in imports for name, text in file.descriptions.items()}
        return {target: write_sbml(resolved.model, originals, descriptions).encode()}
    if suffix != ".rxn":
        raise mistake("output", f"`{target.name}` must end in `.rxn`, `.xml` or `.sbml`")
    if origin is None:
        raise mistake("output", "this is a .rxn study already", hint="it converts to `.xml`")
    (imported,) = imports
    script, tables = imported.script.text if imported.script else "", {}
    for (_, name), content in imported.tables.items():
        own = f"{target.stem}_{name}".replace('"', "")
        script, tables[target.with_name(own)] = (
            script.replace(f'data "{name}"', f'data "{own}"'),
            content,
        )
    return {target: write_rxn(resolved.model, imported, origin, script).encode(), **tables}
