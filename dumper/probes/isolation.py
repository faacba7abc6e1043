"""Run a model between its forward and backward passes without affecting training."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

# An integer buffer over this size holds quantised weights or a fixed mask, and never changes.
_LARGE = 1 << 16


@contextmanager
def isolated(model: nn.Module, *, dropout: bool) -> Iterator[None]:
    """A context without gradients that restores the model's state and the random state.

    The model is in eval mode, or with `dropout` in its current mode.
    """
    with ExitStack() as stack:
        stack.enter_context(_random_state(model))
        stack.enter_context(_module_state(model, dropout))
        stack.enter_context(torch.no_grad())
        # Autocast would hand casts made without gradients to the next training batch.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        if "torch._dynamo" in sys.modules:
            # New shapes would recompile, and could change the kernels that training uses.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def _random_state(model: nn.Module) -> Iterator[None]:
    devices = {weight.device for weight in model.parameters()}
    backends = {
        device: torch.get_device_module(device)
        for device in devices
        if device.type not in ("cpu", "meta")
    }
    accelerators = {device: backend.get_rng_state(device) for device, backend in backends.items()}
    cpu, python, numpy = torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(cpu)
        random.setstate(python)
        np.random.set_state(numpy)
        for device, state in accelerators.items():
            backends[device].set_rng_state(state, device)


@contextmanager
def _module_state(model: nn.Module, dropout: bool) -> Iterator[None]:
    saved = [(module, dict(vars(module))) for module in model.modules()]
    try:
        for module, _ in saved:
            state = vars(module)
            # Not `eval()`: an override may merge weights. SyncBatchNorm would run a collective.
            if not dropout or isinstance(module, nn.SyncBatchNorm):
                state["training"] = False
            # Work on copies: writing old values back would invalidate the pending backward pass.
            state["_buffers"] = {name: _copy(buffer) for name, buffer in module._buffers.items()}
            if isinstance(module, nn.Embedding) and module.max_norm is not None:
                state["_parameters"] = {"weight": module.weight.detach().clone()}
        yield
    finally:
        for module, state in saved:
            vars(module).update(state)
            for added in vars(module).keys() - state.keys():
                del vars(module)[added]


def _copy(buffer: Tensor | None) -> Tensor | None:
    if buffer is None or (buffer.numel() > _LARGE and not buffer.is_floating_point()):
        return buffer
    return buffer.clone()
