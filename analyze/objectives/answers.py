"""The answers of preference and reward runs: a few to read, and a ranking of suspect ones."""

from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import Ragged
from analyze.examples.decoded import key_column
from analyze.examples.rows import preview_rows
from analyze.objectives.curves import IS_FLAT, SIGNED, OutcomeCurves
from analyze.scan import Frames, Job, scan
from dumper.format import TRAIN

_CALL = ("attempt", "process", "step", "split", "micro_batch")
_SHOWN_ROWS = 64
_SKIPPED_PART = 8  # margins mean little in about the first eighth of a run
_STAGES = 10
_TRAINED = pl.col("split") == TRAIN


def _keyed(frame: pl.DataFrame) -> pl.DataFrame:
    """Add the `key` of each row's record, or null if its tokens were not recorded."""
    keyed = frame.with_columns(offset=0).with_columns(key_column())
    return keyed.with_columns(key=pl.when("recorded").then("key"))


def _paired(frame: pl.DataFrame) -> pl.DataFrame:
    """Join each pair into its chosen answer's row. Unpaired answers keep their own rows."""
    frame = frame.with_columns(paired=pl.col("pair").is_not_null())
    is_rejected = pl.col("paired") & ~pl.col("chosen")
    rejected = frame.filter(is_rejected).select(
        *_CALL,
        "pair",
        rejected_ids="answer_ids",
        rejected_targets="targets",
        rejected_key="key",
    )
    rejected = rejected.unique([*_CALL, "pair"], keep="first", maintain_order=True)
    rest = frame.filter(~is_rejected.fill_null(False))
    return rest.join(rejected, on=[*_CALL, "pair"], how="left", maintain_order="left")


@dataclass(frozen=True)
class LastAnswers(Job):
    """Collects the answers of the last recorded training step."""

    kind = "outcomes"

    def map(self, frame: pl.DataFrame) -> Frames:
        return self.merge({"answers": _paired(_keyed(frame.filter("recorded", _TRAINED)))})

    def merge(self, parts: Frames) -> Frames:
        last = parts["answers"].filter(pl.col("step") == pl.max("step"))
        return {"answers": last.sort("example_id", *_CALL, "row").head(_SHOWN_ROWS)}


def last_answers(dump: Dump) -> pl.DataFrame:
    """Return some answers of the last recorded training step, with their texts."""
    return with_texts(dump, scan(dump, LastAnswers())["answers"])


_TEXTS = ("prompt_ids", "answer_ids", "targets", "rejected_ids", "rejected_targets")


@dataclass(frozen=True)
class BestOutcomes(Job):
    """Finds each example's best margin or reward from step `since` on, with its step and text."""

    since: int
    kind = "outcomes"

    @classmethod
    def of(cls, dump: Dump) -> "BestOutcomes":
        # A power of two, so that a growing run seldom has to be read again.
        skipped = (dump.last_step - dump.first_step) // _SKIPPED_PART
        return cls(dump.first_step + (1 << skipped.bit_length()) // 2 + 1)

    def map(self, frame: pl.DataFrame) -> Frames:
        sampled = pl.col("chosen").is_null()
        rows = _paired(_keyed(frame.filter(_TRAINED, sampled | (pl.col("step") >= self.since))))
        seen = rows.select(
            *("example_id", "chosen", "paired", "group", "step", "key", "rejected_key", *_TEXTS),
            best=pl.when(sampled).then("reward").otherwise(pl.coalesce("margin", SIGNED)),
            flat=IS_FLAT.fill_null(False),
            sightings=pl.lit(1, pl.Int64),
        )
        return self.merge({"examples": seen.filter(pl.col("best").is_finite())})

    def merge(self, parts: Frames) -> Frames:
        kept = (pl.col(name).is_not_null() for name in ("prompt_ids", "answer_ids"))
        rows = parts["examples"].sort(*kept, "step", "key")
        examples = rows.group_by("example_id", "chosen").agg(
            pl.col("group", "paired", *_TEXTS).last(),
            pl.col("key", "rejected_key").drop_nulls().last(),
            pl.col("step").sort_by("best", "step").last(),
            pl.col("best").max(),
            pl.col("flat").all(),
            pl.col("sightings").sum(),
        )
        return {"examples": examples.select(rows.columns)}


def rank_reversed(dump: Dump) -> pl.DataFrame:
    """Rank pairs, the most reversed first. Scores are relative to a typical margin at that step.

    A pair scores above 0 if it was reversed every time. If it occurred only once, it must be
    reversed by more than a typical margin.
    """
    curves, seen = OutcomeCurves.of(dump), scan(dump, BestOutcomes.of(dump))["examples"]
    seen = seen.sort("step").join_asof(_stages(curves), on="step", strategy="forward")
    # If all rewards fall, an unpaired answer must also be on the wrong side of their mean.
    side = pl.when("chosen").then(1).otherwise(-1)
    shift = pl.when("paired").then(0).otherwise((-side * pl.col("middle")).clip(0))
    score = -(pl.col("best") + shift) / pl.col("usual") - (pl.col("sightings") == 1).cast(int)
    ranked = _ranked(dump, seen.with_columns(score=score), "reversed")
    return ranked.rename({"best": "margin"})


def _stages(curves: OutcomeCurves) -> pl.DataFrame:
    """For each window of steps, return the margins' root mean square and the rewards' midpoint."""
    rows = []
    for window in curves.windows(parts=_STAGES):
        names = ["margin"] if len(curves.points("margin")) else ["chosen", "rejected"]
        points = pl.concat(map(curves.points, names)).filter(pl.col("step").is_between(*window))
        usual = points.select((pl.sum("squares") / pl.sum("count")).sqrt()).item()
        sides = [m.value for name in ("chosen", "rejected") if (m := curves.mean(name, window))]
        rows.append((window[1], usual, sum(sides) / 2))
    schema = {"step": pl.Int64, "usual": pl.Float64, "middle": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def rank_unrewarded(dump: Dump) -> pl.DataFrame:
    """Rank prompts by how far their best reward is below the mean, in standard deviations.

    A prompt scores above 0 only if its completions always got equal rewards.
    """
    seen = scan(dump, BestOutcomes.of(dump))["examples"]
    count, total, squares = (
        OutcomeCurves.of(dump).points("reward").select("count", "sum", "squares").sum().row(0)
    )
    mean, square = total / max(count, 1), squares / max(count, 1)
    below = (mean - pl.col("best")) / max(square - mean**2, 1e-12) ** 0.5
    score = pl.when("flat").then(below).otherwise(-below.abs())
    ranked = _ranked(dump, seen.with_columns(score=score.round(6)), "never-rewarded")
    return ranked.rename({"best": "best_reward"}).drop(
        "chosen", "rejected", "rejected_key", "paired"
    )


def _ranked(dump: Dump, seen: pl.DataFrame, reason: str) -> pl.DataFrame:
    score = pl.col("score").fill_nan(0)
    ranked = with_texts(dump, seen).select(
        "example_id",
        score,
        (score > 0).alias("suspect"),
        pl.when(score > 0).then(pl.lit(reason)).alias("reason"),
        *("source", "text", "rejected", "chosen", "best", "step", "sightings", "group"),
        *("key", "rejected_key", "paired"),
    )
    return ranked.sort("score", "example_id", "chosen", descending=[True, False, False])


def with_texts(dump: Dump, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `source`, `text` and `rejected`: null if not recorded, and ending in … if truncated."""

    def decoded(ids: str, name: str, length: str | None = None) -> pl.Expr:
        vocabulary = dump.vocabulary if length else dump.source_vocabulary
        texts = pl.Series(vocabulary.decode_rows(Ragged.of(rows[ids])), dtype=pl.String)
        text = pl.lit(texts).str.strip_chars()
        if length:
            text = pl.when(pl.col(length) > pl.col(ids).list.len()).then(text + "…").otherwise(text)
        return pl.when(pl.col(ids).is_not_null()).then(text).alias(name)

    requests = _requests(dump, rows["prompt_ids"])
    return rows.with_columns(
        pl.coalesce(requests, decoded("prompt_ids", "source")).alias("source"),
        decoded("answer_ids", "text", "targets"),
        decoded("rejected_ids", "rejected", "rejected_targets"),
    )


def _requests(dump: Dump, prompts: pl.Series) -> pl.Series:
    """The user's last message in each prompt, without the chat template. Null if it is no chat."""
    requests: list[str | None] = [None] * len(prompts)
    if (rows := preview_rows(dump)) and (template := rows.template) and template.own:
        texts = dump.vocabulary.decode_rows(Ragged.of(prompts), special=True)
        requests = [template.last_request(text) for text in texts]
    return pl.Series(requests, dtype=pl.String).str.strip_chars()
