"""Run a model between its forward and backward passes without affecting training."""

import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# An integer buffer over this size holds quantised weights or a fixed mask, and never changes.
_LARGE = 1 << 16


@contextmanager
def isolated(
    model: nn.Module, *, dropout: bool, modes: Mapping[nn.Module, bool] | None = None
) -> Iterator[None]:
    """A context without gradients that restores the model's state and the random state.

    The model is in eval mode, or with `dropout` in its current mode. `modes` gives other values
    of `training` to use as the current ones.
    """
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for device in {weight.device for weight in model.parameters()}:
            if device.type not in ("cpu", "meta"):
                backend = torch.get_device_module(device)
                stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        for module in model.modules():
            stack.callback(_restore, module, dict(vars(module)))
            _isolate(module, dropout and (modes or {}).get(module, module.training))
        stack.enter_context(torch.no_grad())
        # Autocast would hand casts made without gradients to the next training batch.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        if "torch._dynamo" in sys.modules:
            # New shapes would recompile, and could change the kernels that training uses.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _isolate(module: nn.Module, training: bool) -> None:
    state = vars(module)
    # Not `eval()`: an override may merge weights. SyncBatchNorm would run a collective.
    state["training"] = training and not isinstance(module, nn.SyncBatchNorm)
    # Work on copies: writing old values back would invalidate the pending backward pass.
    state["_buffers"] = {name: _copy(buffer) for name, buffer in module._buffers.items()}
    if isinstance(module, nn.Embedding) and module.max_norm is not None:
        state["_parameters"] = {"weight": module.weight.detach().clone()}


def _restore(module: nn.Module, state: dict[str, Any]) -> None:
    vars(module).update(state)
    for added in vars(module).keys() - state.keys():
        del vars(module)[added]


def _copy(buffer: Tensor | None) -> Tensor | None:
    if buffer is None or (buffer.numel() > _LARGE and not buffer.is_floating_point()):
        return buffer
    return buffer.clone()
