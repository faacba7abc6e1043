"""Whether a split's NLL has fallen, by more than its batches differ among themselves."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import polars as pl

from analyze.report.evidence import Evidence
from dumper.format import SCHEDULED

# Small batches are pooled until their figures hold still, but never over much of the run.
_WINDOW_TARGETS = 2_000
_WINDOW_SHARE = 5
_STANDARD_ERRORS = 2.5
_LEAST_CHANGE = 0.02
_SETBACK = 0.1

Direction = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Window:
    """Neighbouring points of a curve, pooled."""

    figures: dict[str, Any]  # a row of the curves
    error: float  # the standard error of its NLL

    @property
    def first_step(self) -> int:
        return self.figures["first_step"]

    @property
    def step(self) -> int:
        return self.figures["step"]

    @property
    def nll(self) -> float:
        return self.figures["nll"]


@dataclass(frozen=True)
class Trend:
    start: Window
    end: Window
    overall: Direction
    middle: Window | None  # about half-way, where the run has points enough
    lately: Direction  # from `middle` to `end`
    best: Window | None  # an earlier window that was clearly better than the end


def trend(evidence: Evidence, split: str) -> Trend | None:
    """None where fewer than two steps have ranks."""
    points = evidence.curve(split).filter(pl.col("nll").is_not_null())
    if not evidence.moves(split) or points.height < 2:
        return None
    size = min(_points_needed(points.reverse()), max(points.height // _WINDOW_SHARE, 1))

    def window(last: int, length: int = size) -> Window:
        first = points["first_step"][max(last - length + 1, 0)]
        return _window(evidence, split, first, points["step"][last])

    start, end = window(0), window(points.height - 1)
    # A model from scratch moves so fast that its first step must stand alone.
    if size > 1 and start.nll < 2 * end.nll:
        start = window(size - 1)
    earlier = points.head(-size)
    half = earlier.filter(pl.col("step") * 2 <= start.first_step + end.step).height
    middle = window(half - 1) if half >= 2 * size else None
    lowest = earlier["nll"].rolling_mean(size).arg_min()
    best = None if lowest is None else window(lowest)
    # The lowest of many windows is low by luck too, so a setback must be larger than a change.
    if best and (_direction(best, end, 1.5) != "worse" or end.nll < best.nll * (1 + _SETBACK)):
        best = None
    lately = _direction(middle, end) if middle else "unclear"
    return Trend(start, end, _direction(start, end), middle, lately, best)


def _points_needed(points: pl.DataFrame) -> int:
    return 1 + sum(seen < _WINDOW_TARGETS for seen in accumulate(points["targets"]))


def _window(evidence: Evidence, split: str, first: int, last: int) -> Window:
    figures = evidence.stats.pooled(split, first, last).row(0, named=True)
    return Window(figures, _standard_error(evidence, figures))


def _standard_error(evidence: Evidence, figures: dict[str, Any]) -> float:
    """Between examples, whose targets are not independent. Their spread comes from the sample."""
    logprobs = pl.col("label_logprob").list.eval(pl.element().filter(pl.element().is_finite()))
    rows = evidence.sample.filter(split=figures["split"], reason=SCHEDULED)
    distance = (pl.col("step").clip(figures["first_step"], figures["step"]) - pl.col("step")).abs()
    # A long run's sample may hold few examples of these very steps: borrow their neighbours.
    rows = rows.filter(distance.rank("min") <= min(figures["examples"], 30))
    sums = rows.select(loss=-logprobs.list.sum().cast(pl.Float64), size=logprobs.list.len())
    loss, size = sums.filter(pl.col("size") > 0).to_numpy().T
    if len(loss) < 2:
        return figures["nll"] / math.sqrt(figures["targets"])
    residuals = loss - size * loss.sum() / size.sum()
    return float(residuals.std(ddof=1) / size.mean() / math.sqrt(figures["examples"]))


def _direction(before: Window, after: Window, caution: float = 1.0) -> Direction:
    change = after.nll - before.nll
    if not math.isfinite(change):
        return "unclear" if math.isnan(change) else "worse" if change > 0 else "better"
    noise = caution * _STANDARD_ERRORS * math.hypot(before.error, after.error)
    if abs(change) <= max(noise, _LEAST_CHANGE * before.nll):
        return "unclear"
    return "worse" if change > 0 else "better"
