"""Metrics by token, by frequency and by position, from the merged sums."""

from collections.abc import Sequence

import polars as pl

from analyze.stats.sums import POSITION_BITS

_TOKEN = ("split", "label_id")
# By the last place, in order of frequency, that each takes in.
BANDS = {10: "1–10", 100: "11–100", 1_000: "101–1,000", 10_000: "1,001–10,000", 2**31: ">10,000"}
_LEAST_SEEN = 3
_HARDEST, _HARDEST_SEEN = 50, 5
_CONFUSIONS, _CONFUSED_WITH = 200, 3
_LEARNED_Z = 2.33  # one-sided 1%, which takes at least 6 occurrences
_FORGOTTEN_RANK = 3
_FORGOTTEN_Z = 3.5  # strict, since each of thousands of tokens is tested at each stage


def _means() -> list[pl.Expr]:
    count = pl.col("count").sum()
    return [
        count.alias("targets"),
        (pl.col("hit").sum() / count).alias("top1"),
        (pl.col("nll").sum() / count).alias("nll"),
        # Geometric: one rank of 30,000 should not drown a hundred firsts.
        (pl.col("log_rank").sum() / count).exp().alias("mean_rank"),
    ]


def bands(tokens: pl.DataFrame, keys: Sequence[str], late_only: bool = False) -> pl.DataFrame:
    """Metrics by a token's place in its split's order of frequency."""
    counts = tokens.group_by(_TOKEN).agg(pl.col("count").sum())
    place = pl.int_range(1, pl.len() + 1).over("split")
    order = pl.sum_horizontal(place > edge for edge in BANDS)
    places = counts.sort("count", "label_id", descending=[True, False]).select(*_TOKEN, order=order)
    names = pl.col("order").replace_strict(dict(enumerate(BANDS.values())))
    return (
        (tokens.filter("late") if late_only else tokens)
        .join(places, on=_TOKEN)
        .group_by("split", "order", *keys)
        .agg(pl.col("label_id").n_unique().alias("tokens"), *_means())
        .sort("split", "order", *keys)
        .with_columns(names.cast(pl.String))
        .rename({"order": "band"})
    )


def positions(sums: pl.DataFrame) -> pl.DataFrame:
    frame = sums.group_by("split", "position").agg(*_means()).sort("split", "position")
    width = pl.lit(2, pl.Int64).pow(
        (64 - POSITION_BITS - pl.col("position").bitwise_leading_zeros().cast(pl.Int64)).clip(0)
    )
    return frame.insert_column(2, (pl.col("position") + width - 1).alias("last_position"))


def confusion_counts(sums: pl.DataFrame) -> pl.DataFrame:
    counts = sums.group_by(*_TOKEN, "predicted_id").agg(pl.col("count").sum())
    return counts.sort("count", "label_id", "predicted_id", descending=[True, False, False])


def commonest_confusions(counts: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    top = counts.group_by("split", maintain_order=True).head(_CONFUSIONS)
    joined = top.join(table.select(*_TOKEN, "late_count"), on=_TOKEN, maintain_order="left")
    shares = joined.with_columns(share=pl.col("count") / pl.col("late_count"))
    return shares.drop("late_count").sort("split", maintain_order=True)


def learning(sums: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Each item's curve of ranks, the step at which it was learned, and if it was forgotten.

    `sums` has `count`, `hit` and `log_rank` for each item (a token or a word) and `step`.
    """
    count, hit = pl.col("count"), pl.col("hit")
    stages = sums.sort(*keys, "step").with_columns(
        token=pl.struct(keys).rle_id(), rank=(pl.col("log_rank") / count).exp()
    )
    onwards = {"seen": count, "hits": hit, "log_ranks": pl.col("log_rank")}
    stages = stages.with_columns(
        value.cum_sum(reverse=True).over("token").alias(name) for name, value in onwards.items()
    )
    # Those count from this stage on; "later" is after it.
    later_count = pl.col("seen") - count
    now, later = hit / count, (pl.col("hits") - hit) / later_count
    pooled = pl.col("hits") / pl.col("seen")
    error = (pooled * (1 - pooled) * (1 / count + 1 / later_count)).sqrt()
    dropped = (later_count >= _LEAST_SEEN) & (count >= _LEAST_SEEN) & (later < now / 2)
    # Two synonyms that swap first and second place have not been forgotten.
    sunk = ((pl.col("log_ranks") - pl.col("log_rank")) / later_count).exp() > _FORGOTTEN_RANK
    forgotten = (now >= 0.5) & dropped & sunk & (now - later > _FORGOTTEN_Z * error)
    clearly = pl.col("hits") - pl.col("seen") / 2 > _LEARNED_Z * pl.col("seen").sqrt() / 2
    learned = (now >= 0.5) & (clearly | forgotten.any().over("token"))
    return (
        stages.with_columns(forgotten=forgotten, learned_step=pl.when(learned).then("step"))
        .group_by(keys)
        .agg(
            count.sum(),
            curve_steps="step",
            curve_ranks="rank",
            learned_step=pl.col("learned_step").min(),
            forgotten=pl.col("forgotten").any(),
        )
    )


def token_table(tokens: pl.DataFrame, confusions: pl.DataFrame) -> pl.DataFrame:
    """A row per label. `tokens` has a row per label and stage, with the stage's last step."""
    table = learning(tokens, _TOKEN)
    late = tokens.filter("late").group_by(_TOKEN).agg(*_means()).rename({"targets": "late_count"})
    confused = confusions.group_by(_TOKEN).agg(
        confused_with=pl.col("predicted_id").head(_CONFUSED_WITH)
    )
    return (
        table.join(late, on=_TOKEN, how="left")
        .join(confused, on=_TOKEN, how="left")
        .with_columns(pl.col("late_count").fill_null(0), pl.col("confused_with").fill_null([]))
        .sort("split", "count", "label_id", descending=[False, True, False])
    )


def hardest(table: pl.DataFrame) -> pl.DataFrame:
    """The worst mean ranks late in the run, among tokens seen often enough to tell."""
    missed = table.filter(pl.col("late_count") >= _HARDEST_SEEN, pl.col("top1") < 0.5)
    ordered = missed.sort("split", "mean_rank", "label_id", descending=[False, True, False])
    return ordered.group_by("split", maintain_order=True).head(_HARDEST)
