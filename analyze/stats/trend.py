"""The loss of a split or a group over steps, and whether it changed by more than chance.

Examples are put in buckets by a hash of their id. The differences between the buckets give a
standard error, which is a paired one wherever two steps scored the same examples.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Generic, Literal, TypeVar

import numpy as np
import polars as pl

from analyze.dump.ragged import Ragged
from analyze.examples import ranks
from analyze.objectives.curves import Mean
from analyze.scan import Frames, Job
from analyze.scan.sampling import leading_bits, sampling_key
from analyze.stats.axis import point
from analyze.stats.sums import exact
from dumper import format as fmt

_BUCKETS, _MIN_BUCKETS = 16, 4
_GROUP_BITS = 5  # a run may have many groups, so their steps are pooled more coarsely
_SUMS = ("examples", "targets", "hits", "loss", "log_rank")
_FALSE_ALARM_RATE = 0.01
MIN_CHANGE = 0.02  # a fraction of the loss
MIN_RISE = 0.02  # in nats, since a loss near 0 doubles for no reason
# A window of training steps has this many examples and targets, where the run is long enough.
_WINDOW_EXAMPLES, _WINDOW_TARGETS = 16, 2_000
_MIN_WINDOWS, _MAX_WINDOWS = 5, 24
_SCATTER_POINTS, _MIN_BENDS = 8, 3


@dataclass(frozen=True)
class LossSums(Job):
    """Sums for each point of a curve and each bucket, by split and by group."""

    origin: int

    on_disk = True
    columns = ("step", "split", "reason", "group", "example_id", "label_logprob", *ranks.COLUMNS)

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(pl.col("split") != fmt.PROBE_TRAIN_MODE, reason=fmt.SCHEDULED)
        bucket = (sampling_key(records, ["example_id"]) % _BUCKETS).cast(pl.Int8)
        rows = _example_sums(records, "group", point(self.origin), bucket.alias("bucket"))
        grouped = rows.filter(pl.col("group").is_not_null(), pl.col("targets") > 0)
        grouped = grouped.with_columns(point=leading_bits(pl.col("point"), _GROUP_BITS))
        return self.merge({"splits": rows.drop("group"), "groups": grouped})

    def merge(self, parts: Frames) -> Frames:
        return {
            "splits": sum_steps(parts["splits"], "split", "point", "bucket"),
            "groups": sum_steps(parts["groups"], "split", "group", "point", "bucket"),
        }


def _example_sums(records: pl.DataFrame, *columns: str | pl.Expr | pl.Series) -> pl.DataFrame:
    """The `_SUMS` of each record that has targets, with its split, its step and `columns`."""
    rank = Ragged.of(records["label_rank"]).with_values(
        ranks.ranks_of(records).fill_null(0).to_numpy()
    )
    finite = rank.values > 0  # a target with NaN or +inf logits has no rank
    sums = {
        "targets": finite,
        "hits": rank.values == 1,
        "loss": np.where(finite, exact(-Ragged.of(records["label_logprob"]).values), 0),
        "log_rank": exact(np.log(rank.values.clip(1))),
    }
    rows = records.select(
        "split",
        "step",
        *columns,
        first_step="step",
        examples=pl.repeat(1, pl.len(), dtype=pl.Int64),
        **{name: pl.Series(rank.sum(values)) for name, values in sums.items()},
    )
    return rows.filter(rank.lengths > 0)


def sum_steps(frame: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Sum the rows that have the same `keys`, and keep their first and last step."""
    others = pl.exclude(*keys, "first_step", "step").sum()
    return frame.group_by(keys).agg(pl.col("first_step").min(), pl.col("step").max(), others)


@dataclass(frozen=True)
class Window:
    """The metrics of one evaluation, or of some neighbouring training steps together."""

    first_step: int
    step: int
    examples: int
    targets: int
    top1: float
    nll: float
    mean_rank: float  # geometric

    @property
    def value(self) -> float:
        return self.nll

    @property
    def last_step(self) -> int:
        return self.step


Measurement = Window | Mean  # of a loss, or of a margin or a reward
Source = Literal["batches", "probes", "log"]
MetricName = Literal["loss", "margin", "reward", "chosen", "ability"]
M_co = TypeVar("M_co", bound=Measurement, covariant=True)


@dataclass(frozen=True)
class Trend(Generic[M_co]):
    """How a metric changed on one split.

    Attributes:
        windows: The metric over steps.
        best: The best window, only if the metric has become clearly worse since then.
        improved: Whether the last window is clearly better than the first.
        worsened: Whether the last window is clearly worse than the first.
        still_improving: Whether the last window is clearly better than the one half-way through
            the run. None if there are too few windows to tell.
        source: "batches" for the recorded batches, "probes" for the default probes, and "log" for
            what the training loop logged: every step's loss, or that of a whole evaluation set.
        metric: What the values are. "chosen" is the log-probability per token of chosen answers,
            minus the reference model's. "ability" is `Ability.value`.
        residuals: For each window's last step, what each bucket of examples adds to its error.
    """

    split: str
    windows: tuple[M_co, ...]
    best: M_co | None = None
    improved: bool = False
    worsened: bool = False
    still_improving: bool | None = None
    source: Source = "batches"
    metric: MetricName = "loss"
    residuals: Mapping[int, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def start(self) -> M_co:
        return self.windows[0]

    @property
    def end(self) -> M_co:
        return self.windows[-1]

    def at(self, step: int) -> M_co | None:
        """The window that measured exactly this step."""
        return next((w for w in self.windows if w.first_step == w.last_step == step), None)

    def error(self, first: Measurement, second: Measurement) -> float | None:
        """The standard error of the difference between two windows, or None if it is not known.

        It is a paired error where both windows have the same examples.
        """
        if not {first.last_step, second.last_step} <= self.residuals.keys():
            return None
        difference = self.residuals[first.last_step] - self.residuals[second.last_step]
        buckets = max(int(np.count_nonzero(difference)), 2)
        return math.sqrt((difference**2).sum() * buckets / (buckets - 1))


def fixed_trend(records: pl.DataFrame) -> Trend[Window] | None:
    """The trend of one set of default probes. None if it has no target with finite logits.

    Args:
        records: The set's rows from `read_probes`, of all steps.
    """
    rows = _example_sums(records, "example_id").filter(pl.col("targets") > 0)
    # A set grows while its rows come in, and can shrink to save memory. Only the rows that every
    # step has are comparable. The base model's step always counts, however few rows it has.
    size, step = pl.len().over("step"), pl.col("step")
    rows = rows.filter((2 * size >= size.last()) | (step == step.min()))
    rows = rows.filter(step.n_unique().over("example_id") == step.n_unique())
    if rows.is_empty():
        return None
    rows = rows.with_columns(point="step", bucket=pl.col("example_id").rank("dense") - 1)
    trend = loss_trend(rows.with_columns(split=pl.lit(fmt.PROBE)))
    return replace(trend, split=rows["split"][0], source="probes")


def loss_trend(rows: pl.DataFrame, num_trends: int = 1, test: bool = True) -> Trend[Window]:
    """The trend of one split, or of one group in one split.

    Args:
        rows: Its rows of `LossSums` that have targets.
        num_trends: How many trends are tested together. They share one rate of false alarms.
        test: If False, only the windows are computed.
    """
    split = rows["split"][0]
    _, at = np.unique(rows["point"].to_numpy(), return_inverse=True)
    by_point = {name: np.bincount(at, rows[name].to_numpy()) for name in _SUMS}
    window_of_point = _assign_windows(split, by_point)
    window = window_of_point[at]
    bucket = rows["bucket"].to_numpy().astype(np.int64)
    count, width = window.max() + 1, max(_BUCKETS, bucket.max() + 1)
    cell = window * width + bucket
    sums = {
        name: np.bincount(cell, rows[name].to_numpy(), count * width).reshape(count, width)
        for name in _SUMS
    }
    examples, targets, hits, loss, log_rank = (sums[name].sum(1) for name in _SUMS)
    firsts, lasts, nll = rows["first_step"].to_numpy(), rows["step"].to_numpy(), loss / targets
    windows = tuple(
        Window(
            int(firsts[window == i].min()),
            int(lasts[window == i].max()),
            int(examples[i]),
            int(targets[i]),
            float(hits[i] / targets[i]),
            float(nll[i]),
            math.exp(log_rank[i] / targets[i]),
        )
        for i in range(count)
    )
    if not test or count < 2 or not np.isfinite(nll).all():
        return Trend(split, windows)
    scatter = _scatter(by_point["loss"] / by_point["targets"])
    # The best of many windows is also low by luck, so a rise needs more evidence than a fall.
    residuals = (sums["loss"] - sums["targets"] * nll[:, None]) / targets[:, None]
    rose, fell = _compare_with_last(
        sums["loss"],
        sums["targets"],
        residuals,
        scatter / np.sqrt(np.bincount(window_of_point)),
        _FALSE_ALARM_RATE / num_trends / (count - 1),
    )
    middle = sum(2 * item.step <= windows[0].first_step + windows[-1].step for item in windows) - 1
    best = windows[nll.argmin()] if rose.any() else None
    still_improving = bool(fell[middle]) if middle > 0 else None
    trend = Trend(split, windows, best, bool(fell[0]), bool(rose[0]), still_improving)
    return replace(
        trend, residuals={w.step: row for w, row in zip(windows, residuals, strict=True)}
    )


def _assign_windows(split: str, by_point: dict[str, np.ndarray]) -> np.ndarray:
    """Each point's window. Evaluations stay apart, so that the best one can be named."""
    examples, targets, loss = (by_point[name] for name in ("examples", "targets", "loss"))
    if split != fmt.TRAIN:
        # A pass over a corpus scores one fixed model: its steps only count batches.
        return np.arange(len(examples)) * (split != fmt.CORPUS)
    fraction = np.clip(_WINDOW_TARGETS / targets.sum(), 1 / _MAX_WINDOWS, 1 / _MIN_WINDOWS)
    size = min(max(_WINDOW_EXAMPLES, fraction * examples.sum()), examples.sum() / 2)
    held, number, numbers = 0, 0, []
    for count in examples[::-1]:  # from the end, so that the last window is full
        if held >= size:
            number, held = number + 1, 0
        numbers.append(number)
        held += count
    windows = number - np.array(numbers[::-1])
    if held < size / 2 and number > 1:  # the first window is only a remainder
        windows, number = (windows - 1).clip(0), number - 1
    # A model that is trained from scratch improves so fast that its first step must stand alone.
    final_nll = loss[windows == number].sum() / targets[windows == number].sum()
    if (windows == 0).sum() > 1 and loss[0] / targets[0] > 2 * final_nll:
        windows[1:] += 1
    return windows


def _scatter(curve: np.ndarray) -> float:
    """How far late points stray from their neighbours. Batches grouped by length stray widely."""
    bends = np.abs(np.diff(curve[-max(len(curve) // 2, _SCATTER_POINTS) :], 2))
    # For normal noise, the median of a second difference is 1.65 standard deviations.
    return float(np.median(bends)) / 1.65 if len(bends) >= _MIN_BENDS else 0.0


def _compare_with_last(
    loss: np.ndarray,
    targets: np.ndarray,
    residuals: np.ndarray,
    scatter: np.ndarray,
    rise_rate: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each window, whether the loss has clearly risen since then, and clearly fallen.

    `loss`, `targets` and `residuals` have a row for each window and a column for each bucket.
    """
    size = targets.sum(1)
    nll, weights = loss.sum(1) / size, targets / size[:, None]
    filled = (targets > 0).sum(1)
    buckets = np.minimum(filled, filled[-1])
    freedom = np.maximum(buckets, _MIN_BUCKETS) - 1
    error = np.where(
        buckets >= _MIN_BUCKETS,
        np.sqrt(((residuals - residuals[-1]) ** 2).sum(1) * (freedom + 1) / freedom),
        np.sqrt(nll**2 / size + nll[-1] ** 2 / size[-1]),  # a loss varies by about its own size
    )
    same_examples = np.isclose(weights, weights[-1]).all(1)
    between_batches = np.where(same_examples, 0, np.hypot(scatter, scatter[-1]))

    def noise(rate: float) -> np.ndarray:
        """The change that chance alone exceeds at this rate."""
        z = -NormalDist().inv_cdf(rate)
        # Student's quantile from the normal one, closely enough to do without scipy.
        t = np.sqrt(freedom * np.expm1(z**2 * (freedom - 1.5) / (freedom - 1) ** 2))
        return np.maximum(t * error, z * between_batches)

    # A few probes give a poor estimate of the error, but a gain on all of them is clear.
    means = loss / targets.clip(1)
    all_gained = same_examples & ((means > means[-1]) | (targets == 0)).all(1)
    rise, minimum = nll[-1] - nll, MIN_CHANGE * nll
    rose = rise > np.maximum(minimum.clip(MIN_RISE), noise(rise_rate))
    fell = all_gained | (-rise > noise(_FALSE_ALARM_RATE))
    return rose, fell & (-rise > minimum)
