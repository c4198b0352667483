"""The model as report blocks: its equations exactly as simulated, and what follows from them."""

from collections.abc import Iterator, Mapping, Sequence

from rxdsl.diagnostics import listing
from rxdsl.model.course import untouched
from rxdsl.model.experiment import Experiment, Observe, Set
from rxdsl.model.expr import NAN
from rxdsl.model.frame import Frame
from rxdsl.model.network import MOLAR, OMEGA, Model, Place, Quantity
from rxdsl.model.printing import formula
from rxdsl.model.priors import Priors
from rxdsl.model.resolve import Resolved
from rxdsl.results.blocks import Block, BlockGraph, Caution, Column, Table
from rxdsl.symbolic.rates import propensity
from rxdsl.symbolic.structure import connected, conservation_laws, names_read
from rxdsl.syntax import tree

MOST_IN_A_CELL = 30


def describe(resolved: Resolved, pathwise: bool = True) -> list[Block]:
    model = resolved.model
    names = [reaction.name for reaction in model.reactions]
    fluxes = [reaction.flux for reaction in model.reactions]
    reads = names_read(untouched(model).fluxes, model.free_parameters)
    blocks = connected(model.free_parameters, reads)
    described = {
        name: text for file in resolved.imports for name, text in file.descriptions.items()
    }
    enhancers = {
        name: _some([" ".join(step.span.text.split()) for step in written.items], "; ")
        for name, written in resolved.names.written.items()
        if isinstance(written, tree.Section)
    }
    tables = [
        _reactions(model, [formula(rate) for rate in fluxes]),
        _values("Initial amounts", "species", model.species, described),
        _values("Parameters", "parameter", model.parameters, described),
        _values("Inputs", "input", model.inputs, described),
        _values(
            "Definitions",
            "name",
            {n: q for n, q in model.definitions.items() if n not in enhancers},
            described,
        ),
        Table(
            "Enhancers",
            [
                Column("name", list(enhancers), code=True),
                Column("written as", list(enhancers.values()), code=True),
            ],
        ),
        _values("Derivatives", "species", model.derivatives, {}),
        _compartments(model),
        _events(model),
        Table(
            "Cycles in detailed balance",
            [Column("reactions", [", ".join(cycle) for cycle in model.cycles], code=True)],
            f"They fix {listing(resolved.names.marked, most=20)}, as given above."
            * bool(resolved.names.marked),
        ),
        _priors(resolved.priors),
        _experiments(resolved),
        Table(
            "Blocks of the pathwise Fisher information matrix",
            [Column("parameters", [_some(block) for block in blocks if pathwise], code=True)],
            "Parameters in different blocks share no reaction, so their entry is zero.",
        ),
        Table(
            "Conservation laws",
            [
                Column(
                    "constant sum",
                    [_sum(model, law) for law in conservation_laws(model)],
                    code=True,
                )
            ],
        ),
    ]
    caption = "Each shaded group is one block of the Fisher information matrix."
    graph = BlockGraph(
        "Reactions and parameters", dict(zip(names, reads, strict=True)), blocks, caption
    )
    notes = (Caution(note) for file in resolved.imports for note in file.notes)
    return [
        *notes,
        *_left_unset(resolved),
        *[graph] * (pathwise and any(reads)),
        *(table for table in tables if len(table.columns[0].values)),
    ]


def _reactions(model: Model, fluxes: list[str]) -> Table:
    reactions, settings = model.reactions, model.settings
    columns = [Column("reaction", [reaction.equation for reaction in reactions], code=True)]
    if any(reaction.name != reaction.equation for reaction in reactions):
        columns.insert(0, Column("name", [reaction.name for reaction in reactions], code=True))
    rates = [formula(propensity(model, r)).replace(OMEGA.value, "Ω") for r in reactions]
    rates = ["none: a net rate" if rate == formula(NAN) else rate for rate in rates]
    if settings.omega is None or rates != fluxes:
        columns.append(Column("ODE flux", fluxes, code=True))
    if settings.omega is not None:
        columns.append(Column("propensity", rates, code=True))
    caption = f"Amounts are in {settings.amounts}." if settings.amounts else ""
    if settings.amounts in MOLAR and settings.omega:
        caption += f" One {settings.amounts} is Ω = {settings.omega:.6g} molecules."
    return Table("Reactions", columns, caption)


def _values(
    title: str, kind: str, quantities: Mapping[str, Quantity], described: Mapping[str, str]
) -> Table:
    values = [formula(quantity.value) for quantity in quantities.values()]
    columns = [Column(kind, list(quantities), code=True), Column("value", values, code=True)]
    if not described.keys().isdisjoint(quantities):
        columns.append(Column("described as", [described.get(name, "") for name in quantities]))
    return Table(title, columns)


def _compartments(model: Model) -> Table:
    contents: dict[Place, list[str]] = {}
    for name, place in model.places.items():
        contents.setdefault(place, []).append(name)
    columns = [
        Column("compartment", [place.compartment for place in contents], code=True),
        Column(
            "holds", ["concentrations" if place.concentration else "amounts" for place in contents]
        ),
        Column("of", [_some(names) for names in contents.values()], code=True),
    ]
    return Table("Compartments", columns, "Rates are amounts per unit time.")


def _experiments(resolved: Resolved) -> Table:
    found = resolved.experiments.values()

    def conditions(frame: Frame) -> str:
        if frame.titles is None:
            return _some(list(frame.conditions))
        return "condition: " + _some([f'"{title}"' for title in dict.fromkeys(frame.titles)])

    def readouts(one: Experiment) -> str:
        names = (
            step.name for step in one.steps if isinstance(step, Observe) and " " not in step.name
        )
        return _some(
            [f"{name} ~ {one.noises[name]}" if name in one.noises else name for name in names]
        )

    columns = [
        Column("experiment", list(resolved.experiments), code=True),
        Column("rows", [f"{one.frame.size:,}" for one in found]),
        Column("told apart by", [conditions(one.frame) for one in found], code=True),
        Column("observes", [readouts(one) for one in found], code=True),
    ]
    return Table("Experiments", [columns[0], *(one for one in columns[1:] if any(one.values))])


def _left_unset(resolved: Resolved) -> Iterator[Caution]:
    """A PEtab model's own value is a placeholder wherever every condition overrides it."""
    scripts = [file.script for file in resolved.imports]
    sets = {
        one: {name for step in one.steps if isinstance(step, Set) for name in step.values}
        for one in resolved.experiments.values()
    }
    imported = [one for one in sets if one.span and one.span.source in scripts]
    for one in (one for one in sets if imported and one not in imported):
        always = (n for n in resolved.model.inputs if all(n in sets[other] for other in imported))
        if unset := [name for name in always if name not in (*sets[one], *resolved.overrides)]:
            yield Caution(
                "Every condition of the problem sets "
                f"{listing(unset)}, but `{one.name}` runs with what "
                "the model declares. To start from a "
                f"condition, write `like {imported[0].name}[…]`."
            )


def _some(parts: Sequence[str], separator: str = ", ") -> str:
    hidden = len(parts) - MOST_IN_A_CELL
    return separator.join(parts[:MOST_IN_A_CELL]) + f" … ({hidden:,} more)" * (hidden > 0)


def _events(model: Model) -> Table:
    changes = [
        ", ".join(f"{k.value} = {formula(v)}" for k, v in e.assignments.items())
        for e in model.events
    ]
    cells = {
        "event": [event.name for event in model.events],
        "when": [formula(event.trigger) for event in model.events],
        "delay": [formula(event.delay) for event in model.events],
        "set": changes,
    }
    return Table("Events", [Column(heading, texts, code=True) for heading, texts in cells.items()])


def _priors(priors: Priors) -> Table:
    found = priors.by_name.values()
    columns = [
        Column("parameter", list(priors.by_name), code=True),
        Column("prior", [prior.written for prior in found], code=True),
        Column("from", [f"{prior.lower:.6g}" for prior in found]),
        Column("to", [f"{prior.upper:.6g}" for prior in found]),
    ]
    skipped = {
        why: [name for name, its in priors.skipped.items() if its == why]
        for why in ("derived", "zero")
    }
    notes = [
        f"Skipped as {why}: {listing(names, most=30)}." for why, names in skipped.items() if names
    ]
    return Table("Priors", columns, " ".join(notes))


def _sum(model: Model, law: Mapping[str, int]) -> str:
    plain = len({model.size(name) for name in law}) == 1  # otherwise only the amounts add up
    terms = [
        (
            f"{'-' if n < 0 else '+'} "
            f"{f'{abs(n)} ' * (abs(n) != 1)}{name if plain else f'amount({name})'}"
        )
        for name, n in law.items()
    ]
    return _some(terms, " ").removeprefix("+ ")
