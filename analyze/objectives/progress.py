"""Whether a run is learning, by its margin or its reward."""

from dataclasses import dataclass
from typing import Literal

from analyze.objectives.curves import Mean, OutcomeCurves
from dumper.format import TRAIN

Status = Literal["learning", "overfitting", "setback", "worse", "unclear", "snapshot", "no-targets"]
_CAUTION = 1.5  # the best of several windows is high by luck too
_SOLVED = 0.9  # of the way from the lowest reward to the highest


@dataclass(frozen=True)
class Progress:
    status: Status
    split: str = TRAIN
    start: Mean | None = None
    end: Mean | None = None
    # A window that was clearly better than the last, with that last one and their split.
    decline: tuple[Mean, Mean, str] | None = None


def judge(curves: OutcomeCurves, name: str) -> Progress:
    """`name` is "margin" or "reward"."""
    split, *others = curves.splits or [TRAIN]
    series = curves.series(name, split)
    if not series:
        return Progress("no-targets")
    start, end = series[0], series[-1]
    if len(series) == 1:
        return Progress("snapshot", split, end=end)
    # Against a reference, the margin of a model that has learned nothing is 0.
    anchored = curves.last("unmoved", split) is not None
    status: Status = "unclear"
    if end.exceeds(0.0 if anchored else start):
        status = "learning"
    elif end.is_below(0.0) if anchored else start.exceeds(end):
        status = "worse"
    if status != "worse" and (fall := _decline(series, split)):
        return Progress("setback", split, start, end, fall)
    for other in others if status == "learning" else ():
        if fall := _decline(curves.series(name, other), other):
            return Progress("overfitting", split, start, end, fall)
    return Progress(status, split, start, end)


def _decline(series: list[Mean], split: str) -> tuple[Mean, Mean, str] | None:
    best = max(series, key=lambda mean: mean.value, default=None)
    return (best, series[-1], split) if best and best.exceeds(series[-1], _CAUTION) else None


def is_solved(curves: OutcomeCurves) -> bool:
    """Whether the latest rewards are nearly all the highest, after some were lower."""
    points, end = curves.points("reward"), curves.last("reward")
    if end is None:
        return False
    low, high = points.select(points["lowest"].bottom_k(1), points["highest"].top_k(1)).row(0)
    return bool(high > low and end.value >= low + _SOLVED * (high - low))
