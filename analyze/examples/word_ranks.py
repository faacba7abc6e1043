"""How the model ranked whole words."""

from collections.abc import Sequence

import polars as pl

from analyze.dump.ragged import flat
from analyze.examples import alignment, ranks
from analyze.examples.alignment import text_offsets
from analyze.text.words import find_terms, split_words

# What `word_ranks` reads.
COLUMNS = (*alignment.COLUMNS, *ranks.COLUMNS, "step", "split", "predicted_id")


def word_ranks(
    aligned: alignment.AlignedRecords, terms: Sequence[str] = (), terms_only: bool = False
) -> pl.DataFrame:
    """A row per word whose tokens are all targets: record, step, split, word, rank, term,
    tokens (how many) and predicted_id (the model's first choice at its worst token).

    A word's rank is that of its worst token, ties included. A masked model seldom has all the
    tokens of a term hidden at once, so there a term counts if any of them is.
    """
    records, task, text = aligned.records, aligned.view.task, text_offsets(aligned)
    if terms_only:
        words = find_terms(text.texts, terms).with_columns(term=True)
    else:
        words = split_words(text.texts, terms)
    parts = text.word_parts(words)
    worst = (
        parts.select("word", "target", rank=ranks.ranks_of(records).gather(parts["target"]))
        .group_by("word", maintain_order=True)
        .agg(
            pl.col("rank").max(),
            target=pl.col("target").get(pl.col("rank").fill_null(0).arg_max()),
            tokens=pl.len(),
            whole=pl.col("rank").null_count() == 0,
        )
    )
    found = words.with_columns(*worst.drop("word")).filter(
        pl.col("rank").is_not_null(), pl.col("whole") | (pl.col("term") & (task == "masked"))
    )
    return found.select(
        record="line",
        step=records["step"].gather(found["line"]),
        split=records["split"].gather(found["line"]),
        word="word",
        rank="rank",
        term="term",
        tokens="tokens",
        predicted_id=flat(records["predicted_id"]).gather(found["target"]),
    )
