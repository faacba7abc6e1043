"""Whether a split's NLL has changed, by more than its examples differ among themselves."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import polars as pl

from analyze.stats.groups import LEAST_CHANGE
from analyze.stats.run_metrics import RunMetrics
from dumper.format import SCHEDULED, TRAIN

# Small batches are pooled until their figures hold still, but never over much of the run.
_WINDOW_TARGETS = 2_000
_LEAST_SHARE, _WINDOW_SHARE = 50, 5  # a fiftieth to a fifth of the points
_STANDARD_ERRORS = 2.5
_SETBACK = 0.1
_SPREAD_EXAMPLES = 30
_LEAST_PAIRS = 3
_SCATTER_POINTS, _LEAST_BENDS = 8, 3

Direction = Literal["better", "worse", "unclear"]


@dataclass(frozen=True, eq=False)
class Window:
    """Neighbouring points of a curve, pooled."""

    figures: dict[str, Any]  # a row of the curves
    examples: pl.DataFrame  # a sample: step, example_id, size in targets, summed loss
    scatter: float  # the standard error that the curve's own zigzag implies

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
    split: str
    start: Window
    end: Window
    overall: Direction
    middle: Window | None  # about half-way, where the run has points enough
    lately: Direction  # from `middle` to `end`
    best: Window | None  # an earlier window that was clearly better than the end
    dip: Window | None = None  # of held-out examples: the same, by any margin beyond noise

    @property
    def risen_from(self) -> Window | None:
        """Where NLL was clearly lower than it is at the end, by any of the tests."""
        windows = [self.best, self.dip, self.middle if self.lately == "worse" else None]
        windows.append(self.start if self.overall == "worse" else None)
        return min(filter(None, windows), key=lambda window: window.nll, default=None)


def trend(run: RunMetrics, split: str) -> Trend | None:
    """None where fewer than two steps have ranks."""
    points = run.curve(split).filter(pl.col("nll").is_not_null())
    if not run.moves(split) or points.height < 2:
        return None
    needed = 1 + sum(seen < _WINDOW_TARGETS for seen in accumulate(points["targets"].reverse()))
    size = min(max(needed, points.height // _LEAST_SHARE), max(points.height // _WINDOW_SHARE, 1))
    losses, scatter = _losses(run, split), _scatter(points["nll"])

    def window(last: int, length: int = size) -> Window:
        first_step, last_step = points["first_step"][last - length + 1], points["step"][last]
        figures = run.stats.pooled(split, first_step, last_step).row(0, named=True)
        # A long run's sample may hold few examples of these very steps: borrow their neighbours.
        distance = (pl.col("step").clip(first_step, last_step) - pl.col("step")).abs()
        near = distance.rank("min") <= min(figures["examples"], _SPREAD_EXAMPLES)
        return Window(figures, losses.filter(near), scatter / math.sqrt(length))

    start, end = window(0, 1), window(points.height - 1)
    # A model from scratch moves so fast that its first step must stand alone.
    if size > 1 and start.nll < 2 * end.nll:
        start = window(size - 1)
    earlier = points.head(-size)
    half = earlier.filter(pl.col("step") * 2 <= start.first_step + end.step).height
    middle = window(half - 1) if half >= 2 * size else None
    lowest = earlier["nll"].rolling_mean(size).arg_min()
    best = None if lowest is None else window(lowest)
    # The lowest of many windows is low by luck too, so a setback must be larger than a change.
    if best and _direction(best, end, 1.5) != "worse":
        best = None
    dip = None if split == TRAIN else best
    if best and end.nll < best.nll * (1 + _SETBACK):
        best = None
    lately = _direction(middle, end) if middle else "unclear"
    return Trend(split, start, end, _direction(start, end), middle, lately, best, dip)


def _scatter(curve: pl.Series) -> float:
    """How far late points stray from their neighbours. Batches grouped by length stray widely."""
    late = curve.tail(max(len(curve) // 2, _SCATTER_POINTS))
    bends = late.diff().diff().abs().to_numpy()
    bends = bends[np.isfinite(bends)]
    # For normal noise, the median of a second difference is 1.65 standard deviations.
    return float(np.median(bends)) / 1.65 if len(bends) >= _LEAST_BENDS else 0.0


def _losses(run: RunMetrics, split: str) -> pl.DataFrame:
    logprobs = pl.col("label_logprob").list.eval(pl.element().filter(pl.element().is_finite()))
    return (
        run.sample.lazy()
        .filter(split=split, reason=SCHEDULED)
        .select(
            "step",
            "example_id",
            size=logprobs.list.len(),
            loss=-logprobs.list.sum().cast(pl.Float64),
        )
        .filter(pl.col("size") > 0)
        .collect()
    )


def _standard_error(examples: pl.DataFrame, count: int) -> float:
    """Of the NLL of `count` examples like these. One example's targets are not independent."""
    loss, size = examples.select("loss", "size").to_numpy().T
    residuals = loss - size * loss.sum() / size.sum()
    return float(residuals.std(ddof=1) / size.mean() / math.sqrt(count))


def _noise(before: Window, after: Window) -> float:
    """The standard error of the change in NLL: far smaller where the examples are the same."""
    first, second = (
        window.examples.filter(pl.col("step").is_between(window.first_step, window.step))
        .group_by("example_id")
        .agg(pl.col("size", "loss").mean())
        for window in (before, after)
    )
    pairs = first.join(second, on=("example_id", "size"))
    if pairs.height >= _LEAST_PAIRS and pairs.height == first.height == second.height:
        changes = pairs.with_columns(loss=pl.col("loss_right") - pl.col("loss"))
        # Three probes give a poor error, but a gain on every one of them is plain.
        return 0.0 if (changes["loss"] < 0).all() else _standard_error(changes, pairs.height)
    errors = (
        _standard_error(window.examples, window.figures["examples"])
        if window.examples.height > 1
        else window.nll / math.sqrt(window.figures["targets"])
        for window in (before, after)
    )
    return max(math.hypot(*errors), math.hypot(before.scatter, after.scatter))


def _direction(before: Window, after: Window, caution: float = 1.0) -> Direction:
    change = after.nll - before.nll
    if not math.isfinite(change):
        return "unclear" if math.isnan(change) else "worse" if change > 0 else "better"
    noise = caution * _STANDARD_ERRORS * _noise(before, after)
    if abs(change) <= max(noise, LEAST_CHANGE * before.nll):
        return "unclear"
    return "worse" if change > 0 else "better"
