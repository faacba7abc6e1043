"""Forward hooks that capture the inputs and the logits of a trainer's model."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from dumper.capture.head import OutputHead, ShardedHead, backbones, catch_gathered
from dumper.capture.logits import (
    OVERWRITTEN,
    Batch,
    LazyLogits,
    Logits,
    MissingLogits,
    holds_gradients,
    logits_of,
)
from dumper.capture.model import is_sharded, unwrap
from dumper.capture.pickling import hide_from_pickle
from dumper.errors import CannotCapture


class ForwardHooks:
    """Keeps the first forward pass after `arm`. Later passes are for metrics or a teacher.

    The hooks only assign, so torch.compile traces them without a graph break. They must be in
    place before the first compiled call.
    """

    _hidden: Tensor | None
    _autocast: torch.dtype | None
    _head: OutputHead | Exception | None

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._inner = unwrap(model)
        self._width: int | None = None
        self._overwritten: bool | None = None  # within the forward pass; None until one is due
        self.release()

        # Closures, so that a deep copy of the model does not copy this object.
        def on_model(module: nn.Module, args: Any, kwargs: Batch, output: Any) -> None:
            if module is model:
                self.keep_output(module, args, kwargs, output)

        def on_backbone(module: nn.Module, args: Any, output: Any) -> None:
            hidden = getattr(output, "last_hidden_state", None)
            if self._armed and hidden is not None:
                device = hidden.device.type
                self._hidden = hidden
                autocast = torch.is_autocast_enabled(device)
                self._autocast = torch.get_autocast_dtype(device) if autocast else None

        def before_reshard(module: nn.Module, args: Any, output: Any) -> None:
            if self._armed and self._due and self._hidden is not None and logits_of(output) is None:
                try:
                    self._head = OutputHead(self._inner, copy_weights=True, gathered=self._gathered)
                except Exception as error:  # raised later, outside the model's forward
                    self._head = error

        def on_gathered(weight: Tensor) -> None:
            if self._armed and self._due and self._hidden is not None:
                self._gathered[id(weight)] = weight.detach()

        self._unpatch = catch_gathered(self._inner, on_gathered)
        self._handles = [model.register_forward_hook(on_model, with_kwargs=True)]
        self._handles += [
            part.register_forward_hook(on_backbone) for part in backbones(self._inner)
        ]
        if is_sharded(model):
            hook = torch.compiler.disable(before_reshard)
            self._handles.append(model.register_forward_hook(hook, prepend=True))
        for handle in self._handles:
            hide_from_pickle(handle)

    def arm(self, *, due: bool, needs_labels: bool = False, skip: int = 0) -> None:
        """Keep the next forward pass.

        Args:
            due: Whether the step is recorded, so that its logits are needed.
            needs_labels: Skip passes without labels, such as those of generation.
            skip: Skip so many passes first.
        """
        self.release()
        self._armed, self._due, self._needs_labels = True, due, needs_labels
        self._skip = skip

    def release(self) -> None:
        """Free the tensors of the kept pass."""
        self._armed = self._due = self._needs_labels = False
        self._skip = 0
        self.output: Any = None
        self._args: tuple[Any, ...] = ()
        self._kwargs: Batch = {}
        self._column: Tensor | None = None
        self._gathered: dict[int, Tensor] = {}
        self._hidden = self._autocast = self._head = None

    def remove(self) -> None:
        self.release()
        self._unpatch()
        for handle in self._handles:
            handle.remove()

    def keep_output(self, module: nn.Module, args: Any, kwargs: Batch, output: Any) -> None:
        if not self._armed or (self._needs_labels and kwargs.get("labels") is None):
            return
        if self._skip:
            self._skip -= 1
            return
        self._armed = False
        self._args, self._kwargs, self.output = args, kwargs, output
        if not torch.compiler.is_compiling() and self._due:
            logits = logits_of(output)
            self._column = None if logits is None else logits.detach()[..., 0].clone()

    def inputs(self) -> Batch:
        """The arguments of the forward pass, by name."""
        names = inspect.signature(self._model.forward).parameters if self._args else ()
        given = {**dict(zip(names, self._args, strict=False)), **self._kwargs}
        return {name: value for name, value in given.items() if value is not None}

    def _intact_logits(self) -> Tensor | None:
        """The output's logits, unless a fused loss has since written its gradients over them."""
        logits = logits_of(self.output)
        if logits is not None and self._due and self._overwritten is None:
            self._overwritten = holds_gradients(logits)
        if logits is None or self._overwritten:
            return None
        if self._column is None:
            return logits
        column = logits.detach()[..., 0]
        return logits if column.allclose(self._column, rtol=0, atol=0, equal_nan=True) else None

    def logits(self) -> Logits:
        """The model's logits, or `LazyLogits` from its hidden states, or else `MissingLogits`."""
        if self.output is None:
            raise CannotCapture(
                f"{type(self._model).__name__} was never called in this step. Call it as "
                "model(...), because model.forward(...) and calls to its submodules bypass hooks"
            )
        logits = self._intact_logits()
        if logits is not None:
            return logits
        hidden, autocast = self._hidden, self._autocast
        if hidden is None and (overwritten := logits_of(self.output)) is not None:
            return MissingLogits(overwritten.shape, OVERWRITTEN)
        if hidden is None:
            raise CannotCapture(
                "the model returned neither logits nor hidden states. Turn off its fused loss or, "
                "if it was compiled earlier, call torch.compiler.reset() before training"
            )
        hidden, (size, length) = hidden.detach(), hidden.shape[:2]
        if not self._due:
            return MissingLogits((size, length))  # the head is run only on recorded steps
        head = self._head or OutputHead(self._inner)
        if isinstance(head, ShardedHead):
            return MissingLogits((size, length), str(head))
        if isinstance(head, Exception):
            raise head
        self._width = self._width or head(hidden[0, :1], autocast).shape[-1]
        layer = self._inner.get_output_embeddings()
        # A sharded head is freed before the backward pass, and an adapter is more than a weight.
        plain = self._head is None and type(layer) is nn.Linear
        return LazyLogits(
            (size, length, self._width),
            lambda rows, positions: head(hidden[rows, positions], autocast),
            self._hidden if plain else None,
            layer.weight.detach() if plain else None,
            device=hidden.device,
        )
