"""Parses formulas with the precedence and functions of muParser, which `run_network` uses."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, Protocol

from rxdsl import limits
from rxdsl.diagnostics import Span, StudyError, mistake
from rxdsl.model.expr import Expr, apply, as_number, number, select, total
from rxdsl.model.functions import PRIMITIVES, floor
from rxdsl.model.scope import operate

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<operator>\*\*|&&|\|\||[<>=!~]=|[-+*/^%<>!~?:,()])
    | tfun\s*\((?P<table>(?:'[^']*'|"[^"]*"|\(\s*\)|[^'"()])++)\)
    | (?P<name>{NAME})
    )""",
    re.VERBOSE,
)
OPENING = re.compile(r"\s*\((?P<empty>\s*\))?")

CONDITIONAL, OR, AND, COMPARISON, SUM, PRODUCT, SIGN, POWER = range(8)


class Operator(NamedTuple):
    precedence: int
    operand_count: int
    build: Callable[..., Expr]


def _apply_operation(op: str, *operands: Expr) -> Expr:
    return operate(op, list(operands))


def _make_operator(op: str, precedence: int, operand_count: int = 2) -> Operator:
    return Operator(precedence, operand_count, partial(_apply_operation, op))


def _compute_remainder(dividend: Expr, divisor: Expr) -> Expr:
    quotient = apply("trunc", _apply_operation("div", dividend, divisor))
    return as_number(dividend) - as_number(divisor) * quotient


def _compute_atan2(y: Expr, x: Expr) -> Expr:
    half_turn = select(y < 0, -math.pi, math.pi)
    on_axis = apply("sign", y) * (math.pi / 2)
    angle = apply("atan", y / x)
    return select(x > 0, angle, select(x < 0, angle + half_turn, on_axis))


INFIX = {
    **dict.fromkeys(("||", "or"), _make_operator("or", OR)),
    **dict.fromkeys(("&&", "and"), _make_operator("and", AND)),
    **dict.fromkeys(("!=", "~="), _make_operator("ne", COMPARISON)),
    "==": _make_operator("eq", COMPARISON),
    "<": _make_operator("lt", COMPARISON),
    "<=": _make_operator("le", COMPARISON),
    ">": _make_operator("gt", COMPARISON),
    ">=": _make_operator("ge", COMPARISON),
    "+": _make_operator("add", SUM),
    "-": _make_operator("sub", SUM),
    "*": _make_operator("mul", PRODUCT),
    "/": _make_operator("div", PRODUCT),
    "%": Operator(PRODUCT, 2, _compute_remainder),
    **dict.fromkeys(("^", "**"), _make_operator("pow", POWER)),
}
PREFIX = {
    "+": Operator(SIGN, 1, as_number),
    "-": _make_operator("neg", SIGN, 1),
    **dict.fromkeys(("!", "~"), _make_operator("not", SIGN, 1)),
}
TERNARY = _make_operator("select", CONDITIONAL, 3)
# By name and argument count. A count of None is one argument or more.
FUNCTIONS: dict[tuple[str, int | None], Callable[..., Expr]] = {
    **{(name, 1): partial(_apply_operation, name) for name in (*PRIMITIVES, "tan", "sign")},
    ("log", 1): partial(_apply_operation, "ln"),
    ("rint", 1): lambda x: floor(x + 0.5),
    ("pow", 2): partial(_apply_operation, "pow"),
    ("atan2", 2): _compute_atan2,
    ("if", 3): TERNARY.build,
    ("min", None): lambda *args: reduce(partial(_apply_operation, "min"), args),
    ("max", None): lambda *args: reduce(partial(_apply_operation, "max"), args),
    ("sum", None): lambda *args: total(args),
    ("avg", None): lambda *args: total(args) / len(args),
}


class Context(Protocol):
    """What a formula means by the parts that depend on the rest of its file."""

    def resolve_name(self, name: str, span: Span, *, called: bool) -> Expr:
        """`called` is true for `name()`."""

    def make_table_function(self, arguments: str, span: Span) -> Expr:
        """`arguments` is the text between the parentheses of `tfun(…)`."""

    def make_mratio(self, arguments: Sequence[Expr], span: Span) -> Expr: ...


@dataclass(slots=True)
class _Group:
    """An open parenthesis, call or `?`."""

    opening: str  # "(", "?" or the name of a function
    first_operand: int  # index into the operand stack
    first_operator: int
    depth: int


def parse_formula(text: str, context: Context, span: Span) -> Expr:
    return _Parser(text.strip(), context, span).parse()


class _Parser:
    """The shunting-yard algorithm, since BioNetGen chains `if` deeper than Python can recurse."""

    def __init__(self, text: str, context: Context, span: Span) -> None:
        self.text = text
        self.context = context
        self.span = span
        self.position = 0
        self.operands: list[Expr] = []
        self.operators: list[Operator] = []
        self.groups = [_Group("", 0, 0, 0)]

    def parse(self) -> Expr:
        expects_operand = True
        while self.position < len(self.text):
            token = TOKEN.match(self.text, self.position)
            if token is None:
                raise self._make_syntax_error()
            self.position = token.end()
            if expects_operand:
                expects_operand = not self._read_operand(token)
            else:
                self._read_operator(token[0].strip())
                expects_operand = token["operator"] != ")"
        if expects_operand or len(self.groups) > 1:
            raise self._make_syntax_error()
        self._reduce(CONDITIONAL)
        return as_number(self.operands[0])

    def _read_operand(self, token: re.Match[str]) -> bool:
        """Return whether the token completes an operand."""
        if token["number"]:
            self.operands.append(number(float(token["number"])))
        elif token["table"]:
            self.operands.append(self.context.make_table_function(token["table"], self.span))
        elif name := token["name"]:
            call = OPENING.match(self.text, self.position)
            self.position = call.end() if call else self.position
            if call and not call["empty"]:
                self._open_group(name)
                return False
            self.operands.append(self.context.resolve_name(name, self.span, called=bool(call)))
        elif token["operator"] == "(":
            self._open_group("(")
        elif token["operator"] in PREFIX:
            self.operators.append(PREFIX[token["operator"]])
        else:
            raise self._make_syntax_error()
        return not token["operator"]

    def _read_operator(self, text: str) -> None:
        opening = self.groups[-1].opening
        if operator := INFIX.get(text):
            is_right_associative = operator.precedence == POWER
            self._reduce(operator.precedence + is_right_associative)
            self.operators.append(operator)
        elif text == "?":
            self._reduce(OR)
            self._open_group("?")
        elif text == ":" and opening == "?":
            self._reduce(CONDITIONAL)
            self.groups.pop()
            self.operators.append(TERNARY)
        elif text == "," and opening.isidentifier():
            self._reduce(CONDITIONAL)
        elif text == ")" and opening not in ("", "?"):
            self._reduce(CONDITIONAL)
            first_operand = self.groups.pop().first_operand
            if opening != "(":
                self.operands[first_operand:] = [
                    self._lower_call(opening, self.operands[first_operand:])
                ]
        else:
            raise self._make_syntax_error()

    def _open_group(self, opening: str) -> None:
        parent = self.groups[-1]
        # A chain of else-branches is flat in every format that it is converted to.
        is_else_if = (
            opening == parent.opening == "if"
            and len(self.operands) == parent.first_operand + 2
            and len(self.operators) == parent.first_operator
        )
        depth = parent.depth + (not is_else_if)
        if depth > limits.NESTING:
            raise mistake("limit", f"this formula is nested over {limits.NESTING} deep", self.span)
        self.groups.append(_Group(opening, len(self.operands), len(self.operators), depth))

    def _reduce(self, min_precedence: int) -> None:
        """Apply the innermost group's pending operators that bind at least this tightly."""
        while (
            len(self.operators) > self.groups[-1].first_operator
            and self.operators[-1].precedence >= min_precedence
        ):
            _, operand_count, build = self.operators.pop()
            self.operands[-operand_count:] = [build(*self.operands[-operand_count:])]

    def _lower_call(self, name: str, operands: Sequence[Expr]) -> Expr:
        arguments = [as_number(operand) for operand in operands]
        if name == "mratio" and len(arguments) == 3:
            return self.context.make_mratio(arguments, self.span)
        if function := FUNCTIONS.get((name, len(arguments))) or FUNCTIONS.get((name, None)):
            return function(*arguments)
        message = f"there is no function `{name}` of {len(arguments)} arguments"
        raise mistake("unknown-name", message, self.span)

    def _make_syntax_error(self) -> StudyError:
        return mistake("syntax", f"`{self.text[:80]}` is not a formula", self.span)
