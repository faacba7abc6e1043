"""How a model rounds, which decides what the audit's experiments can show."""

from typing import Any

import torch
from torch import nn

from dumper.probes.isolation import isolated

_TF32 = 2.0**-10
_OUTLIER = 100.0


def rounding_error(model: nn.Module, output: torch.dtype) -> float:
    """The relative error of the coarsest arithmetic in a model whose output has this dtype."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    # Accelerate hides its autocast inside forward(), and hands out float32.
    hidden = [torch.bfloat16] * hasattr(model, "_original_forward")
    kinds = {output, *hidden, *(weight.dtype for weight in weights)}
    rounds = any(weight.is_cuda for weight in weights) and _uses_tf32()
    return max(_TF32 * rounds, *(torch.finfo(kind).eps for kind in kinds))


def _uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # Before torch 2.9 there is only `allow_tf32`. Later it raises once the new setting is used.
    precision = getattr(matmul, "fp32_precision", None)
    return matmul.allow_tf32 if precision is None else precision == "tf32"


def layers_mix_tokens(model: nn.Module) -> bool:
    """Whether the output of a linear layer for one token depends on the other tokens.

    So it does in LLM.int8, which picks outlier columns over the whole batch, and wherever
    activations are quantized with one scale. One layer of each unusual kind is tried.
    """
    kinds: dict[tuple[type, type], nn.Module] = {}
    for layer in model.modules():
        if isinstance(getattr(layer, "in_features", None), int):
            kinds.setdefault((type(layer), type(getattr(layer, "weight", None))), layer)
    kinds.pop((nn.Linear, nn.Parameter), None)
    like = next(weight for weight in model.parameters() if weight.is_floating_point())
    return any(_mixes(layer, like) for layer in kinds.values())


def _mixes(layer: Any, like: torch.Tensor) -> bool:
    with isolated(layer, dropout=False):
        calm = torch.randn(1, 32, layer.in_features)
        loud = calm.clone()
        loud[0, -1, ::2] = _OUTLIER
        device = next(layer.parameters(), like).device
        try:
            first, second = (layer(x.to(device, like.dtype))[0, 0] for x in (calm, loud))
        except Exception:  # it is not called with a single tensor, so it is no linear layer
            return False
    return not torch.equal(first, second)
