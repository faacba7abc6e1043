"""Files to polars frames: validated, filtered, and with the derived columns added."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from analyze.files import Damage, DamagedFileError, DumpFile, read_table
from analyze.storage import Store
from dumper import format as fmt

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
)
_DERIVED = {"label_id": ("labels", "position", "offset"), "predicted_id": ("topk_ids",)}
_IDS = pa.list_(pa.int32())
_BATCH_BYTES = 12_000_000
_BATCH_FILES = 256


def arrow_schema(kind: str) -> pa.Schema:
    derived = [pa.field(name, _IDS) for name in _DERIVED if kind == "records"]
    return pa.schema([*fmt.SCHEMAS[kind], *derived])


def empty_frame(kind: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
    frame = pl.DataFrame(schema=pl.Schema(arrow_schema(kind)))
    return frame if columns is None else frame.select(columns)


def to_tokens(records: pl.LazyFrame) -> pl.LazyFrame:
    """A row per target, from records with any of their columns."""
    names = records.collect_schema().names()
    lists = [name for name in TARGET_COLUMNS if name in names]
    kept = [name for name in (*KEY_COLUMNS, "example_id", "reason", "training") if name in names]
    return records.select(*kept, *lists).filter(pl.col(lists[0]).list.len() > 0).explode(lists)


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
class Reader:
    """All that a worker needs to read files as the dump's owner would."""

    store: Store
    steps: tuple[int | None, int | None] = (None, None)
    splits: tuple[str, ...] | None = None

    def read(
        self, kind: str, files: Sequence[DumpFile], columns: Sequence[str] | None = None
    ) -> tuple[pl.DataFrame, list[Damage]]:
        wanted = list(arrow_schema(kind).names if columns is None else columns)
        needed = {"step", "split", *(part for n in wanted for part in _DERIVED.get(n, (n,)))}
        stored = [name for name in fmt.SCHEMAS[kind].names if name in needed]
        tables, damaged = [], []
        for file in files:
            try:
                table = read_table(self.store, file, stored)
                tables.append((file, _hide_superseded(table, file)))
            except DamagedFileError as error:
                damaged.append(Damage(file.path, str(error)))
        try:
            sound = [_derive(pa.concat_tables(t for _, t in tables), wanted)] if tables else []
        except DamagedFileError:
            sound = []
            for file, table in tables:
                try:
                    sound.append(_derive(table, wanted))
                except DamagedFileError as error:
                    damaged.append(Damage(file.path, str(error)))
        if not sound:
            return empty_frame(kind, wanted), damaged
        frame = pl.DataFrame(pa.concat_tables(sound))
        first, last = self.steps
        if first is not None:
            frame = frame.filter(pl.col("step") >= first)
        if last is not None:
            frame = frame.filter(pl.col("step") <= last)
        if self.splits is not None:
            frame = frame.filter(pl.col("split").is_in(self.splits))
        return frame.select(wanted), damaged


def _hide_superseded(table: pa.Table, file: DumpFile) -> pa.Table:
    if table["step"].null_count or table["split"].null_count:
        raise DamagedFileError("it has rows without a step or a split")
    step = table["step"].to_numpy()
    if len(step) and (step.min() < file.name.first_step or step.max() > file.name.last_step):
        raise DamagedFileError("it holds other steps than its name says")
    if not file.superseded:
        return table
    trained = np.isin(table["split"].to_numpy(), fmt.MINED_SPLITS)
    keep = np.ones(len(step), bool)
    for span in file.superseded:
        keep &= (step < np.where(trained, span.first_trained, span.first)) | (step > span.last)
    return table.filter(keep)


def _derive(table: pa.Table, wanted: Sequence[str]) -> pa.Table:
    """Check what a checksum cannot, that the lists agree, and add the derived columns."""
    table = table.combine_chunks()
    if not table.num_rows:
        for name in _DERIVED:
            if name in wanted:
                table = table.append_column(name, pa.array([], _IDS))
        return table
    arrays = {name: table[name].chunk(0) for name in table.schema.names}
    _check_lists(arrays)
    if "label_id" in wanted:
        labels, position = arrays["labels"], arrays["position"]
        starts, counts = labels.offsets.to_numpy(), np.diff(position.offsets)
        index = position.values.to_numpy() - np.repeat(arrays["offset"].to_numpy(), counts)
        if ((index < 0) | (index >= np.repeat(np.diff(starts), counts))).any():
            raise DamagedFileError("it has targets outside their rows")
        values = labels.values.to_numpy()[index + np.repeat(starts[:-1], counts)]
        table = table.append_column("label_id", _like(position, values))
    if "predicted_id" in wanted:
        topk = arrays["topk_ids"]
        starts = topk.values.offsets.to_numpy()
        missing = np.diff(starts) == 0
        ids = topk.values.values.to_numpy()
        best = ids[np.minimum(starts[:-1], len(ids) - 1)] if len(ids) else starts[:-1]
        table = table.append_column("predicted_id", _like(topk, pa.array(best, mask=missing)))
    return table


def _like(lists: pa.ListArray, values: np.ndarray | pa.Array) -> pa.ListArray:
    mask = lists.is_null() if lists.null_count else None
    return pa.ListArray.from_arrays(lists.offsets, pa.array(values), type=_IDS, mask=mask)


def _check_lists(arrays: dict[str, pa.Array]) -> None:
    if any(arrays[name].null_count for name in ("row", "offset") if name in arrays):
        raise DamagedFileError("it has examples without a place in their batch")
    lists = {name: array for name, array in arrays.items() if isinstance(array, pa.ListArray)}
    lengths = {name: np.diff(array.offsets) for name, array in lists.items()}
    if any(length.max() > fmt.MAX_ROW_LENGTH for length in lengths.values()):
        raise DamagedFileError(f"it has a row over the limit of {fmt.MAX_ROW_LENGTH:,} tokens")
    per_target = [lengths[name] for name in TARGET_COLUMNS if name in lengths]
    if any(not np.array_equal(length, per_target[0]) for length in per_target[1:]):
        raise DamagedFileError("its columns disagree on the number of targets")
    whole = [lists[n] for n in ("labels", "position", "input_ids", "generated_ids") if n in lists]
    for name in ("topk_ids", "topk_logprobs"):
        if name in lists and np.diff(lists[name].values.offsets).max(initial=0) > fmt.MAX_TOP_K:
            raise DamagedFileError(f"its top-k is over the limit of {fmt.MAX_TOP_K:,}")
    if "topk_ids" in lists:
        whole.append(lists["topk_ids"].values)
    if any(array.values.null_count for array in whole):
        raise DamagedFileError("it has gaps in its lists of ids")
