"""Name one process's files and write them to storage. Failed writes wait in a bounded backlog."""

import hashlib
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import pyarrow as pa
import torch

from dumper import record_log
from dumper.capture.host_batch import LabelSpec
from dumper.format import END_MARKER, FileName, Footer, Header, checksum
from dumper.vocabulary.table import Vocabulary
from dumper.writing.runs import (
    JobStart,
    WriterFolder,
    claim_folder,
    has_reached,
    process_identity,
    processes_of,
)
from dumper.writing.storage import FsspecStorage
from dumper.writing.tables import encode, encode_header

BACKLOG_BYTES = 32 << 20
_KEPT_FILES = 3  # the newest records, outcomes and steps are kept whatever their size


def make_header(
    spec: LabelSpec, vocabulary: Vocabulary, model: dict[str, Any], **fields: Any
) -> Header:
    """The header of this process. `model` describes the model, and `fields` are the other ones."""
    identity = f"{vocabulary.digest} {spec.task} {model.get('class')}"
    _, world_size, launch = process_identity()
    try:
        version = metadata.version("ranklens")
    except metadata.PackageNotFoundError:
        version = "unknown"
    return Header(
        task=spec.task,
        shift=spec.shift,
        ignore_index=spec.ignore_index,
        started=time.time(),
        signature=hashlib.sha256(identity.encode()).hexdigest()[:16],
        launch=launch,
        world_size=world_size,
        model=model,
        tokenizer=vocabulary.target.facts,
        source_tokenizer=vocabulary.source.facts if vocabulary.source else {},
        versions={"ranklens": version, "torch": str(torch.__version__)},
        **fields,
    )


@dataclass(frozen=True)
class PendingFile:
    """A table to write. It lacks its attempt and process until the run is known."""

    kind: str
    table: pa.Table
    batches: int  # how many count as dropped if the file is lost
    ended: bool = False  # whether its footer says that training is over


class Publisher:
    """Writes tables as numbered files, after the header and the vocabulary."""

    def __init__(
        self,
        storage: FsspecStorage,
        header: Header,
        vocabulary: pa.Table,
        process: int,
        max_bytes: int | None,
        warn: Callable[[str, str], None],
    ) -> None:
        self._storage, self._header, self._vocabulary = storage, header, vocabulary
        self._process, self._max_bytes, self._warn = process, max_bytes, warn
        self._footer = Footer(header.task, header.ignore_index)
        self.folder: WriterFolder | None = None
        self.start = JobStart()
        self.is_full = False  # whether the run has reached max_bytes
        self.dropped = 0  # batches, counted on the writer's thread
        self._header_path: str | None = None
        self._sequence: Counter[str] = Counter()
        self.backlog: deque[PendingFile] = deque()
        self._room = float("inf")  # bytes
        self._published = 0

    @property
    def waiting(self) -> bool:
        """Whether there is anything to write."""
        return self._header_path is None or bool(self.backlog)

    @property
    def needs_second_step(self) -> bool:
        """A job that first records step 50 may be a resume, or may record every 50th step."""
        undecided = not self.folder and self._header.first_step > 1 and len(self.start.steps) < 2
        return undecided and self._backlog_bytes() < BACKLOG_BYTES // 4

    def could_hide_steps(self) -> bool:
        """Whether a job that may not be a resume would replace the steps of an earlier run."""
        step = self._header.first_step
        return self.needs_second_step and has_reached(self._storage, step, self._process)

    def _backlog_bytes(self) -> int:
        return sum(item.table.nbytes for item in self.backlog)

    def trim_backlog(self) -> None:
        """Drop the oldest files of a backlog that is too large. Call this after a failed write."""
        while len(self.backlog) > _KEPT_FILES and self._backlog_bytes() > BACKLOG_BYTES:
            self.dropped += self.backlog.popleft().batches

    def publish(self) -> None:
        """Write all queued tables. After an error, the rest stay queued."""
        folder = self._open()
        while self.backlog:
            item = self.backlog[0]
            table, steps = item.table, item.table["step"].to_numpy()
            for index, name in enumerate(("attempt", "process")):
                value = pa.scalar(getattr(folder.writer, name), pa.int32())
                table = table.set_column(index, name, pa.repeat(value, len(table)))
            has_siblings = item.kind == "steps" and self._header.world_size > 1
            processes = processes_of(self._storage, folder) if has_siblings else []
            footer = replace(
                self._footer, ended=item.ended, written=dict(self._sequence), processes=processes
            )
            data = b"" if self.is_full else encode(table, footer)
            self.is_full |= len(data) >= self._room
            if self.is_full:
                message = f"recording stops at step {steps[0]}, because the run reached max_bytes"
                self._warn("size", message)
            else:
                span = int(steps.min()), int(steps.max())
                self._write(item.kind, data, self._sequence[item.kind], *span)
                self._sequence[item.kind] += 1
                self._published += item.batches
            self.backlog.popleft()
            if item.ended and not self.is_full:
                marker = END_MARKER.format(steps_files=self._sequence["steps"])
                self._storage.write(f"{folder}/{marker}", b"")

    def _open(self) -> WriterFolder:
        """Claim a folder and write its header, again if the folder was deleted."""
        storage, header, process = self._storage, self._header, self._process
        if self.folder is None:
            self.folder = claim_folder(storage, header, process, self.start)
            record_log.add(path=storage.location, run=self.folder.run)
            if self.folder.warning:
                self._warn("run", self.folder.warning)
        folder, step = self.folder, header.first_step
        if self._header_path and not storage.exists(self._header_path):
            message = f"the folder {folder} was deleted. It is created again for the next steps"
            self._warn("storage", message)
            self.dropped += self._published
            self._header_path, self._published = None, 0
        if self._header_path is None:
            path = self._write("header", encode_header(header), 0, step, step)
            # An attempt needs one vocabulary. A process that is alone in its folder writes its own.
            if process == 0 or processes_of(storage, folder)[0] == process:
                self._write("vocabulary", encode(self._vocabulary, self._footer), 0, step, step)
                self._sequence["vocabulary"] = 1
            if self._max_bytes is not None:
                self._room = (self._max_bytes - storage.size(folder.run)) / header.world_size
                self.is_full = False
            self._header_path = path
        return folder

    def _write(self, kind: str, data: bytes, sequence: int, first: int, last: int) -> str:
        path = f"{self.folder}/{FileName(kind, sequence, first, last, checksum(data))}"
        self._storage.write(path, data)
        self._room -= len(data)
        return path
