"""Finding the files that a run has lost, from what its other files say.

Only a file that is known to have been written counts as lost. A job that is still running or
was killed has lost nothing.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import polars as pl

from analyze.dump.files import (
    DamagedFileError,
    DumpFile,
    LostFile,
    open_file,
    read_header,
    read_table,
)
from analyze.dump.storage import Store
from dumper import format as fmt
from reports.locale import Phrase, tr

MISSING = tr("it is missing")


@dataclass
class Listing:
    """The contents of a run's folder."""

    folder: str
    files: list[DumpFile] = field(default_factory=list)
    # Each writer's folder, with the number of steps files that its end marker gives, or 0.
    writers: dict[fmt.WriterName, int] = field(default_factory=dict)
    unreadable: list[LostFile] = field(default_factory=list)


class Footers:
    """The metadata in the files' footers. Each file is read once."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._known: dict[str, fmt.Footer] = {}

    def of(self, file: DumpFile) -> fmt.Footer | None:
        """None for a damaged file, which is reported when its rows are read."""
        if file.path not in self._known:
            try:
                self._known[file.path] = open_file(self.store, file)[1]
            except DamagedFileError:
                return None
        return self._known[file.path]

    def ended(self, file: DumpFile) -> bool:
        footer = self.of(file)
        return footer is not None and footer.ended


def find_missing(listing: Listing, footers: Footers) -> list[LostFile]:
    """The files and the writers' folders that `listing` should have and does not."""
    tables: dict[fmt.WriterName, dict[str, list[DumpFile]]] = defaultdict(dict)
    for file in sorted(listing.files, key=lambda file: file.name):
        tables[file.writer].setdefault(file.name.kind, []).append(file)
    missing: list[LostFile] = []
    expected_writers: set[fmt.WriterName] = set()
    for writer, steps_files in listing.writers.items():
        own, folder = tables[writer], f"{listing.folder}{writer}"
        written = {"steps": steps_files}
        for footer in _newest_footers(own, footers):
            # The values come from a file, which may hold anything.
            expected_writers |= {
                fmt.WriterName(writer.attempt, n) for n in footer.processes if isinstance(n, int)
            }
            for kind, count in footer.written.items():
                if isinstance(count, int):
                    written[kind] = max(count, written.get(kind, 0))
        if "records" not in written and _has_unrecorded_step(own, footers):
            written["records"] = max(
                (f.name.sequence + 2 for f in own.get("records", [])), default=1
            )
        written["header"] = int(bool(own) or steps_files > 0)
        for kind in fmt.SCHEMAS:
            missing += _missing_files(folder, kind, own.get(kind, []), written.get(kind, 0))
    for writer in sorted(expected_writers - set(listing.writers)):
        missing.append(LostFile(f"{listing.folder}{writer}", MISSING))
    attempts = sorted({writer.attempt for writer in listing.writers})
    for before, after in pairwise([0, *attempts]):
        if after > before + 1:
            missing.append(LostFile(f"{listing.folder}attempt{before + 1:03d}-*", MISSING))
    return missing


def _newest_footers(tables: dict[str, list[DumpFile]], footers: Footers) -> Iterator[fmt.Footer]:
    """A writer's newest file counts all the others. If the writer ended, that is a steps file."""
    ended = "steps" in tables and footers.ended(tables["steps"][-1])
    for kind in ["steps"] if ended else fmt.step_tables():
        if kind in tables and (footer := footers.of(tables[kind][-1])):
            yield footer


def _has_unrecorded_step(tables: dict[str, list[DumpFile]], footers: Footers) -> bool:
    """Whether a writer that ended, and dropped no batch, ran a scheduled step after its records.

    This finds lost records in dumps whose footers do not count the files.
    """
    if "header" not in tables or "steps" not in tables or not footers.ended(tables["steps"][-1]):
        return False
    last = max((file.name.last_step for file in tables.get("records", [])), default=-1)
    later = [file for file in tables["steps"] if file.name.last_step > last]
    try:
        every = read_header(footers.store, tables["header"][0]).every
        parts = [read_table(footers.store, f, ["step", "row_hashes", "scalars"]) for f in later]
    except DamagedFileError:
        return False
    if not parts or not every:
        return False
    calls, step = pl.concat(map(pl.DataFrame, parts)), pl.col("step")
    scheduled = calls.filter(step > last, step % every == 0, pl.col("row_hashes").list.len() > 0)
    scalars = calls["scalars"].explode().struct.field("name")
    return len(scheduled) > 0 and fmt.DROPPED not in scalars


def _missing_files(
    folder: str, kind: str, files: list[DumpFile], written: int
) -> Iterator[LostFile]:
    """The gaps in a table's sequence numbers, which must reach `written`."""
    expected, step = 0, 0

    def gap(count: int, why: Phrase) -> LostFile:
        return LostFile(f"{folder}/{kind}-{expected:06d}-*.parquet", why, step, count)

    for name in (file.name for file in files):
        if (count := name.sequence - expected) > 0:
            yield gap(count, _missing_until(count - 1, name.first_step))
        expected, step = name.sequence + 1, name.last_step + 1
    if (count := written - expected) > 0:
        more = tr("it is missing, and so are all later files of this table")
        yield gap(count, more if count > 1 else MISSING)


def _missing_until(more: int, step: int) -> Phrase:
    if not more:
        return tr("it is missing, up to step {step:,}", step=step)
    return tr("it is missing, as are the next {more:,}, up to step {step:,}", more=more, step=step)
