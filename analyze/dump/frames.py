"""Files to polars frames: validated, filtered, and with the derived columns added."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from analyze.dump.files import DamagedFileError, DumpFile, LostFile, read_table
from analyze.dump.storage import Store
from dumper import format as fmt
from reports.locale import tr

# What makes a record unique within a run.
KEY_COLUMNS = ("attempt", "process", "step", "split", "micro_batch", "row", "offset")
# Lists with an item per target.
TARGET_COLUMNS = (
    "position",
    "label_id",
    "label_rank",
    "label_ties",
    "label_logprob",
    "entropy",
    "predicted_id",
    "topk_ids",
    "topk_logprobs",
    "contrast_logprob",
)
_PER_EXAMPLE = ("example_id", "group", "reason", "training")
_CONTRAST = "contrast_logprob"
_RANKED_TABLES = ("records", "probes")
_DERIVED = {"label_id": ("labels", "position", "offset"), "predicted_id": ("topk_ids",)}
_IDS = pa.list_(pa.int32())
_BATCH_BYTES = 12_000_000
_BATCH_FILES, _FEW_FILES = 256, 16
_FRAME_BYTES = 96_000_000


def arrow_schema(kind: str) -> pa.Schema:
    derived = [pa.field(name, _IDS) for name in _DERIVED if kind in _RANKED_TABLES]
    return pa.schema([*fmt.SCHEMAS[kind], *derived])


def empty_frame(kind: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
    frame = pl.DataFrame(schema=pl.Schema(arrow_schema(kind)))
    return frame if columns is None else frame.select(columns)


def to_tokens(records: pl.LazyFrame) -> pl.LazyFrame:
    """A row per target, from records with any of their columns."""
    names = records.collect_schema().names()
    lists = [name for name in TARGET_COLUMNS if name in names]
    kept = [name for name in (*KEY_COLUMNS, *_PER_EXAMPLE) if name in names]
    count = pl.col(lists[0]).list.len()
    records = records.select(*kept, *lists).filter(count > 0)
    if _CONTRAST in lists:
        # `explode` needs lists of one length, so a list that was not recorded becomes nulls.
        blanks = pl.lit(None, pl.Float32).repeat_by(count)
        records = records.with_columns(pl.col(_CONTRAST).fill_null(blanks))
    return records.explode(lists)


def batches(files: Sequence[DumpFile]) -> list[list[DumpFile]]:
    """Group small files, so that the cost of a query is paid per megabytes and not per file."""
    groups: list[list[DumpFile]] = []
    size = 0
    for file in files:
        if not groups or size + file.entry.size > _BATCH_BYTES or len(groups[-1]) >= _BATCH_FILES:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.entry.size
    return groups


@dataclass(frozen=True)
class TableReader:
    """All that a worker needs to read files as the dump's owner would."""

    store: Store
    steps: tuple[int | None, int | None] = (None, None)
    splits: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None  # of examples: tables of whole batches stay whole

    def read(
        self, kind: str, files: Sequence[DumpFile], columns: Sequence[str] | None = None
    ) -> Iterator[tuple[pl.DataFrame, list[LostFile]]]:
        """The files as one frame, or as several if they unpack to a lot, as padding does."""
        wanted = list(arrow_schema(kind).names if columns is None else columns)
        needed = {"step", "split", *(part for n in wanted for part in _DERIVED.get(n, (n,)))}
        needed |= {"group"} if self.groups is not None else set()
        stored = [name for name in fmt.SCHEMAS[kind].names if name in needed]
        tables: list[tuple[DumpFile, pa.Table]] = []
        damaged: list[LostFile] = []
        size = 0
        for file in files:
            if size > _FRAME_BYTES:
                yield self._frame(kind, tables, wanted, damaged), damaged
                tables, damaged, size = [], [], 0
            try:
                table = _hide_superseded(read_table(self.store, file, stored), file)
            except DamagedFileError as error:
                damaged.append(LostFile.of(file, error))
                continue
            if table.num_rows:
                tables.append((file, table))
                size += table.get_total_buffer_size()
        yield self._frame(kind, tables, wanted, damaged), damaged

    def _frame(
        self,
        kind: str,
        tables: list[tuple[DumpFile, pa.Table]],
        wanted: list[str],
        damaged: list[LostFile],
    ) -> pl.DataFrame:
        """Join and filter tables. Those that fail a check are added to `damaged`."""
        intact: list[pa.Table] = []
        # Small files are checked together, which saves calls. Large ones are spared the copy.
        if len(tables) > _FEW_FILES:
            with suppress(DamagedFileError):
                intact = [_derive(kind, pa.concat_tables(table for _, table in tables), wanted)]
        for file, table in () if intact else tables:
            try:
                intact.append(_derive(kind, table, wanted))
            except DamagedFileError as error:
                damaged.append(LostFile.of(file, error))
        if not intact:
            return empty_frame(kind, wanted)
        filtered = ("step", "split", "group")
        kept = [name for name in intact[0].schema.names if name in wanted or name in filtered]
        frame = pl.DataFrame(pa.concat_tables(intact).select(kept))
        first, last = self.steps
        if first is not None:
            frame = frame.filter(pl.col("step") >= first)
        if last is not None:
            frame = frame.filter(pl.col("step") <= last)
        if self.splits is not None:
            frame = frame.filter(pl.col("split").is_in(self.splits))
        if self.groups is not None and "group" in frame.columns:
            frame = frame.filter(pl.col("group").is_in(self.groups))
        return frame.select(wanted)


def _numbers(array: pa.Array) -> np.ndarray:
    # pyarrow's own conversions import pandas where it is installed, which takes a second.
    return np.from_dlpack(array)


def _lengths(lists: pa.ListArray) -> np.ndarray:
    return np.diff(_numbers(lists.offsets))


def _hide_superseded(table: pa.Table, file: DumpFile) -> pa.Table:
    if table["step"].null_count or table["split"].null_count:
        raise DamagedFileError(tr("it has rows without a step or a split"))
    for steps in (_numbers(chunk) for chunk in table["step"].chunks if len(chunk)):
        if steps.min() < file.name.first_step or steps.max() > file.name.last_step:
            raise DamagedFileError(tr("it holds other steps than its name says"))
    if not file.superseded:
        return table
    trained = pl.col("split").is_in(fmt.TRAINING_SPLITS)
    hidden = pl.any_horizontal(
        pl.col("step").is_between(pl.when(trained).then(s.first_trained).otherwise(s.first), s.last)
        for s in file.superseded
    )
    keep = pl.DataFrame(table.select(["step", "split"])).select(~hidden)
    return table.filter(keep.to_series().to_arrow())


def _derive(kind: str, table: pa.Table, wanted: Sequence[str]) -> pa.Table:
    """Check what a checksum cannot, that the lists agree, and add the derived columns."""
    table = table.combine_chunks()
    arrays = {name: table[name].chunk(0) for name in table.schema.names}
    # An experiment of the audit has a row too, but none if it could not run.
    places = [arrays[name] for name in ("row", "offset") if name in arrays]
    if kind in _RANKED_TABLES and any(place.null_count for place in places):
        raise DamagedFileError(tr("it has examples without a place in their batch"))
    _check_lists(arrays)
    if "label_id" in wanted:
        labels, position = arrays["labels"], arrays["position"]
        counts = _lengths(position)
        index = _numbers(position.values) - np.repeat(_numbers(arrays["offset"]), counts)
        if ((index < 0) | (index >= np.repeat(_lengths(labels), counts))).any():
            raise DamagedFileError(tr("it has targets outside their rows"))
        index += np.repeat(_numbers(labels.offsets)[:-1], counts)
        table = table.append_column("label_id", _gather(labels.values, pl.Series(index), position))
    if "predicted_id" in wanted:
        topk = arrays["topk_ids"]
        firsts = pl.Series(_numbers(topk.values.offsets)[:-1])
        firsts = firsts.set(pl.Series(_lengths(topk.values) == 0), None)
        table = table.append_column("predicted_id", _gather(topk.values.values, firsts, topk))
    return table


def _gather(ids: pa.Array, index: pl.Series, shape: pa.ListArray) -> pa.ListArray:
    """`ids[index]`, as lists of the same lengths as `shape`."""
    values = pl.Series(_numbers(ids)).gather(index).to_arrow()
    return pa.Array.from_buffers(_IDS, len(shape), shape.buffers()[:2], children=[values])


def _check_lists(arrays: dict[str, pa.Array]) -> None:
    lists = {name: array for name, array in arrays.items() if isinstance(array, pa.ListArray)}
    lengths = {name: _lengths(array) for name, array in lists.items()}
    if any(length.max() > fmt.MAX_ROW_LENGTH for length in lengths.values()):
        raise DamagedFileError(
            tr(
                "it has a row over the limit of {max_row_length:,} tokens",
                max_row_length=fmt.MAX_ROW_LENGTH,
            )
        )
    per_target = [lengths[n] for n in TARGET_COLUMNS if n in lengths and n != _CONTRAST]
    if _CONTRAST in lengths and per_target:
        absent = pl.Series(lists[_CONTRAST]).is_null().to_numpy()
        per_target.append(np.where(absent, per_target[0], lengths[_CONTRAST]))
    if any(not np.array_equal(length, per_target[0]) for length in per_target[1:]):
        raise DamagedFileError(tr("its columns disagree on the number of targets"))
    whole = [lists[n] for n in ("labels", "position", "input_ids", "generated_ids") if n in lists]
    for name in ("topk_ids", "topk_logprobs"):
        if name in lists and _lengths(lists[name].values).max(initial=0) > fmt.MAX_TOP_K:
            raise DamagedFileError(
                tr("its top-k is over the limit of {max_top_k:,}", max_top_k=fmt.MAX_TOP_K)
            )
    if "topk_ids" in lists:
        whole.append(lists["topk_ids"].values)
    if any(array.values.null_count for array in whole):
        raise DamagedFileError(tr("it has gaps in its lists of ids"))
