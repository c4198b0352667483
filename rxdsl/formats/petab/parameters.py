"""A row of the parameter table as a value and a prior."""

import math
from collections.abc import Callable

from rxdsl.formats.petab.sheets import Row
from rxdsl.model.expr import ONE, Expr, number
from rxdsl.model.printing import number_text
from rxdsl.model.priors import POSITIVE

Call = tuple[str, dict[str, float]]
BASES = {"lin": None, "log": math.e, "log10": 10.0}
PRIORS: dict[str, Callable[..., Call]] = {
    "uniform": lambda low, high: ("uniform", {"lower": low, "upper": high}),
    "normal": lambda mean, sd: ("normal", {"mean": mean, "sd": sd}),
    "laplace": lambda mean, scale: ("laplace", {"mean": mean, "scale": scale}),
    "loguniform": lambda low, high: ("loguniform", {"lower": low, "upper": high}),
    "lognormal": lambda mean, sd: ("lognormal", {"mean_log": mean, "sd_log": sd}),
    "loglaplace": lambda mean, scale: ("loglaplace", {"median": math.exp(mean), "scale": scale}),
    "cauchy": lambda centre, scale: ("cauchy", {"centre": centre, "scale": scale}),
    "gamma": lambda shape, scale: ("gamma", {"shape": shape, "scale": scale}),
    "chisquare": lambda freedom: ("gamma", {"shape": freedom / 2, "scale": 2}),
    "exponential": lambda scale: ("gamma", {"shape": 1, "scale": scale}),
    "rayleigh": lambda scale: ("rayleigh", {"scale": scale}),
}
ON_THE_SCALE = ("parameterScaleUniform", "parameterScaleNormal", "parameterScaleLaplace")
SPELLINGS = (*PRIORS, "log-uniform", "log-normal", "log-laplace", *ON_THE_SCALE)
PRIOR_COLUMNS = (  # of version 1, and of version 2
    ("objectivePriorType", "objectivePriorParameters"),
    ("priorDistribution", "priorParameters"),
)


def is_estimated(row: Row) -> bool:
    return row.word("estimate", ("1", "0", "true", "false", "1.0", "0.0")) in ("1", "true", "1.0")


def has_nominal_value(row: Row) -> bool:
    """An infinite one does not count for an estimated parameter."""
    if not row.text("nominalValue"):
        return False
    return math.isfinite(row.number("nominalValue")) or not is_estimated(row)


def choose_value(row: Row, model_value: Expr | None) -> Expr:
    """The nominal value, or for an estimated parameter the model's, or one within the bounds."""
    if has_nominal_value(row) or not is_estimated(row):
        return number(row.number("nominalValue"))
    if model_value and model_value.op == "number" and math.isfinite(model_value.value):
        return model_value
    lower, upper = read_bounds(row)
    if math.isfinite(upper - lower):
        return number(math.sqrt(lower * upper) if _base(row) and lower else (lower + upper) / 2)
    if lower < 1 < upper:
        return ONE
    return number(2 * lower if lower >= 1 else upper - max(abs(upper), 1))


def read_bounds(row: Row) -> tuple[float, float]:
    lower = row.number("lowerBound")
    upper = row.number("upperBound")
    if lower > upper or lower == math.inf or upper == -math.inf or (_base(row) and lower < 0):
        raise row.wrong("lowerBound", "the bounds must rise, and be positive on a log scale")
    return lower, upper


def prior_of(row: Row) -> str | None:
    """As a study would write it. None if the bounds leave only one value."""
    base = _base(row)
    low, high = read_bounds(row)
    family, given = _stated(row, base) or ("loguniform" if base else "uniform", {})
    low, high = max(low, given.get("lower", low)), min(high, given.get("upper", high))
    if low > high:
        raise row.wrong("lowerBound", "the prior lies outside the bounds")
    if low == high:
        return None
    logarithmic = family.startswith("log")
    bounds = {"lower": low if low > 0 or not logarithmic else -math.inf, "upper": high}
    bounds = {end: at for end, at in bounds.items() if math.isfinite(at)}
    if family.endswith("uniform") and len(bounds) < 2:
        family = "logflat" if logarithmic else "flat"
    arguments = [f"{key} = {number_text(value)}" for key, value in (given | bounds).items()]
    if row.table.has("parameterScale") and logarithmic != bool(base):
        arguments.append(f"axis = {'log' if base else 'linear'}")
    return f"{family}({', '.join(arguments)})"


def _base(row: Row) -> float | None:
    return BASES[row.word("parameterScale", tuple(BASES), "lin")]


def _stated(row: Row, base: float | None) -> Call | None:
    for kind_column, column in PRIOR_COLUMNS:
        if not row.text(kind_column) and not (row.text(column) and column.startswith("objective")):
            continue
        kind = row.word(kind_column, SPELLINGS, ON_THE_SCALE[0])
        numbers = [row.number(column, text=part) for part in row.parts(column)]
        family = kind.removeprefix("parameterScale").replace("-", "").lower()
        if family == "uniform" and not numbers:
            return None if kind in ON_THE_SCALE else ("uniform", {})
        try:
            if kind in ON_THE_SCALE and base:
                numbers = [base**x if family == "uniform" else x * math.log(base) for x in numbers]
                family = f"log{family}"
            call = PRIORS[family](*numbers)
        except TypeError, OverflowError:
            raise row.wrong(column, f"these numbers do not define a `{kind}` prior") from None
        if not all(map(math.isfinite, call[1].values())) or any(
            call[1].get(key, 1) <= 0 for key in POSITIVE
        ):
            raise row.wrong(column, f"these numbers do not define a `{kind}` prior")
        return call
    return None
