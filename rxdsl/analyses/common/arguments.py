"""The kinds of argument. Each is a type, annotated with the function that reads it from a study."""

from collections.abc import Callable
from typing import Annotated, Any

from rxdsl.analyses.common.context import Bound, Setting
from rxdsl.diagnostics import StudyError, mistake
from rxdsl.model.course import Course
from rxdsl.syntax import tree

Reader = Callable[[tree.Node, Setting, str], Any]  # the last is the argument's name, for messages


def items(written: tree.Node) -> list[tree.Node]:
    """One value may stand for a list of one."""
    return written.items if isinstance(written, tree.List) else [written]


def named(written: tree.Node, setting: Setting, what: str, kind: str) -> str:
    if not isinstance(written, tree.Name):
        raise mistake("wrong-kind", f"{what} must be the name of one {kind}", written.span)
    setting.names.scope.find(written, kind)
    return written.name


def result_of(*methods: str) -> Reader:
    def read(written: tree.Node, setting: Setting, what: str) -> Bound:
        kind = setting.names.scope.kinds.get(written.span.text)
        bound = None
        if kind != "experiment":
            bound = setting.earlier(named(written, setting, what, "analysis"))
        if bound is None or bound.method not in methods:
            hint = (
                f"add `analysis paths = simulate({written.span.text}, engine = ssa)`, and name it"
            )
            message = f"{what} must name the result of `{'` or `'.join(methods)}`"
            apt = kind == "experiment" and "simulate" in methods
            raise mistake("wrong-kind", message, written.span, hint if apt else None)
        return bound

    return read


def whole(least: int) -> Reader:
    return lambda written, setting, what: setting.names.whole_number(written, what, least)


def number(holds: Callable[[float], bool], rule: str) -> Reader:
    def read(written: tree.Node, setting: Setting, what: str) -> float:
        value = setting.names.number(written, what)
        if not holds(value):
            raise mistake("value", f"{what} must be {rule}", written.span)
        return value

    return read


def several(one: Reader) -> Reader:
    def read(written: tree.Node, setting: Setting, what: str) -> tuple[Any, ...]:
        values: list[Any] = []
        for item in items(written):
            with setting.names.problems:
                value = one(item, setting, what)
                if value in values:
                    raise mistake("duplicate", f"{what} has this twice", item.span)
                values.append(value)
        if len(values) < len(items(written)):
            raise StudyError()
        return tuple(values)

    return read


def _course(written: tree.Node, setting: Setting, what: str) -> Course:
    return setting.course(named(written, setting, what, "experiment"))


def _window(written: tree.Node, setting: Setting, what: str) -> tuple[float, float]:
    if len(items(written)) != 2:
        hint = "as in `windows = [[0, 10], [500, 700]]`"
        raise mistake("value", f"{what} is a list of `[start, end]`", written.span, hint)
    start, end = (setting.names.number(item, "a time") for item in items(written))
    if not start < end:
        raise mistake("value", "a window must end after it starts", written.span)
    return start, end


def _windows(written: tree.Node, setting: Setting, what: str) -> tuple[tuple[float, float], ...]:
    if isinstance(items(written)[0], tree.List):
        return several(_window)(written, setting, what)
    return (_window(written, setting, what),)


OfExperiment = Annotated[Course, _course]
Count = Annotated[int, whole(1)]
Positive = Annotated[float, number(lambda value: value > 0, "positive")]
Duration = Annotated[float, number(lambda value: value >= 0, "zero or more")]
Windows = Annotated[tuple[tuple[float, float], ...], _windows]
