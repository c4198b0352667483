"""The micro sign and the Greek letter mu are one letter in names."""

import re

from rxdsl.diagnostics import Source

MICRO_SIGN = "\u00b5"
GREEK_MU = "\u03bc"
# A quoted column name, another string, a comment, or a name. Only names are captured.
TOKEN = re.compile(r'\."([^"\n]*)"|"[^"\n]*"|#[^\n]*|([^\W\d]\w*)')


def normalize_mu(text: str) -> str:
    return text.replace(MICRO_SIGN, GREEK_MU)


def has_mu(text: str) -> bool:
    return MICRO_SIGN in text or GREEK_MU in text


class NameSpellings:
    """Spells each name as the study first does, so that results keep the author's letters.

    File names and labels are left alone, and every character keeps its offset.
    """

    def __init__(self) -> None:
        self._first_spellings: dict[str, str] = {}

    def unify_source(self, source: Source) -> Source:
        """Record the names of a study file, and return it with one spelling for each."""
        if not has_mu(source.text):
            return source
        for token in TOKEN.finditer(source.text):
            if (name := token[1] or token[2]) and has_mu(name):
                self._first_spellings.setdefault(normalize_mu(name), name)
        return Source(source.name, self.respell_names(source.text))

    def respell_names(self, text: str) -> str:
        if not self._first_spellings or not has_mu(text):
            return text
        return TOKEN.sub(self._respell_token, text)

    def _respell_token(self, token: re.Match[str]) -> str:
        name = token[1] or token[2]
        if not name:
            return token[0]
        return token[0].replace(name, self._first_spellings.get(normalize_mu(name), name))
