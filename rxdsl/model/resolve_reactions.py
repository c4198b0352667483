"""Resolves reactions into channels, each with a law of its own."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rxdsl import limits
from rxdsl.diagnostics import StudyError, did_you_mean, listing, mistake
from rxdsl.model.expr import ONE, ZERO, Expr, node, number
from rxdsl.model.network import MassAction, RateLaw, Reaction, Side, equation, multiply_by_reactants
from rxdsl.model.quantities import Quantities
from rxdsl.syntax import tree

ONE_WAY = "`->` takes `k` for a mass-action constant, or `rate` for the whole law"
BOTH_WAYS = "`<->` takes `kf` with `kr` or `Kd`, or the laws `forward` and `reverse`"
KEYS = {
    False: ({"k"}, {"rate"}, {"net"}, {"factor"}),
    True: ({"kf", "kr"}, {"kf", "Kd"}, {"forward", "reverse"}),
}
LAWS = ("rate", "net", "forward", "reverse")


def resolve_reactions(written: list[tree.Reaction], names: Quantities) -> tuple[Reaction, ...]:
    reactions, uses = [], Counter[str]()
    for reaction in written:
        with names.problems:
            for channel in _channels(reaction, names):
                uses[channel.name] += 1
                if uses[channel.name] > 1:
                    channel = replace(channel, name=f"{channel.name} ({uses[channel.name]})")
                reactions.append(channel)
    return tuple(reactions)


def net_fluxes(reactions: Iterable[Reaction]) -> dict[str, Expr]:
    """What the label of a reaction stands for in a formula."""
    fluxes: dict[str, Expr] = {}
    for reaction in reactions:
        if reaction.label and reaction.reverse:
            fluxes[reaction.label] -= reaction.flux
        elif reaction.label:
            fluxes[reaction.label] = reaction.flux
    return fluxes


def _channels(reaction: tree.Reaction, names: Quantities) -> Iterator[Reaction]:
    by_law = any(binding.name.name in LAWS for binding in reaction.rates)
    left = _side(reaction.left, names, by_law, limits.STOICHIOMETRY if by_law else None)
    most = limits.STOICHIOMETRY if by_law or not reaction.reversible else None
    right = _side(reaction.right, names, by_law, most)
    rates = _rates(reaction, names)
    if "Kd" in rates:
        rates["kr"] = node("mul", (rates["kf"], rates["Kd"]))
    laws = {
        key in ("kr", "reverse"): RateLaw(value, key == "net") if by_law else MassAction(value)
        for key, value in rates.items()
        if key != "Kd"
    }
    if factor := rates.get("factor"):
        laws[False] = RateLaw(multiply_by_reactants(factor, left), factor=factor)
    label, span = reaction.label.name if reaction.label else None, reaction.span
    if not reaction.reversible:
        yield Reaction(label or equation(left, right), left, right, laws[False], span, None, label)
        return
    name = f"{label}_forward" if label else equation(left, right)
    yield Reaction(name, left, right, laws[False], span, rates.get("Kd"), label)
    name = f"{label}_reverse" if label else equation(right, left)
    yield Reaction(name, right, left, laws[True], span, None, label, reverse=True)


def _side(terms: list[tree.Term], names: Quantities, by_law: bool, most: int | None) -> Side:
    side: dict[str, Expr] = {}
    for term in terms:
        with names.problems:
            if isinstance(term, tree.Number):
                if term.value:
                    raise mistake("syntax", "a count needs a species", term.span, "nothing is `0`")
                continue
            names.scope.find(term.name, "species", "input")
            amount = side.get(term.name.name, ZERO) + _coefficient(term, names, by_law)
            if amount.op == "number" and amount.value > (most or limits.REACTANT_ORDER):
                message = f"a coefficient here is at most {most or limits.REACTANT_ORDER:,}"
                raise mistake("limit", message, term.span)
            side[term.name.name] = amount
    return side


def _coefficient(term: tree.Term, names: Quantities, by_law: bool) -> Expr:
    if term.coefficient is None:
        return ONE
    expr = names.momentary(term.coefficient)
    value = names.constant(expr)
    if value is not None and not value > 0:
        raise mistake("value", "a coefficient must be positive", term.span)
    if not by_law and (value is None or not value.is_integer()):
        message = "mass action needs whole-number coefficients"
        raise mistake("value", message, term.span, "give the whole law with `@ rate = …`")
    return expr if value is None else number(value)


def _rates(reaction: tree.Reaction, names: Quantities) -> dict[str, Expr]:
    rates = {}
    for binding in reaction.rates:
        key = binding.name.name
        with names.problems:
            value = names.momentary(binding.value)
            if key not in (*LAWS, "factor") and (
                cause := names.cause(value, (names.with_state, names.with_time))
            ):
                hint = "mass action supplies the reactants; for any other law, write `rate = …`"
                message = f"`{key}` is a constant, so it may not depend on {cause}"
                raise mistake("level", message, binding.value.span, hint)
            rates[key] = value

    given = [binding.name.name for binding in reaction.rates]
    span, usage = reaction.rates[0].span, BOTH_WAYS if reaction.reversible else ONE_WAY
    if reaction.reversible and "rate" in given:
        message = "`<->` cannot take a net `rate`, because a net flux has no propensity"
        raise mistake("rate", message, span, "give `forward = …, reverse = …`")
    if set(given) not in KEYS[reaction.reversible] or len(set(given)) < len(given):
        valid = set().union(*KEYS[reaction.reversible])
        odd = next((item.name for item in reaction.rates if item.name.name not in valid), None)
        advice = did_you_mean(odd.name, valid) if odd else None
        raise mistake("rate", f"{usage}, not {listing(given)}", odd.span if odd else span, advice)
    if len(rates) < len(given):
        raise StudyError()
    return rates
