"""Modules that are imported on first use.

Public signatures name their types through these, so that `inspect.signature` and
`typing.get_type_hints` can evaluate the annotations while `rxdsl check` imports none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["xarray"]


class _LazyModule:
    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module_name), name)


if TYPE_CHECKING:
    import xarray
else:
    xarray = _LazyModule("xarray")
