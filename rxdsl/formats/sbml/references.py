"""Spells out what SBML's formulas may refer to besides variables: reactions, and `rateOf`."""

from graphlib import CycleError, TopologicalSorter

from rxdsl.diagnostics import Span, mistake
from rxdsl.formats.sbml.elements import Elements
from rxdsl.model.expr import (
    ONE,
    TIME,
    ZERO,
    Expr,
    fold,
    node,
    post_order,
    rebuild,
    symbol,
    symbols,
    total,
)
from rxdsl.model.functions import spelled_out
from rxdsl.symbolic.derivatives import tangents


def resolve_references(elements: Elements) -> None:
    laws = {symbol(reaction.name): reaction for reaction in elements.reactions}

    def references(formulas: list[Expr]) -> list[Expr]:
        return [part for part in post_order(formulas) if part in laws or part.op == "rate of"]

    pending, meanings = references(elements.formulas()), {}
    while pending:
        if (key := pending.pop()) not in meanings:
            meanings[key] = laws[key].law if key in laws else _rate_of(key.args[0], elements)
            pending += references([meanings[key]])
    if not meanings:
        return
    done: dict[Expr, Expr] = {}
    try:
        for key in TopologicalSorter(
            {k: references([v]) for k, v in meanings.items()}
        ).static_order():
            (done[key],) = fold([meanings[key]], rebuild, done)
    except CycleError as error:
        key = symbols(*error.args[1])[0]
        span: Span = laws[key].span if key in laws else elements.variables[key].span
        raise mistake("circular", f"the rate of `{key.value}` depends on itself", span) from None
    elements.rewrite(lambda formulas: fold(formulas, rebuild, done))


def _rate_of(expr: Expr, elements: Elements) -> Expr:
    variable = elements.variables.get(expr)
    if expr is TIME:
        return ONE
    if variable is None and not expr.args:
        return ZERO
    if variable is None or variable.rule:
        formula = variable.rule if variable and variable.rule else expr
        speeds = {leaf: node("rate of", (leaf,)) for leaf in symbols(formula)}
        return tangents(spelled_out([formula]), speeds)[0]
    if variable.rate or variable.kind != "species":
        return variable.rate or ZERO
    gain = variable.factor * total(
        (reaction.sides[1].get(expr, ZERO) - reaction.sides[0].get(expr, ZERO))
        * symbol(reaction.name)
        for reaction in elements.reactions
        if not variable.boundary
    )
    if variable.concentration and (size := variable.compartment):
        return (gain - expr * node("rate of", (size,))) / size
    return gain
