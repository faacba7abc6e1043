"""Sampling. Each row gets a key by hashing, and the lowest keys that fill a budget are kept.

A sample is therefore seeded, and the same however the files are grouped.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.files import DumpFile
from analyze.dump.frames import KEY_COLUMNS
from analyze.scan import Frames, Job, scan, sum_by
from dumper.format import SCHEDULED

SAMPLE_TARGETS = 100_000
# What identifies a micro-batch, which is one call of `record`.
BATCH_COLUMNS = ("step", "attempt", "process", "micro_batch", "split")
SPAN_BITS = 3  # four spans each time the step doubles
_INPUTS_PER_TARGET = 4  # long prompts take memory too
_FIRST_TARGETS = 2_000  # of a batch; the rest are taken only where there is room
_STRATA = ("split", "reason", "span")


def leading_bits(value: pl.Expr, bits: int) -> pl.Expr:
    """`value` with all but its leading `bits` cleared: exact when small, ever coarser beyond."""
    value = value.cast(pl.Int64).clip(0)
    dropped = (64 - bits - value.bitwise_leading_zeros().cast(pl.Int64)).clip(0)
    width = pl.lit(2, pl.Int64).pow(dropped)
    return value // width * width


def step_span(origin: int, bits: int = SPAN_BITS) -> pl.Expr:
    """Each row's stretch of steps. They lengthen as the run goes on."""
    return leading_bits(pl.col("step") - origin, bits)


def sampling_key(records: pl.DataFrame, columns: Sequence[str], seed: int = 0) -> pl.Series:
    """A random number for each row, fixed by its `columns`. Polars' hash is not stable."""
    state = np.full(records.height, seed % 2**64, np.uint64)
    for name in columns:
        column = records[name]
        if column.dtype == pl.String:
            texts = column.fill_null("").cast(pl.Binary).to_list()
            column = pl.Series(np.fromiter(map(zlib.crc32, texts), np.int64, len(texts)))
        state += column.fill_null(-1).to_numpy().astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
        state ^= state >> np.uint64(31)
    return pl.Series("sampling_key", state)


def lowest_keys(
    frame: pl.DataFrame,
    budget: int,
    weight: pl.Expr,
    key: str = "sampling_key",
    within: Sequence[str] = (),
) -> pl.Series:
    """A mask of the lowest keys whose `weight` fills `budget`, in each group of `within`.

    The last may overfill it. Rows that share a key are kept or left together.
    """

    def at_first(value: pl.Expr, *keys: str) -> pl.Expr:
        # Many times faster than a window, where the groups are small.
        changes = (pl.col(name).ne_missing(pl.col(name).shift()) for name in keys)
        return (
            pl.when(pl.any_horizontal(pl.int_range(pl.len()) == 0, *changes))
            .then(value)
            .forward_fill()
        )

    slim = frame.select(*within, key, weight=weight.cast(pl.Int64)).with_row_index()
    before = pl.col("weight").cum_sum() - pl.col("weight")
    fits = at_first(before, *within, key) - at_first(before, *within) < budget
    kept = slim.sort(*within, key).filter(fits)["index"]
    return pl.repeat(False, frame.height, eager=True).scatter(kept, True)


def with_sampling_keys(
    records: pl.DataFrame, weight: pl.Expr, budget: int, seed: int = 0
) -> pl.DataFrame:
    """Records with what `thin` needs: a `sampling_key`, a `weight` and a `quota`."""
    return records.with_columns(
        sampling_key(records, KEY_COLUMNS, seed),
        weight=weight.cast(pl.Int64),
        quota=pl.lit(budget, pl.Int64),
    )


def thin(frame: pl.DataFrame, strata: Sequence[str], budget: int) -> pl.DataFrame:
    """Keep each stratum's lowest keys, up to an equal quota of `weight` that fills `budget`.

    Small strata stay whole. The quota only ever falls and rides along in a column, so
    thinning parts and then their union gives what thinning everything at once would.
    """
    if frame.is_empty():
        return frame
    totals = np.sort(frame.group_by(strata).agg(pl.col("weight").sum())["weight"].to_numpy())
    shares = (budget - (np.cumsum(totals) - totals)) // np.arange(len(totals), 0, -1)
    short = shares[shares < totals]
    quota = min(
        int(frame["quota"].to_numpy().min()), max(int(short[0]), 1) if len(short) else budget
    )
    keep = lowest_keys(frame, quota, pl.col("weight"), within=strata)
    return frame.filter(keep).with_columns(quota=pl.lit(quota, pl.Int64))


def record_size() -> pl.Expr:
    """What a record counts for in a budget of targets."""
    inputs = pl.max_horizontal(pl.col("input_ids", "labels").list.len()) // _INPUTS_PER_TARGET
    return pl.max_horizontal(pl.col("position").list.len(), inputs, 1).cast(pl.Int64)


def _batch_key(batches: pl.DataFrame) -> pl.Series:
    """A sampling key that leaves its highest bits and its lowest 22 free."""
    return sampling_key(batches, BATCH_COLUMNS) // 2**24 * 2**22


@dataclass(frozen=True)
class BatchIndex(Job):
    """Which batches the sample needs, found from narrow columns alone.

    Long inputs are not seen here, so these batches may be more than the sample has room for.
    """

    origin: int
    targets: int

    on_disk = True
    columns = (*BATCH_COLUMNS, "reason", "row", "batch_rows", "position")

    def map(self, frame: pl.DataFrame) -> Frames:
        count = pl.col("position").list.len().fill_null(0).cast(pl.Int64)
        batches = frame.group_by(*BATCH_COLUMNS, "reason").agg(
            weight=count.clip(1).sum().clip(1, _FIRST_TARGETS),
            batch_targets=count.sum(),
            batch_examples=pl.len(),
            uncapped=pl.col("row").n_unique() == pl.col("batch_rows").first(),
        )
        batches = batches.with_columns(
            _batch_key(batches), span=step_span(self.origin), quota=pl.lit(self.targets, pl.Int64)
        )
        return {
            "batches": batches,
            "counts": frame.filter(reason=SCHEDULED).group_by("split").len(),
        }

    def merge(self, parts: Frames) -> Frames:
        batches = thin(parts["batches"], _STRATA, self.targets)
        return {"batches": batches, "counts": sum_by(parts["counts"], "split")}


@dataclass(frozen=True)
class _Sample(Job):
    """Whole records, from only those files that hold a batch of the index."""

    index: BatchIndex

    def files(self, dump: Dump) -> list[DumpFile]:
        steps = defaultdict(list)
        batches = scan(dump, self.index)["batches"]
        for attempt, process, step in batches.select("attempt", "process", "step").iter_rows():
            steps[attempt, process].append(step)
        return [
            file
            for file in dump.files()
            if any(
                file.name.first_step <= step <= file.name.last_step
                for step in steps[file.writer.attempt, file.writer.process]
            )
        ]

    def map(self, frame: pl.DataFrame) -> Frames:
        weight = pl.col("weight")
        is_late = weight.cum_sum().over(BATCH_COLUMNS) - weight >= _FIRST_TARGETS
        place = pl.int_range(pl.len(), dtype=pl.UInt64).over(BATCH_COLUMNS)
        records = frame.with_columns(weight=record_size()).with_columns(
            sampling_key=is_late.cast(pl.UInt64) * 2**62 + _batch_key(frame) + place,
            span=step_span(self.index.origin),
            quota=pl.lit(self.index.targets, pl.Int64),
        )
        return self.merge({"records": records})

    def merge(self, parts: Frames) -> Frames:
        records = thin(parts["records"], _STRATA, self.index.targets)
        return {"records": records.sort(*BATCH_COLUMNS, "row", "offset")}


def batch_index(dump: Dump, targets: int = SAMPLE_TARGETS) -> BatchIndex:
    """The job that `sample` runs over all files. Add it to `scan_many` to share that reading."""
    return BatchIndex(dump.first_step, targets)


def sample(dump: Dump, targets: int = SAMPLE_TARGETS) -> pl.DataFrame:
    """The one sample that checks and reports read: whole batches, in order of step.

    Each split, reason and span of steps gets an equal part. Spans lengthen as the run goes on, so
    that its start is seen as well as its end.

    Args:
        dump: The run. It remembers the sample.
        targets: About how many targets to read. A smaller dump is read whole.
    """
    records = scan(dump, _Sample(batch_index(dump, targets)))["records"]
    return records.drop("sampling_key", "span", "weight", "quota")
