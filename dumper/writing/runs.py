"""Choose a writer's run and attempt from what the folder holds, with no collective.

Processes that start together either see no trace of each other, and so work out the same next
name, or see a sibling's header and join it.
"""

import hashlib
import itertools
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa
import torch.distributed

from dumper.format import (
    CORPUS,
    TRAINING_SPLITS,
    FileName,
    FormatError,
    Header,
    WriterName,
    checksum,
)
from dumper.writing.lineage import own_run, read_table
from dumper.writing.storage import Storage
from dumper.writing.tables import encode_header

# Siblings reach their first step within this many seconds of each other.
_JOIN_SECONDS = 1800
_LAUNCH_VARIABLES = (
    *("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
)
_NUMBERED = re.compile(r"run-(\d+)")


def process_identity() -> tuple[int, int, str]:
    """This process's rank, the number of processes, and a token that they share."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        rank, world = int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)
    parts = [os.environ.get(name, "") for name in _LAUNCH_VARIABLES]
    return max(rank, 0), world, hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Place:
    run: str
    writer: WriterName
    warning: str | None = None

    @property
    def folder(self) -> str:
        return f"{self.run}/{self.writer}"


@dataclass
class JobStart:
    """What the first steps of a job tell about the run that it belongs to."""

    steps: list[int] = field(default_factory=list)  # the first two training steps
    weights: pa.Table | None = None  # its first rows of the tensors table


@dataclass(frozen=True)
class _Run:
    """A run's newest attempt that has a header."""

    name: str
    header: Header
    attempt: int
    processes: frozenset[int]


def claim_place(storage: Storage, header: Header, process: int, start: JobStart) -> Place:
    """Create the folder that one process of a job writes to.

    Args:
        storage: The dump's folder.
        header: The job's header. Its `name` is the run name that the user asked for, if any.
        process: The global rank.
        start: What is known of the job's first steps.
    """
    taken: set[str] = set()
    while True:
        place = _choose(storage, header, process, start, taken)
        if storage.claim(place.folder):
            return place
        taken.add(place.folder)
        # Whoever took it is about to write the header that says what it is.
        time.sleep(0.05)


def latest_headers(storage: Storage) -> dict[str, Header]:
    """The newest header of each run in `storage`, with the latest run first."""
    return {run.name: run.header for run in _read_runs(storage)}


def make_latest(storage: Storage, name: str) -> None:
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
    storage: Storage, header: Header, process: int, start: JobStart, taken: set[str]
) -> Place:
    runs, name = _read_runs(storage), header.name
    family = {run.name: run for run in runs if not name or _has_name(run, name)}
    for run in family.values():
        place = Place(run.name, WriterName(run.attempt, process))
        if _is_sibling(run, header, process) and place.folder not in taken:
            return place

    resumable = {
        run.name: run.header for run in family.values() if _can_resume(storage, run, header, start)
    }
    if resumable:
        own = own_run(storage, resumable, header, process, start.weights)
        if own or name:
            run = family[own or next(iter(resumable))]
            attempts = itertools.count(run.attempt + 1)
            places = (Place(run.name, WriterName(n, process)) for n in attempts)
            return next(place for place in places if place.folder not in taken)

    used = {run.name for run in runs}
    if name:
        names = (name if n == 1 else f"{name}-{n}" for n in itertools.count(1))
    else:
        last = max((int(m[1]) for run in used if (m := _NUMBERED.fullmatch(run))), default=0)
        names = (f"run-{n:03d}" for n in itertools.count(last + 1))
    writer = WriterName(1, process)
    fresh = next(n for n in names if n not in used and f"{n}/{writer}" not in taken)
    if resumable:
        why = f"nothing tells which of {', '.join(map(repr, resumable))} this job resumes"
        return Place(fresh, writer, f"{why}, so a new run, {fresh!r}, begins: name it with run=")
    if not family or fresh == name:
        return Place(fresh, writer)
    why = f"this job does not resume the run {next(iter(family))!r}"
    return Place(fresh, writer, f"{why}, so it is recorded as a new run, {fresh!r}")


def _has_name(run: _Run, name: str) -> bool:
    """A run that the user named "lr-2" is not the second run named "lr"."""
    numbered = re.fullmatch(rf"{re.escape(name)}-\d+", run.name) is not None
    return run.name == name or (numbered and run.header.name in ("", name))


def _can_resume(storage: Storage, run: _Run, header: Header, start: JobStart) -> bool:
    """Whether the job is the same kind of work as the run, and starts later than the run did."""
    if header.first_step <= 1 or run.header.signature != header.signature:
        return False
    if (run.header.first_split == CORPUS) != (header.first_split == CORPUS):
        return False
    done = _last_step_before(header)
    if len(start.steps) == 2:
        # A loop that records steps 50, 100, ... (or 49, 99, ...) has started from the beginning.
        previous = start.steps[0] - (start.steps[1] - start.steps[0])
        done = previous if previous in (-1, 0) else done
    headers = (_read_header(storage, f"{run.name}/{w}") for w in _writers(storage, run.name))
    return done > _last_step_before(next(filter(None, headers), run.header))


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


def _writers(storage: Storage, run: str) -> list[WriterName]:
    return sorted(filter(None, map(WriterName.parse, storage.list(run))))


def processes_of(storage: Storage, place: Place) -> list[int]:
    """The processes that have a folder in the same run and attempt as `place`."""
    return [w.process for w in _writers(storage, place.run) if w.attempt == place.writer.attempt]


def _read_runs(storage: Storage) -> list[_Run]:
    """The latest comes first."""
    runs = (_read_run(storage, name) for name in storage.list())
    return sorted(filter(None, runs), key=lambda run: (run.header.started, run.name), reverse=True)


def _read_run(storage: Storage, name: str) -> _Run | None:
    writers = _writers(storage, name)
    for writer in sorted(writers, key=lambda writer: (-writer.attempt, writer.process)):
        if header := _read_header(storage, f"{name}/{writer}"):
            processes = frozenset(w.process for w in writers if w.attempt == writer.attempt)
            return _Run(name, header, writer.attempt, processes)
    return None


def _read_header(storage: Storage, folder: str) -> Header | None:
    for item in storage.list(folder):
        name = FileName.parse(item)
        if name is None or name.kind != "header":
            continue
        table = read_table(storage, f"{folder}/{item}", name)
        if table is not None:
            with suppress(FormatError, LookupError, TypeError):
                return Header.from_json(table["json"][0].as_py())
    return None
