"""A resolved experiment: what is done to the model, and what is read off."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from rxdsl.diagnostics import Span
from rxdsl.model.expr import ZERO, Expr, symbol, symbols
from rxdsl.model.frame import Array, Frame
from rxdsl.model.variation import Variate
from rxdsl.syntax import tree

Engine = Literal["ode", "ssa", "tau_leap", "langevin", "lna"]
ENGINES: tuple[str, ...] = get_args(Engine)
SAMPLING, LEAPING = ("ssa", "tau_leap", "langevin"), ("tau_leap", "langevin")


@dataclass(frozen=True, slots=True)
class Set:
    values: Mapping[str, Expr]
    span: Span | None = field(compare=False)
    variates: Mapping[Expr, Variate] = field(default_factory=dict)  # that the values read


@dataclass(frozen=True, slots=True)
class RunUntil:
    end: Expr
    span: Span | None = field(compare=False)


@dataclass(frozen=True, slots=True)
class Settle:
    span: Span | None = field(compare=False)
    in_time: bool = False  # `equilibrate`: the clock runs meanwhile, and is then put back


@dataclass(frozen=True, slots=True)
class Dose:
    """`at … set`: changes at given times within the runs that follow."""

    times: tuple[Expr, ...]
    values: Mapping[str, Expr]
    span: Span | None = field(compare=False)


@dataclass(frozen=True, slots=True)
class Observe:
    name: str
    value: Expr
    span: Span | None = field(compare=False)


Step = Set | RunUntil | Settle | Dose | Observe


NOISES = {  # with their arguments
    "normal": ("sd", "scale"),
    "lognormal": ("sd", "sd_log", "scale"),
    "laplace": ("scale",),
    "loglaplace": ("scale",),
    "poisson": (),
}


@dataclass(frozen=True, slots=True)
class Comparison:
    """`y against … ~ …`. Its data and noise level are observed as `y data` and `y noise`."""

    noise: str | None
    grouping: Expr | None  # numbers the rows that share a fitted factor


def observed(name: str) -> Expr:
    """The symbol by which later lines of an experiment read an observation."""
    return symbol(f"observed {name}")


@dataclass(frozen=True, eq=False)
class Experiment:
    name: str
    steps: tuple[Step, ...]
    start: Expr = ZERO
    engine: str | None = None
    replicates: int | None = None
    span: Span | None = None
    whole: bool = True  # false if a mistake cost it a line or a value
    frame: Frame = field(default_factory=Frame)
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    results: Mapping[Expr, tree.Node] = field(default_factory=dict)  # read from other experiments
    noises: Mapping[str, str] = field(default_factory=dict)  # of observations, with data or without
    engine_span: Span | None = None  # of the value in `engine = …`

    def measured(self, name: str) -> Array:
        """The rows in which an observation has data."""
        targets = [
            s.value for s in self.steps if isinstance(s, Observe) and s.name == f"{name} data"
        ]
        columns = [self.frame.values[key] for key in symbols(*targets) if key in self.frame.values]
        return np.flatnonzero(~np.isnan([np.zeros(self.frame.size), *columns]).any(axis=0))
