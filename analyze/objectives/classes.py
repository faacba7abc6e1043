"""A classifier's confusion matrix, and its metrics for each class."""

from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.scan import Frames, Job, scan
from analyze.scan.sampling import step_span
from dumper import format as fmt

_SPAN_BITS = 5
_LATE = 0.8  # only the last fifth of the training steps is counted


@dataclass(frozen=True)
class ConfusionSums(Job):
    """Counts predictions in the late training steps, a whole corpus, and the last evaluation."""

    origin: int
    on_disk = True
    columns = ("step", "split", "reason", "label_id", "predicted_id", "label_rank")

    def map(self, frame: pl.DataFrame) -> Frames:
        scored = frame.filter(pl.col("reason") == fmt.SCHEDULED, pl.col("label_id").list.len() > 0)
        targets = scored.explode("label_id", "predicted_id", "label_rank").drop_nulls()
        trained = pl.col("split") == fmt.TRAIN
        age = pl.when(trained).then(step_span(self.origin, _SPAN_BITS)).otherwise("step")
        counts = targets.select(
            "split",
            age=pl.when(pl.col("split") == fmt.CORPUS).then(0).otherwise(age),
            label="label_id",
            predicted="predicted_id",
            first_step="step",
            last_step="step",
            count=pl.lit(1, pl.Int64),
        )
        return self.merge({"counts": counts})

    def merge(self, parts: Frames) -> Frames:
        share = pl.when(pl.col("split") == fmt.TRAIN).then(_LATE).otherwise(1)
        late = parts["counts"].filter(pl.col("age") >= share * pl.max("age").over("split"))
        counts = late.group_by("split", "age", "label", "predicted")
        return {"counts": counts.agg(pl.min("first_step"), pl.max("last_step"), pl.sum("count"))}


@dataclass(frozen=True, eq=False)
class Confusion:
    split: str
    first_step: int
    last_step: int
    counts: pl.DataFrame  # label, predicted, count: the most frequent first

    @property
    def total(self) -> int:
        return int(self.counts["count"].sum())

    @property
    def classes(self) -> pl.DataFrame:
        """A row for each class that is a label or a prediction, the most frequent label first."""
        count, hit = pl.col("count"), pl.col("label") == pl.col("predicted")
        given = self.counts.group_by(id="label").agg(
            labels=count.sum(), hits=count.filter(hit).sum()
        )
        predicted = self.counts.group_by(id="predicted").agg(predictions=count.sum())
        both = given.join(predicted, on="id", how="full", coalesce=True).fill_null(0)
        hits, labels, predictions = pl.col("hits"), pl.col("labels"), pl.col("predictions")
        return both.with_columns(
            precision=(hits / predictions).fill_nan(None),
            recall=(hits / labels).fill_nan(None),
            f1=2 * hits / (labels + predictions),
        ).sort("labels", "id", descending=[True, False])


def confusions(dump: Dump) -> list[Confusion]:
    """Return each split's confusion matrix, held-out splits first."""
    counts = scan(dump, ConfusionSums(dump.first_step))["counts"]
    found = []
    for (split,), own in counts.filter(pl.col("split") != fmt.PROBE_TRAIN_MODE).group_by("split"):
        first, last = own.select(pl.min("first_step"), pl.max("last_step")).row(0)
        cells = own.group_by("label", "predicted").agg(pl.sum("count"))
        cells = cells.sort("count", "label", "predicted", descending=[True, False, False])
        found.append(Confusion(split, first, last, cells))
    order = {fmt.EVAL: 0, fmt.TRAIN: 2, fmt.CORPUS: 2, fmt.PROBE: 3}
    return sorted(found, key=lambda item: (order.get(item.split, 1), item.split))


def class_name(dump: Dump, number: int) -> str:
    name = dump.vocabulary.decode([number]).strip() if dump.vocabulary.known else ""
    return name or str(number)
