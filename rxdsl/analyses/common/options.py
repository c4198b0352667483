"""Arguments of every analysis of an outcome: `vary`, `cases`, `engine`, `replicates`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from rxdsl.analyses.common.arguments import items
from rxdsl.analyses.common.case_table import read_cases
from rxdsl.analyses.common.context import Bound, Options, Setting
from rxdsl.diagnostics import did_you_mean, mistake
from rxdsl.model.experiment import ENGINES
from rxdsl.model.scope import word
from rxdsl.syntax import tree
from rxdsl.syntax.spelling import normalize_mu

NAMES = ("vary", "cases", "engine", "replicates")


def read_options(
    written: Mapping[str, tree.Node],
    setting: Setting,
    arguments: Sequence[Any],
    earlier: Sequence[Bound],
    local: bool,
) -> Options:
    """What is not written comes from the source of its draws, and `cases` from any `earlier`.

    A `local` analysis needs no priors.
    """
    built_on = next((one for one in arguments if getattr(one, "source", None)), None)
    source = built_on.source if built_on else None
    parents = [bound.options for bound in earlier if bound.options]
    options = source.options if source and source.options else Options(setting.priors)
    if getattr(built_on, "widens", False):
        options = replace(options, priors=setting.priors, chosen=())
    if "vary" in written:
        names = chosen(
            written["vary"], setting, setting.model.free_parameters if local else setting.priors
        )
        priors = {name: setting.priors[name] for name in names if name in setting.priors}
        options = replace(options, priors=priors, chosen=tuple(names))
    if "engine" in written:
        options = replace(options, engine=word(written["engine"], "`engine`", ENGINES))
    if "replicates" in written:
        options = replace(
            options, replicates=setting.names.whole_number(written["replicates"], "`replicates`", 1)
        )
        courses = [
            c for one in arguments for c in getattr(getattr(one, "uses", None), "courses", ())
        ]
        if courses and not any(
            c.is_random(options.engine or c.experiment.engine or "ode") for c in courses
        ):
            raise mistake(
                "engine",
                "`replicates` is for a stochastic engine",
                written["replicates"].span,
                "add `engine = ssa`",
            )
    tables = [parent.cases for parent in parents if parent.cases]
    tables += [read_cases(written["cases"], setting)] if "cases" in written else []
    if any(table != tables[0] for table in tables):
        raise mistake(
            "cases",
            "this analysis, and those that it builds on, have different `cases`",
            (written.get("cases") or earlier[-1]).span,
        )
    if not tables:
        return options
    priors = {
        name: prior
        for name, prior in options.priors.items()
        if setting.model.handle(name) not in tables[0].values[0]
    }
    return replace(options, cases=tables[0], priors=priors)


def chosen(written: tree.Node, setting: Setting, among: Collection[str]) -> list[str]:
    """The parameters that some names and quoted patterns cover, in their declared order."""
    found: set[str] = set()
    for item in items(written):
        if isinstance(item, tree.Name):
            setting.names.scope.find(item, "parameter")
        elif not isinstance(item, tree.Text):
            raise mistake(
                "value", 'a parameter, or a pattern such as "k*", is needed here', item.span
            )
        pattern = item.name if isinstance(item, tree.Name) else item.value
        hits = {name for name in among if fnmatchcase(normalize_mu(name), normalize_mu(pattern))}
        if not hits:
            message = (
                f"`{pattern}` matches no parameter{' that has a prior' * (among is setting.priors)}"
            )
            raise mistake("prior", message, item.span, did_you_mean(pattern, among))
        found |= hits
    return [name for name in among if name in found]
