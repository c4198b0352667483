"""Reads a study and the files that it includes."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from rxdsl import limits
from rxdsl.diagnostics import Problems, Source, Span, did_you_mean, mistake
from rxdsl.model.census import within_limits
from rxdsl.model.imported import Imported, Importer
from rxdsl.model.xml_encoding import decode_xml
from rxdsl.resources import place
from rxdsl.syntax import tree
from rxdsl.syntax.parser import parse_file
from rxdsl.syntax.spelling import NameSpellings

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def read_bytes(path: Path, span: Span | None = None) -> bytes:
    try:
        if not path.is_file():
            near = [other.name for other in path.parent.glob("*")]
            what = "is not a file" if path.exists() else "does not exist"
            hint = None if path.exists() else did_you_mean(path.name, near)
            raise mistake("missing-file", f"`{path}` {what}", span, hint)
        if path.stat().st_size > limits.FILE_BYTES:
            raise mistake("limit", f"`{path}` is over {limits.FILE_BYTES >> 20} MB", span)
        return path.read_bytes()
    except OSError as error:
        raise mistake("unreadable", f"cannot read `{path}`: {error.strerror}", span) from None


def read_source(path: Path, span: Span | None = None) -> Source:
    content = read_bytes(path, span)
    if (xml_text := decode_xml(content, path, span)) is not None:
        return within_limits(as_source(str(path), xml_text))
    return within_limits(decode_source(str(path), content, span))


def decode_source(name: str, content: bytes, span: Span | None = None) -> Source:
    """Decode a study, a network or a table. `span` is where a study names the file."""
    from chardet import detect

    encoding = detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        span = span or Span(Source(name, ""), 0, 0)
        raise mistake("encoding", f"`{name}` is not a text file", span, "save it as UTF-8 text")
    return as_source(name, content.decode(encoding, errors="replace"))


def as_source(name: str, text: str) -> Source:
    """One spelling for line ends and accents, whichever editor wrote them."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Source(name, unicodedata.normalize("NFC", text))


@dataclass
class Gathered:
    """The sections of all files, each included file standing where it was included."""

    sections: list[tree.Section] = field(default_factory=list)
    folders: dict[Source, Path] = field(default_factory=dict)
    overrides: list[tuple[tree.Binding, set[Source]]] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)  # words on lines that could not be parsed
    imports: dict[Source, Imported] = field(default_factory=dict)
    complete: bool = True  # false if a whole file could not be read
    spellings: NameSpellings = field(default_factory=NameSpellings)

    @property
    def main(self) -> Source:
        return next(iter(self.folders))

    def get_setting_text(self, key: str) -> str | None:
        """Return a study setting as written, for tables that are read before it is resolved."""
        sources = list(self.folders)
        for section in sorted(self.of("study"), key=lambda one: sources.index(one.span.source)):
            for binding in section.all(tree.Binding):
                if binding.name.name == key:
                    return binding.value.span.text.strip('"')
        settings = (file.settings for file in self.imports.values())
        return next((str(values[key]) for values in settings if key in values), None)

    def of(self, *keywords: str) -> list[tree.Section]:
        return [section for section in self.sections if section.keyword in keywords]


def gather(source: Source, folder: Path, problems: Problems, importer: Importer) -> Gathered:
    gathered = Gathered()
    reached: dict[Path, set[Source]] = {}  # a file included twice counts once

    def add(source: Source, folder: Path, chain: tuple[Path, ...]) -> set[Source]:
        if not (imported := importer(source, folder)):
            source = gathered.spellings.unify_source(source)
        gathered.folders[source], within = folder, {source}
        if imported:
            gathered.imports[source] = imported
            gathered.sections += imported.sections
            within |= {item.span.source for part in imported.sections for item in part.items}
            return within | add(imported.script, folder, chain) if imported.script else within
        file = parse_file(source, problems)
        gathered.unread |= file.unread
        gathered.complete &= "include" not in file.unread
        for section in file.sections:
            if section.keyword != "include":
                gathered.sections.append(section)
                continue
            with problems:
                included = include(
                    place(folder, section.name.name.replace("\\", "/")), section, chain
                )
                gathered.overrides += [(item, included) for item in section.all(tree.Binding)]
                within |= included
                continue
            gathered.complete = False
        return within

    def include(path: Path, section: tree.Section, chain: tuple[Path, ...]) -> set[Source]:
        span = section.name.span
        included = read_source(path, span)
        if path.resolve() in chain:
            raise mistake("circular", f"`{path.name}` includes itself", span)
        if len(chain) > limits.INCLUDE_DEPTH:
            raise mistake("limit", f"includes are nested over {limits.INCLUDE_DEPTH} deep", span)
        if path.resolve() not in reached:
            reached[path.resolve()] = add(included, path.parent, (*chain, path.resolve()))
        return reached[path.resolve()]

    add(source, folder, (Path(source.name).resolve(),))
    return gathered
