"""Mistakes in a study as data: what is wrong, where, and how to fix it."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

EXCERPT_WIDTH = 120
MOST_SHOWN = 50
# Controls steer terminals, direction overrides disguise text, and XML forbids the rest.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@dataclass(frozen=True, eq=False)
class Source:
    """The text of one file, under the name that messages give it."""

    name: str
    text: str = field(repr=False)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


@dataclass(frozen=True, slots=True)
class Span:
    """Characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


@dataclass(frozen=True, slots=True)
class Diagnostic:
    code: str
    message: str
    span: Span | None = None
    hint: str | None = None

    def __str__(self) -> str:
        head = f"error[{self.code}]: {self.message}"
        if self.span is None:
            return printable(head + (f"\n  {self.hint}" if self.hint else ""))
        number, column = self.span.line, self.span.column - 1
        line = self.span.source.lines[number - 1].replace("\t", " ").rstrip()
        skipped = max(0, column - EXCERPT_WIDTH + 20)
        line, column = line[skipped : skipped + EXCERPT_WIDTH], column - skipped
        marks = "^" * max(1, min(self.span.end - self.span.start, len(line) - column))
        pointer = f"{' ' * len(str(number))} | {' ' * column}{marks} {self.hint or ''}".rstrip()
        return printable(f"{self.span}: {head}\n{number} | {line}\n{pointer}")


class StudyError(Exception):
    """A mistake in a study, or in how it was called. `diagnostics` lists every one found."""

    results: Any = None  # from `Study.run`: those of the analyses that did not fail

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def at(self, span: Span | None) -> StudyError:
        """The same error, with a place for each diagnostic that had none."""
        return type(self)(*(replace(d, span=d.span or span) for d in self.diagnostics))

    def __str__(self) -> str:
        shown = [str(diagnostic) for diagnostic in self.diagnostics[:MOST_SHOWN]]
        if len(self.diagnostics) > MOST_SHOWN:
            shown.append(f"... and {len(self.diagnostics) - MOST_SHOWN} more errors")
        return "\n\n".join(shown)


class SimulationError(StudyError):
    """A well-formed study failed while it ran."""


def mistake(
    code: str, message: str, span: Span | None = None, hint: str | None = None
) -> StudyError:
    return StudyError(Diagnostic(code, message, span, hint))


@contextmanager
def use_default_span(span: Span | None) -> Iterator[None]:
    """Attach `span` to each diagnostic that is raised in the block without one."""
    try:
        yield
    except StudyError as error:
        raise error.at(span) from None


class Problems:
    """Collects mistakes, so that one pass reports them all.

    `with problems:` records a StudyError and carries on after the block. One without diagnostics
    abandons the block quietly, because its cause is already on record.
    """

    def __init__(self) -> None:
        self.found: dict[Diagnostic, None] = {}
        self.failures = 0  # quiet ones too

    def add(
        self, code: str, message: str, span: Span | None = None, hint: str | None = None
    ) -> None:
        self.found[Diagnostic(code, message, span, hint)] = None
        self.failures += 1

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, StudyError):
            self.found.update(dict.fromkeys(error.diagnostics))
            self.failures += 1
        return isinstance(error, StudyError)

    def raise_if_any(self) -> None:
        def place(found: Diagnostic) -> tuple[str, int]:
            return (found.span.source.name, found.span.start) if found.span else ("", 0)

        if self.found:
            raise StudyError(*sorted(self.found, key=place))


def did_you_mean(name: str, known: Collection[str]) -> str | None:
    """The likeliest intended name, as a hint."""
    close = [other for other in known if other.lower() == name.lower()]
    close = close or get_close_matches(name, known, n=1)
    return f"did you mean `{close[0]}`?" if close else None


def choose_from(name: str, known: Collection[str]) -> str:
    """A hint for a short, closed set of words."""
    return did_you_mean(name, known) or f"the choices are {listing(known, most=30)}"


def listing(names: Iterable[str], most: int = 6, word: str = "and") -> str:
    """Names for a sentence: "`a`, `b` and `c`"."""
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > most:
        quoted[most - 1 :] = [f"{len(quoted) - most + 1} more"]
    if len(quoted) < 2:
        return quoted[0] if quoted else "none"
    return f"{', '.join(quoted[:-1])} {word} {quoted[-1]}"


def printable(text: str) -> str:
    """Replace what cannot be shown as a character. Line breaks and tabs stay."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))
