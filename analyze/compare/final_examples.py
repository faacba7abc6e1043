"""The examples at the end of a run, matched with another run's, and their sums."""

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
_FINAL_FRACTION = 0.25  # of the recorded steps
_OWN_COLUMNS = ("example_id", "reason", "label_logprob", "predicted_id")


@dataclass(frozen=True)
class _LastOccurrences(Job):
    """The last occurrence of each example.

    The shared sample draws whole batches, which differ between runs. Pairing needs the same
    examples in each run, so these are sampled by a hash of their id.
    """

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


def read(dump: Dump, split: str, steps: Sequence[int]) -> pl.DataFrame:
    """A record per example, with its decoded `source`, `text`, `labelled` and `predicted`.

    Args:
        dump: The run.
        split: The split to read.
        steps: The split's recorded steps. The last quarter of their range is read.
    """
    first, last = min(steps), max(steps)
    # A pass over a corpus scores one model: its steps only count batches.
    start = None if split == CORPUS else last - int(_FINAL_FRACTION * (last - first))
    records = scan(dump.select((start, None), split), _LastOccurrences())["records"]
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


def target_sums(selected: pl.Expr, suffix: str = "") -> list[pl.Expr]:
    """The numerators and denominators of accuracy and loss, over the `selected` targets."""
    nll = pl.col("nll").filter(selected)
    sums = {
        "targets": selected.sum(),
        "hits": (selected & pl.col("hit")).sum(),
        "scored": nll.count(),
        "nll": nll.sum(),
    }
    return [total.alias(name + suffix) for name, total in sums.items()]


def sums(records: pl.DataFrame, targets: pl.DataFrame, unit: Unit) -> pl.DataFrame:
    """A row per example, of numbers that add up to each metric's numerator and denominator."""
    by_example = targets.group_by("example", maintain_order=True)
    whole = pl.col("scored") == pl.col("targets")
    totals = by_example.agg(target_sums(pl.col("hit").is_not_null())).with_columns(
        bits=pl.col("nll") / math.log(2) * whole, bytes=records["labelled"].str.len_bytes() * whole
    )
    texts = records["labelled"].to_list(), records["predicted"].to_list()
    return totals.drop("example").hstack(bleu_counts(*texts, unit))


def match(first: pl.DataFrame, second: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The examples that both runs have, in the same order.

    Ids alone are not enough: row 5 of two files is two different examples, and hashes of tokens
    differ between vocabularies.
    """

    def normalized(column: str) -> pl.Expr:
        # Tokenizers differ in what they keep of case and spacing.
        return pl.col(column).str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s", "")

    def matches(name: pl.Expr) -> pl.DataFrame:
        left, right = (
            records.select(name=name, text=normalized("text"))
            .with_row_index()
            .unique(("name", "text"), keep="first", maintain_order=True)
            for records in (first, second)
        )
        return left.join(right, on=("name", "text"), maintain_order="left")

    pairs = max(matches(pl.col("example_id")), matches(normalized("source")), key=len)
    return first[pairs["index"]], second[pairs["index_right"]]
