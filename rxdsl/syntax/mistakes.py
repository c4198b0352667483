"""Turns a parse failure into a message, and finds the statement that it spoils."""

import re

from lark import UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from rxdsl.diagnostics import Diagnostic, Source, Span, choose_from
from rxdsl.syntax.builder import NAMED, NAMELESS

SECTIONS = (*NAMED, *NAMELESS, "analysis")
EXPERIMENT_WORDS = (
    "data",
    "like",
    "scan",
    "set",
    "at",
    "start",
    "settle",
    "equilibrate",
    "run",
    "observe",
)
EXPECTED = {  # the first that fits is offered
    "NUMBER": "a value",
    "RPAR": "an operator, `,` or `)`",
    "RSQB": "an operator, `,` or `]`",
    "ELSE": "`else`",
    "UNTIL": "`until`",
    "LBRACE": "`{`",
    "_NL": "the end of the line",
    "EQUAL": "`=`",
    "TILDE": "`~`",
    "AT": "`at`",
    "NAME": "a name",
    "STRING": "a text in double quotes",
}
# (section, pattern on the statement, hint): the slips that people bring from other tools.
SLIPS = (
    ("reactions", r"<->.*@[^=]*$", "write `@ kf = …, kr = …` or `@ kf = …, Kd = …`"),
    (
        "reactions",
        r"@\s*([^=]*?)[\s}]*$",
        "write `@ k = {0}` for a mass-action constant, or `@ rate = {0}` for the whole law",
    ),
    ("reactions", r"<=>|=>|-->|→|⇌|↔|<-(?!>)", "the arrows are `->` and `<->`"),
    ("reactions", r"(^|:)\s*<?->|->\s*@|∅", "write `0` for nothing, as in `0 -> X`"),
    ("reactions", r"^[^@]*->[^@]*$", "a reaction ends with its rate, as in `A -> B @ k = k1`"),
    ("reactions", r"^[^@]*\d\s*\*\s*\w[^@]*@", "write `2 A`, with no `*`"),
    ("reactions", r"^[^@(]*\d\.\d[^@]*@", "write a fractional coefficient as `(0.5) B`"),
    ("", r"=\s*-?\d+,\d+[\s}]*$", "write decimals with a point, as in `0.5`"),
    ("species inputs parameters define study", r"=.*[,;].*=", "give each its own line"),
    ("species inputs parameters", r"^[\w\s,]+$", "give it a value, as in `X = 0`"),
    ("", r"[“”‘’']", 'write text in straight double quotes, "like this"'),
    ("", r'^[^"]*"[^"]*$', "this text has no closing quote"),
    ("", r"[−–—]", "write a minus sign as `-`"),
    ("", r"//|/\*|^\s*%", "a comment starts with `#`"),
    ("", r"&&|\|\||!(?!=)", "write `and`, `or` and `not`"),
    ("", r";", "a statement ends with its line; leave out the `;`"),
    ("", r"[<>]=?\s*[\w.]+\s*[<>]", "join two comparisons with `and`"),
    ("", r"=.*\b\d+\.?\d*\s*(?![eE][-+\d]|if|else|and|or)[^\W\d]", "a product needs its `*`"),
    ("", r"^\s*[-+*/]|[-+*/]\s*$", "to continue a formula on the next line, put it in ( )"),
)


def explain(error: UnexpectedInput, source: Source, text: str) -> tuple[Diagnostic, int, int]:
    """The diagnostic, and the stretch of `text` to skip so that parsing can go on."""
    at, width, found, expected = _read(error, text)
    code = re.sub(r'"[^"\n]*"|#[^\n]*', _masked, text)
    start, end = code.rfind("\n", 0, at) + 1, _line_end(code, at)
    span = Span(source, min(at, len(source.text)), at + width)

    opening = _first_open(code[:at], "([", ")]")
    if opening is not None:
        start = code.rfind("\n", 0, opening) + 1
        closing = _closing(code, opening, "([", ")]", stop="{}")
        if closing is None:
            end = _line_end(code, opening) if code[start:at].count("\n") else end
            return _never_closed(source, code, opening), *_inside_braces(code, start, end, at)
        end = _line_end(code, closing)

    brace = _first_open(code[:start], "{", "}")
    statement = code[start:end]
    first = next(iter(re.findall(r"\w+|\S", statement)), "")
    if brace is not None and (not found or (first in SECTIONS and _opens_section(statement))):
        return _never_closed(source, code, brace), code.rfind("\n", 0, brace) + 1, start

    header = code[code.rfind("\n", 0, brace) + 1 : brace] if brace is not None else statement
    section = next(iter(header.split()), "")
    message = f"did not expect {found}" if found else "the text ends too early"
    hint = _slip(section, statement.split("{")[-1]) or _expectation(expected)
    indent = start + statement.find(first)
    first_span = Span(source, indent, indent + len(first))
    if brace is None and at == first_span.start and "STUDY" in expected and first.isidentifier():
        message, hint = f"`{first}` does not start a section", choose_from(first, SECTIONS)
    elif section == "experiment" and brace is not None and first not in EXPERIMENT_WORDS:
        if first.isidentifier() and "EQUAL" in expected and "PLUS" not in expected:
            span, message = first_span, f"`{first}` does not start a line of an experiment"
            hint = choose_from(first, EXPERIMENT_WORDS)
    elif "LBRACE" in expected and found == "the end of the line":
        hint = "the `{` goes on this line"

    if brace is None and (body := re.compile(r"[^\n{]*\s*\{").match(code, start)):
        closing = _closing(code, body.end() - 1, "{", "}")
        if body.end() > at or closing is None:  # the header is broken, so its block goes too
            return Diagnostic("syntax", message, span, hint), start, (closing or len(code)) + 1
    return Diagnostic("syntax", message, span, hint), *_inside_braces(code, start, end, at)


def _read(error: UnexpectedInput, text: str) -> tuple[int, int, str, set[str]]:
    """Position, width and name of what was found, and what could have stood there."""
    expected = error.interactive_parser.accepts()
    if isinstance(error, UnexpectedCharacters):
        return error.pos_in_stream or 0, 1, f"`{error.char}`", expected
    assert isinstance(error, UnexpectedToken)
    token = error.token
    if token.type == "$END":
        return len(text.rstrip()), 1, "", expected
    found = "the end of the line" if token.type == "_NL" else f"`{token[:40]}`"
    return token.start_pos or 0, len(token), found, expected


def _masked(match: re.Match[str]) -> str:
    return f'"{" " * (len(match[0]) - 2)}"' if match[0][0] == '"' else " " * len(match[0])


def _line_end(code: str, at: int) -> int:
    return (code + "\n").index("\n", at)


def _opens_section(statement: str) -> bool:
    return "{" in statement or bool(re.match(r'\s*(analysis\s+\w|include\s*")', statement))


def _first_open(code: str, openers: str, closers: str) -> int | None:
    stack = []
    for match in re.finditer(f"[{re.escape(openers + closers)}]", code):
        if match[0] in openers:
            stack.append(match.start())
        elif stack:
            stack.pop()
    return stack[0] if stack else None


def _closing(code: str, opening: int, openers: str, closers: str, stop: str = "") -> int | None:
    depth = 0
    for match in re.compile(f"[{re.escape(openers + closers + stop)}]").finditer(code, opening):
        if match[0] in stop:
            return None
        depth += 1 if match[0] in openers else -1
        if depth == 0:
            return match.start()
    return None


def _inside_braces(code: str, start: int, end: int, at: int) -> tuple[int, int]:
    """Spare the braces of a block that opens or closes on the broken line."""
    start = max(start, code.rfind("{", start, min(at, end)) + 1)
    in_block = _first_open(code[:start], "{", "}") is not None
    statement = code[start:end].rstrip()
    closes = in_block and statement.endswith("}") and statement.count("}") > statement.count("{")
    return start, start + len(statement) - closes


def _never_closed(source: Source, code: str, opening: int) -> Diagnostic:
    bracket = code[opening]
    span = Span(source, opening, opening + 1)
    hint = f"add its `{')]}'['([{'.index(bracket)]}`"
    return Diagnostic("syntax", f"this `{bracket}` is never closed", span, hint)


def _slip(section: str, statement: str) -> str | None:
    for sections, pattern, hint in SLIPS:
        applies = not sections or section in sections.split()
        if applies and (match := re.search(pattern, statement[:1000])):
            return hint.format(*(group or "k1" for group in match.groups()))
    return None


def _expectation(expected: set[str]) -> str | None:
    wanted = next((words for token, words in EXPECTED.items() if token in expected), None)
    return wanted and f"expected {wanted}"
