"""Builds tree nodes while Lark reduces, so that no deep tree is ever walked."""

from collections.abc import Callable
from typing import Any

from lark import Token

from rxdsl.diagnostics import Source, Span
from rxdsl.syntax import tree

CHAINED = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "either": "or",
    "both": "and",
}
COMPARED = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
NAMELESS = ("species", "inputs", "parameters", "priors", "define", "reactions", "derivatives")
NAMED = ("study", "include", "compartment", "event", "enhancer", "experiment")
STEPS = (
    *("when", "assign", "event_option", "site", "pair", "activity", "data", "like", "scan", "set"),
    *("draw", "timed_set", "start_at", "settle", "run", "observe", "option"),
    *("equilibrate", "concentration", "amount"),
)
NAMING_STEPS = ("draw", "observe")


class Builder:
    """Lark's callbacks. Each gets every token of its rule, punctuation included."""

    source: Source

    def __getattr__(self, rule: str) -> Callable[[list[Any]], Any]:
        if rule.startswith("_") or rule.isupper():
            raise AttributeError(rule)
        if rule in CHAINED:
            return lambda children: self._chain(CHAINED[rule], children)

        def build(children: list[Any]) -> Any:
            parts = [self._leaf(child) for child in children if not _is_punctuation(child)]
            span = self._span(children[0]).to(self._span(_last(children)))
            if rule in NAMELESS:
                keyword = self._span(children[0])
                return tree.Section(span, rule, tree.Name(keyword, rule), parts)
            if rule in NAMED:
                return tree.Section(span, rule, _as_name(parts[0]), parts[1:])
            if rule in STEPS:
                return _step(span, rule, parts)
            return RULES[rule](span, *parts)

        return build

    def start(self, children: list[Any]) -> list[tree.Section]:
        return [child for child in children if isinstance(child, tree.Section)]

    def atom(self, children: list[Any]) -> tree.Node:
        opening, inner, closing = children
        inner.span = self._span(opening).to(self._span(closing))
        return inner

    def arrow(self, children: list[Token]) -> tree.Text:
        return tree.Text(self._span(children[0]), str(children[0]))

    comparator = arrow

    def term(self, children: list[Any]) -> tree.Term:
        count, name = (self._leaf(child) for child in children)
        return tree.Term((count or name).span.to(name.span), name, count)

    def reaction(self, children: list[Any]) -> tree.Reaction:
        parts = [self._leaf(child) for child in children if not _is_punctuation(child)]
        label, left, arrow, right, *rates = parts
        span = (label or left).span.to(rates[-1].span)
        return tree.Reaction(span, label, left.items, arrow.value == "<->", right.items, rates)

    def _chain(self, op: str, children: list[Any]) -> tree.Chain:
        left, _, right = children
        chain = left if isinstance(left, tree.Chain) else tree.Chain(left.span, left, [])
        chain.rest.append((op, right))
        chain.span = chain.span.to(right.span)
        return chain

    def _span(self, child: Any) -> Span:
        if isinstance(child, Token):
            return Span(self.source, child.start_pos or 0, child.end_pos or 0)
        return child.span

    def _leaf(self, child: Any) -> Any:
        if not isinstance(child, Token):
            return child
        span = self._span(child)
        if child.type == "NAME":
            return tree.Name(span, str(child))
        if child.type == "STRING":
            return tree.Text(span, child[1:-1])
        return tree.Number(span, float(child))


def _is_punctuation(child: Any) -> bool:
    return isinstance(child, Token) and child.type not in ("NAME", "STRING", "NUMBER", "COUNT")


def _last(children: list[Any]) -> Any:
    return next(child for child in reversed(children) if child is not None)


def _as_name(node: tree.Name | tree.Text) -> tree.Name:
    return node if isinstance(node, tree.Name) else tree.Name(node.span, node.value)


def _step(span: Span, kind: str, parts: list[Any]) -> tree.Step:
    name = parts.pop(0) if kind in NAMING_STEPS else None
    values = tuple(part for part in parts if not isinstance(part, tree.Binding))
    bindings = tuple(part for part in parts if isinstance(part, tree.Binding))
    return tree.Step(span, kind, name, values, bindings)


def _call(span: Span, function: tree.Name, arguments: tree.List | None) -> tree.Call:
    return tree.Call(span, function, arguments.items if arguments else [])


def _analysis(span: Span, name: tree.Name, method: tree.Name, arguments: Any) -> tree.Section:
    return tree.Section(span, "analysis", name, [_call(method.span.to(span), method, arguments)])


def _list(span: Span, *items: tree.Node) -> tree.List:
    return tree.List(span, list(items))


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("number", "string", "name", "plus", "label", "formula", "against", "noise"),
        lambda span, only: only,
    ),
    "minus": lambda span, operand: tree.Operation(span, "neg", (operand,)),
    "negate": lambda span, operand: tree.Operation(span, "not", (operand,)),
    "raise_to": lambda span, *operands: tree.Operation(span, "pow", operands),
    "compare": lambda span, a, op, b: tree.Operation(span, COMPARED[op.value], (a, b)),
    "conditional": lambda span, a, test, b: tree.Operation(span, "select", (test, a, b)),
    "field": lambda span, owner, name: tree.Field(span, owner, _as_name(name)),
    "select": tree.Select,
    "call": _call,
    "list": _list,
    "names": _list,
    "arguments": _list,
    "side": _list,
    "nothing": _list,
    "weighted_term": lambda span, weight, name: tree.Term(span, name, weight),
    "binding": tree.Binding,
    "declaration": lambda span, names, value: tree.Declaration(span, names.items, value),
    "prior": lambda span, *parts: tree.Prior(span, list(parts[:-1]), parts[-1]),
    "definition": lambda span, name, value: tree.Definition(span, name, None, value),
    "function": lambda span, name, names, value: tree.Definition(span, name, names.items, value),
    "analysis": _analysis,
}
