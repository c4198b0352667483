"""libSBML's trees of mathematics as expressions. PEtab formulas come this way too."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from itertools import accumulate, pairwise
from typing import Any

import libsbml

from rxdsl import limits
from rxdsl.diagnostics import Span, mistake
from rxdsl.model.expr import (
    FALSE,
    NAN,
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    as_number,
    number,
)
from rxdsl.model.scope import operate

AVOGADRO = 6.02214179e23  # SBML fixes this value
Arguments = Sequence[Expr]
LONGEST_FORMULA = 20_000  # operators; libSBML recurses once for each term of a sum


def _of(function: str, x: Expr) -> Expr:
    return operate(function, [x])


def _over(a: Expr, b: Expr) -> Expr:
    return operate("div", [a, b])


def _joined(op: str, empty: Expr) -> Callable[[Arguments], Expr]:
    return lambda args: reduce(lambda a, b: operate(op, [a, b]), args) if args else empty


def _chained(op: str) -> Callable[[Arguments], Expr]:
    return lambda args: _joined("and", TRUE)([operate(op, list(pair)) for pair in pairwise(args)])


def _logical(op: str, empty: Expr) -> Callable[[Arguments], Expr]:
    return lambda args: _joined(op, empty)(
        [_of("not", _of("not", *args))] if len(args) == 1 else args
    )


def _xor(args: Arguments) -> Expr:
    def either(a: Expr, b: Expr) -> Expr:
        return operate("and", [operate("or", [a, b]), _of("not", operate("and", [a, b]))])

    return reduce(either, args) if len(args) > 1 else _logical("or", FALSE)(args)


def _piecewise(args: Arguments) -> Expr:
    result = args[-1] if len(args) % 2 else NAN
    for value, test in reversed(list(zip(args[::2], args[1::2], strict=False))):
        result = operate("select", [test, value, result])
    return as_number(result)


def _log(base: Expr, x: Expr) -> Expr:
    named = {number(10): "log10", number(2): "log2"}
    return _of(named[base], x) if base in named else _over(_of("ln", x), _of("ln", base))


def _root(degree: Expr, x: Expr) -> Expr:
    return _of("sqrt", x) if degree is number(2) else operate("pow", [x, _over(ONE, degree)])


def _remainder(a: Expr, b: Expr) -> Expr:
    return operate("sub", [a, operate("mul", [b, _of("trunc", _over(a, b))])])


SAME = {  # MathML's name for each of our functions of one number
    **{name: name for name in ("abs", "exp", "ln", "floor", "factorial")},
    **{name + h: name + h for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"arc{name}{h}": f"a{name}{h}" for name in ("sin", "cos", "tan") for h in ("", "h")},
    "ceiling": "ceil",
}
RECIPROCALS = {
    "sec": "cos",
    "csc": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}
RELATIONS = {"eq": "eq", "neq": "ne", "lt": "lt", "leq": "le", "gt": "gt", "geq": "ge"}
CONSTANTS = {
    "CONSTANT_E": number(math.e),
    "CONSTANT_PI": number(math.pi),
    "CONSTANT_TRUE": TRUE,
    "CONSTANT_FALSE": FALSE,
    "NAME_AVOGADRO": number(AVOGADRO),
    "NAME_TIME": TIME,
}
# By the name of libSBML's type: the numbers of arguments allowed, or None for any, and the meaning.
OPERATORS: dict[str, tuple[tuple[int, ...] | None, Callable[[Arguments], Expr]]] = {
    "PLUS": (None, _joined("add", ZERO)),
    "TIMES": (None, _joined("mul", ONE)),
    "MINUS": ((1, 2), lambda a: operate("sub" if len(a) > 1 else "neg", list(a))),
    "DIVIDE": ((2,), lambda a: _over(*a)),
    "POWER": ((2,), lambda a: operate("pow", list(a))),
    "FUNCTION_POWER": ((2,), lambda a: operate("pow", list(a))),
    "FUNCTION_ROOT": ((1, 2), lambda a: _root(*[number(2), *a][-2:])),
    "FUNCTION_LOG": ((1, 2), lambda a: _log(*[number(10), *a][-2:])),
    "FUNCTION_PIECEWISE": (None, _piecewise),
    "FUNCTION_QUOTIENT": ((2,), lambda a: _of("trunc", _over(*a))),
    "FUNCTION_REM": ((2,), lambda a: _remainder(*a)),
    "FUNCTION_MAX": (None, _joined("max", NAN)),
    "FUNCTION_MIN": (None, _joined("min", NAN)),
    "LOGICAL_AND": (None, _logical("and", TRUE)),
    "LOGICAL_OR": (None, _logical("or", FALSE)),
    "LOGICAL_XOR": (None, _xor),
    "LOGICAL_NOT": ((1,), lambda a: _of("not", *a)),
    "LOGICAL_IMPLIES": ((2,), lambda a: operate("or", [_of("not", a[0]), a[1]])),
    **{f"RELATIONAL_{name.upper()}": (None, _chained(op)) for name, op in RELATIONS.items()},
}


def _unary(meaning: Callable[[str, Expr], Expr], function: str) -> tuple[tuple[int], Any]:
    return (1,), lambda args: meaning(function, args[0])


for _name, _own in SAME.items():
    OPERATORS[f"FUNCTION_{_name.upper()}"] = _unary(_of, _own)
for _name, _own in RECIPROCALS.items():
    OPERATORS[f"FUNCTION_{_name.upper()}"] = _unary(lambda f, x: _over(ONE, _of(f, x)), _own)
    OPERATORS[f"FUNCTION_ARC{_name.upper()}"] = _unary(
        lambda f, x: _of(f"a{f}", _over(ONE, x)), _own
    )
_TYPES = {getattr(libsbml, f"AST_{name}"): name for name in (*OPERATORS, *CONSTANTS)}
_NUMBERS = (libsbml.AST_INTEGER, libsbml.AST_REAL, libsbml.AST_RATIONAL)
_CALLS = {libsbml.AST_FUNCTION_DELAY: " delay", libsbml.AST_FUNCTION_RATE_OF: " rateOf"}
_CALLS |= {kind: " draw" for name, kind in vars(libsbml).items() if name.startswith("AST_DISTRIB_")}


def _scaled(mantissa: float, exponent: int) -> float:
    digits, _, own = repr(mantissa).partition("e")
    return float(f"{digits}e{exponent + int(own or 0)}") if math.isfinite(mantissa) else mantissa


def translate(
    root: Any, name: Callable[[str], Expr], call: Callable[[str, Arguments], Expr], span: Span
) -> Expr:
    """`call` gets the functions that are not MathML's; those of SBML itself start with a space."""
    results: list[Expr] = []
    pending = [(root, -1)]
    while pending:
        current, count = pending.pop()
        if count < 0 and (children := current.getNumChildren()):
            pending.append((current, children))
            pending += [(current.getChild(index), -1) for index in reversed(range(children))]
            continue
        kind, args = current.getType(), [results.pop() for _ in range(count)][::-1]
        if kind == libsbml.AST_NAME:
            results.append(name(current.getName().strip()))
        elif kind in _NUMBERS:
            results.append(number(current.getValue()))
        elif kind == libsbml.AST_REAL_E:  # multiplying by a power of ten would round twice
            results.append(number(_scaled(current.getMantissa(), current.getExponent())))
        elif kind not in _TYPES:
            results.append(call(_CALLS.get(kind) or current.getName() or "lambda", args))
        elif _TYPES[kind] in CONSTANTS:
            results.append(CONSTANTS[_TYPES[kind]])
        else:
            counts, meaning = OPERATORS[_TYPES[kind]]
            if counts and len(args) not in counts:
                what = _TYPES[kind].rpartition("_")[2].lower()
                raise mistake("argument", f"`{what}` cannot take {len(args)} arguments", span)
            results.append(meaning(args))
    return results[0]


@cache
def _infix_settings() -> Any:
    settings = libsbml.L3ParserSettings()
    settings.setParseLog(libsbml.L3P_PARSE_LOG_AS_LN)
    settings.setParseUnits(False)
    settings.setComparisonCaseSensitivity(True)
    return settings


_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?!\w|\s*\()")
_ALSO: Mapping[str, Callable[..., Expr]] = {
    "log2": lambda x: _of("log2", x),
    "sign": lambda x: _of("sign", x),
    "rint": lambda x: _of("floor", x + 0.5),
    "if": lambda test, then, otherwise: operate("select", [test, then, otherwise]),
    "logarithm": lambda x, base=None: _log(base, x) if base else _of("ln", x),
}


def infix(text: str, name: Callable[[str], Expr], span: Span) -> Expr:
    """A formula in the usual notation. `log(x, base)` is natural unless it has a base."""
    if len(re.findall(r"[-+*/^(&|!]", text)) > LONGEST_FORMULA or (
        max(_depths(text), default=0) > limits.NESTING
    ):
        raise mistake("limit", "this formula is too long, or nested too deeply", span)
    # The prefix keeps libSBML from reading a modeller's `pi`, `inf` or `time` as its own.
    plain = re.sub(
        r"\blog\s*\(", "logarithm(", _WORD.sub(r"_\g<0>", " ".join(text.split()).replace("**", "^"))
    )
    root = libsbml.parseL3FormulaWithSettings(plain, _infix_settings()) if plain.isascii() else None
    if root is None:
        raise mistake("syntax", f"`{text[:80]}` is not a formula", span)

    def called(function: str, args: Arguments) -> Expr:
        try:
            return _ALSO[function](*args)
        except KeyError, TypeError:
            message = f"there is no function `{function.strip()}` of {len(args)} arguments"
            raise mistake("unknown-name", message, span) from None

    return as_number(translate(root, lambda word: name(word[1:]), called, span))


def _depths(text: str) -> list[int]:
    return list(accumulate(1 if bracket == "(" else -1 for bracket in re.findall(r"[()]", text)))
