"""Finding a run in a dump: its files and its attempts."""

from collections import defaultdict
from dataclasses import dataclass, replace

from analyze.dump.files import (
    DamagedFileError,
    DumpFile,
    LostFile,
    Superseded,
    open_file,
    read_header,
)
from analyze.dump.missing import Footers, Listing, find_missing
from analyze.dump.storage import OUTSIDE, Entry, Store
from analyze.errors import RanklensError
from dumper import format as fmt
from reports.locale import tr


@dataclass(frozen=True)
class Attempt:
    """One start or restart of a run."""

    number: int
    first_step: int
    last_step: int
    processes: int
    header: fmt.Header | None


@dataclass(frozen=True)
class Run:
    name: str
    header: fmt.Header
    attempts: tuple[Attempt, ...]
    files: tuple[DumpFile, ...]
    damaged: tuple[LostFile, ...]
    ended: bool  # each process of the newest attempt has said that training is over
    footers: Footers


def find_runs(store: Store, shown: str) -> dict[str, str]:
    """Each run's name and folder. The path may be a dump, or one run's own folder."""
    try:
        entries = store.entries("")
    except FileNotFoundError as error:
        raise RanklensError(
            tr("no dump at {shown}: there is no such folder", shown=shown)
        ) from error
    except NotADirectoryError as error:
        raise RanklensError(tr("{shown} is a file: name the dump's folder", shown=shown)) from error
    except OSError as error:
        raise RanklensError(
            tr("cannot read {shown}: {strerror}", shown=shown, strerror=error.strerror)
        ) from error
    if _writers(entries):
        return {store.root.replace("\\", "/").rpartition("/")[2]: ""}
    runs = {
        entry.name: f"{entry.name}/"
        for entry in sorted(entries, key=lambda entry: entry.name)
        if entry.folder and not entry.name.startswith(".") and _writers(_entries(store, entry.name))
    }
    if not runs:
        links = [entry.name for entry in entries if entry.refusal is OUTSIDE]
        hint = tr(" ({name} is a link that leads outside it)", name=links[0]) if links else ""
        raise RanklensError(
            tr("no dump at {shown}: the folder holds no recorded run{hint}", shown=shown, hint=hint)
        )
    return runs


def latest_run(store: Store, runs: dict[str, str]) -> str:
    def started(name: str) -> float:
        files = _list_files(store, runs[name], newest_only=True).files
        for file in files:
            if file.name.kind == "header":
                try:
                    return read_header(store, file).started
                except DamagedFileError:
                    continue
                except RanklensError:
                    break  # a newer format matters only if this is the run to read
        return min((file.entry.modified for file in files), default=0.0)

    return max(runs, key=lambda name: (started(name), name)) if len(runs) > 1 else next(iter(runs))


def read_run(store: Store, name: str, folder: str, earlier: Run | None = None) -> Run:
    """List a run's files, and find those that are missing.

    Args:
        store: The dump.
        name: The run's name.
        folder: The run's folder in the dump, as `find_runs` gives it.
        earlier: An earlier result for the same run, so that no footer is read twice.
    """
    footers = earlier.footers if earlier else Footers(store)
    listing = _list_files(store, folder)
    if damaged := find_missing(listing, footers):
        # A listing can miss a file that was renamed while it was being made.
        listing = _list_files(store, folder)
        damaged = find_missing(listing, footers)
    files = listing.files
    damaged += listing.unreadable
    headers: dict[fmt.WriterName, fmt.Header] = {}
    for file in files:
        if file.name.kind == "header":
            try:
                headers[file.writer] = read_header(store, file)
            except DamagedFileError as error:
                damaged.append(LostFile.of(file, error))
    data = [file for file in files if file.name.kind in ("records", "steps")]
    if not data:
        cause = f"{damaged[0].path}: {damaged[0].why}" if damaged else tr("no step is recorded yet")
        raise RanklensError(tr("run {name} is empty: {cause}", name=name, cause=cause))
    attempts = _attempts(data, headers)
    header = headers[min(headers, key=lambda w: (-w.attempt, w.process))] if headers else None
    return Run(
        name=name,
        header=header or _recover_header(store, name, data),
        attempts=attempts,
        files=tuple(_supersede(file, attempts) for file in files),
        damaged=tuple(damaged),
        ended=_has_ended(files, attempts[-1].number, footers),
        footers=footers,
    )


def _has_ended(files: list[DumpFile], attempt: int, footers: Footers) -> bool:
    files = sorted((f for f in files if f.writer.attempt == attempt), key=lambda f: f.name)
    last = {file.writer: file for file in files if file.name.kind == "steps"}
    return all(file.writer in last for file in files) and all(map(footers.ended, last.values()))


def _entries(store: Store, folder: str) -> list[Entry]:
    try:
        return store.entries(folder)
    except OSError:
        return []  # such as lost+found


def _writers(entries: list[Entry]) -> list[tuple[fmt.WriterName, Entry]]:
    named = [(fmt.WriterName.parse(entry.name), entry) for entry in entries]
    return [
        (writer, entry)
        for writer, entry in named
        if writer and str(writer) == entry.name and (entry.folder or entry.refusal)
    ]


def _list_files(store: Store, run: str, newest_only: bool = False) -> Listing:
    found = Listing(run)
    for writer, folder in sorted(_writers(_entries(store, run)), key=lambda w: w[0], reverse=True):
        path = f"{run}{folder.name}"
        found.writers[writer] = 0
        if folder.refusal:
            found.unreadable.append(LostFile(path, folder.refusal))
            continue
        try:
            entries = store.entries(path)
        except OSError as error:
            why = tr("it cannot be listed: {cause}", cause=error.strerror)
            found.unreadable.append(LostFile(path, why))
            continue
        for entry in sorted(entries, key=lambda entry: entry.name):
            name = fmt.FileName.parse(entry.name)
            if name and str(name) == entry.name and not entry.folder:
                found.files.append(DumpFile(f"{path}/{entry.name}", writer, name, entry))
            elif marker := fmt.END_MARKER_NAME.fullmatch(entry.name):
                found.writers[writer] = int(marker[1])
        if newest_only and found.files:
            break
    found.files.sort(key=lambda file: (file.writer.attempt, file.name.first_step, file.path))
    return found


def _attempts(
    data: list[DumpFile], headers: dict[fmt.WriterName, fmt.Header]
) -> tuple[Attempt, ...]:
    grouped: dict[int, list[DumpFile]] = defaultdict(list)
    for file in data:
        grouped[file.writer.attempt].append(file)
    attempts = []
    for number, files in sorted(grouped.items()):
        own = [header for writer, header in headers.items() if writer.attempt == number]
        header = min(own, key=lambda header: header.first_step, default=None)
        first = header.first_step if header else min(file.name.first_step for file in files)
        last = max(file.name.last_step for file in files)
        attempts.append(Attempt(number, first, last, len({file.writer for file in files}), header))
    return tuple(attempts)


def _supersede(file: DumpFile, attempts: tuple[Attempt, ...]) -> DumpFile:
    # Clipped to the file, so that its identity holds still once the newer attempt is past it.
    first, last = file.name.first_step, file.name.last_step
    spans = []
    for newer in attempts:
        overlaps = newer.first_step <= last and newer.last_step >= first
        if newer.number > file.writer.attempt and overlaps:
            evaluated = bool(newer.header and newer.header.first_split not in fmt.TRAINING_SPLITS)
            start = newer.first_step
            spans.append(Superseded(start, start + evaluated, min(newer.last_step, last)))
    return replace(file, superseded=tuple(spans)) if spans else file


def _recover_header(store: Store, run: str, data: list[DumpFile]) -> fmt.Header:
    """Stand in for lost headers with what every file's footer says."""
    for file in data:
        try:
            _, footer = open_file(store, file)
        except DamagedFileError as error:
            failure = f"{file.path}: {error}"
            continue
        return fmt.Header(
            task=footer.task,
            shift=footer.task == "causal",
            ignore_index=footer.ignore_index,
            top_k=0,
            every=0,
            first_step=min(file.name.first_step for file in data),
            first_split=fmt.TRAIN,
            started=file.entry.modified,
            signature="",
        )
    raise RanklensError(
        tr("no file of run {run} can be read ({failure})", run=run, failure=failure)
    )
