"""The results folder: writes it without harming what is there, and reads it back.

`summary.json` lists every file that rxdsl wrote. No other file is ever replaced or removed.
"""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from itertools import count
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np

from rxdsl.diagnostics import Diagnostic, SimulationError, StudyError, mistake
from rxdsl.resources import place
from rxdsl.results.summary_schema import find_schema_violations

if TYPE_CHECKING:
    from xarray import Dataset

FORMAT_VERSION = 1
SUMMARY, REPORT, MODEL_FOLDER = "summary.json", "report.html", "the-model"
WORKSHOP, LOCK, STAGED = ".rxdsl", "lock", "staged-"  # a folder for work in progress
SUMMARY_BACKUP = f"{WORKSHOP}/{SUMMARY}"
LONGEST_STEM = 60
WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


class InvalidSummaryError(StudyError):
    """`summary.json` is truncated, malformed or another program's."""


class LockedFileError(SimulationError):
    """A file cannot be renamed, as on Windows while another program has it open."""


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """A stem for each analysis, distinct even where a file system ignores letter case."""
    stems: dict[str, str] = {}
    taken = set()
    for name in names:
        stem = name[:LONGEST_STEM]
        if stem.casefold() in taken or WINDOWS_DEVICES.fullmatch(stem):
            stem = f"{stem}-{len(stems) + 1}"  # no name has a hyphen
        taken.add(stem.casefold())
        stems[name] = stem
    return stems


def read_summary(folder: Path, name: str = SUMMARY) -> dict[str, Any] | None:
    """Return the validated summary, or None if the file does not exist."""
    path = folder / name
    try:
        summary = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise mistake("results", f"cannot read `{path}`: {error.strerror}") from None
    except ValueError, RecursionError:
        violation: str | None = "it is not valid JSON"
    else:
        version = summary.get("format_version") if isinstance(summary, dict) else None
        if type(version) is int and version > FORMAT_VERSION:
            message = (
                f"`{folder}` has results in format {version}; this rxdsl reads {FORMAT_VERSION}"
            )
            raise mistake("results", message, hint="upgrade rxdsl")
        violation = next(find_schema_violations(summary), None)
    if violation is None:
        return summary
    hint = "restore or move it, or choose another results directory"
    if name == SUMMARY and (folder / SUMMARY_BACKUP).is_file():
        hint = "run the study again, which restores it and reuses the results"
    message = f"`{path}` is not a complete rxdsl summary: {violation}"
    raise InvalidSummaryError(Diagnostic("results", message, hint=hint))


def read_summary_or_backup(folder: Path) -> tuple[dict[str, Any] | None, bool]:
    """Return the summary, and whether it is the backup of an invalid `summary.json`."""
    try:
        return read_summary(folder), False
    except InvalidSummaryError:
        if backup := read_summary(folder, SUMMARY_BACKUP):
            return backup, True
        raise


def read_dataset(folder: Path, name: str) -> Dataset:
    import xarray

    try:
        result = xarray.load_dataset(place(folder, name), engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise mistake("results", f"cannot read `{folder / name}`: {error}") from None
    return result.assign_attrs({key: np.asarray(v).tolist() for key, v in result.attrs.items()})


def require_writable(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which one of `names` is somebody else's file."""
    ours = set(_owned(folder))
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise mistake("results", f"cannot write to `{folder}`: {error.strerror}") from None
    for name in names:
        path = place(folder, name)
        blocked = path.parent.is_file() or (path.parent != folder and path.parent.is_symlink())
        if (path.exists() and name not in ours) or blocked:
            why = (
                "rxdsl did not write it"
                if ours
                else f"no whole `{SUMMARY}` says that rxdsl wrote it"
            )
            message = f"`{path.parent if blocked else path}` is in the way, and {why}"
            raise mistake("results", message, hint="move it, or choose another results folder")


def _owned(folder: Path) -> list[str]:
    summary, _ = read_summary_or_backup(folder)
    return [*summary["files"], SUMMARY] if summary else []


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot write to `{folder}`: {error.strerror or error}"
        raise SimulationError(Diagnostic("results", message)) from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when a process dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / WORKSHOP / LOCK, blocking=False)
    with _writing(folder):
        (folder / WORKSHOP).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            hint = "wait for it, or choose another results folder"
            raise mistake("results", f"another run is using `{folder}`", hint=hint) from None
    try:
        yield
    finally:
        lock.release()


def clear_workshop(folder: Path, keep: Collection[str]) -> None:
    """Of what a killed run has left, but for these checkpoints."""
    with _writing(folder):
        for path in (folder / WORKSHOP).iterdir():
            checkpoint = path.name.removesuffix("-journal")
            if path.name.startswith(STAGED) or (
                checkpoint.endswith(".sqlite") and checkpoint not in keep
            ):
                with suppress(PermissionError):  # locked; a later run removes it
                    path.unlink()


@contextmanager
def staged(folder: Path, files: Mapping[str, str | Dataset]) -> Iterator[dict[str, Path]]:
    """Writes the files aside, from where each can take its place in one step."""
    paths = {name: folder / _make_staged_name() for name in files}
    try:
        with _writing(folder):
            for name, content in files.items():
                text = isinstance(content, str)
                with paths[name].open("wb") as file:
                    file.write(content.encode() if isinstance(content, str) else _netcdf(content))
                    if not text or name == SUMMARY:  # a figure can be drawn again
                        file.flush()
                        os.fsync(file.fileno())
            yield paths
    finally:
        for path in paths.values():
            path.unlink(missing_ok=True)


def _make_staged_name() -> str:
    return f"{WORKSHOP}/{STAGED}{uuid4().hex}"


def _netcdf(result: Dataset) -> memoryview:
    """In memory, because HDF5 does not recover from a full disk."""
    buffer = BytesIO()
    result.to_netcdf(buffer, engine="h5netcdf")
    return buffer.getbuffer()


def write_summary(folder: Path, summary: Mapping[str, Any], name: str = SUMMARY) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2)
    with staged(folder, {name: text + "\n"}) as paths:
        move(paths[name], folder, name)


def remove(folder: Path, names: Iterable[str]) -> set[str]:
    """Remove files and the directories that become empty. Return the names of locked files."""
    locked_names = set()
    for name in names:
        path = place(folder, name)
        with _writing(folder):
            try:
                path.unlink(missing_ok=True)
            except PermissionError:
                locked_names.add(name)
        with suppress(OSError):  # it still has files
            path.parent.rmdir()
    return locked_names


def move(path: Path, folder: Path, name: str) -> None:
    destination = place(folder, name)
    with _writing(folder):
        destination.parent.mkdir(exist_ok=True)
        try:
            path.replace(destination)
        except PermissionError as error:
            locked_path = destination if path.name.startswith(STAGED) else path
            message = f"cannot replace `{locked_path}`: {error.strerror}"
            hint = "close any program that has it open, and run again; saved results are reused"
            raise LockedFileError(Diagnostic("results", message, hint=hint)) from None


def remove_all_or_none(
    folder: Path, names: Collection[str], edited_names: Collection[str]
) -> dict[str, str]:
    """Remove `names`, but rename `edited_names`. Return the new name of each of those.

    Raises
    ------
    LockedFileError
        If one of the files is locked; all of them then keep their names.
    """
    new_names = {}
    with ExitStack() as rollback:
        for name in sorted(name for name in names if place(folder, name).is_file()):
            is_edited = name in edited_names
            new_names[name] = _find_edited_name(folder, name) if is_edited else _make_staged_name()
            move(place(folder, name), folder, new_names[name])
            rollback.callback(move, place(folder, new_names[name]), folder, name)
        rollback.pop_all()
    remove(folder, [new_names[name] for name in new_names if name not in edited_names])
    remove(folder, names)
    return {name: new_names[name] for name in new_names if name in edited_names}


def _find_edited_name(folder: Path, name: str) -> str:
    path = PurePosixPath(name)
    candidates = (f"{path.with_suffix('')}.edited-{index}{path.suffix}" for index in count(1))
    return next(candidate for candidate in candidates if not place(folder, candidate).exists())


def digest(path: Path, name: str = "") -> str | None:
    with suppress(OSError), place(path, name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
