"""What the trainer callbacks share: their options, and a `Dumper` that is fed by hooks."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from dumper.adapters.columns import COLUMNS
from dumper.adapters.hooks import ForwardHooks
from dumper.adapters.loss_scaling import LossScaling, TrainerLoss
from dumper.capture import batch as batches
from dumper.capture.batch import Names
from dumper.capture.host_batch import HostBatch
from dumper.capture.logits import Batch, LazyLogits, Logits, MissingLogits, loss_of, match_positions
from dumper.capture.model import virtual_tokens
from dumper.capture.ranking import Targets
from dumper.capture.snapshot import take_scalars
from dumper.errors import CannotCapture, Reporter
from dumper.format import CLASSIFICATION, CLOSE, TRAIN, UPDATE
from dumper.guard import check_on_fault
from dumper.recorder import Dumper
from dumper.writing.tables import Call

# Gives a batch's loss. Its argument is the batch's number of targets.
LossReader = Callable[[Tensor], TrainerLoss | None]
BatchReader = Callable[[Any], Iterable[Mapping[str, Any]]]


class BaseCallback:
    """Holds a callback's options, and its `HookedDumper` while a run is recorded.

    A wrong option raises when the callback is created, not when training starts.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        tokenizer: Any,
        id_column: str | None,
        group_column: str | None,
        eval_examples: int,
        options: dict[str, Any],
    ) -> None:
        if unknown := sorted(set(options) - set(inspect.signature(Dumper).parameters)):
            name = type(self).__name__
            raise TypeError(f"{name} has no option {unknown[0]!r}. See help({name})")
        check_on_fault(options.get("on_fault"))
        self._path, self._eval_examples = path, batches.check_int("eval_examples", eval_examples, 0)
        self._options = options if tokenizer is None else {**options, "tokenizer": tokenizer}
        columns = {"id_column": id_column, "group_column": group_column}
        self._columns = {option: name for option, name in columns.items() if name is not None}
        self._dumper: HookedDumper | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a trainer gets the options, but not the open run with its threads."""
        return vars(self) | {"_dumper": None}

    def _start(self, model: nn.Module, found: Mapping[str, Any]) -> None:
        """Start to record `model`, with the options that were `found` in the trainer."""
        options, examples = {"probes": None, **self._options}, self._eval_examples
        self._dumper = HookedDumper.create(self._path, model, examples, options, found)
        self._dumper.add_hooks()

    def _close(self, abrupt: bool = False) -> None:
        dumper, self._dumper = self._dumper, None
        if dumper:
            dumper.close(abrupt)


class HookedDumper(Dumper):
    """Records one run of a trainer, from hooks on its model.

    A failure to record a batch gives a warning, and never interrupts the trainer's step.
    """

    _NAME_OPTIONS = ("id_column", "group_column")

    def __init__(self, path: str | os.PathLike[str], eval_examples: int, **options: Any) -> None:
        super().__init__(path, **{"probes": False, **options})  # as a dry run needs
        # For failures around `record`. A dry run makes only these strict.
        self.reporter = Reporter(options.get("strict", False), self._settings)
        self.hooks: ForwardHooks | None = None
        self.loss_scaling = LossScaling(self.reporter)
        self._tokenizer = options.get("tokenizer")
        self._eval_examples = eval_examples
        self._eval_examples_left = 0
        self._last_evaluation: dict[str, int] = {}  # the step, by split
        self._pending: tuple[int, str] | None = None
        self._has_recorded = False
        self._ranked_step = -1
        self._ranks: list[np.ndarray] = []

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        model: nn.Module | None,
        eval_examples: int,
        options: Mapping[str, Any],
        found: Mapping[str, Any],
    ) -> Self:
        """Combine the user's `options` with those that were `found` in the trainer.

        A wrong option raises. A trainer's optimizer or tokenizer that is not supported is left out.
        """
        settings = {**found["settings"], **(options.get("settings") or {})}
        given = {**options, "model": model, "settings": settings}
        try:
            return cls(path, eval_examples, **{**found, **given})
        except Exception as error:
            for part in ("optimizer", "tokenizer"):
                try:
                    dumper = cls(path, eval_examples, **{**found, part: None, **given})
                except Exception:
                    continue
                dumper.reporter.fail(part, f"could not read the trainer's {part}", error)
                return dumper
            raise

    def add_hooks(self) -> None:
        """Start to watch the model's forward passes."""
        if self._tokenizer is None:
            self.reporter.warn(
                "tokenizer",
                "no tokenizer was found, so reports will show token ids instead of text. "
                f"Use {self.reporter.option('tokenizer=')}",
            )
        self.remove_hooks()
        self.hooks = ForwardHooks(self._model)

    def remove_hooks(self) -> None:
        """Stop watching the model's forward passes."""
        if self.hooks:
            self.hooks.remove()
        self.hooks = self._pending = None

    def detach_model(self) -> None:
        """Call this if the following batches are not passed to the model, as in a dry run."""
        self._state.detach_model()
        self._model = None

    def plan(
        self, last_step: int | None, rows_per_step: int, datasets: Mapping[str, BatchReader]
    ) -> None:
        """Like `ProbeRunner.prepare`, but the functions in `datasets` are given the tokenizer."""
        tokenizer = getattr(self._tokenizer, "tokenizer", self._tokenizer)
        readers = {split: partial(read, tokenizer) for split, read in datasets.items()}
        self._probes.prepare(last_step, rows_per_step, readers)

    def skip_probes(self, reason: str) -> None:
        """Score no probes. `reason` is a key of `PROBE_OBSTACLES`."""
        self._probes.stop(reason)

    def begin_step(self, step: int, may_stop: bool) -> None:
        """Call this between steps, when no activations are held. A last step is recorded."""
        if may_stop or step == self._probes.last_step:
            self._schedule.last_step = step
        self._probes.before_step(step)

    def end_step(self, step: int, is_last: bool) -> None:
        """Score the probes with weights that are about to be saved, or that are the final ones."""
        self._score_probes(step, CLOSE if is_last else UPDATE)

    def end_updates(self) -> None:
        """Score the final weights. Call this before other weights are loaded."""
        self._score_final_weights()

    def begin_evaluation(self, step: int, split: str) -> None:
        """Record the first examples of this evaluation, unless the step was evaluated before."""
        is_new = step > self._last_evaluation.get(split, -1)
        self._eval_examples_left = self._eval_examples if is_new else 0
        self._last_evaluation[split] = step

    def begin_batch(self, step: int, split: str, **which_pass: Any) -> None:
        """Call this before the forward pass. `which_pass` goes to `ForwardHooks.arm`."""
        self.discard_batch()
        self._guard.poll()
        if self.hooks and (split == TRAIN or self._eval_examples_left > 0):
            self._pending = step, split
            self.hooks.arm(due=self.is_due(step, split), **which_pass)

    def discard_batch(self) -> None:
        """Forget the current batch, and free its tensors."""
        self._pending = None
        if self.hooks:
            self.hooks.release()

    def end_batch(
        self,
        make_batch: Callable[[Batch], Mapping[str, Any]],
        read_loss: LossReader,
        example_ids: Any = None,
        groups: Any = None,
        *,
        extras: Callable[[Any], Mapping[str, Any]] = lambda output: {},
    ) -> None:
        """Record the current batch. Call this before the backward pass.

        Args:
            make_batch: Gives the whole batch, from the arguments of the forward pass.
            read_loss: Gives the loss, from the batch's number of targets.
            example_ids: The values of the id column.
            groups: The values of the group column.
            extras: Gives further arguments of `Dumper.record`, from the model's output.
        """
        if self._pending is None or self.hooks is None:
            return
        (step, split), hooks = self._pending, self.hooks
        try:
            with self.reporter.catching(split, f"record the {split} batches"):
                if split == TRAIN and self.is_due(step):
                    self._guard.note_step(step, recorded=False)  # until `record` succeeds
                more = {"example_ids": example_ids, "groups": groups, **extras(hooks.output)}
                self._record_pass(hooks, step, split, make_batch(hooks.inputs()), read_loss, more)
        finally:
            self.discard_batch()

    def log(self, step: int, **scalars: Any) -> None:
        """Like `Dumper.log`, but a failure only gives a warning."""
        with self.reporter.catching("log", f"record {', '.join(scalars)}"):
            super().log(step, **scalars)

    def log_evaluation(self, step: int, split: str, metrics: Mapping[str, Any]) -> None:
        """Record the trainer's results over a whole evaluation set, but not its timings."""
        numbers = {
            name: value
            for name, value in metrics.items()
            if isinstance(value, int | float | np.number) and not name.endswith("_time")
        }
        if numbers and self._writer.started:
            self._writer.submit(Call(step, split, take_scalars(numbers)))

    def take_metrics(self, step: int) -> dict[str, float]:
        """Metrics for the trainer's log after `step`. Those of a recorded step are given once."""
        metrics = {}
        if self._ranked_step <= step:
            ranks, self._ranks = np.concatenate([np.empty(0), *self._ranks]), []
            if len(ranks):
                metrics["top1"] = float(np.mean(ranks == 1))
                metrics["median_rank"] = float(np.quantile(ranks, 0.5, method="inverted_cdf"))
        if self._guard.is_monitoring:
            metrics["findings"] = len(self._guard.codes)
        return {f"ranklens/{name}": value for name, value in metrics.items()}

    def should_stop(self, step: int) -> bool:
        """Call this after each step. All processes get their first True at the same step."""
        fault = self._guard.fault_to_stop_for(step)
        if fault and self._guard.error:
            message = f"training stops after step {step}, because of the error above"
            self.reporter.warn("stopped", message)
        return fault is not None

    def end_training(self) -> None:
        """Write everything and wait for the final checks. An evaluation may still follow."""
        self.end_updates()
        self.remove_hooks()
        if not self._has_recorded:
            strict = self.reporter.option("strict=True")
            self.reporter.warn(
                "empty",
                "nothing was recorded in this run. Either no step was trained, or every batch "
                "failed to be recorded"
                + (f". Use {strict} to get the exception" if strict else ""),
            )
        with self.reporter.catching("flush", "write the last steps"):
            self._flush(ended=True)
        self._guard.finish()

    def close(self, abrupt: bool = False) -> None:
        """Remove all hooks and write everything. `abrupt` means that an exception ends the run."""
        self.remove_hooks()
        self._probes.stop()  # if training was interrupted, other weights may have been loaded since
        # `end_training` has already warned about an empty run, in words that fit a trainer.
        self._close(abrupt or not self._writer.started)

    def _check_guard(self, step: int, split: str) -> None:
        """A trainer gets no exception inside a step. It asks `should_stop` between steps."""

    def _on_ranked(self, call: Call, batch: HostBatch, logits: Logits, targets: Targets) -> None:
        super()._on_ranked(call, batch, logits, targets)
        if call.step != self._ranked_step:
            self._ranked_step, self._ranks = call.step, []
        scores = targets.scores
        self._ranks.append((scores.rank + scores.ties)[scores.rank > 0])

    def _record_pass(
        self,
        hooks: ForwardHooks,
        step: int,
        split: str,
        given: Mapping[str, Any],
        read_loss: LossReader,
        more: dict[str, Any],
    ) -> None:
        due = self.is_due(step, split)
        batch, logits = self._batch_and_logits(hooks, given)
        is_supervised = not more.get("outcomes")
        loss = read_loss(count := self._count_targets(batch))
        if is_supervised and not self._alignment.is_measured:
            value = None if loss is None else loss.value.mean()
            divisors = [float(factor) * int(count) for factor in loss.factors] if loss else []
            is_model_loss = loss_of(hooks.output) is not None
            tensors = batches.read_batch(batch, self.task)
            batches.check_logits(logits, batches.labels_of(tensors))
            self._align(tensors, logits, value, is_model_loss, divisors)
            loss = read_loss(self._count_targets(batch))  # the number of targets may have changed
        has_logits = not isinstance(logits, MissingLogits)
        if due and split == TRAIN and loss and is_supervised and has_logits:
            self.loss_scaling.measure(batch, self._spec, logits, loss, hooks.output)
        rows, packed = len(batches.labels_of(batch)), "position_ids" in batch
        for argument, option in zip(Dumper._NAME_OPTIONS, self._NAME_OPTIONS, strict=True):
            more[argument] = self._usable_names(option, more[argument], rows, packed, due)
        outputs = logits if due or not isinstance(logits, LazyLogits) else None
        mean = None if loss is None else loss.mean(self.loss_scaling.factor_index)
        self.record(step, batch, outputs, loss=mean, split=split, **more)
        if split == TRAIN:
            self._has_recorded |= due
        else:
            ids = more["example_ids"]
            self._eval_examples_left -= rows if ids is None else len(ids)

    def _batch_and_logits(
        self, hooks: ForwardHooks, given: Mapping[str, Any]
    ) -> tuple[Batch, Logits]:
        batch = {key: value for key, value in given.items() if value is not None}
        if "labels" not in batch and "shift_labels" not in batch:
            raise CannotCapture(
                "neither the batch nor the model's arguments have 'labels'. Make your collator "
                "return the targets under that key"
            )
        found, pad_id = hooks.logits(), getattr(self._tokenizer, "pad_token_id", None) or 0
        batch, logits = match_positions(
            batch, found, self._spec, virtual_tokens(self._model), pad_id
        )
        if self.task == CLASSIFICATION:
            batch["labels"] = batches.read_batch(batch, CLASSIFICATION)["labels"]
            logits = batches.unflattened(logits, batch["labels"])
        if isinstance(found, MissingLogits) and found.why:
            self.reporter.warn("missing logits", found.why)
            logits = MissingLogits(logits.shape)
        return batch, logits

    def _usable_names(self, option: str, names: Any, rows: int, packed: bool, due: bool) -> Any:
        """None for ids or groups that do not match the batch, which is still recorded."""
        if isinstance(names, Names):
            if not due:
                return names  # counting them would wait for the device
            names = names.read()
        try:
            if names is not None:
                batches.check_names(option, names, rows, packed)
        except ValueError as error:
            self.reporter.warn(option, f"{error}. The column is not used, so {COLUMNS[option]}")
            return None
        return names

    def _count_targets(self, batch: Batch) -> Tensor:
        """Count on the device, so that nothing waits for it. The result is at least 1."""
        labels = batches.labels_of(batch)
        targets = (labels >= 0) & (labels != self._spec.ignore_index)
        if "shift_labels" not in batch:
            if "loss_mask" in batch:
                targets = targets & batch["loss_mask"].bool()
            if self.shift and targets.ndim == 2:
                targets = targets[:, 1:]
        return targets.sum().clamp(min=1)
