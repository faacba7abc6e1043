"""The bounded passes over a dump that suspects are judged from."""

from dataclasses import dataclass

import polars as pl

from analyze.dump.frames import KEY_COLUMNS
from analyze.scan import Frames, Job
from analyze.scan.sampling import (
    lowest_keys,
    record_size,
    sampling_key,
    step_span,
    thin,
    with_sampling_keys,
)
from analyze.suspects.occurrences import COLUMNS
from dumper import format as fmt

IS_MINED = pl.col("split").is_in(fmt.TRAINING_SPLITS)
# Distinct values are counted exactly up to here, and to within about 1% beyond.
SKETCH = 1 << 16
_MAX_SPIKES = 200
_LOSS_BITS = 9  # every step up to 512, then 256 bins each time the step doubles


@dataclass(frozen=True)
class UniformSample(Job):
    """Records to learn what is usual from."""

    columns = COLUMNS
    targets: int = 200_000

    def map(self, frame: pl.DataFrame) -> Frames:
        return {"records": with_sampling_keys(frame.filter(IS_MINED), record_size(), self.targets)}

    def merge(self, parts: Frames) -> Frames:
        return {"records": thin(parts["records"], ("split", "reason"), self.targets)}


@dataclass(frozen=True)
class ExampleSample(Job):
    """Whole examples with their recurrences, which a sample of single records would miss."""

    columns = COLUMNS
    tokens: int = 80_000
    sightings: int = 6

    def map(self, frame: pl.DataFrame) -> Frames:
        size = pl.sum_horizontal(pl.col("input_ids", "labels").list.len().cast(pl.Int64), 1)
        mined = frame.filter(IS_MINED)
        drawn = mined.with_columns(
            sampling_key(mined, KEY_COLUMNS), lot=sampling_key(mined, ["example_id"]), size=size
        )
        return {
            "records": self._choose(drawn),
            "spikes": mined.filter(reason=fmt.SPIKE).select("step").unique(),
            "seen": mined.select(
                examples=pl.len().cast(pl.Int64), rows=(pl.col("offset") == 0).sum().cast(pl.Int64)
            ),
            "sketch": _sketch(mined.select(hash=pl.col("example_id").hash())),
        }

    def merge(self, parts: Frames) -> Frames:
        return {
            "records": self._choose(parts["records"]),
            "spikes": parts["spikes"].unique().top_k(_MAX_SPIKES, by="step"),
            "seen": parts["seen"].sum(),
            "sketch": _sketch(parts["sketch"]),
        }

    def _choose(self, records: pl.DataFrame) -> pl.DataFrame:
        """The lowest lots that fill the budget, and the lowest tickets of each."""
        few = lowest_keys(records, self.sightings, pl.lit(1), within=["lot"])
        return records.filter(few & lowest_keys(records, self.tokens, pl.col("size") * few, "lot"))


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
                bin=step_span(self.origin, _LOSS_BITS),
                loss=pl.col("value").fill_nan(float("inf")),
            )
            .drop_nulls()
        )
        return self.merge({"sketch": hashes.hash().to_frame("hash"), "losses": losses})

    def merge(self, parts: Frames) -> Frames:
        worst_first = parts["losses"].sort("bin", "loss", "step", descending=[False, True, False])
        return {
            "sketch": _sketch(parts["sketch"]),
            "losses": worst_first.filter(pl.col("bin").is_first_distinct()),
        }


def _sketch(hashes: pl.DataFrame) -> pl.DataFrame:
    return hashes.unique().bottom_k(SKETCH, by="hash")


def count_distinct(sketch: pl.DataFrame) -> int:
    """The lowest hashes lie closer together the more there were."""
    if sketch.height < SKETCH:
        return sketch.height
    return round((SKETCH - 1) * 2.0**64 / sketch.select(pl.col("hash").max()).item())
