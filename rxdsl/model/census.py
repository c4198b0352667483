"""Counts what a file declares before it is parsed, so that a huge one is refused at once."""

import re
from itertools import islice
from pathlib import Path

from rxdsl import limits
from rxdsl.diagnostics import Source, Span, mistake

MOST = {"species": limits.SPECIES, "reactions": limits.REACTIONS, "analyses": limits.ANALYSES}

# For each kind of thing: the stretches of text that may hold some, and the mark of one.
_ALL = r"(?s:.+)"
_RXN = {
    "species": (r"^[ \t]*+species[ \t]*+\{(?:[^}#]++|#.*+)*+", r"#.*|(=)[^\n}]*|(,)"),
    "reactions": (_ALL, r'#.*|"[^"\n]*|(->)'),
    "analyses": (_ALL, r"^[ \t]*+(analysis)[ \t]"),
}
_NET = {
    "species": (
        r"^[ \t]*+begin[ \t]++(?:seed.)?species(?:\n(?![ \t]*+end)|.++)*+",
        r"^[ \t]*+(\d+)",
    ),
    "reactions": (r"^[ \t]*+begin[ \t]++reactions(?:\n(?![ \t]*+end)|.++)*+", r"^[ \t]*+(\d+)"),
}
_SBML = {"species": (_ALL, r"(<species)\s"), "reactions": (_ALL, r"(<reaction)\s")}
_PATTERNS = {".net": _NET, ".xml": _SBML, ".sbml": _SBML}


def within_limits(source: Source) -> Source:
    text = source.text
    for what, patterns in _PATTERNS.get(Path(source.name).suffix.lower(), _RXN).items():
        if len(text) <= MOST[what]:
            continue
        stretch, mark = (re.compile(pattern, re.MULTILINE) for pattern in patterns)
        found = (
            one for part in stretch.finditer(text) for one in mark.finditer(text, *part.span())
        )
        for extra in islice((one for one in found if one.lastindex), MOST[what], None):
            message = f"a file has at most {MOST[what]:,} {what}"
            raise mistake("limit", message, Span(source, *extra.span(extra.lastindex or 0)))
    return source
