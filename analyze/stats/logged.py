"""Trends of the losses that the training loop logged: at every step, and at each evaluation."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.objectives.curves import Mean
from analyze.scan import scan
from analyze.stats import scalars
from analyze.stats.trend import MIN_CHANGE, MIN_RISE, Trend, Window
from dumper import format as fmt

_WINDOWS, _MIN_WINDOW_STEPS = 4, 3
_OPENING_STEPS = (1, 2, 4, 8, 16, 32, 64)
_RISE_ERRORS = 2.5


@dataclass(frozen=True, eq=False)
class Log:
    """The scalars that a run logged."""

    values: pl.DataFrame  # split, name, step, value
    warmup_end: int | None

    @classmethod
    def of(cls, dump: Dump) -> "Log":
        sums = scan(dump, scalars.ScalarSums(dump.first_step))
        values = scalars.scalar_curves(sums).drop_nulls("value")
        # A logged value is about whole batches, so it says nothing about a selection of groups.
        values = values.clear() if dump.groups else values
        return cls(values, scalars.events(sums, (), ()).warmup_end)

    def series(self, name: str, split: str = fmt.TRAIN) -> dict[int, float]:
        """A scalar's finite values by step. An evaluation's "loss" is the trainer's "eval_loss"."""
        name = name if split == fmt.TRAIN else f"{split}_{name}"
        return dict(self.values.filter(split=split, name=name).select("step", "value").rows())

    @property
    def is_warming_up(self) -> bool:
        """Whether the learning rate was still rising at the last step."""
        rates = list(self.series(fmt.LEARNING_RATE).values())
        return len(rates) > 1 and rates[-1] > max(rates[:-1])

    def training_trend(self) -> Trend[Mean] | None:
        """The mean training loss in each quarter of the run. None if too few steps have one."""
        series = self.series(fmt.LOSS)
        if len(series) < _WINDOWS * _MIN_WINDOW_STEPS:
            return None
        steps, losses = np.array(list(series)), np.array(list(series.values()))
        # Differences between neighbours measure the noise of a batch without the trend.
        late = losses[len(losses) // _WINDOWS :]
        noise = math.sqrt((np.diff(late) ** 2).mean() / 2)

        def mean(at: np.ndarray) -> Mean:
            error = noise / math.sqrt(len(at))
            return Mean(float(losses[at].mean()), error, len(at), *steps[at[[0, -1]]].tolist())

        def fell(first: Mean, second: Mean) -> bool:
            return first.exceeds(second) and second.value < first.value * (1 - MIN_CHANGE)

        first, *rest = np.array_split(np.arange(len(steps)), _WINDOWS)
        windows = [mean(first), *map(mean, rest)]
        end = windows[-1]
        if not fell(windows[0], end):  # a gain in the first few steps is lost in a quarter's mean
            sizes = (size for size in _OPENING_STEPS if size < len(first))
            if size := next((size for size in sizes if fell(mean(first[:size]), end)), 0):
                windows[:1] = mean(first[:size]), mean(first[size:])
        improved, worsened = fell(windows[0], end), fell(end, windows[0])
        still_improving = fell(windows[-3], end)
        return Trend(fmt.TRAIN, tuple(windows), None, improved, worsened, still_improving, "log")

    def evaluated_splits(self) -> list[str]:
        """The splits whose loss the trainer logged."""
        splits = set(self.values["split"]) - {fmt.TRAIN}
        return sorted(split for split in splits if self.series(fmt.LOSS, split))

    def evaluation_trend(self, split: str, sample: Trend[Window] | None) -> Trend[Mean]:
        """The loss on a whole evaluation set.

        Args:
            split: One of `evaluated_splits`.
            sample: The trend of some examples of that set, which tells how noisy its loss is.
        """
        series = self.series(fmt.LOSS, split)
        size = int(max(self.series("samples", split).values(), default=0))
        residuals = {}
        if sample:
            size = max(size, sample.end.examples)
            scale = math.sqrt(sample.end.examples / size)
            residuals = {step: scale * values for step, values in sample.residuals.items()}
        windows = tuple(Mean(value, 0.0, size, step, step) for step, value in series.items())
        trend = Trend(split, windows, source="log", residuals=residuals)

        def is_higher(high: Mean, low: Mean, least: float = 0.0) -> bool:
            noise = _RISE_ERRORS * (trend.error(high, low) or 0.0)
            return high.value - low.value > max(MIN_CHANGE * abs(low.value), least, noise)

        start, end, best = trend.start, trend.end, min(windows, key=lambda window: window.value)
        middle = [w for w in windows[1:] if 2 * w.last_step <= start.last_step + end.last_step]
        return replace(
            trend,
            best=best if is_higher(end, best, MIN_RISE) else None,
            improved=is_higher(start, end),
            worsened=is_higher(end, start, MIN_RISE),
            still_improving=is_higher(middle[-1], end) if middle else None,
        )
