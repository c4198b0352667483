"""Local sensitivity of an outcome."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rxdsl.analyses.common.arguments import whole
from rxdsl.analyses.common.context import Bound, Run, Setting
from rxdsl.analyses.common.draws import Over, is_dependent, read_over
from rxdsl.analyses.common.ensembles import OfOutcome
from rxdsl.analyses.common.indices import curves_by_row, require_derivatives, require_priors
from rxdsl.analyses.common.points import DECLARED, AtPoints, Point, read_point
from rxdsl.analyses.common.space import Space
from rxdsl.diagnostics import listing, mistake
from rxdsl.model.expr import Expr, symbol, symbols
from rxdsl.results.blocks import Array, Block, Column, Finding, Ranking
from rxdsl.results.estimates import Estimate, dataset, plus_minus, read
from rxdsl.runtime.readings import trajectories
from rxdsl.runtime.sampling import Sampled
from rxdsl.syntax import tree

if TYPE_CHECKING:
    from xarray import Dataset

NEGLIGIBLE = 1e-6  # an elasticity that the solver's tolerance could account for
TINY_PARAMETER = 1e-6  # a smaller value may be far below the scale on which its parameter acts
SMALL_RESPONSE = 1e-5  # an elasticity of which rounding leaves fewer than five digits
VANISHED = 1e-9  # of the outcome's largest value; no relative change of less is meaningful
MOST_CURVES, MOST_NAMED = 8, 3


def _over(written: tree.Node, setting: Setting, what: str) -> Point | Over:
    text = written.span.text
    is_analysis = setting.names.scope.kinds.get(text) == "analysis"
    drawn = text == "prior" or (is_analysis and is_dependent(setting.earlier(text)))
    return (read_over if drawn else read_point)(written, setting, what)


def elasticity(
    run: Run,
    outcome: OfOutcome,
    over: Annotated[Point | Over, _over] = DECLARED,
    samples: Annotated[int, whole(2)] = 1024,
    at: AtPoints | None = None,
) -> Dataset:
    """Measure how an outcome responds to a small change in each parameter.

    The elasticity is the relative change in the outcome for a relative change in the parameter,
    (θ / y) dy/dθ. The derivatives follow initial values, steady states, switches and events.

    - `outcome`: any formula of parameters and experiment results. What a `simulate` observes, such
      as `paths.X`, gives the elasticities over time.
    - `over`: `prior` or a posterior gives an average, for the parameters with priors. A fit takes
      those at its optimum. `values(k = 2)`, or the declared values, cover every parameter.
    - `samples`: the number of draws for the average.
    - `at`: points whose elasticities to set beside the average, as `local`; by default `declared`.

    The result holds `elasticity` and `derivative` by `parameter`, and the outcome's `value`. Over
    the prior these are means, and `absolute` is the mean size of the elasticity. An outcome with
    rows adds the dimension `row`. The elasticity is undefined where the outcome is zero. At a
    `stationary` point, such as an optimum, it is zero whatever matters, so nothing is ranked.

    A parameter that is zero has an elasticity of zero; see its `derivative`. To rank an initial
    amount, declare a factor `f = 1` and write `set R = f * R` in the experiment.
    """
    space = Space(run, outcome, relative=not outcome.uses.series)
    averaged = isinstance(over, Over)
    names = [name for name in run.options.chosen if symbol(name) not in run.fixed]
    names = names or (
        space.names if isinstance(over, Over) or over.optimum else run.model.free_parameters
    )
    if not names:
        raise mistake("value", "the model has no parameters")
    by = [symbol(name) for name in names]
    plans = [
        (trajectories(c, c.experiment.frame), c.experiment.frame) for c in outcome.uses.courses
    ]
    # Only rows of one trajectory share the solver's scale of error.
    in_time = any(len(plan.rows) < frame.size or frame.size == 1 for plan, frame in plans)

    def relative_to(found: Sampled, given: Mapping[Expr, Any]) -> Array:
        values, size = run.model.values | space.fixed | dict(given), np.abs(found.value)
        draws = np.array([np.broadcast_to(values[key], len(size)) for key in by]).T
        with np.errstate(all="ignore"):
            usable = np.where(
                size > VANISHED * in_time * size.max(axis=1, keepdims=True), found.value, np.nan
            )
            rises = np.where(draws[:, None, :] == 0, 0, found.derivative * draws[:, None, :])
            return rises / usable[:, :, None]

    more: dict[str, tuple[str, Any]] = {}
    if isinstance(over, Over):
        draws, points = over.draws(space, samples, samples), at or (DECLARED,)
        relative = relative_to(found := space.at_all(draws.given, by), draws.given)
        local = [
            relative_to(space.at(point.values(run), 1, by), point.values(run))[0]
            for point in points
        ]
        more["local"] = f"point {outcome.dims} parameter", outcome.squeezed(np.array(local), 1)
        more["point"] = "point", [point.label for point in points]
    else:
        relative = relative_to(found := _slopes(space, over.values(run), by), over.values(run))
        fitted = over.optimum and run.results[over.optimum].attrs["outcome"] == outcome.text
        more["stationary"] = "", bool(fitted) or _stationary(space, over.values(run), by, found)
    numbers = {"elasticity": relative, "derivative": found.derivative, "value": found.value}
    if averaged:
        numbers["absolute"] = np.abs(relative)

    variables = more
    for key, values in numbers.items():
        dims, values = outcome.dims + " parameter" * (key != "value"), outcome.squeezed(values, 1)
        with np.errstate(all="ignore"):
            variables[key] = (
                dims,
                draws.estimate(partial(np.mean, axis=0), values) if averaged else values[0],
            )
    broken = [
        name
        for name, bad in zip(names, map(np.any, ~np.isfinite(found.derivative).T), strict=True)
        if bad
    ]
    warnings = [f"The outcome has no finite derivative by {listing(broken)}."] * bool(broken)
    vanishing = np.isnan(relative).all(axis=2)
    if partly := (vanishing.any(axis=0) & ~vanishing.all(axis=0)).sum():
        warnings.append(
            f"The outcome vanishes in some draws, so {partly} "
            f"of its {space.rows} rows have no mean elasticity."
        )
    changes_sign = (found.value > 0).any(axis=0) & (found.value < 0).any(axis=0)
    if changes_sign.any():
        for key in ("elasticity", "absolute"):
            for part in variables[key][1]:
                part[changes_sign if outcome.dims else ...] = np.nan
        warnings.append(
            "Where the outcome changes sign between draws, "
            "its elasticity has no mean; see `derivative`."
        )
    coords, attrs = outcome.labels()
    if averaged:
        attrs, warnings = (
            attrs | {"ranked_by": "absolute", "origin": draws.origin},
            warnings + draws.warnings,
        )
    return dataset(variables, coords | {"parameter": names}, warnings, **attrs)


def _slopes(space: Space, point: Mapping[Expr, float], by: list[Expr]) -> Sampled:
    """A zero often switches off a term that is singular, so its derivative may fail by itself.
    One that an event both tests and sets is a flag, and has none.
    """
    model = space.run.model
    zero = np.array([(model.values | space.fixed | dict(point))[key] == 0 for key in by])
    flags = zero & [
        any(key in e.assignments and key in symbols(e.trigger) for e in model.events) for key in by
    ]
    found = _differentiate_at_point(space, point, None, [*compress(by, ~zero)])
    derivative = np.full((*found.value.shape, len(by)), np.nan)
    derivative[..., ~zero] = found.derivative
    for index in np.flatnonzero(zero & ~flags):
        derivative[..., index] = _differentiate_at_point(space, point, 1, [by[index]]).derivative[
            ..., 0
        ]
    return replace(found, derivative=derivative)


def _differentiate_at_point(
    space: Space, point: Mapping[Expr, float], count: int | None, by: list[Expr]
) -> Sampled:
    """Differentiate at one point, also by a parameter as small as a lag of 1e-12.

    A relative change of such a parameter is lost in the rounding of the simulated values, so the
    solver's part of its derivative is taken again, magnified.
    """
    found = space.at(point, count, by)
    assert found.response is not None
    is_lost = (found.response > 1e-200) & (found.response < SMALL_RESPONSE)
    if not is_lost.any():
        return found
    keys = [*compress(by, is_lost)]
    values = space.run.model.values | space.fixed | dict(point)
    gains = 1 / found.response[is_lost]
    # For an ordinary value the response may be rounding noise, which the solver cannot follow.
    direction_gains = np.where([abs(values[key]) < TINY_PARAMETER for key in keys], gains, 1)
    direct = space.at(point, 1, keys, direction_gains=(0.0,) * len(keys)).derivative
    magnified = space.at(
        point,
        1,
        keys,
        direction_gains=tuple(direction_gains),
        tangent_gains=tuple(gains / direction_gains),
    ).derivative
    refined = direct + (magnified - direct) / gains
    found.derivative[..., is_lost] = np.where(
        np.isfinite(refined), refined, found.derivative[..., is_lost]
    )
    return found


def _stationary(space: Space, point: Mapping[Expr, float], by: list[Expr], found: Sampled) -> bool:
    """Whether, over a 1% change of any parameter, the slope does nothing beside the bend."""
    values = space.run.model.values | space.fixed | dict(point)
    steps = 0.01 * np.array([values[key] for key in by])
    rises = np.where(steps == 0, 0, found.derivative[0, 0] * steps)
    flat = space.outcome.uses.series or not np.abs(rises).max() > 1e-4 * abs(found.value[0, 0])
    if space.outcome.dims or not flat:
        return False
    moves = np.concatenate([np.diag(steps), -np.diag(steps)])
    near = space.at(
        dict(point) | {key: values[key] + column for key, column in zip(by, moves.T, strict=True)},
        len(moves),
    )
    bend = np.abs(near.value.reshape(2, -1).mean(axis=0) - found.value[0, 0]).max()
    return bool(np.abs(rises).max() < 0.02 * bend and bend > 1e-6 * abs(found.value[0, 0]))


def is_local(arguments: Mapping[str, Any]) -> bool:
    return not isinstance(arguments["over"], Over)


def check(bound: Bound) -> None:
    require_derivatives(bound, "outcome")
    if averaged := isinstance(bound.arguments["over"], Over):
        require_priors(bound)
    for key in () if averaged else ("samples", "at"):
        if key in bound.spans:
            raise mistake(
                "argument", f"`{key}` is for an average", bound.where(key), "add `over = prior`"
            )


def report(result: Dataset) -> list[Block]:
    names, outcome = [str(name) for name in result["parameter"].values], result.attrs["outcome"]
    if result.get("stationary", False):
        text = (
            f"`{outcome}` is stationary here, as at any optimum, so "
            "its slopes rank nothing; `over = prior` or `sobol` will."
        )
        return [Finding(text)]
    averaged, has_rows = "absolute" in result, "row" in result.dims
    signed = result["elasticity"].values.reshape(-1, len(names))
    sizes = np.nan_to_num(
        result["absolute"].values.reshape(signed.shape) if averaged else np.abs(signed)
    )
    errors = result["elasticity_se"].values.reshape(signed.shape) if averaged else None
    row = sizes.argmax(axis=0), np.arange(len(names))
    order = [i for i in np.argsort(-sizes[row]) if sizes[row][i] > NEGLIGIBLE]
    blocks: list[Block] = [_finding(outcome, names, order, sizes[row], signed[row], result)]
    bars = [
        Column(
            "mean" if averaged else "elasticity",
            signed[row],
            None if errors is None else errors[row],
        )
    ]
    if averaged:
        bars.insert(
            0,
            Column(
                "mean size", sizes[row], result["absolute_se"].values.reshape(signed.shape)[row]
            ),
        )
        local = result["local"].values.reshape(-1, *signed.shape)
        bars += [
            Column(f"at {label}", one[row])
            for label, one in zip(result["point"].values, local, strict=True)
        ]
    caption = "For each parameter, the row in which it matters most." * has_rows
    blocks.append(
        Ranking(
            "Elasticities",
            names,
            bars,
            f"% change in {outcome} per % change",
            caption=caption,
            by=0,
        )
    )
    if has_rows:
        curves = Estimate(signed, 0 * signed if errors is None else errors)
        blocks += curves_by_row(result, "Elasticity", curves, order, "elasticity")
    return blocks


def _finding(
    outcome: str, names: list[str], order: list[int], sizes: Array, signed: Array, result: Dataset
) -> Finding:
    if np.isnan(signed).all():
        return Finding(f"`{outcome}` reaches zero, so it has no elasticities; see `derivative`.")
    if not order:
        return Finding(f"`{outcome}` does not respond to a small change in any parameter.")
    averaged = "absolute" in result
    amounts = [f"{value:+.3g}" for value in signed]
    if averaged:
        means, errors = (part.reshape(-1, len(names)) for part in read(result, "absolute"))
        strongest = np.nan_to_num(means).argmax(axis=0)
        amounts = [plus_minus(sizes[i], errors[row, i]) for i, row in enumerate(strongest)]
    effects = [f"`{names[i]}` ({amounts[i]}%)" for i in order[:MOST_NAMED]]
    lead = (
        f"In mean size over {result.attrs.get('origin')}, " * averaged
        + f"`{outcome}` responds most to a 1% rise in "
    )
    where = ", each at its strongest" * ("row" in result.dims)
    idle = [i for i in range(len(names)) if i not in order and not np.isnan(signed[i])]
    verb = "hardly responds" if sizes[idle].any() else "does not respond"
    rest = f"; it {verb} to {listing(names[i] for i in idle)}" * bool(idle)
    return Finding(f"{lead}{', then '.join(effects)}{where}{rest}.")
