"""Read the default probes and the saved checkpoints of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from analyze.dump.frames import KEY_COLUMNS, empty_frame
from analyze.dump.loading import Dump
from dumper import format as fmt


@dataclass(frozen=True)
class ProbeScores:
    """The default probes, as one state of the weights scored them.

    Attributes:
        step: The last update that the weights had.
        is_base: Whether these are the weights before the run's first update.
        path: Where these weights were saved, if they were and no later save replaced them.
        records: A row for each probe, with the columns of `Dump.records` and of the probes table.
            `split` is "train", "eval" or "general". `example_id` is the same at every step.
    """

    step: int
    is_base: bool
    path: str | None
    records: pl.DataFrame


def read_checkpoints(dump: Dump) -> dict[int, str]:
    """Return the path of each saved checkpoint by its step, in order of step."""
    rows = pl.concat([empty_frame("checkpoints"), *dump.read("checkpoints")])
    return dict(rows.drop_nulls("path").sort("step", "attempt").select("step", "path").rows())


def read_probes(dump: Dump, columns: Sequence[str] | None = None) -> tuple[ProbeScores, ...]:
    """Return the scores of the default probes, earliest weights first. Older dumps have none.

    Args:
        dump: The run.
        columns: The columns to read beside those that identify a probe. By default, all.
    """
    names = None if columns is None else [*KEY_COLUMNS, "example_id", "moment", *columns]
    rows = pl.concat([empty_frame("probes", names), *dump.read("probes", names)])
    is_first = pl.col("attempt") == dump.attempts[0].number
    rows = rows.with_columns(is_base=is_first & (pl.col("moment") == fmt.START))
    # A restart begins with the weights of a checkpoint, which may have been scored already.
    rows = rows.sort("step", ~pl.col("is_base"), "attempt", "process", "micro_batch", "row")
    rows = rows.unique(
        ("step", "is_base", "split", "example_id"), keep="first", maintain_order=True
    )
    # A path that was saved several times holds only its latest weights.
    latest = {path: step for step, path in read_checkpoints(dump).items()}
    paths = {step: path for path, step in latest.items()}
    return tuple(
        ProbeScores(step, is_base, None if is_base else paths.get(step), records.drop("is_base"))
        for (step, is_base), records in rows.group_by("step", "is_base", maintain_order=True)
    )
