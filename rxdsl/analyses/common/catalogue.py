"""Finds an analysis by name, and reads a call of it against its signature."""

import importlib
import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pkgutil import iter_modules
from types import ModuleType, NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from rxdsl import analyses
from rxdsl.analyses.common.arguments import Reader
from rxdsl.analyses.common.context import Bound, Setting
from rxdsl.analyses.common.ensembles import INDEPENDENT
from rxdsl.analyses.common.options import NAMES, read_options
from rxdsl.analyses.common.points import DECLARED, Point, read_point
from rxdsl.diagnostics import Problems, Span, StudyError, choose_from, mistake
from rxdsl.model.scope import match_arguments, word
from rxdsl.syntax import tree

METHODS = tuple(one.name for one in iter_modules(analyses.__path__) if not one.ispkg)
OF_PATHS = ("experiment", "paths", "series")  # the first argument of any other is an outcome


@dataclass(frozen=True, slots=True)
class Method:
    """A module with a function of its own name, a `report`, and perhaps a `check`.

    It may also say that it is `ONLY_OVER_THE_PRIOR`, or for which arguments it `is_local`.
    """

    name: str
    module: ModuleType

    @property
    def compute(self) -> Callable[..., Any]:
        return getattr(self.module, self.name)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        # The type of the result is not imported until there is something to compute.
        signature = inspect.signature(self.compute, annotation_format=Format.FORWARDREF)
        return list(signature.parameters.values())[1:]

    @property
    def of_an_outcome(self) -> bool:
        return self.parameters[0].name not in OF_PATHS

    @property
    def usage(self) -> str:
        def shown(parameter: inspect.Parameter) -> str:
            default = parameter.default
            if (
                default is parameter.empty
                or default is None
                or parameter.name in ("distance", "within")
            ):
                return parameter.name
            value = (
                list(default) if isinstance(default, tuple) else getattr(default, "label", default)
            )
            return f"{parameter.name} = {str(value).lower()}"

        return f"{self.name}({', '.join(map(shown, self.parameters))})"

    @property
    def manual(self) -> str:
        return inspect.getdoc(self.compute) or ""


@cache
def method(name: str) -> Method:
    return Method(name, importlib.import_module(f"{analyses.__name__}.{name}"))


def find(name: str, span: Span | None = None) -> Method:
    if name not in METHODS:
        hint = choose_from(name, METHODS)
        raise mistake("unknown-analysis", f"there is no analysis `{name}`", span, hint)
    return method(name)


def bind(name: str, call: tree.Call, setting: Setting, needs: list[str]) -> Bound:
    """`needs` fills up with the analyses that `setting.earlier` is asked for."""
    found, problems = find(call.function.name, call.function.span), Problems()
    defaults = {parameter.name: parameter.default for parameter in found.parameters}
    required = [key for key, default in defaults.items() if default is inspect.Parameter.empty]
    common: tuple[str, ...] = NAMES if found.of_an_outcome else ()
    common += ("at",) * ("experiment" in defaults)
    for given_over in (one for one in call.arguments if isinstance(one, tree.Binding)):
        if given_over.name.name == "over" and hasattr(found.module, "ONLY_OVER_THE_PRIOR"):
            if given_over.value.span.text != "prior":
                raise mistake("posterior", INDEPENDENT[0], given_over.span, INDEPENDENT[1])
            common = (*common, "over")
    required = [key for key in required if key != "experiments"]
    written = match_arguments(call, [*defaults, *common], required, problems)
    spans = {key: value.span for key, value in written.items()}
    if "experiments" in defaults:
        written.setdefault("experiments", tree.List(call.span, []))
    shared = {key: written.pop(key) for key in common if key in written}
    hints = {parameter.name: parameter.annotation for parameter in found.parameters}
    given = {}
    for key, value in written.items():
        with problems:
            given[key] = _reader(hints[key])(value, setting, f"`{key}`")
    problems.raise_if_any()
    if len(given) < len(written):
        raise StudyError()
    options, earlier = None, [*map(setting.earlier, list(needs))]
    if found.of_an_outcome:
        local = getattr(found.module, "is_local", lambda _: False)(defaults | given)
        options = read_options(shared, setting, [*given.values()], earlier, local)
    at = _point(shared.get("at"), setting, earlier, call.span)
    bound = Bound(
        name,
        found.name,
        defaults | given,
        spans,
        call.span,
        tuple(dict.fromkeys(needs)),
        options,
        at,
    )
    if check := getattr(found.module, "check", None):
        check(bound)
    return bound


def _point(
    written: tree.Node | None, setting: Setting, earlier: list[Bound], span: Span
) -> Point | None:
    """Paths are replayed, so what builds on them has to have the same values."""
    if written is not None:
        point = read_point(written, setting, "`at`")
        if point.optimum and (fit := setting.earlier(point.optimum).options) and fit.cases:
            raise mistake(
                "cases", f"`{point.optimum}` has values for each of its `cases`", written.span
            )
        return point if point is not DECLARED else None
    points = [one.at for one in earlier if one.at or not one.options]
    if any(point != points[0] for point in points):
        raise mistake(
            "value",
            "these simulations are `at` different values",
            span,
            "`set` the values in the experiments",
        )
    return points[0] if points else None


def _reader(hint: Any) -> Reader:
    origin, args = get_origin(hint), get_args(hint)
    if origin is Union:
        (present,) = set(args) - {NoneType}
        return _reader(present)
    if origin is Annotated:
        return args[1]
    if hint is bool:
        return lambda written, _, what: word(written, what, ("true", "false")) == "true"
    assert origin is Literal
    return lambda written, _, what: word(written, what, args)
