"""The linear noise approximation, as a course with further rows for the ODE solver."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations_with_replacement, pairwise, product

from rxdsl.model.course import KEPT, Course
from rxdsl.model.expr import (
    INFINITY,
    ONE,
    TIME,
    ZERO,
    Expr,
    depending_on,
    earliest,
    fold,
    number,
    rebuild,
    select,
    symbol,
    symbols,
    total,
)
from rxdsl.model.network import Event, Quantity
from rxdsl.symbolic.derivatives import STEPPED, gradients
from rxdsl.symbolic.rates import omega, rates_of_change

NEXT_SAMPLE = symbol(f"{KEPT}next sample")
Stores = dict[Expr, Expr]


@dataclass(frozen=True, eq=False)
class LinearNoise:
    """`state` is what is random: the species, and any values that are kept of them."""

    course: Course
    state: list[Expr]

    def cell(self, a: Expr, b: Expr) -> Expr:
        """A covariance times the molecules in a unit, which gives it the size of an amount."""
        return symbol("covariance of {}, {}".format(*sorted((a.value, b.value))))

    def echo(self, a: Expr, b: Expr) -> Expr:
        """How `a` now follows `b` at the latest sample."""
        return symbol(f"response of {a.value} to {b.value}")

    def slopes(self, formulas: Iterable[Expr]) -> list[Stores]:
        """Fluctuations span many whole numbers, so rounding passes them on."""
        formulas = list(formulas)
        random = depending_on(formulas, set(self.state))

        def unrounded(current: Expr, args: list[Expr]) -> Expr:
            if current.op in STEPPED and current in random:
                return args[0] + (0.5 if current.op == "ceil" else -0.5)
            return rebuild(current, args)

        return gradients(fold(formulas, unrounded), self.state)

    def covariance(self, one: Expr, other: Expr) -> Expr:
        return self.form(*self.slopes([one, other])) / omega(self.course.model)

    def form(self, left: Mapping[Expr, Expr], right: Mapping[Expr, Expr]) -> Expr:
        return total(
            x * total(y * self.cell(a, b) for b, y in right.items()) for a, x in left.items()
        )

    def carried(self, changes: Mapping[Expr, Expr], echoes: bool) -> Stores:
        """The changes, and what they do to the further rows."""
        after = self.slopes(changes.get(row, row) for row in self.state)
        maps = dict(zip(self.state, after, strict=True))
        new = {
            self.cell(a, b): self.form(maps[a], maps[b])
            for a, b in combinations_with_replacement(self.state, 2)
        }
        for a, b in product(self.state, repeat=2) if echoes else ():
            new[self.echo(a, b)] = total(x * self.echo(c, b) for c, x in maps[a].items())
        return {**changes, **{row: value for row, value in new.items() if value is not row}}


def random_rows(course: Course) -> list[Expr]:
    changes = [
        *(phase.changes for phase in course.phases),
        *(event.assignments for event in course.events),
    ]
    state = dict.fromkeys(course.species)
    for stores in changes * 2:
        state |= dict.fromkeys(
            row for row, value in stores.items() if not state.keys().isdisjoint(symbols(value))
        )
    return list(state)


@lru_cache(maxsize=16)
def linear_noise(course: Course, samples: tuple[float, ...] = ()) -> LinearNoise:
    """Just after each of the `samples` times, the covariance starts again from zero and the echoes
    from the identity. They then give the step of a Markov chain.
    """
    model, noise = course.model, LinearNoise(course, random_rows(course))
    drift = dict(zip(course.species, course.expand(rates_of_change(model)), strict=True))
    pulls = noise.slopes(drift.get(row, ZERO) for row in noise.state)
    jacobian = dict(zip(noise.state, pulls, strict=True))
    slopes = {
        noise.cell(a, b): noise.form(jacobian[a], {b: ONE}) + noise.form(jacobian[b], {a: ONE})
        for a, b in combinations_with_replacement(noise.state, 2)
    }
    for flux, change in zip(course.fluxes, model.changes, strict=True):
        steps = {symbol(name): by / course.units[symbol(name)] for name, by in change.items()}
        for a, b in combinations_with_replacement(steps, 2):
            slopes[noise.cell(a, b)] += steps[a] * steps[b] * flux
    fresh = dict.fromkeys(slopes, ZERO)
    for a, b in product(noise.state, repeat=2) if samples else ():
        slopes[noise.echo(a, b)] = total(x * noise.echo(c, b) for c, x in jacobian[a].items())
        fresh[noise.echo(a, b)] = ONE if a is b else ZERO

    phases = [
        replace(phase, changes=noise.carried(phase.changes, bool(samples))) if index else phase
        for index, phase in enumerate(course.phases)
    ]
    events = [
        replace(event, assignments=noise.carried(event.assignments, bool(samples)))
        for event in course.events
    ]
    if samples:
        phases[-1] = replace(
            phases[-1], changes={**phases[-1].changes, NEXT_SAMPLE: number(samples[0])}
        )
        phases[0] = replace(phases[0], changes={NEXT_SAMPLE: INFINITY, **phases[0].changes})
        fresh[NEXT_SAMPLE] = _following(samples)
        events.append(
            Event(
                "sampling",
                NEXT_SAMPLE < TIME,
                fresh,
                None,
                priority=number(1e300),
                initial_value=False,
            )
        )
    span, hidden = (
        next(iter(model.species.values())).span,
        {row: symbol(f"slope of {row.value}") for row in slopes},
    )
    wider = replace(
        model,
        species={**model.species, **{row.value: Quantity(ZERO, span) for row in slopes}},
        derivatives={row.value: Quantity(name, span) for row, name in hidden.items()},
    )
    meaning = {**course.meaning, **{name: slopes[row] for row, name in hidden.items()}}
    initial = {**course.initial, **dict.fromkeys(slopes, ZERO)}
    return replace(
        noise,
        course=replace(
            course,
            model=wider,
            initial=initial,
            phases=tuple(phases),
            meaning=meaning,
            events=tuple(events),
        ),
    )


def _following(times: Sequence[float]) -> Expr:
    """Evenly spaced times need no table, so that the cost stays linear in their number."""
    if len(times) > 2 and all(a + (times[1] - times[0]) == b for a, b in pairwise(times)):
        return NEXT_SAMPLE + (times[1] - times[0])
    return earliest(select(time > NEXT_SAMPLE, time, INFINITY) for time in times)
