"""Checks the TextMate grammar. As a script, rewrites it from the words of the language."""

import json
import re

from helpers import ROOT, STUDIES

from rxdsl.analyses.common.catalogue import METHODS
from rxdsl.model import functions, scope
from rxdsl.syntax.builder import NAMED, NAMELESS
from rxdsl.syntax.mistakes import EXPERIMENT_WORDS

GRAMMAR = ROOT / "editors/vscode/rxn.tmLanguage.json"


def any_of(*words):
    return f"(?:{'|'.join(sorted(words))})"


def grammar():
    steps = any_of(*EXPERIMENT_WORDS, "when", "site", "pair", "activity", "concentration", "amount")
    known = any_of(*METHODS, *functions.BUILT_IN, *scope.OBJECTIVES, *scope.ROW_OPERATIONS)
    rules = {
        "comment.line.number-sign": "#.*",
        "string.quoted.double": '"[^"\\n]*"',
        "storage.type": rf"^\s*{any_of(*NAMED, *NAMELESS, 'analysis')}\b(?=\s*[\w\"{{])",
        "keyword.control": rf"(?:^|(?<=\{{))\s*(?:run\s+until|start\s+at|{steps})\b(?!\s*(?:[=,~+@:.]|<?->))",
        "keyword.other": r"\b(?:against|weight|set)\b(?!\s*[=,~])",
        "keyword.operator.word": r"\b(?:and|or|not|if|else)\b",
        "constant.language": r"\b(?:t|pi|true|false|prior|data)\b",
        "entity.name.tag": r"[^\W\d]\w*(?=\s*:)",
        "support.function": rf"\b{known}(?=\s*\()",
        "entity.name.function": r"[^\W\d]\w*(?=\()",
        "constant.numeric": r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?",
        "keyword.operator": r"<?->|[-+*/^@~<>=!]",
    }
    patterns = [{"name": f"{name}.rxn", "match": match} for name, match in rules.items()]
    return {"name": "rxn", "scopeName": "source.rxn", "fileTypes": ["rxn"], "patterns": patterns}


def marked(line):
    patterns = json.loads(GRAMMAR.read_text(encoding="utf-8"))["patterns"]
    found = re.finditer("|".join(f"({one['match']})" for one in patterns), line)
    return {match[0].strip(): patterns[match.lastindex - 1]["name"][:-4] for match in found}


def test_the_grammar_is_current():
    assert json.loads(GRAMMAR.read_text(encoding="utf-8")) == grammar()


def test_words_are_keywords_only_where_the_language_takes_them_so():
    assert marked("  run until 1e3 # k2") == {
        "run until": "keyword.control",
        "1e3": "constant.numeric",
        "# k2": "comment.line.number-sign",
    }
    assert marked("  site = E1") == {"=": "keyword.operator"}
    assert marked("analysis s = sobol(e.y)")["sobol"] == "support.function"
    heads = re.findall(
        r"^\w.*\{", (STUDIES / "calmodulin.rxn").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert {marked(line)[line.split()[0]] for line in heads} == {"storage.type"}


if __name__ == "__main__":
    GRAMMAR.write_text(json.dumps(grammar(), indent=2) + "\n", encoding="utf-8")
