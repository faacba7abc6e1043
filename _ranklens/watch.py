"""Wait for a process to import a trainer's module, and then wrap the methods that start training.

Every Python process under `analyze record` imports this file when it starts. So it imports almost
nothing, and keeps to syntax that old releases of Python can read.
"""

import functools
import importlib.util
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# By module: a class, its method, and the function of `_ranklens.trainers` that goes around it.
_LIGHTNING = ("Trainer", "_run_stage", "run_lightning_stage")
_METHODS = {
    "transformers.trainer": ("Trainer", "train", "train"),
    # A subclass with a train() of its own still sends this event.
    "transformers.trainer_callback": ("CallbackHandler", "on_train_begin", "begin_training"),
    "lightning.pytorch.trainer.trainer": _LIGHTNING,
    "pytorch_lightning.trainer.trainer": _LIGHTNING,
}


def _wrap(module: "ModuleType") -> None:
    owner_name, method_name, around = _METHODS[module.__name__]
    owner = getattr(module, owner_name, None)
    method = getattr(owner, method_name, None)
    if method is None:
        return

    @functools.wraps(method)
    def wrapper(self: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        from _ranklens import trainers

        return getattr(trainers, around)(self, functools.partial(method, self, *args, **kwargs))

    setattr(owner, method_name, wrapper)


class _Watcher:
    """An import hook. It lets the usual finders load a module, and wraps the module afterwards."""

    def __init__(self) -> None:
        self._asking: Any = set()  # the names for which the other finders are being asked

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _METHODS or name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.remove(name)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_wrap(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == name:
                    _wrap(module)

            loader.exec_module = execute_and_wrap
        return spec


sys.meta_path.insert(0, _Watcher())
for _name in _METHODS.keys() & sys.modules.keys():
    _wrap(sys.modules[_name])
