"""Choose the devices and the precision that a model runs in."""

from typing import Any

import torch
import transformers

from analyze.errors import RanklensError
from reports.locale import tr

_DTYPE = "torch_dtype" if transformers.__version__.startswith("4.") else "dtype"


def placement(
    config: Any, model_class: Any = None, device: str | None = None, dtype: str | None = None
) -> dict[str, Any]:
    """Return the keywords of `from_pretrained` that place a model.

    Args:
        config: The model's config.
        model_class: Its class. Without it, the model is not spread over several GPUs.
        device: The value of --device. By default all CUDA GPUs, another accelerator, or the CPU.
        dtype: The value of --dtype. By default float32 on a CPU, and half precision on a GPU.
    """
    first = _device(device)
    chosen = getattr(torch, dtype) if dtype else _default_dtype(first, saved_dtype(config))
    if first.type == "cpu":
        return {_DTYPE: chosen}
    # transformers can only spread a model that says which of its modules must stay whole.
    can_spread = getattr(model_class, "_no_split_modules", None) is not None
    spread = device is None and first.type == "cuda" and can_spread
    return {_DTYPE: chosen, "device_map": "auto" if spread else {"": first}}


def saved_dtype(config: Any) -> str:
    """The dtype that the weights were saved in, such as "bfloat16"."""
    return str(getattr(config, _DTYPE, None) or "float32").removeprefix("torch.")


def _default_dtype(device: torch.device, saved: str) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    # Other models may overflow in float16, as T5 and Gemma do. bfloat16 has float32's range.
    if saved == "float16":
        return torch.float16
    is_emulated = device.type == "cuda" and not torch.cuda.is_bf16_supported(False)
    return torch.float32 if is_emulated else torch.bfloat16


def _device(name: str | None) -> torch.device:
    if name is None:
        found = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
        return found or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RanklensError(tr("--device {name} is not available", name=name)) from error
