"""Prints programs as readable numba functions, in the modeller's names."""

import keyword
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rxdsl.model.expr import CONDITIONS, TIME, ZERO, Expr, post_order, symbol
from rxdsl.model.functions import PRIMITIVES
from rxdsl.model.printing import ATOM, INFIX, POWER, SIGN, Printed, compose

OWN_NAMES = ("np", "njit", "t", "x", "p", "event", "out", "len", "ValueError", "__debug__")
EVENT = symbol("event number")
PYTHON_INFIX = INFIX | {"pow": (" ** ", POWER)}
NUMPY = {name: primitive.numpy for name, primitive in PRIMITIVES.items()}
NUMPY |= {"min": "minimum", "max": "maximum"}
LINE = 88
LONGEST_TERM = 300  # characters; Python's own compiler recurses on a long formula
LONGEST_FUNCTION = 150  # results; numba's time grows faster than a function does

Index = Any  # a tuple of whole numbers


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A distinct Python name for each, changed as little as possible."""
    chosen: dict[str, str] = {}
    taken = {*OWN_NAMES, *keyword.kwlist}
    for name in names:
        plain = unicodedata.normalize("NFKC", name)  # Python reads identifiers this way
        plain = "".join(letter if f"a{letter}".isidentifier() else "_" for letter in plain)
        plain = plain if plain.isidentifier() and plain[0] != "_" else f"v{plain}"
        while plain in taken:
            plain += "_"
        taken.add(plain)
        chosen[name] = plain
    return chosen


class Printer:
    def __init__(self, arrays: Mapping[str, Sequence[Expr]], defined: Mapping[str, Expr]) -> None:
        """`arrays` lists the symbols in `x` and in `p`. `defined` gives names to formulas."""
        self.arrays = arrays
        leaves = [leaf for members in arrays.values() for leaf in members]
        names = identifiers([*(leaf.value for leaf in leaves), *defined])
        self.names = {expr: names[name] for name, expr in [*defined.items()][::-1] if expr.args}
        self.names |= {leaf: names[leaf.value] for leaf in leaves} | {TIME: "t", EVENT: "event"}
        self.places = {leaf: f"{a}[{i}]" for a in arrays for i, leaf in enumerate(arrays[a])}

    def function(
        self,
        signature: str,
        summary: str,
        shape: Index,
        results: Mapping[Index, Expr],
        comments: Mapping[Index, str] | None = None,
    ) -> str:
        name, arguments = signature.rstrip(")").split("(")
        filled = [(index, expr) for index, expr in results.items() if expr is not ZERO]
        parts = [
            filled[at : at + LONGEST_FUNCTION] for at in range(0, len(filled), LONGEST_FUNCTION)
        ]
        body = [f'"""{summary}"""']
        for array in filter(self.arrays.__contains__, arguments.split(", ")):
            size = len(self.arrays[array])
            body += [
                f"if len({array}) != {size}:",
                f'    raise ValueError("{array} must have {size} values")',
            ]
        start = f"out = np.zeros({shape[0] if len(shape) == 1 else shape})"
        if len(parts) < 2:
            return _define(
                signature, [*body, *self._fill(filled, comments or {}, [start]), "return out"]
            )
        calls = [f"_{name}_{number}(out, {arguments})" for number in range(len(parts))]
        helpers = [
            _define(call, self._fill(part, comments or {}, []))
            for call, part in zip(calls, parts, strict=True)
        ]
        return "\n\n\n".join([*helpers, _define(signature, [*body, start, *calls, "return out"])])

    def _fill(
        self, results: Sequence[tuple[Index, Expr]], comments: Mapping[Index, str], start: list[str]
    ) -> list[str]:
        roots = [expr for _, expr in results]
        order = post_order(roots)
        uses = Counter([*roots, *(arg for current in order for arg in current.args)])
        lines = self._unpack([current for current in order if current in self.places])
        printed: dict[Expr, Printed] = {}
        shared = 0
        for current in order:
            printed[current] = text = self._print(current, printed)
            repeated = uses[current] > 1 and any(arg.args for arg in current.args)
            if current.args and (
                current in self.names or repeated or len(text.text) > LONGEST_TERM
            ):
                shared += current not in self.names
                name = self.names.get(
                    current, f"_{'test' if current.op in CONDITIONS else 'term'}{shared}"
                )
                lines.append(f"{name} = {text.text}")
                printed[current] = Printed(name)
        lines += ["", *start]
        for index, expr in results:
            comment = f"  # {comments[index]}" if index in comments else ""
            lines.append(f"out[{', '.join(map(str, index))}] = {printed[expr].text}{comment}")
        return lines

    def _unpack(self, used: list[Expr]) -> list[str]:
        lines = []
        for array, members in self.arrays.items():
            needed = [leaf for leaf in used if self.places[leaf][0] == array]
            whole = f"{', '.join(self.names[leaf] for leaf in members[:LINE])} = {array}"
            if needed and len(members) > 1 and len(whole) < LINE:
                lines.append(whole)
            else:
                lines += [f"{self.names[leaf]} = {self.places[leaf]}" for leaf in needed]
        return lines

    def _print(self, current: Expr, printed: Mapping[Expr, Printed]) -> Printed:
        if current.op == "number":
            return Printed(literal(current.value), SIGN if current.value < 0 else ATOM)
        if not current.args:
            return Printed(self.names.get(current) or str(current.value))
        args = [printed[arg] for arg in current.args]
        exponent = current.args[-1]
        if current.op == "pow" and exponent.op == "number" and exponent.value in range(2, 65):
            args[1] = Printed(str(int(exponent.value)))  # numba then multiplies
        return compose(
            current.op, args, lambda f, texts: f"np.{NUMPY[f]}({', '.join(texts)})", PYTHON_INFIX
        )


def literal(value: float) -> str:
    return (
        repr(value)
        if math.isfinite(value)
        else repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    )


def _define(signature: str, body: list[str]) -> str:
    lines = "\n".join(f"    {line}" if line else "" for line in body)
    return f'@_cached\n@njit(error_model="numpy")\ndef {signature}:\n{lines}'
