"""The built-in functions. One entry here gives a function to every engine and back end."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from rxdsl.model.expr import Expr, apply, equal, fold, larger, product, rebuild, select, smaller


@dataclass(frozen=True, slots=True)
class Primitive:
    """A function of one number. SymPy differentiates it, and `trend` bounds it on an interval."""

    numpy: str
    c: str
    trend: Literal["rising", "falling", "valley", "wave"] = "rising"


PRIMITIVES = {
    "exp": Primitive("exp", "exp"),
    "ln": Primitive("log", "log"),
    "log10": Primitive("log10", "log10"),
    "log2": Primitive("log2", "log2"),
    "sqrt": Primitive("sqrt", "sqrt"),
    "abs": Primitive("abs", "fabs", "valley"),
    "floor": Primitive("floor", "floor"),
    "ceil": Primitive("ceil", "ceil"),
    "sin": Primitive("sin", "sin", "wave"),
    "cos": Primitive("cos", "cos", "wave"),
    "asin": Primitive("arcsin", "asin"),
    "acos": Primitive("arccos", "acos", "falling"),
    "atan": Primitive("arctan", "atan"),
    "sinh": Primitive("sinh", "sinh"),
    "cosh": Primitive("cosh", "cosh", "valley"),
    "tanh": Primitive("tanh", "tanh"),
    "asinh": Primitive("arcsinh", "asinh"),
    "acosh": Primitive("arccosh", "acosh"),
    "atanh": Primitive("arctanh", "atanh"),
}
LARGEST_FACTORIAL = 170  # the argument of the last finite one
LOGARITHMS = ("ln", "log10", "log2")
EXTREMES = ("min", "max")  # of two numbers or more


def exp(x: Expr) -> Expr:
    return apply("exp", x)


def ln(x: Expr) -> Expr:
    return apply("ln", x)


def floor(x: Expr) -> Expr:
    return apply("floor", x)


def _hill(x: Expr, K: Expr, n: Expr) -> Expr:
    ratio = apply("min", (apply("max", x, 0) / K) ** n, 1e150)  # capped, or it could be inf / inf
    return ratio / (1 + ratio)


def _spikes(period: Expr, rise: Expr, decay: Expr, start: Expr, count: Expr, t: Expr) -> Expr:
    """Differences of two exponentials, summed over the spikes so far as geometric series."""
    slow, fast = larger(rise, decay), smaller(rise, decay)
    gap = larger(1e-5 * slow - (slow - fast), 0) / 2  # equal times are the limit of this formula
    slow, fast = slow + gap, fast - gap
    earlier = larger(smaller(floor((t - start) / period), count - 1), 0)
    age = apply("max", t - start - earlier * period, 0)

    def train(scale: Expr) -> Expr:
        spikes = (1 - exp(-(earlier + 1) * period / scale)) / (1 - exp(-period / scale))
        return select(scale > 0, exp(-age / scale) * spikes, 0)

    summit = ln(slow / fast) * slow * fast / (slow - fast)
    height = select(fast > 0, exp(-summit / slow) - exp(-summit / fast), 1)
    return select(
        (t >= start) & (count >= 1), apply("max", train(slow) - train(fast), 0) / height, 0
    )


def _factorial(x: Expr) -> Expr:
    """Exact at whole numbers, where a difference that is zero carries the derivative."""
    value = _approximate_factorial(x)
    rounded = floor(value + 0.5) + (value - _approximate_factorial(floor(x)))
    return select(equal(floor(x), x) & (x <= LARGEST_FACTORIAL), rounded, value)


def _approximate_factorial(x: Expr) -> Expr:
    """Stirling's series, twelve steps further up, where it is good to rounding."""
    z = x + 13
    series = 1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - 1 / 1188 / z**2) / z**2) / z**2) / z**2
    steps = product(x + step for step in range(1, 13))
    return exp((z - 0.5) * ln(z) - z + series / z - ln(steps)) * math.sqrt(math.tau)


# Defined by formulas. A last argument called `t` is the time, which the modeller leaves out.
FORMULAS: dict[str, Callable[..., Expr]] = {
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, apply("mul", x, 0))),
    "round": lambda x: select(x < 0, -floor(0.5 - x), floor(x + 0.5)),
    "mod": lambda x, y: x - y * floor(x / y),
    "trunc": lambda x: select(x < 0, apply("ceil", x), floor(x)),
    "factorial": _factorial,
    "hill": _hill,
    "step": lambda start, t: select(t >= start, 1, 0),
    "pulse": lambda start, duration, t: select((t >= start) & (t < start + duration), 1, 0),
    "spikes": _spikes,
}
FUNCTIONALS = ("integral", "peak", "time_of_peak")  # of a path; their arguments end in a window
CONSTANTS = {"pi": math.pi}
NON_FINITE = {"infinity": math.inf, "undefined": math.nan}  # functions without arguments
BUILT_IN = (*PRIMITIVES, *EXTREMES, *FORMULAS, *FUNCTIONALS, "interpolate")


def argument_names(function: str) -> list[str]:
    return list(inspect.signature(FORMULAS[function]).parameters) if function in FORMULAS else ["x"]


def spell_out(current: Expr, args: list[Expr]) -> Expr:
    """A `fold` visitor that replaces each function by its formula."""
    return FORMULAS[current.op](*args) if current.op in FORMULAS else rebuild(current, args)


def spelled_out(roots: Iterable[Expr]) -> list[Expr]:
    return fold(roots, spell_out)
