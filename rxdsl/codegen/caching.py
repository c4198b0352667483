"""numba's cache, made to survive a read-only disk, a damaged entry, and a home on many CPUs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any

from numba import config
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from rxdsl.codegen.native import host


class _FilesForThisCpu(CompileResultCacheImpl):
    """Two CPUs that fill one index at once could each be given the other's code."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        cpu = sha256(repr(host()).encode()).hexdigest()[:12]
        return f"{super().get_filename_base(fullname, abiflags)}.{cpu}"


class _Forgiving(FunctionCache):
    """A damaged entry is compiled again, and a full disk does without."""

    def load_overload(self, *args: object) -> object:
        try:
            return super().load_overload(*args)
        except Exception:  # a damaged entry can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *args: object) -> None:
        with suppress(Exception):
            super().save_overload(*args)


class _ForThisCpu(_Forgiving):
    _impl_class = _FilesForThisCpu

    def load_overload(self, signature: object, context: object) -> object:  # type: ignore[override]
        """numba would first import all that it can compile, which cached code has no need of."""
        with suppress(Exception):
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        return super().load_overload(signature, context)


@contextmanager
def enable_jit() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT, which stays in force for the caller's own functions.

    The engines call kernels by address, so they cannot run as Python.
    """
    with global_compiler_lock:
        disable_jit = config.DISABLE_JIT
        config.DISABLE_JIT = 0
        try:
            yield
        finally:
            config.DISABLE_JIT = disable_jit


class AlwaysJitDispatcher(CPUDispatcher):
    def compile(self, signature: object) -> Any:
        with enable_jit():  # numba's own overloads are decorated while it compiles
            return super().compile(signature)


def cached(compiler: Any) -> Any:
    """For a numba function that has not been compiled yet."""
    with suppress(RuntimeError):  # no folder is writable
        compiler._cache = _ForThisCpu(compiler.__wrapped__)
    return compiler
