"""Run probes in a job of several processes, so that no process ever waits for ever.

A replicated model is run by one process, which may start no collective. A sharded model is run by
all processes together, and only after they have agreed to.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from dumper.capture.model import is_tensor_parallel, unwrap

# How long a process waits for the others, which may not be recording.
VOTE_SECONDS = 30.0
# What a process reports in place of the number of a module.
_DONE, _FAILED, _ROOT = 0, -1, -2


class Unsafe(Exception):
    """Running the model here could leave a process waiting."""


def is_distributed() -> bool:
    """Whether this is one of several processes of torch.distributed."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


class WithoutCollectives(TorchDispatchMode):
    """A context that raises `Unsafe` in place of a collective, as in sequence parallelism."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in func.namespace:
            raise Unsafe("the model's forward pass communicates with other processes")
        return func(*args, **(kwargs or {}))


def can_run_together(model: nn.Module) -> bool:
    """Whether ZeRO-3 shards this model, or FSDP2 with this model as its root."""
    if not (dist.is_available() and dist.is_initialized()) or is_tensor_parallel(model):
        return False
    weights = list(model.parameters())
    meshes = [weight.device_mesh for weight in weights if hasattr(weight, "device_mesh")]
    if any(mesh.size() != dist.get_world_size() for mesh in meshes):
        return False
    return _is_fsdp2(model) or any(hasattr(weight, "ds_id") for weight in weights)


def _is_fsdp2(module: nn.Module) -> bool:
    return any(kind.__name__ == "FSDPModule" for kind in type(module).__mro__)


def vote(occasion: str) -> bool:
    """Whether all processes have come here. Those that come get the same answer.

    This uses the key-value store and no collective, so a process that never comes does no harm.
    """
    store = dist.distributed_c10d._get_default_store()
    # A script may train several times, and a process that came too late votes alone.
    keys = (f"ranklens/probes/{occasion}/{turn}" for turn in count())
    key = next(key for key in keys if not store.check([key]))
    if store.add(f"{key}/present", 1) == dist.get_world_size():
        return store.compare_set(key, "", "yes") == b"yes"
    with suppress(RuntimeError):
        store.wait([key], timedelta(seconds=VOTE_SECONDS))
    return store.compare_set(key, "", "no") == b"yes"


def from_first_process(value: Any) -> Any:
    """Process 0's value. All processes must call this."""
    values = [value]
    dist.broadcast_object_list(values)
    return values[0]


@contextmanager
def in_lockstep(model: nn.Module, device: torch.device, between_steps: bool) -> Iterator[None]:
    """A context in which all processes run a sharded model, and an error in one stops them all.

    Before a module gathers weights, the processes check that all of them have reached that module.
    A process that fails says so in the check that the others are waiting in. All have then entered
    the same modules. They also leave those, or they would later prefetch different weights.
    """
    has_stopped = False

    def check(place: int, *_: Any) -> None:
        nonlocal has_stopped
        places = torch.tensor([place, -place], device=device)
        dist.all_reduce(places, dist.ReduceOp.MAX)
        highest, lowest = places.tolist()
        if has_stopped := place != _FAILED and highest != -lowest:
            raise RuntimeError("they failed in another process")

    def enter(place: int, hooks: list[int], module: nn.Module, args: Any) -> None:
        _call_on_error(module, hooks, False)
        check(place)
        _call_on_error(module, hooks, True)

    def gather_root(*_: Any) -> None:
        check(_ROOT)
        model.unshard()  # type: ignore[operator]

    with ExitStack() as stack:
        if _is_fsdp2(model) and between_steps:  # a forward pass leaves the root's weights gathered
            stack.callback(model.reshard)  # type: ignore[arg-type]
        if _is_fsdp2(model) and unwrap(model) is not model:  # PEFT generates with the inner model
            stack.enter_context(unwrap(model).register_forward_pre_hook(gather_root))
        for place, module in enumerate(model.modules(), 1):
            # ZeRO-3 prefetches in any module, even one without weights.
            if _is_fsdp2(module) or not _is_fsdp2(model):
                hooks = _sharding_hooks(module)
                stack.callback(_call_on_error, module, hooks, False)
                hook = partial(enter, place, hooks)
                stack.enter_context(module.register_forward_pre_hook(hook, prepend=True))
        try:
            yield
            check(_DONE)
        except Exception:
            if not has_stopped:
                check(_FAILED)
            raise


def _sharding_hooks(module: nn.Module) -> list[int]:
    """The ids of the hooks that FSDP or DeepSpeed runs when this module's forward pass returns."""
    return [
        key
        for key, hook in module._forward_hooks.items()
        if getattr(hook, "__module__", "").startswith(("torch.distributed.", "deepspeed."))
        and key not in module._forward_hooks_always_called
    ]


def _call_on_error(module: nn.Module, hooks: list[int], is_called: bool) -> None:
    """Set the `always_call` option of these forward hooks."""
    for key in hooks:
        if is_called:
            module._forward_hooks_always_called[key] = True
        else:
            module._forward_hooks_always_called.pop(key, None)
