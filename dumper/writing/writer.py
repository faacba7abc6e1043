"""The background thread that hashes rows, builds tables and writes files."""

import math
import queue
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from dumper.capture.rows import LabelSpec, Rows
from dumper.capture.snapshot import Measurement
from dumper.capture.spikes import SpikeWatch
from dumper.format import LOSS, SPIKE, TRAIN, TRAINING_SPLITS
from dumper.writing.buffers import MeasurementBuffer, RecordBuffer, StepBuffer
from dumper.writing.calls import Call
from dumper.writing.outcomes import outcomes_table
from dumper.writing.publisher import Destination, Publisher
from dumper.writing.runs import Place
from dumper.writing.tables import measured_table, records_batch, steps_row

QUEUE_BYTES = 128 << 20
# How long `flush`, `close` and a signal wait for storage that has stopped answering.
WAIT_SECONDS = 60.0
_TICK_SECONDS = 0.25
_RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class Problem:
    kind: str
    message: str
    error: Exception | None = None


@dataclass(frozen=True)
class _Flush:
    stopping: bool
    abrupt: bool
    ended: bool
    done: threading.Event = field(default_factory=threading.Event)


class Writer:
    def __init__(
        self, destination: Destination, layout: LabelSpec, spikes: SpikeWatch, has_optimizer: bool
    ) -> None:
        self._layout, self._spikes = layout, spikes
        self._publisher = Publisher(destination, self._tell)
        self._records = RecordBuffer(has_optimizer)
        self._steps = StepBuffer(prompt=destination.judged and destination.process == 0)
        self._judged = destination.judged
        self._marked = False  # whether the last steps file says that training is over
        self._measurements = MeasurementBuffer()
        self._unjudged: deque[Call] = deque(maxlen=8)
        # The run is chosen at the first batch, which comes after the weights' first measurement.
        self._retry_at = math.inf
        # A SimpleQueue can be used from a signal handler. Each counter has one writing thread.
        self._queue: queue.SimpleQueue[Call | Measurement | _Flush] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0
        self._refused = self._failed = self._counted = 0
        self.problems: deque[Problem] = deque(maxlen=16)
        self._thread = threading.Thread(target=self._work, name="ranklens-writer", daemon=True)
        self._thread.start()

    @property
    def place(self) -> Place | None:
        """The run and attempt, once the thread has claimed them."""
        return self._publisher.place

    def submit(self, call: Call) -> None:
        """Queue a call, or drop it if the queue is full. Never blocks."""
        if self._bytes_in - self._bytes_out > QUEUE_BYTES:
            self.drop(call.step, call.split, is_batch=call.batch is not None)
            self._tell("storage", "batches are dropped", TimeoutError("storage is too slow"))
            return
        self._bytes_in += call.nbytes
        self._queue.put(call)

    def measured(self, measurement: Measurement) -> None:
        """Queue rows of another table, unless the queue is full."""
        if self._bytes_in - self._bytes_out <= QUEUE_BYTES:
            self._bytes_in += measurement.nbytes
            self._queue.put(measurement)

    def drop(self, step: int, split: str, is_batch: bool = True) -> None:
        if is_batch:
            self._refused += 1
            self._records.broken.append((step, split))

    def flush(
        self, stopping: bool = False, abrupt: bool = False, wait: bool = True, ended: bool = False
    ) -> None:
        """Write the complete steps. With `stopping`, write everything and end the thread.

        That, or `ended`, tells those who follow the run that training is over.
        """
        if not self._thread.is_alive():
            return
        request = _Flush(stopping, abrupt, ended or stopping)
        self._queue.put(request)
        deadline = time.monotonic() + WAIT_SECONDS
        while wait and not request.done.wait(_TICK_SECONDS) and self._thread.is_alive():
            if time.monotonic() > deadline:
                error = TimeoutError(f"no answer in {WAIT_SECONDS:.0f} s")
                self._tell("storage", "the last records may not be written", error)
                return

    def _tell(self, kind: str, message: str, error: Exception | None = None) -> None:
        self.problems.append(Problem(kind, message, error))

    def _work(self) -> None:
        while True:
            try:
                item = self._queue.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                item = None
            request = item if isinstance(item, _Flush) else None
            if isinstance(item, Call):
                self._accept(item)
            elif isinstance(item, Measurement):
                self._accept_measurement(item)
            try:
                self._write(request)
            except Exception as error:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                self._tell("storage", "cannot write the dump", error.with_traceback(None))
            if request:
                request.done.set()
                if request.stopping:
                    return

    def _accept(self, call: Call) -> None:
        if call.micro_batch is not None and self._retry_at == math.inf:
            self._retry_at = 0.0
        first_steps = self._publisher.start.steps
        is_training = call.micro_batch is not None and call.split in TRAINING_SPLITS
        if is_training and len(first_steps) < 2 and call.step not in first_steps:
            first_steps.append(call.step)
        try:
            self._records.note(call)
            batch = Rows(call.batch.read(), self._layout) if call.batch else None
            self._steps.add(steps_row(call, batch))
            if call.outcomes and batch and len(batch.labels):
                self._steps.add_outcomes(outcomes_table(call, batch))
            if call.reason and batch:
                self._keep(call, batch)
            if call.split == TRAIN and not call.judged:
                self._judge(call)
        except Exception as error:
            self._failed += 1
            self._records.broken.append((call.step, call.split))
            self._tell("capture", f"cannot record step {call.step}", error)
        finally:
            self._bytes_out += call.nbytes

    def _accept_measurement(self, item: Measurement) -> None:
        try:
            table = measured_table(item)
            self._measurements.add(item.kind, table)
            if item.kind == "tensors" and self._publisher.start.weights is None:
                self._publisher.start.weights = table
        except Exception as error:
            self._tell(item.kind, f"cannot record the {item.kind} of step {item.step}", error)
        finally:
            self._bytes_out += item.nbytes

    def _keep(self, call: Call, batch: Rows) -> None:
        if call.kept_rows:
            self._records.add(call.split, records_batch(call, batch))

    def _judge(self, call: Call) -> None:
        """A loss from a device, or from `log`, comes when the logits are gone."""
        if call.batch:
            self._unjudged.append(call)
        loss = call.scalars.read().get(LOSS)
        if loss is None:
            return
        calls = [other for other in self._unjudged if other.step == call.step]
        self._unjudged.clear()
        if calls and self._spikes.should_save(call.step, float(loss), bool(calls[0].reason)):
            for spike in calls:
                assert spike.batch
                spike.reason = SPIKE
                self._keep(spike, Rows(spike.batch.read(), self._layout))

    def _write(self, request: _Flush | None) -> None:
        if request:
            self._records.settle(True, request.stopping, request.abrupt)
        elif self._queue.empty():
            self._records.settle()
        for kind, table in self._measurements.take(force=bool(request)).items():
            self._publisher.add(kind, table, 0)
        if records := self._records.take(force=bool(request)):
            self._publisher.add("records", *records)
        ended = bool(request and request.ended)
        if request or self._steps.is_due() or (records and self._judged):
            self._queue_steps(ended)
        is_due = time.monotonic() >= self._retry_at and not self._publisher.needs_second_step
        if self._publisher.waiting and (request or is_due):
            self._publisher.publish()
            # Making room or remaking the folder may itself have lost files.
            if request and self._uncounted():
                self._queue_steps(ended)
                self._publisher.publish()

    def _uncounted(self) -> int:
        return self._refused + self._failed + self._publisher.dropped - self._counted

    def _queue_steps(self, ended: bool) -> None:
        if (outcomes := self._steps.take_outcomes()) is not None:
            self._publisher.add("outcomes", outcomes, 0)
        dropped = self._uncounted()
        if (table := self._steps.take(dropped, ended and not self._marked)) is not None:
            self._marked = ended
            self._counted += dropped
            # If this table is lost in turn, its count is owed again.
            self._publisher.add("steps", table, dropped, ended)
