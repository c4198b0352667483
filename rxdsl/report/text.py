"""Keeps the modeller's words harmless in every medium."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from rxdsl.diagnostics import printable
from rxdsl.results.folder import WINDOWS_DEVICES

SLUG_LENGTH = 60


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def spans(sentence: str) -> Iterator[tuple[str, bool]]:
    """Split a sentence at its backticks into (text, whether it is a name)."""
    for position, text in enumerate(re.split("`([^`]+)`", printable(sentence))):
        yield text, position % 2 == 1


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def left_out(shown: int, total: int, noun: str, *, which: str = "first") -> list[str]:
    """The note that a shortened table or figure owes its reader, if it was shortened."""
    if shown >= total:
        return []
    return [
        f"Shows the {which} {shown} of {counted(total, noun)}; {total - shown:,} more in the CSV."
    ]


def slugs(titles: Iterable[str]) -> list[str]:
    """Distinct lower-case ASCII names, fit for files and for anchors."""
    taken: dict[str, None] = {}
    for title in titles:
        slug = stem = _slug(title)
        copy = 1
        while slug in taken or WINDOWS_DEVICES.fullmatch(slug):
            copy += 1
            slug = f"{stem}-{copy}"
        taken[slug] = None
    return list(taken)


def _slug(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title).lower()
    spelled = re.sub("[α-ω]", lambda greek: unicodedata.name(greek[0]).split()[-1].lower(), letters)
    words = re.findall(
        r"\w+", unicodedata.normalize("NFC", re.sub("[\u0300-\u036f'’]", "", spelled))
    )
    return "-".join(words)[:SLUG_LENGTH].rstrip("-") or "untitled"
