"""What each analysis depends on, as digests under names that can explain a rerun."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from rxdsl.analyses.common.context import Bound
from rxdsl.model.course import Course
from rxdsl.model.fingerprint import Fingerprints
from rxdsl.model.resolve import Resolved
from rxdsl.runner.plan import Plan
from rxdsl.syntax import tree
from rxdsl.version import __version__

LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "sympy")
Key = dict[str, str]


@cache
def versions() -> dict[str, str]:
    own = {"rxdsl": __version__, "python": python_version()}
    return own | {name: version(name) for name in LIBRARIES}


@cache
def _software() -> tuple[object, ...]:
    """A checkout changes between versions, so its source counts too."""
    source = sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    return versions(), source.hexdigest()


def call_text(call: tree.Call) -> str:
    arguments = (" ".join(argument.span.text.split()) for argument in call.arguments)
    return f"{call.function.name}({', '.join(arguments)})".replace("( ", "(").replace(", )", ")")


class _Arguments(Fingerprints):
    """Notes the experiments that it meets. They, and other analyses, get entries of their own."""

    def __init__(self, exprs: dict[Any, bytes]) -> None:
        super().__init__()
        self.exprs, self.experiments = exprs, list[str]()

    def content(self, thing: Any) -> object:
        if isinstance(thing, Course):
            self.experiments.append(thing.experiment.name)
            return thing.experiment.name
        return thing.name if isinstance(thing, Bound) else super().content(thing)


def keys_of(plan: Plan, seed: int) -> dict[str, Key]:
    resolved, digest, keys = plan.resolved, Fingerprints(), dict[str, Key]()
    settings = replace(resolved.model.settings, title="", seed=0)
    common = {
        "the software": digest(_software()),
        "the seed": digest(seed),
        "the model": digest(replace(resolved.model, settings=settings)),
    }
    for name, bound in plan.analyses.items():
        call, own = resolved.calls[name], _Arguments(digest.exprs)
        priors = bound.options.priors if bound.options else {}
        key = common | {"the call": digest(call_text(call)), "the priors": digest(priors)}
        key["the `cases`"] = digest(bound.options and bound.options.cases)
        key["what the call reads"] = own(bound.arguments, bound.options)
        key |= _reached(resolved, call, own.experiments, digest)
        keys[name] = key | {f"analysis `{need}`": digest(keys[need]) for need in bound.needs}
    return keys


def _reached(
    resolved: Resolved, call: tree.Call, experiments: list[str], digest: Fingerprints
) -> Key:
    """The experiments, outcomes, functions and files that a call leads to."""
    names, found = resolved.names, Key()
    pending, seen = [*_mentions(call), *experiments], set[str]()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if experiment := resolved.experiments.get(name):
            found[f"the data of `{name}`"] = digest(experiment.frame.table)
            found[f"experiment `{name}`"] = digest(experiment)
            pending += (one for node in experiment.results.values() for one in _mentions(node))
        elif written := names.outcomes.get(name) or names.scope.functions.get(name):
            found[f"`{name}`"] = digest(written)
            pending += _mentions(written)
        elif files := [sha for path, sha in resolved.data.items() if path.endswith(name)]:
            found[f"`{name}`"] = digest(files)
    return dict(sorted(found.items()))


def _mentions(root: tree.Node) -> Iterator[str]:
    for node in tree.walk(root):
        match node:
            case tree.Name(name=name) | tree.Call(function=tree.Name(name=name)):
                yield name
            case tree.Text(value=path) if Path(path).suffix:
                yield Path(path).name


def difference(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    changed = [part for part in new if part in old and old[part] != new[part]]
    # An experiment changes along with its data, and what a call reads with nearly anything.
    changed = [
        one
        for one in changed
        if one.replace("experiment", "the data of", 1) not in {*changed} - {one}
    ]
    causes = [part for part in changed if part != "what the call reads"] or ["what the call reads"]
    return f"{' and '.join(causes[:3])} changed"
