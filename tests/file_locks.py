"""A mock of Windows' refusal to rename, replace or remove a file that another program has open."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def lock_file(locked_path):
    def wrap_function(function):
        def refuse_locked_path(*paths, **options):
            if locked_path.resolve() in [Path(path).resolve() for path in paths]:
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return function(*paths, **options)

        return refuse_locked_path

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink", "remove"):
            patch.setattr(os, name, wrap_function(getattr(os, name)))
        yield
