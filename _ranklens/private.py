"""Import ranklens's packages into a user's process without taking their names.

`dumper` is loaded as `_ranklens.dumper`, and so on. The import statements in these copies are
redirected to each other, so the user's `import reports` still finds the user's reports.py.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from _ranklens.launch import PACKAGES, ROOT


def load(name: str) -> Any:
    """Import the private copy of a module, such as "dumper.recorder"."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    return import_module(f"{__package__}.{name}")


def import_own(name: str) -> Any:
    """Import a module as usual, or its private copy if a project's module hides a package."""
    for package in PACKAGES:
        spec = find_spec(package)
        own = os.path.join(ROOT, package, "__init__.py")
        if not (spec and spec.origin and os.path.samefile(spec.origin, own)):
            return load(name)
    return import_module(name)


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    package = name.partition(".")[0]
    if level or package not in PACKAGES:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{__package__}.{name}", globals, locals, fromlist)
    return module if fromlist else load(package)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _BUILTINS
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        prefix, _, inner = name.partition(".")
        if prefix != __package__ or inner.partition(".")[0] not in PACKAGES:
            return None
        spec = PathFinder.find_spec(name, [os.path.join(ROOT, *inner.split(".")[:-1])])
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


_BUILTINS = {**vars(builtins), "__import__": _import}
_FINDER = _Finder()
