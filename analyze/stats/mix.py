"""Each group's fraction of the training data over steps, and when it joined or left."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.scan import Frames, Job
from analyze.scan.sampling import step_span
from analyze.stats.trend import sum_steps
from dumper import format as fmt

_MIX_BITS = 7
_FALSE_ALARM_RATE = 0.001  # that any group of a steady mix is said to join or leave
_MIN_ABSENCE = 0.03  # of the run: a gap inside one point is not seen
_ENOUGH_STEPS = 10_000
_STRETCHES, _STRETCH_EXAMPLES = 60, 400


@dataclass(frozen=True)
class Presence:
    """A group in the training mix. `share` and `share_while_in` are fractions of the examples."""

    examples: int
    share: float
    share_while_in: float
    first_step: int
    last_step: int
    joined: bool  # it was absent before `first_step`, and not by chance
    left: bool


def read_mix(
    sums: Frames, split: str, names: list[str]
) -> tuple[dict[str, Presence], pl.DataFrame]:
    """The mix of the groups `names` in one split, from the result of `GroupMix`.

    Returns:
        Each group's presence, and its `share` at the last `step` of each stretch of steps.
    """
    # Each process counts a step once.
    steps = pl.min_horizontal("steps", pl.col("step") - pl.col("first_step") + 1)
    own, whole = (
        sums[name].filter(split=split).with_columns(steps=steps).sort("point")
        for name in ("own", "all")
    )
    own = own.filter(pl.col("group").is_in(names))
    parts = own.partition_by("group", as_dict=True)
    presences = {str(name): _presence(part, whole, len(parts)) for (name,), part in parts.items()}
    return presences, _shares(own, whole, presences)


def _presence(own: pl.DataFrame, whole: pl.DataFrame, groups: int) -> Presence:
    firsts, lasts = own["first_step"].to_numpy(), own["step"].to_numpy()
    starts, ends, steps, fed = (
        whole[n].to_numpy() for n in ("first_step", "step", "steps", "examples")
    )
    before, after = ends < firsts[0], starts > lasts[-1]
    during = ~before & ~after
    # Sources may take turns, so an absence must also be far longer than any that it came back from.
    pause = max(
        2 * np.max(firsts[1:] - lasts[:-1], initial=1), _MIN_ABSENCE * (ends[-1] - starts[0])
    )

    def absent(away: np.ndarray, length: int) -> bool:
        # The log chance that its steps, were they scattered at random, would all miss `away`.
        inside, drawn = steps[during].sum(), np.arange(min(int(own["steps"].sum()), _ENOUGH_STEPS))
        luck = np.log((inside - drawn).clip(1) / (inside + steps[away].sum() - drawn).clip(1)).sum()
        return bool(length > pause and luck < math.log(_FALSE_ALARM_RATE / groups))

    examples = int(own["examples"].sum())
    return Presence(
        examples,
        examples / max(int(fed.sum()), 1),
        examples / max(int(fed[during].sum()), 1),
        int(firsts[0]),
        int(lasts[-1]),
        absent(before, firsts[0] - starts[0]),
        absent(after, ends[-1] - lasts[-1]),
    )


def _shares(own: pl.DataFrame, whole: pl.DataFrame, presences: dict[str, Presence]) -> pl.DataFrame:
    """Stretches are large enough to have little noise, and end where a group joins or leaves."""
    fed, ends = whole["examples"].to_numpy(), whole["step"].to_numpy()
    size = max(fed.sum() / _STRETCHES, min(_STRETCH_EXAMPLES, fed.sum() / 10), 1)
    edges = [p.last_step for p in presences.values() if p.left]
    edges += [p.first_step - 1 for p in presences.values() if p.joined]
    cuts = np.unique(np.searchsorted(ends, edges[:_STRETCHES]))
    stretch = (np.cumsum(fed) - fed) // size + np.searchsorted(cuts, np.arange(len(fed)))
    whole = whole.with_columns(stretch=pl.Series(stretch, dtype=pl.Int64))
    totals = whole.group_by("stretch").agg(pl.col("step").max(), total=pl.col("examples").sum())
    counts = (
        own.join(whole.select("point", "stretch"), on="point")
        .group_by("group", "stretch")
        .agg(pl.col("examples").sum())
    )
    grid = own.select("group").unique().join(totals, how="cross")
    return (
        grid.join(counts, on=["group", "stretch"], how="left")
        .select("group", "step", share=pl.col("examples").fill_null(0) / pl.col("total").clip(1))
        .sort("group", "step")
    )


@dataclass(frozen=True)
class GroupMix(Job):
    """How many examples of each group every step had, whether its ranks were recorded or not."""

    origin: int

    on_disk = True
    kind = "steps"
    columns = ("step", "split", "groups")

    def map(self, frame: pl.DataFrame) -> Frames:
        calls = frame.filter(
            pl.col("groups").list.len() > 0, pl.col("split").is_in(fmt.TRAINING_SPLITS)
        )
        fed = calls.explode("groups").unnest("groups").rename({"name": "group"})
        fed = fed.with_columns(point=step_span(self.origin, _MIX_BITS))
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
            "own": sum_steps(parts["own"], "split", "group", "point"),
            "all": sum_steps(parts["all"], "split", "point"),
        }
