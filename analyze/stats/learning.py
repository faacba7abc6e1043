"""Has the model learned? The checks, the report and the data tools all take the answer from here.

- `assess_learning`: whether the loss, the margin or the reward improved, and what got worse.
- `learned_steps`: from which step on the model's predictions are good enough to use.
- `unigram_loss` and `beats_unigram`: whether the model knows more than token frequencies.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.objectives import kind_of
from analyze.objectives.curves import OutcomeCurves, OutcomeSums
from analyze.scan import Job, scan
from analyze.scan.sampling import leading_bits
from analyze.stats import Statistics, groups
from analyze.stats.groups import Groups
from analyze.stats.trend import LossSums, Measurement, Trend, loss_trend, sum_steps
from dumper import format as fmt

Status = Literal[
    "learning", "early", "overfitting", "forgetting", "uneven", "setback", "worse", "unclear",
    "non-finite", "snapshot", "scored", "no-targets",
]  # fmt: skip
MetricName = Literal["loss", "margin", "reward"]

_METRICS: dict[str, MetricName] = {fmt.PREFERENCE: "margin", fmt.REWARD: "reward"}
_SPLIT_ORDER = {fmt.TRAIN: 0, fmt.CORPUS: 1, fmt.EVAL: 2, fmt.PROBE: 4, fmt.PROBE_TRAIN_MODE: 5}
_MIN_SETBACK = 0.1  # a smaller rise in training loss is usually due to harder batches
_MIN_SERIOUS_RISE = 0.05  # eval loss often ends a little above its lowest in a healthy run
_MIN_PAIRS = 16  # the margin of fewer is too often negative by chance
_BEST_CAUTION = 1.5  # the best of several margins or rewards is also high by luck
# The ten most frequent tokens are all that the model has learned, if they are this fraction of its
# predictions, and this much more than their fraction of the labels.
_FREQUENT_FRACTION, _FREQUENT_EXCESS = 0.8, 0.3
# Predictions are good enough at this fraction of the best top-1 accuracy. A language model's
# accuracy depends more on the text, so its threshold is lower.
_FRACTION_OF_BEST = {"seq2seq": 0.85, "causal": 0.75, "masked": 0.75}
_ACCURACY_TARGETS, _ACCURACY_BITS = 2_000, 6


@dataclass(frozen=True)
class Learning:
    """Whether a run has learned. Each problem in it is also a finding of `analyze.diagnose`.

    Attributes:
        status: The verdict, which is `summary.learning` in the JSON report.
        metric: What training is meant to improve.
        trends: The metric's trend in each split, the main split first.
        trend: The one that shows most clearly whether the model improved.
        groups: The loss of each data group.
        overfit: The held-out split that got worse while the training split got better.
        declines: The other splits that got worse.
        non_finite: The splits whose logits are NaN or infinite, each with the first such step.
    """

    status: Status
    metric: MetricName
    trends: Mapping[str, Trend[Measurement]]
    trend: Trend[Measurement] | None
    groups: Groups
    overfit: Trend[Measurement] | None = None
    declines: tuple[Trend[Measurement], ...] = ()
    non_finite: Mapping[str, int] = field(default_factory=dict)

    def is_serious(self, trend: Trend[Measurement] | None) -> bool:
        """Whether a trend has got worse by enough to be a warning, and not only a note."""
        if trend is None or trend.best is None:
            return False
        return self.metric != "loss" or trend.end.value > trend.best.value * (1 + _MIN_SERIOUS_RISE)


def jobs(dump: Dump) -> list[Job]:
    """The jobs that `assess_learning` runs, so that a caller can run them together with its own."""
    return groups.jobs(dump) + [OutcomeSums(dump.first_step)] * (kind_of(dump) in _METRICS)


def ordered_splits(splits: Iterable[str]) -> tuple[str, ...]:
    """The splits with training first and probes last. The first one is the main split."""
    return tuple(sorted(set(splits), key=lambda split: (_SPLIT_ORDER.get(split, 3), split)))


def assess_learning(dump: Dump, statistics: Statistics | None = None) -> Learning:
    """Decide whether a run has learned, from all of its recorded steps.

    Args:
        dump: A run of any kind: supervised, preference, reward or classification.
        statistics: The run's statistics, if they have been computed. With them, "learning" is
            "early" while the model only predicts the most frequent tokens.
    """
    sums = scan(dump, LossSums(dump.first_step))["splits"]
    splits, metric = ordered_splits(sums["split"].unique()), _METRICS.get(kind_of(dump), "loss")
    main = splits[0] if splits else fmt.TRAIN
    trends = _loss_trends(dump, sums) if metric == "loss" else _outcome_trends(dump, metric)
    non_finite = {s: step for s in splits if (step := _non_finite_since(sums, s)) is not None}
    by_group = groups.by_group(dump, main, test=metric == "loss")
    found = Learning("no-targets", metric, trends, None, by_group, non_finite=non_finite)
    if main in non_finite:
        return replace(found, status="non-finite")
    if not trends:
        return found
    found = _find_declines(found)
    found = replace(found, status=_status(found))
    if found.status == "learning" and statistics and _only_frequent_tokens(found, statistics):
        return replace(found, status="early")
    return found


def _loss_trends(dump: Dump, sums: pl.DataFrame) -> dict[str, Trend[Measurement]]:
    trends: dict[str, Trend[Measurement]] = {}
    scored = sums.filter(pl.col("targets") > 0)
    for split in ordered_splits(scored["split"].unique()):
        rows = scored.filter(split=split)
        sizes = rows.group_by("point").agg(pl.sum("examples")).sort("point").tail(2).rows()
        # The last evaluation of a live run may be unfinished.
        if split not in fmt.TRAINING_SPLITS and not dump.ended and sizes[-1][1] < sizes[0][1]:
            rows = rows.filter(pl.col("point") < sizes[-1][0])
        trends[split] = loss_trend(rows)
    return trends


def _outcome_trends(dump: Dump, metric: str) -> dict[str, Trend[Measurement]]:
    curves, trends = OutcomeCurves.of(dump), dict[str, Trend[Measurement]]()
    for split in curves.splits:
        if not (series := curves.series(metric, split)):
            continue
        start, end, best = series[0], series[-1], max(series, key=lambda mean: mean.value)
        improved, worsened = end.exceeds(start), start.exceeds(end)
        # Against a reference model, the margin of a model that has learned nothing is 0.
        if curves.last("unmoved", split) and (len(series) > 1 or split != fmt.TRAIN):
            improved, worsened = end.exceeds(0.0), end.count >= _MIN_PAIRS and end.is_below(0.0)
        declined = worsened or best.exceeds(end, _BEST_CAUTION)
        trends[split] = Trend(split, tuple(series), best if declined else None, improved, worsened)
    return trends


def _non_finite_since(sums: pl.DataFrame, split: str) -> int | None:
    """The step from which no target of the split has finite logits."""
    rows = sums.filter(split=split)
    last_finite = max(rows.filter(pl.col("targets") > 0)["point"], default=-1)
    return min(rows.filter(pl.col("point") > last_finite)["first_step"], default=None)


def _find_declines(found: Learning) -> Learning:
    main, *others = found.trends.values()
    held_out = [trend for trend in others if trend.best]
    held_out.sort(key=found.is_serious, reverse=True)
    if _has_declined(found, main, others):
        return replace(found, trend=main, declines=(main, *held_out))
    # The gain of a fine-tune is lost in the noise of its batches, but shows on fixed examples.
    clearest = next((t for t in (main, *others) if t.improved), held_out[0] if held_out else main)
    held_out = [trend for trend in held_out if not _is_forgetting(found.groups, trend.split)]
    change = main.end.value - main.start.value
    trained = main.split == fmt.TRAIN and (change < 0 if found.metric == "loss" else change > 0)
    # The user's probes may be training examples, so they cannot show overfitting.
    overfit = next((trend for trend in held_out if trained and trend.split != fmt.PROBE), None)
    declines = tuple(trend for trend in held_out if trend is not overfit)
    return replace(found, trend=clearest, overfit=overfit, declines=declines)


def _has_declined(
    found: Learning, main: Trend[Measurement], others: list[Trend[Measurement]]
) -> bool:
    """Whether the model got worse on the main split, and its batches did not just get harder."""
    if main.best is None or found.metric != "loss" or main.split != fmt.TRAIN:
        return main.best is not None
    if main.end.value < main.best.value * (1 + _MIN_SETBACK):
        return False
    recent = (trend for trend in others if trend.end.last_step >= main.end.first_step)
    if any(trend.improved and not trend.best for trend in recent):
        return False
    by_group = found.groups.trends_in(fmt.TRAIN)
    return not found.groups.mix_changed or len(by_group) < 2 or any(t.best for t in by_group)


def _is_forgetting(found: Groups, split: str) -> bool:
    """Whether only groups that the model is no longer trained on got worse in the split."""
    statuses = {g.status for g in found.declining if g.decline and g.decline.split == split}
    return statuses == {"forgotten"}


def _status(found: Learning) -> Status:
    trend, by_group = found.trend, found.groups
    assert trend
    if trend in found.declines and found.is_serious(trend):
        return "worse" if trend.worsened else "setback"
    worse_groups = [group for group in by_group.each if found.is_serious(group.decline)]
    if any(group.status == "forgotten" for group in worse_groups):
        return "forgetting"
    if found.is_serious(found.overfit):
        return "overfitting"
    if worse_groups or found.non_finite or any(map(found.is_serious, found.declines)):
        return "uneven"
    if trend.improved:
        return "learning"
    if len(trend.windows) == 1:
        return "scored" if trend.split == fmt.CORPUS else "snapshot"
    # Harder data can hide in the mean that each group has improved.
    remixed = by_group.mix_changed and any(t.improved for t in by_group.trends_in(trend.split))
    return "learning" if remixed else "unclear"


def _only_frequent_tokens(found: Learning, statistics: Statistics) -> bool:
    main = next(iter(found.trends.values()))
    if found.metric != "loss" or found.trend is not main:
        return False
    in_labels = float(statistics.frequent.filter(split=main.split)["share"].sum())
    end = statistics.pooled(main.split, main.end.first_step, main.end.last_step)
    return bool(end["frequent_share"][0] > max(_FREQUENT_FRACTION, in_labels + _FREQUENT_EXCESS))


@dataclass(frozen=True)
class LearnedSteps:
    """The steps at which the model was near its best, with the targets of training or a corpus."""

    first_step: int
    last_step: int
    targets: int  # from `first_step` on
    left_out: int  # targets before `first_step`
    top1: float
    rising: bool  # the accuracy was still rising fast at the end


def learned_steps(dump: Dump) -> LearnedSteps:
    """Find the step from which a language model's top-k predictions are good enough to use.

    Args:
        dump: A run whose task is seq2seq, causal or masked.
    """
    sums = scan(dump, LossSums(dump.first_step))["splits"]
    sums = sums.filter(pl.col("split").is_in(fmt.TRAINING_SPLITS), pl.col("targets") > 0)
    sums = sums.with_columns(point=leading_bits(pl.col("point"), _ACCURACY_BITS)).drop("bucket")
    points = sum_steps(sums, "split", "point").sort("first_step")
    if points.is_empty():
        return LearnedSteps(0, 0, 0, 0, 0.0, False)
    trained = points.filter(split=fmt.TRAIN)
    first, rising = points["first_step"][0], False
    # A pass over a corpus scores one fixed model, so none of its steps is too early.
    if trained.height > 1:
        accuracy = _smoothed_accuracy(trained["hits"].to_numpy(), trained["targets"].to_numpy())
        if start := int(np.argmax(accuracy >= _FRACTION_OF_BEST[dump.task] * accuracy.max())):
            first = trained["first_step"][start]
            rising = first > 0.6 * trained["step"][-1]
    kept = points.filter(pl.col("step") >= first)
    targets = int(kept["targets"].sum())
    left_out = int(points["targets"].sum()) - targets
    top1 = int(kept["hits"].sum()) / targets
    return LearnedSteps(first, max(points["step"]), targets, left_out, top1, rising)


def _smoothed_accuracy(hits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each point's top-1 accuracy. A point with few targets is pooled with those before it."""
    all_hits, all_targets = np.append(0, hits.cumsum()), np.append(0, targets.cumsum())
    window = min(max(_ACCURACY_TARGETS, all_targets[-1] // 30), all_targets[-1] // 8)
    start = (np.searchsorted(all_targets, all_targets[1:] - max(window, 1), "right") - 1).clip(0)
    return (all_hits[1:] - all_hits[start]) / (all_targets[1:] - all_targets[start])


def unigram_loss(counts: np.ndarray) -> float:
    """The loss of a model that knows only `counts`: how often each token is the label."""
    return float(-(counts * np.log(counts / counts.sum())).sum() / counts.sum())


def beats_unigram(counts: np.ndarray, loss: float, top1: float) -> bool:
    """Whether a model has learned more than how frequent each token is.

    Args:
        counts: How often each token is the label. None may be 0.
        loss: The model's mean loss (NLL) on those labels.
        top1: Its top-1 accuracy. An overconfident model can have a high loss and still rank well.
    """
    return bool(loss < unigram_loss(counts) or top1 > 2 * counts.max() / counts.sum())
