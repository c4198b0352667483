"""Finds the moment at which a condition changes.

Every comparison that moves with time or state is replaced by a row, its mode, so that a step sees
smooth formulas. When a step ends with a mode out of date, the lane goes back to the first moment
at which it was.
"""

from collections.abc import Callable, Container, Iterable
from functools import reduce

from rxdsl.codegen.program import Block, Hoister, Kernel
from rxdsl.engines.flow import largest, size
from rxdsl.engines.rows import (
    ALERT,
    END,
    LAST_SWITCH,
    LAST_TIME,
    NOW,
    Fault,
    Method,
    Stores,
    before,
    companion,
    faults,
    only_if,
)
from rxdsl.model.expr import (
    COMPARISONS,
    CONDITIONS,
    FALSE,
    INFINITY,
    TIME,
    ZERO,
    Expr,
    apply,
    as_number,
    depending_on,
    earliest,
    fold,
    larger,
    post_order,
    rebuild,
    select,
    smaller,
    substitute,
    symbol,
    symbols,
    total,
)
from rxdsl.model.functions import PRIMITIVES
from rxdsl.symbolic.bounds import enclosures
from rxdsl.symbolic.derivatives import STEPPED

CLEAR, STRIDE, LIMIT = symbol("clear until"), symbol("search stride"), symbol("search limit")
FOUND = symbol("switch found")
ANY_DEFERRED = symbol("a mode is deferred")  # in the present round of events
FLURRY = symbol("switches in a row")
MOST_FLURRY = 100
MOST_LOOKS = 20_000  # within one step, at a condition that its bounds never decide
RAMP = 1e-9  # the width of a softened switch, relative to what it compares
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def just_after(time: Expr) -> Expr:
    return time + (size(time) * (1.001 * 2.0**-53) + 1e-300)


def get_deferral_flag(mode: Expr) -> Expr:
    return companion("deferral", mode)


class Switches:
    def __init__(self, states: Iterable[Expr], *, defers_modes: bool = False) -> None:
        """With `defers_modes`, a mode keeps its value while its deferral flag is set."""
        self.states = set(states)
        self.has_deferred_modes = ANY_DEFERRED > 0 if defers_modes else FALSE
        self.modes: dict[Expr, Expr] = {}  # row -> its formula, with inner switches locked
        self.unlocked: dict[Expr, Expr] = {}  # row -> its formula
        self._locked: dict[Expr, Expr] = {}

    def lock(self, roots: Iterable[Expr]) -> list[Expr]:
        roots = list(roots)
        with_state, timed = depending_on(roots, self.states), depending_on(roots, {TIME})

        def visit(current: Expr, args: list[Expr]) -> Expr:
            if current in timed and current not in with_state and current.op in KINKS:
                test = KINKS[current.op](*current.args)
                otherwise = -args[0] if current.op == "abs" else args[1]
                return select(self.lock([test])[0], args[0], otherwise)
            rebuilt = rebuild(current, args)
            jumps = rebuilt.op in COMPARISONS or rebuilt.op in STEPPED
            if not (jumps and (current in timed or current in with_state) and self._moves(rebuilt)):
                return rebuilt
            mode = symbol(f"mode {len(self.modes)}")
            self.modes[mode], self.unlocked[mode] = rebuilt, current
            return mode if rebuilt.op in STEPPED else mode > 0

        return fold(roots, visit, self._locked)

    def reuse(self, roots: Iterable[Expr]) -> list[Expr]:
        """Apply the modes that there are, and add none, so that an observer stops no step."""
        return substitute(roots, self._locked)

    def unlock_modes(self, roots: Iterable[Expr]) -> list[Expr]:
        """Put back the comparisons and steps that modes stand for."""
        formulas = {
            mode if formula.op in STEPPED else mode > 0: formula
            for mode, formula in self.unlocked.items()
        }
        return substitute(roots, formulas)

    def find_fixed_symbols(self) -> set[Expr]:
        """The modes and the constants that they read, which a limit must not offset."""
        return {*self.modes, *symbols(*self.modes.values())} - {TIME, *self.states}

    def refreshed(self) -> Stores:
        fresh = {mode: as_number(formula) for mode, formula in self.unlocked.items()}
        if self.has_deferred_modes is FALSE:
            return fresh
        deferred = {mode: get_deferral_flag(mode) > 0 for mode in fresh}
        stores = {mode: select(deferred[mode], mode, new) for mode, new in fresh.items()}
        return stores | {ANY_DEFERRED: as_number(reduce(Expr.__or__, deferred.values(), FALSE))}

    def turns_true(self, comparison: Expr) -> Expr:
        """Whether `comparison` holds although its mode does not, under the inner modes as they are.

        That is a continuous crossing, since every jump of the operands is an inner mode.
        """
        (locked,) = self.lock([comparison])
        formula = self.modes.get(locked.args[0]) if locked.args else None
        return FALSE if formula is None else formula & ~locked

    def chatter(self) -> Stores:
        """Count switches that follow one another with next to no time between."""
        flurry = select(1e-11 * size(NOW) + 1e-30 >= NOW - LAST_SWITCH, FLURRY + 1, 0)
        return {LAST_SWITCH: NOW, FLURRY: flurry} | faults([(flurry > MOST_FLURRY, Fault.CHATTER)])

    def watch(
        self, method: Method, hoist: Hoister, stop: Callable[[Expr], Stores]
    ) -> tuple[Stores, Expr, Kernel | None]:
        """What to note after each step, when to ask for the driver, and the search if any."""
        alarms = {mode: alarm for mode in self.modes if (alarm := self._alarm(mode))}
        (alarm,) = hoist([earliest(alarms.values())])
        reached = smaller(NOW, END)
        ringing = substitute([alarm <= TIME], method.state_at(reached))[0]
        others = hoist(self.is_stale(mode) for mode in self.modes if mode not in alarms)
        if not others:
            return only_if(ringing, stop(alarm)), ringing, None

        stale = reduce(Expr.__or__, others, alarm <= TIME)
        # A condition that is linear in the state cannot come and go between two looks at it.
        moving = depending_on(others, self.states)
        curved = {
            part for part in moving if part.op in PRIMITIVES or part.op in ("pow", "min", "max")
        }
        doubted = depending_on(others, {TIME, *curved})
        watched = [guard for guard in others if guard in doubted]
        ranging = [
            leaf
            for leaf in symbols(*(part for part in post_order(others) if part in curved))
            if leaf in self.states and len(method.probes) > 1
        ]

        def surely(time: Expr) -> Expr:
            return substitute([stale], method.state_at(time))[0]

        def maybe(start: Expr, end: Expr) -> Expr:
            first, last = method.state_at(start), method.state_at(end)
            later = {leaf: companion("later value", leaf) for leaf in (TIME, *ranging)}
            ranges = enclosures(watched, {leaf: (leaf, other) for leaf, other in later.items()})
            possible = reduce(Expr.__or__, (high for _, high in ranges), FALSE)
            return substitute([possible], first | {later[leaf]: last[leaf] for leaf in later})[0]

        length = reached - LAST_TIME
        probes = [reached if at == 1 else LAST_TIME + at * length for at in method.probes]
        alert = reduce(Expr.__or__, map(surely, probes), maybe(LAST_TIME, reached))
        begin = {ALERT: select(alert, 1, 0), CLEAR: LAST_TIME, LIMIT: reached, FOUND: ZERO}
        begin[STRIDE] = length * method.probes[0]

        trial = smaller(larger(CLEAR + STRIDE, just_after(CLEAR)), LIMIT)
        sure, width = surely(trial), trial - CLEAR
        narrow = (trial <= just_after(CLEAR)) | (width <= 2.0**-70 * length)
        halve = (sure | maybe(CLEAR, trial) & (ALERT < MOST_LOOKS)) & ~narrow
        longest = select(FOUND > 0, (LIMIT - trial) / 2, length * method.probes[0])
        over = ~halve & (sure | ~(trial < LIMIT))
        search = {
            STRIDE: select(halve, width / 2, smaller(2 * width, longest)),
            CLEAR: select(halve, CLEAR, trial),
            LIMIT: select(sure, trial, LIMIT),
            FOUND: select(sure, 1, FOUND),
            **only_if(over & sure, stop(trial)),
            ALERT: select(over, 0, ALERT + 1),
        }
        return begin, alert, Kernel((Block(only_if(ALERT > 0, search)),), until=over | ~(ALERT > 0))

    def next_alarm(self) -> Expr:
        """The next fixed time at which a mode changes."""
        return earliest(alarm for mode in self.modes if (alarm := self._alarm(mode)))

    def at_jumps(self) -> tuple[Expr, Expr] | None:
        """The next fixed time at which a mode changes, and whether one on the state is out of date.

        None if some mode follows the time in another way.
        """
        others = [self.is_stale(mode) for mode in self.modes if not self._alarm(mode)]
        if TIME in symbols(*others):
            return None
        return self.next_alarm(), reduce(Expr.__or__, others, FALSE)

    def _moves(self, expr: Expr) -> bool:
        return any(leaf is TIME or leaf in self.states for leaf in symbols(expr))

    def is_stale(self, mode: Expr) -> Expr:
        formula = self.modes[mode]
        if formula.op in STEPPED:
            return (formula < mode) | (formula > mode)
        return (formula & ~(mode > 0)) | (~formula & (mode > 0))

    def _alarm(self, mode: Expr) -> Expr | None:
        """For `t` against a fixed time: when the mode changes, or infinity if it has."""
        formula = self.modes[mode]
        if formula.op not in MIRRORED or TIME not in formula.args:
            return None
        op, (_, time) = formula.op, formula.args
        if time is TIME:
            op, time = MIRRORED[op], formula.args[0]
        if self._moves(time):
            return None
        passed = mode > 0 if op in ("gt", "ge") else ~(mode > 0)
        return select(passed, INFINITY, time if op in ("ge", "lt") else just_after(time))


KINKS: dict[str, Callable[..., Expr]] = {
    "abs": lambda a: a >= 0,
    "min": lambda a, b: a <= b,
    "max": lambda a, b: a >= b,
}


def softened(roots: Iterable[Expr], states: Container[Expr]) -> list[Expr]:
    """Turn each switch on the state into a steep ramp, along which a solution can slide."""
    roots = list(roots)
    moving, weights = depending_on(roots, states), dict[Expr, Expr]()

    def weight(test: Expr, args: list[Expr]) -> Expr:
        if test.op in MIRRORED and test in moving:
            low, high = args if test.op in ("lt", "le") else args[::-1]
            # As at the start of the step, so that the edges of the ramp stay fixed within it.
            scales = [before(largest(leaf)) for leaf in post_order([test]) if leaf in states]
            width = RAMP * (size(low) + size(high) + total(scales)) + 1e-100
            share = (high - low) / width + (1 if test.op in ("le", "ge") else 0)
            return select(share > 0, select(share < 1, share, 1), 0)
        parts = [weights.get(arg) for arg in test.args]
        match test.op, parts:
            case "and", [Expr() as a, Expr() as b]:
                return a * b
            case "or", [Expr() as a, Expr() as b]:
                return a + b - a * b
            case "not", [Expr() as a]:
                return 1 - a
        return as_number(rebuild(test, args))

    def visit(current: Expr, args: list[Expr]) -> Expr:
        if current.op in CONDITIONS:
            weights[current] = weight(current, args)
        if current.op != "select" or current.args[0] not in moving:
            return rebuild(current, args)
        share, (_, then, otherwise) = weights[current.args[0]], args
        mixed = otherwise + share * (then - otherwise)
        return select(share >= 1, then, apply("select", share > 0, mixed, otherwise))

    return fold(roots, visit)
