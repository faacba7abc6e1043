"""A pass over a whole dump: small aggregates per batch of files, merged as they arrive."""

import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from analyze.dump import Dump
from analyze.dump.files import Damage, DumpFile
from analyze.dump.frames import Reader, batches, empty_frame
from analyze.errors import RanklensError
from analyze.progress import track
from analyze.scan.cache import Cache, Segment
from analyze.scan.identity import code_identity, digest, settings_identity
from analyze.scan.workers import run_tasks
from reports.locale import tr

Frames = dict[str, pl.DataFrame]

# A restart or a damaged file costs reading one segment again, not the whole run.
_SEGMENT_BYTES = 500_000_000
_MERGE_PARTS = 64
_LEAST_TASKS, _TASK_BATCHES = 32, 16


class Job(ABC):
    """Subclass as a frozen dataclass. Its fields are its cache key, so they hold each setting."""

    kind: ClassVar[str] = "records"  # or "steps"
    columns: ClassVar[tuple[str, ...] | None] = None  # None reads all
    merge_bytes: ClassVar[int] = 48_000_000  # of results that may wait for `merge`
    cached: ClassVar[bool] = True  # False where a field is more than a key can describe
    # True only for sums and counts. Examples and words are the user's text, and stay in memory.
    on_disk: ClassVar[bool] = False

    @abstractmethod
    def map(self, frame: pl.DataFrame) -> Frames:
        """Aggregate the rows of some files. `frame` may be empty, or hold part of a step."""

    @abstractmethod
    def merge(self, parts: Frames) -> Frames:
        """Reduce results of `map` or `merge`, concatenated by name, to the same schemas."""


def sum_by(frame: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The usual merge: add up every other column."""
    return frame.group_by(keys).agg(pl.all().sum())


def scan(dump: Dump, job: Job) -> Frames:
    """The job's merged result. Reads only the files that the cache does not cover."""
    return scan_many(dump, [job])[0]


def scan_many(dump: Dump, jobs: Sequence[Job]) -> list[Frames]:
    """Run several jobs on one reading of the files. The dump remembers their results."""
    keys = [_cache_key(dump, job) for job in jobs]
    shared: dict[tuple[str, ...], list[_Pass]] = defaultdict(list)
    for key, job in dict(zip(keys, jobs, strict=True)).items():
        if key in dump._scanned and dump._scanned[key].files == _identities(dump, job):
            continue
        one = _Pass(dump, job, key)
        shared[(job.kind, *(file.path for file in one.unread))].append(one)
    for passes in shared.values():
        for parts, files in _map(dump, [one.job for one in passes], passes[0].unread):
            for one, part in zip(passes, parts, strict=True):
                one.add(part, files)
        for one in passes:
            dump._scanned[one.key] = _Result(_identities(dump, one.job), one.finish())
    return [dump._scanned[key].frames for key in keys]


@dataclass(frozen=True)
class _Result:
    """What a dump remembers of a job. After `reload`, only newer files need to be read."""

    files: frozenset[str]
    frames: Frames


def _identities(dump: Dump, job: Job) -> frozenset[str]:
    return frozenset(file.identity for file in dump.files(job.kind))


def stream(dump: Dump, job: Job) -> Iterator[Frames]:
    """`job.map` of each batch of files, in order: for results too large to merge or cache."""
    for (part,), _ in _map(dump, [job], dump.files(job.kind), merged=False):
        yield part


def _map(
    dump: Dump, jobs: Sequence[Job], files: Sequence[DumpFile], merged: bool = True
) -> Iterator[tuple[list[Frames], list[DumpFile]]]:
    """Each batch's results, with those of its files that were sound."""
    groups = batches(files)
    # A cluster's workers merge several batches each, or this process would be the bottleneck.
    size = min(len(groups) // _LEAST_TASKS, _TASK_BATCHES) if merged and dump.scheduler else 1
    size = max(size, 1)
    tasks = [groups[start : start + size] for start in range(0, len(groups), size)]
    work = _Work(dump._reader, tuple(jobs), bool(dump.scheduler), merged)
    results = zip(tasks, run_tasks(work, tasks, dump.scheduler), strict=True)
    for task, (parts, damaged) in track(results, tr("reading batches of files"), len(tasks)):
        group = [file for batch in task for file in batch]
        dump._report(damaged, group)
        lost = {damage.path for damage in damaged}
        yield parts, [file for file in group if file.path not in lost]


@dataclass(frozen=True)
class _Work:
    reader: Reader
    jobs: tuple[Job, ...]
    remote: bool
    merged: bool

    def __call__(self, task: list[list[DumpFile]]) -> tuple[list[Frames], list[Damage]]:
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
    """One job's way through a dump: the cached segments first, then new ones."""

    def __init__(self, dump: Dump, job: Job, key: str) -> None:
        self.job, self.key = job, key
        self._cache = Cache(key) if dump.cache and job.on_disk else None
        self._total, self._open = _Merger(job), _Merger(job)
        self._members: list[str] = []
        self._bytes = 0
        self._extended: Segment | None = None
        self._changed = self._closed = False
        files = {digest(file.identity): file for file in dump.files(job.kind)}
        earlier = dump._scanned.get(key)
        if earlier and not self._cache and earlier.files <= _identities(dump, job):
            self._open.add(earlier.frames)
            files = {name: f for name, f in files.items() if f.identity not in earlier.files}
        for segment in self._cache.segments(set(files)) if self._cache else ():
            covered = [files.pop(member) for member in segment.members]
            dump._report((), covered)
            size = sum(file.entry.size for file in covered)
            if size < _SEGMENT_BYTES and self._extended is None:
                self._extended, self._members, self._bytes = segment, [*segment.members], size
                self._open.add(segment.frames)
            else:
                self._total.add(segment.frames)
                self._closed = True
        self.unread = list(files.values())

    def add(self, part: Frames, files: list[DumpFile]) -> None:
        self._open.add(part)
        self._members += [digest(file.identity) for file in files]
        self._bytes += sum(file.entry.size for file in files)
        self._changed |= bool(files)
        if self._bytes >= _SEGMENT_BYTES:
            self._total.add(self._close_segment())
            self._closed = True

    def finish(self) -> Frames:
        last = self._close_segment()
        if not self._closed:
            return last
        self._total.add(last)
        return self._total.result()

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


def _cache_key(dump: Dump, job: Job) -> str:
    if not job.cached:
        return uuid.uuid4().hex
    run = (dump._reader, dump.run, dump.task, dump.header.signature)
    return repr((run, settings_identity(job), job.columns, code_identity(type(job))))
