"""A resolved model: what is in the vessel, and how it reacts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from rxdsl import limits
from rxdsl.diagnostics import Span
from rxdsl.model.expr import ONE, ZERO, Expr, number, product, substitute, symbol
from rxdsl.model.printing import formula

AVOGADRO = 6.02214076e23
MOLAR = {"M": 1.0, "mM": 1e-3, "uM": 1e-6, "nM": 1e-9, "pM": 1e-12, "fM": 1e-15}
OMEGA = symbol("molecules per unit")


@dataclass(frozen=True, slots=True)
class Settings:
    title: str = "Study"
    amounts: str | None = None
    volume: float | None = None  # litres
    time: str | None = None  # a label for axes
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    declared_amounts: str | None = None  # the settings that an imported file's own units come to
    max_events: float = limits.EVENTS_PER_PATH
    span: Span = field(compare=False, kw_only=True)  # for diagnostics about the whole model

    @property
    def omega(self) -> float | None:
        """Molecules per unit of amount, where the study says enough to know it."""
        if self.amounts in MOLAR:
            return self.volume * MOLAR[self.amounts] * AVOGADRO if self.volume else None
        return 1.0 if self.amounts else None


@dataclass(frozen=True, slots=True)
class Quantity:
    """A declared name. Its value is a plain number unless it follows other names."""

    value: Expr
    span: Span = field(compare=False)

    @property
    def free(self) -> bool:
        return self.value.op == "number"


@dataclass(frozen=True, slots=True)
class MassAction:
    constant: Expr


@dataclass(frozen=True, slots=True)
class RateLaw:
    rate: Expr
    net: bool = False  # of both directions at once, so it is no propensity
    factor: Expr | None = None  # if given, the law is mass action with this variable constant


Side = Mapping[str, Expr]  # species or input -> coefficient


@dataclass(frozen=True, slots=True)
class Reaction:
    """One direction of a reaction; `A <-> B` lowers to two of these."""

    name: str
    reactants: Side
    products: Side
    law: MassAction | RateLaw
    span: Span = field(compare=False)
    dissociation: Expr | None = None  # the `Kd`, on the forward direction
    label: str | None = None  # as written, so both directions share it
    reverse: bool = False  # the second direction of the reaction before it

    @property
    def flux(self) -> Expr:
        """In amount per unit time."""
        if isinstance(self.law, MassAction):
            return multiply_by_reactants(self.law.constant, self.reactants)
        return self.law.rate

    @property
    def propensity_law(self) -> MassAction | RateLaw:
        """The law as stochastic runs read it. Its constant may depend on species and time."""
        if isinstance(self.law, RateLaw) and self.law.factor is not None:
            return MassAction(self.law.factor)
        return self.law

    @property
    def equation(self) -> str:
        return equation(self.reactants, self.products)


@dataclass(frozen=True, slots=True)
class Event:
    """Fires when its trigger turns true, with the options that SBML gives it."""

    name: str
    trigger: Expr
    assignments: Mapping[Expr, Expr]
    span: Span | None = field(compare=False)
    delay: Expr = ZERO
    priority: Expr = ZERO
    persistent: bool = True
    initial_value: bool = True
    values_from_trigger_time: bool = True
    has_default_initial_value: bool = False  # the study gives none
    # What turns an assigned concentration into its row. It is read when the event fires.
    factors: Mapping[Expr, Expr] = field(default_factory=dict)
    sizes: Mapping[Expr, Expr] = field(default_factory=dict)  # see `Model.plain_concentrations`

    def mapped(self, change: Callable[[list[Expr]], list[Expr]]) -> Event:
        """With `change` applied to every formula."""
        trigger, delay, priority = change([self.trigger, self.delay, self.priority])
        assignments, factors, sizes = (
            dict(zip(part, change([*part.values()]), strict=True))
            for part in (self.assignments, self.factors, self.sizes)
        )
        moved = replace(self, trigger=trigger, delay=delay, priority=priority)
        return replace(moved, assignments=assignments, factors=factors, sizes=sizes)

    def resized(self, new: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        """The `new` rows, and those that change with the size of their compartment."""
        later = zip(self.sizes.items(), substitute(self.sizes.values(), new), strict=True)
        moved = {
            row: new.get(row, row) * old / size for (row, old), size in later if size is not old
        }
        return {**new, **moved}


@dataclass(frozen=True, slots=True)
class Place:
    """The compartment that a quantity is in, and what its name measures there."""

    compartment: str
    concentration: bool


def multiply_by_reactants(factor: Expr, reactants: Side) -> Expr:
    return product([factor, *(symbol(name) ** order for name, order in reactants.items())])


def equation(left: Side, right: Side, arrow: str = "->") -> str:
    def term(name: str, coefficient: Expr) -> str:
        count = formula(coefficient)
        return (
            name if coefficient is ONE else f"{count if count.isdigit() else f'({count})'} {name}"
        )

    sides = (" + ".join(term(*item) for item in side.items()) or "0" for side in (left, right))
    return f" {arrow} ".join(sides)


def initial(species: str) -> Expr:
    """The symbol for the declared starting amount of a species."""
    return symbol(f"initial {species}")


def at_start(name: str) -> Expr:
    """The symbol for the value that any quantity had when the run began."""
    return symbol(f"initial({name})")


def started(leaf: Expr) -> str | None:
    """The name in an `at_start` symbol."""
    return leaf.value[8:-1] if leaf.value.startswith("initial(") else None


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    species: Mapping[str, Quantity]
    inputs: Mapping[str, Quantity]
    parameters: Mapping[str, Quantity]
    definitions: Mapping[str, Quantity]
    reactions: tuple[Reaction, ...]
    order: tuple[str, ...]  # every quantity, after those that it reads
    derivatives: Mapping[str, Quantity]
    events: tuple[Event, ...]
    cycles: tuple[tuple[str, ...], ...]  # of `Kd` reactions
    places: Mapping[str, Place]
    balanced: tuple[str, ...] = ()  # the constants that those cycles fix

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {**self.species, **self.inputs, **self.parameters, **self.definitions}

    @cached_property
    def free_parameters(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.free]

    @cached_property
    def values(self) -> dict[Expr, float]:
        """Every number that a run can change without compiling anything."""
        settable = {**self.parameters, **self.inputs, **self.species}
        values = {self.handle(name): q.value.value for name, q in settable.items() if q.free}
        return values | {OMEGA: self.settings.omega or 1.0}

    def handle(self, name: str) -> Expr:
        """The symbol under which `values` holds a parameter, an input or an initial amount."""
        return initial(name) if name in self.species else symbol(name)

    def with_values(self, values: Mapping[str, float]) -> Model:
        def updated(group: Mapping[str, Quantity]) -> dict[str, Quantity]:
            return {
                name: replace(old, value=number(values[name])) if name in values else old
                for name, old in group.items()
            }

        return replace(
            self,
            species=updated(self.species),
            inputs=updated(self.inputs),
            parameters=updated(self.parameters),
        )

    def size(self, name: str) -> Expr:
        """What turns the value of a name into an amount."""
        place = self.places.get(name)
        return symbol(place.compartment) if place and place.concentration else ONE

    def unit(self, species: str) -> Expr:
        """The amount in one unit of a species' state.

        That state is its amount over the starting size of its compartment, which is simply its
        concentration while the size stays as it is. With a derivative, it is the concentration.
        """
        size = self.size(species)
        return size if size is ONE or species in self.derivatives else at_start(size.value)

    @cached_property
    def plain_concentrations(self) -> dict[Expr, Expr]:
        """States that must be rescaled to keep their amounts when a size jumps, with that size."""
        return {
            symbol(name): size for name in self.derivatives if (size := self.size(name)) is not ONE
        }

    @cached_property
    def directions(self) -> list[tuple[Reaction, ...]]:
        """The channels of each reaction as it was written: one, or two."""
        written: list[tuple[Reaction, ...]] = []
        for channel in self.reactions:
            written.append((*written.pop(), channel) if channel.reverse else (channel,))
        return written

    @cached_property
    def changes(self) -> list[dict[str, Expr]]:
        """For each reaction, what one firing adds to the amount of each species that it changes."""
        return [self._change(reaction) for reaction in self.reactions]

    def _change(self, reaction: Reaction) -> dict[str, Expr]:
        net = {
            name: reaction.products.get(name, ZERO) - reaction.reactants.get(name, ZERO)
            for name in (*reaction.reactants, *reaction.products)
            if name in self.species
        }
        return {name: amount for name, amount in net.items() if amount is not ZERO}
