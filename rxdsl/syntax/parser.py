"""Parses .rxn text, and carries on past a broken line."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from lark import Lark, Token, UnexpectedInput
from lark.lark import PostLex

from rxdsl.diagnostics import Problems, Source, StudyError
from rxdsl.resources import cache_folder, shipped
from rxdsl.syntax import tree
from rxdsl.syntax.builder import Builder
from rxdsl.syntax.mistakes import explain

MOST_SYNTAX_ERRORS = 20

_builder = Builder()
_one_at_a_time = threading.Lock()


class _LineBreaks(PostLex):
    """Drops blank lines, and line breaks inside ( ) and [ ]."""

    always_accept = ("NAME", "_NL")  # NAME, or `setx = 1` would be read as `set x = 1`

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth, after_break = 0, False
        for token in stream:
            if token.type == "_NL":
                if not depth and not after_break:
                    after_break = True
                    yield token
                continue
            after_break = False
            depth += (token in ("(", "[")) - (token in (")", "]"))
            yield token


def build_parser(**options: Any) -> Lark:
    return Lark(
        (shipped("grammar") / "rxn.lark").read_text(encoding="utf-8"),
        parser="lalr",
        start=["start", "expr"],
        postlex=_LineBreaks(),
        keep_all_tokens=True,
        **options,
    )


@cache
def _parser() -> Lark:
    cache_file: str | bool = False
    with suppress(OSError):  # without a cache, each start takes a fifth of a second longer
        cache_folder().mkdir(parents=True, exist_ok=True)
        if os.access(cache_folder(), os.W_OK):
            cache_file = str(cache_folder() / f"parser-{sys.implementation.cache_tag}")
    return build_parser(transformer=_builder, cache=cache_file)


def _parse(source: Source, text: str, start: str) -> Any:
    with _one_at_a_time:
        _builder.source = source
        return _parser().parse(text, start=start)


def parse_file(source: Source, problems: Problems) -> tree.File:
    """Each broken statement is reported, blanked out, and the text is parsed again."""
    text, unread, holes = source.text + "\n", set(), []
    for _ in range(MOST_SYNTAX_ERRORS):
        try:
            sections = _parse(source, text, "start")
        except UnexpectedInput as error:
            diagnostic, start, end = explain(error, source, text)
            problems.add(diagnostic.code, diagnostic.message, diagnostic.span, diagnostic.hint)
            if not text[start:end].strip():
                break
            unread.update(re.findall(r"\w+", text[start:end]))
            text = text[:start] + re.sub(r"[^\n]", " ", text[start:end]) + text[end:]
            holes.append(start)
        else:
            for section in sections:
                section.damaged = any(section.span.start <= at < section.span.end for at in holes)
            return tree.File(sections, unread)
    raise StudyError(*problems.found)


def parse_expression(source: Source) -> tree.Node:
    try:
        return _parse(source, source.text, "expr")
    except UnexpectedInput as error:
        raise StudyError(explain(error, source, source.text)[0]) from None
