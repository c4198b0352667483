"""`set k ~ …`: a value for each replicate, as a formula of a standard random number."""

from collections.abc import Callable
from dataclasses import dataclass

from rxdsl.diagnostics import choose_from, mistake
from rxdsl.model.expr import Expr, apply
from rxdsl.model.functions import exp, ln
from rxdsl.model.scope import required_arguments
from rxdsl.syntax import tree


@dataclass(frozen=True, slots=True)
class Variate:
    law: str  # as SciPy names it
    index: int  # picks its random numbers
    shape: tuple[Expr, ...] = ()


def _by_moments(z: Expr, mean: Expr, sd: Expr) -> Expr:
    variance = ln(1 + (sd / mean) ** 2)
    return mean * exp(apply("sqrt", variance) * z - variance / 2)


# For each way to write it: the law, how many arguments are its shape, and the value.
FORMS: dict[str, dict[tuple[str, ...], tuple[str, int, Callable[..., Expr]]]] = {
    "normal": {("mean", "sd"): ("norm", 0, lambda z, mean, sd: mean + sd * z)},
    "lognormal": {
        ("median", "sd_log"): ("norm", 0, lambda z, median, sd: median * exp(sd * z)),
        ("mean_log", "sd_log"): ("norm", 0, lambda z, mean, sd: exp(mean + sd * z)),
        ("mean", "sd"): ("norm", 0, _by_moments),
    },
    "uniform": {("lower", "upper"): ("uniform", 0, lambda u, low, high: low + (high - low) * u)},
    "loguniform": {
        ("lower", "upper"): ("uniform", 0, lambda u, low, high: low * (high / low) ** u)
    },
    "laplace": {("mean", "scale"): ("laplace", 0, lambda z, mean, scale: mean + scale * z)},
    "gamma": {
        ("shape", "rate"): ("gamma", 1, lambda g, _, rate: g / rate),
        ("shape", "scale"): ("gamma", 1, lambda g, _, scale: g * scale),
    },
    "beta": {("a", "b"): ("beta", 2, lambda x, *_: x)},
    "poisson": {("mean",): ("poisson", 1, lambda n, _: n)},
}


def read_variation(
    written: tree.Node, lower: Callable[[tree.Node], Expr], own: Expr, key: Expr, index: int
) -> tuple[Variate, Expr]:
    """`key` stands for the random number. A centre that is left out is the name's `own` value."""
    name = written.function.name if isinstance(written, tree.Call) else written.span.text
    if not isinstance(written, tree.Call) or name not in FORMS:
        raise mistake(
            "value", f"`{name}` is not a distribution", written.span, choose_from(name, FORMS)
        )
    forms = FORMS[name]
    hint = "write " + ", or ".join(
        f"`{name}({', '.join(f'{one} = …' for one in form)})`" for form in forms
    )
    if len(forms) > 1 and not all(isinstance(item, tree.Binding) for item in written.arguments):
        raise mistake(
            "argument",
            f"tools disagree on the arguments of `{name}`, so name them",
            written.span,
            hint,
        )
    names = list(dict.fromkeys(one for form in forms for one in form))
    given = {one: lower(value) for one, value in required_arguments(written, names, ()).items()}
    for form, (law, shaped, value) in forms.items():
        filled = {form[0]: own} | given if form[0] in ("mean", "median") else given
        if filled.keys() == set(form):
            arguments = [filled[one] for one in form]
            return Variate(law, index, tuple(arguments[:shaped])), value(key, *arguments)
    raise mistake("argument", f"these arguments do not define a `{name}`", written.span, hint)
