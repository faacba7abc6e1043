"""`Dumper`, which a training loop calls on every step."""

import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

import torch
from torch import Tensor

from dumper import format as fmt
from dumper.capture import batch as batches
from dumper.capture import model as models
from dumper.capture.alignment import Alignment
from dumper.capture.batch import Names, check_int
from dumper.capture.host_batch import IGNORE_INDEX, HostBatch, LabelSpec
from dumper.capture.logits import LazyLogits, Logits, MissingLogits, logits_of, loss_of
from dumper.capture.numbering import match_numbering
from dumper.capture.ranking import Targets
from dumper.capture.schedule import Schedule, SpikeDetector
from dumper.capture.snapshot import Measurement, Snapshot, take_scalars
from dumper.errors import Reporter
from dumper.guard import Guard, OnFault
from dumper.probes.audit import Audit
from dumper.probes.runner import ProbeRunner
from dumper.training_state import TrainingState
from dumper.vocabulary.table import SpecialIds, Vocabulary
from dumper.writing.batches import BatchRecorder
from dumper.writing.publisher import make_header
from dumper.writing.storage import open_storage
from dumper.writing.tables import Call
from dumper.writing.writer import Writer


class Dumper:
    """Records the batches of a training loop, with each label's rank and the model's top-k.

    Call `record` after every forward pass, then read the dump with `analyze report dumps`.
    Recording does not change training: the weights are bit-identical with and without it. For
    transformers' `Trainer` use `DumperCallback`, and for Lightning use `LightningDumper`.

    Args:
        path: The folder to write to, or an fsspec URL such as "s3://bucket/dumps".
        tokenizer: A transformers tokenizer or processor, a `tokenizers.Tokenizer`, a tiktoken
            encoding, a SentencePiece processor, fairseq's `Dictionary`, or a list of tokens in the
            order of their ids. Or the path of a tokenizer.json, a SentencePiece .model or .vocab
            file, or fairseq's dict.txt. If a toolkit numbers SentencePiece's pieces in its own
            way, pass the toolkit's vocabulary.
            Without a tokenizer, reports show token ids instead of text.
        model: The model that is trained. Needed for `probes`, `audit` and the checks of weights.
        task: "seq2seq", "causal", "masked", "classification" or "tagging". Required unless `model`
            is a transformers model.
        shift: Whether `logits[t]` predicts `labels[t + 1]`. By default this is measured from the
            loss of the first batch, which also overrules a wrong value.
        every: Record every so many steps. The first step and the powers of two below `every` are
            recorded too, and the last batch if the loop still holds its logits at the end. The
            loss and the learning rate are saved on every step.
        top_k: How many of the model's most likely tokens to keep for each target.
        ignore_index: A label that the loss ignores, such as the pad token's id. By default this is
            measured from the loss. Negative labels are always ignored.
        source_tokenizer: The tokenizer of the source side, if that has its own vocabulary.
        classes: A classifier's class names, in the order of its logits. By default `id2label`.
        special_ids: Special tokens that the tokenizer does not declare, as in
            `{"pad": 1, "eos": 2}`. Use "source_pad" and so on for the source side.
        optimizer: Pass it to record learning rates, gradient norms and parameter updates.
        scaler: A `GradScaler`. Pass it to record the loss scale and skipped steps.
        probes: By default about 32 training rows, 32 held-out rows and 32 general prompts are
            scored before the first update, at each `checkpoint` and at the end. They show whether
            a transformers model has learned, overfit or forgotten. False turns them off. Examples
            of your own are scored too, and also on every recorded step. See `Probes`.
        audit: At the first step, change parts of a batch to test whether the model can see
            future tokens, other examples or padding. This takes about 20 extra forward passes.
        run: The name of this run's folder. By default "run-001", "run-002" and so on.
        strict: Raise an exception if recording or writing fails. By default there is one
            `DumperWarning`, and training continues.
        on_fault: Run the checks of `analyze check` during training. "warn" warns about each
            problem, "stop" also stops training on an error, and a function is called with each
            `TrainingFault`.
        max_examples: The most rows to record for each step, split and process.
        max_bytes: The size of the run on disk at which recording stops.
        spikes: How many batches with a loss spike to save, besides the recorded steps. One more
            is allowed after every 1,000 steps. 0 saves none.
        settings: Your own hyperparameters, which `analyze compare` shows.
        storage_options: Passed to fsspec for a URL: the endpoint, keys and so on.

    Attributes:
        task: The task that was given, or inferred from the model.

    Example:
        ```python
        with Dumper("dumps", tokenizer, model=model, optimizer=optimizer) as dump:
            for step, batch in enumerate(loader, 1):
                outputs = model(**batch)
                dump.record(step, batch, outputs)
                outputs.loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        ```
    """

    # The options through which the user passes example ids and groups. Warnings name them.
    _NAME_OPTIONS = ("example_ids", "groups")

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
        self.task, expected_shift = models.task_and_shift(model, task, shift)
        self._model, self._settings = model, dict(settings or {})
        self._top_k = check_int("top_k", top_k, 1, fmt.MAX_TOP_K)
        max_examples = max_examples and check_int("max_examples", max_examples, 1)
        max_bytes = max_bytes and check_int("max_bytes", max_bytes, 1)
        self._schedule = Schedule(check_int("every", every, 1), max_examples)
        detector = SpikeDetector(check_int("spikes", spikes, 0))
        self._reporter = reporter = Reporter(strict, self._settings)
        self._objective = fmt.SUPERVISED
        self._closed = False

        model_ids = models.special_ids(model, all_roles=tokenizer is None)
        classes = models.classes_of(model, self.task, classes)
        vocabulary = Vocabulary(tokenizer, source_tokenizer, special_ids, model_ids, classes)
        self._vocabulary, pads = vocabulary, (vocabulary.pad, vocabulary.source_pad)
        spec = LabelSpec(self.task, expected_shift, operator.index(ignore_index), *pads)
        self._alignment = Alignment(spec, shift, reporter)
        self._shift_is_guessed = shift is None and not models.declares_shift(model)

        storage = open_storage(path, storage_options)
        self._writer = Writer(storage, run, max_bytes, monitored=on_fault is not None)
        self._guard = Guard(on_fault, self._writer, reporter)
        self._batches = BatchRecorder(
            self._alignment, self._top_k, detector, self._NAME_OPTIONS, self._writer, reporter
        )
        self._probes = ProbeRunner(
            probes, model, tokenizer, special_ids, spec, self._top_k, self._writer, reporter
        )
        self._repeated: dict[str, bool] = {}  # by split, while probes are scored after an update
        if audit and self.task in fmt.CLASS_TASKS:
            option = reporter.option("audit=True")
            reporter.warn("audit", f"{option} is ignored, because it is for language models only")
            audit = False
        every = self._schedule.every
        self._state = TrainingState(model, optimizer, scaler, every, audit, self._writer, reporter)
        self._audit = Audit(model, vocabulary, reporter) if audit else None

    @property
    def shift(self) -> bool:
        """Whether `logits[t]` predicts `labels[t + 1]`. The first `record` call may change it."""
        return self._spec.shift

    @property
    def _spec(self) -> LabelSpec:
        return self._alignment.spec

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._close(abrupt=True)

    def is_due(self, step: int, split: str = fmt.TRAIN) -> bool:
        """Return whether this step is recorded. Every process gets the same answer.

        Args:
            step: The global optimizer step.
            split: The split. Every batch of a split other than "train" is recorded.

        Example:
            ```python
            logits = model.head(hidden) if dump.is_due(step) else None
            dump.record(step, batch, logits, loss=loss)
            ```
        """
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
        """Record a batch. Call this for every micro-batch, between forward and `backward()`.

        Args:
            step: The global optimizer step. The micro-batches of one step share its number.
            batch: A mapping of `[batch, length]` tensors: "labels", and optionally "input_ids",
                "attention_mask", "decoder_input_ids", "position_ids", "shift_labels" and
                "loss_mask". Or a pair `(input_ids, labels)`. Or a fairseq batch, with
                "net_input", "target" and "id".
            outputs: The model's output, or its `[batch, length, vocabulary]` logits. It may be
                None if `is_due(step)` is False.
            loss: The training loss, before it is divided for gradient accumulation. By default
                `outputs.loss`.
            example_ids: An int or string for each row, or for each example of a packed batch. By
                default a hash of the example's tokens.
            groups: A name for each row or packed example, such as its data source or language.
                The report then shows metrics for each group.
            outcomes: For preference or reward training, a value for each row under names such as
                "chosen", "pair", "reward" and "advantage".
            split: "train", or another name such as "eval". Other splits are recorded on any step.
            metrics: Your own numbers or one-element tensors, by name.
            generated_ids: The token ids that the model generated for each row.
            contrast_logprobs: The log-probability of each label without its prompt or source, in
                the shape of the labels.
            row_ids: A second id for each row, which `analyze suspects` shows next to the first.

        Raises:
            ValueError: If the shapes do not match, or if `step` is lower than before.
            TrainingFault: With `on_fault="stop"`, if a check has found an error.

        Example:
            ```python
            logits = model(x)
            loss = cross_entropy(logits.transpose(1, 2), y)
            dump.record(step, (x, y), logits, loss=loss)
            loss.backward()
            ```
        """
        step = self._check_step(step)
        self._schedule.check_order(step, split)
        due = self.is_due(step, split)
        tensors = batches.read_batch(batch, self.task)
        labels = batches.labels_of(tensors)
        logits = outputs if isinstance(outputs, Tensor | LazyLogits) else logits_of(outputs)
        model_loss = loss_of(outputs)
        if batches.is_pair(batch) or self.task == fmt.CLASSIFICATION:
            logits = batches.unflattened(logits, labels)
        if due or logits is not None:
            batches.check_logits(logits, labels)
        is_model_loss = model_loss is not None and (loss is None or loss is model_loss)
        if loss is None:
            # DataParallel returns a loss for each device.
            many = isinstance(model_loss, Tensor) and model_loss.ndim > 0
            loss = model_loss.detach().mean() if many else model_loss

        rows, packed = len(labels), "position_ids" in tensors
        scalars = {**(metrics or {}), **({} if loss is None else {fmt.LOSS: loss})}
        call = Call(step, split, self._take_scalars(scalars))
        if example_ids is None:
            example_ids = batches.own_ids(batch)
        call.example_ids = batches.as_names("example_ids", example_ids, rows, packed)
        call.groups = batches.as_names("groups", groups, rows, packed)
        call.outcomes = batches.take_outcomes(outcomes, rows)
        call.row_ids = batches.take_row_ids(row_ids, rows)
        call.contrast = batches.take_contrast(contrast_logprobs, labels, due)
        if generated_ids is not None:
            call.generated_ids = [torch.as_tensor(ids).tolist() for ids in generated_ids]

        if not self._writer.started:
            self._objective = batches.objective_of(outcomes)
            if self._shift_is_guessed and batches.is_pair(batch):  # y is x, already shifted
                self._alignment.spec = replace(self._spec, shift=False)
            if batches.is_fairseq(batch):
                self._alignment.spec = batches.fairseq_spec(self._spec)
        if not self._alignment.is_measured and self._objective == fmt.SUPERVISED:
            self._align(tensors, logits, loss, is_model_loss)
        if not self._writer.started:
            self._start(call, batch, outputs, logits)

        call.micro_batch, call.kept_rows = self._schedule.advance(step, split, rows)
        call.replaces = self._repeated.get(split, False)
        call.reason = fmt.SCHEDULED if due and call.kept_rows else None
        call.training = getattr(self._model, "training", None)
        call.dropouts = self._state.count_dropouts() if due else None
        if split == fmt.TRAIN:
            self._state.on_batch(step, call.micro_batch, logits)
        self._capture(call, tensors, logits, loss)
        self._probes.on_batch(step, split, batch, outcomes)
        if split == fmt.TRAIN:
            self._run_extra_passes(call, tensors, due)
        self._writer.report_to(self._reporter)
        self._check_guard(step, split)

    def log(self, step: int, **scalars: Any) -> None:
        """Record numbers that are known only after `record`.

        Args:
            step: The global optimizer step that the numbers belong to.
            **scalars: Numbers or one-element tensors. `grad_norm` is the norm before clipping.

        Example:
            ```python
            dump.log(step, grad_norm=clip_grad_norm_(model.parameters(), 1.0))
            ```
        """
        self._writer.submit(Call(self._check_step(step), fmt.TRAIN, self._take_scalars(scalars)))
        self._writer.report_to(self._reporter)

    def checkpoint(self, step: int, path: str | os.PathLike[str]) -> None:
        """Note that the weights were saved, and score the probes with them.

        The report can then compare the checkpoints, and `analyze verify` can recognize each one.
        Call this before the next update. If the model is sharded, call it in every process.

        Args:
            step: The last optimizer step that the saved weights include.
            path: The file or folder that they were saved to.

        Example:
            ```python
            model.save_pretrained(f"out/step-{step}")
            dump.checkpoint(step, f"out/step-{step}")
            ```
        """
        step = self._check_step(step)
        self._probes.add_checkpoint(step, path)
        self._score_probes(step, fmt.UPDATE)

    def flush(self) -> None:
        """Write all complete steps now, and wait until they are written."""
        self._flush(ended=False)

    def close(self) -> None:
        """Score the final weights, write everything and remove all hooks.

        A `with` block calls this when it ends.

        Raises:
            TrainingFault: With `on_fault="stop"`, if the final checks find an error.
        """
        self._close(abrupt=False)
        # A short loop ends before the checks do. Its script must not continue as if all were well.
        if fault := self._guard.take_late_fault():
            raise fault

    def _flush(self, ended: bool) -> None:
        if self._writer.started and not self._writer.is_forked_copy:
            self._state.flush()
            self._writer.flush(ended=ended)
            self._writer.report_to(self._reporter)

    def _close(self, abrupt: bool) -> None:
        if self._closed or self._writer.is_forked_copy:
            return
        if not abrupt:
            self._score_final_weights()
        self._closed = True
        self._state.close(abrupt)
        if self._audit:
            self._audit.release()
        self._writer.close(abrupt)
        if abrupt:
            self._reporter.strict = False  # do not hide the exception that is ending the run
        elif not self._writer.started:
            self._reporter.warn("empty", "nothing was recorded. Call record() on every step")
        self._guard.finish(abrupt)
        self._writer.report_to(self._reporter)

    def _score_final_weights(self) -> None:
        """Call this after the last update. It also records the last batch, if that is possible."""
        self._batches.capture_last()
        self._score_probes(self._probes.step, fmt.CLOSE)
        self._probes.stop()

    def _score_probes(self, step: int, moment: str) -> None:
        """The user's probes may have been scored within this step. The new scores replace those."""
        splits = (fmt.PROBE, fmt.PROBE_TRAIN_MODE)
        self._repeated = {split: self._schedule.repeat(step, split) for split in splits}
        try:
            self._probes.after_update(step, moment, self.record)
        finally:
            self._repeated = {}

    def _check_step(self, step: int) -> int:
        if self._closed:
            raise ValueError("this Dumper is already closed. Use it inside its `with` block")
        return check_int("step", step, 0)

    def _take_scalars(self, values: Mapping[str, Any]) -> Snapshot:
        if values.get(fmt.GRAD_NORM) is not None:
            # The caller's norm is from before clipping, and costs nothing extra.
            self._state.optimizer.measures_norm = False
        return take_scalars(values)

    def _align(
        self,
        tensors: dict[str, Tensor],
        logits: Any,
        loss: Any,
        is_model_loss: bool,
        divisors: Sequence[float] = (),
    ) -> None:
        trusts_model = is_model_loss and models.declares_shift(self._model)
        loss = loss if self._batches.can_rank(logits) else None
        self._alignment.measure(tensors, logits, loss, trusts_model, divisors)
        self._probes.use(self._spec)

    def _start(self, call: Call, batch: Any, outputs: Any, logits: Any) -> None:
        """Start writing, with a header of what the first batch shows."""
        self._alignment.spec = match_numbering(
            self._vocabulary, batch, self._spec, logits.shape[2], self._reporter
        )
        if self._objective != fmt.SUPERVISED:
            self._batches.spikes = SpikeDetector(0)  # such a loss jumps all the time
        optimizer = self._state.optimizer
        # A callback's batch holds all of the model's arguments. A loop's batch may not.
        arguments = batch if "trainer" in self._settings else None
        header = make_header(
            self._spec,
            self._vocabulary,
            models.describe(self._model, outputs, arguments, optimizer.partitioned),
            objective=self._objective,
            top_k=self._top_k,
            every=self._schedule.every,
            first_step=call.step,
            first_split=call.split,
            logit_width=None if isinstance(logits, MissingLogits) else int(logits.shape[2]),
            optimizer=optimizer.describe(),
            settings=self._settings,
        )
        table, spikes = self._vocabulary.table, self._batches.spikes
        self._writer.start(header, table, self._spec, spikes, optimizer.early_updates)
        self._guard.start()
        weakref.finalize(self, self._writer.flush, stopping=True, wait=False).atexit = False

    def _capture(self, call: Call, tensors: dict[str, Tensor], logits: Any, loss: Any) -> None:
        is_scheduled = (call.split, call.reason) == (fmt.TRAIN, fmt.SCHEDULED)
        on_ranked = self._on_ranked if is_scheduled and self._objective == fmt.SUPERVISED else None
        is_recorded = self._batches.capture(call, tensors, logits, loss, self._model, on_ranked)
        if is_scheduled:
            self._guard.note_step(call.step, recorded=is_recorded)

    def _on_ranked(self, call: Call, batch: HostBatch, logits: Logits, targets: Targets) -> None:
        """Called for each scheduled training batch of a supervised run."""
        self._state.read_gradient(call, batch, logits, targets)

    def _run_extra_passes(self, call: Call, tensors: dict[str, Tensor], due: bool) -> None:
        audit, self._audit = self._audit, None
        if audit:
            results = audit.run(tensors, self._spec)
            self._writer.add(Measurement("audit", call.step, call.micro_batch, lambda: results))
        if due and call.micro_batch == 0:
            self._state.on_recorded_step()
            self._probes.on_recorded_step(self.record)

    def _check_guard(self, step: int, split: str) -> None:
        if split == fmt.TRAIN:
            if fault := self._guard.fault_to_stop_for(step):
                raise fault
        # Probes are recorded inside a training batch's call, where an exception would be caught.
        elif split not in (fmt.PROBE, fmt.PROBE_TRAIN_MODE):
            self._guard.poll()
