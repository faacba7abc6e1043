"""Whole words and a field's terms, followed through the run as tokens are."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from analyze.examples.alignment import RecordDecoder
from analyze.examples.word_ranks import COLUMNS, word_ranks
from analyze.scan import Frames, Job, sum_by
from analyze.stats.axis import finest_stage, restage, stage_widths
from analyze.stats.tokens import confusion_counts, token_table
from dumper.format import SCHEDULED

_STAGE = ("split", "stage", "width")


@dataclass(frozen=True)
class WordSums(Job):
    """Ranks by stage: of `terms` if there are any, else of the words of several tokens."""

    origin: int
    view: RecordDecoder
    terms: Sequence[str]

    columns = tuple(dict.fromkeys((*COLUMNS, "reason")))

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(pl.col("reason") == SCHEDULED, pl.col("position").list.len() > 0)
        found = word_ranks(self.view.align(records), self.terms, bool(self.terms))
        if not self.terms:
            found = found.filter(pl.col("tokens") > 1)
        found = found.with_columns(finest_stage(self.origin))
        rank = pl.col("rank").clip(1)
        return {
            "stages": records.with_columns(finest_stage(self.origin))
            .group_by(_STAGE)
            .agg(pl.col("step").max()),
            "words": found.group_by(*_STAGE, "word", "predicted_id").agg(
                count=pl.len().cast(pl.Int64),
                hit=(rank == 1).sum().cast(pl.Int64),
                # On a grid, so that the sum does not depend on its order.
                log_rank=((rank.log() * 2**20).round() / 2**20).sum(),
            ),
        }

    def merge(self, parts: Frames) -> Frames:
        widths = stage_widths(parts["stages"])
        stages, words = (restage(parts[name], widths).drop("late") for name in ("stages", "words"))
        return {
            "stages": stages.group_by(_STAGE).agg(pl.col("step").max()),
            "words": sum_by(words, *_STAGE, "word", "predicted_id"),
        }


def by_stage(sums: Frames, split: str) -> pl.DataFrame:
    """A split's merged sums, with each stage's last step and whether it is late."""
    stages = restage(sums["stages"], stage_widths(sums["stages"])).filter(split=split)
    return sums["words"].join(stages, on=_STAGE).rename({"word": "label_id"})


def word_table(staged: pl.DataFrame) -> pl.DataFrame:
    """The columns of `Statistics.tokens`, with a word where that has a `label_id`."""
    missed = staged.filter("late", pl.col("count") > pl.col("hit")).drop_nulls("predicted_id")
    keys = ("split", "label_id", "stage", "step", "late")
    words = sum_by(staged.select(*keys, "count", "hit", "log_rank"), *keys)
    return token_table(words.with_columns(nll=0.0), confusion_counts(missed))
