"""The bounded passes over a dump that suspects are judged from."""

from dataclasses import dataclass

import polars as pl

from analyze.frames import KEY_COLUMNS
from analyze.sampling import SampleJob, lottery, significant
from analyze.scan import Frames, Job
from analyze.suspects.sightings import COLUMNS
from dumper import format as fmt

IS_MINED = pl.col("split").is_in(fmt.MINED_SPLITS)
# Distinct values are counted exactly up to here, and to within about 1% beyond.
SKETCH = 1 << 16
_MAX_SPIKES = 200
_LOSS_BITS = 9  # every step up to 512, then 256 bins each time the step doubles


@dataclass(frozen=True)
class UniformSample(SampleJob):
    """Records to learn what is usual from."""

    columns = COLUMNS
    origin: int = 0
    targets: int = 1_000_000
    spread: str = "uniform"

    def map(self, frame: pl.DataFrame) -> Frames:
        return super().map(frame.filter(IS_MINED))


@dataclass(frozen=True)
class ExampleSample(Job):
    """Whole examples with their recurrences, which a sample of single records would miss."""

    columns = COLUMNS
    tokens: int = 250_000
    sightings: int = 12

    def map(self, frame: pl.DataFrame) -> Frames:
        frame = frame.filter(IS_MINED)
        size = pl.sum_horizontal(pl.col("input_ids", "labels").list.len().cast(pl.Int64), 1)
        records = frame.with_columns(
            lottery(frame, KEY_COLUMNS), lot=pl.col("example_id").hash(), size=size
        )
        spikes = frame.filter(reason=fmt.SPIKE).select("step").unique()
        seen = records.select(
            examples=pl.len().cast(pl.Int64), rows=(pl.col("offset") == 0).sum().cast(pl.Int64)
        )
        parts = {"records": records, "spikes": spikes, "seen": seen}
        return self.merge(parts | {"sketch": records.select(hash="lot")})

    def merge(self, parts: Frames) -> Frames:
        kept = (
            parts["records"]
            .select("lot", "ticket", "size")
            .with_row_index()
            .sort("lot", "ticket")
            .filter(pl.int_range(pl.len()).over("lot") < self.sightings)
            .filter((pl.col("size").cum_sum() - pl.col("size")).first().over("lot") < self.tokens)
        )
        return {
            "records": parts["records"][kept["index"]],
            "spikes": parts["spikes"].unique().top_k(_MAX_SPIKES, by="step"),
            "seen": parts["seen"].sum(),
            "sketch": _lowest(parts["sketch"]),
        }


@dataclass(frozen=True)
class FedSteps(Job):
    """What the run fed the model on all steps, recorded or not, and its loss."""

    kind = "steps"
    columns = ("step", "split", "row_hashes", "scalars")
    origin: int

    def map(self, frame: pl.DataFrame) -> Frames:
        hashes = frame.filter(IS_MINED, pl.col("row_hashes").list.len() > 0)["row_hashes"].explode()
        losses = (
            frame.filter(pl.col("split") == fmt.TRAIN, pl.col("scalars").list.len() > 0)
            .select("step", "scalars")
            .explode("scalars")
            .unnest("scalars")
            .filter(pl.col("name") == fmt.LOSS)
            .select(
                "step",
                bin=significant(pl.col("step") - self.origin, _LOSS_BITS),
                loss=pl.col("value").fill_nan(float("inf")),
            )
            .drop_nulls()
        )
        return self.merge({"sketch": hashes.hash().to_frame("hash"), "losses": losses})

    def merge(self, parts: Frames) -> Frames:
        worst_first = parts["losses"].sort("bin", "loss", "step", descending=[False, True, False])
        return {
            "sketch": _lowest(parts["sketch"]),
            "losses": worst_first.filter(pl.col("bin").is_first_distinct()),
        }


def _lowest(hashes: pl.DataFrame) -> pl.DataFrame:
    return hashes.unique().bottom_k(SKETCH, by="hash")


def count_distinct(sketch: pl.DataFrame) -> int:
    """The lowest hashes lie closer together the more there were."""
    if sketch.height < SKETCH:
        return sketch.height
    return round((SKETCH - 1) * 2.0**64 / sketch.select(pl.col("hash").max()).item())
