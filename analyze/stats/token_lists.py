"""How well the model predicted each token, whole word and term, through the run."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import RecordDecoder
from analyze.examples.word_ranks import COLUMNS, word_ranks
from analyze.scan import Frames, Job, scan, sum_by
from analyze.stats.axis import finest_stage, restage, stage_widths
from analyze.stats.tokens import confusion_counts, token_table
from dumper.format import SCHEDULED

MAX_TOKENS, _MAX_WORDS = 3_000, 1_000
_MIN_WORD_COUNT = 2
_STAGE = ("split", "stage", "width")
_METRICS = (
    *("count", "late_count", "curve_steps", "curve_ranks"),
    *("mean_rank", "top1", "learned_step", "forgotten"),
)


@dataclass(frozen=True)
class WordSums(Job):
    """Sums ranks by stage: of `terms` if there are any, or else of all words of several tokens."""

    origin: int
    decoder: RecordDecoder
    terms: Sequence[str]

    columns = tuple(dict.fromkeys((*COLUMNS, "reason")))

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(pl.col("reason") == SCHEDULED, pl.col("position").list.len() > 0)
        found = word_ranks(self.decoder.align(records), self.terms, bool(self.terms))
        if not self.terms:
            found = found.filter(pl.col("tokens") > 1)
        stage, rank = finest_stage(self.origin), pl.col("rank").clip(1)
        return {
            "stages": records.with_columns(stage).group_by(_STAGE).agg(pl.max("step")),
            "words": found.with_columns(stage)
            .group_by(*_STAGE, "word", "predicted_id")
            .agg(
                count=pl.len().cast(pl.Int64),
                hit=(rank == 1).sum().cast(pl.Int64),
                # Rounded to a binary grid, so that the sum does not depend on its order.
                log_rank=((rank.log() * 2**20).round() / 2**20).sum(),
            ),
        }

    def merge(self, parts: Frames) -> Frames:
        widths = stage_widths(parts["stages"])
        stages, words = (restage(parts[name], widths).drop("late") for name in ("stages", "words"))
        return {
            "stages": stages.group_by(_STAGE).agg(pl.max("step")),
            "words": sum_by(words, *_STAGE, "word", "predicted_id"),
        }


def tokens_and_words(
    dump: Dump, tokens: pl.DataFrame, sample: pl.DataFrame, split: str
) -> pl.DataFrame:
    """Return the forgotten and the most frequent tokens, and the sample's most frequent words.

    Args:
        dump: The run.
        tokens: Its `Statistics.tokens`.
        sample: Its sample of records.
        split: The split to describe.
    """
    tokens = tokens.filter(split=split).sort("forgotten", descending=True, maintain_order=True)
    tables = [_with_text(dump.vocabulary, tokens.head(MAX_TOKENS), "token")]
    if dump.vocabulary.known:
        job = WordSums(dump.first_step, RecordDecoder.of(dump), ())
        sums = job.merge(job.map(sample.filter(split=split)))
        words = _word_table(_by_stage(sums, split)).filter(pl.col("count") >= _MIN_WORD_COUNT)
        tables.append(_with_text(dump.vocabulary, words.head(_MAX_WORDS), "word"))
    return pl.concat(tables).sort("count", descending=True, maintain_order=True)


def term_metrics(
    dump: Dump, job: WordSums, split: str
) -> tuple[pl.DataFrame, pl.DataFrame, float | None]:
    """Measure the terms of `job` over a whole split.

    Returns:
        A row for each term that occurs, the curve of all terms together, and their top-1 accuracy
        in the late steps.
    """
    staged = _by_stage(scan(dump, job), split)
    count = pl.sum("count")
    curve = staged.group_by("step").agg(
        count, top1=pl.sum("hit") / count, mean_rank=(pl.sum("log_rank") / count).exp()
    )
    hits, total = staged.filter("late").select(pl.sum("hit", "count")).row(0)
    table = _with_text(dump.vocabulary, _word_table(staged), "term")
    return table, curve.sort("step"), hits / total if total else None


def _by_stage(sums: Frames, split: str) -> pl.DataFrame:
    """Return a split's sums, with each stage's last step and whether the stage is late."""
    stages = restage(sums["stages"], stage_widths(sums["stages"])).filter(split=split)
    return sums["words"].join(stages, on=_STAGE).rename({"word": "label_id"})


def _word_table(staged: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `Statistics.tokens`, with a word in `label_id`."""
    missed = staged.filter("late", pl.col("count") > pl.col("hit")).drop_nulls("predicted_id")
    keys = ("split", "label_id", "stage", "step", "late")
    words = sum_by(staged.select(*keys, "count", "hit", "log_rank"), *keys)
    return token_table(words.with_columns(nll=0.0), confusion_counts(missed))


def _with_text(vocabulary: Vocabulary, table: pl.DataFrame, kind: str) -> pl.DataFrame:
    """Replace the ids in a table of tokens or words by their text."""
    name, labels = vocabulary.token, table["label_id"].to_list()
    # A word can be missed for a token that spells it, where the label runs on into the next word.
    others = [
        [name(token) for token in ids if name(token) != label]
        for label, ids in table["label_id", "confused_with"].rows()
    ]
    return table.select(
        pl.Series("text", list(map(name, labels)) if kind == "token" else labels, pl.String),
        pl.lit(kind).alias("kind"),
        *_METRICS,
        pl.Series("confused_with", others, pl.List(pl.String)),
    )
