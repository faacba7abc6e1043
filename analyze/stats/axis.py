"""The two ways in which steps are pooled, so that aggregates stop growing with the run.

A point is a place on a curve: a single step for the first 1,024, then about 0.1% of the
steps so far. A stage is one of at most 20 stretches of a split, shorter at its start.
"""

import polars as pl

from analyze.scan.sampling import step_span
from dumper.format import CORPUS

_POINT_BITS = 10
_STAGES = 20


def point(origin: int) -> pl.Expr:
    return step_span(origin, _POINT_BITS).alias("point")


def finest_stage(origin: int) -> list[pl.Expr]:
    stage = ((pl.col("step") - origin).clip(0).sqrt() * 8).cast(pl.Int64)
    # A pass over a corpus scores one fixed model: its steps only count batches.
    stage = pl.when(pl.col("split") == CORPUS).then(0).otherwise(stage)
    return [stage.alias("stage"), pl.lit(1, pl.Int64).alias("width")]


def stage_widths(stages: pl.DataFrame) -> pl.DataFrame:
    """For each split, its stages' width and its first late stage.

    Widths are powers of two that only grow, so any two results can be brought to one scale.
    """
    ends = stages.group_by("split").agg(
        (pl.col("stage") * pl.col("width")).max(), pl.col("width").max()
    )
    rows = []
    for split, end, least in ends.iter_rows():
        width = max(least, 1 << (end // _STAGES).bit_length())
        # Stages go with the square root of the step: 0.7 of them is half of the steps.
        rows.append((split, width, end // width * 7 // 10))
    schema = {"split": pl.String, "new_width": pl.Int64, "first_late": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def restage(frame: pl.DataFrame, widths: pl.DataFrame) -> pl.DataFrame:
    """Bring `stage` to the widths of `stage_widths`, and mark the late ones."""
    stage = pl.col("stage") * pl.col("width") // pl.col("new_width")
    return (
        frame.join(widths, on="split", maintain_order="left")
        .with_columns(stage=stage, width="new_width", late=stage >= pl.col("first_late"))
        .drop("new_width", "first_late")
    )
