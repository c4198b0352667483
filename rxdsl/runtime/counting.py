"""A course in molecule counts, as the stochastic engines need it."""

from functools import lru_cache

from rxdsl.diagnostics import Problems
from rxdsl.model.course import Course
from rxdsl.model.expr import TIME, Expr, depending_on, product
from rxdsl.model.network import MassAction, Model, RateLaw
from rxdsl.symbolic.rates import in_counts, mass_action_parts, omega


@lru_cache(maxsize=16)
def propensity_parts(course: Course) -> list[tuple[Expr, Expr | None]]:
    """Each channel's propensity in counts and, under mass action, its constant factor."""
    model = course.model
    if course.propensities:
        return [(rate, None) for rate in course.propensities]
    parts = [
        mass_action_parts(model, reaction, law)
        if isinstance(law := reaction.propensity_law, MassAction)
        else (omega(model) * law.rate, None)
        for reaction in model.reactions
    ]
    scales = in_counts(course, course.expand(scale for scale, _ in parts))
    timed = depending_on(scales, {TIME, *course.species})
    return [
        (product([scale, *(factors or ())]), None if factors is None or scale in timed else scale)
        for scale, (_, factors) in zip(scales, parts, strict=True)
    ]


def propensities(course: Course) -> list[Expr]:
    return [rate for rate, _ in propensity_parts(course)]


def require_channels(model: Model) -> None:
    problems = Problems()
    for reaction in model.reactions:
        if isinstance(reaction.law, RateLaw) and reaction.law.net:
            message = f"`{reaction.name}` has only a net rate, and this needs each direction's own"
            hint = "in a .rxn file (see `rxdsl convert`), give it `forward = …, reverse = …`"
            problems.add("net-rate", message, reaction.span, hint)
    problems.raise_if_any()


def require_countable(model: Model) -> None:
    problems, settings = Problems(), model.settings
    with problems:
        require_channels(model)
    if settings.amounts is None:
        hint = 'add `study "…" { amounts = molecules }`, or a concentration with a `volume`'
        if settings.declared_amounts:
            hint = f"by the file's own units, the `study` block needs {settings.declared_amounts}"
        problems.add("amounts", "a stochastic run has to know what the amounts count", hint=hint)
    elif settings.omega is None:
        message = f"a stochastic run of amounts in {settings.amounts} needs a volume"
        problems.add("amounts", message, hint="add `volume = …`, in litres, to the `study` block")
    for reaction in model.reactions:
        amounts = (*reaction.reactants.values(), *reaction.products.values())
        if not all(amount.op == "number" and amount.value.is_integer() for amount in amounts):
            message = f"a stochastic run needs whole-number coefficients in `{reaction.name}`"
            problems.add("value", message, reaction.span)
    for name, own in model.derivatives.items():
        problems.add(
            "engine", f"a stochastic run cannot follow the derivative of `{name}`", own.span
        )
    problems.raise_if_any()
