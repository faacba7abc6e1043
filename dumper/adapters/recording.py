"""What every adapter does around a forward pass. None of it may end a training run."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from dumper.adapters.agreement import Agreement, Loss
from dumper.adapters.ids import COLUMNS
from dumper.adapters.tap import Tap
from dumper.capture.batch import check_logits, labels_of, read_batch, read_outputs, unflattened
from dumper.capture.head import CannotCapture
from dumper.capture.line_up import Batch, Logits, line_up
from dumper.capture.logits import LazyLogits
from dumper.capture.names import Names, check_names
from dumper.capture.unranked import Unranked
from dumper.capture.wrappers import virtual_tokens
from dumper.errors import Reporter
from dumper.format import CLASSIFICATION, TRAIN
from dumper.guard import check_on_fault
from dumper.recorder import Dumper

# From a batch's number of targets to its loss.
LossReader = Callable[[Tensor], Loss | None]


def check_options(adapter: str, options: Mapping[str, Any], eval_examples: int) -> None:
    """Refuse a wrong call where it is made, not when training starts."""
    unknown = sorted(set(options) - set(inspect.signature(Dumper).parameters))
    if unknown:
        raise TypeError(f"{adapter} has no option {unknown[0]!r}: it takes those of Dumper")
    check_on_fault(options.get("on_fault"))
    if not isinstance(eval_examples, int) or eval_examples < 0:
        raise ValueError(f"eval_examples={eval_examples!r}: pass a whole number, or 0 for none")


class Recording:
    """One training run: a Dumper, and the hooks that feed it.

    `options` are the user's, and `found` are those that the adapter took from its trainer.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: nn.Module,
        eval_examples: int,
        options: Mapping[str, Any],
        found: Mapping[str, Any],
    ) -> None:
        self.reporter = Reporter(options.get("strict", False))
        settings = {**found["settings"], **(options.get("settings") or {})}
        given = {**options, "model": model, "settings": settings}
        self.dumper = dumper = self._open(path, given, found)
        # A trainer is asked to stop between steps, and gets no exception from within one.
        dumper._faults.raises = False
        tokenizer = {**found, **given}["tokenizer"]
        if tokenizer is None:
            message = "no tokenizer was found, so reports will show ids: pass tokenizer="
            self.reporter.warn("tokenizer", message)
        self.tap: Tap | None = None
        self._model = model
        self._pad_id = getattr(tokenizer, "pad_token_id", None) or 0
        self.agreement = Agreement(self.reporter)
        self._eval_examples = eval_examples
        self._evaluated: dict[str, int] = {}
        self._room = 0
        self._pending: tuple[int, str] | None = None
        self._recorded = False

    def _open(
        self, path: str | os.PathLike[str], given: Mapping[str, Any], found: Mapping[str, Any]
    ) -> Dumper:
        """A wrong option raises. A part of the trainer that cannot be read is left out."""
        try:
            return Dumper(path, **{**found, **given})
        except Exception as error:
            for part in ("optimizer", "tokenizer"):
                try:
                    dumper = Dumper(path, **{**found, part: None, **given})
                except Exception:
                    continue
                self.reporter.fail(part, f"cannot read the trainer's {part}", error)
                return dumper
            raise

    def hook(self) -> None:
        self.unhook()
        self.tap = Tap(self._model)

    def unhook(self) -> None:
        if self.tap:
            self.tap.remove()
        self.tap = self._pending = None

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.reporter.fail(f"{what} {type(error)}", f"cannot record {what}", error)

    def begin_evaluation(self, step: int, split: str) -> None:
        """Make room for its first examples, unless this step has had its evaluation."""
        is_new = step > self._evaluated.get(split, -1)
        self._room = self._eval_examples if is_new else 0
        self._evaluated[split] = step

    def begin(self, step: int, split: str, **choice: Any) -> None:
        """Call before the forward pass. `choice` tells `Tap.arm` which pass that is."""
        self.abandon()
        self.dumper._faults.poll()
        if self.tap and (split == TRAIN or self._room > 0):
            self._pending = step, split
            self.tap.arm(due=self.dumper.is_due(step, split), **choice)

    def abandon(self) -> None:
        self._pending = None
        if self.tap:
            self.tap.release()

    def finish(
        self,
        batch: Callable[[Batch], Mapping[str, Any]],
        loss: LossReader,
        example_ids: Any = None,
        groups: Any = None,
        *,
        more: Callable[[Any], Mapping[str, Any]] = lambda output: {},
    ) -> None:
        """Call before the backward pass. `batch` completes the arguments of the forward pass.

        `more` makes further arguments of `Dumper.record` from the model's output.
        """
        if self._pending is None or self.tap is None:
            return
        step, split = self._pending
        try:
            with self.guard("training batches" if split == TRAIN else f"{split} batches"):
                extras = more(self.tap.output)
                whole = dict(batch(self.tap.fed()))
                self._record(self.tap, step, split, whole, loss, example_ids, groups, extras)
        finally:
            self.abandon()

    def log(self, step: int, **scalars: Any) -> None:
        with self.guard(", ".join(scalars)):
            self.dumper.log(step, **scalars)

    def figures(self, step: int) -> dict[str, float]:
        """For the trainer's log, when `step` is over: a recorded step's, once, and the findings."""
        figures, faults = self.dumper._figures, self.dumper._faults
        found = figures.take() if figures.step <= step else {}
        if faults.is_judging:
            found["findings"] = len(faults.codes)
        return {f"ranklens/{name}": value for name, value in found.items()}

    def must_stop(self, step: int) -> bool:
        """Call when a step is over. Every process gets its first True at the same step."""
        return self.dumper._faults.reach(step) is not None

    def end(self) -> None:
        """Training is over, though an evaluation may follow."""
        self.unhook()
        if not self._recorded:
            self.reporter.warn(
                "empty",
                "nothing was recorded in this run: no step was trained, or none could be "
                "captured. Pass strict=True to stop at the cause",
            )
        with self.guard("the last steps"):
            self.dumper._flush(ended=True)
        self.dumper._faults.finish()

    def close(self, abrupt: bool = False) -> None:
        self.unhook()
        # An empty run has been told so by `end`, in words that fit a trainer.
        quiet = abrupt or not self._recorded
        self.dumper.__exit__(BaseException if quiet else None, None, None)

    def _record(
        self,
        tap: Tap,
        step: int,
        split: str,
        batch: Batch,
        read_loss: LossReader,
        example_ids: Any,
        groups: Any,
        extras: Mapping[str, Any],
    ) -> None:
        batch = {key: value for key, value in batch.items() if value is not None}
        if "labels" not in batch and "shift_labels" not in batch:
            raise CannotCapture(
                "neither the batch nor the model's arguments hold 'labels'. Give the targets that "
                "name, or call Dumper.record yourself"
            )
        due = self.dumper.is_due(step, split)
        found = tap.logits()
        batch, logits = line_up(
            batch,
            found,
            shift=self.dumper.shift,
            ignore_index=self.dumper._layout.ignore_index,
            virtual=virtual_tokens(self._model),
            pad_id=self._pad_id,
        )
        if self.dumper.task == CLASSIFICATION:
            batch["labels"] = read_batch(batch, CLASSIFICATION)["labels"]
            logits = unflattened(logits, batch["labels"])
        if isinstance(found, Unranked):
            self.reporter.warn("unranked", found.why)
            logits = Unranked(logits.shape)
        is_supervised = not extras.get("outcomes")
        if is_supervised and not self.dumper._alignment.is_settled:
            self._align(batch, logits, read_loss, tap.output)
        targets = self._targets(batch)
        loss = read_loss(targets.sum().clamp(min=1))
        if due and split == TRAIN and loss and is_supervised and not isinstance(found, Unranked):
            self.agreement.check(batch, self.dumper._layout, logits, loss, tap.output)
        shape = len(targets), "position_ids" in batch
        example_ids = self._fitting("id_column", example_ids, *shape, due)
        self.dumper.record(
            step,
            batch,
            logits if due or not isinstance(logits, LazyLogits) else None,
            loss=None if loss is None else loss.mean(self.agreement.reading),
            example_ids=example_ids,
            groups=self._fitting("group_column", groups, *shape, due),
            split=split,
            **extras,
        )
        if split == TRAIN:
            self._recorded |= due
        else:
            self._room -= len(targets if example_ids is None else example_ids)

    def _align(self, batch: Batch, logits: Logits, read_loss: LossReader, output: Any) -> None:
        """This comes before `record`, as the mean loss depends on the number of targets."""
        tensors = read_batch(batch, self.dumper.task)
        check_logits(logits, labels_of(tensors))
        count = self._targets(batch).sum().clamp(min=1)
        loss = read_loss(count)
        value = None if loss is None else loss.value.mean()
        divisors = [float(factor) * int(count) for factor in loss.factors] if loss else []
        self.dumper._align(tensors, logits, value, read_outputs(output)[1] is not None, divisors)

    def _fitting(self, option: str, names: Any, rows: int, packed: bool, due: bool) -> Any:
        """Names that do not fit their batch are left out, and the batch is still recorded."""
        if isinstance(names, Names):
            if not due:
                return names  # counting them would wait for the device
            names = names.read()
        try:
            if names is not None:
                check_names(COLUMNS[option].argument, names, rows, packed)
        except ValueError as error:
            self.reporter.warn(option, f"{option} is not used, so {COLUMNS[option].loss}: {error}")
            return None
        return names

    def _targets(self, batch: Batch) -> Tensor:
        layout, labels = self.dumper._layout, labels_of(batch)
        targets = (labels >= 0) & (labels != layout.ignore_index)
        if "shift_labels" in batch:
            return targets
        if "loss_mask" in batch:
            targets = targets & batch["loss_mask"].bool()
        return targets[:, 1:] if layout.shift and targets.ndim == 2 else targets
