"""The one pass over the records: sums and counts that merge. Dividing comes last."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.frames import KEY_COLUMNS
from analyze.dump.ragged import flat
from analyze.examples.ranks import ranks_of
from analyze.scan import Frames, Job, sum_by
from analyze.scan.sampling import SAMPLE_TARGETS, leading_bits, thin, with_sampling_keys
from analyze.stats.axis import finest_stage, point, restage, stage_widths
from dumper.format import MAX_VOCABULARY, SCHEDULED, SPIKE

Arrays = dict[str, np.ndarray]

_DENSE_CELLS = 500_000


def exact(values: np.ndarray) -> np.ndarray:
    """`values` on a grid of 2**-20, with 0 for NaN. Sums on it do not depend on their order."""
    grid = np.multiply(values, 2**20, dtype=np.float64)
    grid[np.isnan(grid)] = 0
    np.rint(grid, out=grid)
    grid /= 2**20
    return grid


def flatten(records: pl.DataFrame, carried: pl.DataFrame, start: pl.Expr) -> Arrays:
    """An item for each target that has a rank, with its record's row of `carried`."""
    lengths = records["position"].list.len().to_numpy()

    def items(name: str) -> np.ndarray:
        return flat(records[name]).fill_null(0).to_numpy()

    known = ranks_of(records).fill_null(0).to_numpy()
    rank = known.clip(1, MAX_VOCABULARY)
    starts = np.repeat(records.select(start).to_series().to_numpy(), lengths)
    log_ranks = exact(np.log(np.arange(rank.max(initial=1) + 1).clip(1)))
    targets = {
        **{column.name: np.repeat(column.to_numpy(), lengths) for column in carried},
        **{name: items(name).clip(0, MAX_VOCABULARY) for name in ("label_id", "predicted_id")},
        "position": np.maximum(items("position") - starts, 0),
        "rank": rank,
        "hit": rank == 1,
        "log_rank": log_ranks[rank],
        "nll": exact(-items("label_logprob")),
        "entropy": exact(items("entropy")),
    }
    return where(targets, known > 0)


def where(targets: Arrays, keep: np.ndarray) -> Arrays:
    return targets if keep.all() else {name: values[keep] for name, values in targets.items()}


def tally(targets: Arrays, keys: tuple[str, ...], sums: tuple[str, ...] = ()) -> pl.DataFrame:
    """A row per distinct `keys`, with its `count` and `sums`."""
    shape = tuple(int(targets[key].max(initial=0)) + 1 for key in keys)
    cells = targets[keys[0]].astype(np.intp)
    for key, size in zip(keys[1:], shape[1:], strict=True):
        cells *= size
        cells += targets[key]
    if math.prod(shape) <= _DENSE_CELLS:
        counts = np.bincount(cells)
        found = np.flatnonzero(counts)
        counts, totals = counts[found], [np.bincount(cells, targets[name])[found] for name in sums]
    else:
        found, counts = np.unique(cells, return_counts=True)
        groups = np.searchsorted(found, cells) if sums else found
        totals = [np.bincount(groups, targets[name]) for name in sums]
    places = zip(keys, np.unravel_index(found, shape), strict=True)
    return pl.DataFrame(
        [
            *(pl.Series(key, place.astype(targets[key].dtype)) for key, place in places),
            pl.Series("count", counts, pl.Int64),
            *(pl.Series(name, total, pl.Float64) for name, total in zip(sums, totals, strict=True)),
        ]
    )


BLEU_TARGETS = SAMPLE_TARGETS
_RANK_BITS = 7  # exact up to 128, then within 2%; 1,000 falls on an edge
POSITION_BITS = 4
_LIKELY_FREQUENT = 100
_MAX_CONFUSIONS = 500_000
_MAX_SPIKES = 1_000
_STAGE = ("split", "stage", "width")
_SUMS = ("hit", "nll", "log_rank")
_TEXTS = ("label_id", "predicted_id", "generated_ids")
_LISTS = ("position", "label_id", "predicted_id", "label_rank", "label_ties", "label_logprob")


@dataclass(frozen=True)
class RankSums(Job):
    origin: int
    top_k: int
    task: str

    on_disk = True
    columns = ("split", "step", "offset", *_LISTS, "entropy", "reason", "training")

    def map(self, frame: pl.DataFrame) -> Frames:
        spikes = frame.select("step", "reason").filter(reason=SPIKE).select("step").unique()
        whole = frame.filter(pl.col("reason") == SCHEDULED, pl.col("position").list.len() > 0)
        records = whole.select(
            pl.col("split", "step", "training"),
            point(self.origin),
            *finest_stage(self.origin),
            targets=pl.col("position").list.len().cast(pl.Int64),
        )
        # Targets are grouped by small codes: splits' names would cost more than the sums do.
        records = restage(records, stage_widths(records)).with_columns(
            at=pl.struct("split", "point").rank("dense"),
            during=pl.struct("split", "stage").rank("dense"),
        )
        # Counted from the first target, a position does not depend on padding or prompt.
        start = pl.col("offset") if self.task == "masked" else pl.col("position").list.first()
        targets = flatten(whole, records.select("at", "during", "late"), start)
        labels = tally(targets, ("during", "label_id"), _SUMS)
        return {
            **self._by_point(records, targets, labels),
            **self._by_stage(records, targets, labels),
            "spikes": spikes,
        }

    def _by_point(self, records: pl.DataFrame, targets: Arrays, labels: pl.DataFrame) -> Frames:
        names = records.select("at", "split", "point").unique()
        seen = records.group_by("at").agg(
            first_step=pl.col("step").min(),
            step=pl.col("step").max(),
            examples=pl.len().cast(pl.Int64),
            moded=pl.col("training").count().cast(pl.Int64),
            train_mode=pl.col("training").sum().cast(pl.Int64),
            targets=pl.col("targets").sum(),
        )
        rank, count = pl.col("rank"), pl.col("count")
        ranks = tally(targets, ("at", "rank"))
        ranks = ranks.with_columns(
            cell=leading_bits(rank - 1, _RANK_BITS),
            topk=count * (rank <= self.top_k),
            mrr=count * pl.Series(exact(1 / ranks["rank"].to_numpy())),
        )
        sums = tally(targets, ("at",), ("nll", "entropy")).rename({"count": "ranked"})
        sums = sums.join(ranks.group_by("at").agg(pl.col("topk", "mrr").sum()), on="at")
        # Which labels are commonest is known only at the end. Keep those that could be.
        common = labels.filter(
            count.rank("min", descending=True).over("during") <= _LIKELY_FREQUENT
        )
        predicted = tally(targets, ("at", "predicted_id")).filter(
            pl.col("predicted_id").is_in(common["label_id"].unique().implode())
            | (count * _LIKELY_FREQUENT >= count.sum().over("at"))
        )
        frames = {
            "points": seen.join(sums, on="at", how="left").fill_null(0),
            "ranks": ranks.group_by("at", "cell").agg(rank.max(), count.sum()),
            "predicted": predicted,
        }
        return {name: names.join(frame, on="at").drop("at") for name, frame in frames.items()}

    def _by_stage(self, records: pl.DataFrame, targets: Arrays, labels: pl.DataFrame) -> Frames:
        names = records.select("during", *_STAGE).unique()
        late = where(targets, targets["late"])
        pairs = tally(late, ("during", "label_id", "predicted_id"))
        frames = {
            "stages": records.group_by("during").agg(
                first_step=pl.col("step").min(), step=pl.col("step").max()
            ),
            "tokens": labels,
            "positions": tally(late, ("during", "position"), _SUMS).with_columns(
                position=leading_bits(pl.col("position"), POSITION_BITS)
            ),
            "confusions": pairs.filter(pl.col("predicted_id") != pl.col("label_id")),
        }
        return {n: names.join(frame, on="during").drop("during") for n, frame in frames.items()}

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
            "spikes": parts["spikes"].unique().sort("step").head(_MAX_SPIKES),
        }


@dataclass(frozen=True)
class BleuSample(Job):
    """Labels and predictions of some examples at each point of the curves."""

    origin: int
    task: str

    columns = (*KEY_COLUMNS, *_TEXTS, "reason", "label_rank")

    def map(self, frame: pl.DataFrame) -> Frames:
        size = pl.col("label_rank").list.len()
        records = frame.filter(
            pl.lit(self.task in ("seq2seq", "causal")),
            pl.col("label_rank").list.drop_nulls().list.len() == size,
            size > 0,
            reason=SCHEDULED,
        )
        drawn = with_sampling_keys(records, size, BLEU_TARGETS)
        kept = ("split", point(self.origin), *_TEXTS, "sampling_key", "weight", "quota")
        return {"texts": drawn.select(kept)}

    def merge(self, parts: Frames) -> Frames:
        return {"texts": thin(parts["texts"], ("split", "point"), BLEU_TARGETS)}
