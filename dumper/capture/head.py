"""Logits from hidden states, for trainers whose loss never builds them.

Multiplying by the head's weight is wrong wherever a model caps or scales its logits (Gemma,
Granite, Cohere). So the model class's own `forward` runs, on a copy whose backbone only gives
back the given states. The real model is not touched, and none of its hooks fire.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dumper.capture.model import is_shard
from dumper.errors import CannotCapture


class ShardedHead(CannotCapture):
    """The output head is sharded, so running it would need a collective."""


def catch_gathered(model: Any, caught: Callable[[Tensor], None]) -> Callable[[], None]:
    """Call `caught` just before ZeRO-3 frees a gathered weight of the head.

    A fused loss gathers the head itself, and no torch hook fires meanwhile. The returned function
    removes the patch.
    """
    layer = model.get_output_embeddings() if backbones(model) else None
    weights = [] if layer is None else [w for w in layer.parameters() if hasattr(w, "ds_id")]

    def partition(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        for weight in filter(_is_gathered, weights):
            caught(weight)
        return original(*args, **kwargs)

    undo = ExitStack()
    for weight in weights:
        undo.callback(setattr, weight, "partition", weight.partition)
        weight.partition = partial(partition, weight.partition)
    return undo.close


def _is_gathered(weight: Any) -> bool:
    return getattr(getattr(weight, "ds_status", None), "name", None) == "AVAILABLE"


def backbones(model: Any) -> list[nn.Module]:
    """The modules that may yield the last hidden states. OPT skips its own for the decoder."""
    backbone = getattr(model, "base_model", model)
    if backbone is model or not hasattr(model, "get_output_embeddings"):
        return []
    if getattr(model.config, "is_encoder_decoder", False):
        return []
    decoder = getattr(backbone, "decoder", None)
    return [backbone, decoder] if isinstance(decoder, nn.Module) else [backbone]


@contextmanager
def before_head(model: Any, change: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
    """Within the block, show `change` the hidden states that reach the model's output head.

    Args:
        model: A transformers model. If it has no output head, `change` is never called.
        change: Gets `[batch, length, hidden]` states. It returns what the head is given in their
            place, or None to leave them. It may raise to end the forward pass.
    """

    def hook(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        changed = change(args[0]) if args and args[0].ndim == 3 else None
        return None if changed is None else (changed, *args[1:])

    head = model.get_output_embeddings() if hasattr(model, "can_generate") else None
    with nullcontext() if head is None else head.register_forward_pre_hook(hook):
        yield


class _States:
    """A backbone's output that has hidden states and nothing else."""

    def __init__(self) -> None:
        self.last_hidden_state: Tensor | None = None

    def __getitem__(self, index: int | slice) -> Any:
        return (self.last_hidden_state,)[index]

    def __getattr__(self, name: str) -> None:
        return None


class OutputHead:
    """Everything in a model after its backbone.

    `copy_weights` is for FSDP, which frees the gathered weights when the forward pass ends.
    `gathered` holds whole weights of ZeRO-3, by the id of their parameter.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        copy_weights: bool = False,
        gathered: Mapping[int, Tensor] | None = None,
    ) -> None:
        self._gathered = gathered or {}
        self._states = _States()
        self._backbones = backbones(model)
        self._copy_weights = copy_weights
        self._model = self._without_backbone(model)

    def __call__(self, hidden: Tensor, autocast: torch.dtype | None) -> Tensor:
        """[n, hidden] to [n, vocabulary]."""
        self._states.last_hidden_state = hidden[None]
        ids = torch.zeros((1, len(hidden)), dtype=torch.long, device=hidden.device)
        # A cached cast made without gradients would be reused by the next training batch.
        precision = torch.autocast(
            hidden.device.type, autocast, enabled=autocast is not None, cache_enabled=False
        )
        with torch.no_grad(), precision:
            return type(self._model).forward(self._model, input_ids=ids).logits[0]

    def _without_backbone(self, module: nn.Module) -> nn.Module:
        twin = object.__new__(type(module))
        state = vars(twin)
        state.update(vars(module), training=False, _compiled_call_impl=None)
        state.update({name: OrderedDict() for name in state if "_hooks" in name})
        is_backbone = module in self._backbones
        state["_modules"] = {
            name: child
            if child is None or (is_backbone and child not in self._backbones)
            else self._without_backbone(child)
            for name, child in module._modules.items()
        }
        if is_backbone:
            states = self._states
            state["forward"] = lambda *args, **kwargs: states
        else:
            state["_parameters"] = {
                name: None if weight is None else self._usable(weight)
                for name, weight in module._parameters.items()
            }
        return twin

    def _usable(self, weight: Tensor) -> Tensor:
        if id(weight) in self._gathered:
            return self._gathered[id(weight)]
        if is_shard(weight) and not _is_gathered(weight):
            raise ShardedHead(
                "batches are recorded without ranks, because the trainer computes no logits and "
                "the output head is sharded. Use a loss that computes logits or, with FSDP, do not "
                "call fully_shard on the output head separately"
            )
        return weight.detach().clone() if self._copy_weights else weight
