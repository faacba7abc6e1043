"""Restore all state that changes when a dry run reads a loader and calls a trainer.

That state cannot be listed: a collator may count, a sampler holds a generator, TRL sums its tokens.
So every reachable object is saved, and whatever differs afterwards is restored in place.
"""

import functools
import itertools
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ITEMS = 1_000  # a longer container is data: it is restored, but its items are not looked into
_ELEMENTS = 1 << 22  # likewise for an array, which may be an order that is shuffled in place
_PLAIN = (str, bytes, int, float, type(None), type, ModuleType)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


@contextmanager
def preserved(*roots: Any, apart: Iterable[Any] = ()) -> Iterator[None]:
    """A context that restores all objects reachable from `roots`, except those in `apart`.

    Inside it, each parameter has no gradient, and no hook that would update it.
    """
    with ExitStack() as stack:
        for thing in reachable(roots, apart):
            if restore := _save(thing):
                stack.callback(restore)
        yield


def reachable(roots: Iterable[Any], apart: Iterable[Any] = ()) -> Iterator[Any]:
    """Yield each object that `roots` refer to, directly or not, except those in `apart`."""
    seen, waiting = {id(thing): thing for thing in apart}, list(roots)
    modules: set[str] = set()
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, _PLAIN) or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        waiting += _parts(thing)
        home = thing.__module__ if isinstance(thing, FunctionType) else type(thing).__module__
        if home in sys.modules and home not in modules:  # as in `rng = random.Random(0)`
            modules.add(home)
            waiting += [v for v in vars(sys.modules[home]).values() if _is_generator(v)]
        yield thing


def _is_generator(thing: Any) -> bool:
    return issubclass(type(thing), _GENERATORS) and type(thing) is not random.SystemRandom


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, Tensor | np.ndarray):
        return []
    if isinstance(thing, MethodType):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, FunctionType):
        return [*(thing.__closure__ or ()), thing.__defaults__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, CellType):
        with suppress(ValueError):  # not yet assigned
            return [thing.cell_contents]
    parts: list[Any] = []
    if isinstance(thing, dict | list | tuple | deque) and len(thing) <= _ITEMS:
        parts = list(dict.values(thing) if isinstance(thing, dict) else thing)
        if not isinstance(thing, dict) and parts and isinstance(parts[0], int):
            parts = []
    # Threads, queues and loggers keep running meanwhile, and must not be restored.
    is_standard = type(thing).__module__.partition(".")[0] in sys.stdlib_module_names
    if not is_standard or isinstance(thing, SimpleNamespace):
        parts.append(getattr(thing, "__dict__", None))
    return parts


def _save(thing: Any) -> Callable[[], object] | None:
    """Save one object's state, and return a function that restores it."""
    if _is_generator(thing):
        return _save_generator(thing)
    if isinstance(thing, Tensor):
        return _save_tensor(thing)
    if type(thing) is np.ndarray and thing.flags.writeable and thing.size <= _ELEMENTS:
        return functools.partial(np.copyto, thing, thing.copy())
    if isinstance(thing, CellType):
        with suppress(ValueError):
            return functools.partial(setattr, thing, "cell_contents", thing.cell_contents)
    if isinstance(thing, dict):
        return functools.partial(_refill, thing, list(_items(thing)))
    if isinstance(thing, list | deque | set):
        return functools.partial(_refill, thing, list(thing))
    return None


def _save_generator(thing: Any) -> Callable[[], object]:
    if isinstance(thing, random.Random):
        return functools.partial(thing.setstate, thing.getstate())
    if isinstance(thing, np.random.Generator):
        return functools.partial(setattr, thing.bit_generator, "state", thing.bit_generator.state)
    return functools.partial(thing.set_state, thing.get_state())


def _save_tensor(tensor: Tensor) -> Callable[[], object] | None:
    if tensor.requires_grad and tensor.is_leaf:
        gradient, hooks = tensor.grad, tensor._post_accumulate_grad_hooks or {}
        held, tensor.grad = dict(hooks), None
        hooks.clear()

        def restore() -> None:
            tensor.grad = gradient
            hooks.update(held)

        return restore
    is_plain = type(tensor) is Tensor and tensor.is_cpu and not tensor.is_inference()
    if not is_plain or tensor.requires_grad or tensor.numel() > _ELEMENTS:
        return None
    before, version = tensor.clone(), tensor._version
    return lambda: tensor._version == version or tensor.copy_(before)


def _items(mapping: dict[Any, Any]) -> Any:
    """The items without a subclass's overrides, in the order that hooks are called in."""
    return OrderedDict.items(mapping) if isinstance(mapping, OrderedDict) else dict.items(mapping)


def _refill(container: Any, items: list[Any]) -> None:
    is_dict = isinstance(container, dict)
    flat = itertools.chain.from_iterable if is_dict else iter
    now = _items(container) if is_dict else container
    if len(now) == len(items) and all(a is b for a, b in zip(flat(now), flat(items), strict=True)):
        return
    container.clear()
    if is_dict:
        for key, value in items:
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
