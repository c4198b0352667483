"""Evaluates the generator's formulas with NumPy, independently of rxdsl."""

import ast
import operator
from functools import cache

import numpy as np

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS = {
    "exp": np.exp,
    # Finite at 0, so that `S * ln(S)` and `exp(n * ln(t))` take their limits.
    "ln": lambda x: np.log(np.maximum(x, 1e-300)),
    "sqrt": np.sqrt,
    "sin": np.sin,
    "mod": np.mod,
    "min": np.minimum,
    "hill": lambda x, half, exponent: x**exponent / (half**exponent + x**exponent),
}


def evaluate_formula(formula, values):
    return compile_formula(formula)(values)


def evaluate_assignments(assignments, values):
    return {name: evaluate_formula(formula, values) for name, formula in assignments.items()}


@cache
def compile_formula(formula):
    return compile_node(ast.parse(formula.replace("^", "**"), mode="eval").body)


def compile_node(node):
    """Return a function from the values by name to the value of `node`."""
    match node:
        case ast.Constant(value):
            constant = np.float64(value)
            return lambda values: constant
        case ast.Name(name):
            return operator.itemgetter(name)
        case ast.UnaryOp(ast.USub(), operand):
            return compile_call(operator.neg, [operand])
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
            return compile_binary(OPERATORS[type(symbol)], left, right)
        case ast.BoolOp(ast.And(), operands):
            return compile_call(np.logical_and, operands)
        case ast.IfExp(condition, if_true, if_false):
            return compile_call(np.where, [condition, if_true, if_false])
        case ast.Call(ast.Name("step"), [start]):
            return compile_call(lambda t, start: 1.0 * (t >= start), [ast.Name("t"), start])
        case ast.Call(ast.Name("pulse"), arguments):
            return compile_call(
                lambda t, start, duration: 1.0 * (start <= t < start + duration),
                [ast.Name("t"), *arguments],
            )
        case ast.Call(ast.Name("interpolate"), [times, levels]):
            points = (ast.literal_eval(times), ast.literal_eval(levels))
            return lambda values: np.interp(float(values["t"]), *points)
        case ast.Call(ast.Name(name), arguments):
            return compile_call(FUNCTIONS[name], arguments)
    raise ValueError(f"unsupported formula: {ast.unparse(node)}")


def compile_binary(function, left_node, right_node):
    left = compile_node(left_node)
    right = compile_node(right_node)
    return lambda values: function(left(values), right(values))


def compile_call(function, argument_nodes):
    arguments = [compile_node(node) for node in argument_nodes]
    return lambda values: function(*[argument(values) for argument in arguments])
