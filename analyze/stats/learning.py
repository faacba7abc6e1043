"""Has the model learned? The checks, the report and the data tools all take the answer from here.

- `assess_learning`: whether the model improved, overfit or forgot, and which checkpoint is best.
- `learned_steps`: from which step on the model's predictions are good enough to use.
- `unigram_loss` and `beats_unigram`: whether the model knows more than token frequencies.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Literal

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.probes import read_checkpoints
from analyze.objectives import kind_of
from analyze.objectives.curves import Mean, OutcomeSums
from analyze.scan import Job, scan
from analyze.scan.sampling import leading_bits
from analyze.stats import Statistics, groups, measurements
from analyze.stats.answers import Answer
from analyze.stats.checkpoints import Checkpoints, rank_checkpoints
from analyze.stats.groups import Groups
from analyze.stats.logged import Log
from analyze.stats.measurements import MIN_ROWS, AnyTrend, ordered_splits
from analyze.stats.probes import ProbeHistory
from analyze.stats.scalars import ScalarSums
from analyze.stats.scorings import DefaultProbes, score_probes
from analyze.stats.trend import (
    LossSums,
    MetricName,
    Trend,
    Window,
    sum_steps,
)
from dumper import format as fmt

Status = Literal[
    "learning", "early", "not-learning", "overfitting", "forgetting", "chosen-falling", "uneven",
    "setback", "worse", "unclear", "non-finite", "snapshot", "scored", "no-targets",
]  # fmt: skip

_METRICS: dict[str, MetricName] = {fmt.PREFERENCE: "margin", fmt.REWARD: "reward"}
_MIN_SETBACK = 0.1  # a smaller rise in training loss is usually due to harder batches
_MIN_SERIOUS_RISE = 0.05  # eval loss often ends a little above its lowest in a healthy run
# A rise too small for the tests of `Trend` is still a note, if it lasts this many evaluations and
# adds up to this fraction.
_MIN_RISES, _MIN_STEADY_RISE = 5, 0.005
_MIN_ACCURACY_LOSS = 0.03  # a classifier that loses less has only become overconfident
# A run is not learning if its loss fell by less than the first fraction, and noise cannot hide a
# fall by the second. A loss below `_SOLVED_LOSS` has no need to fall.
_MAX_GAIN, _MAX_HIDDEN_GAIN, _SOLVED_LOSS = 0.01, 0.025, 0.1
# The steps that a run needs before that is judged: once it has ended, and while it goes on.
_MIN_STEPS, _MIN_LIVE_STEPS, _MIN_PLANNED_FRACTION = 15, 100, 0.1
_UNPAIRED_CAUTION = 2  # the noise of different batches is itself only estimated
_MIN_LOGGED_STEPS = 40  # different batches need more steps than fixed rows
_MIN_ANSWERS, _POOR_FRACTION = 3, 0.3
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
        trends: The metric's trend in each split, the main split first. Each is the most reliable
            one that the dump has: see `Trend.source`.
        trend: The one that shows most clearly whether the model improved.
        groups: The loss of each data group.
        overfit: The held-out split that got worse while the training split got better.
        steady_rises: How many evaluations in a row `overfit` rose at, if that is the only evidence
            for it. Otherwise 0.
        declines: The other splits that got worse.
        non_finite: The splits whose logits are NaN or infinite, each with the first such step.
        stalled: The training loss, if it has had enough steps to fall and has not.
        is_too_short: Whether the run is too short for that, or is still warming up.
        accuracy_holds: A classifier's accuracy at the best step of `overfit` and at its end, if
            only the loss got worse.
        chosen: In a preference run, how likely the chosen answers are. It has a `best` window if
            they have become much less likely.
        ability: General ability over steps. It has a `best` window if the model has forgotten.
        probes: The results of the default probes.
        checkpoints: The saved checkpoints, and the best of them.
        output: The step of the last answers that the model generated for its own task, and those.
    """

    status: Status
    metric: MetricName
    trends: Mapping[str, AnyTrend]
    trend: AnyTrend | None
    groups: Groups
    overfit: AnyTrend | None = None
    steady_rises: int = 0
    declines: tuple[AnyTrend, ...] = ()
    non_finite: Mapping[str, int] = field(default_factory=dict)
    stalled: AnyTrend | None = None
    is_too_short: bool = False
    accuracy_holds: tuple[float, float] | None = None
    chosen: AnyTrend | None = None
    ability: Trend[Mean] | None = None
    probes: DefaultProbes = field(default_factory=DefaultProbes)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    output: tuple[int, tuple[Answer, ...]] = (0, ())

    @property
    def held_out(self) -> list[AnyTrend]:
        """The trends of the evaluation sets. The user's probes may be training examples."""
        return [t for t in self.trends.values() if t.split not in (*fmt.TRAINING_SPLITS, fmt.PROBE)]

    @property
    def evidence(self) -> tuple[AnyTrend, ...]:
        """The trends that decided `status`, the most important first. All have the same metric."""
        forgotten = self.ability if self.ability and self.ability.best else None
        own = {"forgetting": forgotten, "chosen-falling": self.chosen, "overfitting": self.overfit}
        first = (own | {"not-learning": self.stalled}).get(self.status) or self.trend
        if first is None:
            return ()
        others = (t for t in self.trends.values() if t.split != first.split and len(t.windows) > 1)
        return first, *(trend for trend in others if trend.metric == first.metric)

    @property
    def poor_answers(self) -> tuple[Answer, ...]:
        """The answers of `output` that loop or do not stop, if there are many of them."""
        answers = self.output[1]
        poor = tuple(answer for answer in answers if answer.repeats or answer.overran)
        is_common = len(answers) >= _MIN_ANSWERS and len(poor) >= _POOR_FRACTION * len(answers)
        return poor if is_common else ()

    def is_serious(self, trend: AnyTrend | None) -> bool:
        """Whether a trend has got worse by enough to be a warning, and not only a note."""
        if trend is None or trend.best is None:
            return False
        if trend is self.overfit and (self.accuracy_holds or self.steady_rises):
            return False
        return self.metric != "loss" or trend.end.value > trend.best.value * (1 + _MIN_SERIOUS_RISE)


def jobs(dump: Dump) -> list[Job]:
    """The jobs that `assess_learning` runs, so that a caller can run them together with its own."""
    first = dump.first_step
    outcomes: list[Job] = [OutcomeSums(first)] if kind_of(dump) in _METRICS else []
    return [*groups.jobs(dump), ScalarSums(first), ProbeHistory(first), *outcomes]


def assess_learning(
    dump: Dump, statistics: Statistics | None = None, ignore: Collection[str] = ()
) -> Learning:
    """Decide whether a run has learned, from all of its recorded steps.

    Args:
        dump: A run of any kind: supervised, preference, reward or classification.
        statistics: The run's statistics, if they have been computed. With them, "learning" is
            "early" while the model only predicts the most frequent tokens.
        ignore: The codes of the findings that the user ignores. With "forgetting", general ability
            is still measured, but it decides neither the status nor the best checkpoint.
    """
    sums = scan(dump, LossSums(dump.first_step))["splits"]
    splits, metric = ordered_splits(sums["split"].unique()), _METRICS.get(kind_of(dump), "loss")
    main = splits[0] if splits else fmt.TRAIN
    log, probes, is_narrow = Log.of(dump), score_probes(dump), "forgetting" in ignore
    recorded = measurements.loss_trends(dump, sums) if metric == "loss" else {}
    held_out = measurements.held_out_losses(recorded, log, probes)
    trends = (
        measurements.outcome_trends(dump, metric)
        if metric != "loss"
        else dict[str, AnyTrend](recorded)
    )
    found = Learning(
        "no-targets",
        metric,
        trends,
        None,
        groups.by_group(dump, main, test=metric == "loss"),
        non_finite={s: step for s in splits if (step := _non_finite_since(sums, s)) is not None},
        is_too_short=_is_too_short(dump, log),
        chosen=measurements.chosen_trend(dump, probes) if metric == "margin" else None,
        ability=measurements.ability_trend(probes),
        probes=probes,
        checkpoints=rank_checkpoints(
            read_checkpoints(dump), next(iter(held_out.values()), []), probes, is_narrow
        ),
        output=measurements.last_output(dump, probes),
    )
    if main in found.non_finite:
        return replace(found, status="non-finite")
    if not trends:
        return found
    logged = log.training_trend()
    if metric == "loss" and main == fmt.TRAIN:
        trends = trends | {split: measurements.most_telling(own) for split, own in held_out.items()}
        found = replace(found, trends={split: trends[split] for split in ordered_splits(trends)})
    found = _find_steady_rise(_find_declines(found, logged))
    found = replace(
        found,
        stalled=_find_stall(found, logged),
        accuracy_holds=_steady_accuracy(dump, found.overfit, recorded, log, probes),
    )
    found = replace(found, status=_status(replace(found, ability=None) if is_narrow else found))
    if found.status == "learning" and statistics and _only_frequent(recorded.get(main), statistics):
        return replace(found, status="early")
    return found


def _non_finite_since(sums: pl.DataFrame, split: str) -> int | None:
    """The step from which no target of the split has finite logits."""
    rows = sums.filter(split=split)
    last_finite = max(rows.filter(pl.col("targets") > 0)["point"], default=-1)
    return min(rows.filter(pl.col("point") > last_finite)["first_step"], default=None)


def _find_declines(found: Learning, logged: AnyTrend | None) -> Learning:
    main, *others = found.trends.values()
    held_out = [trend for trend in others if trend.best]
    held_out.sort(key=found.is_serious, reverse=True)
    declined = _has_declined(found, main, others)
    if found.metric == "loss" and main.split == fmt.TRAIN:
        main, declined = measurements.training_trend(found.probes, main, logged, declined)
        found = replace(found, trends={**found.trends, fmt.TRAIN: main})
    if declined:
        return replace(found, trend=main, declines=(main, *held_out))
    clearest = next((t for t in (main, *others) if t.improved), held_out[0] if held_out else main)
    held_out = [trend for trend in held_out if not _is_forgetting(found.groups, trend.split)]
    change = main.end.value - main.start.value
    trained = main.split == fmt.TRAIN and (change < 0 if found.metric == "loss" else change > 0)
    overfit = next((trend for trend in held_out if trained and trend in found.held_out), None)
    declines = tuple(trend for trend in held_out if trend is not overfit)
    return replace(found, trend=clearest, overfit=overfit, declines=declines)


def _find_steady_rise(found: Learning) -> Learning:
    """Find a held-out loss that has risen only a little, but at one evaluation after another."""
    main = found.trends.get(fmt.TRAIN)
    if found.metric != "loss" or found.overfit or found.declines or not (main and main.improved):
        return found
    for trend in found.held_out:
        best = min(trend.windows, key=lambda window: window.value)
        since = [window.value for window in trend.windows if window.last_step >= best.last_step]
        rose = [later > earlier for earlier, later in pairwise(since)]
        rises = max((sum(streak) for _, streak in groupby(rose)), default=0)
        # Among many noisy evaluations, a few rise in a row by chance.
        is_steady = rises >= max(_MIN_RISES, len(rose) / 2) and not trend.best
        if is_steady and trend.end.value > best.value * (1 + _MIN_STEADY_RISE):
            risen = replace(trend, best=best)
            return replace(
                found,
                trends={**found.trends, trend.split: risen},
                trend=risen if found.trend is trend else found.trend,
                overfit=risen,
                steady_rises=rises,
            )
    return found


def _is_too_short(dump: Dump, log: Log) -> bool:
    """Whether a healthy run could also show no gain: at its very start, or in a late part."""
    planned = dump.header.settings.get("max_steps")
    least = _MIN_STEPS if dump.ended else _MIN_LIVE_STEPS + (log.warmup_end or 0)
    if isinstance(planned, int):
        least = max(least, int(_MIN_PLANNED_FRACTION * planned))
    return dump.first_step > _MIN_STEPS or dump.last_step < least or log.is_warming_up


def _find_stall(found: Learning, logged: AnyTrend | None) -> AnyTrend | None:
    """The training loss, if no measurement of the run shows a gain and this one rules it out."""
    main = found.trends.get(fmt.TRAIN)
    if found.is_too_short or found.metric == "reward" or main is None:
        return None
    trend = main if main.source == "probes" else logged
    if logged and trend is logged:
        has_risen = main in found.declines or logged.worsened  # which harder batches can explain
        if has_risen or logged.end.last_step < _MIN_LOGGED_STEPS:
            return None
    losses = [t for t in (*found.trends.values(), logged) if t and t.metric == "loss"]
    if trend is None or trend.start.value < _SOLVED_LOSS or any(t.improved for t in losses):
        return None
    if any(group.status == "better" for group in found.groups.each):
        return None
    start, end = trend.start, trend.end
    error = trend.error(start, end) or 0.0
    if isinstance(start, Mean) and isinstance(end, Mean):
        error = _UNPAIRED_CAUTION * math.hypot(start.error, end.error)
    gain = start.value - end.value
    if not trend.worsened:  # a few rows can also get harder in a run that learns
        gain = abs(gain) if isinstance(end, Window) and end.examples < MIN_ROWS else gain
    is_small = gain < _MAX_GAIN * start.value and gain + 2 * error < _MAX_HIDDEN_GAIN * start.value
    return trend if is_small else None


def _steady_accuracy(
    dump: Dump,
    overfit: AnyTrend | None,
    recorded: Mapping[str, Trend[Window]],
    log: Log,
    probes: DefaultProbes,
) -> tuple[float, float] | None:
    """A classifier's loss often rises only because it grows surer of the same few mistakes."""
    if dump.task not in fmt.CLASS_TASKS or not overfit or not overfit.best:
        return None
    # A loss above that of equal probabilities for all classes is too high to pass as that.
    if overfit.end.value > math.log(max(dump.header.logit_width or 0, 2)):
        return None
    samples = (recorded.get(overfit.split), probes.trends.get(fmt.EVAL))
    sampled = [{w.step: w.top1 for w in trend.windows} for trend in samples if trend]
    for accuracy in (log.series("accuracy", overfit.split), *sampled):
        before, after = accuracy.get(overfit.best.last_step), accuracy.get(overfit.end.last_step)
        if before is not None and after is not None and max(before, after) <= 1:
            return (before, after) if after > before - _MIN_ACCURACY_LOSS else None
    return None


def _has_declined(found: Learning, main: AnyTrend, others: list[AnyTrend]) -> bool:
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
    if any(group.status == "forgotten" for group in worse_groups) or (
        found.ability and found.ability.best
    ):
        return "forgetting"
    if found.chosen and found.chosen.best:
        return "chosen-falling"
    if found.stalled:
        return "not-learning"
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


def _only_frequent(main: Trend[Window] | None, statistics: Statistics) -> bool:
    """Whether the last recorded batches got only the most frequent tokens as predictions."""
    if main is None or not main.improved:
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
