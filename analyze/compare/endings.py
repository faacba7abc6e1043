"""Where each run ended up: its last sighting of each example, with sums to resample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.dump.ragged import Ragged
from analyze.dump.vocabulary import Vocabulary
from analyze.examples import alignment, ranks
from analyze.scan import Frames, Job, scan
from analyze.scan.sampling import lowest_keys, sampling_key
from analyze.text.bleu import Unit, bleu_counts
from dumper.format import CORPUS, SCHEDULED

MAX_EXAMPLES, MAX_TARGETS = 20_000, 500_000
# The end of a run is this share of its steps.
ENDING = 0.25
_OWN_COLUMNS = ("example_id", "reason", "label_logprob", "predicted_id")


@dataclass(frozen=True)
class LastSightings(Job):
    """Examples are drawn by their ids, so that two runs draw the same ones."""

    columns = tuple(
        dict.fromkeys((*KEY_COLUMNS, *alignment.COLUMNS, *ranks.COLUMNS, *_OWN_COLUMNS))
    )

    def map(self, frame: pl.DataFrame) -> Frames:
        scored = frame.filter(pl.col("reason") == SCHEDULED, pl.col("position").list.len() > 0)
        return self.merge({"records": scored.with_columns(sampling_key(scored, ["example_id"]))})

    def merge(self, parts: Frames) -> Frames:
        size = pl.col("position").list.len().cast(pl.Int64)
        kept = (
            parts["records"]
            .select("sampling_key", "example_id", *KEY_COLUMNS, size=size)
            .with_row_index()
            .sort("sampling_key", "step", *KEY_COLUMNS[:2], *KEY_COLUMNS[3:])
            .filter(pl.col("example_id").is_last_distinct())
            .head(MAX_EXAMPLES)
        )
        kept = kept.filter(lowest_keys(kept, MAX_TARGETS, pl.col("size")))
        return {"records": parts["records"][kept["index"]]}


def last_sightings(dump: Dump, split: str, steps: Sequence[int]) -> pl.DataFrame:
    """`steps` are the split's recorded ones. Adds `source`, `text`, `labelled` and `predicted`."""
    first, last = min(steps), max(steps)
    # A pass over a corpus scores one model: its steps only count batches.
    start = None if split == CORPUS else last - int(ENDING * (last - first))
    records = scan(dump.select((start, None), split), LastSightings())["records"]
    aligned = alignment.RecordDecoder.of(dump).align(records)
    source, text, _ = aligned.sides(aligned.answer)

    def decoded(ids: Ragged, vocabulary: Vocabulary = dump.vocabulary) -> pl.Series:
        return pl.Series([text.strip() for text in vocabulary.decode_rows(ids)], dtype=pl.String)

    return records.with_columns(
        source=decoded(source, dump.source_vocabulary),
        text=decoded(text),
        labelled=decoded(Ragged.of(records["label_id"])),
        predicted=decoded(Ragged.of(records["predicted_id"].list.drop_nulls())),
    )


def targets(records: pl.DataFrame) -> pl.DataFrame:
    """A row per target: `example`, `label_id`, `hit`, and `nll` unless it is not finite."""
    lists = ("label_id", *ranks.COLUMNS, "label_logprob")
    logprob = pl.col("label_logprob").cast(pl.Float64)
    return (
        records.select(lists)
        .with_row_index("example")
        .explode(lists)
        .select(
            "example",
            "label_id",
            hit=(ranks.RANK == 1).fill_null(False),
            nll=pl.when(logprob.is_finite() & pl.col("label_rank").is_not_null()).then(-logprob),
        )
    )


def sums(records: pl.DataFrame, unit: Unit) -> pl.DataFrame:
    """A row per example, of numbers that add up to each figure's numerator and denominator."""
    nll = pl.col("nll")
    own = targets(records).group_by("example", maintain_order=True)
    totals = own.agg(targets=pl.len(), hits=pl.col("hit").sum(), scored=nll.count(), nll=nll.sum())
    whole = pl.col("scored") == pl.col("targets")
    totals = totals.drop("example").with_columns(
        bits=nll / math.log(2) * whole, bytes=records["labelled"].str.len_bytes() * whole
    )
    texts = records["labelled"].to_list(), records["predicted"].to_list()
    return totals.hstack(bleu_counts(*texts, unit))


def shared(first: pl.DataFrame, second: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The examples that both have, row by row.

    Ids alone will not do: row 5 of two files is two examples, and hashes of tokens differ
    between vocabularies.
    """

    def bare(column: str) -> pl.Expr:
        # Tokenizers differ in what they keep of case and spacing.
        return pl.col(column).str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s", "")

    def matches(name: pl.Expr) -> pl.DataFrame:
        left, right = (
            records.select(name=name, text=bare("text"))
            .with_row_index()
            .unique(("name", "text"), keep="first", maintain_order=True)
            for records in (first, second)
        )
        return left.join(right, on=("name", "text"), maintain_order="left")

    pairs = max(matches(pl.col("example_id")), matches(bare("source")), key=len)
    return first[pairs["index"]], second[pairs["index_right"]]
