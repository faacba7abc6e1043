"""`LightningDumper`, for Lightning's Trainer."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from dumper.adapters.base import BaseCallback, HookedDumper
from dumper.adapters.columns import COLUMNS
from dumper.adapters.datasets import sample_batches
from dumper.adapters.loss_scaling import TrainerLoss
from dumper.capture.logits import Batch
from dumper.capture.model import is_shard, is_sharded, local_model, unwrap
from dumper.errors import CannotCapture
from dumper.format import EVAL, GRAD_NORM, TRAIN
from dumper.probes.defaults import ROWS

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

# Lightning has two import names, and each refuses the other's callbacks.
_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_INSTALLED = [name for name in _PACKAGES if find_spec(name.partition(".")[0])]
_BASES: Any = [import_module(name).Callback for name in _INSTALLED or _PACKAGES]


class LightningDumper(BaseCallback, *_BASES):  # type: ignore[misc]
    """Records a run of Lightning's `Trainer.fit`, including its validation.

    The callback does not change training. Read the dump with `analyze report dumps`.

    Args:
        path: The folder to write to, or an fsspec URL such as "s3://bucket/dumps".
        tokenizer: A tokenizer of any kind that `Dumper` takes, or a list of tokens. By default the
            `tokenizer` attribute of the LightningModule or of its data module.
        to_batch: A function from your batch to `{"input_ids": ..., "labels": ...}`. Needed if your
            batches are not mappings with "labels".
        id_column: The key of the batch with each example's id, which reports then show. By default
            an id is a hash of the example's tokens.
        group_column: The key of the batch with each example's group, such as its data source or
            language. The report then shows metrics for each group.
        eval_examples: How many examples of each validation run to record, in each process.
        **options: Any option of `Dumper`, such as `every=100`, `probes=False` or
            `on_fault="stop"`.
            `model` is the submodule that returns the logits: by default the only transformers
            model, or else the only child with trainable parameters. A model that is not from
            transformers needs `task`: "causal", "seq2seq", "masked", "classification" or "tagging".

    Example:
        ```python
        callback = LightningDumper("dumps", tokenizer, every=500)
        lightning.Trainer(callbacks=[callback]).fit(module, loader)
        ```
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
        super().__init__(path, tokenizer, id_column, group_column, eval_examples, options)
        self._to_batch = to_batch
        self._batch: Any = None
        self._sharded = False
        self._logged = 0
        self._eval_losses: dict[str, list[tuple[Tensor, int]]] = {}  # with their batch sizes

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Start recording."""
        self._close()
        holders = (pl_module, getattr(trainer, "datamodule", None))
        tokenizers = (getattr(holder, "tokenizer", None) for holder in holders)
        planned = trainer.estimated_stepping_batches
        max_steps = int(planned) if 0 < planned < math.inf else None
        settings = {
            "trainer": "Lightning",
            "max_steps": max_steps,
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
        self._start(model, found)
        self._logged = trainer.global_step
        self._sharded = is_sharded(trainer.strategy.model)
        if self._dumper:
            self._plan(self._dumper, trainer, pl_module, max_steps)
            if "save_checkpoint" not in vars(trainer):  # no hook is told a checkpoint's path
                trainer.save_checkpoint = functools.partial(self._save, trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        """Score the default probes if they are due, and capture the coming forward pass."""
        if self._dumper:
            self._dumper.begin_step(trainer.global_step + 1, _may_stop_early(trainer, batch_idx))
        self._begin(trainer.global_step + 1, TRAIN, batch)

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        """Record the batch."""
        # By now the loss has been divided for accumulation, and scaled for float16.
        loss = loss.float() * trainer.accumulate_grad_batches
        scaler = _scaler(trainer)
        if scaler is not None:
            loss = loss / scaler.scale(torch.ones_like(loss))
        self._finish(loss)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        """Log metrics, and stop training if `on_fault="stop"` has found an error."""
        if self._dumper:
            self._dumper.discard_batch()  # a batch that training_step skipped
            if self._dumper.should_stop(trainer.global_step):
                trainer.should_stop = True
                # Lightning would train on until both minimums are met.
                trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None
            self._log_metrics(trainer, self._dumper)
        self._batch = None

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        """Record the gradient norm before clipping, unless that would need a collective."""
        if self._dumper is None or self._sharded or not pl_module.automatic_optimization:
            return
        scaler = _scaler(trainer)
        if scaler is not None and getattr(optimizer, "_step_supports_amp_scaling", False):
            return  # a fused optimizer unscales as it steps
        with self._dumper.reporter.catching(GRAD_NORM, "record the gradient norm"):
            weights = (weight for group in optimizer.param_groups for weight in group["params"])
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            norm = torch.nn.utils.get_total_norm(gradients)
            self._dumper.log(trainer.global_step + 1, **{GRAD_NORM: norm})

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Capture the coming forward pass."""
        split = _eval_split(dataloader_idx)
        if self._dumper and batch_idx == 0:
            self._dumper.begin_evaluation(trainer.global_step, split)
        self._begin(trainer.global_step, split, batch)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Record the batch."""
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        loss = loss if isinstance(loss, Tensor) and loss.ndim == 0 else None
        if self._dumper and loss is not None:
            parts = tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch)
            rows = next((len(part) for part in parts if isinstance(part, Tensor) and part.ndim), 1)
            self._eval_losses.setdefault(_eval_split(dataloader_idx), []).append((loss, rows))
        self._finish(loss)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Record the mean loss over this process's part of each validation set."""
        losses, self._eval_losses = self._eval_losses, {}
        for split, batches in losses.items():
            samples = sum(rows for _, rows in batches)
            mean = sum(float(loss) * rows for loss, rows in batches) / max(samples, 1)
            metrics = {f"{split}_loss": mean, f"{split}_samples": samples}
            if self._dumper:
                self._dumper.log_evaluation(trainer.global_step, split, metrics)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Write everything and stop recording."""
        if self._dumper:
            self._dumper.end_training()
        self._close()

    def on_exception(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        """Write everything and stop recording."""
        self._close(abrupt=True)

    def _plan(
        self, dumper: HookedDumper, trainer: Trainer, module: LightningModule, max_steps: int | None
    ) -> None:
        def read(loaders: Any, tokenizer: Any) -> list[Mapping[str, Any]]:
            loader = tree_leaves(loaders)[0]
            apart = [trainer, *module.modules()]
            return sample_batches([loader.dataset], collated(loader), tokenizer, apart)

        def collated(loader: Any) -> Callable[[list[Any]], Any]:
            return lambda rows: (self._to_batch or dict)(loader.collate_fn(rows))

        # A submodule of a sharded LightningModule cannot be run without its parent.
        if self._sharded and any(map(is_shard, module.parameters())):
            dumper.skip_probes("sharded")
        loaders = {TRAIN: trainer.train_dataloader, EVAL: trainer.val_dataloaders}
        size = getattr(tree_leaves(trainer.train_dataloader)[0], "batch_size", None)
        rows = (size or ROWS) * trainer.accumulate_grad_batches
        with trainer.precision_plugin.forward_context():
            dumper.plan(max_steps, rows, {s: functools.partial(read, loaders[s]) for s in loaders})

    def _save(self, trainer: Trainer, filepath: Any, *args: Any, **kwargs: Any) -> None:
        type(trainer).save_checkpoint(trainer, filepath, *args, **kwargs)
        # A checkpoint that is saved because of an exception must not delay the exit.
        if self._dumper and not trainer.interrupted:
            self._dumper.checkpoint(trainer.global_step, filepath)

    def _log_metrics(self, trainer: Trainer, dumper: HookedDumper) -> None:
        """Call the loggers directly: `self.log` would send the numbers to the device and back."""
        step = trainer.global_step
        if step == self._logged or not dumper.is_due(step):
            return
        self._logged = step
        with dumper.reporter.catching("metrics", "send metrics to the logger"):
            metrics = dumper.take_metrics(step)
            for logger in trainer.loggers if metrics else ():
                logger.log_metrics(metrics, step=step - 1)  # Lightning's own count from 0

    def _begin(self, step: int, split: str, batch: Any) -> None:
        if self._dumper:
            # A training_step may take keys out of its batch.
            self._batch = dict(batch) if isinstance(batch, Mapping) else batch
            self._dumper.begin_batch(step, split)

    def _finish(self, loss: Tensor | None) -> None:
        dumper, given = self._dumper, self._batch
        self._batch = None
        if dumper is None or given is None:
            return

        def batch(fed: Batch) -> Mapping[str, Any]:
            if self._to_batch is not None:
                return self._to_batch(given)
            whole = {**given, **fed} if isinstance(given, Mapping) else fed
            if "labels" not in whole and "shift_labels" not in whole:
                raise CannotCapture(
                    "the batch has no 'labels'. Give the Trainer a LightningDumper with to_batch=, "
                    'a function from your batch to {"input_ids": ..., "labels": ...}'
                )
            return whole

        names = {}
        for option, key in self._columns.items():
            names[option] = given.get(key) if isinstance(given, Mapping) else None
            if names[option] is None:
                dumper.reporter.warn(
                    option,
                    f"a batch has no key {key!r}, so {COLUMNS[option]}. Make your collate_fn "
                    "return that key",
                )
        dumper.end_batch(
            batch, lambda _: None if loss is None else TrainerLoss(loss), *map(names.get, COLUMNS)
        )


def _eval_split(dataloader_idx: int) -> str:
    return f"{EVAL}_{dataloader_idx}" if dataloader_idx else EVAL


def _may_stop_early(trainer: Trainer, batch_idx: int) -> bool:
    """Whether a validation follows this step that could use up early stopping's patience."""
    if not any(stop.wait_count + 1 >= stop.patience for stop in trainer.early_stopping_callbacks):
        return False
    interval = trainer.val_check_batch or trainer.num_training_batches
    return interval - batch_idx % interval <= trainer.accumulate_grad_batches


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
        f"cannot tell which submodule of {type(module).__name__} returns the logits "
        f"({', '.join(children) or 'none is trainable'}). Pass it as LightningDumper(model=...)"
    )
