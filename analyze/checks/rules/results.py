"""Did the model get worse? These checks report what `analyze.stats.learning` has found."""

from collections.abc import Sequence

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import Extent, steps_extent
from analyze.checks.findings import Severity
from analyze.checks.rule import Detection, Fix, check
from analyze.stats.groups import Group
from analyze.stats.learning import Learning
from analyze.stats.trend import Measurement, Trend
from dumper import format as fmt
from reports.locale import Phrase, join_list, join_sentences, tr
from reports.text import format_number

_LABELLED = (*fmt.TASKS, *fmt.CLASS_TASKS)
_ALL_KINDS = (*_LABELLED, fmt.PREFERENCE, fmt.REWARD)
_DESCRIBED_GROUPS, _NAMED_GROUPS = 2, 8
_METRIC_NAMES = {
    "loss": (tr("training loss"), tr("eval loss"), tr("loss")),
    "margin": (tr("training margin"), tr("eval margin"), tr("margin")),
    "reward": (tr("training reward"), tr("eval reward"), tr("reward")),
}


def metric_name(metric: str, split: str) -> Phrase:
    """A metric of a split as a sentence names it, such as "eval loss"."""
    training, evaluation, plain = _METRIC_NAMES[metric]
    if split == fmt.PROBE:
        return tr("{metric} on the probes", metric=plain)
    other = tr("{metric} on “{split}”", metric=plain, split=split)
    return {fmt.TRAIN: training, fmt.EVAL: evaluation}.get(split, other)


def trend_name(trend: Trend[Measurement]) -> Phrase:
    """What a trend measures, as a sentence or a chart's legend names it."""
    if trend.metric == "ability":
        return tr("fraction of general prompts still answered correctly")
    if trend.metric == "chosen":
        return tr("change in log-probability per token of the chosen answers")
    if trend.source != "probes":
        return metric_name(trend.metric, trend.split)
    names = {
        fmt.TRAIN: tr("loss on fixed training rows"),
        fmt.GENERAL: tr("loss on general prompts"),
    }
    return names.get(trend.split, tr("loss on fixed held-out rows"))


def value_at(window: Measurement) -> Phrase:
    """A value with the steps that it covers, such as "2.21 at step 20"."""
    value, first, last = format_number(window.value), window.first_step, window.last_step
    if last == 0:
        return tr("{value} before training", value=value)
    if first == last:
        return tr("{value} at step {step:,}", value=value, step=last)
    return tr("{value} at steps {first:,}–{last:,}", value=value, first=first, last=last)


def describe_change(metric: str, trend: Trend[Measurement]) -> Phrase:
    """A sentence that compares the end of a trend with its start."""
    start, end, name = trend.start, trend.end, trend_name(trend)
    values = {"metric": name, "start": value_at(start), "end": value_at(end)}
    if start is end:
        return tr("The {metric} is {end}.", **values)
    if not (trend.improved or trend.worsened):
        return tr("The {metric} went from {start} to {end}, but that may be noise.", **values)
    if end.value < start.value:
        return tr("The {metric} fell from {start} to {end}.", **values)
    return tr("The {metric} rose from {start} to {end}.", **values)


def describe_decline(metric: str, trend: Trend[Measurement]) -> Phrase:
    """A sentence that compares the end of a trend with its best point."""
    best, name = trend.best or trend.start, trend_name(trend)
    values = {"metric": name, "best": value_at(best), "end": value_at(trend.end)}
    if best is trend.end:  # a margin that was never above 0
        return tr("The {metric} is negative: {end}.", **values)
    if metric == "loss":
        return tr("The {metric} rose from its lowest value, {best}, to {end}.", **values)
    return tr("The {metric} fell from its highest value, {best}, to {end}.", **values)


def worst_groups(learning: Learning) -> list[Group]:
    """The groups whose loss has risen, the serious and the forgotten ones first."""
    return sorted(
        learning.groups.declining,
        key=lambda group: (not learning.is_serious(group.decline), group.status != "forgotten"),
    )


def describe_group(group: Group) -> Phrase:
    """Sentences about a group whose loss has risen."""
    assert group.decline
    cause = None
    if group.status == "forgotten":
        cause = tr("The model is forgetting this group, which is not in the training data.")
        if group.presence:
            cause = tr(
                "The model is forgetting this group, which left the training data after step "
                "{step:,}.",
                step=group.presence.last_step,
            )
    decline = describe_decline("loss", group.decline)
    return join_sentences([tr("Group “{name}”: {text}", name=group.name, text=decline), cause])


@check(
    "overfitting",
    tr("The model is overfitting"),
    tr(
        "Use the checkpoint with the best evaluation result. Next time, train for fewer steps, "
        "lower the learning rate or add data."
    ),
    _ALL_KINDS,
)
def overfitting(evidence: Evidence) -> Detection | None:
    """The loss on a held-out split has risen from its lowest value, while the training loss has
    fallen. The rise must exceed 2%, 0.02 nats and the noise between examples, and up to 5% it is
    only a note. The finding starts at the evaluation with the lowest loss. It is only suspected if
    the fall in training loss may be noise. A run that learns from preferences or rewards is judged
    by its margin or its reward.
    """
    evidence.require_training()
    learning = _require_trends(evidence)
    held_out = [t for t in learning.trends.values() if t.split not in (fmt.TRAIN, fmt.PROBE)]
    if not (trend := learning.overfit):
        if all(len(trend.windows) < 2 for trend in held_out):
            raise CannotRun(tr("fewer than two evaluations were recorded"))
        return None
    training, best = learning.trends[fmt.TRAIN], trend.best or trend.start
    message = join_sentences(
        [describe_decline(learning.metric, trend), describe_change(learning.metric, training)]
    )
    fix = None
    if best.last_step > 1:  # an evaluation before training has no checkpoint
        advice = tr(
            "Use the checkpoint of step {step:,}. Next time, stop earlier, lower the learning "
            "rate or add data.",
            step=best.last_step,
        )
        keep_best = tr("To keep the best checkpoint, set load_best_model_at_end=True.")
        fix = Fix(advice, trainer=join_sentences([advice, keep_best]))
    explains = _explained_groups(learning, [trend])
    severity = _severity(learning, [trend])
    return Detection(
        message, _extent(trend), severity, training.improved, explains=explains, fix=fix
    )


@check(
    "loss-rising",
    tr("The loss is rising"),
    tr(
        "Lower the learning rate and clip the gradients. If the loss rose suddenly, look at the "
        "data around that step, and resume from a checkpoint before it."
    ),
    _LABELLED,
)
def loss_rising(evidence: Evidence) -> Detection | None:
    """The training loss has risen by more than 10% from its lowest value, and by more than the
    noise between examples and between batches. Harder batches can do that too, so it is only
    suspected unless the loss on fixed examples has also risen. It is silent if that loss still
    falls, or if the mix of groups changed and no group got worse.

    It also reports a rise on the probes, and one on a held-out split that is not `overfitting`.
    """
    return _declines(_require_trends(evidence))


@check(
    "margin-falling",
    tr("The preference margin is falling"),
    tr("Lower the learning rate, and check that chosen and rejected answers are not swapped."),
    (fmt.PREFERENCE,),
)
def margin_falling(evidence: Evidence) -> Detection | None:
    """The margin of chosen over rejected answers is clearly lower at the end than it was earlier,
    or clearly below 0.
    """
    return _declines(_require_trends(evidence))


@check(
    "reward-falling",
    tr("The reward is falling"),
    tr(
        "Read the latest completions. If they have become worse, lower the learning rate or raise "
        "beta, and resume from a checkpoint before the fall."
    ),
    (fmt.REWARD,),
)
def reward_falling(evidence: Evidence) -> Detection | None:
    """The mean reward is clearly lower at the end than it was earlier."""
    return _declines(_require_trends(evidence))


@check(
    "group-loss-rising",
    tr("The loss of a data group is rising"),
    tr("Read the group's latest examples, and check its fraction of the training data."),
    _LABELLED,
)
def group_loss_rising(evidence: Evidence) -> Detection | None:
    """The loss of a [group](groups.md) has risen from its lowest value by more than 2%, 0.02 nats
    and the noise between examples. Up to 5% it is only a note. If the model is no longer trained on
    the group, it is forgetting it. A rise on training batches alone is only suspected.
    """
    learning = _require_trends(evidence)
    if not (declining := worst_groups(learning)):
        return None
    first, others = declining[0], declining[_DESCRIBED_GROUPS:]
    said = list(map(describe_group, declining[:_DESCRIBED_GROUPS]))
    if others:
        names = join_list(tr("“{name}”", name=group.name) for group in others[:_NAMED_GROUPS])
        said.append(
            tr("Other groups whose loss rose ({count:,}): {names}.", count=len(others), names=names)
        )
    assert first.decline
    extent, fix = _extent(first.decline), None
    if first.status == "forgotten":
        fix = tr(
            "If the model must keep “{name}”, keep some of that data in the training mix, or use "
            "the checkpoint of step {step:,}.",
            name=first.name,
            step=extent.first_step,
        )
    return Detection(
        join_sentences(said),
        extent,
        _severity(learning, [first.decline]),
        first.decline.split != fmt.TRAIN,
        fix=fix,
        title=tr("The loss of the group “{name}” is rising", name=first.name),
    )


@check(
    "eval-non-finite",
    tr("The logits are NaN or infinite in evaluation"),
    tr(
        "Evaluate in the precision that you train in. Check the evaluation batches for rows that "
        "are all padding."
    ),
    _ALL_KINDS,
)
def eval_non_finite(evidence: Evidence) -> Detection | None:
    """From some step on, no target of a held-out split or of the probes has finite logits, while
    the training batches still do.
    """
    learning = evidence.learning
    if learning.status == "non-finite" or not learning.non_finite:
        _require_trends(evidence)
        return None
    split, step = next(iter(learning.non_finite.items()))
    message = tr(
        "From step {step:,} on, every target of “{split}” has NaN or infinite logits.",
        step=step,
        split=split,
    )
    return Detection(message, steps_extent(step, evidence.dump.last_step), "warning")


def _require_trends(evidence: Evidence) -> Learning:
    learning = evidence.learning
    if learning.status == "non-finite":
        raise CannotRun(tr("the logits are NaN or infinite"))
    if all(len(trend.windows) < 2 and not trend.best for trend in learning.trends.values()):
        raise CannotRun(tr("fewer than two steps were recorded"))
    return learning


def _declines(learning: Learning) -> Detection | None:
    if not (declines := learning.declines):
        return None
    message = join_sentences(describe_decline(learning.metric, trend) for trend in declines)
    confirmed = any(trend.split != fmt.TRAIN for trend in declines)
    explains = _explained_groups(learning, declines)
    return Detection(
        message, _extent(declines[0]), _severity(learning, declines), confirmed, explains=explains
    )


def _explained_groups(learning: Learning, trends: Sequence[Trend[Measurement]]) -> tuple[str, ...]:
    """If all groups of a split got worse together, the groups need no finding of their own."""
    by_group = learning.groups.trends_in(trends[0].split)
    together = by_group and all(trend.best for trend in by_group)
    # A serious rise in one group must not be hidden under a note.
    hidden = learning.status == "forgetting" or (
        not learning.is_serious(trends[0]) and any(map(learning.is_serious, by_group))
    )
    return ("group-loss-rising",) if together and not hidden else ()


def _severity(learning: Learning, trends: Sequence[Trend[Measurement]]) -> Severity:
    return "warning" if any(map(learning.is_serious, trends)) else "note"


def _extent(trend: Trend[Measurement]) -> Extent:
    return steps_extent((trend.best or trend.start).last_step, trend.end.last_step)
