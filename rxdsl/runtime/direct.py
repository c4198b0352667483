"""Runs a bare model for a Python caller: checks the call, and labels the numbers."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rxdsl.diagnostics import Problems, Source, choose_from, did_you_mean, mistake, use_default_span
from rxdsl.model.course import Course, follow
from rxdsl.model.experiment import ENGINES, SAMPLING, Experiment, RunUntil, Settle
from rxdsl.model.expr import Expr, symbol
from rxdsl.model.network import Model
from rxdsl.model.resolve import Resolved
from rxdsl.results.blocks import Array
from rxdsl.runtime.failures import brief
from rxdsl.runtime.noise import linear_noise
from rxdsl.runtime.outcomes import Outcomes
from rxdsl.runtime.preflight import check_counts, require_engine
from rxdsl.runtime.premises import PATHS, scarcity
from rxdsl.runtime.protocol_checks import check_initial_triggers
from rxdsl.runtime.request import AT_THE_END, Request, stream_key
from rxdsl.runtime.sampling import Manner, row_coords, sample
from rxdsl.syntax.parser import parse_expression

if TYPE_CHECKING:
    from xarray import DataArray

    from rxdsl.runtime.door import Answer

LAST_OUTPUT = symbol("last output")


def whole(value: Any, what: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise mistake("value", f"`{what}` must be a whole number from {least} up, not {value!r}")
    return int(value)


def numbers(value: Any, what: str) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO" and array.ndim <= 1 and array.size:
            return array.astype(float, copy=False)
    except TypeError, ValueError:
        pass
    raise mistake("value", f"`{what}` must be a number or a flat, non-empty array of numbers")


def require_settable(model: Model, name: str) -> None:
    if name in model.definitions:
        hint = "set the parameters that it follows, or move it to `parameters`"
        raise mistake("wrong-kind", f"`{name}` is a definition, so it cannot be set", hint=hint)
    if name not in model.quantities:
        settable = model.quantities.keys() - model.definitions.keys()
        message = f"`{name}` is not a parameter, an input or a species"
        raise mistake("unknown-name", message, hint=did_you_mean(str(name), settable))


class Given(NamedTuple):
    """A caller's `parameters`."""

    model: Model  # in which each of them is free
    values: dict[Expr, Any]
    samples: int | None

    @classmethod
    def read(cls, resolved: Resolved, parameters: Mapping[str, ArrayLike] | None) -> Given:
        if parameters is not None and not hasattr(parameters, "items"):
            raise mistake(
                "value", "`parameters` maps names to values", hint='as in `{"k": [1, 2]}`'
            )
        given: dict[str, Any] = {} if parameters is None else dict(parameters.items())
        model, handles = _freed(resolved, tuple(given))
        if {*map(type, given.values())} <= {float, np.float64} and math.isfinite(
            sum(given.values())
        ):
            return cls(model, dict(zip(handles, map(float, given.values()), strict=True)), None)
        problems = Problems()
        for name, value in given.items():
            with problems:
                given[name] = array = numbers(value, name)
                if not array.ndim and not np.isfinite(array):
                    raise mistake("value", f"`{name}` is {array}")
        problems.raise_if_any()
        lengths = {name: len(array) for name, array in given.items() if array.ndim}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"`{name}` has {length}" for name, length in lengths.items())
            raise mistake("value", f"arrays of parameters must be equally long: {found}")
        values = dict(zip(handles, given.values(), strict=True))
        return cls(model, values, next(iter(lengths.values()), None))


@lru_cache(maxsize=64)
def _freed(resolved: Resolved, given: tuple[str, ...]) -> tuple[Model, list[Expr]]:
    """The model in which these names can take values, and their symbols there."""
    model, problems, names = resolved.model, Problems(), [*map(resolved.spelling, given)]
    for name in names:
        with problems:
            require_settable(model, name)
    problems.raise_if_any()
    derived = frozenset(name for name in names if not model.quantities[name].free)
    return _without_formulas(model, derived), [model.handle(name) for name in names]


@lru_cache(maxsize=16)
def _without_formulas(model: Model, derived: frozenset[str]) -> Model:
    return model.with_values(dict.fromkeys(derived, 0.0)) if derived else model


@lru_cache(maxsize=16)
def make_time_course(model: Model) -> Course:
    span = model.settings.span
    return follow(model, Experiment("", (RunUntil(LAST_OUTPUT, span),), span=span))


def read_outputs(
    resolved: Resolved, course: Course, outputs: Iterable[str] | None
) -> tuple[tuple[str, ...], tuple[Expr, ...]]:
    labels = None if outputs is None else (outputs,) if isinstance(outputs, str) else tuple(outputs)
    for label in labels or ():
        if not isinstance(label, str):
            raise mistake("value", f"an output is a name or a formula in a string, not {label!r}")
    return _outputs(resolved, course, labels)


@lru_cache(maxsize=64)
def _outputs(
    resolved: Resolved, course: Course, labels: tuple[str, ...] | None
) -> tuple[tuple[str, ...], tuple[Expr, ...]]:
    model, problems, exprs = resolved.model, Problems(), []
    labels = tuple(model.species) if labels is None else labels
    for label in labels:
        with problems:
            if (name := resolved.spelling(label)) in model.quantities:
                exprs.append(symbol(name))
            elif name in resolved.names.scope.fluxes:
                exprs.append(resolved.names.scope.fluxes[name])
            else:
                exprs.append(resolved.names.scope.lower(parse_expression(Source("<output>", name))))
    problems.raise_if_any()
    return labels, tuple(course.expand(exprs))


@lru_cache(maxsize=16)
def _settling(model: Model) -> Course:
    span = model.settings.span
    return follow(model, Experiment("", (Settle(span),), span=span))


@lru_cache(maxsize=64)
def _add_readings(course: Course, labels: tuple[str, ...], outputs: tuple[Expr, ...]) -> Course:
    """A species that an output reads has to reach a steady state, even if no rate reads it."""
    return replace(course, readings=dict(zip(labels, outputs, strict=True)))


@lru_cache(maxsize=64)
def _check_declared_start(resolved: Resolved, course: Course, given: tuple[Expr, ...]) -> None:
    check_initial_triggers(course, {*given, *map(resolved.model.handle, resolved.overrides)})


def _tolerance(value: Any, what: str) -> float | None:
    if value is not None and not (
        isinstance(value, (float, Real)) and 0 < float(value) < (1 if what == "rtol" else np.inf)
    ):
        raise mistake("value", f"`{what}` must be a small positive number, not {value!r}")
    return None if value is None else float(value)


@lru_cache(maxsize=16)
def _grid(times: bytes) -> tuple[Array, Array | None]:
    """The times in rising order, and where each one asked for is among them, if that differs."""
    asked = np.frombuffer(times)
    if not (np.isfinite(asked) & (asked >= 0)).all():
        raise mistake("value", "`times` must be finite and not negative: a simulation starts at 0")
    grid, order = np.unique(asked, return_inverse=True)
    return grid, None if np.array_equal(grid, asked) else order


@lru_cache(maxsize=16)
def _labeller(
    times: bytes | None, labels: tuple[str, ...]
) -> Callable[[tuple[str, ...], Array], DataArray]:
    """Making xarray's indexes takes longer than a small solve, so results share them."""
    from xarray import Coordinates, DataArray, Variable

    coords = Coordinates(
        {**({} if times is None else {"time": np.frombuffer(times)}), "output": list(labels)}
    )
    variables, indexes = dict(coords.variables), dict(coords.xindexes)

    def labelled(dims: tuple[str, ...], values: Array) -> DataArray:
        own = {name: variable.copy(deep=False) for name, variable in variables.items()}
        return DataArray(
            Variable(dims, values, fastpath=True), own, indexes={**indexes}, fastpath=True
        )

    return labelled


@cache
def _door() -> Callable[[Request, int | None], Answer]:
    from rxdsl.runtime import door

    return door.run


def _labelled(
    request: Request,
    ensemble: bool,
    workers: int | None,
    labels: tuple[str, ...],
    times: bytes | None = None,
) -> DataArray:
    """Run, and drop the dimensions that the call did not ask for."""
    answer, order = _door()(request, workers), None if times is None else _grid(times)[1]
    asked = {"sample": ensemble, "replicate": request.engine in SAMPLING, "time": times is not None}
    index = tuple([slice(None) if kept else 0 for kept in asked.values()])
    dims = (*[dim for dim, kept in asked.items() if kept], "output")
    found = answer.values if order is None else answer.values[:, :, order]
    result = _labeller(times, labels)(dims, found[index])
    if not ensemble:
        return result
    codes, place = np.unique(answer.status, return_inverse=True)
    reasons = np.array([brief(request.course, int(code)) for code in codes], object)
    status = reasons[place].reshape(answer.status.shape)[index[:2]]
    return result.assign_coords(status=(dims[: status.ndim], status))


def simulate(
    resolved: Resolved,
    times: ArrayLike,
    engine: str,
    parameters: Mapping[str, ArrayLike] | None,
    outputs: Iterable[str] | None,
    replicates: int,
    seed: int,
    tolerances: tuple[float | None, float | None],
    workers: int | None,
) -> DataArray:
    if engine not in ENGINES:
        raise mistake(
            "value", f"there is no engine `{engine}`", hint=choose_from(str(engine), ENGINES)
        )
    if whole(replicates, "replicates", 1) > 1 and engine not in SAMPLING:
        raise mistake(
            "value", f"`{engine}` has one solution", hint='for replicates, pass `engine="ssa"`'
        )
    asked, given = numbers(times, "times").tobytes(), Given.read(resolved, parameters)
    course, (grid, _) = make_time_course(given.model), _grid(asked)
    labels, exprs = read_outputs(resolved, course, outputs)
    ensemble = given.samples is not None
    _check_declared_start(resolved, course, tuple(given.values))
    notes = []
    if engine != "ode":
        with use_default_span(course.experiment.span):
            require_engine(course, engine)
            if engine in SAMPLING and not ensemble:
                notes = check_counts(course, given.values)
    request = Request(
        course,
        engine,
        grid,
        exprs,
        values=given.values | {LAST_OUTPUT: grid.item(-1)},
        shape=(given.samples or 1,),
        replicates=int(replicates),
        key=stream_key(seed, "simulate"),
        rtol=_tolerance(tolerances[0], "rtol"),
        atol=_tolerance(tolerances[1], "atol"),
        tolerate_failures=ensemble,
    )
    result = _labelled(request, ensemble, workers, labels, asked)
    if engine == "lna":
        result = _with_covariance(result, request, workers, _grid(asked)[1])
    if engine not in ("ode", "ssa"):
        few = {
            key: np.asarray(value)[:PATHS] if np.ndim(value) else value
            for key, value in request.values.items()
        }
        notes += scarcity(
            course, engine, few, min(request.shape[0], PATHS), workers, paths=min(replicates, PATHS)
        )
    return result.assign_attrs(warnings="\n".join(notes)) if notes else result


def _with_covariance(
    mean: DataArray, request: Request, workers: int | None, order: Array | None
) -> DataArray:
    noise, pairs = linear_noise(request.course), np.triu_indices(len(request.outputs))
    outputs = tuple(
        noise.covariance(request.outputs[i], request.outputs[j])
        for i, j in zip(*pairs, strict=True)
    )
    found = _door()(request._replace(course=noise.course, outputs=outputs), workers).values[:, 0]
    found = (found if order is None else found[:, order]).reshape(*mean.shape[:-1], -1)
    matrix = np.empty((*mean.shape, mean.shape[-1]))
    matrix[..., pairs[0], pairs[1]] = matrix[..., pairs[1], pairs[0]] = found
    covariance = mean.expand_dims(output2=mean["output"].values, axis=-1).copy(data=matrix)
    spread = np.sqrt(np.maximum(np.diagonal(matrix, axis1=-2, axis2=-1), 0))
    return mean.assign_coords(sd=(mean.dims, spread)).assign_attrs(covariance=covariance)


def steady_state(
    resolved: Resolved,
    parameters: Mapping[str, ArrayLike] | None,
    outputs: Iterable[str] | None,
    workers: int | None,
) -> DataArray:
    given = Given.read(resolved, parameters)
    course = _settling(given.model)
    labels, exprs = read_outputs(resolved, course, outputs)
    ensemble = given.samples is not None
    _check_declared_start(resolved, course, tuple(given.values))
    request = Request(
        _add_readings(course, labels, exprs),
        "ode",
        AT_THE_END,
        exprs,
        values=given.values,
        shape=(given.samples or 1,),
        last_phase=True,
        tolerate_failures=ensemble,
    )
    return _labelled(request, ensemble, workers, labels)


@lru_cache(maxsize=16)
def _outcomes(outcomes: Outcomes, resolved: Resolved, model: Model) -> Outcomes:
    if model is resolved.model:
        return outcomes
    courses = {name: follow(model, course.experiment) for name, course in outcomes.courses.items()}
    return Outcomes(replace(resolved, model=model), courses)


def evaluate(
    resolved: Resolved,
    outcomes: Outcomes,
    outcome: str,
    parameters: Mapping[str, ArrayLike] | None,
    workers: int | None,
) -> DataArray:
    from xarray import DataArray

    if not isinstance(outcome, str):
        raise mistake("value", f"an outcome is a formula in a string, not {outcome!r}")
    given = Given.read(resolved, parameters)
    outcome_text = resolved.names.scope.spellings.respell_names(outcome)
    written = parse_expression(Source("<outcome>", outcome_text))
    with use_default_span(written.span):
        term = _outcomes(outcomes, resolved, given.model).read(written)
        found = sample(
            term,
            given.model,
            given.values,
            given.samples,
            workers=workers,
            manner=Manner(purpose=(str(resolved.model.settings.seed),)),
        )
    result = DataArray(found.value, row_coords(term.frame), ["sample", "row"], name=outcome)
    result = result.assign_coords(status=("sample", found.status)) if given.samples else result[0]
    return result if term.frame else result.isel(row=0)
