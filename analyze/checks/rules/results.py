"""Did the model learn, overfit or forget? These checks report what `stats.learning` has found."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import Extent, steps_extent
from analyze.checks.findings import Severity
from analyze.checks.probe_examples import probe_example
from analyze.checks.rule import Detection, Fix, check
from analyze.stats.forgetting import MIN_JUDGED
from analyze.stats.groups import Group
from analyze.stats.learning import Learning
from analyze.stats.trend import Measurement, Trend
from dumper import format as fmt
from reports.document import private
from reports.locale import Phrase, join_list, join_sentences, tr
from reports.text import format_number

_LABELLED = (*fmt.TASKS, *fmt.CLASS_TASKS)
_ALL_KINDS = (*_LABELLED, fmt.PREFERENCE, fmt.REWARD)
_DESCRIBED_GROUPS, _NAMED_GROUPS = 2, 8
# A loss that changed by less than this fraction needs a rate many times higher, unless it is high.
_TINY_CHANGE, _RATE_FACTOR, _HIGH_RATE = 0.002, 10, 5e-4
_USUAL_RATE, _LORA_RATE = 2e-5, 2e-4
_LOWER_RATE = tr(
    "Lower the learning rate and clip the gradients. If the loss rose suddenly, look at the "
    "data around that step, and resume from a checkpoint before it."
)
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
    "not-learning",
    tr("The model is not learning"),
    tr(
        "Raise the learning rate: about 2e-5 is usual for full fine-tuning, and 2e-4 for LoRA. "
        'With LoRA, also train more layers (target_modules="all-linear"). If that does not help, '
        "check that the labels belong to their inputs."
    ),
    (*_LABELLED, fmt.PREFERENCE),
)
def not_learning(evidence: Evidence) -> Detection | None:
    """The loss on the same training rows has fallen by less than 1% since the start, and no loss on
    fixed or held-out rows has fallen by more than both 0.5% and its noise. Nor has the logged loss
    clearly fallen. Without the default probes, the first and the last quarter of the logged loss
    are compared after 40 steps, and the finding is only suspected.

    Not reported: during warm-up, in the first 15 steps or the first tenth of the planned steps, and
    for a model whose loss was already below 0.1. While a run goes on, it needs 100 steps after
    warm-up.
    """
    evidence.require_training()
    learning = _require_trends(evidence)
    if not (trend := learning.stalled):
        if learning.status not in ("unclear", "snapshot"):
            return None
        if learning.is_too_short:
            raise CannotRun(tr("too few steps were recorded from the start and after warm-up"))
        raise CannotRun(tr("the change in the loss is too small to tell from noise"))
    change = trend.end.value / trend.start.value - 1
    message = tr(
        "The {metric} went from {start} to {end}, a change of {change:+.2%}.",
        metric=trend_name(trend),
        start=value_at(trend.start),
        end=value_at(trend.end),
        change=change,
    )
    rate = max(evidence.scalar(fmt.LEARNING_RATE)["high"].drop_nulls(), default=None)
    highest = None if rate is None else tr("The highest learning rate was {rate:.2g}.", rate=rate)
    names = evidence.tensors["name"].drop_nulls()
    is_lora = bool(names.str.contains(r"(?i)lora").any())
    method = tr("The run uses LoRA.") if is_lora else tr("The run does not use LoRA.")
    return Detection(
        join_sentences([message, highest, method if len(names) else None]),
        steps_extent(evidence.dump.first_step, trend.end.last_step),
        "warning",
        trend.source == "probes",
        fix=_LOWER_RATE if trend.worsened else _higher_rate(rate, change, is_lora),
        **_example(evidence, trend),
    )


def _higher_rate(rate: float | None, change: float, is_lora: bool) -> Phrase | None:
    """Advice for a loss that has hardly moved, which doubling the rate would not cure."""
    if not rate or rate >= _HIGH_RATE or abs(change) >= _TINY_CHANGE:
        return None
    higher = tr(
        "So small a change needs a learning rate many times higher: try {rate:.2g}.",
        rate=max(_RATE_FACTOR * rate, _LORA_RATE if is_lora else _USUAL_RATE),
    )
    layers = tr('With LoRA, also train more layers (target_modules="all-linear").')
    labels = tr("If that does not help, check that the labels belong to their inputs.")
    return join_sentences([higher, layers if is_lora else None, labels])


@check(
    "overfitting",
    tr("The model is overfitting"),
    tr("Train for fewer steps, lower the learning rate or add data."),
    _ALL_KINDS,
)
def overfitting(evidence: Evidence) -> Detection | None:
    """The loss on a held-out set has risen from its lowest value, while the training loss has
    fallen. The trainer's loss on the whole evaluation set is used if there is one. The rise must
    exceed 2%, 0.02 nats and the noise between examples, and up to 5% it is only a note. It is only
    suspected if the fall in training loss may be noise. A run that learns from preferences or
    rewards is judged by its margin or its reward.

    Any other rise of over 0.5% is a note, and only suspected, if the loss rose at 5 or more
    evaluations in a row, and these are at least half of the evaluations since its lowest value.

    For a classifier it is only a note while the accuracy is within 3 points of that at the lowest
    loss, and the loss is below that of guessing.
    """
    evidence.require_training()
    learning = _require_trends(evidence)
    if not (trend := learning.overfit):
        if not learning.held_out:
            raise CannotRun(tr("no held-out set was evaluated"))
        if all(len(trend.windows) < 2 for trend in learning.held_out):
            raise CannotRun(tr("the held-out set was evaluated only once"))
        return None
    training = learning.trends[fmt.TRAIN]
    said = [describe_decline(learning.metric, trend), describe_change(learning.metric, training)]
    if rises := learning.steady_rises:
        said.insert(1, tr("It rose at {count:,} evaluations in a row.", count=rises))
    if accuracy := learning.accuracy_holds:
        said.append(
            tr(
                "The accuracy went from {before:.1%} to {after:.1%}, so the model has mainly "
                "become overconfident.",
                before=accuracy[0],
                after=accuracy[1],
            )
        )
    return Detection(
        join_sentences(said),
        _extent(trend),
        _severity(learning, [trend]),
        training.improved and not learning.steady_rises,
        explains=_explained_groups(learning, [trend]),
        fix=_stop_earlier(learning, (trend.best or trend.start).last_step),
        **_example(evidence, trend),
    )


def _use_best(learning: Learning) -> Phrase | None:
    """The advice to go back to the best checkpoint, if that is not the last one."""
    best, each = learning.checkpoints.best, learning.checkpoints.each
    if best is None or best.step == each[-1].step:
        return None
    return private(
        tr("Use the checkpoint of step {step:,}, {path}.", step=best.step, path=best.path),
        tr("Use the checkpoint of step {step:,}.", step=best.step),
    )


def _stop_earlier(learning: Learning, best_step: int) -> Fix | None:
    if best_step <= 1:  # the base model is better than every checkpoint
        return None
    stop = tr(
        "Next time, stop near step {step:,}, lower the learning rate or add data.", step=best_step
    )
    advice = join_sentences([_use_best(learning), stop])
    keep_best = tr("To keep the best checkpoint, set load_best_model_at_end=True.")
    return Fix(advice, trainer=join_sentences([advice, keep_best]))


_KEEP_ABILITY = tr(
    "Mix general examples into the training data, lower the learning rate or train for fewer "
    "steps. If the model is meant for one narrow task only, ignore this finding (--ignore "
    "forgetting)."
)


@check(
    "forgetting",
    tr("The model has forgotten what it could answer before"),
    _KEEP_ABILITY,
    ("causal", fmt.PREFERENCE, fmt.REWARD),
)
def forgetting(evidence: Evidence) -> Detection | None:
    """The model generates wrong answers for at least half of the general prompts that the base
    model answered correctly. An answer is correct if it contains an accepted word, in any style.

    Not counted: an answer in another language, or one that was cut off by the length limit, as long
    as it differs between prompts and the model still ranks the written answers near the top.
    """
    evidence.require_training()
    learning = evidence.learning
    scorings = [scoring for scoring in learning.probes.scorings if not scoring.is_base]
    judged = [(scoring.step, scoring.ability) for scoring in scorings if scoring.ability]
    if not judged or not learning.ability:
        raise CannotRun(_why_no_ability(learning))
    if not learning.ability.best:
        return None
    last, ability = judged[-1]
    kept_until = max((step for step, earlier in judged if not earlier.forgot), default=-1)
    first = min(step for step, _ in judged if step > kept_until)
    message = tr(
        "At step {step:,}, the model gets {lost:,} of {count:,} general prompts wrong that the "
        "base model answered correctly.",
        step=last,
        lost=len(ability.lost),
        count=ability.judged,
    )
    same = tr("It gives the same answer to {count:,} of them.", count=ability.same)
    steps = learning.ability.start.last_step, last
    return Detection(
        join_sentences([message, same if ability.same else None]),
        Extent(first, last, len(ability.lost), ability.judged),
        "warning",
        fix=join_sentences([_use_best(learning), _KEEP_ABILITY]),
        example=probe_example(evidence.dump, fmt.GENERAL, steps, ability.lost[0][1].example_id),
    )


def _why_no_ability(learning: Learning) -> Phrase:
    asked = [s for s in learning.probes.scorings if s.answer_stats(fmt.GENERAL).count]
    if not asked or not asked[0].is_base:
        return tr("the base model was not asked the general prompts")
    if not asked[0].ability:
        return tr(
            "the base model answered fewer than {count} general prompts correctly", count=MIN_JUDGED
        )
    if len(asked) == 1:
        return tr("only the base model was asked the general prompts")
    return tr("the answers to the general prompts are in another language or were cut off")


@check(
    "chosen-falling",
    tr("The chosen answers are becoming less likely"),
    Fix(
        tr("Add an SFT term to the loss, raise beta or lower the learning rate."),
        trl=tr(
            'Add an SFT term to the loss (in DPOConfig, loss_type=["sigmoid", "sft"]), raise beta '
            "or lower the learning rate."
        ),
    ),
    (fmt.PREFERENCE,),
)
def chosen_falling(evidence: Evidence) -> Detection | None:
    """The log-probability of the chosen answers has fallen by more than 0.15 nats per token, and by
    more than the noise between examples. The margin can still rise, because the rejected answers
    fall further. The default probes are compared with the base model, and the last fifth of the
    training steps with the reference model.
    """
    evidence.require_training()
    if not (trend := evidence.learning.chosen):
        reason = tr("the rewards or log-probabilities that this check needs were not recorded")
        raise CannotRun(reason, evidence.missing_option("outcomes"))
    if not trend.best:
        return None
    message = tr(
        "The log-probability per token of the chosen answers has changed by {change}, compared "
        "with the model before training. On average, each token is {fraction:.0%} less likely.",
        change=value_at(trend.end),
        fraction=-math.expm1(trend.end.value),
    )
    first = next(w.first_step for w in trend.windows if w.value < trend.end.value / 2)
    example = _example(evidence, trend)
    if "example" not in example:
        fell = pl.col("chosen") & (pl.col("logprob") < pl.col("reference_logprob"))
        rows = evidence.rows_matching("outcomes", None, fell, fmt.TRAIN)
        example = {"row": rows[-1] if rows else None}
    return Detection(message, steps_extent(first, trend.end.last_step), "warning", **example)


@check("loss-rising", tr("The loss is rising"), _LOWER_RATE, _LABELLED)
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
    """The loss of a data group has risen from its lowest value by more than 2%, 0.02 nats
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
    title = tr("The loss of the group “{name}” is rising", name=first.name)
    if first.status == "forgotten":
        title = tr("The model is forgetting the group “{name}”", name=first.name)
        fix = tr(
            "If the model must keep “{name}”, keep some of that data in the training mix. Its loss "
            "was lowest at step {step:,}.",
            name=first.name,
            step=extent.first_step,
        )
    return Detection(
        join_sentences(said),
        extent,
        _severity(learning, [first.decline]),
        first.decline.split != fmt.TRAIN,
        fix=fix,
        title=title,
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
    confirmed = any(trend.split != fmt.TRAIN or trend.source == "probes" for trend in declines)
    explains = _explained_groups(learning, declines)
    return Detection(
        message, _extent(declines[0]), _severity(learning, declines), confirmed, explains=explains
    )


def _example(evidence: Evidence, trend: Trend[Measurement]) -> dict[str, Any]:
    """The arguments of a `Detection` that show an example of the trend's split."""
    held_out, steps = evidence.learning.held_out, (trend.best or trend.start, trend.end)
    # The default probes have rows of the first held-out set only.
    split = fmt.EVAL if held_out and trend.split == held_out[0].split else trend.split
    if example := probe_example(evidence.dump, split, (steps[0].last_step, steps[1].last_step)):
        return {"example": example}
    rows = evidence.rows_of(trend.split)
    return {"row": rows[-1] if rows else None}


def _explained_groups(learning: Learning, trends: Sequence[Trend[Measurement]]) -> tuple[str, ...]:
    """If all groups of a split got worse together, the groups need no finding of their own."""
    by_group = learning.groups.trends_in(trends[0].split)
    together = by_group and all(trend.best for trend in by_group)
    # A serious rise in one group must not be hidden under a note.
    hidden = any(group.status == "forgotten" for group in learning.groups.declining) or (
        not learning.is_serious(trends[0]) and any(map(learning.is_serious, by_group))
    )
    return ("group-loss-rising",) if together and not hidden else ()


def _severity(learning: Learning, trends: Sequence[Trend[Measurement]]) -> Severity:
    return "warning" if any(map(learning.is_serious, trends)) else "note"


def _extent(trend: Trend[Measurement]) -> Extent:
    return steps_extent((trend.best or trend.start).last_step, trend.end.last_step)
