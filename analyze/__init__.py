"""Read and explain ranklens dumps. Exports are lazy, so that the CLI starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from analyze.errors import RanklensError

if TYPE_CHECKING:
    from analyze.dump import Dump, load

__all__ = ["Dump", "RanklensError", "load"]


def __getattr__(name: str) -> Any:
    if name in ("Dump", "load"):
        return getattr(import_module("analyze.dump"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
