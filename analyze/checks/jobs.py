"""The bounded part of a dump that the checks read."""

from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.dump.files import DumpFile
from analyze.scan import Frames, Job
from analyze.scan.sampling import BATCH_COLUMNS, step_span
from dumper import format as fmt

_EXACT_BITS = 10  # scalars are kept step by step for 1,024 steps, then in ever wider bins
_OPENING_STEPS, _WINDOW_STEPS, _HASHES, _WRITERS = 512, 48, 64, 8
MAX_COUNTED_ROWS = 200_000  # distinct rows of a split
_RATE = r"(?i)^(train[/_])?(learning[_ ]rate|lr)([/_-].*)?$"


@dataclass(frozen=True)
class History(Job):
    """Scalars of every training step, and row hashes after each start and in later windows."""

    starts: tuple[int, ...]  # each attempt's first step
    on_disk = True
    kind = "steps"

    def map(self, frame: pl.DataFrame) -> Frames:
        frame = frame.filter(pl.col("split") == fmt.TRAIN)
        step, name, value = pl.col("step"), pl.col("name"), pl.col("value")
        age = step - min(self.starts)
        wanted = pl.any_horizontal(
            age - step_span(min(self.starts)) < _WINDOW_STEPS,
            *(step.is_between(start, start + _OPENING_STEPS) for start in self.starts),
        )
        hashes = frame.filter(
            wanted,
            pl.col("row_hashes").list.len() > 0,
            pl.max_horizontal("process", "micro_batch") < _WRITERS,
        ).select(
            *BATCH_COLUMNS[:4],
            pl.col("row_hashes").list.head(_HASHES),
            loss=pl.col("scalars")
            .list.eval(pl.element().filter(pl.element().struct["name"] == fmt.LOSS))
            .list.first()
            .struct["value"],
        )
        scalars = (
            frame.filter(pl.col("scalars").list.len() > 0)
            .select("step", "process", "scalars")
            .explode("scalars")
            .unnest("scalars")
            .drop_nulls()
            .with_columns(
                name=pl.when(name.str.contains(_RATE))
                .then(pl.lit(fmt.LEARNING_RATE))
                .when(name.str.starts_with(fmt.GRAD_NORM))
                .then(pl.lit(fmt.GRAD_NORM))
                .otherwise(name)
            )
        )
        kept = (fmt.LOSS, fmt.LEARNING_RATE, fmt.GRAD_NORM, fmt.LOSS_SCALE, fmt.SKIPPED)
        scalars = scalars.filter(name.is_in([*kept, fmt.WEIGHTS])).select(
            "name",
            bin=step_span(min(self.starts), _EXACT_BITS),
            # Shards have fingerprints of their own. Other scalars are pooled over processes.
            process=pl.when(name == fmt.WEIGHTS).then("process").otherwise(0),
            first=step,
            last=step,
            low=value.fill_nan(None),
            high=value.fill_nan(None),
            broken=~value.is_finite(),
        )
        return self.merge({"hashes": hashes, "scalars": scalars})

    def merge(self, parts: Frames) -> Frames:
        scalars = parts["scalars"].group_by("name", "bin", "process")
        return {
            "hashes": parts["hashes"],
            "scalars": scalars.agg(
                pl.col("first", "low").min(), pl.col("last", "high").max(), pl.col("broken").any()
            ),
        }


@dataclass(frozen=True)
class RowCounts(Job):
    """How often each row came, and when. Of a large split, the rows with the lowest hashes."""

    on_disk = True
    kind = "steps"

    def map(self, frame: pl.DataFrame) -> Frames:
        step = pl.col("step")
        rows = (
            frame.filter(
                ~pl.col("split").is_in([fmt.PROBE, fmt.PROBE_TRAIN_MODE]),
                pl.col("row_hashes").list.len() > 0,
            )
            .select("split", "step", hash="row_hashes")
            .explode("hash")
            .filter(pl.col("hash") != 0)  # a row of padding
            .select(
                "split",
                "hash",
                count=pl.lit(1, pl.Int64),
                first=step,
                second=pl.lit(None, pl.Int64),
                last=step,
            )
        )
        return {"rows": rows}

    def merge(self, parts: Frames) -> Frames:
        first, hashes = pl.col("first"), pl.col("hash")
        counted = [parts["rows"].clear()]
        for rows in parts["rows"].partition_by("split"):
            lowest = rows["hash"].unique().bottom_k(MAX_COUNTED_ROWS)
            repeated = hashes == hashes.shift()
            counted.append(
                rows.filter(hashes <= lowest.max())
                .sort("hash", "first")
                .with_columns(second=pl.when(repeated).then(first).otherwise("second"))
                .group_by("hash", maintain_order=True)
                .agg(
                    pl.col("split").first(),
                    pl.col("count").sum(),
                    pl.col("first", "second").min(),
                    pl.col("last").max(),
                )
                .select(rows.columns)
            )
        return {"rows": pl.concat(counted).sort("split", maintain_order=True)}


_BITS = 2  # two inspections are kept for each doubling of the run's length


def inspected_files(dump: Dump, kind: str) -> list[DumpFile]:
    """A table's files from processes 0, 1, 2, 4, 8 and so on, which reaches other machines too."""
    return [file for file in dump.files(kind) if file.writer.process.bit_count() <= 1]


@dataclass(frozen=True)
class Updates(Job):
    """The tensors table, thinned out as the run goes on."""

    first_step: int
    kind = "tensors"

    def files(self, dump: Dump) -> list[DumpFile]:
        return inspected_files(dump, self.kind)

    def map(self, frame: pl.DataFrame) -> Frames:
        return self.merge({"tensors": frame})

    def merge(self, parts: Frames) -> Frames:
        frame = parts["tensors"].with_columns(bin=step_span(self.first_step, _BITS))
        step, group = pl.col("step"), ("attempt", "moment", "bin")
        edges = (step == step.max().over(group)) | (step == step.min().over(group))
        return {"tensors": frame.filter(edges).drop("bin")}


@dataclass(frozen=True)
class Modes(Job):
    """How much of the dropout was on, at each recorded step of each split."""

    columns = ("step", "split", "dropouts", "dropouts_on")

    def map(self, frame: pl.DataFrame) -> Frames:
        probe = pl.col("split").is_in([fmt.PROBE, fmt.PROBE_TRAIN_MODE])
        return self.merge({"modes": frame.select(self.columns).filter(~probe).drop_nulls()})

    def merge(self, parts: Frames) -> Frames:
        return {"modes": parts["modes"].group_by("step", "split").max()}
