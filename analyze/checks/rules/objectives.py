"""Find preference pairs, rewards and classes from which the model cannot learn."""

import numpy as np
import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import Extent, Unit
from analyze.checks.findings import Severity
from analyze.checks.rule import Detection, check
from analyze.examples.rows import Row
from analyze.objectives.classes import confusions
from analyze.objectives.curves import IS_FLAT, LOW_ENTROPY, Mean, OutcomeCurves
from dumper import format as fmt
from reports.locale import tr

_MIN_ROWS, _MIN_STEPS = 16, 10
_PREFERENCE, _REWARD = (fmt.PREFERENCE,), (fmt.REWARD,)
_MAX_IDENTICAL, _MAX_FLAT, _MAX_TRUNCATED, _MIN_ENTROPY_RATIO = 0.02, 0.8, 0.3, 0.2
_SOLVED = 0.9  # of the way from the lowest reward to the highest
_CLASS_STEPS, _CLASS_LABELS = 100, 20


def _recent(evidence: Evidence, metric: str) -> tuple[OutcomeCurves, Mean]:
    """The run's curves, and the mean of a metric over the last fifth of the steps."""
    curves = OutcomeCurves.of(evidence.dump)
    if (mean := curves.last(metric)) is None:
        reason = tr("the rewards or log-probabilities that this check needs were not recorded")
        raise CannotRun(reason, evidence.missing_option("outcomes"))
    if mean.count < _MIN_ROWS or curves.steps().height < _MIN_STEPS:
        raise CannotRun(tr("too few answers were recorded"))
    return curves, mean


def _extent(fraction: Mean) -> Extent:
    affected = round(fraction.value * fraction.count)
    return Extent(fraction.first_step, fraction.last_step, affected, fraction.count)


def _example(evidence: Evidence, condition: pl.Expr) -> Row | None:
    """The last sampled row with such an outcome."""
    rows = evidence.rows_matching("outcomes", None, condition, evidence.split)
    return rows[-1] if rows else None


def _is_solved(curves: OutcomeCurves) -> bool:
    """Whether the latest rewards are nearly all the highest, after some were lower."""
    if (end := curves.last("reward")) is None:
        return False
    low, high = curves.points("reward").select(pl.min("lowest"), pl.max("highest")).row(0)
    return bool(high > low and end.value >= low + _SOLVED * (high - low))


@check(
    "pairs-identical",
    tr("The chosen and the rejected answer are the same"),
    tr(
        "If the answers differ only after the point of truncation, raise max_length. Otherwise, "
        "remove those pairs."
    ),
    _PREFERENCE,
)
def pairs_identical(evidence: Evidence) -> Detection | None:
    """In more than 2% of the preference pairs, both answers have exactly the same tokens, so the
    model learns nothing from them. Truncation causes this when two answers start the same way.
    """
    dump = evidence.dump
    same = OutcomeCurves.of(dump).mean("identical", (dump.first_step, dump.last_step))
    if same is None:
        raise CannotRun(tr("the answers are not in pairs"))
    if same.value <= _MAX_IDENTICAL or same.value * same.count < 2:
        return None
    message = tr(
        "In {fraction:.1%} of the pairs, the chosen and the rejected answer have the same tokens.",
        fraction=same.value,
    )
    severity: Severity = "error" if same.value > 0.5 else "warning"
    return Detection(message, _extent(same), severity, row=_example(evidence, pl.col("identical")))


@check(
    "reference-is-model",
    tr("The model never differs from the reference model"),
    tr(
        "Use a frozen copy of the model as the reference model, not the model itself, and check "
        "that the weights are updated."
    ),
    _PREFERENCE,
)
def reference_is_model(evidence: Evidence) -> Detection | None:
    """After ten steps or more, the model and the reference model give every answer exactly the same
    log-probability, so every reward and margin is 0.
    """
    _, same = _recent(evidence, "unmoved")
    if same.value < 1:
        return None
    message = tr("The model and the reference model give every answer the same log-probability.")
    return Detection(message, _extent(same), row=_example(evidence, pl.col("recorded")))


@check(
    "rewards-flat",
    tr("All completions of a prompt get the same reward"),
    tr(
        "Check that the reward function can parse the completions. If it can, use prompts that the "
        "model sometimes solves, more generations per prompt, or a higher temperature."
    ),
    _REWARD,
)
def rewards_flat(evidence: Evidence) -> Detection | None:
    """In the last fifth of the steps, over 80% of the completions get the same reward as all other
    completions of their prompt, so their advantage is 0. It is an error if the rewards never
    differed, and a note if nearly all completions now get the highest reward.
    """
    curves, flat = _recent(evidence, "flat")
    if flat.value <= _MAX_FLAT:
        return None
    message = tr(
        "{fraction:.0%} of the completions get the same reward as all other completions of their "
        "prompt, so they give no gradient.",
        fraction=flat.value,
    )
    row = _example(evidence, IS_FLAT)
    whole_run = curves.mean("flat", (evidence.dump.first_step, evidence.dump.last_step))
    if whole_run and whole_run.value == 1:
        return Detection(message, _extent(whole_run), row=row)
    if _is_solved(curves):
        fix = tr("Nearly all completions get the highest reward, so move on to harder prompts.")
        return Detection(message, _extent(flat), "note", row=row, fix=fix)
    return Detection(message, _extent(flat), "warning", row=row)


@check(
    "completions-cut",
    tr("Completions are truncated"),
    tr(
        "Raise max_completion_length, or reward the model for stopping. Check that generation "
        "stops at the token that ends the assistant's turn."
    ),
    _REWARD,
)
def completions_cut(evidence: Evidence) -> Detection | None:
    """In the last fifth of the steps, over 30% of the completions reach the length limit, so
    unfinished answers are being rewarded. It is only a note if that fraction is clearly falling.
    """
    curves, cut = _recent(evidence, "cut")
    if not cut.exceeds(_MAX_TRUNCATED):
        return None
    message = tr("{fraction:.0%} of the completions reach the length limit.", fraction=cut.value)
    falling = (first := curves.first("cut")) is not None and first.exceeds(cut)
    severity: Severity = "note" if falling else "warning"
    return Detection(message, _extent(cut), severity, row=_example(evidence, pl.col("cut")))


@check(
    "entropy-collapsed",
    tr("The model has stopped exploring"),
    tr("Lower the learning rate, or raise the temperature, beta or the upper clipping bound."),
    _REWARD,
)
def entropy_collapsed(evidence: Evidence) -> Detection | None:
    """The entropy of the completions has fallen below 0.15 nats per token, and below a fifth of its
    initial value. It is only a note if nearly all completions get the highest reward.
    """
    curves, entropy = _recent(evidence, "entropy")
    start = curves.series("entropy", parts=20)[0]
    if entropy.value >= min(LOW_ENTROPY, _MIN_ENTROPY_RATIO * start.value):
        return None
    message = tr(
        "The entropy of the completions fell from {before:.2f} to {after:.2f} nats per token.",
        before=start.value,
        after=entropy.value,
    )
    severity: Severity = "note" if _is_solved(curves) else "warning"
    row = _example(evidence, pl.col("entropy") < LOW_ENTROPY)
    return Detection(message, _extent(_recent(evidence, "certain")[1]), severity, False, row)


@check(
    "classes-unlearned",
    tr("Some classes are never predicted"),
    tr(
        "Train for longer, or give the rare classes more weight in the loss. If only one class is "
        "ever predicted, lower the learning rate."
    ),
    fmt.CLASS_TASKS,
)
def classes_unlearned(evidence: Evidence) -> Detection | None:
    """After 100 steps, the model never predicts a class that is the label at least 20 times in the
    last training batches. This is a note, or a warning if the model always predicts the same class.
    """
    late = next((found for found in confusions(evidence.dump) if found.split == fmt.TRAIN), None)
    if late is None or late.last_step < _CLASS_STEPS:
        raise CannotRun(tr("fewer than {count} steps were recorded", count=_CLASS_STEPS))
    classes = late.classes
    missed = classes.filter(classes["labels"] >= _CLASS_LABELS, predictions=0)
    if missed.is_empty():
        return None
    labels = int(missed["labels"].sum())
    message = tr(
        "The model never predicts {missed:,} of the {classes:,} classes. They make up "
        "{fraction:.1%} of the labels.",
        missed=missed.height,
        classes=classes.height,
        fraction=labels / late.total,
    )
    unit: Unit = "tokens" if evidence.task == fmt.TAGGING else "examples"
    extent = Extent(late.first_step, late.last_step, labels, late.total, unit)
    severity: Severity = "warning" if (classes["predictions"] > 0).sum() == 1 else "note"
    sampled = np.flatnonzero(np.isin(evidence.targets.label, missed["id"]))
    example = evidence.targets.example(evidence, sampled[-1]) if len(sampled) else {}
    return Detection(message, extent, severity, False, **example)
