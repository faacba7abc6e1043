"""`LightningDumper`, for Lightning's Trainer."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from dumper.adapters.agreement import Loss
from dumper.adapters.ids import COLUMNS
from dumper.adapters.recording import Recording, check_options
from dumper.capture.head import CannotCapture
from dumper.capture.line_up import Batch
from dumper.capture.model import unwrap
from dumper.capture.wrappers import is_sharded, local_model
from dumper.format import EVAL, GRAD_NORM, TRAIN

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

# Lightning has two import names, and each refuses the other's callbacks.
_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_INSTALLED = [name for name in _PACKAGES if find_spec(name.partition(".")[0])]
_BASES: Any = [import_module(name).Callback for name in _INSTALLED or _PACKAGES]


class LightningDumper(*_BASES):  # type: ignore[misc]
    """Records a `Trainer.fit` run.

    Args:
        path: The dump's folder or URL.
        tokenizer: By default the `tokenizer` attribute of the module or of its data module.
        to_batch: Maps what the data loader yields to the mapping that `Dumper.record` takes.
        id_column: The key of the batch that holds example ids.
        group_column: The one that holds each example's group, such as its source or language.
        eval_examples: How many examples of each validation run to record, in each process.
        **options: Those of `Dumper`. `model` is the submodule that gives the logits: by default
            the only transformers model, or else the only child with weights.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = "dumps",
        tokenizer: Any = None,
        *,
        to_batch: Callable[[Any], Mapping[str, Any]] | None = None,
        id_column: str | None = None,
        group_column: str | None = None,
        eval_examples: int = 64,
        **options: Any,
    ) -> None:
        check_options("LightningDumper", options, eval_examples)
        self._path = path
        self._options = options if tokenizer is None else {**options, "tokenizer": tokenizer}
        self._to_batch = to_batch
        self._columns = {"id_column": id_column, "group_column": group_column}
        self._eval_examples = eval_examples
        self._recording: Recording | None = None
        self._batch: Any = None
        self._sharded = False
        self._logged = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()
        holders = (pl_module, getattr(trainer, "datamodule", None))
        tokenizers = (getattr(holder, "tokenizer", None) for holder in holders)
        settings = {
            "trainer": "Lightning",
            "gradient_accumulation_steps": trainer.accumulate_grad_batches,
            "max_grad_norm": trainer.gradient_clip_val,
            "precision": trainer.precision,
        }
        found = {
            "tokenizer": next((item for item in tokenizers if item is not None), None),
            "optimizer": trainer.optimizers[0] if trainer.optimizers else None,
            "scaler": _scaler(trainer),
            "settings": settings,
        }
        options = self._options
        model = local_model(options["model"] if "model" in options else _network(pl_module))
        self._recording = Recording(self._path, model, self._eval_examples, options, found)
        self._recording.hook()
        self._logged = trainer.global_step
        self._sharded = is_sharded(trainer.strategy.model)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._begin(trainer.global_step + 1, TRAIN, batch)

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        # By now the loss has been divided for accumulation, and scaled for float16.
        loss = loss.float() * trainer.accumulate_grad_batches
        scaler = _scaler(trainer)
        if scaler is not None:
            loss = loss / scaler.scale(torch.ones_like(loss))
        self._finish(loss)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._recording:
            self._recording.abandon()  # a batch that training_step passed over
            if self._recording.must_stop(trainer.global_step):
                trainer.should_stop = True
                # Lightning would train on until both minimums are met.
                trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None
            self._log_figures(trainer, self._recording)
        self._batch = None

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        """Gradients are unscaled here, and not yet clipped. A sharded norm needs a collective."""
        if self._recording is None or self._sharded or not pl_module.automatic_optimization:
            return
        scaler = _scaler(trainer)
        if scaler is not None and getattr(optimizer, "_step_supports_amp_scaling", False):
            return  # a fused optimizer unscales as it steps
        with self._recording.guard(GRAD_NORM):
            weights = (weight for group in optimizer.param_groups for weight in group["params"])
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            norm = torch.nn.utils.get_total_norm(gradients)
            self._recording.log(trainer.global_step + 1, **{GRAD_NORM: norm})

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        split = f"{EVAL}_{dataloader_idx}" if dataloader_idx else EVAL
        if self._recording and batch_idx == 0:
            self._recording.begin_evaluation(trainer.global_step, split)
        self._begin(trainer.global_step, split, batch)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        self._finish(loss if isinstance(loss, Tensor) and loss.ndim == 0 else None)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._recording:
            self._recording.end()
        self._close()

    def on_exception(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._close(abrupt=True)

    def _log_figures(self, trainer: Trainer, recording: Recording) -> None:
        """Straight to the loggers: `self.log` would send the numbers to the device and back."""
        step = trainer.global_step
        if step == self._logged or not recording.dumper.is_due(step):
            return
        self._logged = step
        with recording.guard("the figures for the logger"):
            figures = recording.figures(step)
            for logger in trainer.loggers if figures else ():
                logger.log_metrics(figures, step=step - 1)  # Lightning's own count from 0

    def _begin(self, step: int, split: str, batch: Any) -> None:
        if self._recording:
            # A training_step may take keys out of its batch.
            self._batch = dict(batch) if isinstance(batch, Mapping) else batch
            self._recording.begin(step, split)

    def _finish(self, loss: Tensor | None) -> None:
        recording, given = self._recording, self._batch
        self._batch = None
        if recording is None or given is None:
            return

        def batch(fed: Batch) -> Mapping[str, Any]:
            if self._to_batch is not None:
                return self._to_batch(given)
            whole = {**given, **fed} if isinstance(given, Mapping) else fed
            if "labels" not in whole and "shift_labels" not in whole:
                raise CannotCapture(
                    "no 'labels' were found. Pass to_batch=, a function from your batch to "
                    '{"input_ids": ..., "labels": ...}'
                )
            return whole

        names = {}
        for option, key in self._columns.items():
            names[option] = given.get(key) if isinstance(given, Mapping) else None
            if key is not None and names[option] is None:
                message = f"a batch has no {key!r}, so {COLUMNS[option].loss}: collate it too"
                recording.reporter.warn(option, message)
        recording.finish(batch, lambda _: None if loss is None else Loss(loss), *names.values())

    def _close(self, abrupt: bool = False) -> None:
        recording, self._recording = self._recording, None
        if recording:
            recording.close(abrupt)


def _scaler(trainer: Trainer) -> Any:
    return getattr(trainer.precision_plugin, "scaler", None)


def _network(module: LightningModule) -> nn.Module:
    """The module to hook: a training_step that calls `self.net` never calls `self`."""
    children = {
        name: child
        for name, child in module.named_children()
        if any(weight.requires_grad for weight in child.parameters())
    }
    with_head = [
        child
        for child in children.values()
        if getattr(unwrap(child), "get_output_embeddings", lambda: None)() is not None
    ]
    for found in (with_head, list(children.values())):
        if len(found) == 1:
            return found[0]
    if not type(module).forward.__module__.startswith(_PACKAGES):
        return module
    raise ValueError(
        f"cannot tell which of {', '.join(children) or 'its parts'} gives "
        f"{type(module).__name__}'s logits: pass it as LightningDumper(model=...)"
    )
