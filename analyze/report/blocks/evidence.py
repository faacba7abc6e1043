"""The chart of the first screen, and the sentences that read it.

Both are made from one list of trends, so every number in a sentence is a point of the chart.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from analyze.checks.rules.results import (
    describe_change,
    describe_decline,
    describe_group,
    trend_name,
    value_at,
    worst_groups,
)
from analyze.report.blocks import labels
from analyze.report.blocks.charts import rank_bars
from analyze.report.section import ReportContext
from analyze.stats.learning import AnyTrend, Learning
from dumper import format as fmt
from reports.document import Chart, Event, Series
from reports.locale import Phrase, join_sentences, tr
from reports.text import format_number

_MAX_LINES = 3
_FLAT_SCALE = 0.9  # an axis that reaches this fraction of the first loss does not magnify noise
_LOG_GAIN = 1.5  # a log axis is used if it draws a rise this many times as tall
_TITLES = {
    "loss": labels.NLL,
    "margin": tr("Reward margin"),
    "reward": tr("Reward"),
    "chosen": tr("Log-probability of the chosen answers"),
    "ability": tr("General ability"),
}


@dataclass(frozen=True)
class Evidence:
    """A chart, and what it shows in words. There is no chart if nothing was measured."""

    chart: Chart | None
    text: Phrase


def gather_evidence(run: ReportContext) -> Evidence:
    """Draw and describe the trends that decided the verdict, the most important first."""
    learning = run.learning
    # A run whose logits became NaN still has a curve up to that step.
    trends: Sequence[AnyTrend] = learning.evidence or tuple(learning.trends.values())
    # The user's probes have a chart of their own, and are here only if they say something new.
    others = [trend for trend in trends[1:] if trend.split != fmt.PROBE or trend.best]
    trends = [*trends[:1], *sorted(others, key=lambda trend: not trend.best)][:_MAX_LINES]
    non_finite = list(learning.non_finite.items())[:1]
    broken = [
        tr("From step {step:,} on, the logits on “{split}” are NaN or infinite.", step=n, split=s)
        for s, n in non_finite
    ]
    if not trends:
        nothing = tr("No recorded batch has a label to predict.")
        if learning.metric != "loss":
            nothing = tr("No rewards were recorded.")
        return Evidence(None, broken[0] if broken else nothing)
    first = trends[0]
    is_one_point = len(trends) == len(first.windows) == 1 and not broken
    if is_one_point and first.metric == "loss" and first.split in run.splits:
        return _one_model(run, first.split)
    # Training comes first, so that it has the same colour as in the other charts.
    drawn = sorted(trends, key=lambda trend: trend.split != fmt.TRAIN)
    lines = [_line(run, trend, trend_name(trend)) for trend in drawn]
    said = [_describe(learning, trend, trend is first) for trend in trends]
    if learning.status in ("forgetting", "uneven") and first.metric == "loss":
        for group in worst_groups(learning)[:1]:
            assert group.decline
            name = tr("group “{name}”", name=group.name)
            lines.append(_line(run, group.decline, name, group.name))
            said.insert(0, describe_group(group))
    marks = [Event(tr("NaN or infinite"), step) for _, step in non_finite]
    if best := learning.checkpoints.best:
        marks.append(Event(tr("best checkpoint"), best.step))
    chart = Chart(
        _TITLES[first.metric],
        lines,
        format="percent" if first.metric == "ability" else "number",
        log_y=first.metric == "loss" and _log_shows_rise(lines, trends),
        events=marks,
        y_includes=[first.start.value * _FLAT_SCALE] if first.metric == "loss" else [0],
    )
    return Evidence(chart, join_sentences([*said, *broken, *_comments(run, trends)]))


def _log_shows_rise(lines: Sequence[Series], trends: Sequence[AnyTrend]) -> bool:
    """Whether a loss has risen, and a high loss at the start would flatten it on a linear axis."""
    values = [y for line in lines for y in line.y if y is not None and math.isfinite(y)]
    rises = [(t.best.value, t.end.value) for t in trends if t.best and t.end.value > t.best.value]
    if not rises or min(values) <= 0:
        return False
    (start, end), low, high = rises[0], min(values), max(values)
    return math.log(end / start) / math.log(high / low) > _LOG_GAIN * (end - start) / (high - low)


def _one_model(run: ReportContext, split: str) -> Evidence:
    text = tr(
        "On “{split}”, the model’s first choice is correct at {top1} of the targets.",
        split=split,
        top1=format_number(run.total(split)["top1"], "percent"),
    )
    unmasked = tr("The model could see every label (--mask none).") if run.dump.unmasked else None
    return Evidence(rank_bars(run, split), join_sentences([text, unmasked]))


def _line(run: ReportContext, trend: AnyTrend, name: Phrase, group: str = "") -> Series:
    steps, values = zip(*((w.last_step, w.value) for w in trend.windows), strict=True)
    split = trend.split if trend.split in run.splits else ""
    return Series(name, steps, values, split=split, group=group)


def _describe(learning: Learning, trend: AnyTrend, is_first: bool) -> Phrase:
    if trend.metric == "ability":
        return tr(
            "Of the general prompts that the base model answered correctly, {fraction} are still "
            "answered correctly at step {step:,}.",
            fraction=format_number(trend.end.value, "percent"),
            step=trend.end.last_step,
        )
    if trend.metric == "chosen":
        return tr(
            "The log-probability per token of the chosen answers has changed by {end}.",
            end=value_at(trend.end),
        )
    if trend is learning.stalled and not trend.worsened:
        return tr(
            "The {metric} went from {start} to {end}, which is no real gain.",
            metric=trend_name(trend),
            start=value_at(trend.start),
            end=value_at(trend.end),
        )
    # Harder batches can raise the training loss, which is then no decline of the model.
    is_training_loss = trend.split == fmt.TRAIN and trend.metric == "loss"
    if trend.best and not (is_first and is_training_loss and trend not in learning.declines):
        return describe_decline(trend.metric, trend)
    return describe_change(trend.metric, trend)


def _comments(run: ReportContext, trends: Sequence[AnyTrend]) -> Iterator[Phrase]:
    """What the reader needs in order to interpret the lines."""
    learning, status = run.learning, run.learning.status
    training = next((trend for trend in trends if trend.split == fmt.TRAIN), None)
    if trends[0].metric != "loss":
        return
    if training and training.source != "probes" and learning.groups.mix_changed:
        yield tr("The mix of data groups changed, which also moves the training loss.")
    elif learning.accuracy_holds:
        yield tr("Accuracy has held, so the model has only become overconfident.")
    elif learning.overfit and status == "learning":
        yield tr("So small a rise is common, but more steps are unlikely to help.")
    elif training and training.worsened and training not in learning.declines:
        yield tr("Harder batches can explain the rise in training loss.")
    elif status == "learning" and trends[0].still_improving is not None:
        if any(trend.still_improving for trend in trends):
            yield tr("The loss was still falling in the second half of the run.")
        else:
            yield tr("The loss shows no clear gain in the second half of the run.")
    elif status == "unclear" and len(learning.trends) == 1 and trends[0].source != "probes":
        yield tr("To measure a smaller change, also record an evaluation set or probes.")
