"""Writes a model as a .rxn file for a person to edit."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rxdsl.diagnostics import printable
from rxdsl.model.expr import ZERO, Expr, fold, rebuild, symbol
from rxdsl.model.imported import Imported
from rxdsl.model.network import Event, MassAction, Model, Quantity, equation
from rxdsl.model.printing import formula
from rxdsl.model.resolve_events import FLAGS

WIDTH = 100
ALIGNED = 48  # a longer start of a line does not push its neighbours' ends to the right
# Past either size a part of a formula gets a name, so that it prints and reads back in.
DEEPEST, LONGEST = 60, 2000
NEXT_STEPS = """\
# To study this model, add an experiment and an analysis, here or in a file that includes this one:
#
#   experiment course { run until 100 }
#   analysis paths = simulate(course)
"""


def write_rxn(model: Model, imported: Imported, origin: str, script: str) -> str:
    """`script` has the priors and experiments, if there are any."""
    writer = _Writer(model, imported.descriptions)
    remarks = [f"Converted from {origin}.", *imported.notes]
    reactions = _block("reactions", writer.reactions())
    later = [
        _block("derivatives", writer.values(model.derivatives, plain=True)),
        *map(writer.event, model.events),
    ]
    parts = [
        "".join(
            f"# {line}\n" for text in remarks for line in textwrap.wrap(_plain(text), WIDTH - 2)
        ),
        writer.settings(),
        _block("species", writer.values(model.species)),
        _block("inputs", writer.values(model.inputs)),
        *writer.compartments(),
        _block("parameters", writer.values(model.parameters)),
        _block("define", [*writer.values(model.definitions), *writer.parts]),
        reactions,
        *later,
        script or NEXT_STEPS,
    ]
    return "\n".join(filter(None, parts))


def _plain(text: str) -> str:
    return " ".join(printable(text).split())


def _block(head: str, lines: Iterable[str]) -> str:
    body = "".join(f"  {line}\n" for line in lines)
    return f"{head} {{\n{body}}}\n" if body else ""


def _columns(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max((len(start) for start, end in rows if end and len(start) <= ALIGNED), default=0)
    return [f"{start:{width}}  {end}" if end else start for start, end in rows]


class _Writer:
    def __init__(self, model: Model, descriptions: Mapping[str, str]) -> None:
        self.model, self.descriptions = model, descriptions
        self.taken = {
            *model.quantities,
            *(one.label for one in model.reactions),
            *(one.name for one in model.events),
        }
        self.parts: list[str] = []  # definitions of the pieces of huge formulas
        self._cut: dict[Expr, tuple[Expr, int, int]] = {}

    def text(self, expr: Expr) -> str:
        def visit(current: Expr, args: list[tuple[Expr, int, int]]) -> tuple[Expr, int, int]:
            made = rebuild(current, [arg[0] for arg in args])
            flat = current.op in ("add", "sub") and current.args[0].op in ("add", "sub")
            depth = max((arg[1] + (place or not flat) for place, arg in enumerate(args)), default=0)
            size = 1 + sum(arg[2] for arg in args)
            if depth < DEEPEST and size < LONGEST:
                return made, depth, size
            name = f"part_{len(self.parts) + 1}"
            while name in self.taken:
                name += "_"
            self.parts.append(f"{name} = {formula(made)}")
            return symbol(name), 0, 1

        return formula(fold([expr], visit, self._cut)[0][0])

    def settings(self) -> str:
        settings = self.model.settings
        lines = [f"amounts = {settings.amounts}"] * bool(settings.amounts)
        lines += [f"volume = {settings.volume!r}"] * bool(settings.volume)
        lines += [f'time = "{settings.time}"'] * bool(settings.time)
        title = _plain(settings.title).replace('"', "'")
        return _block(f'study "{title}"', lines) or f'study "{title}" {{}}\n'

    def values(self, quantities: Mapping[str, Quantity], plain: bool = False) -> list[str]:
        def remark(name: str) -> str:
            return (
                f"# {_plain(self.descriptions[name])}"
                if name in self.descriptions and not plain
                else ""
            )

        return _columns(
            [(f"{name} = {self.text(one.value)}", remark(name)) for name, one in quantities.items()]
        )

    def compartments(self) -> Iterator[str]:
        contents: dict[str, dict[str, list[str]]] = {}
        for name, place in self.model.places.items():
            kind = "concentration" if place.concentration else "amount"
            contents.setdefault(place.compartment, {}).setdefault(kind, []).append(name)
        for compartment, kinds in contents.items():
            lines = (
                f"{kind} {line.rstrip(',')}"
                for kind, names in kinds.items()
                for line in textwrap.wrap(", ".join(names), WIDTH - 16, break_long_words=False)
            )
            yield _block(f"compartment {compartment}", lines)

    def reactions(self) -> list[str]:
        rows = []
        for channels in self.model.directions:
            first, both = channels[0], len(channels) > 1
            laws = [one.propensity_law for one in channels]
            if isinstance(first.law, MassAction):
                keys: tuple[str, ...] = ("kf", "kr") if both else ("k",)
            elif first.law.factor is not None:
                keys = ("factor",)
            else:
                keys = ("forward", "reverse") if both else ("net" if first.law.net else "rate",)
            values = (law.constant if isinstance(law, MassAction) else law.rate for law in laws)
            rates = ", ".join(
                f"{key} = {self.text(value)}" for key, value in zip(keys, values, strict=True)
            )
            written = equation(first.reactants, first.products, "<->" if both else "->")
            remark = self.descriptions.get(first.label or "")
            rows.append(
                (
                    f"{first.label}: {written}" if first.label else written,
                    f"@ {rates}" + (f"  # {_plain(remark)}" if remark else ""),
                )
            )
        return _columns(rows)

    def event(self, event: Event) -> str:
        lines = [f"when {self.text(event.trigger)}"]
        lines += [
            f"set {key.value} = {self.text(value)}" for key, value in event.assignments.items()
        ]
        options = {"delay": event.delay, "priority": event.priority}
        lines += [
            f"{key} = {self.text(value)}" for key, value in options.items() if value is not ZERO
        ]
        for keyword, attribute in FLAGS.items():
            enabled = getattr(event, attribute)
            if not enabled or keyword != "persistent":  # the other defaults differ from SBML's
                lines.append(f"{keyword} = {str(enabled).lower()}")
        return _block(f"event {event.name}", lines)
