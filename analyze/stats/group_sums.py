"""The passes behind the figures by group: its scores, and its part in the mix."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.ragged import Ragged
from analyze.examples import ranks
from analyze.scan import Frames, Job
from analyze.scan.sampling import lottery, span
from analyze.stats.targets import exact
from dumper import format as fmt

# Examples are dealt into lots by their id. The lots' disagreement gives a standard error, which is
# paired wherever the same examples recur.
LOTS = 16
_SCORE_BITS, _MIX_BITS = 5, 7


def _pooled(frame: pl.DataFrame, *keys: str) -> pl.DataFrame:
    others = pl.exclude(*keys, "first_step", "step").sum()
    return frame.group_by(keys).agg(pl.col("first_step").min(), pl.col("step").max(), others)


@dataclass(frozen=True)
class GroupScores(Job):
    origin: int

    on_disk = True
    columns = tuple(
        dict.fromkeys(
            ("step", "split", "reason", "group", "example_id", "label_logprob", *ranks.COLUMNS)
        )
    )

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(
            pl.col("group").is_not_null(),
            pl.col("split") != fmt.PROBE_TRAIN_MODE,
            pl.col("label_rank").list.len() > 0,
            reason=fmt.SCHEDULED,
        )
        rank = Ragged.of(records["label_rank"]).holding(
            ranks.ranks_of(records).fill_null(0).to_numpy()
        )
        ranked = rank.values > 0
        sums = {
            "targets": ranked,
            "hit": rank.values == 1,
            "loss": exact(-Ragged.of(records["label_logprob"]).values) * ranked,
            "log_rank": exact(np.log(rank.values.clip(1))),
        }
        rows = records.select(
            "split",
            "group",
            "step",
            first_step="step",
            point=span(self.origin, _SCORE_BITS),
            lot=(lottery(records, ["example_id"]) % LOTS).cast(pl.Int8),
            examples=pl.repeat(1, pl.len(), dtype=pl.Int64),
            **{name: pl.Series(rank.sum(values)) for name, values in sums.items()},
        )
        return self.merge({"cells": rows.filter(pl.col("targets") > 0)})

    def merge(self, parts: Frames) -> Frames:
        return {"cells": _pooled(parts["cells"], "split", "group", "point", "lot")}


@dataclass(frozen=True)
class GroupMix(Job):
    """What was fed on every step, recorded or not."""

    origin: int

    on_disk = True
    kind = "steps"
    columns = ("step", "split", "groups")

    def map(self, frame: pl.DataFrame) -> Frames:
        calls = frame.filter(
            pl.col("groups").list.len() > 0, pl.col("split").is_in(fmt.MINED_SPLITS)
        )
        fed = calls.explode("groups").unnest("groups").rename({"name": "group"})
        fed = fed.with_columns(point=span(self.origin, _MIX_BITS))
        sums = (
            pl.col("step").min().alias("first_step"),
            pl.col("step").max(),
            pl.col("step").n_unique().cast(pl.Int64).alias("steps"),
            pl.col("examples", "targets").cast(pl.Int64).sum(),
        )
        return {
            "own": fed.drop_nulls("group").group_by("split", "group", "point").agg(sums),
            "all": fed.group_by("split", "point").agg(sums),
        }

    def merge(self, parts: Frames) -> Frames:
        return {
            "own": _pooled(parts["own"], "split", "group", "point"),
            "all": _pooled(parts["all"], "split", "point"),
        }
