"""An SBML model as the sections of a study."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from rxdsl.diagnostics import Problems, Source, listing, mistake
from rxdsl.formats.channels import Laws
from rxdsl.formats.draft import Draft
from rxdsl.formats.sbml.document import Document
from rxdsl.formats.sbml.elements import Elements, Process, Variable, identified, read_elements
from rxdsl.formats.sbml.references import resolve_references
from rxdsl.formats.sbml.units import restore_settings, settings_of
from rxdsl.model.expr import ONE, TIME, ZERO, Expr, number, substitute, symbol, symbols
from rxdsl.model.functions import spelled_out
from rxdsl.model.imported import Imported
from rxdsl.model.network import Event, at_start, multiply_by_reactants
from rxdsl.model.numeric import evaluate


def read(source: Source, folder: Path) -> Imported:
    draft, elements = open_model(source, folder)
    return write_sections(draft, elements)


def open_model(source: Source, folder: Path) -> tuple[Draft, Elements]:
    document = Document(source, folder)
    model = document.flattened()
    draft = Draft(source, folder, [element.getId() for element in identified(model)])
    for path, external in document.externals.items():
        draft.record(path, external.text.encode())
    elements = read_elements(document, model, draft)
    resolve_references(elements)
    draft.settings |= settings_of(model, draft.notes)
    draft.settings |= restore_settings(model, elements)
    return draft, elements


def write_sections(draft: Draft, elements: Elements, targets: Iterable[Expr] = ()) -> Imported:
    """`targets` are set from outside in the middle of a run, as events set theirs."""
    writer, problems = _Writer(draft, elements, set(targets)), Problems()
    writer.fill_in()
    for key, variable in elements.variables.items():
        writer.variable(key, variable)
    for reaction in elements.reactions:
        with problems:
            writer.reaction(reaction)
    for event in elements.events:
        with problems:
            writer.event(event)
    problems.raise_if_any()
    if writer.mislabelled:
        names = listing(writer.mislabelled)
        draft.notes.append(
            f"Marked irreversible, but with a reverse term that is a channel here: {names}."
        )
    return draft.finished()


def freeze_at_start(formula: Expr) -> Expr:
    """An initial assignment: `formula` with each name read once, at the start of the run."""
    return substitute([formula], {leaf: at_start(leaf.value) for leaf in symbols(formula)})[0]


def index_readers(formulas: Mapping[Expr, Expr]) -> dict[Expr, list[Expr]]:
    """For each name, the keys of the `formulas` that read it."""
    readers: dict[Expr, list[Expr]] = {}
    for key, formula in formulas.items():
        for leaf in symbols(formula):
            readers.setdefault(leaf, []).append(key)
    return readers


def find_dependents(seeds: Iterable[Expr], readers: Mapping[Expr, list[Expr]]) -> set[Expr]:
    found, pending = set(seeds), list(seeds)
    while pending:
        fresh = set(readers.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


def _get_annotated_rates(
    reaction: Process, reactants: Mapping[str, Expr]
) -> dict[str, Expr] | None:
    """The rates of an exported reaction that is not mass action."""
    if reaction.law_kind == "net":
        return {"net": reaction.law}
    if reaction.law_kind == "factor":
        factor = reaction.law
        for _ in reactants:
            factor = factor.args[0] if factor.op == "mul" else ONE
        if multiply_by_reactants(factor, reactants) is reaction.law:
            return {"factor": factor}
    if reaction.law_kind != "rate":
        return None
    if not reaction.reversible:
        return {"rate": reaction.law}
    if reaction.law.op == "sub":
        return dict(zip(("forward", "reverse"), reaction.law.args, strict=True))
    return None


class _Writer:
    def __init__(self, draft: Draft, elements: Elements, targets: set[Expr]) -> None:
        self.draft, self.elements, self.variables = draft, elements, elements.variables
        self.mislabelled: list[str] = []
        targets |= {target for event in elements.events for target in event.assignments}
        rules = {key: one.rule for key, one in self.variables.items() if one.rule}
        readers = index_readers(rules)
        self.species = {
            key
            for key, one in self.variables.items()
            if one.rate or (one.kind == "species" and not one.boundary and not one.rule)
        }
        # What is held fixed in a compartment that changes size is the amount.
        while (
            diluted := {
                key
                for mutable in [find_dependents({TIME, *self.species, *targets}, readers)]
                for key, one in self.variables.items()
                if one.concentration and one.compartment in mutable and not one.rule
            }
            - self.species
        ):
            self.species |= diluted
        self.mutable = find_dependents({TIME, *self.species, *targets}, readers)
        reacting = {key for key in self.species if self._reacts(key)}
        self.state_dependent = find_dependents(self.species, readers)
        self.continuous = find_dependents({TIME, *self.species}, readers)
        self.laws = Laws(self.continuous, reacting, rules)

    def fill_in(self) -> None:
        """Give what lacks a value the one that other simulators give it, if there is one."""
        unset = {key: one for key, one in self.variables.items() if not (one.start or one.rule)}
        read = set(symbols(*self.elements.formulas()))
        problems = Problems()
        for key, variable in unset.items():
            if variable.kind == "parameter" and (key in read or variable.rate):
                problems.add("value", f"the parameter `{key.value}` has no value", variable.span)
        problems.raise_if_any()
        for kinds, value in (
            (("compartment", "stoichiometry"), ONE),
            (("species", "parameter"), ZERO),
        ):
            names = [key.value for key, one in unset.items() if one.kind in kinds]
            for name in names:
                unset[symbol(name)].start = value
            if names:
                self.draft.notes.append(
                    f"No value is given for {listing(names)}; {value.value:g} is used."
                )

    def variable(self, key: Expr, variable: Variable) -> None:
        name, span, draft = key.value, variable.span, self.draft
        if variable.compartment:
            draft.place(name, variable.compartment.value, variable.concentration, span)
        if variable.rule:
            draft.declare(self._choose_rule_block(key), name, variable.rule, span)
            return
        start = variable.start or ZERO
        if key in self.species:
            draft.declare("species", name, start, span)
            if variable.rate:
                draft.declare("derivatives", name, variable.rate, span)
            return
        block = "parameters" if variable.kind == "parameter" else "inputs"
        if variable.kind == "stoichiometry" and key not in self.mutable:
            block = "define"
        # A concentration that is given as an amount keeps that amount when a study sets the size.
        keeps_amount = variable.concentration and not variable.assigned
        draft.declare(block, name, start if keeps_amount else freeze_at_start(start), span)

    def reaction(self, reaction: Process) -> None:
        sides: tuple[dict[str, Expr], dict[str, Expr]] = ({}, {})
        for index, side in enumerate(reaction.sides):
            for key, count in side.items():
                variable = self.variables[key]
                if not variable.boundary and (variable.rule or variable.rate):
                    message = f"both a rule and the reaction `{reaction.name}` change `{key.value}`"
                    raise mistake("sbml", message, reaction.span, "make it a boundary species")
                computed = variable.rule and self._choose_rule_block(key) != "inputs"
                if not self._reacts(key) and (computed or key in self.species):
                    continue
                count = self._plain(count) * (ONE if variable.boundary else variable.factor)
                negative = count.op == "number" and count.value < 0
                into = sides[index ^ negative]
                if count is not ZERO:
                    into[key.value] = into.get(key.value, ZERO) + (-count if negative else count)
        rates = _get_annotated_rates(reaction, sides[0]) or self.laws.rates(
            reaction.law, *sides, reaction.reversible
        )
        if len(rates) > 1 and not reaction.reversible:
            self.mislabelled.append(reaction.name)
        self.draft.reaction(reaction.name, *sides, rates, reaction.span)

    def event(self, event: Event) -> None:
        assert event.span is not None
        for target in event.assignments:
            if self.variables[target].rule:
                message = f"both a rule and the event `{event.name}` set `{target.value}`"
                raise mistake("sbml", message, event.span)
        self.draft.event(event, event.span)

    def _choose_rule_block(self, key: Expr) -> str:
        """The block that an export recorded, unless the rule reads what that block may not."""
        block = self.variables[key].block
        if block == "inputs" and key not in self.state_dependent:
            return "inputs"
        if block == "parameters" and key not in self.continuous:
            return "parameters"
        return "define"

    def _reacts(self, key: Expr) -> bool:
        variable = self.variables[key]
        return variable.kind == "species" and not (
            variable.boundary or variable.rule or variable.rate
        )

    def _plain(self, count: Expr) -> Expr:
        """A named stoichiometry that is just a number, as that number."""
        fixed = {
            leaf: one.start
            for leaf in symbols(count)
            if (one := self.variables.get(leaf))
            and one.kind == "stoichiometry"
            and leaf not in self.mutable
            and not one.rule
            and one.start
            and not symbols(one.start)
        }
        (count,) = substitute([count], fixed)
        return count if symbols(count) else number(evaluate(spelled_out([count]), {})[0])
