"""Writes a model as SBML Level 3 Version 2.

The text is built here and not by libSBML, which keeps only 15 digits of a number.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rxdsl.diagnostics import Span, printable
from rxdsl.formats.sbml.annotations import write_annotation
from rxdsl.formats.sbml.markup import markup
from rxdsl.formats.sbml.priorities import assign_priorities
from rxdsl.formats.sbml.units import TIME_LABELS
from rxdsl.model.expr import (
    ONE,
    TIME,
    ZERO,
    Expr,
    fold,
    post_order,
    rebuild,
    substitute,
    symbol,
    symbols,
    total,
)
from rxdsl.model.functions import FUNCTIONALS
from rxdsl.model.network import AVOGADRO, MOLAR, Event, Model, Quantity, RateLaw, Reaction, started

NAMESPACE = "http://www.sbml.org/sbml/level3/version2/core"
LONG = 200  # terms
LISTS = (
    *("UnitDefinitions", "Compartments", "Species", "Parameters", "InitialAssignments", "Rules"),
    *("Reactions", "Events"),
)


def write_sbml(model: Model, originals: Mapping[str, str], descriptions: Mapping[str, str]) -> str:
    """`originals` has the ids of names that an import had to change."""
    root = Element("sbml", xmlns=NAMESPACE, level="3", version="2")
    writer = _Writer(
        model,
        SubElement(root, "model", name=printable(model.settings.title)),
        originals,
        descriptions,
    )
    writer.units()
    for name, quantity in writer.quantities.items():
        writer.quantity(name, quantity)
    for channels in model.directions:
        writer.reaction(channels)
    for event, priority in zip(model.events, assign_priorities(model.events), strict=True):
        writer.event(event, priority)
    writer.finish()
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _flag(value: object) -> str:
    return "true" if value else "false"


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else repr(value).upper().replace("NAN", "NaN")


class _Writer:
    def __init__(
        self,
        model: Model,
        element: Element,
        originals: Mapping[str, str],
        descriptions: Mapping[str, str],
    ) -> None:
        self.model, self.element, self.descriptions = model, element, descriptions
        self.lists = {name: SubElement(element, f"listOf{name}") for name in LISTS}
        self.quantities = dict(model.quantities)
        self.targets = {key.value for event in model.events for key in event.assignments}
        self.changing = {TIME, *map(symbol, (*model.species, *self.targets))}
        for name in model.order:
            parts = post_order([self.quantities[name].value])
            if any(
                part.op in FUNCTIONALS
                or (
                    not part.args
                    and part.op == "symbol"
                    and part.value in model.quantities
                    and part.value not in self.quantities
                )
                for part in parts
            ):
                del self.quantities[name]  # a readout of a whole path is no part of the model
            elif not self.changing.isdisjoint(parts):
                self.changing.add(symbol(name))
        self.taken: set[str] = set()
        labels = [
            name
            for name in (*(r.label for r in model.reactions), *(e.name for e in model.events))
            if name
        ]
        named = sorted(
            dict.fromkeys([*self.quantities, *labels]), key=lambda name: not name.isascii()
        )
        self.ids = {symbol(name): self._fresh(originals.get(name, name)) for name in named}
        self.compartments = {place.compartment for place in model.places.values()}
        self.members = {
            *model.species,
            *(name for r in model.reactions for name in (*r.reactants, *r.products)),
        }
        self.members = (
            self.members - {n for n in model.derivatives if not self._reacts(n)}
            | model.places.keys()
        ) - self.compartments
        self.vessel = self._fresh("vessel") if self.members - model.places.keys() else ""
        # A stochastic simulator counts amounts, so the size of the vessel is molecules per unit.
        self.scale = ONE
        settings = model.settings
        if settings.amounts in MOLAR and settings.volume and self.vessel and not model.places:
            self.scale = symbol("vessel size")
            self.ids[self.scale] = self.vessel

    def units(self) -> None:
        settings, units = self.model.settings, {}
        if settings.amounts:
            units["substance"] = ("item", 1.0)
            self.element.set("extentUnits", "substance")
        if settings.amounts in MOLAR:
            molar = MOLAR[settings.amounts]
            recorded = {"amounts": settings.amounts}
            if settings.volume:
                recorded["volume"] = _number(settings.volume)
            if self.scale is ONE:
                units["substance"] = ("mole", molar * (settings.volume or 1))
            else:
                units["volume"] = ("litre", 1 / (molar * AVOGADRO))
                recorded["scale"] = self.vessel
            write_annotation(self.element, **recorded)
        for seconds, label in TIME_LABELS.items():
            if label == settings.time:
                units["time"] = "second", seconds
        for name, (kind, multiple) in units.items():
            self.element.set(f"{name}Units", name)
            parts = SubElement(
                self._add("UnitDefinitions", "unitDefinition", id=name), "listOfUnits"
            )
            SubElement(
                parts, "unit", kind=kind, exponent="1", scale="0", multiplier=_number(multiple)
            )
        if self.vessel:
            self._add(
                "Compartments",
                "compartment",
                id=self.vessel,
                size=_number(1.0 if self.scale is ONE else settings.omega or 1.0),
                spatialDimensions="3",
                constant="true",
            )

    def quantity(self, name: str, quantity: Quantity) -> None:
        model, key = self.model, symbol(name)
        own, follows = (
            model.derivatives.get(name),
            key in self.changing and name not in model.species and name not in self.targets,
        )
        # SBML would hold the amount, where an input or a definition holds its value.
        held = name not in model.species and model.size(name) in self.changing
        # An initial assignment would not follow a later change of what it reads.
        derived = name not in model.species and not all(map(started, symbols(quantity.value)))
        ruled = (
            follows
            or (derived and name not in self.targets)
            or (name in model.definitions and not quantity.free)
            or (held and name not in self.targets)
        )
        own = Quantity(ZERO, quantity.span) if held and not ruled else own
        constant = _flag(not ruled and key not in self.changing)
        if name in self.members:
            place = model.places.get(name)
            concentration = place.concentration if place else model.settings.amounts in MOLAR
            element = self._add(
                "Species",
                "species",
                id=self.ids[key],
                compartment=self.ids[symbol(place.compartment)] if place else self.vessel,
                hasOnlySubstanceUnits=_flag(not concentration),
                boundaryCondition=_flag(name not in model.species or own),
                constant=constant,
            )
            slot = "initialConcentration" if concentration else "initialAmount"
        elif name in self.compartments:
            element = self._add(
                "Compartments",
                "compartment",
                id=self.ids[key],
                spatialDimensions="3",
                constant=constant,
            )
            slot = "size"
        else:
            element, slot = (
                self._add("Parameters", "parameter", id=self.ids[key], constant=constant),
                "value",
            )
        self._describe(element, name)
        if ruled and name not in model.definitions:
            write_annotation(element, block="inputs" if name in model.inputs else "parameters")
        if ruled:
            self._math(
                self._add("Rules", "assignmentRule", variable=self.ids[key]),
                quantity.value,
                quantity.span,
            )
        elif quantity.free:
            element.set(slot, _number(quantity.value.value))
        else:
            self._initially(self.ids[key], quantity.value, quantity.span)
        if own:
            pairs = zip(model.reactions, model.changes, strict=True)
            gain = total(
                change[name] * reaction.flux for reaction, change in pairs if name in change
            )
            self._math(
                self._add("Rules", "rateRule", variable=self.ids[key]),
                own.value + gain / model.size(name),
                own.span,
            )

    def reaction(self, channels: tuple[Reaction, ...]) -> None:
        """A net flux is no propensity, so a model with `amounts` gets a reaction per direction."""
        first = channels[0]
        fluxes = tuple(channel.flux for channel in channels)
        net_flux = fluxes[0] - total(fluxes[1:])
        identifier = (
            self.ids[symbol(first.label)]
            if first.label
            else self._fresh(f"reaction_{len(self.lists['Reactions']) + 1}")
        )
        if len(channels) == 1 or (not self.model.settings.amounts and net_flux.args == fluxes):
            self._write_reaction(identifier, first, net_flux, reversible=len(channels) > 1)
            return
        for channel, direction in zip(channels, ("forward", "reverse"), strict=True):
            channel_id = self._fresh(f"{identifier}_{direction}")
            self._write_reaction(channel_id, channel, channel.flux, reversible=False)
        if first.label:
            self._add("Parameters", "parameter", id=identifier, constant="false")
            rule = self._add("Rules", "assignmentRule", variable=identifier)
            self._math(rule, net_flux, first.span)

    def _write_reaction(
        self, identifier: str, first: Reaction, law: Expr, *, reversible: bool
    ) -> None:
        """`first` is the forward direction, and `law` is the net flux."""
        net = isinstance(first.law, RateLaw) and first.law.net
        element = self._add(
            "Reactions", "reaction", id=identifier, reversible=_flag(reversible or net)
        )
        self._describe(element, first.label or "")
        if isinstance(first.law, RateLaw):
            law_kind = "net" if net else "rate" if first.law.factor is None else "factor"
            write_annotation(element, law=law_kind)
        for role, side in (("Reactants", first.reactants), ("Products", first.products)):
            terms = {name: count for name, count in side.items() if name in self.members}
            listed = SubElement(element, f"listOf{role}") if terms else element
            for name, count in terms.items():
                reference = SubElement(listed, "speciesReference", species=self.ids[symbol(name)])
                reference.set("constant", _flag(count.op == "number"))
                if count.op == "number":
                    reference.set("stoichiometry", _number(count.value))
                else:
                    reference.set("id", own := self._fresh(f"{identifier}_{name}"))
                    self._math(
                        self._add("Rules", "assignmentRule", variable=own), count, first.span
                    )
        involved = {*first.reactants, *first.products}
        if modifiers := [
            leaf
            for leaf in symbols(law)
            if leaf.value in self.members and leaf.value not in involved
        ]:
            listed = SubElement(element, "listOfModifiers")
            for leaf in modifiers:
                SubElement(listed, "modifierSpeciesReference", species=self.ids[leaf])
        self._math(SubElement(element, "kineticLaw"), law * self.scale, first.span)

    def event(self, event: Event, priority: Expr) -> None:
        element = self._add(
            "Events",
            "event",
            id=self.ids[symbol(event.name)],
            useValuesFromTriggerTime=_flag(event.values_from_trigger_time),
        )
        trigger = SubElement(
            element,
            "trigger",
            initialValue=_flag(event.initial_value),
            persistent=_flag(event.persistent),
        )
        self._math(trigger, event.trigger, event.span)
        if priority is not ZERO:
            self._math(SubElement(element, "priority"), priority, event.span)
        if event.delay is not ZERO:
            self._math(SubElement(element, "delay"), event.delay, event.span)
        listed = SubElement(element, "listOfEventAssignments")
        for key, value in event.assignments.items():
            self._math(
                SubElement(listed, "eventAssignment", variable=self.ids[key]), value, event.span
            )

    def finish(self) -> None:
        for listed in self.lists.values():
            if not len(listed):
                self.element.remove(listed)

    def _reacts(self, name: str) -> bool:
        return any(name in change for change in self.model.changes)

    def _add(self, among: str, tag: str, **attributes: str) -> Element:
        return SubElement(self.lists[among], tag, attributes)

    def _describe(self, element: Element, name: str) -> None:
        if (text := self.descriptions.get(name, name)) and text != element.get("id"):
            element.set("name", printable(text))

    def _initially(self, identifier: str, value: Expr, span: Span | None) -> None:
        now = {leaf: symbol(name) for leaf in symbols(value) if (name := started(leaf))}
        self._math(
            self._add("InitialAssignments", "initialAssignment", symbol=identifier),
            substitute([value], now)[0],
            span,
        )

    def _math(self, parent: Element, expr: Expr, span: Span | None) -> None:
        for leaf in symbols(expr):
            if leaf not in self.ids and (name := started(leaf)):
                self.ids[leaf] = self._fresh(f"initial_{name}")
                self._add("Parameters", "parameter", id=self.ids[leaf], constant="true")
                self._initially(self.ids[leaf], leaf, span)
        parent.append(markup(self._in_parts(expr, span), self.ids, span))

    def _in_parts(self, expr: Expr, span: Span | None) -> Expr:
        """MathML is a tree, so a long part that is read twice gets a rule of its own."""
        readers = Counter(arg for part in post_order([expr]) for arg in part.args)

        def visit(part: Expr, args: list[tuple[Expr, int]]) -> tuple[Expr, int]:
            whole, size = rebuild(part, [arg for arg, _ in args]), 1 + sum(n for _, n in args)
            if readers[part] < 2 or size < LONG or part.op not in ("add", "sub", "mul", "div"):
                return whole, size
            key = symbol(f"part {len(self.ids)}")
            self.ids[key] = self._fresh(key.value)
            self._add("Parameters", "parameter", id=self.ids[key], constant="false")
            rule = self._add("Rules", "assignmentRule", variable=self.ids[key])
            rule.append(markup(whole, self.ids, span))
            return key, 1

        return fold([expr], visit)[0][0]

    def _fresh(self, name: str) -> str:
        """An id has only ASCII letters, digits and `_`."""
        letters = (
            unicodedata.name(letter, "_").rpartition(" ")[2].lower()
            if not letter.isascii()
            else letter
            for letter in unicodedata.normalize("NFKD", name)
            if not unicodedata.combining(letter)
        )
        wanted = re.sub(r"\W", "_", "".join(letters))
        while wanted in self.taken:
            wanted += "_"
        self.taken.add(wanted)
        return wanted
