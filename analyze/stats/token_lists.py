"""Tokens, words and terms by name, each with how it fared through the run."""

from dataclasses import dataclass

import polars as pl

from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import RecordDecoder
from analyze.scan import scan
from analyze.stats.run_metrics import RunMetrics
from analyze.stats.tokens import hardest as hardest_of
from analyze.stats.words import WordSums, by_stage, word_table

MAX_TOKENS, _MAX_WORDS = 3_000, 1_000
_WORD_SEEN = 2
_FIGURES = (
    *("count", "late_count", "curve_steps", "curve_ranks"),
    *("mean_rank", "top1", "learned_step", "forgotten"),
)


def tokens_and_words(run: RunMetrics) -> pl.DataFrame:
    """The commonest tokens and those that were forgotten, and the commonest words."""
    dump = run.dump
    tokens = run.stats.tokens.filter(split=run.split)
    tokens = tokens.sort("forgotten", descending=True, maintain_order=True).head(MAX_TOKENS)
    tables = [_described(dump.vocabulary, tokens, "token")]
    if dump.vocabulary.known:
        job = WordSums(dump.first_step, RecordDecoder.of(dump), ())
        sums = job.merge(job.map(run.sample.filter(split=run.split)))
        words = word_table(by_stage(sums, run.split)).filter(pl.col("count") >= _WORD_SEEN)
        tables.append(_described(dump.vocabulary, words.head(_MAX_WORDS), "word"))
    return pl.concat(tables).sort("count", descending=True, maintain_order=True)


def hardest(run: RunMetrics, mostly_missed: bool = False) -> pl.DataFrame:
    """One far miss can spoil the mean rank of a token that is usually right."""
    table = run.stats.tokens.filter(pl.col("top1") < 0.5) if mostly_missed else run.stats.tokens
    named = _named(run, hardest_of(table), token="label_id")
    return named.select("token", "label_id", "top1", "mean_rank", count="late_count")


def confusions(run: RunMetrics) -> pl.DataFrame:
    named = _named(run, run.stats.confusions, label="label_id", predicted="predicted_id")
    return named.drop("split")


def _named(run: RunMetrics, frame: pl.DataFrame, **columns: str) -> pl.DataFrame:
    frame, name = frame.filter(split=run.split), run.dump.vocabulary.token
    return frame.with_columns(
        pl.Series(new, list(map(name, frame[ids])), pl.String) for new, ids in columns.items()
    )


@dataclass(frozen=True, eq=False)
class Terms:
    table: pl.DataFrame  # of those that were seen
    curve: pl.DataFrame
    late_top1: float | None


def follow_terms(run: RunMetrics, job: WordSums) -> Terms:
    staged = by_stage(scan(run.dump, job), run.split)
    count = pl.col("count").sum()
    curve = staged.group_by("step").agg(
        count, top1=pl.col("hit").sum() / count, mean_rank=(pl.col("log_rank").sum() / count).exp()
    )
    hits, seen = staged.filter("late").select(pl.col("hit", "count").sum()).row(0)
    table = _described(run.dump.vocabulary, word_table(staged), "term")
    return Terms(table, curve.sort("step"), hits / seen if seen else None)


def _described(vocabulary: Vocabulary, table: pl.DataFrame, kind: str) -> pl.DataFrame:
    """Rows of `Statistics.tokens` or `word_table`, with text in the place of ids."""
    name = vocabulary.token
    labels = table["label_id"].to_list()
    # A word can be missed for a token that spells it, where the label runs on into the next.
    others = [
        [name(token) for token in ids if name(token) != label]
        for label, ids in table["label_id", "confused_with"].rows()
    ]
    return table.select(
        pl.Series("text", list(map(name, labels)) if kind == "token" else labels, pl.String),
        pl.lit(kind).alias("kind"),
        *_FIGURES,
        pl.Series("confused_with", others, pl.List(pl.String)),
    )
