"""A pass over a whole dump: small aggregates per batch of files, merged as they arrive."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from analyze.dump import Dump
from analyze.dump.files import DumpFile, LostFile
from analyze.dump.frames import TableReader, batches, empty_frame
from analyze.errors import RanklensError
from analyze.progress import track
from analyze.scan.cache import Cache, Segment
from analyze.scan.workers import run_tasks
from reports.locale import tr

Frames = dict[str, pl.DataFrame]

# A restart or a damaged file costs reading one segment again, not the whole run.
_SEGMENT_BYTES = 500_000_000
_MERGE_PARTS = 64
_LEAST_TASKS, _TASK_BATCHES = 32, 16


class Job(ABC):
    """A map and a merge over one table. Subclass it as a frozen dataclass of its settings."""

    kind: ClassVar[str] = "records"  # the table
    columns: ClassVar[tuple[str, ...] | None] = None  # None reads all
    merge_bytes: ClassVar[int] = 32_000_000  # of results that may wait for `merge`
    # True only for sums and counts: examples and words are the user's text, and stay in memory.
    # The job's `repr` is then its cache key.
    on_disk: ClassVar[bool] = False

    def files(self, dump: Dump) -> list[DumpFile]:
        """The files to read. Reading further ones must not change the result."""
        return dump.files(self.kind)

    @abstractmethod
    def map(self, frame: pl.DataFrame) -> Frames:
        """Aggregate the rows of some files. `frame` may be empty, or hold part of a step."""

    def merge(self, parts: Frames) -> Frames:
        """Reduce results of `map` or `merge`, concatenated by name, to the same schemas."""
        return parts


def sum_by(frame: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The usual merge: add up every other column."""
    return frame.group_by(keys).agg(pl.all().sum())


def scan(dump: Dump, job: Job) -> Frames:
    """The merged result of `job` over `dump`."""
    return scan_many(dump, [job])[0]


def scan_many(dump: Dump, jobs: Sequence[Job]) -> list[Frames]:
    """Run several jobs on one reading of the files.

    The dump remembers each result, so a job that is run again, also after `Dump.reload`, reads
    only the files that are new.
    """
    keys = [_memory_key(job) for job in jobs]
    passes = {key: _Pass(dump, job, key) for key, job in dict(zip(keys, jobs, strict=True)).items()}
    same_files: dict[tuple[str, ...], list[_Pass]] = defaultdict(list)
    for one in passes.values():
        same_files[tuple(file.path for file in one.unread)].append(one)
    for group in same_files.values():
        for parts, files in _map(dump, [one.job for one in group], group[0].unread):
            for one, part in zip(group, parts, strict=True):
                one.add(part, files)
    results = {key: one.finish() for key, one in passes.items()}
    dump._scanned.update({key: result for key, result in results.items() if isinstance(key, Job)})
    return [results[key].frames for key in keys]


def stream(dump: Dump, job: Job) -> Iterator[Frames]:
    """`job.map` of each batch of files, in order: for results too large to merge or cache."""
    for (part,), _ in _map(dump, [job], job.files(dump), merged=False):
        yield part


def _memory_key(job: Job) -> Hashable:
    """The job itself, unless it holds a frame or an array. Such a job is not remembered."""
    try:
        hash(job)
    except TypeError:
        return id(job)
    return job


@dataclass(frozen=True)
class _Result:
    files: frozenset[str]  # their identities
    frames: Frames


def _map(
    dump: Dump, jobs: Sequence[Job], files: Sequence[DumpFile], merged: bool = True
) -> Iterator[tuple[list[Frames], list[DumpFile]]]:
    """Each batch's results, with those of its files that were intact."""
    groups = batches(files)
    # A cluster's workers merge several batches each, or this process would be the bottleneck.
    size = min(len(groups) // _LEAST_TASKS, _TASK_BATCHES) if merged and dump.scheduler else 1
    size = max(size, 1)
    tasks = [groups[start : start + size] for start in range(0, len(groups), size)]
    work = _Work(dump._reader, tuple(jobs), bool(dump.scheduler), merged)
    results = zip(tasks, run_tasks(work, tasks, dump.scheduler), strict=True)
    for task, (parts, damaged) in track(results, tr("reading the dump"), len(tasks)):
        group = [file for batch in task for file in batch]
        dump._report(damaged, group)
        lost = {damage.path for damage in damaged}
        yield parts, [file for file in group if file.path not in lost]


@dataclass(frozen=True)
class _Work:
    reader: TableReader
    jobs: tuple[Job, ...]
    remote: bool
    merged: bool

    def __call__(self, task: list[list[DumpFile]]) -> tuple[list[Frames], list[LostFile]]:
        if self.remote:
            try:
                self.reader.store.entries("")
            except OSError as error:
                raise RanklensError(
                    tr(
                        "a Dask worker cannot see {root}: put the dump on a shared file system or "
                        "in object storage",
                        root=self.reader.store.root,
                    )
                ) from error
        columns = None
        if all(job.columns is not None for job in self.jobs):
            columns = list(dict.fromkeys(name for job in self.jobs for name in job.columns or ()))
        mergers, damaged = [_Merger(job, self.merged) for job in self.jobs], []
        for files in task:
            for frame, found in self.reader.read(self.jobs[0].kind, files, columns):
                damaged += found
                for job, merger in zip(self.jobs, mergers, strict=True):
                    merger.add(job.map(frame.select(job.columns or pl.all())))
        return [merger.result() if self.remote else merger.joined() for merger in mergers], damaged


class _Merger:
    """Merges when the waiting parts outweigh the result, which keeps the cost linear."""

    def __init__(self, job: Job, merged: bool = True) -> None:
        self._job, self._merged = job, merged
        self._parts: list[Frames] = []
        self._merged_bytes = self._waiting_bytes = 0

    def add(self, part: Frames) -> None:
        self._parts.append(part)
        self._waiting_bytes += _size(part)
        heavy = self._waiting_bytes > max(self._merged_bytes, self._job.merge_bytes)
        if heavy or len(self._parts) > _MERGE_PARTS:
            self.result()

    def joined(self) -> Frames:
        parts = self._parts or [self._job.map(empty_frame(self._job.kind, self._job.columns))]
        return {n: pl.concat([p[n] for p in parts], how="vertical_relaxed") for n in parts[0]}

    def result(self) -> Frames:
        merged = self._job.merge(self.joined()) if self._merged else self.joined()
        self._parts, self._merged_bytes, self._waiting_bytes = [merged], _size(merged), 0
        return merged


class _Pass:
    """One job's way through a dump: what is remembered or cached first, then the other files."""

    def __init__(self, dump: Dump, job: Job, key: Hashable) -> None:
        self.job = job
        self._cache: Cache | None = None
        self._total, self._open = _Merger(job), _Merger(job)
        self._read: set[str] = set()
        self._members: list[str] = []  # the files of the open segment
        self._bytes = 0
        self._extended: Segment | None = None
        self._changed = self._closed = False
        files = {file.identity: file for file in dump.files(job.kind)}
        self._remembered: _Result | None = dump._scanned.get(key)
        if self._remembered and self._remembered.files <= files.keys():
            self._read.update(self._remembered.files)
        else:
            self._remembered = None
            if dump.cache and job.on_disk:
                self._start_from_cache(dump, files)
        self.unread = [file for file in job.files(dump) if file.identity not in self._read]
        if self._remembered and self.unread:
            self._open.add(self._remembered.frames)

    def _start_from_cache(self, dump: Dump, files: dict[str, DumpFile]) -> None:
        self._cache = Cache(repr((dump._reader, dump.run, dump.header.signature, self.job)))
        for segment in self._cache.segments(set(files)):
            covered = [files[member] for member in segment.members]
            dump._report((), covered)
            self._read.update(segment.members)
            size = sum(file.entry.size for file in covered)
            if size < _SEGMENT_BYTES and self._extended is None:
                self._extended, self._members, self._bytes = segment, [*segment.members], size
                self._open.add(segment.frames)
            else:
                self._total.add(segment.frames)
                self._closed = True

    def add(self, part: Frames, files: list[DumpFile]) -> None:
        self._open.add(part)
        self._read.update(file.identity for file in files)
        self._members += [file.identity for file in files]
        self._bytes += sum(file.entry.size for file in files)
        self._changed |= bool(files)
        if self._cache and self._bytes >= _SEGMENT_BYTES:
            self._total.add(self._close_segment())
            self._closed = True

    def finish(self) -> _Result:
        if self._remembered and not self.unread:
            return self._remembered
        frames = self._close_segment()
        if self._closed:
            self._total.add(frames)
            frames = self._total.result()
        return _Result(frozenset(self._read), frames)

    def _close_segment(self) -> Frames:
        frames = self._open.result()
        if self._cache and self._changed:
            self._cache.save(self._members, frames)
            if self._extended:
                self._cache.discard(self._extended.path)
        self._open, self._members, self._bytes = _Merger(self.job), [], 0
        self._extended, self._changed = None, False
        return frames


def _size(frames: Frames) -> int:
    return sum(int(frame.estimated_size()) for frame in frames.values())
