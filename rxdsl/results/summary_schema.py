"""The structure of `summary.json`, checked before any of its values is used."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple


class Field(NamedTuple):
    container_type: type
    item_type: type | tuple[type, ...] = object  # of a list's items or a mapping's values
    required: bool = True


SUMMARY_FIELDS = {
    "title": Field(str),
    "seed": Field(int),
    "set": Field(dict, (int, float)),
    "versions": Field(dict, str),
    "sources": Field(dict, str),
    "data": Field(dict, str),
    "analyses": Field(dict, dict),
    "outdated": Field(dict, dict),
    "failed": Field(dict, str),
    "cautions": Field(list, str),
    "files": Field(list, str),
    "drawn": Field(dict, str, required=False),
}
ENTRY_FIELDS = {"file": Field(str), "sha256": Field(str), "key": Field(dict, str)}


def find_schema_violations(summary: Any) -> Iterator[str]:
    """Yield descriptions of what is invalid. Each check assumes that earlier ones have passed."""
    if not isinstance(summary, dict) or type(summary.get("format_version")) is not int:
        yield "`format_version` is missing or is not an integer"
    yield from _check_fields(summary, SUMMARY_FIELDS, "")
    if not summary["sources"]:
        yield "`sources` is empty"
    if not all(summary["failed"].values()):
        yield "`failed` has an empty message"
    file_names = list(summary["files"])
    for group in ("analyses", "outdated"):
        for name, entry in summary[group].items():
            yield from _check_fields(entry, ENTRY_FIELDS, f"{group}.{name}.")
            file_names.append(entry["file"])
    for file_name in file_names:
        if not _is_relative_path(file_name):
            yield f"{file_name!r} is not a file inside the results directory"


def _check_fields(record: dict[str, Any], fields: dict[str, Field], prefix: str) -> Iterator[str]:
    for name, field in fields.items():
        if name not in record:
            if field.required:
                yield f"`{prefix}{name}` is missing"
            continue
        value = record[name]
        if not isinstance(value, field.container_type):
            yield f"`{prefix}{name}` has type {type(value).__name__}"
        elif isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                if not isinstance(item, field.item_type):
                    yield f"`{prefix}{name}` has an item of type {type(item).__name__}"


def _is_relative_path(name: str) -> bool:
    path = PurePosixPath(name)
    is_portable = {"\\", ":", "\0"}.isdisjoint(name)
    return is_portable and bool(path.parts) and ".." not in path.parts and not path.is_absolute()
