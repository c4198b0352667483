"""Expressions as text, with only the brackets that keep their order of evaluation."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rxdsl.model.expr import Expr, fold
from rxdsl.model.functions import CONSTANTS, FUNCTIONALS, argument_names

CONDITIONAL, OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(10)
INFIX = {
    "or": (" or ", OR),
    "and": (" and ", AND),
    "lt": (" < ", COMPARISON),
    "le": (" <= ", COMPARISON),
    "gt": (" > ", COMPARISON),
    "ge": (" >= ", COMPARISON),
    "eq": (" == ", COMPARISON),
    "ne": (" != ", COMPARISON),
    "add": (" + ", SUM),
    "sub": (" - ", SUM),
    "mul": (" * ", PRODUCT),
    "div": (" / ", PRODUCT),
    "pow": ("^", POWER),
}
LONGEST = 100_000  # characters; nested functions can double a formula's text at each level


class Printed(NamedTuple):
    text: str
    binding: int = ATOM

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def number_text(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value)).removesuffix(".0")


def compose(
    op: str,
    args: list[Printed],
    call: Callable[[str, list[str]], str],
    infix: Mapping[str, tuple[str, int]] = INFIX,
) -> Printed:
    """One operation, in the notation that .rxn and Python share."""
    if op in infix:
        sign, binding = infix[op]
        left = ATOM if binding == POWER else SUM if binding == COMPARISON else binding
        right = SIGN if binding == POWER else binding + 1
        return Printed(args[0].at_least(left) + sign + args[1].at_least(right), binding)
    if op == "neg":
        return Printed("-" + args[0].at_least(POWER), SIGN)
    if op == "not":
        return Printed("not " + args[0].at_least(NOT), NOT)
    if op == "select":
        test, then, otherwise = args
        text = f"{then.at_least(OR)} if {test.at_least(OR)} else {otherwise.text}"
        return Printed(text, CONDITIONAL)
    return Printed(call(op, [arg.text for arg in args]))


def formula(expr: Expr) -> str:
    """As a modeller would write it."""
    return fold([expr], _visit)[0].text


def _visit(current: Expr, args: list[Printed]) -> Printed:
    if current.op == "number" and not math.isfinite(current.value):
        text = "undefined()" if math.isnan(current.value) else "infinity()"
        return Printed(f"-{text}", SIGN) if current.value < 0 else Printed(text)
    if current.op == "number":
        named = (name for name, value in CONSTANTS.items() if value == current.value)
        return Printed(next(named, number_text(current.value)), SIGN if current.value < 0 else ATOM)
    if not args:
        return Printed(str(current.value).lower() if current.op == "truth" else current.value)
    printed = compose(current.op, args, _call)
    return printed if len(printed.text) < LONGEST else Printed("…")


def _call(function: str, args: list[str]) -> str:
    if function in FUNCTIONALS:
        window = [f"{key} = {at}" for key, at in zip(("from", "to"), args[1:], strict=True)]
        args = [args[0], *(part for part in window if not part.endswith("infinity()"))]
    shown = args[:-1] if argument_names(function)[-1] == "t" else args
    return f"{function}({', '.join(shown)})"
