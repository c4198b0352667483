"""Converts a column of clock times, such as 1:10:30, to seconds."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from rxdsl.diagnostics import StudyError
from rxdsl.model.tables.cells import CLOCK_TIME, Cell, Duration, as_text
from rxdsl.model.tables.vocabulary import parse_time_unit

MINUTE = 60
HOUR = 3600
DAY = 86_400
EARLIEST_TIME_OF_DAY = 6 * HOUR  # a series that starts this late may be wall-clock times
LATE_EVENING = 22 * HOUR
HOURS_FORMAT = re.compile(r"\b(h?h\]?|hours?|hrs?):(mm?|min\w*)\b", re.IGNORECASE)
MINUTES_FORMAT = re.compile(r"(?<!:)\b(m?m\]?|min\w*):(ss?|sec\w*)\b", re.IGNORECASE)
ELAPSED_LABEL = re.compile(r"elapsed|duration", re.IGNORECASE)
ELAPSED_HINT = (
    "for times of day, write the time since the start; for durations, write `elapsed` in a row "
    "of units under the header"
)

MakeError = Callable[[int, str, str], StudyError]  # from a row index, the cause and the fix


def parse_clock_times(
    column: Sequence[Cell], heading: str, make_error: MakeError
) -> dict[int, float]:
    """Return seconds by row index, for the cells that are clock times.

    `heading` is the column's name with its units, which may say how to read the cells.
    """
    seconds: dict[int, float] = {}
    leading_unit = _find_leading_unit(heading)
    for row, cell in enumerate(column):
        if not (match := CLOCK_TIME.fullmatch(as_text(cell))):
            continue
        first, second = int(match["first"]), int(match["second"])
        fraction = float("0." + (match["fraction"] or "0"))
        if match["third"]:
            days = int(match["days"] or 0)
            seconds[row] = days * DAY + first * HOUR + second * MINUTE + int(match["third"])
            seconds[row] += fraction
        elif match["fraction"] or leading_unit == MINUTE:
            seconds[row] = first * MINUTE + second + fraction
        elif leading_unit == HOUR or first == second == 0:
            seconds[row] = first * HOUR + second * MINUTE
        else:
            hint = (
                f"write {cell}:00 or {first // 60}:{first % 60:02}:{second:02}, or put `h:mm` or "
                "`mm:ss` in a row of units under the header"
            )
            raise make_error(row, f"`{cell}` may be hours and minutes or minutes and seconds", hint)

    if MINUTES_FORMAT.search(heading):
        _reject_minutes_stored_as_hours(column, seconds, make_error)
    is_elapsed = ELAPSED_LABEL.search(heading) or any(isinstance(c, Duration) for c in column)
    if seconds and not is_elapsed and leading_unit != MINUTE and max(seconds.values()) < DAY:
        _reject_times_of_day(column, seconds, make_error)
    return seconds


def _find_leading_unit(heading: str) -> float | None:
    """Return the seconds per unit of the first field in `a:bb`, if the heading gives them."""
    if HOURS_FORMAT.search(heading):
        return None if re.search(r":\w+:", heading) else HOUR
    return MINUTE if MINUTES_FORMAT.search(heading) else parse_time_unit(heading)


def _reject_minutes_stored_as_hours(
    column: Sequence[Cell], seconds: dict[int, float], make_error: MakeError
) -> None:
    """A spreadsheet stores a typed 1:30 as 1:30:00, whatever the heading says."""
    rows = [row for row, value in seconds.items() if value]
    if rows and all(re.fullmatch(r"\d+:\d+:00", as_text(column[row])) for row in rows):
        cause = f"`{column[rows[0]]}` has hours, but the heading says minutes and seconds"
        raise make_error(rows[0], cause, "write 0:01:30 for 90 seconds, or correct the heading")


def _reject_times_of_day(
    column: Sequence[Cell], seconds: dict[int, float], make_error: MakeError
) -> None:
    first_row = next(iter(seconds))
    if seconds[first_row] >= EARLIEST_TIME_OF_DAY:
        cause = f"`{column[first_row]}` may be a time of day or a duration"
        raise make_error(first_row, cause, ELAPSED_HINT)
    for (_, previous), (row, current) in pairwise(seconds.items()):
        if previous >= LATE_EVENING and current <= DAY - LATE_EVENING:
            cause = f"`{column[row]}` may start a new series or continue past 24 hours"
            hint = (
                "write 24:30:00 for a time past 24 hours; for a new series, write `elapsed` in a "
                "row of units under the header"
            )
            raise make_error(row, cause, hint)
