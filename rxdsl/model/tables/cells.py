"""What one cell means: a number in some spelling, nothing, or text."""

import re
import unicodedata
from collections.abc import Iterable

Cell = str | float  # stripped text, or a number that a workbook stores as one

# Not `none`, which is a usual condition, nor `n.d.`, which may mean "too small to detect".
EMPTY = frozenset(
    ("", "na", "n/a", "n.a.", "#n/a", "#na", "#nv", "<na>", "nan", "-nan", "null", "missing")
) | {"-", "--", "–", "—", "−", "."}
SPREADSHEET_ERROR = re.compile(r"#[^\s#!?]+[!?]|#{3,}|Err:\d+")
INFINITY = re.compile(r"[+−-]?(inf|infinity|∞)", re.IGNORECASE)
DATE = re.compile(r"\d+([-/.:])\d+\1\d+.*|\d+[:/]\d+|\d+[-.] ?[^\W\d]{3,4}|[^\W\d]{3}[- ]\d+")
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
PLAIN = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([ ',.])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")
TYPOGRAPHY = str.maketrans("−–‐‑－＋．，’\xa0\u202f\u2009", "-----+.,'   ")
CLOCK_TIME = re.compile(
    r"(?:(?P<days>\d{1,4})\.(?=\d+:\d+:))?(?P<first>\d{1,6}):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d{1,20}))?"
)
CENSORED = re.compile(
    r"[<>≤≥].*|n[./]? ?[dq]\.?|b[dq]l|[abu]?l?(lo[dq]|lq)|ovrflw|over(flow)?|sat(urated)?\.?"
    r"|undetermined|not detect\w+|undetect\w+|(below|above) .*",
    re.IGNORECASE,
)
NUMBER_PREFIX = re.compile(r"(?!1 ?/ ?[^\W\d]|10[\^²³⁴-⁹]|1e\d+ [^\W\d])[~+−-]?[.,]?\d")
# Full-width letters become ASCII, and zero-width characters are removed.
LABEL_TYPOGRAPHY = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys(
    (0x200B, 0x2060, 0xFEFF)
)
OTHER_MARK = {".": ",", ",": "."}


class Duration(str):
    """A clock time that a workbook stores as elapsed time."""


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def as_label(cell: Cell) -> str:
    """Text in which cells that look the same are equal."""
    text = as_text(cell).translate(LABEL_TYPOGRAPHY)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def is_empty(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.lower() in EMPTY


def is_error(text: str) -> bool:
    return text == "#N/A" or bool(SPREADSHEET_ERROR.fullmatch(text))


def is_number(cell: Cell) -> bool:
    if not isinstance(cell, str):
        return True
    text = in_ascii(cell)
    return bool(PLAIN.fullmatch(text) or GROUPED.fullmatch(text))


def is_word(cell: Cell) -> bool:
    return not is_empty(cell) and not is_number(cell)


def is_value(cell: Cell) -> bool:
    """Whether the cell is a number or a clock time."""
    return is_number(cell) or bool(CLOCK_TIME.fullmatch(as_text(cell)))


def resembles_value(text: str) -> bool:
    """Whether a word stands for a measurement: `<0.1`, `n.d.`, `5 nM`, `#DIV/0!`."""
    return bool(
        CENSORED.fullmatch(text)
        or NUMBER_PREFIX.match(text)
        or INFINITY.fullmatch(text)
        or is_error(text)
    )


def is_label(cell: Cell) -> bool:
    return is_word(cell) and not resembles_value(as_text(cell))


def get_rounding(cell: Cell) -> float:
    """Return half a unit in the last decimal place of a number."""
    decimals = re.search(r"[.,](\d+)$", as_text(cell))
    return 0.5 * 10.0 ** -len(decimals[1] if decimals else "")


def in_ascii(text: str) -> str:
    return text if text.isascii() else text.translate(TYPOGRAPHY)


def decimal_mark(cells: Iterable[Cell], assume_point: bool = True) -> str | None:
    """The mark that a file's numbers show, or None if they disagree or leave it open.

    With `assume_point`, `1.234` has a decimal point unless another number suggests otherwise.
    """
    texts = [in_ascii(cell) for cell in cells if isinstance(cell, str)]
    has_other_mark = any(("," in text or text.count(".") > 1) and is_number(text) for text in texts)
    if assume_point and not has_other_mark:
        return "."
    shown = set()
    for text in texts:
        if AMBIGUOUS.fullmatch(text):
            continue
        if plain := PLAIN.fullmatch(text):
            shown.add("," if "," in plain[1] else "." if "." in plain[1] else None)
        elif grouped := GROUPED.fullmatch(text):
            shown.add(grouped[2] or OTHER_MARK.get(grouped[1]))
    shown.discard(None)
    return shown.pop() if len(shown) == 1 else None


def as_number(cell: Cell, mark: str | None) -> float | None:
    """The value, or None if there is no single one given the file's decimal mark."""
    if not isinstance(cell, str):
        return cell
    text = in_ascii(cell)
    if ambiguous := AMBIGUOUS.fullmatch(text):
        if mark == ".":
            return float(text.replace(",", ""))
        # Among decimal commas, `1.234` is as likely pasted in from elsewhere as a thousand.
        return float(text.replace(",", ".")) if ambiguous[1] == mark else None
    if PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if grouped := GROUPED.fullmatch(text):
        return float(text.replace(grouped[1], "").replace(",", "."))
    return None


def fault(cell: Cell, mark: str | None) -> tuple[str, str]:
    """Why a filled cell is not a finite number, and the fix."""
    text = as_text(cell)
    shown = f"`{text}`" if len(text) <= 40 else f"`{text[:40]}...`"
    if SPREADSHEET_ERROR.fullmatch(text):
        return f"{shown} is a spreadsheet error", "repair the formula, or clear the cell"
    if ambiguous := AMBIGUOUS.fullmatch(plain := in_ascii(text)):
        whole, part = plain.split(ambiguous[1])
        cause = "other cells have decimal commas" if mark else "the other cells do not settle it"
        fix = f"write {whole}{part} or " + (f"{whole},{part}" if mark else f"{whole}.{part}0")
        return f"{shown} may have a decimal mark or a thousands separator, and {cause}", fix
    if INFINITY.fullmatch(text) or is_number(cell):
        return f"{shown} is not finite", "write a finite number, or clear the cell"
    if DATE.fullmatch(text):
        fix = "write the time since the start; if a number was meant, retype it in a number cell"
        return f"{shown} is a date or a time of day", fix
    if CENSORED.fullmatch(text):
        fix = (
            "write the measured value if the instrument kept it; clearing the cell drops the "
            "observation, which biases a fit, as does writing 0 or the limit"
        )
        return f"{shown} is a censored value, not a number", fix
    if text.endswith("*") and is_number(text[:-1]):
        fix = "clear the cell to exclude the value, or remove `*` to include it"
        return f"{shown} is not a number: Prism marks an excluded value with `*`", fix
    fix = "write the number alone; start a row of notes with `# ` to skip it"
    return f"{shown} is not a number", fix
