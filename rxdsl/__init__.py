"""Sensitivity and uncertainty studies of reaction networks, from one file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rxdsl.diagnostics import SimulationError, StudyError
from rxdsl.version import __version__

if TYPE_CHECKING:
    from rxdsl.runner.results import Results, open_results
    from rxdsl.study import Study, load, parse

__all__ = [
    "Results",
    "SimulationError",
    "Study",
    "StudyError",
    "__version__",
    "load",
    "open_results",
    "parse",
]


def __getattr__(name: str) -> Any:
    """Import the rest on first use, so that `import rxdsl` and `rxdsl --help` are instant."""
    if name not in __all__:
        raise AttributeError(f"module 'rxdsl' has no attribute {name!r}")
    home = "runner.results" if name in ("Results", "open_results") else "study"
    return getattr(import_module(f"rxdsl.{home}"), name)


def __dir__() -> list[str]:
    return __all__
