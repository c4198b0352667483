"""Decodes an XML file in the encoding that it declares."""

import codecs
import re
from pathlib import Path

from rxdsl.diagnostics import Source, Span, mistake

DECLARATION = re.compile(rb"""\s*<\?xml\s[^>]*?\bencoding\s*=\s*["']([\w.-]{1,40})["']""")


def decode_xml(content: bytes, path: Path, span: Span | None) -> str | None:
    """The text, or None if `content` does not start with a declaration of its encoding."""
    declaration = DECLARATION.match(content)
    if content.startswith((codecs.BOM_UTF16_LE + b"<\0", codecs.BOM_UTF16_BE + b"\0<")):
        encoding = "UTF-16"
    elif declaration is None:
        return None
    else:
        encoding = declaration[1].decode()
        if encoding.upper().startswith("UTF-16"):  # the declaration itself is not in UTF-16
            encoding = "UTF-8"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"line {line} of `{path}` is not in the file's declared encoding, {encoding}"
        span = span or _make_line_span(content, path, line)
        raise mistake("encoding", message, span, "correct `encoding` in the first line") from None
    except LookupError, UnicodeError:
        message = f"`{path}` declares the unknown encoding `{encoding}`"
        span = span or _make_line_span(content, path, 1)
        raise mistake("encoding", message, span, "save the file as UTF-8") from None


def _make_line_span(content: bytes, path: Path, line_number: int) -> Span:
    """A span for one line of a file that cannot be decoded, with replacement characters."""
    source = Source(str(path), content.decode(errors="replace"))
    start = sum(len(line) + 1 for line in source.lines[: line_number - 1])
    return Span(source, start, start + len(source.lines[line_number - 1]))
