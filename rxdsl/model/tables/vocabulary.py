"""Recognises the labels that laboratories give to units, replicates, statistics and notes."""

import re

SECONDS_PER_UNIT = {
    **dict.fromkeys(("us", "μs", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second", "seconde", "sekunden"), 1.0),
    **dict.fromkeys(("min", "minute", "minuten"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "heure", "stunden", "hpi", "hpf"), 3600.0),
    **dict.fromkeys(("d", "day", "jour", "tage", "dpi", "dpf"), 86_400.0),
    **dict.fromkeys(("wk", "week"), 604_800.0),
    **dict.fromkeys(("yr", "year"), 31_557_600.0),
}
MOLAR_UNIT = re.compile(r"[(\[]?([fpnuμm]?)(?:M|mol/[lL])[)\]]?")
OTHER_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°^⁻·].*|[fpnuμmck]?(mol|g|l|m|v|a|hz|u|iu|da)|a\.? ?u\.?|arb.*|r[fl]u|mfi"
    r"|od ?\d*|cfu|cp[ms]|ppm|counts?|cells|molecules|copies|fold.*|ratio|percent|units?"
    r"|h?h:mm(:ss)?|m?m:ss|elapsed",
    re.IGNORECASE,
)
REPLICATE_LABEL = re.compile(
    r"(((bio|tech)\w*\.? ?)?(rep(l|licate|eat|lica)?|r|y|n|s|exp(eriment|t)?|run|trial|well|sample"
    r"|mouse|rat|animal|subject|donor|plate|dish|gel|blot|batch|page|no)[ _.:=-]*#? ?(\d+|[a-h])"
    r"|# ?\d+|[a-p]\d{1,2}|[a-z]:y?\d+|[a-h]|i{1,3}|iv|vi{0,3})( ?[(\[].*[)\]])?",
    re.IGNORECASE,
)
NOTES_HEADING = re.compile(
    r"(remark|note|comment|description|annotation|reference|commentaire|remarque)s?[.:]?"
    r"|bemerkung(en)?|anmerkung(en)?|kommentare?|notiz(en)?",
    re.IGNORECASE,
)
# These words name a statistic wherever they occur.
DEFINITE_STATISTIC = (
    r"(geo)?means?|averages?|avg|median|st(d|andard)?\.? ?(dev(iation)?|err(or)?)|variance"
    r"|s\.?e\.?m|grand totals?|subtotals?|mittelwert|durchschnitt|standardabweichung|stabw"
    r"|moyenne|écart[- ]type|promedio|gemiddelde|x\u0304|среднее|平均[值値]?"
)
# These are also ordinary labels: SD medium, total protein, the max dose.
POSSIBLE_STATISTIC = (
    r"s\.?d|std|s\.?e|%? ?(cv|rsd) ?%?|n|count|totals?|sum|(min|max)(imum)?"
    r"|ave|av|mw|ø|summe|gesamt|somme"
)
STATISTIC_LABEL = re.compile(
    rf"({DEFINITE_STATISTIC}|{POSSIBLE_STATISTIC})[.:]?( ?[(\[].*[)\]])?", re.IGNORECASE
)
DEFINITE_STATISTIC_WORD = re.compile(rf"\b({DEFINITE_STATISTIC})(?![^\W\d])", re.IGNORECASE)
STATISTIC_WORD = re.compile(
    rf"(?<![^\W_])({DEFINITE_STATISTIC}|{POSSIBLE_STATISTIC})(?![^\W\d_])", re.IGNORECASE
)
TOTAL_WORD = re.compile(r"total|sum|gesamt|somme", re.IGNORECASE)
SPREAD_WORD = re.compile(r"s\.?[de]|std|dev|err|cv|abw|écart", re.IGNORECASE)
COUNT_WORD = re.compile(r"n|count", re.IGNORECASE)
EXTREME_LABEL = re.compile(r"(min|max)(imum)?\.?", re.IGNORECASE)


def parse_time_unit(label: str) -> float | None:
    """Return the seconds in a unit such as `min` or `time (hours)`, or None for any other text."""
    if re.search(r"[\d/^⁻*·]|\w:\w|\bper\b", label):
        return None
    words = re.findall(r"\w+", label.casefold())
    singulars = [word if word in SECONDS_PER_UNIT else word.removesuffix("s") for word in words]
    durations = {SECONDS_PER_UNIT[word] for word in singulars if word in SECONDS_PER_UNIT}
    has_other_unit = any(map(OTHER_UNIT.fullmatch, words))  # as in `nM h`
    return durations.pop() if len(durations) == 1 and not has_other_unit else None


def parse_molar_unit(label: str) -> str | None:
    """Return a concentration unit as `amounts` spells it, or None for any other text."""
    match = MOLAR_UNIT.fullmatch(label)
    return f"{match[1].replace('μ', 'u')}M" if match else None


def is_unit(label: str) -> bool:
    return bool(OTHER_UNIT.fullmatch(label)) or parse_time_unit(label) is not None


def are_replicate_labels(labels: list[str]) -> bool:
    """Numbers count only as 1, 2, 3, ..., since other numbers are usually doses."""
    is_numbered = labels == [str(number) for number in range(1, len(labels) + 1)]
    return is_numbered or all(not label or REPLICATE_LABEL.fullmatch(label) for label in labels)
