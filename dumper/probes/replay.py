"""Keep the arguments of the model's forward pass, so that the audit can repeat it with changes."""

import inspect
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dumper.capture.head import backbones, before_head
from dumper.capture.logits import logits_of
from dumper.capture.model import unwrap, virtual_tokens
from dumper.probes.isolation import isolated

_FEATURES = 512  # of each position's logits, evenly spaced
_POSITIONS = 128  # in each call of the output head
# Arguments of transformers' models that only serve the loss.
_FOR_THE_LOSS = (
    *("labels", "shift_labels", "loss_mask", "logits_to_keep", "num_items_in_batch"),
    "fused_lm_head",
)
_SOURCE_SIDE = ("input_ids", "attention_mask", "position_ids", "token_type_ids", "inputs_embeds")
TARGET_SIDE = ("labels", "decoder_input_ids", "decoder_attention_mask", "decoder_position_ids")

Key = int | str  # a positional argument's place, or a keyword


class CannotAudit(Exception):
    """Its argument is one of `format.AUDIT_OBSTACLES`."""


@dataclass(frozen=True)
class ModelCall:
    """The arguments of one forward pass."""

    arguments: dict[Key, Any]
    autocast: torch.dtype | None
    learns: bool = True  # made with gradients on

    def changed(self, change: Callable[[Key, Tensor], Tensor]) -> "ModelCall":
        """With `change` applied to each tensor, in mappings too."""

        def visit(key: Key, value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: visit(name, item) for name, item in value.items()}
            return change(key, value) if isinstance(value, Tensor) else value

        return replace(self, arguments=visit("", self.arguments))

    def tensors(self) -> dict[Key, Tensor]:
        found: dict[Key, Tensor] = {}
        self.changed(found.setdefault)
        return found

    def find(self, ids: Tensor, name: str) -> Key | None:
        """The argument that holds these ids, whether batch-first or time-major."""
        for key, value in sorted(self.tensors().items(), key=lambda item: item[0] != name):
            if value.ndim == 2 and not value.is_floating_point():
                sides = (side for side in (value, value.T) if side.shape == ids.shape)
                if any(torch.equal(side.cpu().long(), ids) for side in sides):
                    return key
        return None

    def unnamed(self, *known: Key) -> bool:
        """Whether some tensor's name does not say which sequence it runs along."""
        named = (*_SOURCE_SIDE, *TARGET_SIDE, *known)
        return any(key not in named and value.ndim for key, value in self.tensors().items())

    def columns(self, chosen: Tensor, length: int, fixed: Container[Key]) -> "ModelCall":
        """Only some positions of the input. Masks over pairs of positions are cut both ways.

        The arguments in `fixed` do not run along the input, and stay whole.
        """

        def take(key: Key, value: Tensor) -> Tensor:
            axes = [axis for axis in range(value.ndim) if value.shape[axis] == length]
            for axis in axes[:1] if key in _SOURCE_SIDE and value.ndim < 4 else axes:
                value = value.index_select(axis, chosen.to(value.device))
            return value

        return self.changed(lambda key, value: value if key in fixed else take(key, value))


class _Sampled(Exception):
    """Ends a forward pass at the output head. Its argument is some of each position's logits."""


def _sample_logits(model: Any, states: Tensor) -> None:
    """Run the head on a few positions at a time, since whole logits may not fit in memory."""
    head, chunks = model.get_output_embeddings(), states.flatten(0, 1).split(_POSITIONS)
    logits = torch.cat([_features(head.forward(chunk[None])[0]) for chunk in chunks])
    raise _Sampled(logits.unflatten(0, states.shape[:2]))


def _features(output: Tensor) -> Tensor:
    return output[..., :: max(1, output.shape[-1] // _FEATURES)].clone()


class Replayer:
    """Notes how the loop calls its model, and repeats such calls without affecting training."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.passes = 0
        self.dtype = torch.float32  # the coarsest that the outputs came in
        self._seen: ModelCall | None = None

        # A closure, so that a deep copy of the model does not copy this object.
        def keep(module: nn.Module, args: Any, kwargs: Any) -> None:
            learns = torch.is_grad_enabled()
            # A teacher's or a metric's pass does not replace the one that is trained on.
            if module is model and (learns or self._seen is None or not self._seen.learns):
                self._seen = ModelCall(dict(enumerate(args)) | kwargs, self._autocast(), learns)

        self._hook = model.register_forward_pre_hook(keep, with_kwargs=True)

    def _autocast(self) -> torch.dtype | None:
        kind = next(self.model.parameters()).device.type
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None

    def release(self) -> None:
        self._hook.remove()
        self._seen = None

    def real_call(self, batch: Mapping[str, Tensor], keeps_labels: bool) -> ModelCall:
        """The call that was seen, or else the one that the batch implies."""
        call, inner = self._seen, unwrap(self.model)
        self.release()
        if call is None:
            names = inspect.signature(inner.forward).parameters
            arguments: dict[Key, Any] = {key: batch[key] for key in batch if key in names}
            call = ModelCall(arguments, self._autocast())
        if not hasattr(inner, "can_generate"):
            return call
        # Without labels there is no loss to pay for, and fused losses leave the logits alone.
        given = call.arguments
        unused = set(_FOR_THE_LOSS) - ({"labels"} if keeps_labels else set())
        return replace(call, arguments={key: given[key] for key in given if key not in unused})

    def __call__(self, call: ModelCall, *, training: bool) -> Tensor:
        """Some of each position's logits, or of its hidden state where the model makes none.

        The random state is put back after each pass, so equal shapes get equal dropout.
        """
        self.passes += 1
        given = call.changed(lambda _, value: value.detach().clone()).arguments
        args = [given[key] for key in given if isinstance(key, int)]
        kwargs = {key: given[key] for key in given if isinstance(key, str)}
        device = next(self.model.parameters()).device.type
        inner, states = unwrap(self.model), list[Any]()
        hooks = [
            part.register_forward_hook(lambda _, __, output: states.append(output))
            for part in backbones(inner)
        ]
        sampling = before_head(inner, partial(_sample_logits, inner))
        precision = torch.autocast(
            device, call.autocast, enabled=call.autocast is not None, cache_enabled=False
        )
        try:
            with isolated(self.model, dropout=training), precision, sampling:
                output = logits_of(self.model(*args, **kwargs))
        except _Sampled as sampled:
            output = sampled.args[0]
        finally:
            for hook in hooks:
                hook.remove()
        if output is None or output.ndim != 3:
            output = getattr(states[-1], "last_hidden_state", None) if states else None
        if output is None:
            raise CannotAudit("no-output")
        for dtype in (output.dtype, call.autocast or output.dtype):
            self.dtype = max(self.dtype, dtype, key=lambda kind: torch.finfo(kind).eps)
        return _features(output).float().cpu()

    @property
    def takes_positions(self) -> bool:
        """Whether transformers' generation would give it positions that skip the padding."""
        inner = unwrap(self.model)
        named = "position_ids" in inspect.signature(inner.forward).parameters
        return named and hasattr(inner, "can_generate") and not virtual_tokens(self.model)
