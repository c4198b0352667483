"""Expressions as MathML."""

import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement

from rxdsl import limits
from rxdsl.diagnostics import Span, mistake
from rxdsl.formats.mathml import RELATIONS, SAME
from rxdsl.model.expr import TIME, Expr, fold, rebuild
from rxdsl.model.functions import FORMULAS

NAMESPACE = "http://www.w3.org/1998/Math/MathML"
TAGS = {
    **{own: tag for tag, own in (*SAME.items(), *RELATIONS.items())},
    **{"add": "plus", "sub": "minus", "neg": "minus", "mul": "times", "div": "divide"},
    **{"pow": "power", "sqrt": "root", "log10": "log", "log2": "log"},
    **{op: op for op in ("min", "max", "and", "or", "not")},
}
CHAINED = ("add", "mul", "and", "or")  # MathML takes any number of operands for these


def markup(expr: Expr, ids: Mapping[Expr, str], span: Span | None) -> Element:
    def spelled(current: Expr, args: list[Expr]) -> Expr:
        known = current.op in TAGS or current.op not in FORMULAS
        return rebuild(current, args) if known else FORMULAS[current.op](*args)

    (expr,) = fold([expr], spelled)
    if fold([expr], lambda _, sizes: 1 + sum(sizes))[0] > limits.FUNCTION_EXPANSION:
        message = f"as MathML, this formula would have over {limits.FUNCTION_EXPANSION:,} terms"
        raise mistake("limit", message, span, "name its parts in `define`")
    root = Element("math", xmlns=NAMESPACE)
    pending = [(root, expr)]
    while pending:
        pending += reversed(_written(*pending.pop(), ids))
    return root


def _written(parent: Element, expr: Expr, ids: Mapping[Expr, str]) -> list[tuple[Element, Expr]]:
    """Add one node, and return its operands with the elements that they go into."""
    if expr is TIME:
        url = "http://www.sbml.org/sbml/symbols/time"
        SubElement(parent, "csymbol", encoding="text", definitionURL=url).text = "t"
    elif expr.op == "symbol":
        SubElement(parent, "ci").text = ids[expr]
    elif expr.op == "truth":
        SubElement(parent, str(expr.value).lower())
    elif expr.op == "number":
        _number(parent, expr.value)
    elif expr.op == "select":
        choice, operands = SubElement(parent, "piecewise"), []
        while expr.op == "select":
            piece = SubElement(choice, "piece")
            operands += [(piece, expr.args[1]), (piece, expr.args[0])]
            expr = expr.args[2]
        return [*operands, (SubElement(choice, "otherwise"), expr)]
    else:
        call, args = SubElement(parent, "apply"), list(expr.args)[::-1]
        SubElement(call, TAGS[expr.op])
        if expr.op in ("log10", "log2"):
            _number(SubElement(call, "logbase"), int(expr.op[3:]))
        while expr.op in CHAINED and args[-1].op == expr.op:
            args += args.pop().args[::-1]
        return [(call, arg) for arg in reversed(args)]
    return []


def _number(parent: Element, value: float) -> None:
    if math.isnan(value):
        SubElement(parent, "notanumber")
    elif value == -math.inf:
        call = SubElement(parent, "apply")
        call.extend([Element("minus"), Element("infinity")])
    elif value == math.inf:
        SubElement(parent, "infinity")
    else:
        SubElement(parent, "cn").text = repr(value)
