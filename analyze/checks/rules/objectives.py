"""Do the preferences, rewards or classes give the model something to learn?"""

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, Unit
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.rule import Detection, check
from analyze.objectives.classes import confusions
from analyze.objectives.curves import COLLAPSED_LOGPROB, LOW_ENTROPY, Mean, OutcomeCurves
from analyze.objectives.progress import is_solved
from dumper import format as fmt
from reports.locale import tr

_LEAST_ROWS, _LEAST_STEPS = 16, 10
_PREFERENCE, _REWARD = (fmt.PREFERENCE,), (fmt.REWARD,)
_IDENTICAL, _FLAT, _CUT, _ENTROPY_SHARE = 0.02, 0.8, 0.3, 0.2
_CLASS_PATIENCE, _CLASS_LABELS = 100, 20


def _lately(evidence: Evidence, name: str) -> tuple[OutcomeCurves, Mean]:
    """The figure over the last fifth of the steps."""
    curves = OutcomeCurves.of(evidence.dump)
    mean = curves.last(name)
    if mean is None:
        raise CannotRun(tr("the training steps have no such outcome"), "outcomes=")
    if mean.count < _LEAST_ROWS or curves.steps().height < _LEAST_STEPS:
        raise CannotRun(tr("too few answers have been trained on"))
    return curves, mean


def _spread(share: Mean) -> Extent:
    return Extent(share.first_step, share.last_step, round(share.value * share.count), share.count)


def _unless_solved(curves: OutcomeCurves) -> Severity:
    return "note" if is_solved(curves) else "warning"


@check(
    "pairs-identical",
    tr("Chosen and rejected answers are the same"),
    tr("Raise max_length if the answers differ only after the cut. Otherwise drop those pairs."),
    _PREFERENCE,
)
def pairs_identical(evidence: Evidence) -> Detection | None:
    """In more than 2% of the pairs, both rows have the very same tokens, so they teach nothing.
    Truncation does that to answers that open alike.
    """
    dump = evidence.dump
    same = OutcomeCurves.of(dump).mean("identical", (dump.first_step, dump.last_step))
    if same is None:
        raise CannotRun(tr("the answers are not in pairs"))
    if same.value <= _IDENTICAL or same.value * same.count < 2:
        return None
    message = tr("Both answers have the same tokens in {share:.1%} of the pairs.", share=same.value)
    return Detection(message, _spread(same), "error" if same.value > 0.5 else "warning")


@check(
    "reference-is-model",
    tr("The model never differs from its reference"),
    tr(
        "Give the loss a frozen copy of the model as its reference, not the model itself, and "
        "check that the weights move."
    ),
    _PREFERENCE,
)
def reference_is_model(evidence: Evidence) -> Detection | None:
    """After ten steps or more, every answer has exactly its reference's log-probability, so every
    reward and margin is 0.
    """
    _, unmoved = _lately(evidence, "unmoved")
    if unmoved.value < 1:
        return None
    message = tr("Every answer has exactly the log-probability that the reference gives it.")
    return Detection(message, _spread(unmoved))


@check(
    "chosen-falling",
    tr("The chosen answers are becoming unlikely too"),
    tr(
        "Read what the model generates. If it has got worse, lower the learning rate, raise beta, "
        "or add an SFT term to the loss."
    ),
    _PREFERENCE,
)
def chosen_falling(evidence: Evidence) -> Detection | None:
    """In the last fifth of the steps, the chosen answers are more than 0.5 nats a token less
    likely than under the reference. Sound runs lose a little too, so it is a note, and a warning
    from 2 nats.
    """
    _, drift = _lately(evidence, "chosen_drift")
    if not drift.is_below(COLLAPSED_LOGPROB):
        return None
    message = tr(
        "The chosen answers are {nats:.2f} nats a token less likely than under the reference.",
        nats=-drift.value,
    )
    severity: Severity = "warning" if drift.is_below(4 * COLLAPSED_LOGPROB) else "note"
    return Detection(message, _spread(_lately(evidence, "sunk")[1]), severity, False)


@check(
    "rewards-flat",
    tr("The completions of a prompt get the same reward"),
    tr(
        "Check that the reward function can parse the completions. Then use prompts that the model "
        "sometimes solves, more generations or a higher temperature."
    ),
    _REWARD,
)
def rewards_flat(evidence: Evidence) -> Detection | None:
    """In the last fifth of the steps, over 80% of the completions belong to a group whose rewards
    have no variance, and teach nothing. It is an error if no group ever had any, and a note if
    nearly all have come to get the highest reward.
    """
    curves, flat = _lately(evidence, "flat")
    if flat.value <= _FLAT:
        return None
    message = tr(
        "{share:.0%} of the completions have the same reward as the others of their prompt, so "
        "they give no gradient.",
        share=flat.value,
    )
    dump = evidence.dump
    whole = curves.mean("flat", (dump.first_step, dump.last_step))
    if whole and whole.value == 1:
        return Detection(message, _spread(whole))
    solved = tr("Nearly all get the highest reward: go on to harder prompts.")
    fix = solved if is_solved(curves) else None
    return Detection(message, _spread(flat), _unless_solved(curves), fix=fix)


@check(
    "completions-cut",
    tr("Completions are cut off"),
    tr(
        "Raise max_completion_length, or reward stopping. Check that generation stops at the "
        "token that ends the model's turn."
    ),
    _REWARD,
)
def completions_cut(evidence: Evidence) -> Detection | None:
    """In the last fifth of the steps, over 30% of the completions reach the length limit, so
    their rewards are those of unfinished answers. It is a note while that share is clearly falling.
    """
    curves, cut = _lately(evidence, "cut")
    if not cut.exceeds(_CUT):
        return None
    message = tr("{share:.0%} of the completions reach the length limit.", share=cut.value)
    falling = (first := curves.first("cut")) is not None and first.exceeds(cut)
    return Detection(message, _spread(cut), "note" if falling else "warning")


@check(
    "entropy-collapsed",
    tr("The model has stopped exploring"),
    tr("Lower the learning rate, or raise the temperature, beta or the upper clipping bound."),
    _REWARD,
)
def entropy_collapsed(evidence: Evidence) -> Detection | None:
    """The completions' entropy has fallen below 0.15 nats a token, and below a fifth of what it
    was at the start. It is a note if nearly all of them get the highest reward.
    """
    curves, entropy = _lately(evidence, "entropy")
    start = curves.series("entropy", parts=20)[0]
    if entropy.value >= min(LOW_ENTROPY, _ENTROPY_SHARE * start.value):
        return None
    message = tr(
        "Entropy has fallen from {before:.2f} to {after:.2f} nats a token.",
        before=start.value,
        after=entropy.value,
    )
    return Detection(
        message, _spread(_lately(evidence, "certain")[1]), _unless_solved(curves), False
    )


@check(
    "classes-unlearned",
    tr("Some classes are never predicted"),
    tr("Train for longer, or weigh the rare classes. If only one is predicted, lower the rate."),
    fmt.CLASS_TASKS,
)
def classes_unlearned(evidence: Evidence) -> Detection | None:
    """After 100 steps, a class that is the label 20 times or more in the late training batches is
    never the model's first choice. It is a note, and a warning if only one class ever is.
    """
    dump = evidence.dump
    late = next((found for found in confusions(dump) if found.split == fmt.TRAIN), None)
    if late is None or late.last_step < _CLASS_PATIENCE:
        raise CannotRun(
            tr("the recorded steps span fewer than {least_steps}", least_steps=_CLASS_PATIENCE)
        )
    classes = late.classes
    missed = classes.filter(classes["labels"] >= _CLASS_LABELS, predictions=0)
    if missed.is_empty():
        return None
    message = tr(
        "The model never predicts {missed:,} of the {classes:,} classes, which are {share:.1%} of "
        "the labels.",
        missed=missed.height,
        classes=classes.height,
        share=(labels := int(missed["labels"].sum())) / late.total,
    )
    unit: Unit = "tokens" if dump.task == fmt.TAGGING else "examples"
    spread = Extent(late.first_step, late.last_step, labels, late.total, unit)
    alone = (classes["predictions"] > 0).sum() == 1
    return Detection(message, spread, "warning" if alone else "note", False)
