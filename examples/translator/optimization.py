"""The `optimization` settings known from Baidu's ERNIE toolkit, on torch's own classes."""

import difflib
import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch

from analyze.errors import RanklensError

_SCHEDULERS = ("linear", "linear_warmup_decay", "noam", "noam_decay")


@dataclass(frozen=True)
class Optimization:
    learning_rate: float = 2e-5
    warmup_steps: int = 0
    max_train_steps: int = 0  # 0: as many as the run has
    weight_decay: float = 0.0
    lr_scheduler: str = ""  # unset: linear with a warm-up, else constant
    use_fp16: bool = False
    use_dynamic_loss_scaling: bool = True
    init_loss_scaling: float = 128.0
    incr_every_n_steps: int = 100
    decr_every_n_nan_or_inf: int = 2
    incr_ratio: float = 2.0
    decr_ratio: float = 0.8

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not field.type and (type(value), field.type) != (int, float):
                kinds: dict[object, str] = {
                    int: "a whole number",
                    float: "a number",
                    bool: "true or false",
                }
                self._refuse(field.name, kinds.get(field.type, "text"))
            if field.type in (int, float) and not 0 <= value < 1e38:
                self._refuse(field.name, "finite and not negative")
        for name in ("init_loss_scaling", "incr_every_n_steps", "decr_every_n_nan_or_inf"):
            if getattr(self, name) == 0:
                self._refuse(name, "above 0")
        if self.incr_ratio <= 1:
            self._refuse("incr_ratio", "above 1")
        if not 0 < self.decr_ratio < 1:
            self._refuse("decr_ratio", "between 0 and 1")
        if self.lr_scheduler and self.lr_scheduler.lower() not in _SCHEDULERS:
            self._refuse("lr_scheduler", f"one of {', '.join(_SCHEDULERS)}")
        if self._noam and not self.warmup_steps:
            self._refuse("warmup_steps", "above 0 for the Noam schedule")

    def _refuse(self, name: str, wanted: str) -> None:
        raise RanklensError(f"optimization: {name} must be {wanted}, not {getattr(self, name)!r}")

    @property
    def _noam(self) -> bool:
        return self.lr_scheduler.lower().startswith("noam")

    @classmethod
    def parse(cls, given: str) -> Self:
        """From JSON text or a JSON file, bare or under an "optimization" key."""
        try:
            inline = given.lstrip().startswith("{")
            data: Any = json.loads(given if inline else Path(given).read_bytes())
        except (OSError, ValueError) as error:
            raise RanklensError(f"optimization: cannot read {given!r}: {error}") from error
        if isinstance(data, dict) and set(data) == {"optimization"}:
            data = data["optimization"]
        if not isinstance(data, dict):
            raise RanklensError("optimization: expected a JSON object")
        known = [field.name for field in fields(cls)]
        for key in data:
            if key not in known:
                near = difflib.get_close_matches(key, known, 1, 0.75)
                hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(known)}"
                raise RanklensError(f"optimization: unknown key {key!r}; {hint}")
        return cls(**data)

    def rate_factor(self, step: int, steps: int) -> float:
        """The fraction of `learning_rate` that update number `step`, from 1, gets."""
        warmup, last = self.warmup_steps, self.max_train_steps or steps
        if step <= warmup:
            return step / warmup
        if self._noam:
            return math.sqrt(warmup / step)
        if self.lr_scheduler or warmup:
            return max(0.0, (last - step + 1) / max(1, last - warmup))
        return 1.0


class Updater:
    """The optimizer, schedule and loss scaler that an `Optimization` asks for."""

    def __init__(self, model: torch.nn.Module, settings: Optimization, steps: int) -> None:
        self.settings = settings
        self._parameters = list(model.parameters())
        self._device = self._parameters[0].device.type
        self._overflows = 0
        self.optimizer = self._new_optimizer()
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda done: settings.rate_factor(done + 1, steps)
        )
        self.scaler = torch.amp.GradScaler(
            self._device,
            init_scale=settings.init_loss_scaling,
            growth_factor=settings.incr_ratio,
            backoff_factor=settings.decr_ratio,
            growth_interval=settings.incr_every_n_steps,
            enabled=settings.use_fp16,
        )
        if not settings.use_dynamic_loss_scaling:
            self.scaler.set_growth_factor(1.0)

    def _new_optimizer(self) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        if not decay:
            return torch.optim.Adam(self._parameters, rate, fused=True)
        # As in ERNIE, biases and layer norms do not decay.
        groups = [
            {"params": [p for p in self._parameters if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, rate, fused=True)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device, torch.float16, enabled=self.settings.use_fp16)

    def update(self, loss: torch.Tensor) -> torch.Tensor:
        """Take one step, and return the gradient's norm before clipping."""
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, 1.0)
        self.scaler.step(self.optimizer)
        if self.settings.use_fp16:
            self._rescale(overflowed=not norm.isfinite())
        self._schedule.step()
        self.optimizer.zero_grad()
        return norm

    def _rescale(self, overflowed: bool) -> None:
        # GradScaler backs off at every overflow; ERNIE only after several in a row.
        self._overflows = self._overflows + 1 if overflowed else 0
        due = self._overflows == self.settings.decr_every_n_nan_or_inf
        back_off = due and self.settings.use_dynamic_loss_scaling
        self.scaler.set_backoff_factor(self.settings.decr_ratio if back_off else 1.0)
        self.scaler.update()
        if due:
            self._overflows = 0
