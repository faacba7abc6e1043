"""The one pass over the records: sums and counts that merge. Dividing comes last."""

from dataclasses import dataclass

import polars as pl

from analyze.frames import KEY_COLUMNS
from analyze.sampling import lottery, significant, thin
from analyze.scan import Frames, Job, sum_by
from analyze.stats.axis import finest_stage, point, restage, stage_widths
from dumper.format import SCHEDULED, SPIKE

BLEU_TARGETS = 300_000
_RANK_BITS = 7  # exact up to 128, then within 2%; 1,000 falls on an edge
_POSITION_BITS = 4
_LIKELY_FREQUENT = 100
_MAX_CONFUSIONS = 500_000
_MAX_SPIKES = 1_000
_STAGE = ("split", "stage", "width")
_LISTS = ("position", "label_id", "predicted_id", "label_rank", "label_ties", "label_logprob")


def _exact(value: pl.Expr) -> pl.Expr:
    """On a grid of 2**-20, float sums do not depend on their order: nor on cache or cluster."""
    return (value.cast(pl.Float64).fill_nan(None) * 2**20).round() / 2**20


def _count(value: pl.Expr | None = None) -> pl.Expr:
    return (pl.len() if value is None else value.sum()).cast(pl.Int64)


@dataclass(frozen=True)
class RankSums(Job):
    origin: int
    top_k: int
    task: str

    columns = (*KEY_COLUMNS, *_LISTS, "entropy", "reason", "training", "generated_ids")

    def map(self, frame: pl.DataFrame) -> Frames:
        spikes = frame.filter(reason=SPIKE).select("step").unique()
        records = frame.filter(pl.col("reason") == SCHEDULED, pl.col("position").list.len() > 0)
        records = records.with_columns(point(self.origin), *finest_stage(self.origin))
        records = restage(records, stage_widths(records))
        # Targets are grouped by small codes: splits' names would cost more than the sums do.
        records = records.with_columns(
            at=pl.struct("split", "point").rank("dense"),
            during=pl.struct("split", "stage").rank("dense"),
        )
        targets = self._targets(records)
        return {
            **self._by_point(records, targets),
            **self._by_stage(records, targets),
            "texts": self._texts(records),
            "spikes": spikes,
        }

    def _targets(self, records: pl.DataFrame) -> pl.DataFrame:
        # Counted from the first target, a position does not depend on padding or prompt.
        start = pl.col("offset") if self.task == "masked" else pl.col("position").list.first()
        lists = [*_LISTS, "entropy"]
        flat = records.select("at", "during", "late", *lists, start=start).explode(lists)
        rank = pl.col("label_rank").cast(pl.Int64) + pl.col("label_ties").fill_null(0)
        return (
            flat.filter(pl.col("label_rank").is_not_null())
            .with_columns(rank=rank.clip(1))
            .select(
                "at",
                "during",
                "late",
                "label_id",
                "predicted_id",
                "rank",
                position=significant(pl.col("position") - pl.col("start"), _POSITION_BITS),
                hit=pl.col("rank") == 1,
                nll=_exact(-pl.col("label_logprob")),
                entropy=_exact(pl.col("entropy")),
                log_rank=_exact(pl.col("rank").log()),
            )
        )

    def _by_point(self, records: pl.DataFrame, targets: pl.DataFrame) -> Frames:
        names = records.select("at", "split", "point").unique()
        seen = records.group_by("at").agg(
            first_step=pl.col("step").min(),
            step=pl.col("step").max(),
            examples=_count(),
            moded=_count(pl.col("training").is_not_null()),
            train_mode=_count(pl.col("training")),
            targets=pl.col("position").list.len().cast(pl.Int64).sum(),
        )
        sums = targets.group_by("at").agg(
            pl.col("nll", "entropy").sum(),
            ranked=_count(),
            topk=_count(pl.col("rank") <= self.top_k),
            mrr=_exact(1 / pl.col("rank")).sum(),
        )
        cell = significant(pl.col("rank") - 1, _RANK_BITS).alias("cell")
        ranks = targets.with_columns(cell).group_by("at", "cell")
        # Which labels are commonest is known only at the end. Keep those that could be.
        labels = targets.group_by("during", "label_id").len()
        common = labels.filter(
            pl.col("len").rank("min", descending=True).over("during") <= _LIKELY_FREQUENT
        )
        predicted = targets.group_by("at", "predicted_id").agg(count=_count())
        predicted = predicted.filter(
            pl.col("predicted_id").is_in(common["label_id"].unique().implode())
            | (pl.col("count") * _LIKELY_FREQUENT >= pl.col("count").sum().over("at"))
        )
        frames = {
            "points": seen.join(sums, on="at", how="left").fill_null(0),
            "ranks": ranks.agg(pl.col("rank").max(), count=_count()),
            "predicted": predicted,
        }
        return {name: names.join(frame, on="at").drop("at") for name, frame in frames.items()}

    def _by_stage(self, records: pl.DataFrame, targets: pl.DataFrame) -> Frames:
        names = records.select("during", *_STAGE).unique()
        sums = (_count().alias("count"), _count(pl.col("hit")), pl.col("nll", "log_rank").sum())
        late = targets.filter("late")
        wrong = late.filter(pl.col("predicted_id") != pl.col("label_id"))
        frames = {
            "stages": records.group_by("during").agg(
                first_step=pl.col("step").min(), step=pl.col("step").max()
            ),
            "tokens": targets.group_by("during", "label_id").agg(*sums),
            "positions": late.group_by("during", "position").agg(*sums),
            "confusions": wrong.group_by("during", "label_id", "predicted_id").agg(count=_count()),
        }
        return {n: names.join(frame, on="during").drop("during") for n, frame in frames.items()}

    def _texts(self, records: pl.DataFrame) -> pl.DataFrame:
        if self.task == "masked":
            records = records.clear()
        ranked = pl.col("label_rank").list.drop_nulls().list.len() == pl.col("position").list.len()
        records = records.filter(ranked)
        texts = records.select(
            "split",
            "point",
            "label_id",
            "predicted_id",
            "generated_ids",
            lottery(records, KEY_COLUMNS),
            weight=pl.col("position").list.len().cast(pl.Int64),
            quota=pl.lit(BLEU_TARGETS, pl.Int64),
        )
        return thin(texts, ("split", "point"), BLEU_TARGETS)

    def merge(self, parts: Frames) -> Frames:
        widths = stage_widths(parts["stages"])
        span = (pl.col("first_step").min(), pl.col("step").max())

        def staged(name: str, late_only: bool = False) -> pl.DataFrame:
            frame = restage(parts[name], widths)
            return (frame.filter("late") if late_only else frame).drop("late")

        pairs = ("label_id", "predicted_id")
        confusions = sum_by(staged("confusions", late_only=True), *_STAGE, *pairs)
        if confusions.height > _MAX_CONFUSIONS:
            confusions = confusions.top_k(_MAX_CONFUSIONS, by=("count", *_STAGE, *pairs))
        others = pl.exclude("split", "point", "first_step", "step").sum()
        return {
            "points": parts["points"].group_by("split", "point").agg(*span, others),
            "ranks": parts["ranks"]
            .group_by("split", "point", "cell")
            .agg(pl.col("rank").max(), pl.col("count").sum()),
            "predicted": sum_by(parts["predicted"], "split", "point", "predicted_id"),
            "stages": staged("stages").group_by(_STAGE).agg(*span),
            "tokens": sum_by(staged("tokens"), *_STAGE, "label_id"),
            "positions": sum_by(staged("positions", late_only=True), *_STAGE, "position"),
            "confusions": confusions,
            "texts": thin(parts["texts"], ("split", "point"), BLEU_TARGETS),
            "spikes": parts["spikes"].unique().sort("step").head(_MAX_SPIKES),
        }
