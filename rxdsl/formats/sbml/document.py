"""Opens an SBML file, flattens it, and finds the line of any element."""

import re
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from xml.parsers import expat

import libsbml

from rxdsl import limits
from rxdsl.diagnostics import Problems, Source, Span, mistake
from rxdsl.formats.sbml.formulas import RANDOM_DRAW_HINT
from rxdsl.model.sources import read_source

DEEPEST = 2000  # elements within one another; libSBML recurses on them
# These packages change no trajectory. `fbc` does not either, unless it stands in for the kinetics.
# `distrib` does so only through a random draw, which is refused where a formula has one.
HARMLESS = ("comp", "layout", "render", "groups", "fbc", "distrib", "l3v2extendedmath")
DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*\?>")
# Errors in notes, annotations, metadata and units, none of which a simulation reads.
COSMETIC = (range(10307, 10312), range(10400, 10405), range(10500, 10566), range(10700, 10805))


class Document:
    def __init__(self, source: Source, folder: Path, chain: tuple[Path, ...] = ()) -> None:
        self.source, self.path = source, (folder / Path(source.name).name).resolve()
        self._require_xml()
        # The text is decoded already, so what it says of its encoding no longer holds.
        text = DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), source.text)
        self.sbml = libsbml.readSBMLFromString(f'<?xml version="1.0" encoding="UTF-8"?>{text}')
        self._report()
        if self.sbml.getModel() is None:
            raise mistake("sbml", "this file holds no SBML model", self.span(self.sbml))
        self._require_known_packages()
        self.externals = self._externals((*chain, self.path))

    def flattened(self) -> Any:
        """The model, with every submodel merged into it."""
        comp = self.sbml.getModel().getPlugin("comp")
        if comp and comp.getNumSubmodels():
            options = libsbml.ConversionProperties()
            options.addOption("flatten comp", True)
            options.addOption("performValidation", False)
            self.sbml.setLocationURI(f"file:{self.path}")
            self.sbml.getErrorLog().clearLog()
            if self.sbml.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
                self._report()
                raise mistake(
                    "sbml", "the submodels cannot be flattened", self.span(comp.getSubmodel(0))
                )
        return self.sbml.getModel()

    def span(self, element: Any) -> Span:
        return self._line(element.getLine(), element.getColumn())

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.source.lines)]

    def _line(self, line: int, column: int = 0) -> Span:
        """The tag that opens at or before a column."""
        index = min(max(line, 1), len(self.source.lines)) - 1
        text, origin = self.source.lines[index], self._starts[index]
        start = text.rfind("<", 0, column + 1)
        start = start if start >= 0 else max(text.find("<"), 0)
        end = text.find(">", start) + 1 or len(text)
        return Span(self.source, origin + start, origin + end)

    def _require_xml(self) -> None:
        parser, depth = expat.ParserCreate("utf-8"), 0

        def here() -> Span:
            return self._line(parser.CurrentLineNumber, parser.CurrentColumnNumber)

        def opened(tag: str, attributes: object) -> None:
            nonlocal depth
            local_name = tag.rpartition(":")[2]
            if not depth and local_name != "sbml":
                raise mistake("sbml", f"this is not SBML: its root is `<{tag}>`", here())
            if local_name == "drawFromDistribution":  # in the drafts of `distrib`
                message = "this function draws a random number, which is not supported"
                raise mistake("not-supported", message, here(), RANDOM_DRAW_HINT)
            depth += 1
            if depth > DEEPEST:
                raise mistake("limit", f"elements are nested over {DEEPEST:,} deep", here())

        def closed(tag: str) -> None:
            nonlocal depth
            depth -= 1

        def entity(*declared: object) -> None:
            raise mistake("sbml", "SBML may not declare entities", here())

        parser.StartElementHandler, parser.EndElementHandler = opened, closed
        parser.EntityDeclHandler = entity
        try:
            parser.Parse(
                DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), self.source.text), True
            )
        except expat.ExpatError as error:
            message = f"this is not valid XML: {expat.ErrorString(error.code)}"
            raise mistake("xml", message, self._line(error.lineno, error.offset)) from None

    def _report(self) -> None:
        problems = Problems()
        for error in map(self.sbml.getError, range(self.sbml.getNumErrors())):
            code = error.getErrorId()
            if error.isError() or error.isFatal():
                drawing = re.search("'(layout|render)", error.getMessage())
                if (
                    drawing
                    or error.getPackage() in ("layout", "render", "distrib")
                    or any(code in codes for codes in COSMETIC)
                ):
                    continue
                if code == libsbml.CompModelFlatteningFailed:  # only announces the errors after it
                    continue
                # The first lines of libSBML's text quote the rule, and the last gives the case.
                detail = error.getMessage().strip().rpartition("\n")[2].strip()
                said = error.getShortMessage() if detail.startswith("Reference:") else detail
                problems.add("sbml", said, self._line(error.getLine(), error.getColumn()))
        problems.raise_if_any()

    def _require_known_packages(self) -> None:
        for plugin in map(self.sbml.getPlugin, range(self.sbml.getNumPlugins())):
            name = plugin.getPackageName()
            if name not in HARMLESS and self.sbml.getPackageRequired(name):
                message = f"this model needs the SBML package `{name}`, which is not supported"
                raise mistake("not-supported", message, self.span(self.sbml))

    def _externals(self, chain: tuple[Path, ...]) -> dict[Path, Source]:
        """The files that submodels come from, each checked before libSBML opens it."""
        comp, found = self.sbml.getPlugin("comp"), {}
        for external in comp.getListOfExternalModelDefinitions() if comp else ():
            span, address = self.span(external), urlsplit(external.getSource())
            if (
                address.scheme not in ("", "file")
                or address.netloc
                or address.path.startswith(("//", "\\\\"))
            ):
                message = f"`{external.getId()}` is not a local file, and rxdsl fetches nothing"
                raise mistake("not-supported", message, span, "download it, and name the copy")
            path = (self.path.parent / unquote(address.path)).resolve()
            if len(chain) > limits.INCLUDE_DEPTH:
                raise mistake("limit", f"files are nested over {limits.INCLUDE_DEPTH} deep", span)
            if path not in chain and path not in found:
                found[path] = read_source(path, span)
                found |= Document(found[path], path.parent, chain).externals
        return found
