"""Find NaN and infinite values in the loss, the logits and the gradients."""

import numpy as np
import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import scalar_extent
from analyze.checks.findings import Severity
from analyze.checks.rule import Detection, Fix, Marks, check, in_rows
from analyze.examples.rows import Row
from dumper import format as fmt
from reports.locale import tr

_HALVINGS = 6  # of the loss scale, after it had settled


@check(
    "non-finite",
    tr("NaN or infinite values"),
    Fix(
        tr(
            "Use bfloat16 or float32 instead of float16, and keep the weights and the loss in "
            "float32. Lower the learning rate and clip the gradients."
        ),
        trainer=tr(
            "Use bf16=True instead of fp16=True, and load the trainable weights in float32. Lower "
            "learning_rate and set max_grad_norm."
        ),
        lightning=tr(
            'Use precision="bf16-mixed" or "32-true". Lower the learning rate and set '
            "gradient_clip_val."
        ),
    ),
)
def non_finite(evidence: Evidence) -> Detection | None:
    """The loss, the logits or the gradients are NaN or infinite, or the loss scale of a
    `GradScaler` keeps falling.

    Not reported: steps that a `GradScaler` skips while it finds its scale, and banned tokens whose
    logits are -inf.
    """
    loss, scale = evidence.scalar(fmt.LOSS), evidence.scalar(fmt.LOSS_SCALE)
    if loss.is_empty() and not evidence.examples:
        raise CannotRun(tr("neither a loss nor logits were recorded"))
    in_logits, broken = _in_logits(evidence), loss["broken"].to_numpy()
    if broken.any():
        skipped = evidence.scalar(fmt.SKIPPED).filter(pl.col("high") > 0)["bin"]
        all_skipped = loss.filter("broken")["bin"].is_in(skipped.implode()).all()
        recovered = not broken[-1] and broken.sum() <= max(3, len(broken) / 100)
        if not (all_skipped and recovered):
            message = tr("The loss is NaN or infinite.")
            severity: Severity = "warning" if recovered else "error"
            example = (in_logits.row, in_logits.marks) if in_logits else (None, {})
            return Detection(message, scalar_extent(loss, broken), severity, True, *example)
    elif in_logits:
        return in_logits
    return _falling_scale(scale) if len(scale) else _in_gradients(evidence)


def _in_logits(evidence: Evidence) -> Detection | None:
    ranks = evidence.records["label_rank"].list
    counts = (ranks.len() - ranks.drop_nulls().list.len()).to_list()

    def last_targets(row: Row) -> Marks | None:
        count = counts[row.number]
        return {"text": np.flatnonzero(row.supervised)[-count:]} if count else None

    message = tr("The logits contain NaN or +inf.")
    return in_rows(evidence.all_rows, last_targets, message, floor=1e-4)


def _falling_scale(scale: pl.DataFrame) -> Detection | None:
    values = scale["low"].fill_null(0).to_numpy()
    falls = np.append(False, values[1:] < values[:-1])
    # The scaler has found its scale once three steps in a row were not skipped.
    stable = np.flatnonzero(~(falls[1:-2] | falls[2:-1] | falls[3:]))
    settled = int(stable[0]) if len(stable) else 0
    lost = values[-1] * 2**_HALVINGS <= values[settled] and (len(stable) > 0 or len(values) >= 30)
    ongoing = falls[-max(len(falls) // 4, 1) :].any()
    if not falls.any() or not (values[-1] < min(1, values[0]) or (lost and ongoing)):
        return None
    if falls[settled:].any():
        falls[:settled] = False
    message = tr(
        "The GradScaler's loss scale keeps falling, from {first:.3g} to {last:.3g}. The gradients "
        "overflow, and those steps are skipped.",
        first=values[settled],
        last=values[-1],
    )
    return Detection(message, scalar_extent(scale, falls), "error" if values[-1] < 1 else "warning")


def _in_gradients(evidence: Evidence) -> Detection | None:
    norm = evidence.scalar(fmt.GRAD_NORM)
    broken = norm["broken"].to_numpy()
    if len(broken) < 20 or broken[len(broken) // 2 :].mean() < 0.5:
        return None
    return Detection(tr("The gradient norm is NaN or infinite."), scalar_extent(norm, broken))
