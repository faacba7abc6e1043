"""`load`: a dump as polars frames."""

import math
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from analyze.dump.files import DamagedFileError, DumpFile, LostFile, read_table
from analyze.dump.frames import TableReader, batches, empty_frame, to_tokens
from analyze.dump.runs import Attempt, Run, find_runs, latest_run, read_run
from analyze.dump.storage import open_store
from analyze.dump.vocabulary import Vocabulary, check_vocabulary
from analyze.errors import RanklensError
from analyze.progress import warn
from dumper.format import PLANNED_BATCHES, Header, step_tables
from reports.locale import Phrase, tr

Steps = int | range | tuple[int | None, int | None]
Names = str | Iterable[str]
_NAMES_LISTED = 30
# Each process saves the vocabulary. With many, one intact copy is enough to read.
_VOCABULARY_COPIES_CHECKED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Dump:
    """One recorded run, as `analyze.load` found it.

    `tokens`, `records`, `steps` and `scalars` are lazy Polars frames. Damaged files are left out,
    and so are steps that a restart has run again.

    Example:
        dump = analyze.load("dumps")
        first = dump.records.head(1).collect()
        print(dump.vocabulary.decode(first["label_id"][0]))
    """

    path: str
    runs: tuple[str, ...]  # all in the folder
    scheduler: str | None
    cache: bool
    _run: Run
    _reader: TableReader
    _damage: dict[str, LostFile] = field(default_factory=dict)
    _intact: set[str] = field(default_factory=set)
    _scanned: dict[Any, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        steps = f"steps {self.first_step:,} to {self.last_step:,}"
        return f"<Dump {self.path!r}: run {self.run!r}, {self.task}, {steps}>"

    @property
    def run(self) -> str:
        """The run's name."""
        return self._run.name

    @property
    def header(self) -> Header:
        """The newest attempt's header. If all are lost, `every` and `top_k` are 0."""
        return self._run.header

    @property
    def task(self) -> str:
        """What the model does, such as "causal", "seq2seq" or "masked"."""
        return self.header.task

    @property
    def unmasked(self) -> bool:
        """Whether `analyze score --mask none` made it, so that the model saw every label."""
        return self.task == "masked" and self.header.settings.get("mask") == "none"

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """The first start of the run, and each restart."""
        return self._run.attempts

    @property
    def first_step(self) -> int:
        first = min(attempt.first_step for attempt in self.attempts)
        return max(first, self._reader.steps[0] or 0)

    @property
    def last_step(self) -> int:
        last, limit = max(attempt.last_step for attempt in self.attempts), self._reader.steps[1]
        return last if limit is None else min(last, limit)

    @property
    def ended(self) -> bool:
        """Whether each process of the newest attempt has said that training is over."""
        return self._run.ended

    @property
    def scored_fraction(self) -> float | None:
        """The fraction of its batches that `analyze score` has recorded; None for other runs."""
        planned = self.header.settings.get(PLANNED_BATCHES)
        if not isinstance(planned, int) or planned < 1:
            return None
        # A batch is a step, and a records file holds every step that its name spans.
        done = last = 0
        names = (file.name for file in self._whole().files("records"))
        for name in sorted(names, key=lambda name: name.first_step):
            done += max(name.last_step - max(last, name.first_step - 1), 0)
            last = max(last, name.last_step)
        return min(done / planned, 1.0)

    @property
    def vocabulary(self) -> Vocabulary:
        """Turns the ids of labels and predictions into text."""
        return self._vocabularies[0]

    @property
    def source_vocabulary(self) -> Vocabulary:
        """The vocabulary of `input_ids`: `vocabulary`, unless the source has its own."""
        return self._vocabularies[1]

    @property
    def damaged(self) -> tuple[LostFile, ...]:
        """Every file that is left out. Checks the files that nothing has read yet."""
        _ = self._vocabularies
        for kind in step_tables():
            unread = [file for file in self.files(kind) if file.path not in self._intact]
            deque(self.read(kind, ["step"], unread), maxlen=0)
        return tuple(sorted(self._damage.values()))

    @property
    def records(self) -> pl.LazyFrame:
        """A row per recorded example: what was fed, and lists with an item per target."""
        return self._lazy("records")

    @property
    def tokens(self) -> pl.LazyFrame:
        """A row per target."""
        return to_tokens(self.records)

    @property
    def steps(self) -> pl.LazyFrame:
        """A row per call of `record` or `log`, on every step."""
        return self._lazy("steps")

    @property
    def scalars(self) -> pl.LazyFrame:
        """A row per value of the loss, the learning rate or another scalar."""
        steps = self.steps.drop("row_hashes", "groups").filter(pl.col("scalars").list.len() > 0)
        return steps.explode("scalars").unnest("scalars")

    @property
    def groups(self) -> tuple[str, ...] | None:
        """The groups that were selected; None for all examples."""
        return self._reader.groups

    def select(
        self, steps: Steps | None = None, splits: Names | None = None, groups: Names | None = None
    ) -> "Dump":
        """A part of this run. Files outside `steps` are never opened.

        Args:
            steps: A step, a `range`, or `(first, last)`, as for `analyze.load`.
            splits: A split's name, or several.
            groups: A group's name, or several.
        """
        return self._through(_narrow(self._reader, steps, splits, groups))

    def ungrouped(self) -> "Dump":
        """The same steps and splits with every group, for what needs whole batches."""
        return self._through(replace(self._reader, groups=None))

    def _through(self, reader: TableReader) -> "Dump":
        if reader == self._reader:
            return self
        view = replace(self, _reader=reader, _scanned={})
        view.__dict__["_vocabularies"] = self._vocabularies
        return view

    def reload(self) -> "Dump":
        """The same run with the files that were written since."""
        store = self._reader.store
        runs = find_runs(store, self.path)
        if self.run not in runs:
            raise RanklensError(
                tr("run {run} is no longer in {path}", run=self.run, path=self.path)
            )
        run = read_run(store, self.run, runs[self.run], self._run)
        dump = replace(self, runs=tuple(runs), _run=run, _scanned=dict(self._scanned))
        dump._report(run.damaged)
        if self.vocabulary.known:
            dump.__dict__["_vocabularies"] = self._vocabularies
        return dump

    def files(self, kind: str = "records") -> list[DumpFile]:
        """The files that may hold selected rows, in order, less those known to be damaged."""
        first, last = self._reader.steps
        return [
            file
            for file in self._run.files
            if file.name.kind == kind
            and file.path not in self._damage
            and (first is None or file.name.last_step >= first)
            and (last is None or file.name.first_step <= last)
        ]

    @property
    def lost_files(self) -> int:
        """How many files are damaged or missing. A lost folder counts as one."""
        return sum(damage.files for damage in self.damaged)

    @property
    def mostly_lost(self) -> bool:
        """Whether over half of the records, the steps or the writers' folders are lost."""
        lost = Counter[str]()
        for damage in self.damaged:
            lost[damage.path.rpartition("/")[2].partition("-")[0]] += damage.files
        folders = sum(count for name, count in lost.items() if name.startswith("attempt"))
        return folders > len({file.writer for file in self._run.files}) or any(
            lost[kind] > len(self._whole().files(kind)) for kind in ("records", "steps")
        )

    def _whole(self) -> "Dump":
        """The run without any selection of steps, splits or groups."""
        return replace(self, _reader=TableReader(self._reader.store))

    def read(
        self,
        kind: str = "records",
        columns: Sequence[str] | None = None,
        files: Sequence[DumpFile] | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Stream a table, such as `records` or `steps`, a few megabytes of files at a time."""
        for group in batches(self.files(kind) if files is None else files):
            for frame, damaged in self._reader.read(kind, group, columns):
                self._report(damaged)
                if frame.height:
                    yield frame
            self._report((), group)

    def read_attempt(self, kind: str, attempt: int) -> pl.DataFrame:
        """What an attempt's first process wrote, with the steps that a later one has run again."""
        files = [file for file in self.files(kind) if file.writer.attempt == attempt]
        first = min((file.writer for file in files), default=None)
        whole = [replace(file, superseded=()) for file in files if file.writer == first]
        return pl.concat([empty_frame(kind), *self.read(kind, None, whole)])

    def _report(self, damaged: Iterable[LostFile], read: Iterable[DumpFile] = ()) -> None:
        for damage in damaged:
            if self._damage.setdefault(damage.path, damage) is damage:
                warn(
                    tr(
                        "left out {path}: {why}",
                        path=os.path.join(self.path, damage.path),
                        why=damage.why,
                    )
                )
        self._intact.update(file.path for file in read if file.path not in self._damage)

    def _lazy(self, kind: str) -> pl.LazyFrame:
        # Not scan_parquet: polars would read the files again without their checksums.
        def source(
            columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            names = columns
            if columns is not None:
                tested = predicate.meta.root_names() if predicate is not None else []
                names = list(dict.fromkeys(["step", *columns, *tested]))
            for frame in self.read(kind, names):
                if rows is not None:
                    frame = frame.head(rows)
                    rows -= frame.height
                if predicate is not None:
                    frame = frame.filter(predicate)
                yield frame if columns is None else frame.select(columns)
                if rows == 0:
                    return

        return register_io_source(source, schema=empty_frame(kind).schema)

    @cached_property
    def _vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        files = [file for file in self._run.files if file.name.kind == "vocabulary"]
        is_reported = any("/vocabulary-" in damage.path for damage in self._run.damaged)
        if not files and not is_reported and self.header.tokenizer.get("class"):
            self._report([LostFile(f"{self.run}/*/vocabulary-*.parquet", tr("it is missing"))])
        table = empty_frame("vocabulary")
        intact: set[str] = set()
        for file in sorted(files, key=lambda file: (-file.writer.attempt, file.writer.process)):
            if file.name.checksum in intact and len(files) > _VOCABULARY_COPIES_CHECKED:
                continue
            try:
                found = check_vocabulary(pl.DataFrame(read_table(self._reader.store, file)))
            except DamagedFileError as error:
                self._report([LostFile.of(file, error)])
                continue
            table = table if intact else found
            intact.add(file.name.checksum)
        target = Vocabulary(table.filter(side="target"), self.header.tokenizer)
        source = table.filter(side="source")
        return target, Vocabulary(source, self.header.source_tokenizer) if len(source) else target


def _narrow(
    reader: TableReader, steps: Steps | None, splits: Names | None, groups: Names | None
) -> TableReader:
    if isinstance(steps, range):
        if steps.step != 1:
            raise RanklensError(
                tr("steps takes a range without a stride: filter the frame instead")
            )
        steps = (steps.start, steps.stop - 1)
    if steps is not None:
        first, last = steps if isinstance(steps, Sequence) else (steps, steps)
        firsts = [step for step in (first, reader.steps[0]) if step is not None]
        lasts = [step for step in (last, reader.steps[1]) if step is not None]
        reader = replace(reader, steps=(max(firsts, default=None), min(lasts, default=None)))
    return replace(
        reader, splits=_among(splits, reader.splits), groups=_among(groups, reader.groups)
    )


def _among(asked: Names | None, selected: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if asked is None:
        return selected
    names = {asked} if isinstance(asked, str) else set(asked)
    return tuple(sorted(names if selected is None else names & set(selected)))


def load(
    path: str | os.PathLike[str] = "dumps",
    run: str | None = None,
    steps: Steps | None = None,
    splits: Names | None = None,
    *,
    groups: Names | None = None,
    storage_options: dict[str, Any] | None = None,
    scheduler: str | None = None,
    cache: bool = True,
) -> Dump:
    """Open one run of a dump. Nothing large is read until a table is used.

    Args:
        path: The dump's folder, one run's folder inside it, or a URL such as `s3://bucket/dumps`.
        run: The run's name. The default is the run that started last.
        steps: A step, a `range`, or `(first, last)` with both ends included and None for an open
            end.
        splits: Read only this split, or these, such as `"train"`.
        groups: Read only the examples of this group, or these.
        storage_options: Passed to fsspec when `path` is a URL.
        scheduler: The address of a Dask cluster on which statistics are computed.
        cache: Whether to keep sums and counts on disk between calls. No text is kept.

    Raises:
        RanklensError: The path holds no such run, or the run has none of these steps.

    Example:
        dump = analyze.load("dumps", steps=(100, None), splits="train")
        print(dump.tokens.select("step", "label_rank").collect())
    """
    shown = os.fspath(path)
    store = open_store(shown, storage_options)
    runs = find_runs(store, shown)
    name = latest_run(store, runs) if run is None else run
    if name not in runs:
        raise RanklensError(
            tr(
                "{shown} has no run {name!r}: its runs are {names}",
                shown=shown,
                name=name,
                names=", ".join(runs),
            )
        )
    found = read_run(store, name, runs[name])
    whole = Dump(shown, tuple(runs), scheduler, cache, found, TableReader(store))
    dump = replace(whole, _reader=_narrow(whole._reader, steps, splits, groups))
    if not dump.files("records") and not dump.files("steps"):
        raise RanklensError(
            tr(
                "run {name} has none of the steps asked for: it has {first_step:,} to "
                "{last_step:,}",
                name=name,
                first_step=whole.first_step,
                last_step=whole.last_step,
            )
        )
    dump._report(found.damaged)
    return dump


def partial_notice(fraction: float | None) -> Phrase | None:
    """What to tell the user about a `Dump.scored_fraction`; None if nothing is left to score."""
    if fraction is None or fraction == 1:
        return None
    return tr(
        "This run is partial: analyze score has recorded {percent}% of its batches. Run the same "
        "analyze score command again to finish it.",
        percent=math.floor(100 * fraction),
    )


def require_names(dump: Dump) -> None:
    """Refuse a split or group that the run lacks: a misspelt one would read as an empty run."""
    whole = dump._whole()
    splits = (
        frame["split"] for kind in ("steps", "records") for frame in whole.read(kind, ["split"])
    )
    if lacking := _lacking(dump._reader.splits or (), splits):
        name, known = lacking
        raise RanklensError(
            tr(
                "run {run} has no split {name!r}: its splits are {known}",
                run=dump.run,
                name=name,
                known=known,
            )
        )
    groups = (frame["group"] for frame in whole.read("records", ["group"]))
    if lacking := _lacking(dump.groups or (), groups):
        name, known = lacking
        if not known:
            raise RanklensError(
                tr("run {run} has no groups: record it with groups= or group_column=", run=dump.run)
            )
        raise RanklensError(
            tr(
                "run {run} has no recorded example of group {name!r}: its groups are {known}",
                run=dump.run,
                name=name,
                known=known,
            )
        )


def _lacking(names: Iterable[str], columns: Iterator[pl.Series]) -> tuple[str, str] | None:
    """A name that no column holds, and a list of those that they do. Reads no more than it must."""
    missing, found = set(names), set[str]()
    while missing - found:
        if (column := next(columns, None)) is None:
            more = ", …" if len(found) > _NAMES_LISTED else ""
            return min(missing - found), ", ".join(sorted(found)[:_NAMES_LISTED]) + more
        found.update(column.drop_nulls().unique())
    return None
