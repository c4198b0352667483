"""Reads every analysis of a study, and puts them in an order in which they can run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rxdsl.analyses.common import catalogue
from rxdsl.analyses.common.context import Bound, Setting
from rxdsl.diagnostics import Problems, StudyError, choose_from, mistake, use_default_span
from rxdsl.model.course import Course, follow
from rxdsl.model.resolve import Resolved
from rxdsl.runtime.outcomes import Outcomes
from rxdsl.runtime.preflight import require_engine, stops
from rxdsl.runtime.protocol_checks import check_protocol
from rxdsl.syntax import tree

DEEPEST_CHAIN = 100  # of analyses that name a later one


@dataclass(frozen=True, eq=False)
class Plan:
    resolved: Resolved
    outcomes: Outcomes
    analyses: Mapping[str, Bound]  # each after those that it names

    def select(self, only: Iterable[str] | None) -> list[Bound]:
        """The named analyses and all that they need."""
        names, problems = self.resolved.calls, Problems()
        wanted = set(names if only is None else map(self.resolved.spelling, only))
        for name in sorted(wanted):
            with problems:
                if name not in names:
                    message = f"the study has no analysis `{name}`"
                    raise mistake("unknown-name", message, hint=choose_from(name, names))
        problems.raise_if_any()
        for bound in reversed(list(self.analyses.values())):
            wanted.update(bound.needs if bound.name in wanted else ())
        return [bound for bound in self.analyses.values() if bound.name in wanted]


def make_plan(resolved: Resolved, problems: Problems) -> Plan:
    courses: dict[str, Course] = {}
    for name, experiment in resolved.experiments.items():
        with problems, use_default_span(experiment.span):
            if experiment.whole:
                course = follow(resolved.model, experiment)
                stops(course)
                require_engine(course, "ode")
                courses[name] = course
    outcomes = Outcomes(resolved, courses)
    overridden = set(map(resolved.model.handle, resolved.overrides))
    with_priors = set(map(resolved.model.handle, resolved.priors.by_name))
    recorded = {
        (argument.value if isinstance(argument, tree.Binding) else argument).span.text
        for call in resolved.calls.values()
        for argument in call.arguments
    }
    for name, course in courses.items():
        if not outcomes.is_imported(course):  # a PEtab problem keeps the meaning of its format
            with problems:
                check_protocol(course, overridden, with_priors, is_recorded=name in recorded)
        for formula in course.readings.values():
            with problems, use_default_span(course.experiment.span):
                outcomes.foreign(course, formula, course.experiment.frame)
    for written in resolved.names.outcomes.values():
        with problems, use_default_span(written.span):
            outcomes.read(written)
    analyses: dict[str, Bound] = {}
    tried: set[str] = set()

    def course_of(name: str) -> Course:
        if name not in courses:
            raise StudyError()
        return courses[name]

    def bind(name: str, chain: tuple[str, ...]) -> None:
        tried.add(name)
        call, needs = resolved.calls[name], list[str]()

        def earlier(other: str) -> Bound:
            if other in chain:
                circle = " -> ".join((*chain[chain.index(other) :], other))
                raise mistake("circular", f"`{other}` depends on itself: {circle}", call.span)
            if len(chain) > DEEPEST_CHAIN:
                raise mistake("limit", "put each analysis after those that it names", call.span)
            if other not in tried:
                bind(other, (*chain, other))
            if other not in analyses:
                raise StudyError()
            needs.append(other)
            return analyses[other]

        with problems, use_default_span(call.span):
            setting = Setting(
                resolved.model,
                resolved.names,
                resolved.priors.by_name,
                outcomes,
                course_of,
                earlier,
            )
            analyses[name] = catalogue.bind(name, call, setting, needs)

    for name in resolved.calls:
        if name not in tried:
            bind(name, (name,))
    return Plan(resolved, outcomes, analyses)
