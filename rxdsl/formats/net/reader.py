"""A reaction network as BioNetGen writes it."""

import math
import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rxdsl.diagnostics import Problems, Source, Span, choose_from, did_you_mean, mistake
from rxdsl.formats.draft import Draft
from rxdsl.formats.net import mratio
from rxdsl.formats.net.formulas import NAME, parse_formula
from rxdsl.formats.net.rate_laws import NAMED_LAWS, make_function_law
from rxdsl.formats.net.table_function import build_table_function
from rxdsl.model.expr import (
    TIME,
    Expr,
    number,
    symbol,
    symbols,
    total,
)
from rxdsl.model.functions import spelled_out
from rxdsl.model.imported import Imported
from rxdsl.model.numeric import evaluate
from rxdsl.model.sources import read_source
from rxdsl.resources import place

BLOCKS = ("parameters", "functions", "species", "reactions", "groups")
# What the network was generated from. BioNetGen has put its effect into the blocks above.
RULE_BLOCKS = ("molecule types", "observables", "reaction rules", "compartments", "energy patterns")
CONSTANTS = {"_pi": number(math.pi), "_e": number(math.e), "time": TIME, "t": TIME}
DECLARATION = re.compile(rf"({NAME})(\(\s*\))?\s*(?:=\s*|\s|$)(.*)")


@dataclass(frozen=True, slots=True)
class Line:
    index: str
    text: str
    span: Span


def read(source: Source, folder: Path) -> Imported:
    blocks, problems = _blocks(source), Problems()
    reader = _Reader(source, folder, blocks)
    for block in ("parameters", "species", "groups", "functions", "reactions"):
        for line in blocks[block]:
            with problems:
                getattr(reader, block)(line)
    problems.raise_if_any()
    reader.draft.settings["amounts"] = "molecules"
    return reader.draft.finished()


def _blocks(source: Source) -> dict[str, list[Line]]:
    blocks: dict[str, list[Line]] = {name: [] for name in BLOCKS}
    block, opening, start = None, None, 0
    for written in source.lines:
        text = written.partition("#")[0].strip()
        at = start + max(written.find(text), 0)
        span, start = Span(source, at, at + len(text)), start + len(written) + 1
        first, rest = (*text.split(None, 1), "", "")[:2]
        if first == "begin" and block is None:
            block, opening = " ".join(rest.replace("_", " ").split()).removeprefix("seed "), span
            if block not in (*BLOCKS, *RULE_BLOCKS):
                raise mistake(
                    "not-supported",
                    f"the block `{block}` is not supported",
                    span,
                    choose_from(block, BLOCKS),
                )
        elif first == "end" and block:
            block = None
        elif block in blocks and text and first != "begin":
            numbered = first.isdecimal()
            blocks[block].append(
                Line(
                    first if numbered else str(len(blocks[block]) + 1),
                    rest if numbered else text,
                    span,
                )
            )
        elif text and (
            first == "begin"
            or (
                block is None and not text.startswith(("substanceUnits(", "setOption(", "version("))
            )
        ):
            raise mistake(
                "syntax",
                "this line is not part of a block" if block is None else f"`{block}` has no `end`",
                span,
            )
    if block:
        raise mistake("syntax", f"`{block}` has no `end`, so the file may be cut short", opening)
    if not blocks["species"] or not re.search(r"^\s*begin\s+reactions", source.text, re.MULTILINE):
        hint = "run `generate_network` in BioNetGen first"
        raise mistake(
            "net",
            "this file lacks its species or its reactions",
            Span(source, 0, len(source.lines[0])),
            hint,
        )
    return blocks


class _Reader:
    """One method for each block. Species are S1, S2 and so on, as in BioNetGen's own SBML."""

    def __init__(self, source: Source, folder: Path, blocks: dict[str, list[Line]]) -> None:
        named = {
            block: [_declared(line)[0] for line in blocks[block]]
            for block in ("parameters", "groups", "functions")
        }
        self.draft = Draft(source, folder, [name for names in named.values() for name in names])
        self.names = {
            name: symbol(self.draft.name(name)) for names in named.values() for name in names
        }
        self.changing = {
            TIME,
            *(self.names[name] for name in (*named["groups"], *named["functions"])),
        }
        self.numbered: dict[str, str] = {}
        self.formulas: dict[str, Expr] = {}
        self.directory = folder
        self.function_names = set(named["functions"])
        self.repeated_reactants = {
            index
            for line in blocks["reactions"]
            for index, count in Counter(re.split(r"\s", line.text)[0].split(",")).items()
            if count > 1
        }
        self.fixed_counted: set[str] = set()  # fixed species that are not inputs
        self.unevaluated: deque[tuple[Expr, Expr]] = deque()  # declarations, in order
        self.initial_values = {TIME: 0.0}
        self.part_count = 0

    def species(self, line: Line) -> None:
        pattern, amount = (*line.text.split(None, 1), "", "")[:2]
        if line.index in self.numbered:
            raise mistake("duplicate", f"species {line.index} is listed twice", line.span)
        name = self.numbered[line.index] = self.draft.fresh(f"S{line.index}")
        self.draft.descriptions[name] = pattern
        if name != f"S{line.index}":
            self.draft.notes.append(
                f"Species {line.index} is `{name}`, since `S{line.index}` is taken."
            )
        block = "inputs" if "$" in pattern else "species"
        if block == "inputs" and line.index in self.repeated_reactants:
            block = "species"  # only a species has the propensity x (x - 1)
            self.fixed_counted.add(name)
        self._declare(block, name, self._formula(amount, line), line.span)

    def parameters(self, line: Line) -> None:
        name, text = _declared(line)
        self._declare("parameters", self.draft.name(name), self._formula(text, line), line.span)

    def functions(self, line: Line) -> None:
        name, text = _declared(line)
        self._declare("define", self.draft.name(name), self._formula(text, line), line.span)

    def groups(self, line: Line) -> None:
        name, text = _declared(line)
        terms = (term.rpartition("*") for term in text.replace(" ", "").split(",") if term)
        members = (
            self._formula(weight or "1", line) * symbol(self._species(index, line))
            for weight, _, index in terms
        )
        self._declare("define", self.draft.name(name), total(members), line.span)

    def reactions(self, line: Line) -> None:
        words = line.text.split()
        if len(words) < 3:
            raise mistake("syntax", "a reaction has reactants, products and a rate", line.span)
        reactants, products = (
            [self._species(index, line) for index in side.split(",") if index != "0"]
            for side in words[:2]
        )
        if self.fixed_counted:
            products = [name for name in products if name not in self.fixed_counted]
            products += [name for name in reactants if name in self.fixed_counted]
        weight, _, kind = words[2].rpartition("*")
        if kind in NAMED_LAWS and (len(words) > 3 or kind not in self.names):
            constants = [self._formula(word, line) for word in words[3:]]
            law = NAMED_LAWS[kind](constants, [*map(symbol, reactants)])
            if law is None:
                message = f"these reactants and constants do not fit `{kind}`"
                raise mistake("argument", message, line.span)
            rates: dict[str, Expr] = {law.key: self._formula(weight or "1", line) * law.value}
            if kind == "MM":
                _cancel_repeated_catalysts(reactants, products)
        elif self.changing.isdisjoint(
            symbols(constant := self._formula(" ".join(words[2:]), line))
        ):
            rates = {"k": constant}
        else:
            law = make_function_law(constant, [*map(symbol, reactants)])
            rates = {law.key: law.value}
        left, right = (
            {name: number(n) for name, n in Counter(side).items()} for side in (reactants, products)
        )
        self.draft.reaction(None, left, right, rates, line.span)

    def resolve_name(self, name: str, span: Span, *, called: bool) -> Expr:
        if called and name == "time" and name not in self.function_names:
            return TIME
        if value := self.names.get(name) or CONSTANTS.get(name):
            return value
        hint = did_you_mean(name, self.names)
        raise mistake("unknown-name", f"`{name}` is not defined", span, hint)

    def make_table_function(self, arguments: str, span: Span) -> Expr:
        def read_file(name: str) -> Source:
            path = place(self.directory, name.replace("\\", "/"))
            source = read_source(path, span)
            self.draft.record(path, source.text.encode())
            return source

        resolve_name = partial(self.resolve_name, span=span, called=False)
        return build_table_function(arguments, span, resolve_name, read_file)

    def make_mratio(self, arguments: Sequence[Expr], span: Span) -> Expr:
        while self.unevaluated:
            key, value = self.unevaluated.popleft()
            self.initial_values[key] = self._evaluate_at_start(value)
        values = [self._evaluate_at_start(argument) for argument in arguments]
        term_count = mratio.choose_term_count(values)
        if term_count is None:
            written = ", ".join(f"{value:g}" for value in values)
            message = f"`mratio({written})` cannot be computed accurately"
            hint = f"its continued fraction needs {mratio.DOMAIN}; and a moderate |a * z|"
            raise mistake("not-supported", message, span, hint)
        if not symbols(*arguments):
            return number(
                self._evaluate_at_start(mratio.build_mratio(arguments, term_count, lambda x: x))
            )
        return mratio.build_mratio(arguments, term_count, partial(self._define_part, span=span))

    def _define_part(self, value: Expr, span: Span) -> Expr:
        self.part_count += 1
        name = self.draft.fresh(f"mratio_part_{self.part_count}")
        self._declare("define", name, value, span)
        if not self.changing.isdisjoint(symbols(value)):
            self.changing.add(symbol(name))
        return symbol(name)

    def _declare(self, block: str, name: str, value: Expr, span: Span) -> None:
        self.draft.declare(block, name, value, span)
        self.unevaluated.append((symbol(name), value))

    def _evaluate_at_start(self, value: Expr) -> float:
        """The value at t = 0; NaN if it reads a name that is declared later."""
        leaves = {leaf: self.initial_values.get(leaf, math.nan) for leaf in symbols(value)}
        return float(evaluate(spelled_out([value]), leaves)[0])

    def _species(self, index: str, line: Line) -> str:
        if index not in self.numbered:
            raise mistake("unknown-name", f"there is no species number `{index}`", line.span)
        return self.numbered[index]

    def _formula(self, text: str, line: Line) -> Expr:
        if text not in self.formulas:
            self.formulas[text] = parse_formula(text, self, line.span)
        return self.formulas[text]


def _cancel_repeated_catalysts(reactants: list[str], products: list[str]) -> None:
    """`MM` can fire with one molecule of an enzyme that it lists twice."""
    for name in set(reactants):
        while reactants.count(name) > 1 and name in products:
            reactants.remove(name)
            products.remove(name)


def _declared(line: Line) -> tuple[str, str]:
    if found := DECLARATION.fullmatch(line.text):
        return found[1], found[3]
    message = "a name and its value are needed here; functions with arguments are not supported"
    raise mistake("syntax", message, line.span)
