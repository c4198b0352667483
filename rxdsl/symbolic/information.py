"""The integrands of the pathwise Fisher information and the relative entropy rate.

Both are sums over channels (Pantazis, Katsoulakis and Vlachos 2013, equations 4 and 6). Factors
that the state does not enter are kept apart, so that a kernel computes them once per path.
"""

from collections.abc import Collection, Container, Mapping, Sequence

from rxdsl.model.expr import (
    COMPARISONS,
    NAN,
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    larger,
    post_order,
    select,
    substitute,
    symbols,
    total,
)
from rxdsl.model.functions import ln
from rxdsl.symbolic.derivatives import STEPPED
from rxdsl.symbolic.kept_values import TrackedCourse, compute_total_gradients

# Dividing by this in place of a zero rate turns 0 / 0 into 0, and anything else into more than
# UNBOUNDED, which stands for infinite information.
TINY, UNBOUNDED = 1e-120, 1e90

Entry = tuple[Expr, Expr]  # two parameters, in the order of their declaration


def factored(rate: Expr, varying: Container[Expr]) -> tuple[Expr, Expr]:
    """A rate as a steady factor times a factor that holds all its `varying` nodes."""
    steady = moving = ONE
    pending = [(rate, False)]
    while pending:
        factor, inverted = pending.pop()
        if factor in varying and factor.op in ("mul", "div") and len(pending) < 20:
            pending += [
                (factor.args[1], inverted ^ (factor.op == "div")),
                (factor.args[0], inverted),
            ]
        elif factor in varying:
            moving = moving / factor if inverted else moving * factor
        else:
            steady = steady / factor if inverted else steady * factor
    return steady, moving


def _split(rates: Sequence[Expr], state: Collection[Expr], free: Container[Expr]) -> list[Entry]:
    """Each rate as (the part with all the parameters, the rest)."""
    varying = depending_on(rates, {*state, TIME})
    parts = [factored(rate, varying) for rate in rates]
    parametric = depending_on([moving for _, moving in parts], free)
    return [
        (rate, ONE) if moving in parametric else (steady, moving)
        for rate, (steady, moving) in zip(rates, parts, strict=True)
    ]


def fisher_integrands(
    rates: Sequence[Expr], tracked: TrackedCourse, units: Mapping[Expr, Expr]
) -> dict[Entry, Expr]:
    """The upper triangle of the FIM. `units` gives each parameter's step: itself, or 1."""
    position = {parameter: index for index, parameter in enumerate(units)}
    derivatives = tracked.track_derivatives(units)
    parts = _split(rates, tracked.course.species, {*units, *derivatives})
    gradients = compute_total_gradients([law for law, _ in parts], units, derivatives)
    entries: dict[Entry, Expr] = {}
    for (law, rest), gradient in zip(parts, gradients, strict=True):
        read = sorted(gradient, key=position.__getitem__)
        slopes = {parameter: units[parameter] * gradient[parameter] for parameter in read}
        for index, first in enumerate(read):
            alone = len(read) == 1  # then one division is cheaper, and exact for mass action
            safe = larger(law, TINY)
            score = slopes[first] / safe if alone else slopes[first] * (1 / safe)
            for second in read[index:]:
                term = score * slopes[second] * rest
                entries[first, second] = entries.get((first, second), ZERO) + term
    return entries


def entropy_integrands(
    rates: Sequence[Expr], tracked: TrackedCourse, changes: Sequence[Mapping[Expr, float]]
) -> list[Expr]:
    """The information lost per unit time under each change: a factor for some parameters."""
    perturbations = [tracked.track_perturbation(factors) for factors in changes]
    laws = _split(rates, tracked.course.species, {key for moved in perturbations for key in moved})
    readers: dict[Expr, list[int]] = {}
    for index, (law, _) in enumerate(laws):
        for leaf in symbols(law):
            readers.setdefault(leaf, []).append(index)

    def loss(moved: Mapping[Expr, Expr]) -> Expr:
        touched = [laws[i] for i in sorted({i for key in moved for i in readers.get(key, ())})]
        changed = substitute([law for law, _ in touched], moved)
        pairs = zip(touched, changed, strict=True)
        return total(_divergence(law, new) * rest for (law, rest), new in pairs)

    return [loss(moved) for moved in perturbations]


def _divergence(rate: Expr, changed: Expr) -> Expr:
    """b - a - a ln(b / a), without its cancellation when b is near a."""
    excess = select(rate > TINY, (changed - rate) * (1 / rate), 0)
    series = excess * excess * (1 / 2 - excess * (1 / 3 - excess * (1 / 4 - excess * (1 / 5))))
    loss = rate * select(apply("abs", excess) < 1e-3, series, excess - ln(changed * (1 / rate)))
    loss = select(rate > TINY, loss, changed)
    return select(changed > 0, loss, select(changed < 0, NAN, rate / TINY))


def switching(rates: Sequence[Expr], moving: Container[Expr]) -> set[Expr]:
    """Symbols that decide where a rate jumps as one of `moving` changes."""
    live = depending_on(rates, moving)
    jumps = [n for n in post_order(rates) if n in live and (n.op in COMPARISONS or n.op in STEPPED)]
    return set(symbols(*jumps))
