"""Atomic replacement of the files that `convert`, `compile` and `new` write."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from rxdsl.diagnostics import mistake


def write_files_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write all files or none. A file keeps its permissions, and a symlink its target.

    Raises
    ------
    StudyError
        If a file cannot be written; every file then has its previous content.
    """
    with ExitStack() as cleanup, ExitStack() as rollback:
        staged_files = {}
        for path, content in contents.items():
            with report_write_errors(path):
                if path.exists() and not path.is_file():  # a device or a pipe is not replaced
                    path.write_bytes(content)
                else:
                    staged_files[path] = cleanup.enter_context(_stage_file(path.resolve(), content))
        for path, staged_file in staged_files.items():
            with report_write_errors(path):
                target = path.resolve()
                previous_content = target.read_bytes() if target.exists() else None
                staged_file.replace(target)
                rollback.callback(_restore_file, target, previous_content)
        rollback.pop_all()


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `StudyError` that names `path`."""
    try:
        yield
    except OSError as error:
        hint = None
        if isinstance(error, PermissionError):
            hint = "check its permissions, and close any program that has it open"
        raise mistake("output", f"cannot write `{path}`: {error.strerror}", hint=hint) from None


@contextmanager
def _stage_file(target: Path, content: bytes) -> Iterator[Path]:
    """Yield a temporary file in the directory of `target`, with its group and permissions."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staged_file = target.with_name(f".rxdsl-{uuid4().hex}.tmp")
    try:
        with staged_file.open("xb") as file:
            if target.exists():
                target.open("r+b").close()  # a rename alone would ignore write protection
                _copy_permissions(target, staged_file)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield staged_file
    finally:
        staged_file.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    if hasattr(os, "chown"):
        status = source.stat()
        with suppress(OSError):  # the group needs membership, and the owner needs root
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    shutil.copymode(source, destination)


def _restore_file(target: Path, content: bytes | None) -> None:
    with report_write_errors(target):
        if content is None:
            target.unlink()
        else:
            with _stage_file(target, content) as staged_file:
                staged_file.replace(target)
