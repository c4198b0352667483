"""Turns the sections of a study into a model, its experiments, and the calls of its analyses."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rxdsl.diagnostics import Problems, Source, Span, choose_from, mistake
from rxdsl.model.experiment import Experiment
from rxdsl.model.expr import ONE, in_bulk
from rxdsl.model.imported import Imported, Importer
from rxdsl.model.network import MOLAR, Model, Place, Settings
from rxdsl.model.priors import Priors, resolve_priors
from rxdsl.model.quantities import Quantities
from rxdsl.model.resolve_events import resolve_derivatives, resolve_events
from rxdsl.model.resolve_experiments import resolve_experiments
from rxdsl.model.resolve_reactions import net_fluxes, resolve_reactions
from rxdsl.model.scope import QUANTITIES, Scope, word
from rxdsl.model.sources import Gathered, gather
from rxdsl.model.tables.usage import StudyUnits
from rxdsl.model.thermodynamics import balance
from rxdsl.syntax import tree

SETTINGS = ("amounts", "volume", "time", "seed", "rtol", "atol", "max_events")
MICROMOLAR = ("\u00b5M", "\u03bcM")  # the micro sign and the Greek letter


@dataclass(frozen=True, eq=False)
class Resolved:
    """A study's content. It is whole only if no problem was found on the way."""

    model: Model
    experiments: Mapping[str, Experiment]
    calls: Mapping[str, tree.Call]
    names: Quantities
    texts: Mapping[str, str]  # of each file, the main one first
    overrides: Mapping[str, float]
    priors: Priors
    data: Mapping[str, str]  # the hash of each data file, and of each imported one
    imports: tuple[Imported, ...]

    def spelling(self, name: str) -> str:
        """What a study calls a name with mu, or an imported id, which may be a reserved word."""
        name = self.names.scope.spellings.respell_names(str(name))
        return next((file.renamed[name] for file in self.imports if name in file.renamed), name)


@in_bulk()
def resolve(
    source: Source,
    folder: Path,
    problems: Problems,
    overrides: Mapping[str, float],
    importer: Importer,
) -> Resolved:
    gathered = gather(source, folder, problems, importer)
    imports = tuple(gathered.imports.values())
    scope = Scope(excused=gathered.unread if gathered.complete else None, folders=gathered.folders)
    scope.files = {key: content for file in imports for key, content in file.tables.items()}
    scope.units = StudyUnits(
        gathered.get_setting_text("time"), gathered.get_setting_text("amounts")
    )
    scope.spellings = gathered.spellings
    scope.descriptions = {k: text for file in imports for k, text in file.descriptions.items()}
    names = Quantities(gathered, scope, problems)
    _place(gathered.of("compartment"), names)
    written = [item for section in gathered.of("reactions") for item in section.all(tree.Reaction)]
    for label in filter(None, (reaction.label for reaction in written)):
        with problems:
            scope.declare(label, "reaction")
    for section in gathered.of("experiment", "analysis", "event"):
        with problems:
            scope.declare(section.name, section.keyword)
    names.resolve(overrides, {})
    failures = problems.failures
    cycles: tuple[tuple[str, ...], ...] = ()
    reactions = resolve_reactions(written, names)
    scope.fluxes = net_fluxes(reactions)
    if problems.failures > failures:  # their mistakes are on record
        scope.fluxes |= {item.label.name: ONE for item in written if item.label}
    if names.sound and problems.failures == failures and not gathered.unread:
        with problems:
            cycles, balanced = balance(reactions, names)
            if balanced:
                names.resolve(overrides, balanced)
    names.sound &= problems.failures == failures and not (names.marked and not cycles)
    model = Model(
        _settings(gathered, gathered.main, names),
        names.of("species"),
        names.of("input"),
        names.of("parameter"),
        names.of("definition"),
        reactions,
        names.order,
        resolve_derivatives(gathered.of("derivatives"), names),
        resolve_events(gathered.of("event"), names),
        cycles,
        scope.compartments,
        tuple(names.marked),
    )
    experiments = resolve_experiments(gathered.of("experiment"), names)
    calls = {s.name.name: s.all(tree.Call)[0] for s in gathered.of("analysis")}
    texts = {
        Path(os.path.relpath(home / Path(file.name).name, folder)).as_posix(): file.text
        for file, home in gathered.folders.items()
        if file not in gathered.imports
    }
    lines = [line for section in gathered.of("priors") for line in section.all(tree.Prior)]
    data = {
        Path(os.path.relpath(path, folder)).as_posix(): digest
        for files in (scope.tables, *(file.digests for file in imports))
        for path, digest in files.items()
    }
    priors = resolve_priors(lines, names, {file.script for file in imports if file.script})
    return Resolved(model, experiments, calls, names, texts, overrides, priors, data, imports)


def _place(sections: list[tree.Section], names: Quantities) -> None:
    places = names.scope.compartments
    for section in sections:
        with names.problems:
            names.scope.find(section.name, *QUANTITIES)
            for step in section.all(tree.Step):
                for name in (n for n in tree.walk(step) if isinstance(n, tree.Name)):
                    names.scope.find(name, *QUANTITIES)
                    if name.name in places:
                        message = f"`{name.name}` is in `{places[name.name].compartment}` already"
                        raise mistake("duplicate", message, name.span)
                    places[name.name] = Place(section.name.name, step.kind == "concentration")
    for section in sections:
        if section.name.name in places:
            message = f"`{section.name.name}` is the size of a compartment, so it cannot be in one"
            names.problems.add("wrong-kind", message, section.name.span)


def _settings(gathered: Gathered, main: Source, names: Quantities) -> Settings:
    """An included file's settings hold unless the including file gives its own."""
    values: dict[str, Any] = {}
    files, seen = list(gathered.folders), set()
    for section in sorted(gathered.of("study"), key=lambda s: -files.index(s.span.source)):
        source = section.span.source
        if source in seen:
            names.problems.add("duplicate", "a file has one `study` block", section.name.span)
        seen.add(source)
        if source is main:
            values["title"] = section.name.name
        given = set()
        for binding in section.all(tree.Binding):
            key = binding.name.name
            with names.problems:
                value = _setting(binding, names)
                if key in given:
                    raise mistake("duplicate", f"`{key}` is given twice", binding.name.span)
                if key == "amounts" and values.get(key, value) != value:
                    message = f"an included file gives its amounts in {values[key]}"
                    raise mistake("value", message, binding.span, "amounts are not converted")
                given.add(key)
                values[key] = value
    if main not in gathered.imports:
        values.setdefault("title", Path(main.name).stem.strip("<>"))
    for file in gathered.imports.values():
        values = {**file.settings, **values}
    return Settings(**values, span=_find_model_span(gathered, main))


def _find_model_span(gathered: Gathered, main: Source) -> Span:
    """The header of the `study` block, else of the first section; `main` takes precedence."""
    sections = sorted(
        gathered.sections, key=lambda one: (one.span.source is not main, one.keyword != "study")
    )
    return sections[0].name.span if sections else Span(main, 0, 0)


def _setting(binding: tree.Binding, names: Quantities) -> Any:
    key, value = binding.name.name, binding.value
    if key not in SETTINGS:
        hint = choose_from(key, SETTINGS)
        raise mistake("unknown-argument", f"`{key}` is not a setting", binding.name.span, hint)
    if key == "amounts":
        micro = value.span.text.strip('"') in MICROMOLAR
        return "uM" if micro else word(value, "`amounts`", ("molecules", *MOLAR))
    if key == "time":
        return value.span.text.strip('"')
    if key == "seed":
        return names.whole_number(value, "`seed`", 0, math.inf)
    if (number := names.number(value, f"`{key}`")) <= 0:
        raise mistake("value", f"`{key}` must be positive", value.span)
    return number
