"""Chooses the importer for a file. Each is loaded only when it is needed."""

import re
from importlib import import_module
from pathlib import Path

from rxdsl.diagnostics import Source, Span, mistake
from rxdsl.model.imported import Imported

READERS = {
    **dict.fromkeys((".xml", ".sbml"), "sbml.reader"),
    **dict.fromkeys((".yaml", ".yml"), "petab.reader"),
    ".net": "net.reader",
}
XML_ROOT = re.compile(r"(?:\s+|<\?.*?\?>|<!--.*?-->)*+<(?:[\w.-]+:)?(?P<tag>[\w.-]+)", re.DOTALL)


def is_foreign(source: Source) -> bool:
    return Path(source.name).suffix.lower() in READERS


def read_foreign(source: Source, folder: Path) -> Imported | None:
    start = Span(source, 0, len(source.lines[0]))
    root = XML_ROOT.match(source.text)
    if root and root["tag"] == "COPASI":
        hint = (
            "export the model with File > Export SBML in COPASI, or with "
            "`CopasiSE model.cps --exportSBML model.xml`, and give the .xml file"
        )
        raise mistake("not-supported", "COPASI's own file format is not read", start, hint)
    if not is_foreign(source):
        if source.name.lower().endswith(".bngl"):
            hint = "run `generate_network` in BioNetGen, and give the .net file"
            raise mistake("not-supported", "rule-based models are not read directly", start, hint)
        if root and root["tag"] != "sbml":
            message = f"this is XML with the root `<{root['tag']}>`, which is not a known format"
            raise mistake("not-supported", message, start, "export the model as SBML")
        if root:
            raise mistake(
                "syntax", "this looks like SBML", start, "give it a name that ends in `.xml`"
            )
        return None
    reader = import_module(f"rxdsl.formats.{READERS[Path(source.name).suffix.lower()]}")
    return reader.read(source, folder)
