"""Metrics over steps, and over whole stretches of a run, from the merged sums."""

from collections.abc import Sequence

import polars as pl

from analyze.dump.ragged import Ragged
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.ranks import BANDS
from analyze.scan import Frames
from analyze.text.bleu import COUNT_COLUMNS, Unit, bleu_counts, bleu_from_counts, choose_unit

_FREQUENT_TOKENS = 10
_ECHO_SHARE = 0.25


def frequent_tokens(tokens: pl.DataFrame) -> pl.DataFrame:
    counts = tokens.group_by("split", "label_id").agg(pl.col("count").sum())
    shares = counts.select(
        "split", "label_id", share=pl.col("count") / pl.col("count").sum().over("split")
    )
    ordered = shares.sort("split", "share", "label_id", descending=[False, True, False])
    return ordered.group_by("split", maintain_order=True).head(_FREQUENT_TOKENS)


def text_counts(
    texts: pl.DataFrame, vocabulary: Vocabulary, segment: bool
) -> tuple[pl.DataFrame, Unit]:
    """BLEU's counts at each point, for teacher-forced ("bleu") and generated text."""

    def decode(rows: pl.DataFrame, column: str) -> list[str]:
        return vocabulary.decode_rows(Ragged.of(rows[column].list.drop_nulls()))

    free = texts.filter(pl.col("generated_ids").is_not_null())
    texts = texts.join(_echoing(texts), on=["split", "point"], how="anti")
    references, free_references = decode(texts, "label_id"), decode(free, "label_id")
    unit = choose_unit(references + free_references, segment) if vocabulary.known else "tokens"
    counts = [
        rows.select("split", "point", metric=pl.lit(metric, pl.String)).hstack(
            bleu_counts(labels, decode(rows, column), unit)
        )
        for metric, rows, labels, column in (
            ("bleu", texts, references, "predicted_id"),
            ("generated_bleu", free, free_references, "generated_ids"),
        )
    ]
    return pl.concat(counts).group_by("split", "point", "metric").sum(), unit


def _echoing(texts: pl.DataFrame) -> pl.DataFrame:
    """Points at which the model repeats its decoder's input, as untrained tied embeddings do.

    That is the label one place late: no token is right, yet BLEU would be near 100.
    """
    targets = texts.select("split", "point", "label_id", "predicted_id")
    label, predicted = pl.col("label_id"), pl.col("predicted_id")
    shares = (
        targets.explode("label_id", "predicted_id")
        .with_columns(echo=predicted == label.shift(), hit=predicted == label)
        .group_by("split", "point")
        .agg(pl.col("echo", "hit").mean())
    )
    return shares.filter(pl.col("echo") > pl.max_horizontal(_ECHO_SHARE, 2 * pl.col("hit")))


def pooled(sums: Frames, frequent: pl.DataFrame, points: pl.DataFrame) -> pl.DataFrame:
    """`metrics` for each split, over some of its points."""
    kept = {n: frame.join(points, on=["split", "point"], how="semi") for n, frame in sums.items()}
    return metrics(kept, frequent, ("split",))


def metrics(sums: Frames, frequent: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Every metric, pooled by `keys`. Fractions and means are over the targets that have a rank."""
    frame = (
        sums["points"]
        .group_by(keys)
        .agg(
            pl.col("step").max(),
            pl.col("first_step").min(),
            pl.exclude("split", "point", "first_step", "step").sum(),
        )
    )
    common = sums["predicted"].join(
        frequent, left_on=["split", "predicted_id"], right_on=["split", "label_id"]
    )
    for part in (
        _from_ranks(sums["ranks"], keys),
        common.group_by(keys).agg(frequent_share=pl.col("count").sum()),
        *(_bleu(sums["bleu"], metric, keys) for metric in ("bleu", "generated_bleu")),
    ):
        frame = frame.join(part, on=keys, how="left")

    def mean(name: str, over: str = "ranked") -> pl.Expr:
        return pl.when(pl.col(over) > 0).then(pl.col(name).fill_null(0) / pl.col(over))

    return frame.select(
        "split",
        "step",
        "first_step",
        "examples",
        "targets",
        (pl.col("targets") - pl.col("ranked")).alias("invalid"),
        mean("rank_1").alias("top1"),
        mean("topk"),
        "median_rank",
        "p90_rank",
        *(mean(name) for name in ("mrr", "nll", "entropy")),
        "bleu",
        "generated_bleu",
        mean("frequent_share"),
        mean("train_mode", over="moded"),
        *(mean(name) for name in BANDS),
    ).sort("split", "step")


def _from_ranks(ranks: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    rank, count = pl.col("rank"), pl.col("count")
    cells = ranks.group_by(*keys, "cell").agg(rank.max(), count.sum()).sort("cell")

    def percentile(percent: int) -> pl.Expr:
        return rank.filter(count.cum_sum() * 100 >= count.sum() * percent).first()

    return cells.group_by(keys).agg(
        *((count * inside).sum().alias(name) for name, inside in BANDS.items()),
        median_rank=percentile(50),
        p90_rank=percentile(90),
    )


def _bleu(counts: pl.DataFrame, metric: str, keys: Sequence[str]) -> pl.DataFrame:
    summed = counts.filter(metric=metric).group_by(keys).agg(pl.col(COUNT_COLUMNS).sum())
    scores = [bleu_from_counts(row) for row in summed.select(COUNT_COLUMNS).iter_rows()]
    return summed.select(keys).with_columns(pl.Series(metric, scores, pl.Float64))
