"""Integrates rates with a singular point in time, such as the Weibull hazard `(t - lag)^-0.5`.

Just after `lag`, the difference `t - lag` has no correct digits, although much of the integral may
lie there. The difference therefore becomes an unknown of its own, a clock, which starts from
`START_AGE` and is resolved relative to its own value.

The derivative of such a rate by `lag` is not integrable. At a constant reading of the clock it is
zero, so tangents keep the shift of the clock's origin (see `engines.switch_derivatives`). To that
end a clock starts after every other switch at its origin, and a factor that diverges is zero
until then.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from rxdsl.engines.flow import size
from rxdsl.engines.implicit import PROPOSED
from rxdsl.engines.rows import END, Fault, Stores, companion, faults
from rxdsl.engines.switches import Switches
from rxdsl.model.course import SETTLING
from rxdsl.model.expr import (
    FALSE,
    INFINITY,
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    apply,
    as_number,
    depending_on,
    equal,
    fold,
    lift,
    post_order,
    select,
    smaller,
    substitute,
    symbol,
)
from rxdsl.model.functions import LOGARITHMS
from rxdsl.symbolic.derivatives import STEPPED, tangents
from rxdsl.symbolic.rates import magnitudes
from rxdsl.symbolic.singularities import (
    PROBE_AGE,
    START_AGE,
    is_integrable,
    list_arithmetic_nodes,
    map_terms,
    substitute_in_arithmetic,
)

ORIGIN_RTOL = 2.0**-48  # switches this close to an origin count as coinciding with it
# With derivatives, clocks that share an origin start this fraction of the run apart.
STAGGER = 1e-7
TIMER_RTOL = 2.0**-44  # the same for a timer, whose interpolation adds rounding errors
SEARCH_RTOL = 2.0**-64  # of the phase's end; a switch on the state is located no more closely
NO_ORIGIN = 1e300  # of a clock that stands still

AffineForm = tuple[Expr, Expr]  # slope and intercept in time


@dataclass(frozen=True, slots=True)
class Clock:
    formula: Expr  # affine in time between switches
    row: Expr
    speed: Expr
    origin: Expr  # the time at which `formula` is zero
    resolution: Expr  # switches this close to the origin count as coinciding with it
    stagger: Expr
    is_steep: Expr  # whether a term's derivative by `formula` is unbounded at the origin
    reads_timer: bool

    @property
    def start_delay(self) -> Expr:
        return self.resolution + START_AGE + self.stagger

    @property
    def has_started(self) -> Expr:
        if self.reads_timer:
            return self.formula / self.speed > self.start_delay
        return self.origin + self.start_delay < TIME

    @property
    def is_waiting(self) -> Expr:
        if self.reads_timer:
            reached = self.formula / self.speed >= -self.resolution
        else:
            reached = self.origin - self.resolution <= TIME
        return reached & ~self.has_started & ~(SETTLING > 0)


class Clocks:
    """The clocks of a set of `formulas`.

    A clock may read `t` and timers, which are the species whose entries in `rates` are constant.
    `stagger_span` is the length of the run if derivatives are taken, and zero otherwise.
    """

    def __init__(
        self, formulas: Iterable[Expr], rates: Stores, switches: Switches, stagger_span: Expr
    ) -> None:
        self.switches = switches
        self.stagger_span = stagger_span
        self.clocks: list[Clock] = []
        self.clock_of_node: dict[Expr, list[Clock]] = {}  # by root, logarithm or fractional power
        self.terms: list[tuple[Clock, Expr]] = []
        self.unclocked_terms: list[tuple[Expr, Expr]] = []  # each with a difference below it
        self.unclocked_powers: dict[Expr, list[Expr]] = {}  # -> differences of the state below
        branch_points = [node for node in post_order(formulas) if _has_branch_point(node)]
        if not branch_points:
            return
        varying = depending_on(rates.values(), {TIME, *rates})
        timers = {
            row: rate for row, rate in rates.items() if rate is not ZERO and rate not in varying
        }
        stateful = depending_on(branch_points, {row for row in rates if rates[row] in varying})
        with_timer = depending_on(branch_points, timers)
        moving = stateful | with_timer | depending_on(branch_points, {TIME})
        affine_forms: dict[Expr, AffineForm | None] = {row: (x, ZERO) for row, x in timers.items()}
        fold(branch_points, _split_affine, affine_forms)
        nodes_by_formula: dict[Expr, list[Expr]] = {}
        for node in branch_points:
            for factor in _find_vanishing_factors(node.args[0], moving):
                form = affine_forms[factor]
                if form and form[0] is not ZERO and factor not in stateful:
                    nodes_by_formula.setdefault(factor, []).append(node)
                elif factor.op == "sub" and node.op in ("pow", "sqrt"):
                    self.unclocked_powers.setdefault(node, []).append(factor)
        for formula, nodes in nodes_by_formula.items():
            form = affine_forms[formula]
            assert form is not None
            self._add_clock(formula, form, nodes, reads_timer=formula in with_timer)

    def _add_clock(
        self, formula: Expr, form: AffineForm, nodes: Sequence[Expr], *, reads_timer: bool
    ) -> None:
        speed, intercept = form
        if reads_timer:
            origin = TIME - formula / speed
            (magnitude,) = magnitudes([formula / speed])
            resolution = TIMER_RTOL * (size(TIME) + magnitude) + SEARCH_RTOL * size(END)
        else:
            origin = select(equal(speed, 0), NO_ORIGIN, -intercept / speed)
            resolution = ORIGIN_RTOL * size(origin)
        steep = (node.args[1] < 1 if node.op == "pow" else TRUE for node in nodes)
        is_steep = reduce(Expr.__or__, steep)
        stagger = ZERO
        interval = STAGGER * smaller(self.stagger_span, 1 + size(origin))
        for other in self.clocks if self.stagger_span is not ZERO else ():
            coincides = is_steep & other.is_steep & (size(other.origin - origin) < interval)
            stagger += select(coincides, interval, 0)
        row = symbol(f"clock {len(self.clocks)}")
        clock = Clock(formula, row, speed, origin, resolution, stagger, is_steep, reads_timer)
        self.switches.lock([clock.is_waiting])  # also if only an integral reads it
        self.clocks.append(clock)
        for node in nodes:
            self.clock_of_node.setdefault(node, []).append(clock)

    def rewrite_slopes(self, slopes: Sequence[Expr]) -> list[Expr]:
        """Let each term that has a singular point read its clocks."""
        return (
            map_terms(slopes, self._rewrite_term)
            if self.clock_of_node or self.unclocked_powers
            else list(slopes)
        )

    def build_slopes(self) -> Stores:
        speeds = self.switches.lock(clock.speed for clock in self.clocks)
        return {
            clock.row: select(SETTLING > 0, 0, speed)
            for clock, speed in zip(self.clocks, speeds, strict=True)
        }

    def build_restart(self) -> Stores:
        """Start each clock that is at its origin, and reset one whose formula has jumped."""
        stores: Stores = {}
        first_step = PROPOSED
        for clock in self.clocks:
            tolerance = 2 * size(clock.speed) * clock.start_delay
            is_running = (_get_started_flag(clock) > 0) & (
                size(clock.row - clock.formula) <= tolerance
            )
            starts = clock.has_started & ~is_running & (size(clock.formula) <= tolerance)
            reading = select(is_running, clock.row, clock.formula)
            stores[clock.row] = select(starts, clock.speed * START_AGE, reading)
            stores[_get_started_flag(clock)] = as_number(clock.has_started)
            stores[_get_starting_flag(clock)] = as_number(starts & clock.is_steep)
            # A longer step would be damped by the Jacobian at its start, and so would its error.
            age = size(stores[clock.row] / clock.speed)
            limited = select(first_step > 0, smaller(age, first_step), age)
            is_young = clock.has_started & clock.is_steep & (age > 0)
            first_step = select(is_young, limited, first_step)
        return stores | {PROPOSED: first_step} if stores else {}

    def build_checks(self) -> Stores:
        """Fail a run that starts from a singular point which the solver cannot resolve."""
        checks = []
        for clock, term in self.terms:
            (value,) = self.switches.reuse([term])
            (probe,) = substitute([value], {clock.row: clock.speed * PROBE_AGE})
            diverges = ~is_integrable(value, probe) & equal(value, value) & equal(probe, probe)
            checks.append(((_get_starting_flag(clock) > 0) & diverges, Fault.NOT_INTEGRABLE.value))
        for term, difference in self.unclocked_terms:
            (magnitude,) = magnitudes([difference])
            distant = substitute_in_arithmetic(term, {difference: 1e-3 * magnitude})
            at_zero = size(difference) < 1e-12 * magnitude
            # Values tolerate a weak divergence, and derivatives none.
            diverges = size(term) > (1e4 if self.stagger_span is ZERO else 2) * size(distant)
            checks.append((at_zero & diverges, Fault.UNRESOLVED_SINGULARITY.value))
        return faults(checks) if checks else {}

    @property
    def is_any_starting(self) -> Expr:
        """Whether a steep clock has just started. It is valid after the restart."""
        flags = (_get_starting_flag(clock) > 0 for clock in self.clocks)
        return reduce(Expr.__or__, flags, FALSE)

    def select_step_shift(self, seeds: Stores, previous_shift: Expr) -> Expr:
        """The shift of the next steep origin, in case a term diverges on the way there.

        `previous_shift` stays if there is none, or if a clock has started much more recently.
        """
        next_origin = lift(NO_ORIGIN)
        shift = previous_shift
        youngest_age = INFINITY
        origin_shifts = tangents((clock.origin for clock in self.clocks), seeds)
        for clock, origin_shift in zip(self.clocks, origin_shifts, strict=True):
            is_next = clock.is_steep & (clock.origin > TIME) & (clock.origin < next_origin)
            next_origin = select(is_next, clock.origin, next_origin)
            shift = select(is_next, origin_shift, shift)
            age = select(clock.is_steep & clock.has_started, TIME - clock.origin, INFINITY)
            youngest_age = smaller(age, youngest_age)
        return select(youngest_age > 1e-2 * (next_origin - TIME), shift, previous_shift)

    def _rewrite_term(self, term: Expr) -> Expr:
        for node in post_order([term]):
            self.unclocked_terms += [(term, part) for part in self.unclocked_powers.get(node, ())]
        rewritten = self._read_clocks(term)
        self.terms += [(clock, rewritten) for clock in self._find_clocks(term)]
        return rewritten

    def _find_clocks(self, root: Expr) -> list[Clock]:
        nodes = post_order([root])
        clocks = {clock.row: clock for node in nodes for clock in self.clock_of_node.get(node, ())}
        return list(clocks.values())

    def _read_clocks(self, part: Expr) -> Expr:
        """Rewrite the smallest parts that hold the singular points, so that the rest stays on."""
        clocks = self._find_clocks(part)
        if not clocks:
            return part
        if part.op == "select":
            return select(part.args[0], *map_terms(part.args[1:], self._read_clocks))
        if part.op in ("mul", "div"):
            formulas = {clock.formula for clock in clocks}
            left, right = part.args
            if formulas.isdisjoint(list_arithmetic_nodes(right)):
                return apply(part.op, map_terms([left], self._read_clocks)[0], right)
            if part.op == "mul" and formulas.isdisjoint(list_arithmetic_nodes(left)):
                return apply("mul", left, map_terms([right], self._read_clocks)[0])
        rewritten = substitute_in_arithmetic(
            part,
            {
                clock.formula: select(clock.has_started, clock.row, clock.formula)
                for clock in clocks
            },
        )
        for clock in clocks:
            rewritten = select(clock.is_waiting, self._hold_at_origin(part, clock), rewritten)
        return rewritten

    def _hold_at_origin(self, part: Expr, clock: Clock) -> Expr:
        """The value of `part` until `clock` starts: its limit, or zero if it diverges."""
        constants = dict.fromkeys((TIME, *self.switches.states), ONE)  # so that no mode is added
        start, probe = (
            substitute_in_arithmetic(part, constants | {clock.formula: clock.speed * age})
            for age in (START_AGE, PROBE_AGE)
        )
        held = substitute_in_arithmetic(part, {clock.formula: clock.speed * START_AGE})
        return select(size(start) <= 1.5 * size(probe), held, 0)


def _get_started_flag(clock: Clock) -> Expr:
    return companion("started flag", clock.row)


def _get_starting_flag(clock: Clock) -> Expr:
    return companion("starting flag", clock.row)


def _has_branch_point(node: Expr) -> bool:
    """Whether a node has a branch point where its first argument is zero."""
    if node.op == "pow":
        return node.args[1].op != "number" or not node.args[1].value.is_integer()
    return node.op == "sqrt" or node.op in LOGARITHMS


def _find_vanishing_factors(root: Expr, moving: Container[Expr]) -> list[Expr]:
    """TIME and the `moving` sums whose zeros are zeros or poles of `root`."""
    factors: dict[Expr, None] = {}
    visited: set[Expr] = set()
    pending = [root]
    while pending:
        node = pending.pop()
        if node not in moving or node in visited:
            continue
        visited.add(node)
        if node is TIME or node.op in ("add", "sub"):
            factors[node] = None
        elif node.op in ("mul", "div", "neg", "abs", "min", "max", "sqrt"):
            pending += node.args
        elif node.op in ("pow", "select"):
            pending += node.args[:1] if node.op == "pow" else node.args[1:]
    return list(factors)


def _split_affine(node: Expr, forms: list[AffineForm | None]) -> AffineForm | None:
    """A `fold` visitor. Conditions and `floor` count as constant, as they are between switches."""
    if node is TIME:
        return ONE, ZERO
    if node.op in STEPPED or all(form and form[0] is ZERO for form in forms):
        return ZERO, node
    match node.op, forms:
        case "add", [(slope, intercept), (other_slope, other_intercept)]:
            return slope + other_slope, intercept + other_intercept
        case "sub", [(slope, intercept), (other_slope, other_intercept)]:
            return slope - other_slope, intercept - other_intercept
        case "neg", [(slope, intercept)]:
            return -slope, -intercept
        case "mul", [(slope, intercept), (other_slope, factor)] if other_slope is ZERO:
            return slope * factor, intercept * factor
        case "mul", [(other_slope, factor), (slope, intercept)] if other_slope is ZERO:
            return factor * slope, factor * intercept
        case "div", [(slope, intercept), (other_slope, divisor)] if other_slope is ZERO:
            return slope / divisor, intercept / divisor
        case "select", [_, (slope, intercept), (other_slope, other_intercept)]:
            test = node.args[0]
            return select(test, slope, other_slope), select(test, intercept, other_intercept)
    return None
