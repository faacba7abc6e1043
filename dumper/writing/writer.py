"""The background thread that hashes rows, builds tables and writes files."""

import math
import os
import queue
import threading
import time
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from dumper.capture.host_batch import HostBatch, LabelSpec
from dumper.capture.schedule import SpikeDetector
from dumper.capture.snapshot import Measurement, take_scalars
from dumper.errors import Reporter
from dumper.format import LOSS, RUN_NAME, SPIKE, TRAIN, TRAINING_SPLITS, Header
from dumper.writing.buffers import RecordBuffer, StepBuffer, TableBuffer
from dumper.writing.publisher import Publisher
from dumper.writing.runs import WriterFolder, earlier_probes, process_identity
from dumper.writing.shutdown import flush_at_exit
from dumper.writing.storage import FsspecStorage
from dumper.writing.tables import Call, measured_table, outcomes_table, records_table, steps_row

QUEUE_BYTES = 128 << 20
# How long `flush`, `close` and a signal wait for storage that has stopped answering.
WAIT_SECONDS = 60.0
_TICK_SECONDS = 0.25
_RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class _Flush:
    stopping: bool
    abrupt: bool
    ended: bool
    done: threading.Event = field(default_factory=threading.Event)


class Writer:
    """Takes calls from the training thread without blocking. They wait in a queue until `start`.

    Args:
        storage: The dump's folder.
        run: The name that the user gave to the run, if any.
        max_bytes: The size of the run at which writing stops.
        monitored: Whether another process reads the files as soon as they are written.
    """

    def __init__(
        self, storage: FsspecStorage, run: str | None, max_bytes: int | None, monitored: bool
    ) -> None:
        if run is not None and not RUN_NAME.fullmatch(run):
            raise ValueError(
                f"run={run!r} cannot name a folder. Use up to 100 letters, digits and _ . + = @ , -"
            )
        self.storage, self.started = storage, False
        self._run, self._max_bytes, self._monitored = run, max_bytes, monitored
        self._tables = TableBuffer()  # complete steps of the records, and the measurements
        self._awaiting_loss: deque[Call] = deque(maxlen=8)
        # The run is chosen at the first batch, which comes after the weights' first measurement.
        self._retry_at = math.inf
        self._unwritten_since: float | None = None
        self._write_error = ""
        # A SimpleQueue can be used from a signal handler. Each counter has one writing thread.
        self._queue: queue.SimpleQueue[Call | Measurement | _Flush] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0
        self._refused = self._counted = 0
        self._problems: deque[tuple[str, str, Exception | None]] = deque(maxlen=16)

    def start(
        self,
        header: Header,
        vocabulary: pa.Table,
        spec: LabelSpec,
        spikes: SpikeDetector,
        updates: int,
    ) -> None:
        """Start the thread. `updates` is how often the optimizer has stepped so far."""
        self._spec, self._spikes, process = spec, spikes, process_identity()[0]
        header = replace(header, name=self._run or "")
        self._publisher = Publisher(
            self.storage, header, vocabulary, process, self._max_bytes, self._note_problem
        )
        self._publisher.start.updates = updates
        self._records = RecordBuffer(self._tables, has_optimizer=bool(header.optimizer))
        self._steps = StepBuffer(monitored=self._monitored and process == 0)
        self._thread = threading.Thread(target=self._work, name="ranklens-writer", daemon=True)
        self._thread.start()
        self._cancel_exit_flush = flush_at_exit(self.flush)
        self.started, self._pid = True, os.getpid()

    @property
    def folder(self) -> WriterFolder | None:
        """The run and attempt, once the thread has chosen them."""
        return self._publisher.folder if self.started else None

    @property
    def is_forked_copy(self) -> bool:
        """True in a forked child, such as a data loader's worker, which has no writer thread."""
        return self.started and os.getpid() != self._pid

    def earlier_probes(self) -> list[dict[str, Any]]:
        """Rows of the probes table that were written before this run was restarted."""
        if self.started and not self.folder:
            self.flush()  # it chooses the run
        return earlier_probes(self.storage, self.folder) if self.folder else []

    def outage(self, seconds: float) -> str | None:
        """Why nothing is written, if writing has ended or has been failing for this long."""
        if self.started and self._publisher.is_full:
            return "the run has reached max_bytes"
        since = self._unwritten_since
        if since is not None and time.monotonic() - since >= seconds:
            return f"the dump cannot be written ({self._write_error or 'storage does not answer'})"
        return None

    def submit(self, call: Call) -> None:
        """Queue a call, or drop it if the queue is full."""
        if not self._enqueue(call):
            if call.batch is not None:
                self.drop(call.step, call.split)
            error = TimeoutError("storage is too slow")
            self._note_problem("storage", "some batches are dropped", error)

    def log(self, step: int, scalars: dict[str, Any], ends_step: bool = False) -> None:
        """Queue numbers about a training step. `ends_step` says that the optimizer has stepped."""
        self.submit(Call(step, TRAIN, take_scalars(scalars), ends_step=ends_step))

    def add(self, measurement: Measurement) -> None:
        """Queue rows of a table other than the steps, unless the queue is full."""
        self._enqueue(measurement)

    def drop(self, step: int, split: str) -> None:
        """Count a batch as lost, and mark its step as incomplete."""
        self._refused += 1
        self._records.incomplete.append((step, split))

    def flush(
        self, stopping: bool = False, abrupt: bool = False, wait: bool = True, ended: bool = False
    ) -> None:
        """Write the complete steps.

        Args:
            stopping: Write everything, and end the thread. This implies `ended`.
            abrupt: An exception or a signal is ending the run, so the last step may be incomplete.
            wait: Wait until the files are written.
            ended: Mark in the dump that training is over.
        """
        if not self._thread.is_alive():
            return
        request = _Flush(stopping, abrupt, ended or stopping)
        self._queue.put(request)
        deadline = time.monotonic() + WAIT_SECONDS
        while wait and not request.done.wait(_TICK_SECONDS) and self._thread.is_alive():
            if time.monotonic() > deadline:
                error = TimeoutError(f"storage did not answer in {WAIT_SECONDS:.0f} seconds")
                self._note_problem("storage", "the last records may not be written", error)
                return

    def close(self, abrupt: bool) -> None:
        """Write everything, end the thread, and restore the signal handlers."""
        if self.started:
            self.flush(stopping=True, abrupt=abrupt)
            self._cancel_exit_flush()

    def report_to(self, reporter: Reporter) -> None:
        """Warn or raise for the thread's problems on the calling thread, where the user sees it."""
        while self._problems:
            kind, message, error = self._problems.popleft()
            if error:
                reporter.fail(kind, message, error)
            else:
                reporter.warn(kind, message)

    def _enqueue(self, item: Call | Measurement) -> bool:
        if has_room := self._bytes_in - self._bytes_out <= QUEUE_BYTES:
            self._bytes_in += item.nbytes
            self._queue.put(item)
        return has_room

    def _note_problem(self, kind: str, message: str, error: Exception | None = None) -> None:
        self._problems.append((kind, message, error))

    def _work(self) -> None:
        while True:
            try:
                item = self._queue.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                item = None
            request = item if isinstance(item, _Flush) else None
            if isinstance(item, Call | Measurement):
                self._accept(item)
            try:
                self._write(request)
            except Exception as error:
                self._publisher.trim_backlog()
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                self._write_error = str(error) or type(error).__name__
                error = error.with_traceback(None)  # a traceback would keep the tables alive
                self._note_problem("storage", "could not write the dump", error)
            if request:
                request.done.set()
                if request.stopping:
                    return

    def _accept(self, item: Call | Measurement) -> None:
        try:
            if isinstance(item, Call):
                self._accept_call(item)
            elif len(table := measured_table(item)):
                self._tables.add(item.kind, table)
                if item.kind == "tensors" and self._publisher.start.weights is None:
                    self._publisher.start.weights = table
        except Exception as error:
            if isinstance(item, Call):
                self._publisher.dropped += 1
                self._records.incomplete.append((item.step, item.split))
                self._note_problem("capture", f"could not record step {item.step}", error)
            else:
                message = f"could not record the {item.kind} table at step {item.step}"
                self._note_problem(item.kind, message, error)
        self._bytes_out += item.nbytes

    def _accept_call(self, call: Call) -> None:
        if call.replaces:
            if call.batch and call.reason:
                table = records_table(call, HostBatch(call.batch.read(), self._spec))
                self._records.replace(call, table)
            return
        if call.micro_batch is not None and self._retry_at == math.inf:
            self._retry_at = 0.0
        first_steps = self._publisher.start.steps
        is_training = call.micro_batch is not None and call.split in TRAINING_SPLITS
        if is_training and len(first_steps) < 2 and call.step not in first_steps:
            first_steps.append(call.step)
        self._records.note(call)
        batch = HostBatch(call.batch.read(), self._spec) if call.batch else None
        self._steps.add(steps_row(call, batch))
        if call.outcomes and batch and len(batch.labels):
            self._steps.outcomes.add("outcomes", outcomes_table(call, batch))
        if call.reason and batch:
            self._keep(call, batch)
        if call.split == TRAIN and not call.tested_for_spike:
            self._test_for_spike(call)

    def _keep(self, call: Call, batch: HostBatch) -> None:
        if call.kept_rows:
            self._records.add(call.split, records_table(call, batch))

    def _test_for_spike(self, call: Call) -> None:
        """A loss from a GPU, or from `log`, arrives too late to rank the spike's labels."""
        if call.batch:
            self._awaiting_loss.append(call)
        loss = call.scalars.read().get(LOSS)
        if loss is None:
            return
        calls = [other for other in self._awaiting_loss if other.step == call.step]
        self._awaiting_loss.clear()
        if calls and self._spikes.should_save(call.step, float(loss), bool(calls[0].reason)):
            for spike in calls:
                assert spike.batch
                spike.reason = SPIKE
                self._keep(spike, HostBatch(spike.batch.read(), self._spec))

    def _write(self, request: _Flush | None) -> None:
        if request:
            self._records.release_complete(True, request.stopping, request.abrupt)
        elif self._queue.empty():
            self._records.release_complete()
        files = self._tables.take() if request or self._tables.is_due() else []
        self._publisher.backlog += files
        ended = bool(request and request.ended)
        has_records = any(file.batches for file in files)
        if request or self._steps.is_due() or (has_records and self._monitored):
            self._queue_steps(ended)
        is_due = time.monotonic() >= self._retry_at and not self._publisher.needs_second_step
        if request:
            self._publisher.start.has_ended = ended and not request.abrupt
            is_urgent = ended or request.abrupt or self._monitored
            is_due = is_urgent or not self._publisher.could_hide_steps()
        if self._publisher.waiting and is_due:
            self._unwritten_since = self._unwritten_since or time.monotonic()
            self._publisher.publish()
            # Recreating the folder may itself have lost files.
            if request and self._uncounted():
                self._queue_steps(ended)
                self._publisher.publish()
            self._unwritten_since, self._write_error = None, ""

    def _uncounted(self) -> int:
        return self._refused + self._publisher.dropped - self._counted

    def _queue_steps(self, ended: bool) -> None:
        dropped = self._uncounted()
        if files := self._steps.take(dropped, ended):
            self._counted += dropped
            self._publisher.backlog += files
