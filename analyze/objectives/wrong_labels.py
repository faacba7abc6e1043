"""Class labels that the model keeps disagreeing with.

A model fits a wrong label late or never, because the other examples of the true class contradict
it. So the label's probability is compared with that of the best other class, at all recorded steps.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.dump.ragged import Ragged
from analyze.examples.decoded import fetch_keys, key_column
from analyze.objectives.classes import class_name
from analyze.scan import Frames, Job, scan
from dumper import format as fmt

_LISTS = ("position", "label_id", "label_logprob", "topk_ids", "topk_logprobs")
_TARGET = ("example_id", "position", "label")
# The other class must be ahead by this much probability, on average.
LEAD = 0.25
_FEW = 1_000  # for up to this many examples, only the files that hold them are read


@dataclass(frozen=True)
class Disagreements(Job):
    """For each target: the summed lead of the best other class, and where that was largest."""

    columns = (*KEY_COLUMNS, "example_id", "group", *_LISTS)

    def map(self, frame: pl.DataFrame) -> Frames:
        mined = frame.filter(
            pl.col("split").is_in(fmt.TRAINING_SPLITS), pl.col("position").list.len() > 0
        )
        targets = mined.with_columns(key_column()).explode(_LISTS)
        rival = (pl.col("topk_ids").list.first() == pl.col("label_id")).cast(int)

        def of_rival(name: str) -> pl.Expr:
            return pl.col(name).list.get(rival, null_on_oob=True)

        lead = of_rival("topk_logprobs").exp().fill_null(0) - pl.col("label_logprob").exp()
        seen = targets.select(
            *("example_id", "position", "group", "key", "step"),
            label="label_id",
            suggested=of_rival("topk_ids"),
            largest=lead.cast(pl.Float64),
            lead=lead.cast(pl.Float64),
            sightings=pl.lit(1, pl.Int64),
        )
        return self.merge({"targets": seen.filter(pl.col("lead").is_finite())})

    def merge(self, parts: Frames) -> Frames:
        rows = parts["targets"].sort("largest", "key")
        targets = rows.group_by(_TARGET).agg(
            pl.col("group", "key", "step", "suggested", "largest").last(),
            pl.col("lead", "sightings").sum(),
        )
        return {"targets": targets.select(rows.columns)}


def rank_labels(dump: Dump) -> pl.DataFrame:
    """Rank examples by their most doubtful label. With a score above 0, the label looks wrong."""
    targets = scan(dump, Disagreements())["targets"]
    score = pl.col("score")
    worst = (
        targets.with_columns(score=pl.col("lead") / pl.col("sightings") - LEAD)
        .sort("score", *_TARGET, descending=[True, False, False, False])
        .unique("example_id", keep="first", maintain_order=True)
    )
    numbers = {*worst["label"], *worst["suggested"].drop_nulls()}
    names = {number: class_name(dump, number) for number in numbers}
    return worst.select(
        "example_id",
        score,
        (score > 0).alias("suspect"),
        pl.when(score > 0).then(pl.lit("wrong-label")).alias("reason"),
        pl.col("label", "suggested").replace_strict(names, default=None, return_dtype=pl.String),
        *("position", "step", "sightings", "group", "key"),
    )


def with_texts(dump: Dump, ranked: pl.DataFrame) -> pl.DataFrame:
    """Adds `text` and, for tags, `word`: the label's, which begins at `word_start` in the text."""
    wanted = ranked.select("key", "position")
    frames: Iterable[pl.DataFrame] = dump.read(columns=(*KEY_COLUMNS, "input_ids"))
    if ranked.height <= _FEW:
        frames = [fetch_keys(dump, wanted["key"])]
    parts = [
        _decoded(dump, frame.select(key_column(), "input_ids").join(wanted, on="key"))
        for frame in frames
    ]
    texts = ranked.join(pl.concat(parts), on=["key", "position"], how="left", maintain_order="left")
    return texts if dump.task == fmt.TAGGING else texts.drop("position", "word", "word_start")


def _decoded(dump: Dump, rows: pl.DataFrame) -> pl.DataFrame:
    def decoded(name: str, ids: pl.Expr) -> pl.Expr:
        texts = dump.source_vocabulary.decode_rows(Ragged.of(rows.select(ids).to_series()))
        return pl.lit(pl.Series(texts, dtype=pl.String)).str.strip_chars().alias(name)

    ids, position, text = pl.col("input_ids"), pl.col("position"), pl.col("text")
    before = decoded("before", ids.list.head(position)).str.len_chars()
    through = decoded("through", ids.list.head(position + 1)).str.len_chars()
    piece = text.str.slice(before, (through.cast(int) - before).clip(0)).str.strip_chars()
    # Only a word's first piece has a label. Chinese has one for each character.
    rest = text.str.slice(through).str.extract(r"^([\p{L}\p{N}&&\P{Han}]*)")
    return rows.with_columns(decoded("text", ids)).select(
        *("key", "position", "text"),
        word=pl.when(piece.str.contains(r"[\p{L}\p{N}&&\P{Han}]$"))
        .then(piece + rest)
        .otherwise(piece),
        word_start=through.cast(int) - piece.str.len_chars(),
    )
