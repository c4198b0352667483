"""Priors: what is believed of a parameter before any data."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from rxdsl.diagnostics import Source, Span, StudyError, choose_from, listing, mistake
from rxdsl.model.quantities import Quantities
from rxdsl.model.scope import required_arguments, word
from rxdsl.syntax import tree

Numbers = dict[str, float]
BOUNDS = ("lower", "upper", "fold")
LOG_START_SCALE = 1.5  # 95% of the starts of `logflat` are within a factor of 100 of the nominal


@dataclass(frozen=True, slots=True)
class Prior:
    """A SciPy distribution of the parameter, or of its logarithm, cut off at the bounds."""

    family: str
    shape: tuple[float, ...]  # then the location and the scale
    log: bool
    lower: float  # in natural units
    upper: float
    log_axis: bool  # whether it is analysed and shown on a log scale
    written: str = field(compare=False)
    span: Span = field(compare=False)
    proper: bool = True  # if not, the distribution is only that of an optimiser's starts


@dataclass(frozen=True, slots=True)
class Priors:
    by_name: Mapping[str, Prior]
    skipped: Mapping[str, str]  # what a pattern matched but could not cover, and why


def _lognormal(given: Numbers, nominal: float) -> tuple[float, ...]:
    if given.keys() == {"mean", "sd"}:
        variance = math.log1p((given["sd"] / given["mean"]) ** 2)
        return math.log(given["mean"]) - variance / 2, math.sqrt(variance)
    if given.keys() - {"median"} == {"sd_log"} or given.keys() == {"mean_log", "sd_log"}:
        return given["mean_log"] if "mean_log" in given else math.log(
            given.get("median", nominal)
        ), given["sd_log"]
    raise KeyError


def _gamma(given: Numbers, nominal: float) -> tuple[float, ...]:
    if len(given) != 2:
        raise KeyError
    return given["shape"], 0, given["scale"] if "scale" in given else 1 / given["rate"]


@dataclass(frozen=True, slots=True)
class Family:
    scipy: str
    names: tuple[str, ...]
    shape: Callable[[Numbers, float], tuple[float, ...]]
    usage: str
    log: bool = False
    named_only: bool = False  # where tools disagree on the order or the meaning
    proper: bool = True


FAMILIES = {
    "uniform": Family("uniform", (), lambda given, _: (), "`uniform(0, 1)`"),
    "loguniform": Family(
        "uniform", (), lambda given, _: (), "`loguniform(0.1, 10)` or `loguniform(fold = 10)`", True
    ),
    "flat": Family(
        "cauchy",
        (),
        lambda _, nominal: (nominal, abs(nominal) or 1.0),
        "`flat(lower = 0)`",
        proper=False,
    ),
    "logflat": Family(
        "laplace",
        (),
        lambda _, nominal: (math.log(nominal), LOG_START_SCALE),
        "`logflat(upper = 100)`",
        log=True,
        proper=False,
    ),
    "normal": Family(
        "norm",
        ("mean", "sd"),
        lambda g, nominal: (g.get("mean", nominal), g["sd"]),
        "`normal(mean = 1, sd = 0.2)`",
    ),
    "laplace": Family(
        "laplace",
        ("mean", "scale"),
        lambda g, nominal: (g.get("mean", nominal), g["scale"]),
        "`laplace(mean = 1, scale = 0.2)`",
    ),
    "loglaplace": Family(
        "laplace",
        ("median", "scale"),
        lambda g, nominal: (math.log(g.get("median", nominal)), g["scale"]),
        "`loglaplace(median = 1, scale = 0.2)`",
        log=True,
        named_only=True,
    ),
    "cauchy": Family(
        "cauchy",
        ("centre", "scale"),
        lambda g, nominal: (g.get("centre", nominal), g["scale"]),
        "`cauchy(centre = 1, scale = 0.2)`",
    ),
    "rayleigh": Family("rayleigh", ("scale",), lambda g, _: (0, g["scale"]), "`rayleigh(2)`"),
    "beta": Family("beta", ("a", "b"), lambda g, _: (g["a"], g["b"], 0, 1), "`beta(2, 5)`"),
    "gamma": Family(
        "gamma", ("shape", "rate", "scale"), _gamma, "`gamma(shape = 2, rate = 1)`", named_only=True
    ),
    "lognormal": Family(
        "norm",
        ("median", "sd_log", "mean", "sd", "mean_log"),
        _lognormal,
        (
            "`lognormal(median = 5, sd_log = 0.4)`, or "
            "`lognormal(mean = 5, sd = 0.4)` in natural units"
        ),
        log=True,
        named_only=True,
    ),
}
POSITIVE = ("sd", "sd_log", "scale", "rate", "shape", "a", "b", "median")


def resolve_priors(
    written: list[tree.Prior], names: Quantities, imported: Container[Source]
) -> Priors:
    """A name wins over a pattern, a later pattern over an earlier one, and all over an import."""
    parameters, skipped = names.of("parameter"), dict[str, str]()
    named: dict[str, Prior] = {}
    matched: dict[str, Prior] = {}
    inherited: dict[str, Prior] = {}
    for line in written:
        into = inherited if line.span.source in imported else named
        for target in line.targets:
            with names.problems:
                if isinstance(target, tree.Name):
                    names.scope.find(target, "parameter")
                    if target.name in into:
                        raise mistake(
                            "duplicate", f"`{target.name}` has a prior already", target.span
                        )
                    if not parameters[target.name].free:
                        message = f"`{target.name}` follows other parameters, so it takes no prior"
                        raise mistake("prior", message, target.span)
                    into[target.name] = _prior(
                        line.distribution, parameters[target.name].value.value, names
                    )
                    continue
                hits = [name for name in parameters if fnmatchcase(name, target.value)]
                for name in hits:
                    if not parameters[name].free or parameters[name].value.value == 0:
                        skipped[name] = "zero" if parameters[name].free else "derived"
                    else:
                        matched[name] = _prior(
                            line.distribution, parameters[name].value.value, names
                        )
                if not matched.keys() & hits:
                    why = f": {listing(hits)} are derived or zero" if hits else ""
                    raise mistake("prior", f"this pattern matches no parameter{why}", target.span)
    found = inherited | matched | named
    for line in written:
        own = {
            target.name
            for target in line.targets
            if isinstance(target, tree.Name) and len(line.targets) == 1
        }
        for part in tree.walk(line.distribution):
            if isinstance(part, tree.Name) and part.name in found.keys() - own:
                message = (
                    f"priors are independent, so this one cannot follow `{part.name}`, which varies"
                )
                names.problems.add(
                    "prior", message, part.span, "give a ratio the prior, and derive the parameter"
                )
    return Priors(
        {name: found[name] for name in parameters if name in found},
        {name: why for name, why in skipped.items() if name not in found},
    )


def _prior(call: tree.Node, nominal: float, names: Quantities) -> Prior:
    name = call.function.name if isinstance(call, tree.Call) else call.span.text
    if not isinstance(call, tree.Call) or name not in FAMILIES:
        raise mistake(
            "prior", f"`{name}` is not a distribution", call.span, choose_from(name, FAMILIES)
        )
    family = FAMILIES[name]

    def wrong(message: str) -> StudyError:
        return mistake("prior", message, call.span, f"write {family.usage}")

    if family.named_only and not all(isinstance(item, tree.Binding) for item in call.arguments):
        raise wrong(f"tools disagree on the arguments of `{name}`, so name them")
    written = required_arguments(call, (*family.names, *BOUNDS, "axis"), ())
    axis = word(written.pop("axis"), "`axis`", ("log", "linear")) if "axis" in written else None
    given = {key: names.nominal(value, f"`{key}`") for key, value in written.items()}
    for key in given.keys() & POSITIVE:
        if given[key] <= 0:
            raise mistake("prior", f"`{key}` must be positive", written[key].span)
    lower, upper = given.pop("lower", 0 if family.log else -math.inf), given.pop("upper", math.inf)
    if "fold" in given:
        fold = given.pop("fold")
        if fold <= 1 or nominal <= 0 or written.keys() & {"lower", "upper"}:
            raise wrong("`fold` needs to be over 1, a positive nominal value, and no other bound")
        lower, upper = nominal / fold, nominal * fold
    if not lower < upper or (family.log and lower < 0):
        raise wrong(
            f"the bounds must rise{', and be positive: they are not logarithms' * family.log}"
        )
    if not family.proper:
        nominal = min(max(1.0 if family.log and nominal <= 0 else nominal, lower), upper)
    try:
        shape = family.shape(given, nominal)
        if family.scipy == "uniform":
            low, high = map(math.log, (lower, upper)) if family.log else (lower, upper)
            shape = (low, high - low)
    except KeyError, ValueError, ZeroDivisionError, OverflowError:
        shape = (math.nan,)
    support = {"beta": (0, 1), "gamma": (0, math.inf), "rayleigh": (0, math.inf)}.get(
        name, (-math.inf, math.inf)
    )
    if not all(map(math.isfinite, shape)) or upper <= support[0] or lower >= support[1]:
        raise wrong(f"these arguments do not define a `{name}`")
    if axis == "log" and not family.log and max(lower, support[0]) < 0:
        raise wrong("a log axis needs a `lower` bound of zero or more")
    log_axis, text = axis == "log" if axis else family.log, " ".join(call.span.text.split())
    return Prior(
        family.scipy, shape, family.log, lower, upper, log_axis, text, call.span, family.proper
    )
