"""What the reader needs to know about the study that reads a table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StudyUnits:
    """The study's `time` and `amounts` settings, as written."""

    time: str | None = None
    amounts: str | None = None


@dataclass(frozen=True)
class TableUsage:
    units: StudyUnits = StudyUnits()
    measured_columns: frozenset[str] = frozenset()  # only these may have replicate columns
    compared_labels: frozenset[str] = frozenset()  # string literals, case-folded
    has_measurements: bool = True  # false for a table of cases


DEFAULT_USAGE = TableUsage()
