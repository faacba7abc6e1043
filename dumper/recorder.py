"""`Dumper`: the object in the training loop."""

import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Any, Self

import torch
from torch import Tensor

from dumper import format as fmt
from dumper.capture import advice
from dumper.capture import batch as batches
from dumper.capture import model as models
from dumper.capture.alignment import Alignment
from dumper.capture.figures import Figures
from dumper.capture.gradient import watch_gradient
from dumper.capture.logits import LazyLogits
from dumper.capture.names import Names, take_names
from dumper.capture.optimizer import OptimizerWatch, fingerprint
from dumper.capture.outcomes import objective_of, take_outcomes
from dumper.capture.rows import IGNORE_INDEX, LabelSpec, Rows
from dumper.capture.schedule import Schedule
from dumper.capture.snapshot import Measurement, Snapshot, take_scalars
from dumper.capture.spikes import SpikeWatch
from dumper.capture.targets import check_labels, score_targets
from dumper.capture.tensors import TensorWatch
from dumper.capture.unranked import OVERWRITTEN, Unranked, holds_gradients
from dumper.capture.wrappers import is_partitioned
from dumper.errors import Reporter
from dumper.guard import Guard, OnFault
from dumper.probes import prepare
from dumper.probes.audit import Audit, Tokens
from dumper.vocabulary.table import SpecialIds, Vocabulary
from dumper.writing.calls import Call
from dumper.writing.header import make_header
from dumper.writing.publisher import Destination
from dumper.writing.runs import process_identity
from dumper.writing.shutdown import ShutdownGuard
from dumper.writing.storage import open_storage
from dumper.writing.writer import Writer

_GRADIENT_STEPS = 3
_USUAL = fmt.TRAIN, fmt.SCHEDULED, fmt.SUPERVISED


class Dumper:
    """Records, on sampled steps, each label's rank and the model's top-k.

    docs/recording.md describes every option.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = "dumps",
        tokenizer: Any = None,
        *,
        model: Any = None,
        task: str | None = None,
        shift: bool | None = None,
        every: int = 100,
        top_k: int = 10,
        ignore_index: int = IGNORE_INDEX,
        source_tokenizer: Any = None,
        classes: Sequence[str] | None = None,
        special_ids: SpecialIds | None = None,
        optimizer: Any = None,
        scaler: Any = None,
        probes: Any = None,
        audit: bool = False,
        run: str | None = None,
        strict: bool = False,
        on_fault: OnFault | None = None,
        max_examples: int | None = None,
        max_bytes: int | None = None,
        spikes: int = 20,
        settings: Mapping[str, Any] | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.task, expected_shift = models.alignment(model, task, shift)
        self._top_k = _whole("top_k", top_k, 1, fmt.MAX_TOP_K)
        max_examples = max_examples and _whole("max_examples", max_examples, 1)
        self._schedule = Schedule(_whole("every", every, 1), max_examples)
        self._max_bytes = max_bytes and _whole("max_bytes", max_bytes, 1)
        if run is not None and not fmt.RUN_NAME.fullmatch(run):
            raise ValueError(
                f"run={run!r} cannot name a folder: use up to 100 letters, digits and _ . + = @ , -"
            )
        self._run, self._model, self._settings = run, model, dict(settings or {})
        self._storage = open_storage(path, storage_options)
        model_ids = models.special_ids(model, all_roles=tokenizer is None)
        classes = models.classes_of(model, self.task, classes)
        words = Vocabulary(tokenizer, source_tokenizer, special_ids, model_ids, classes)
        self._vocabulary = words
        ignore_index = operator.index(ignore_index)
        self._reporter = Reporter(strict)
        self._expected = LabelSpec(
            self.task, expected_shift, ignore_index, words.pad, words.source_pad
        )
        self._alignment = Alignment(self._expected, shift, self._reporter)
        self._guesses_shift = shift is None and not models.declares_shift(model)
        self._faults = Guard(on_fault, path, storage_options, self._reporter)
        self._spikes = SpikeWatch(_whole("spikes", spikes, 0))
        self._writer: Writer | None = None
        self._early: list[Call] = []
        self._closed = False
        self._overwritten: bool | None = None
        self._fingerprinted: int | None = None
        self._objective = fmt.SUPERVISED
        self._figures = Figures()
        self._prepare = partial(
            prepare,
            probes,
            model=model,
            tokenizer=tokenizer,
            task=self.task,
            special_ids=special_ids,
        )
        self._probes = None
        if probes is not None:
            self._probes = self._prepare(shift=self.shift, ignore_index=ignore_index)
        if audit and self.task in fmt.CLASS_TASKS:
            self._reporter.warn("audit", "the audit is for language models, and is left out")
            audit = False
        self._watch = OptimizerWatch(optimizer, scaler, self._log, is_partitioned(model, optimizer))
        self._dropouts = models.dropouts(model)
        self._gradient_steps: set[int] = set()
        self._reads_hidden = audit
        self._audit = Audit(model, _audit_tokens(words)) if audit else None
        self._tensors = TensorWatch(
            model,
            self._watch.optimizer,
            self._schedule.every,
            self._measured,
            partial(self._reporter.fail, "tensors", "cannot follow the trainable tensors"),
            self._watch.partitioned,
        )

    @property
    def shift(self) -> bool:
        """Whether `logits[t]` is scored against `labels[t + 1]`. The first batch settles it."""
        return self._layout.shift

    @property
    def _layout(self) -> LabelSpec:
        return self._alignment.layout

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._close(abrupt=kind is not None)

    def is_due(self, step: int, split: str = fmt.TRAIN) -> bool:
        """Whether the schedule records this step. Every process gets the same answer."""
        return self._schedule.is_due(step, split)

    def record(
        self,
        step: int,
        batch: Mapping[str, Any] | Sequence[Tensor],
        outputs: Any,
        *,
        loss: Tensor | float | None = None,
        example_ids: Sequence[int | str] | Tensor | Names | None = None,
        groups: Sequence[int | str | None] | Tensor | Names | None = None,
        outcomes: Mapping[str, Any] | None = None,
        split: str = fmt.TRAIN,
        metrics: Mapping[str, Any] | None = None,
        generated_ids: Sequence[Sequence[int]] | Tensor | None = None,
        contrast_logprobs: Tensor | None = None,
        row_ids: Sequence[int | str | None] | None = None,
    ) -> None:
        """Call on every step and micro-batch, after the forward pass."""
        step = self._check_call(step, split)
        tensors = batches.read_batch(batch, self.task)
        labels = batches.labels_of(tensors)
        logits, own_loss = batches.read_outputs(outputs)
        if batches.is_pair(batch) or self.task == fmt.CLASSIFICATION:
            logits = batches.unflattened(logits, labels)
        due = self.is_due(step, split)
        if logits is not None:
            batches.check_logits(logits, labels)
        elif due:
            raise ValueError(
                "outputs hold no logits: pass the model's output or its logits; "
                "for a trainer with a fused loss, use DumperCallback"
            )
        packed = "position_ids" in tensors
        ids = take_names("example_ids", example_ids, len(labels), packed)
        groups = take_names("groups", groups, len(labels), packed)
        judged = take_outcomes(outcomes, len(labels))
        if row_ids is not None and len(row_ids) != len(labels):
            raise ValueError(f"row_ids must list one id for each of the {len(labels)} rows")
        if contrast_logprobs is not None:
            batches.check_contrast(contrast_logprobs, labels)
        is_own_loss = own_loss is not None and (loss is None or loss is own_loss)
        if loss is None:
            # DataParallel returns a loss for each device.
            many = isinstance(own_loss, Tensor) and own_loss.ndim > 0
            loss = own_loss.detach().mean() if many else own_loss
        scalars = self._scalars({**(metrics or {}), **({} if loss is None else {fmt.LOSS: loss})})

        if self._writer is None:
            self._settle(batch, outputs, objective_of(outcomes))
        if not self._alignment.is_settled and self._objective == fmt.SUPERVISED:
            self._align(tensors, logits, loss, is_own_loss)
        writer = self._writer or self._start(step, split, logits)
        call = Call(step, split, scalars, micro_batch=self._schedule.advance(step, split))
        begins_step = split == fmt.TRAIN and call.micro_batch == 0
        if begins_step:
            self._watch.begin(step)
        if split == fmt.TRAIN:
            self._tensors.note(step, logits)
        call.training = getattr(self._model, "training", None)
        if due and isinstance(self._model, torch.nn.Module):
            call.dropouts = len(self._dropouts), sum(part.training for part in self._dropouts)
        call.example_ids, call.groups, call.outcomes = ids, groups, judged
        if row_ids is not None:
            call.row_ids = [None if name is None else str(name) for name in row_ids]
        if generated_ids is not None:
            call.generated_ids = [torch.as_tensor(ids).tolist() for ids in generated_ids]
        if contrast_logprobs is not None and due:
            call.contrast = Snapshot({"logprobs": contrast_logprobs})
        call.kept_rows = self._schedule.take_rows(split, len(labels))
        if due and call.kept_rows:
            call.reason = fmt.SCHEDULED
        self._capture(writer, call, tensors, logits, loss)
        if self._audit and split == fmt.TRAIN:
            self._run_audit(call, tensors)
        if begins_step and due:
            self._on_scheduled_step(step)
        self._report()
        self._faults.on_record(step, split)

    def log(self, step: int, **scalars: Any) -> None:
        """Add numbers that are known only after `record`, such as the unclipped `grad_norm`."""
        self._check_open()
        call = Call(_whole("step", step, 0), fmt.TRAIN, self._scalars(scalars))
        if self._writer:
            self._writer.submit(call)
        else:
            self._early = [*self._early[-999:], call]
        self._report()

    def flush(self) -> None:
        """Write every complete step now, and wait for it."""
        self._flush(ended=False)

    def _flush(self, ended: bool) -> None:
        if self._writer and self._guard.in_owner:
            self._tensors.flush()
            self._writer.flush(ended=ended)
            self._report()

    def close(self) -> None:
        """Write all that is pending and let go of the optimizer. Closing twice is harmless."""
        self._close(abrupt=False)

    def _close(self, abrupt: bool) -> None:
        if self._closed or (self._writer and not self._guard.in_owner):
            return
        self._closed = True
        self._watch.close()
        self._tensors.close(abrupt)
        if self._audit:
            self._audit.release()
        last = self._schedule.cursors.get(fmt.TRAIN)
        if last and last.step != self._fingerprinted and not abrupt:
            self._fingerprint(last.step)
        if self._writer:
            self._writer.flush(stopping=True, abrupt=abrupt)
            self._guard.remove()
        # Nothing of ours should hide the exception that is ending the run.
        if abrupt:
            self._reporter.strict = False
        elif not self._writer:
            self._reporter.warn("empty", "nothing was recorded: call record() on every step")
        self._faults.finish(wait=not abrupt)
        self._report()
        if not abrupt:
            self._faults.raise_late_error()

    def _let_go_of_model(self) -> None:
        """The batches that follow never reach the model, as in a rehearsal."""
        self._tensors.close(abrupt=False)
        self._model = None

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("this Dumper is closed: record inside its `with` block")

    def _check_call(self, step: int, split: str) -> int:
        self._check_open()
        step = _whole("step", step, 0)
        if not isinstance(split, str) or not split:
            raise TypeError(f'split={split!r}: pass a name such as "train" or "eval"')
        self._schedule.check_order(step, split)
        return step

    def _settle(self, batch: Any, outputs: Any, objective: str) -> None:
        """What only the first batch tells."""
        # A callback's batch holds all of the model's arguments. A loop's may not.
        arguments = batch if "trainer" in self._settings else None
        self._keeps_cache = models.keeps_cache(self._model, outputs, arguments)
        self._objective = objective
        if objective != fmt.SUPERVISED:
            self._spikes = SpikeWatch(0)  # such a loss is no NLL, and jumps all the time
        if self._guesses_shift and batches.is_pair(batch):
            self._alignment.layout = replace(self._layout, shift=False)

    def _align(
        self,
        tensors: dict[str, Tensor],
        logits: Any,
        loss: Any,
        is_own_loss: bool,
        divisors: Sequence[float] = (),
    ) -> None:
        is_models_loss = is_own_loss and models.declares_shift(self._model)
        loss = loss if self._can_rank(logits) else None
        self._alignment.settle(tensors, logits, loss, is_models_loss, divisors)
        if self._probes and self._layout != self._expected:
            self._probes = self._prepare(shift=self.shift, ignore_index=self._layout.ignore_index)

    def _scalars(self, values: Mapping[str, Any]) -> Snapshot:
        if values.get(fmt.GRAD_NORM) is not None:
            # The caller's norm is unclipped and already paid for.
            self._watch.measures_norm = False
        return take_scalars(values)

    def _log(self, step: int, scalars: dict[str, Any], ends_step: bool = False) -> None:
        if self._writer:
            self._writer.submit(Call(step, fmt.TRAIN, take_scalars(scalars), ends_step=ends_step))

    def _measured(self, measurement: Measurement) -> None:
        if self._writer:
            self._writer.measured(measurement)

    def _run_audit(self, call: Call, tensors: dict[str, Tensor]) -> None:
        audit, self._audit = self._audit, None
        assert audit
        rows = Rows(Snapshot(tensors).read(), self._layout)
        results = audit.run(tensors, rows, partial(self._reporter.warn, "audit"))
        self._measured(Measurement("audit", call.step, call.micro_batch, lambda: results))

    def _read_gradient(self, call: Call, rows: Rows, logits: Any) -> None:
        """On the first recorded steps, and through a head only for an audit, as that is slow."""
        steps = self._gradient_steps
        if len(steps) < _GRADIENT_STEPS:
            steps.add(call.step)
        slow = isinstance(logits, LazyLogits) and not self._reads_hidden
        if call.step in steps and call.targets and not slow and self.task in fmt.TASKS:
            watch_gradient(
                rows,
                logits,
                call.targets,
                call.kept_rows,
                lambda table: self._measured(
                    Measurement("gradients", call.step, call.micro_batch, table)
                ),
                partial(self._reporter.fail, "gradient", "cannot read the loss's gradient"),
            )

    def _capture(
        self, writer: Writer, call: Call, tensors: dict[str, Tensor], logits: Any, loss: Any
    ) -> None:
        try:
            call.batch = Snapshot(self._alignment.without_padding(tensors))
        except (RuntimeError, MemoryError) as error:
            return self._lose(writer, call, error)
        is_usual = (call.split, call.reason, self._objective) == _USUAL
        if call.reason:
            rows = Rows(call.batch.read(), self._layout)
            if is_usual and self._alignment.finds_ignored_padding(rows, logits, loss):
                return self._capture(writer, call, tensors, logits, loss)
            check_labels(rows, *logits.shape[1:])
            advice.on_layout(self._reporter, rows, models.takes_ids(self._model), not call.outcomes)
            advice.on_packed_names(self._reporter, rows, call.example_ids, call.groups)
        if self._is_spike(call):
            call.reason = fmt.SPIKE
            rows = Rows(call.batch.read(), self._layout)
            # One process alone must not run a head that may be sharded.
            logits = None if isinstance(logits, LazyLogits) else logits
        if call.reason and logits is not None and self._can_rank(logits):
            try:
                call.targets = score_targets(rows, logits, call.kept_rows, self._top_k)
                if is_usual:
                    self._figures.add(call.step, call.targets)
                    self._read_gradient(call, rows, logits)
            except Exception as error:
                return self._lose(writer, call, error)
        writer.submit(call)

    def _can_rank(self, logits: Tensor | LazyLogits) -> bool:
        if isinstance(logits, Tensor) and self._overwritten is None:
            self._overwritten = holds_gradients(logits)
        if isinstance(logits, Tensor) and self._overwritten:
            self._reporter.warn("overwritten", OVERWRITTEN)
            return False
        return not isinstance(logits, Unranked)

    def _is_spike(self, call: Call) -> bool:
        """Judge a loss that is already on the host, while its logits are at hand."""
        if call.split != fmt.TRAIN or not call.scalars.on_host:
            return False
        loss = call.scalars.read().get(fmt.LOSS)
        call.judged = loss is not None
        unsaveable = self.is_due(call.step) or not call.kept_rows
        return loss is not None and self._spikes.should_save(call.step, float(loss), unsaveable)

    def _lose(self, writer: Writer, call: Call, error: Exception) -> None:
        writer.drop(call.step, call.split)
        call.reason = None
        writer.submit(call)
        self._reporter.fail("capture", f"cannot record step {call.step}", error)

    def _fingerprint(self, step: int) -> None:
        has_weights = isinstance(self._model, torch.nn.Module)
        try:
            value = fingerprint(
                self._model.parameters() if has_weights else self._watch.parameters()
            )
            if value is not None:
                self._log(step, {fmt.WEIGHTS: value})
                self._fingerprinted = step
        except Exception as error:
            self._reporter.fail("weights", "cannot fingerprint the weights", error)

    def _on_scheduled_step(self, step: int) -> None:
        if self._schedule.wants_fingerprint(self._fingerprinted):
            self._fingerprint(step)
        try:
            if self._probes:
                self._probes.run(partial(self.record, step))
        except Exception as error:
            self._reporter.fail("probes", f"cannot score the probes at step {step}", error)

    def _start(self, step: int, split: str, logits: Any) -> Writer:
        process, world_size, launch = process_identity()
        words, model = self._vocabulary, models.describe(self._model)
        if model and self._watch.partitioned:
            model["parallel"] = model["parallel"] or "data"
        header = make_header(
            self._layout,
            words,
            model and model | {"cache": self._keeps_cache},
            objective=self._objective,
            top_k=self._top_k,
            every=self._schedule.every,
            first_step=step,
            first_split=split,
            launch=launch,
            world_size=world_size,
            logit_width=None if isinstance(logits, Unranked) else int(logits.shape[2]),
            optimizer=self._watch.describe(),
            settings=self._settings,
        )
        limit, judged = self._max_bytes, self._faults.is_on
        to = Destination(self._storage, header, words.table, process, self._run, limit, judged)
        has_optimizer = self._watch.optimizer is not None
        self._writer = writer = Writer(to, self._layout, self._spikes, has_optimizer)
        self._guard = ShutdownGuard(writer)
        self._faults.start(writer, process)
        weakref.finalize(self, writer.flush, stopping=True, wait=False).atexit = False
        while self._early:
            writer.submit(self._early.pop(0))
        return writer

    def _report(self) -> None:
        """Warn or raise on the training thread, where the user can catch it."""
        while self._writer and self._writer.problems:
            problem = self._writer.problems.popleft()
            if problem.error:
                self._reporter.fail(problem.kind, problem.message, problem.error)
            else:
                self._reporter.warn(problem.kind, problem.message)


def _audit_tokens(words: Vocabulary) -> Tokens:
    sides = [side for side in (words.target, words.source) if side]
    roles = (ids for side in sides for ids in (side.special, *side.roles.values()))
    stops = words.target.roles.get("eos", [])
    return Tokens(frozenset().union(*roles), frozenset(stops), words.pad)


def _whole(name: str, value: Any, low: int, high: int = 10**18 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name}={value!r}: pass a whole number") from None
    if not low <= number <= high:
        limit = f"at least {low}" if number < low else f"at most {high:,}"
        raise ValueError(f"{name}={number}: it must be {limit}")
    return number
