"""Copy each batch, rank the labels of those that are recorded, and pass both to the writer."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from dumper import format as fmt
from dumper.capture.alignment import Alignment
from dumper.capture.batch import warn_about
from dumper.capture.host_batch import HostBatch
from dumper.capture.logits import OVERWRITTEN, LazyLogits, Logits, MissingLogits, holds_gradients
from dumper.capture.ranking import Targets, check_labels, score_targets
from dumper.capture.schedule import SpikeDetector
from dumper.capture.snapshot import Measurement, Snapshot
from dumper.errors import Reporter
from dumper.writing.tables import Call, records_table
from dumper.writing.writer import Writer

OnRanked = Callable[[Call, HostBatch, Logits, Targets], None]


class BatchRecorder:
    """Takes the batch and the logits of each call of `record`.

    Args:
        alignment: How the labels are read.
        top_k: How many of the most likely tokens to keep.
        spikes: Finds the loss spikes, whose batches are recorded too.
        name_options: The options through which the user passes ids and groups, for warnings.
        writer: Gets the calls.
        reporter: Gets the failures.
    """

    def __init__(
        self,
        alignment: Alignment,
        top_k: int,
        spikes: SpikeDetector,
        name_options: Sequence[str],
        writer: Writer,
        reporter: Reporter,
    ) -> None:
        self._alignment, self._top_k, self.spikes = alignment, top_k, spikes
        self._name_options, self._writer, self._reporter = name_options, writer, reporter
        self._logits_overwritten: bool | None = None
        self._last: tuple[Call, _WeakLogits] | None = None

    def capture(
        self,
        call: Call,
        tensors: dict[str, Tensor],
        logits: Any,
        loss: Any,
        model: Any,
        on_ranked: OnRanked | None,
    ) -> bool:
        """Copy the batch, rank its labels if the step is due or a loss spike, and queue both.

        `on_ranked` is given for the scheduled training batches of a supervised run. The result is
        False if the batch was lost.
        """
        alignment, is_due = self._alignment, call.reason is not None
        if call.split == fmt.TRAIN:
            self._last = None
        try:
            call.batch = Snapshot(alignment.without_padding(tensors))
        except (RuntimeError, MemoryError) as error:
            return self._drop(call, error)
        if call.reason:
            batch = HostBatch(call.batch.read(), alignment.spec)
            if on_ranked and alignment.finds_ignored_padding(batch, logits, loss):
                return self.capture(call, tensors, logits, loss, model, on_ranked)
            check_labels(batch, *logits.shape[1:])
            names = dict(zip(self._name_options, (call.example_ids, call.groups), strict=True))
            warn_about(batch, model, names, bool(call.outcomes), self._reporter)
        if self._is_spike(call, skip=is_due or not call.kept_rows):
            call.reason = fmt.SPIKE
            batch = HostBatch(call.batch.read(), alignment.spec)
            # The output head may be sharded, and then one process cannot run it alone.
            logits = None if isinstance(logits, LazyLogits) else logits
        if call.reason and logits is not None and self.can_rank(logits):
            try:
                call.targets = score_targets(batch, logits, call.kept_rows, self._top_k)
                if on_ranked:
                    on_ranked(call, batch, logits, call.targets)
            except Exception as error:
                return self._drop(call, error)
        can_wait = isinstance(logits, Tensor) and not logits.is_inference() and not call.outcomes
        if can_wait and call.split == fmt.TRAIN and not call.reason and call.kept_rows:
            self._last = call, _WeakLogits(logits)
        self._writer.submit(call)
        return True

    def capture_last(self) -> None:
        """Record the last training batch after all, if its logits still exist."""
        if self._last is None:
            return
        (queued, weak), self._last = self._last, None
        with self._reporter.catching("capture", f"record step {queued.step}"):
            if queued.batch and (logits := weak.get()) is not None and self.can_rank(logits):
                batch = HostBatch(queued.batch.read(), self._alignment.spec)
                check_labels(batch, *logits.shape[1:])
                targets = score_targets(batch, logits, queued.kept_rows, self._top_k)
                call = replace(queued, reason=fmt.SCHEDULED, targets=targets)

                def rows() -> list[dict[str, Any]]:
                    # Meanwhile the writer may have saved the batch as a loss spike.
                    return [] if queued.reason else records_table(call, batch).to_pylist()

                self._writer.add(Measurement("records", call.step, call.micro_batch, rows))

    def can_rank(self, logits: Logits) -> bool:
        """Whether these are real logits."""
        if isinstance(logits, Tensor) and self._logits_overwritten is None:
            self._logits_overwritten = holds_gradients(logits)
        if isinstance(logits, Tensor) and self._logits_overwritten:
            self._reporter.warn("overwritten", OVERWRITTEN)
            return False
        return not isinstance(logits, MissingLogits)

    def _is_spike(self, call: Call, skip: bool) -> bool:
        """Test a loss that is already on the CPU. The writer thread tests any other loss later."""
        if call.split != fmt.TRAIN or not call.scalars.on_host:
            return False
        loss = call.scalars.read().get(fmt.LOSS)
        call.tested_for_spike = loss is not None
        return loss is not None and self.spikes.should_save(call.step, float(loss), skip)

    def _drop(self, call: Call, error: Exception) -> bool:
        self._writer.drop(call.step, call.split)
        call.reason = None
        self._writer.submit(call)
        self._reporter.fail("capture", f"could not record step {call.step}", error)
        return False


class _WeakLogits:
    """A weak reference to logits.

    A loop does not say which step is its last, but when it ends, its variables usually still hold
    the last logits. So no step has to keep them in memory for longer than the loop itself does.
    """

    def __init__(self, logits: Tensor) -> None:
        # A view that the recorder has made is gone when `record` returns.
        owner = logits if logits._base is None else logits._base
        self._owner, self._version = weakref.ref(owner), owner._version
        self._view = logits.shape, logits.stride(), logits.storage_offset()

    def get(self) -> Tensor | None:
        """The logits, unless they have been freed or changed."""
        owner = self._owner()
        if owner is None or owner._version != self._version:
            return None
        return owner.detach().as_strided(*self._view)
