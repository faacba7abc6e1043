"""Decide whether a job starts a new run or resumes one, from the files that are in the dump.

No collective is needed. Processes that start together either see nothing of each other, and so
choose the same next name, or see the header of another process and join it.
"""

import hashlib
import itertools
import json
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch.distributed

from dumper import record_log
from dumper.format import (
    CORPUS,
    TRAIN,
    TRAINING_SPLITS,
    FileName,
    FormatError,
    Header,
    WriterName,
    checksum,
    spell_option,
)
from dumper.writing.storage import FsspecStorage
from dumper.writing.tables import encode_header

# How many times nearer the weights must lie to one run's than to any other's.
_MARGIN = 2

Files = list[tuple[str, FileName]]


def _resumed_run(
    storage: FsspecStorage,
    runs: Mapping[str, Header],
    header: Header,
    process: int,
    weights: pa.Table | None,
) -> str | None:
    """Which of `runs` (latest first) the job resumes, or None if that cannot be told.

    There are several when the jobs of a sweep share a folder. `weights` are the job's first rows of
    the tensors table.
    """
    settings = _fixed_settings(header)
    names = [name for name in runs if _fixed_settings(runs[name]) == settings] or list(runs)
    if len(names) == 1:
        return names[0]
    files, step = {name: _files(storage, name, process) for name in names}, header.first_step
    # A crash loses a run's last steps, but not half of them.
    names = [n for n in names if any(2 * f.last_step >= step - 1 for _, f in files[n])] or names
    if weights is not None and len(names) > 1:
        far = {name: _distance(storage, files[name], step, weights) for name in names}
        names = [name for name in names if far[name] <= _MARGIN * min(far.values())]
    # If one script was started twice, the job resumes the later start.
    starts = {(_fixed_settings(runs[name]), _first_batch(storage, files[name])) for name in names}
    return names[0] if len(starts) == 1 else None


def _fixed_settings(header: Header) -> str:
    """The settings that a resume keeps. A scheduler changes `lr`, but not `initial_lr`."""
    groups = [
        group | {"lr": group.get("initial_lr", group.get("lr"))}
        for group in header.optimizer.get("groups", [])
    ]
    return json.dumps([header.settings, groups, header.model.get("parameters")], default=str)


def _files(storage: FsspecStorage, run: str, process: int) -> Files:
    """The files of one process, in all attempts. Another process may hold another shard."""
    own = (writer for writer in _writers(storage, run) if writer.process == process)
    return [file for writer in own for file in _files_in(storage, f"{run}/{writer}")]


def _files_in(storage: FsspecStorage, folder: str) -> Files:
    names = ((item, FileName.parse(item)) for item in storage.list(folder))
    return [(f"{folder}/{item}", name) for item, name in names if name]


def _rows(storage: FsspecStorage, files: Files) -> list[dict[str, Any]]:
    """The rows of those files that are not damaged."""
    rows = []
    for path, name in files:
        if checksum(data := storage.read(path)) == name.checksum:
            with suppress(pa.ArrowException):
                rows += pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).to_pylist()
    return rows


def _distance(storage: FsspecStorage, files: Files, step: int, weights: pa.Table) -> float:
    """The distance from these weights to the nearest that the run measured around that step."""
    measured = [file for file in files if file[1].kind == "tensors"]
    measured.sort(key=lambda file: max(file[1].first_step - step, step - file[1].last_step))
    own = {row["name"]: row["sketch"] for row in weights.to_pylist() if row["sketch"]}
    gaps: dict[tuple[int, int, str], list[float]] = defaultdict(list)
    for row in _rows(storage, measured[:3]):
        if row["sketch"] and row["name"] in own:
            gap = math.dist(row["sketch"], own[row["name"]])
            gaps[row["attempt"], row["step"], row["moment"]].append(gap)
    means = (float(np.mean(values)) for values in gaps.values())
    return min(filter(math.isfinite, means), default=math.inf)


def _first_batch(storage: FsspecStorage, files: Files) -> str:
    """The run's first batch and its loss."""
    rows = _rows(storage, [file for file in files if file[1].kind == "steps"][:1])
    first = next((row for row in rows if row.get("row_hashes")), {})
    return repr((first.get("row_hashes"), first.get("scalars")))


# Siblings reach their first step within this many seconds of each other.
_JOIN_SECONDS = 1800
_LAUNCH_VARIABLES = (
    *("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
)
_NUMBERED = re.compile(r"run-(\d+)")


def process_identity() -> tuple[int, int, str]:
    """This process's rank, the number of processes, and an id of their common launch."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        rank, world = int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)
    parts = [os.environ.get(name, "") for name in _LAUNCH_VARIABLES]
    return max(rank, 0), world, hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class WriterFolder:
    """The folder that one process writes to, and any warning about how it was chosen."""

    run: str
    writer: WriterName
    warning: str | None = None

    def __str__(self) -> str:
        return f"{self.run}/{self.writer}"


@dataclass
class JobStart:
    """What the first steps of a job tell about the run that it belongs to."""

    updates: int = 0  # that the optimizer has made before the first batch was recorded
    steps: list[int] = field(default_factory=list)  # the first two training steps
    weights: pa.Table | None = None  # its first rows of the tensors table
    has_ended: bool = False  # whether training finished before the run was chosen


@dataclass(frozen=True)
class _Run:
    """A run's newest attempt that has a header."""

    name: str
    header: Header
    attempt: int
    processes: frozenset[int]


def claim_folder(
    storage: FsspecStorage, header: Header, process: int, start: JobStart
) -> WriterFolder:
    """Create the folder that one process of a job writes to.

    Args:
        storage: The dump's folder.
        header: The job's header. Its `name` is the run name that the user asked for, if any.
        process: The global rank.
        start: What is known of the job's first steps.
    """
    taken: set[str] = set()
    while True:
        folder = _choose(storage, header, process, start, taken)
        if storage.claim(str(folder)):
            return folder
        taken.add(str(folder))
        # The process that took the folder is about to write its header.
        time.sleep(0.05)


def latest_headers(storage: FsspecStorage) -> dict[str, Header]:
    """The newest header of each run in `storage`, with the latest run first."""
    return {run.name: run.header for run in _read_runs(storage)}


def make_latest(storage: FsspecStorage, name: str) -> None:
    """Make the run `name` the latest in `storage`, by adding an attempt with only a header."""
    runs = _read_runs(storage)
    run = next(run for run in runs if run.name == name)
    if run is runs[0]:
        return
    folders = (f"{name}/{WriterName(n, 0)}" for n in itertools.count(run.attempt + 1))
    folder = next(filter(storage.claim, folders))
    data, step = encode_header(replace(run.header, started=time.time())), run.header.first_step
    storage.write(f"{folder}/{FileName('header', 0, step, step, checksum(data))}", data)


def _choose(
    storage: FsspecStorage, header: Header, process: int, start: JobStart, taken: set[str]
) -> WriterFolder:
    runs, name = _read_runs(storage), header.name
    family = {run.name: run for run in runs if not name or _has_name(run, name)}
    for run in family.values():
        folder = WriterFolder(run.name, WriterName(run.attempt, process))
        if _is_sibling(run, header, process) and str(folder) not in taken:
            return folder

    resumable = {
        run.name: run.header for run in family.values() if _can_resume(storage, run, header, start)
    }
    if resumable:
        own = _resumed_run(storage, resumable, header, process, start.weights)
        if own or name:
            run = family[own or next(iter(resumable))]
            attempts = itertools.count(run.attempt + 1)
            folders = (WriterFolder(run.name, WriterName(n, process)) for n in attempts)
            return next(folder for folder in folders if str(folder) not in taken)

    used = {run.name for run in runs}
    if name:
        names = (name if n == 1 else f"{name}-{n}" for n in itertools.count(1))
    else:
        last = max((int(m[1]) for run in used if (m := _NUMBERED.fullmatch(run))), default=0)
        names = (f"run-{n:03d}" for n in itertools.count(last + 1))
    writer = WriterName(1, process)
    fresh = next(n for n in names if n not in used and f"{n}/{writer}" not in taken)
    if resumable:
        warning = (
            f"cannot tell which of the runs {', '.join(map(repr, resumable))} this job resumes, "
            f"so it is recorded as a new run, {fresh!r}. "
            f"Use {spell_option(header.settings, 'run=')} to choose one"
        )
        return WriterFolder(fresh, writer, warning)
    # `analyze record` names each new run itself, and a job at its first step has nothing to resume.
    if not family or fresh == name or (record_log.is_kept() and header.first_step <= 1):
        return WriterFolder(fresh, writer)
    warning = (
        f"this job does not resume the run {next(iter(family))!r}, so it is recorded as a new run, "
        f"{fresh!r}"
    )
    return WriterFolder(fresh, writer, warning)


def _has_name(run: _Run, name: str) -> bool:
    """A run that the user named "lr-2" is not the second run named "lr"."""
    numbered = re.fullmatch(rf"{re.escape(name)}-\d+", run.name) is not None
    return run.name == name or (numbered and run.header.name in ("", name))


def _can_resume(storage: FsspecStorage, run: _Run, header: Header, start: JobStart) -> bool:
    """Whether the job is the same kind of work as the run, and starts later than the run did."""
    if header.first_step <= 1 or run.header.signature != header.signature:
        return False
    if (run.header.first_split == CORPUS) != (header.first_split == CORPUS):
        return False
    # The job has made every update up to this step itself, whether it counts from 0 or from 1.
    if abs(start.updates - header.first_step) <= 1 <= start.updates:
        return False
    done = _last_step_before(header)
    # A loop that records once shows nothing of where it began, unless it takes the very next step.
    is_loop = header.first_split == TRAIN and "trainer" not in header.settings
    if is_loop and start.has_ended and len(start.steps) == 1:
        return done == max((file.last_step for _, file in _files(storage, run.name, 0)), default=0)
    if len(start.steps) == 2:
        # A loop that records steps 50, 100, ... (or 49, 99, ...) has started from the beginning.
        previous = start.steps[0] - (start.steps[1] - start.steps[0])
        # The exception is the resume of a loop that records steps 0, 50, 100, ...
        if previous in (-1, 0):
            if any(0 < step < start.steps[0] for step in _early_steps(storage, run.name)):
                return False
            done = previous
    headers = (_read_header(storage, f"{run.name}/{w}") for w in _writers(storage, run.name))
    return done > _last_step_before(next(filter(None, headers), run.header))


def _early_steps(storage: FsspecStorage, run: str) -> list[int]:
    """The training steps in the run's first files."""
    files = [file for file in _files(storage, run, 0) if file[1].kind == "steps"]
    rows = _rows(storage, sorted(files, key=lambda file: file[1].first_step)[:2])
    return [row["step"] for row in rows if row.get("row_hashes") and row["split"] == TRAIN]


def earlier_probes(storage: FsspecStorage, folder: WriterFolder) -> list[dict[str, Any]]:
    """Rows of the probes table from before a restart, with each default probe at least once."""
    earlier = sorted(w for w in _writers(storage, folder.run) if w.attempt < folder.writer.attempt)
    listed = (sorted(_files_in(storage, f"{folder.run}/{writer}")) for writer in earlier)
    files = [file for found in listed for file in found if file[1].kind == "probes"]
    # The first scoring has the general prompts, and the last ones have the rows that came later.
    return _rows(storage, files[:1] + files[1:][-2:])


def has_reached(storage: FsspecStorage, step: int, process: int) -> bool:
    """Whether `process` has written `step`, or a later step, in any run of `storage`."""
    files = (file for run in storage.list() for _, file in _files(storage, run, process))
    return any(file.last_step >= step for file in files)


def _last_step_before(header: Header) -> int:
    """An evaluation has the number of the step that was trained before it."""
    return header.first_step - (header.first_split in TRAINING_SPLITS)


def _is_sibling(run: _Run, header: Header, process: int) -> bool:
    old = run.header
    return (
        header.world_size > 1
        and process not in run.processes
        and abs(header.started - old.started) < _JOIN_SECONDS
        and (old.signature, old.launch, old.world_size, old.first_step)
        == (header.signature, header.launch, header.world_size, header.first_step)
    )


def _writers(storage: FsspecStorage, run: str) -> list[WriterName]:
    return sorted(filter(None, map(WriterName.parse, storage.list(run))))


def processes_of(storage: FsspecStorage, folder: WriterFolder) -> list[int]:
    """The processes that have a folder in the same run and attempt as `folder`."""
    return [w.process for w in _writers(storage, folder.run) if w.attempt == folder.writer.attempt]


def _read_runs(storage: FsspecStorage) -> list[_Run]:
    """The latest comes first."""
    runs = (_read_run(storage, name) for name in storage.list())
    return sorted(filter(None, runs), key=lambda run: (run.header.started, run.name), reverse=True)


def _read_run(storage: FsspecStorage, name: str) -> _Run | None:
    writers = _writers(storage, name)
    for writer in sorted(writers, key=lambda writer: (-writer.attempt, writer.process)):
        if header := _read_header(storage, f"{name}/{writer}"):
            processes = frozenset(w.process for w in writers if w.attempt == writer.attempt)
            return _Run(name, header, writer.attempt, processes)
    return None


def _read_header(storage: FsspecStorage, folder: str) -> Header | None:
    headers = [file for file in _files_in(storage, folder) if file[1].kind == "header"]
    for row in _rows(storage, headers):
        with suppress(FormatError, LookupError, TypeError):
            return Header.from_json(row["json"])
    return None
