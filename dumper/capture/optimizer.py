"""Read an optimizer's state on every step, without waiting for a device."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from dumper import format as fmt
from dumper.capture.snapshot import local_shard

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def unwrap_optimizer(optimizer: Any) -> Any:
    """The optimizer inside Accelerate's, Lightning's and DeepSpeed's wrappers."""
    while hasattr(getattr(optimizer, "optimizer", None), "param_groups"):
        optimizer = optimizer.optimizer
    if not hasattr(optimizer, "register_step_post_hook"):
        raise TypeError(f"optimizer must be a torch optimizer, not a {type(optimizer).__name__}")
    return optimizer


class OptimizerTracker:
    """Calls `emit(step, scalars, stepped)` with each step's learning rates and gradient norm.

    A `partitioned` optimizer holds parts of the weights, so its norms and sizes are not recorded.
    """

    def __init__(
        self,
        optimizer: Any,
        scaler: Any,
        emit: Callable[[int, dict[str, Any], bool], None],
        partitioned: bool = False,
    ) -> None:
        self.partitioned = partitioned
        self.inner = None if optimizer is None else unwrap_optimizer(optimizer)
        self._scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self._emit = emit
        self._step: int | None = None
        self._pending: dict[str, Any] | None = None
        # Updates before the first record. If there is one, the loop records after it steps.
        self.early_updates = 0
        self._update: dict[str, Any] | None = None
        self.measures_norm = not partitioned
        self._hook = self.inner and self.inner.register_step_post_hook(self._on_update)

    def begin(self, step: int) -> None:
        """Call this at the first micro-batch of each step."""
        self._end_step()
        self._step = step
        self._pending = self._rates()
        if self._scaler is not None:
            # get_scale() would wait for the device.
            scale = getattr(self._scaler, "_scale", None)
            start = getattr(self._scaler, "_init_scale", None)
            self._pending[fmt.LOSS_SCALE] = start if scale is None else scale.clone()
        if self.early_updates:
            update, self._update = self._update, None
            self._end_step(update)

    def close(self) -> None:
        if self._hook:
            self._hook.remove()
        self._end_step()

    def _on_update(self, optimizer: Any, *_: Any) -> None:
        update = self._rates()
        if self._scaler is not None:
            # A fused optimizer is always called, and skips on the device.
            found = getattr(optimizer, "found_inf", None)
            update[fmt.SKIPPED] = 0 if found is None else found > 0
        if self.measures_norm:
            try:
                update |= _gradient_norm([p.grad for p in self.parameters() if p.grad is not None])
            except (RuntimeError, TypeError):
                # An exotic gradient, or no memory: this runs inside the user's optimizer.step().
                self.measures_norm = False
        if self._step is None:
            self.early_updates += 1
        if self.early_updates:
            self._update = update
        else:
            self._end_step(update)

    def _end_step(self, update: dict[str, Any] | None = None) -> None:
        scalars, self._pending = self._pending, None
        if self._step is None or not scalars:
            return
        if update is None and self._scaler is not None and self.inner is not None:
            scalars[fmt.SKIPPED] = 1
        self._emit(self._step, scalars | (update or {}), update is not None)

    def _groups(self) -> list[dict[str, Any]]:
        return [] if self.inner is None else self.inner.param_groups

    def _rates(self) -> dict[str, Any]:
        rates = [group.get("lr") for group in self._groups()]
        return {
            fmt.LEARNING_RATE + (f"/{index}" if index else ""): (
                rate.clone() if isinstance(rate, Tensor) else rate
            )
            for index, rate in enumerate(rates)
        }

    def parameters(self) -> list[Tensor]:
        return [parameter for group in self._groups() for parameter in group["params"]]

    def describe(self) -> dict[str, Any]:
        """The header's description of the optimizer."""
        if self.inner is None:
            return {}
        plain = bool | int | float | str | tuple | None
        groups = [
            {key: value for key, value in group.items() if isinstance(value, plain)}
            | ({} if self.partitioned else {"parameters": sum(map(torch.numel, group["params"]))})
            for group in self._groups()
        ]
        return {"class": type(self.inner).__name__, "groups": groups}


def _gradient_norm(gradients: list[Tensor]) -> dict[str, Tensor]:
    if not gradients:
        return {}
    sharded = any(hasattr(gradient, "to_local") for gradient in gradients)
    by_device = defaultdict(list)
    for part in map(local_shard, gradients):
        by_device[part.device].append(part)
    norms = [
        torch.stack([norm.float() for norm in torch._foreach_norm(parts)])
        for parts in by_device.values()
    ]
    return {fmt.GRAD_NORM_LOCAL if sharded else fmt.GRAD_NORM_CLIPPED: _joined(norms).norm()}


def _joined(numbers: list[Tensor]) -> Tensor:
    """Join on an accelerator, if one holds any: a copy to the CPU would have to be waited for."""
    device = min({item.device for item in numbers}, key=lambda device: device.type == "cpu")
    return torch.hstack([item.to(device, non_blocking=True) for item in numbers])


def bit_sum(tensor: Tensor) -> Tensor | None:
    """A sum of the bits: a float sum would round a small update away. None if it is empty."""
    values = local_shard(tensor)
    if not values.numel() or values.element_size() not in _INTEGERS:
        return None
    bits = values.view(_INTEGERS[values.element_size()])
    return bits.sum(dtype=bits.dtype).long() % (1 << 32)


def fingerprint(parameters: Iterable[Tensor]) -> Tensor | None:
    """One number that changes when any trainable parameter does."""
    found = (bit_sum(parameter) for parameter in parameters if parameter.requires_grad)
    sums = [item for item in found if item is not None]
    return _joined(sums).sum() if sums else None
