"""The meaning of a formula in an SBML model: its names, functions and rates of change."""

from collections.abc import Callable, Mapping
from typing import Any

from rxdsl import limits
from rxdsl.diagnostics import Span, did_you_mean, mistake
from rxdsl.formats.mathml import Arguments, translate
from rxdsl.formats.sbml.annotations import is_random_function, is_rate_of_function
from rxdsl.model.expr import TIME, Expr, as_number, node, post_order, substitute, symbol
from rxdsl.model.scope import operate

# MATLAB's functions, which SimBiology exports as calls without a definition, by argument count.
UNDECLARED_FUNCTIONS = {"log2": 1, "log10": 1, "min": 2, "max": 2}
RANDOM_DRAW_HINT = (
    "replace the draw by a parameter, and give that a prior or draw it with `set k ~ …`"
)


def described(element: Any) -> str:
    """An element for a sentence: "the kinetic law of `v1`"."""
    words = "".join(f" {c.lower()}" if c.isupper() else c for c in element.getElementName())
    if element.getId():
        return f"the {words} `{element.getId()}`"
    parent = element.getParentSBMLObject()
    return f"the {words} of `{parent.getId()}`" if parent and parent.getId() else f"this {words}"


class Formulas:
    """`rateOf` stays in a formula, as the operation `rate of`, until the model is known."""

    def __init__(self, model: Any, names: Mapping[str, Expr], span: Callable[[Any], Span]) -> None:
        self.names, self.span = names, span
        self.functions = {one.getId(): one for one in model.getListOfFunctionDefinitions()}
        self.bodies: dict[str, Expr | None] = {}
        self.random_functions = {id_ for id_, f in self.functions.items() if is_random_function(f)}
        self.rate_functions = {id_ for id_, f in self.functions.items() if is_rate_of_function(f)}
        self.undeclared: dict[str, None] = {}  # the names that were read with MATLAB's meaning

    def of(self, element: Any, local: Mapping[str, Expr] | None = None) -> Expr:
        return as_number(self._translate(element, element.getMath(), local or {}))

    def _translate(self, element: Any, math: Any, local: Mapping[str, Expr]) -> Expr:
        span = self.span(element)

        def name(word: str) -> Expr:
            if found := local.get(word) or self.names.get(word):
                return found
            if word == "time":
                self.undeclared[word] = None
                return TIME
            message = f"{described(element)} uses `{word}`, which is not defined"
            raise mistake("unknown-name", message, span, did_you_mean(word, [*local, *self.names]))

        def call(function: str, args: Arguments) -> Expr:
            if function == " delay":
                message = f"{described(element)} uses `delay()`, which is not supported"
                raise mistake("not-supported", message, span)
            if function == " draw" or function in self.random_functions:
                source = "`distrib`" if function == " draw" else f"`{function}`"
                message = (
                    f"{described(element)} draws a random number with {source}, "
                    "which is not supported"
                )
                raise mistake("not-supported", message, span, RANDOM_DRAW_HINT)
            if (function == " rateOf" or function in self.rate_functions) and len(args) == 1:
                return node("rate of", (args[0],))
            if function not in self.functions and UNDECLARED_FUNCTIONS.get(function) == len(args):
                self.undeclared[function] = None
                return operate(function, list(args))
            if function == "LOWER_BOUND" and function in local:  # as the COBRA toolbox writes it
                raise mistake("not-supported", "flux balance is not supported", span)
            if function not in self.functions:
                message = f"{described(element)} calls `{function.strip()}`, which is not defined"
                raise mistake("unknown-name", message, span, did_you_mean(function, self.functions))
            wanted = self.functions[function].getNumArguments()
            if len(args) != wanted:
                message = (
                    f"{described(element)} gives `{function}` {len(args)} arguments, not {wanted}"
                )
                raise mistake("argument", message, span)
            given = {_argument(index): as_number(arg) for index, arg in enumerate(args)}
            (result,) = substitute([self._body(function)], given)
            if len(post_order([result])) > limits.FUNCTION_EXPANSION:
                message = f"these calls expand to over {limits.FUNCTION_EXPANSION:,} terms"
                raise mistake("limit", message, span)
            return result

        return translate(math, name, call, span)

    def _body(self, function: str) -> Expr:
        definition = self.functions[function]
        if function not in self.bodies:
            if definition.getBody() is None:
                raise mistake(
                    "sbml", f"{described(definition)} has no formula", self.span(definition)
                )
            if sum(body is None for body in self.bodies.values()) > limits.NESTING:
                message = f"functions call one another over {limits.NESTING} deep"
                raise mistake("limit", message, self.span(definition))
            self.bodies[function] = None
            arguments = range(definition.getNumArguments())
            local = {definition.getArgument(i).getName(): _argument(i) for i in arguments}
            try:
                self.bodies[function] = self._translate(definition, definition.getBody(), local)
            finally:
                if self.bodies[function] is None:
                    del self.bodies[function]
        if body := self.bodies[function]:
            return body
        raise mistake("circular", f"`{function}` calls itself", self.span(definition))


def _argument(position: int) -> Expr:
    return symbol(f"argument {position}")
