"""Hold a step's records until it is complete, and decide when there is enough for a file."""

import math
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
from dumper.writing.publisher import PendingFile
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


class TableBuffer:
    """Parts of tables that wait to share a file, by the kind of table."""

    def __init__(self) -> None:
        self._parts: dict[str, list[pa.Table]] = {}
        self.nbytes = 0
        self._oldest = math.inf

    def add(self, kind: str, table: pa.Table, since: float = math.inf) -> None:
        """Add a part. It has been waiting `since` that time, or else from now."""
        self._parts.setdefault(kind, []).append(table)
        self.nbytes += table.nbytes + _TABLE_BYTES  # so that a flood of tiny parts is bounded too
        self._oldest = min(self._oldest, since, time.monotonic())

    def is_due(self) -> bool:
        """Whether there is enough for a file, or a part has waited long enough."""
        return self.nbytes > FILE_BYTES or time.monotonic() - self._oldest > RECORD_SECONDS

    def take(self) -> list[PendingFile]:
        """Empty the buffer into one file for each kind. Each part of the records is one batch."""
        held, self._parts, self.nbytes, self._oldest = self._parts, {}, 0, math.inf
        return [
            PendingFile(
                kind, pa.concat_tables(parts).combine_chunks(), len(parts) * (kind == "records")
            )
            # The records come last, so a monitor finds the measurements of their steps.
            for kind, parts in sorted(held.items(), key=lambda item: item[0] == "records")
        ]


@dataclass
class _Step:
    """The calls so far of one split at one step."""

    number: int
    batches: list[pa.Table] = field(default_factory=list)
    nbytes: int = 0
    calls: int = 0
    touched: float = 0.0
    ended: bool = False


class RecordBuffer:
    """Holds the records of each step until the step is complete, then passes them to `ready`.

    Only the next step proves that no more micro-batches will come. If the loop pauses, its step
    counts as complete if the optimizer has stepped, or if the step has as many micro-batches as
    the one before.
    """

    def __init__(self, ready: TableBuffer, has_optimizer: bool) -> None:
        self._ready, self._has_optimizer = ready, has_optimizer
        self._open: dict[str, _Step] = {}
        self._usual_calls: int | None = None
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

    def add(self, split: str, batch: pa.Table) -> None:
        """Add a micro-batch to the step of the last `note` for this split."""
        step = self._open[split]
        step.batches.append(batch)
        step.nbytes += batch.nbytes
        # A pass over a whole data set may come under one step number.
        if step.nbytes > (FILE_BYTES * 8 if split == TRAIN else FILE_BYTES):
            self._release(split)

    def replace(self, call: Call, batch: pa.Table) -> None:
        """Put newer scores in the place of a micro-batch, unless that has been released."""
        step = self._open.get(call.split)
        if step and step.number == call.step and (call.micro_batch or 0) < len(step.batches):
            step.batches[call.micro_batch or 0] = batch

    def release_complete(
        self, pausing: bool = False, stopping: bool = False, abrupt: bool = False
    ) -> None:
        """Release the steps that look complete after a pause, or all if nothing more will come."""
        for split, step in self._open.items():
            # While a checkpoint is saved, the probes wait to be scored again with its weights.
            can_idle = split not in (PROBE, PROBE_TRAIN_MODE)
            paused = pausing or (can_idle and time.monotonic() - step.touched > IDLE_SECONDS)
            if stopping:
                cut = abrupt and not step.ended and step.calls < (self._usual_calls or 0)
                self._release(split, cut=cut and split == TRAIN)
            elif paused and (split != TRAIN or self._looks_complete(step)):
                self._release(split)

    def _looks_complete(self, step: _Step) -> bool:
        if self._usual_calls is None:
            return step.ended or not self._has_optimizer
        return step.ended or step.calls >= self._usual_calls

    def _release(self, split: str, cut: bool = False) -> None:
        step = self._open[split]
        batches, step.batches, step.nbytes = step.batches, [], 0
        for batch in batches:
            is_partial = cut or (step.number, split) in self.incomplete.copy()
            self._ready.add("records", _interrupted(batch) if is_partial else batch, step.touched)


def _interrupted(batch: pa.Table) -> pa.Table:
    index = RECORDS.get_field_index("reason")
    reasons = [INTERRUPTED if r == SCHEDULED else r for r in batch["reason"].to_pylist()]
    return batch.set_column(index, "reason", pa.array(reasons, pa.string()))


class StepBuffer:
    """Rows of the steps table, and the `outcomes`, which also come on every step."""

    def __init__(self, monitored: bool) -> None:
        self.outcomes = TableBuffer()
        self._bounds = (MONITORED_SECONDS, MONITORED_SECONDS) if monitored else SCALAR_SECONDS
        self._rows: list[dict[str, Any]] = []
        self._nbytes = 0
        self._last: dict[str, Any] | None = None
        self._marked_ended = False  # whether the last steps file says that training is over
        self._born = self._taken = time.monotonic()

    def add(self, row: dict[str, Any]) -> None:
        """Add a row of the steps table."""
        self._rows.append(row)
        self._last = row
        self._nbytes += _STEP_ROW_BYTES + getattr(row["row_hashes"], "nbytes", 0)
        self._nbytes += _GROUP_BYTES * len(row["groups"] or ())

    def is_due(self) -> bool:
        """Whether there is enough for a file, or the last file was taken long enough ago."""
        shortest, longest = self._bounds
        wait = min(max((self._taken - self._born) / 4, shortest), longest)
        is_large = self._nbytes + self.outcomes.nbytes > FILE_BYTES
        return is_large or time.monotonic() - self._taken > wait

    def take(self, dropped: int, ended: bool) -> list[PendingFile]:
        """Empty the buffer into files that count `dropped` batches, and say if training `ended`."""
        if self._last and (dropped or (ended and not self._marked_ended and not self._rows)):
            scalars = [(DROPPED, dropped)] if dropped else []
            note = {"micro_batch": None, "row_hashes": None, "groups": None, "scalars": scalars}
            self.add({**self._last, "split": TRAIN, **note})
        rows, self._rows, self._nbytes, self._taken = self._rows, [], 0, time.monotonic()
        if not rows:
            return []
        self._marked_ended = ended
        # If this file is dropped too, its count has to be written again.
        steps = PendingFile("steps", pa.Table.from_pylist(rows, STEPS), dropped, ended)
        return [*self.outcomes.take(), steps]
