"""Hold a step's records until it is complete, and decide when there is enough for a file."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from dumper.format import (
    DROPPED,
    INTERRUPTED,
    PROBE,
    PROBE_TRAIN_MODE,
    RECORDS,
    SCHEDULED,
    STEPS,
    TRAIN,
)
from dumper.writing.tables import Call

# A complete step waits this long for others to share its file, and is written within ten seconds.
RECORD_SECONDS = 7.0
IDLE_SECONDS = 5.0
# Scalars wait a quarter of the run's age, within these bounds: few files, but an early first one.
SCALAR_SECONDS = (30.0, 240.0)
# While a monitor reads the dump, process 0 writes the scalars this often.
MONITORED_SECONDS = 10.0
FILE_BYTES = 24 << 20
_STEP_ROW_BYTES, _GROUP_BYTES, _TABLE_BYTES = 1024, 128, 16_384


@dataclass
class _Step:
    """The calls so far of one split at one step."""

    number: int
    batches: list[pa.RecordBatch] = field(default_factory=list)
    nbytes: int = 0
    calls: int = 0
    touched: float = 0.0
    ended: bool = False


class RecordBuffer:
    """Holds the records of each step until the step is complete.

    Only the next step proves that no more micro-batches will come. If the loop pauses, its step
    counts as complete if the optimizer has stepped, or if the step has as many micro-batches as
    the one before.
    """

    def __init__(self) -> None:
        self.has_optimizer = False
        self._open: dict[str, _Step] = {}
        self._usual_calls: int | None = None
        self._ready: list[pa.RecordBatch] = []
        self._ready_bytes = 0
        self._oldest = 0.0
        # Steps that lost a micro-batch. The training thread appends to it.
        self.incomplete: deque[tuple[int, str]] = deque(maxlen=1024)

    def note(self, call: Call) -> None:
        """Release the steps that this call shows to be complete."""
        for split, step in list(self._open.items()):
            if call.micro_batch is None:
                step.ended |= call.ends_step and call.step == step.number
            elif call.step > step.number or (split == call.split and call.step < step.number):
                self._release(split)
                del self._open[split]
                if split == TRAIN:
                    self._usual_calls = step.calls
            elif call.split not in (split, PROBE, PROBE_TRAIN_MODE):
                step.ended = True
        if call.micro_batch is not None:
            step = self._open.setdefault(call.split, _Step(call.step))
            step.calls, step.touched, step.ended = call.micro_batch + 1, time.monotonic(), False

    def add(self, split: str, batch: pa.RecordBatch) -> None:
        step = self._open[split]
        step.batches.append(batch)
        step.nbytes += batch.nbytes
        # A pass over a whole data set may come under one step number.
        if step.nbytes > (FILE_BYTES * 8 if split == TRAIN else FILE_BYTES):
            self._release(split)

    def release_complete(
        self, pausing: bool = False, stopping: bool = False, abrupt: bool = False
    ) -> None:
        """Release the steps that look complete after a pause, or all if nothing more will come."""
        for split, step in self._open.items():
            paused = pausing or time.monotonic() - step.touched > IDLE_SECONDS
            if stopping:
                cut = abrupt and not step.ended and step.calls < (self._usual_calls or 0)
                self._release(split, cut=cut and split == TRAIN)
            elif paused and (split != TRAIN or self._looks_complete(step)):
                self._release(split)

    def _looks_complete(self, step: _Step) -> bool:
        if self._usual_calls is None:
            return step.ended or not self.has_optimizer
        return step.ended or step.calls >= self._usual_calls

    def _release(self, split: str, cut: bool = False) -> None:
        step = self._open[split]
        if not step.batches:
            return
        if cut or (step.number, split) in self.incomplete.copy():
            step.batches = [_interrupted(batch) for batch in step.batches]
        self._oldest = min(self._oldest, step.touched) if self._ready else step.touched
        self._ready += step.batches
        self._ready_bytes += step.nbytes
        step.batches, step.nbytes = [], 0

    def take(self, force: bool) -> tuple[pa.Table, int] | None:
        """A file's worth of whole steps and its count of batches, if one is due."""
        due = self._ready_bytes > FILE_BYTES or time.monotonic() - self._oldest > RECORD_SECONDS
        if not self._ready or not (force or due):
            return None
        batches, self._ready, self._ready_bytes = self._ready, [], 0
        return pa.Table.from_batches(batches, RECORDS).combine_chunks(), len(batches)


def _interrupted(batch: pa.RecordBatch) -> pa.RecordBatch:
    index = RECORDS.get_field_index("reason")
    reasons = [INTERRUPTED if r == SCHEDULED else r for r in batch["reason"].to_pylist()]
    return batch.set_column(index, "reason", pa.array(reasons, pa.string()))


class MeasurementBuffer:
    """Rows of the tensors, gradients and audit tables. They are written like the records."""

    def __init__(self) -> None:
        self._tables: dict[str, list[pa.Table]] = {}
        self._oldest = 0.0

    def add(self, kind: str, table: pa.Table) -> None:
        if len(table):
            self._oldest = self._oldest if self._tables else time.monotonic()
            self._tables.setdefault(kind, []).append(table)

    def take(self, force: bool) -> dict[str, pa.Table]:
        if not force and time.monotonic() - self._oldest < RECORD_SECONDS:
            return {}
        tables, self._tables = self._tables, {}
        return {kind: pa.concat_tables(parts).combine_chunks() for kind, parts in tables.items()}


class StepBuffer:
    """Rows of the steps table, and of the outcomes, which also come on every step."""

    def __init__(self, monitored: bool) -> None:
        self._bounds = (MONITORED_SECONDS, MONITORED_SECONDS) if monitored else SCALAR_SECONDS
        self._rows: list[dict[str, Any]] = []
        self._outcomes: list[pa.Table] = []
        self._nbytes = 0
        self._last: dict[str, Any] | None = None
        self._born = self._taken = time.monotonic()

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        self._last = row
        self._nbytes += _STEP_ROW_BYTES + getattr(row["row_hashes"], "nbytes", 0)
        self._nbytes += _GROUP_BYTES * len(row["groups"] or ())

    def add_outcomes(self, table: pa.Table) -> None:
        self._outcomes.append(table)
        self._nbytes += table.nbytes + _TABLE_BYTES

    def take_outcomes(self) -> pa.Table | None:
        tables, self._outcomes = self._outcomes, []
        return pa.concat_tables(tables).combine_chunks() if tables else None

    def is_due(self) -> bool:
        shortest, longest = self._bounds
        wait = min(max((self._taken - self._born) / 4, shortest), longest)
        return self._nbytes > FILE_BYTES or time.monotonic() - self._taken > wait

    def take(self, dropped: int, needs_row: bool = False) -> pa.Table | None:
        if self._last and (dropped or (needs_row and not self._rows)):
            scalars = [(DROPPED, dropped)] if dropped else []
            note = {"micro_batch": None, "row_hashes": None, "groups": None, "scalars": scalars}
            self.add({**self._last, "split": TRAIN, **note})
        rows, self._rows, self._nbytes, self._taken = self._rows, [], 0, time.monotonic()
        return pa.Table.from_pylist(rows, STEPS) if rows else None
