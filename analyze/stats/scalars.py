"""The scalars of every step, and the events that they reveal."""

from dataclasses import dataclass

import polars as pl

from analyze.scan import Frames, Job
from analyze.stats.axis import point
from dumper import format as fmt

_MAX_SKIPPED = 1_000
_KEYS = ("split", "name", "point")


@dataclass(frozen=True)
class Events:
    restarts: tuple[int, ...]  # the first step of each attempt after the first
    skipped: int  # updates that the loss scaler skipped
    skipped_steps: tuple[int, ...]  # the first 1,000 of them
    dropped_batches: int  # that the recorder had to leave out
    warmup_end: int | None
    spikes: tuple[int, ...]  # steps saved because their loss jumped


@dataclass(frozen=True)
class ScalarSums(Job):
    origin: int

    on_disk = True
    kind = "steps"
    columns = ("step", "split", "process", "scalars")

    def map(self, frame: pl.DataFrame) -> Frames:
        values = frame.filter(pl.col("scalars").list.len() > 0).explode("scalars").unnest("scalars")
        values = values.drop_nulls(["name", "value"]).with_columns(point(self.origin))
        value = pl.col("value")
        finite = pl.when(value.is_finite()).then(value)
        skipped = values.filter(value > 0, name=fmt.SKIPPED).select("process", "step").unique()
        return {
            "values": values.group_by(_KEYS).agg(
                pl.col("step").max(),
                total=finite.sum(),
                count=finite.count().cast(pl.Int64),
                non_finite=(~value.is_finite()).sum().cast(pl.Int64),
                low=finite.min(),
                high=finite.max(),
            ),
            "skipped_steps": skipped.select("step"),
            "skipped": skipped.group_by("process").agg(count=pl.len().cast(pl.Int64)),
        }

    def merge(self, parts: Frames) -> Frames:
        return {
            "values": parts["values"]
            .group_by(_KEYS)
            .agg(
                pl.col("step").max(),
                pl.col("total", "count", "non_finite").sum(),
                pl.col("low").min(),
                pl.col("high").max(),
            ),
            "skipped_steps": parts["skipped_steps"].unique().sort("step").head(_MAX_SKIPPED),
            "skipped": parts["skipped"].group_by("process").sum(),
        }


def scalar_curves(sums: Frames) -> pl.DataFrame:
    # Rounding hides the last bits, which depend on the order of the sum.
    mean = (pl.col("total") / pl.col("count")).round_sig_figs(10)
    value = pl.when(pl.col("low") == pl.col("high")).then("low").otherwise(mean.fill_nan(None))
    frame = sums["values"].with_columns(value=value)
    return frame.select("split", "name", "step", "value", "low", "high", "non_finite").sort(
        "split", "name", "step"
    )


def events(sums: Frames, restarts: tuple[int, ...], spikes: tuple[int, ...]) -> Events:
    dropped = sums["values"].filter(name=fmt.DROPPED)["total"].sum()
    return Events(
        restarts=restarts,
        # Every process skips the same updates.
        skipped=max(sums["skipped"]["count"], default=0),
        skipped_steps=tuple(sums["skipped_steps"]["step"]),
        dropped_batches=int(min(max(float(dropped), 0.0), 1e18)),
        warmup_end=_warmup_end(sums["values"]),
        spikes=spikes,
    )


def _warmup_end(values: pl.DataFrame) -> int | None:
    """The step at which a learning rate that began by rising stopped doing so."""
    rates = values.filter(split=fmt.TRAIN, name=fmt.LEARNING_RATE).drop_nulls("high").sort("step")
    peak = rates["high"].arg_max()
    if not peak or peak == rates.height - 1:
        return None
    # A jump to a higher rate, as after a restart, is no warm-up.
    rise = rates["high"].head(peak + 1).diff().drop_nulls()
    return rates["step"][peak] if (rise > 0).sum() * 2 > len(rise) else None
