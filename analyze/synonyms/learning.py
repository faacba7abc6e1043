"""From which step on the model had learned enough for its top-k to mean something."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.frames import to_tokens
from analyze.examples.ranks import RANK
from analyze.scan import Frames, Job
from analyze.scan.sampling import step_span
from dumper.format import TRAIN, TRAINING_SPLITS

# The model has learned once it is this near its best top-1 accuracy. A language model's depends
# more on the text, so it has more room.
_SHARE_OF_BEST = {"seq2seq": 0.85, "causal": 0.75, "masked": 0.75}
_WINDOW_TARGETS = 2_000
_SPAN_BITS = 6


@dataclass(frozen=True)
class Learning:
    first_step: int  # earlier steps are left out
    last_step: int
    targets: int  # from `first_step` on
    left_out: int  # targets before it
    top1: float
    rising: bool  # it was still getting much better at the end


def minable(first_step: int = 0) -> pl.Expr:
    """The records to mine. Never evaluation or probes."""
    return pl.col("split").is_in(TRAINING_SPLITS) & (pl.col("step") >= first_step)


@dataclass(frozen=True)
class AccuracyJob(Job):
    origin: int
    columns = ("step", "split", "label_rank", "label_ties")

    def map(self, frame: pl.DataFrame) -> Frames:
        tokens = to_tokens(frame.lazy().filter(minable())).select(
            "split",
            span=step_span(self.origin, _SPAN_BITS),
            first="step",
            last="step",
            targets=pl.lit(1, pl.Int64),
            hits=(RANK == 1).cast(pl.Int64),
        )
        return self.merge({"spans": tokens.collect()})

    def merge(self, parts: Frames) -> Frames:
        spans = parts["spans"].group_by("split", "span")
        sums = pl.col("targets", "hits").sum()
        return {"spans": spans.agg(pl.col("first").min(), pl.col("last").max(), sums)}


def judge_learning(accuracy: Frames, task: str) -> Learning:
    spans = accuracy["spans"].sort("first")
    if spans.is_empty():
        return Learning(0, 0, 0, 0, 0.0, False)
    trained = spans.filter(split=TRAIN)
    first, rising = spans["first"][0], False
    # A dump of a corpus pass alone has one fixed model, so none of its steps is early.
    if trained.height > 1:
        level = _smoothed(trained["hits"].to_numpy(), trained["targets"].to_numpy())
        start = int(np.argmax(level >= _SHARE_OF_BEST[task] * level.max()))
        rising = bool(trained["first"][start] > 0.6 * trained["last"][-1]) and start > 0
        first = trained["first"][start] if start else first
    kept = spans.filter(pl.col("last") >= first)
    targets = int(kept["targets"].sum())
    return Learning(
        first_step=first,
        last_step=int(spans["last"].to_numpy().max()),
        targets=targets,
        left_out=int(spans["targets"].sum()) - targets,
        top1=int(kept["hits"].sum()) / targets,
        rising=rising,
    )


def _smoothed(hits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each span's accuracy. One that is too small to judge borrows from those before it."""
    all_hits, all_targets = np.append(0, hits.cumsum()), np.append(0, targets.cumsum())
    window = min(max(_WINDOW_TARGETS, all_targets[-1] // 30), all_targets[-1] // 8)
    start = (np.searchsorted(all_targets, all_targets[1:] - max(window, 1), "right") - 1).clip(0)
    return (all_hits[1:] - all_hits[start]) / (all_targets[1:] - all_targets[start])
