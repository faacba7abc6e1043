"""Name a writer's files and put them in storage, retrying within a bounded backlog."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa

from dumper.format import END_MARKER, SUPERVISED, FileName, Footer, Header, checksum
from dumper.writing.runs import JobStart, Place, claim_place, processes_of
from dumper.writing.storage import Storage
from dumper.writing.tables import encode, encode_header

BACKLOG_BYTES = 32 << 20


@dataclass(frozen=True)
class Destination:
    storage: Storage
    header: Header
    vocabulary: pa.Table
    process: int
    run: str | None
    max_bytes: int | None
    judged: bool = False  # another process reads the files as they come


@dataclass(frozen=True)
class _Pending:
    kind: str
    table: pa.Table
    batches: int
    ended: bool


class Publisher:
    def __init__(self, destination: Destination, warn: Callable[[str, str], None]) -> None:
        self._to, self._warn = destination, warn
        self._header = replace(destination.header, name=destination.run or "")
        self._stamp = Footer(self._header.task, self._header.ignore_index)
        self.place: Place | None = None
        self.start = JobStart()
        self._header_path: str | None = None
        self._sequence: Counter[str] = Counter()
        self._backlog: deque[_Pending] = deque()
        self._room: float = float("inf")
        self._published = 0
        self.dropped = 0

    @property
    def waiting(self) -> bool:
        return self._header_path is None or bool(self._backlog)

    @property
    def needs_second_step(self) -> bool:
        """A job that first records step 50 may be a resume, or may record every 50th step."""
        undecided = self.place is None and self._header.first_step > 1 and len(self.start.steps) < 2
        return undecided and sum(item.table.nbytes for item in self._backlog) < BACKLOG_BYTES // 4

    def add(self, kind: str, table: pa.Table, batches: int, ended: bool = False) -> None:
        """Queue a table, which lacks its attempt and process until the run is known."""
        self._backlog.append(_Pending(kind, table, batches, ended))
        excess = sum(item.table.nbytes for item in self._backlog) - BACKLOG_BYTES
        # This round's records and steps, and any outcomes, have not been tried yet.
        untried = 2 + (self._to.header.objective != SUPERVISED)
        while excess > 0 and len(self._backlog) > untried:
            oldest = self._backlog.popleft()
            excess -= oldest.table.nbytes
            self.dropped += oldest.batches

    def publish(self) -> None:
        """Write all that is queued. What an error leaves stays queued."""
        place = self._open()
        while self._backlog:
            item = self._backlog[0]
            table, steps = item.table, item.table["step"].to_numpy()
            for index, name in enumerate(("attempt", "process")):
                value = pa.scalar(getattr(place.writer, name), pa.int32())
                table = table.set_column(index, name, pa.repeat(value, len(table)))
            data = encode(table, self._stamp_for(item, place)) if self._room > 0 else b""
            fits = len(data) < self._room
            if fits:
                span = int(steps.min()), int(steps.max())
                self._write(place, item.kind, data, self._sequence[item.kind], *span)
                self._sequence[item.kind] += 1
                self._published += item.batches
            else:
                self._room = 0
                self._warn(
                    "size", f"the run has reached max_bytes at step {steps[0]}, so recording ends"
                )
            self._backlog.popleft()
            if fits and item.ended:
                marker = END_MARKER.format(steps_files=self._sequence["steps"])
                self._to.storage.write(f"{place.folder}/{marker}", b"")

    def _stamp_for(self, item: _Pending, place: Place) -> Footer:
        has_siblings = item.kind == "steps" and self._header.world_size > 1
        processes = processes_of(self._to.storage, place) if has_siblings else []
        written = dict(self._sequence)
        return replace(self._stamp, ended=item.ended, written=written, processes=processes)

    def _open(self) -> Place:
        """Claim a folder and write its header, again if the folder has vanished."""
        to = self._to
        if self.place is None:
            self.place = claim_place(to.storage, self._header, to.process, self.start)
            if self.place.warning:
                self._warn("run", self.place.warning)
        place, step = self.place, to.header.first_step
        if self._header_path and not to.storage.exists(self._header_path):
            self._warn("storage", f"the folder {place.folder} has vanished, and is made again")
            self.dropped += self._published
            self._header_path, self._published = None, 0
        if self._header_path is None:
            path = self._write(place, "header", encode_header(self._header), 0, step, step)
            # One copy serves an attempt. A process that is alone in its folder is also first.
            if to.process == 0 or processes_of(to.storage, place)[0] == to.process:
                self._write(place, "vocabulary", encode(to.vocabulary, self._stamp), 0, step, step)
                self._sequence["vocabulary"] = 1
            if to.max_bytes is not None:
                self._room = (to.max_bytes - to.storage.size(place.run)) / to.header.world_size
            self._header_path = path
        return place

    def _write(
        self, place: Place, kind: str, data: bytes, sequence: int, first: int, last: int
    ) -> str:
        path = f"{place.folder}/{FileName(kind, sequence, first, last, checksum(data))}"
        self._to.storage.write(path, data)
        self._room -= len(data)
        return path
