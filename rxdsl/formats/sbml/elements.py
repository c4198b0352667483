"""The content of an SBML model in its own terms, with formulas as expressions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rxdsl.diagnostics import Problems, Span, did_you_mean, listing, mistake
from rxdsl.formats.draft import Draft
from rxdsl.formats.sbml.annotations import read_annotation
from rxdsl.formats.sbml.document import Document
from rxdsl.formats.sbml.formulas import Formulas, described
from rxdsl.model.expr import ONE, ZERO, Expr, number, symbol
from rxdsl.model.network import Event
from rxdsl.model.scope import as_condition


@dataclass
class Variable:
    """A compartment, species, parameter or named stoichiometry."""

    kind: str
    span: Span
    start: Expr | None
    assigned: bool = False  # `start` comes from an initial assignment
    rule: Expr | None = None
    rate: Expr | None = None
    compartment: Expr | None = None
    concentration: bool = False
    boundary: bool = False  # reactions do not change it
    factor: Expr = ONE  # from the extent of a reaction to its amount
    block: str | None = None  # from the annotation of an export


@dataclass
class Process:
    name: str
    span: Span
    sides: tuple[dict[Expr, Expr], dict[Expr, Expr]]
    law: Expr
    reversible: bool
    law_kind: str | None = None  # from the annotation of an export


@dataclass
class Elements:
    variables: dict[Expr, Variable] = field(default_factory=dict)
    reactions: list[Process] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    local_parameters: dict[str, Expr] = field(default_factory=dict)  # by `reactionId.parameterId`

    def rewrite(self, change: Callable[[list[Expr]], list[Expr]]) -> None:
        """Apply `change` to every formula."""
        for variable in self.variables.values():
            for part in ("start", "rule", "rate"):
                if formula := getattr(variable, part):
                    setattr(variable, part, *change([formula]))
        for reaction in self.reactions:
            (reaction.law,) = change([reaction.law])
            for side in reaction.sides:
                side.update(zip(side, change([*side.values()]), strict=True))
        self.events = [event.mapped(change) for event in self.events]

    def formulas(self) -> list[Expr]:
        found: list[Expr] = []

        def note(formulas: list[Expr]) -> list[Expr]:
            found.extend(formulas)
            return formulas

        self.rewrite(note)
        return found


def identified(model: Any) -> Iterator[Any]:
    """The elements that share a model's namespace."""
    yield from (*model.getListOfCompartments(), *model.getListOfSpecies())
    yield from (*model.getListOfParameters(), *model.getListOfReactions())
    for reaction in model.getListOfReactions():
        references = (*reaction.getListOfReactants(), *reaction.getListOfProducts())
        yield from (one for one in references if one.isSetId() and model.getLevel() > 2)


def read_elements(document: Document, model: Any, draft: Draft) -> Elements:
    reader = _Reader(document, model, draft)
    steps = (
        (reader.compartment, model.getListOfCompartments()),
        (reader.parameter, model.getListOfParameters()),
        (reader.species, model.getListOfSpecies()),
        (reader.reaction, model.getListOfReactions()),
        (reader.initial_assignment, model.getListOfInitialAssignments()),
        (reader.rule, model.getListOfRules()),
        (reader.event, model.getListOfEvents()),
    )
    fbc = model.getPlugin("fbc")
    if (
        fbc
        and (fbc.getNumObjectives() or fbc.getNumFluxBounds())
        and not all(reaction.isSetKineticLaw() for reaction in model.getListOfReactions())
    ):
        raise mistake("not-supported", "flux balance is not supported", document.span(model))
    for step, elements in steps:
        for element in elements:
            with reader.problems:
                step(element)
    reader.problems.raise_if_any()
    if undeclared := reader.formulas.undeclared:
        draft.notes.append(
            f"The file uses {listing(undeclared)} without a declaration; "
            "SimBiology's meaning is assumed."
        )
    if count := model.getNumConstraints():
        draft.notes.append(
            f"The file has {count} constraint{'s' * (count > 1)}, which rxdsl does not check."
        )
    return reader.found


class _Reader:
    """One method for each kind of element."""

    def __init__(self, document: Document, model: Any, draft: Draft) -> None:
        self.model, self.draft, self.span = model, draft, document.span
        self.found, self.problems = Elements(), Problems()
        self.names: dict[str, Expr] = {}
        for element in identified(model):
            if not element.getId() or element.getId() in self.names:
                what = (
                    f"`{element.getId()}` is defined twice"
                    if element.getId()
                    else "an id is missing"
                )
                self.problems.add("duplicate", what, self.span(element))
            self.names[element.getId()] = symbol(draft.name(element.getId()))
            if element.getName() not in ("", element.getId()):
                draft.descriptions[draft.name(element.getId())] = element.getName()
        self.formulas = Formulas(model, self.names, self.span)

    def compartment(self, element: Any) -> None:
        known = element.isSetSize() or self.model.getLevel() == 1
        self._add(
            element,
            Variable(
                "compartment", self.span(element), number(element.getSize()) if known else None
            ),
        )

    def parameter(self, element: Any) -> None:
        value = number(element.getValue()) if element.isSetValue() else None
        self._add(element, Variable("parameter", self.span(element), value))

    def species(self, element: Any) -> None:
        variable = Variable("species", self.span(element), None)
        self._add(element, variable)
        variable.compartment = size = self._find(element.getCompartment(), element, "compartment")
        compartment = self.model.getCompartment(element.getCompartment())
        point = compartment.getSpatialDimensionsAsDouble() == 0
        point &= self.model.getLevel() < 3 or not compartment.isSetSize()
        variable.concentration = not (element.getHasOnlySubstanceUnits() or point)
        variable.boundary = element.getBoundaryCondition() or element.getConstant()
        if element.isSetInitialAmount():
            given = number(element.getInitialAmount())
            variable.start = given / size if variable.concentration else given
        elif element.isSetInitialConcentration():
            given = number(element.getInitialConcentration())
            variable.start = given if variable.concentration or point else given * size
        if factor := element.getConversionFactor() or self.model.getConversionFactor():
            variable.factor = self._find(factor, element)

    def reaction(self, element: Any) -> None:
        span, law = self.span(element), element.getKineticLaw()
        sides: tuple[dict[Expr, Expr], dict[Expr, Expr]] = ({}, {})
        for side, references in zip(
            sides, (element.getListOfReactants(), element.getListOfProducts()), strict=True
        ):
            for reference in references:
                species = self._find(reference.getSpecies(), element, "species")
                side[species] = side.get(species, ZERO) + self._coefficient(reference)
        if element.isSetFast() and element.getFast():
            message = f"{described(element)} is marked `fast`, which is not supported"
            raise mistake("not-supported", message, span, "give it a large rate constant instead")
        if law is None or not law.isSetMath():
            raise mistake("rate", f"{described(element)} has no kinetic law", span)
        name, local = self.draft.name(element.getId()), {}
        for parameter in map(law.getParameter, range(law.getNumParameters())):
            local[parameter.getId()] = own = symbol(
                self.draft.fresh(f"{element.getId()}_{parameter.getId()}")
            )
            value = number(parameter.getValue()) if parameter.isSetValue() else None
            self.found.variables[own] = Variable("parameter", self.span(parameter), value)
            self.found.local_parameters[f"{element.getId()}.{parameter.getId()}"] = own
        rate = self.formulas.of(law, local)
        law_kind = read_annotation(element).get("law")
        self.found.reactions.append(
            Process(name, span, sides, rate, element.getReversible(), law_kind)
        )

    def initial_assignment(self, element: Any) -> None:
        variable = self.found.variables[self._find(element.getSymbol(), element)]
        if variable.assigned:
            raise mistake(
                "duplicate", f"`{element.getSymbol()}` is assigned twice", self.span(element)
            )
        if element.isSetMath():
            variable.start, variable.assigned = self.formulas.of(element), True

    def rule(self, element: Any) -> None:
        if element.isAlgebraic():
            if element.isSetMath():
                hint = "solve it for one variable, and make that an assignment rule"
                raise mistake(
                    "not-supported", "algebraic rules are not supported", self.span(element), hint
                )
            return
        variable = self.found.variables[self._find(element.getVariable(), element)]
        if variable.rule or variable.rate:
            raise mistake(
                "duplicate", f"`{element.getVariable()}` has two rules", self.span(element)
            )
        if element.isSetMath():
            setattr(variable, "rate" if element.isRate() else "rule", self.formulas.of(element))
            variable.span = self.span(element)

    def event(self, element: Any) -> None:
        def formula(part: Any) -> Expr:
            return self.formulas.of(part) if part and part.isSetMath() else ZERO

        trigger, assignments = element.getTrigger(), {}
        for assignment in element.getListOfEventAssignments():
            target = self._find(assignment.getVariable(), assignment)
            if assignment.isSetMath():
                assignments[target] = self.formulas.of(assignment)
        if not assignments or formula(trigger) is ZERO:
            self.draft.notes.append(
                f"{described(element).capitalize()[0]}{described(element)[1:]} "
                "changes nothing, and is left out."
            )
            return
        wanted = element.getId() or f"event_{len(self.found.events) + 1}"
        self.found.events.append(
            Event(
                self.draft.fresh(wanted),
                as_condition(formula(trigger)),
                assignments,
                self.span(element),
                formula(element.getDelay()),
                formula(element.getPriority()),
                trigger.getPersistent(),
                trigger.getInitialValue(),
                element.getUseValuesFromTriggerTime(),
            )
        )

    def _add(self, element: Any, variable: Variable) -> None:
        variable.block = read_annotation(element).get("block")
        self.found.variables[self.names[element.getId()]] = variable

    def _find(self, identifier: str, user: Any, kind: str | None = None) -> Expr:
        key = self.names.get(identifier, ZERO)
        if key not in self.found.variables or kind not in (None, self.found.variables[key].kind):
            message = f"{described(user)} names `{identifier}`, which is not a {kind or 'variable'}"
            raise mistake(
                "unknown-name", message, self.span(user), did_you_mean(identifier, self.names)
            )
        return key

    def _coefficient(self, reference: Any) -> Expr:
        if reference.isSetStoichiometryMath():
            return self.formulas.of(reference.getStoichiometryMath())
        known = reference.isSetStoichiometry() or self.model.getLevel() < 3
        value = number(reference.getStoichiometry() / reference.getDenominator()) if known else None
        if not reference.isSetId() or self.model.getLevel() < 3:
            if value is None:
                species = reference.getSpecies()
                self.draft.notes.append(
                    f"A stoichiometry of `{species}` is not given, and is taken as 1."
                )
            return value or ONE
        self._add(reference, Variable("stoichiometry", self.span(reference), value))
        return self.names[reference.getId()]
