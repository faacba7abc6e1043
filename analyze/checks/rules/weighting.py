"""Does every target count alike, and does the loss get logits?"""

import numpy as np
import polars as pl

from analyze.checks import gradients
from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.losses import column, loss_error
from analyze.checks.rule import Detection, Fix, Outcome, Passed, Verified, check
from analyze.checks.rules.data_order import is_preference_data
from dumper import format as fmt
from reports.locale import Phrase, tr

# How far apart two targets' weights must be. A mean for each process is what DDP does by default.
_MICRO_BATCHES, _PROCESSES, _ROWS, _SERIOUS = 1.2, 1.5, 1.5, 2.0
_EVEN = 1.15  # label smoothing blurs a weight by about this much


@check(
    "loss-weights-uneven",
    tr("Targets count unequally"),
    Fix(
        tr(
            "Sum the loss over the targets, and divide by the number of targets in the whole "
            "step: all micro-batches and, under DDP, the mean over all processes."
        ),
        trainer=tr(
            "Let the model's forward take **kwargs and pass num_items_in_batch to its loss, or "
            "divide by it in compute_loss. Set average_tokens_across_devices=True."
        ),
        lightning=tr(
            "accumulate_grad_batches averages the batches' means. Return a summed loss divided by "
            "a fixed number of targets, or fill batches to one number of targets."
        ),
    ),
)
def loss_weights_uneven(evidence: Evidence) -> Outcome:
    """By the gradient, a target of a micro-batch, a process or a row with few targets outweighs
    one of the same step with many, because each takes its own mean. It is a warning from twice
    the weight between micro-batches, and otherwise a note.

    Silent on weights by class or by difficulty, and on preference losses.
    """
    frame = gradients.positions(evidence)
    if is_preference_data(evidence):
        return None
    calls, rows = gradients.units(frame), gradients.units(frame, "rows")
    counts = frame.filter(pl.col("declared_ids") >= 0).group_by(*gradients.CALL, "rows").len()
    rows = rows.join(counts, [*gradients.CALL, "rows"]).with_columns(targets="len")
    ratio, spread = _by_own_mean(rows, gradients.CALL, _ROWS)
    if spread:
        message = tr(
            "Each row is averaged by itself, so a target of a short row counts up to {ratio:.1f} "
            "times as much as one of a long row.",
            ratio=ratio,
        )
        return Detection(message, spread, "note")
    ratio, spread = _by_own_mean(calls, gradients.CALL[:3], _MICRO_BATCHES)
    if spread:
        message = tr(
            "Each micro-batch is averaged by itself, so a target of one with few targets counts "
            "up to {ratio:.1f} times as much as another of the same step.",
            ratio=ratio,
        )
        return Detection(message, spread, "warning" if ratio >= _SERIOUS else "note")
    ratio, spread = _by_own_mean(calls, gradients.CALL[:2], _PROCESSES)
    if spread:
        message = tr(
            "Each process takes its own mean, so a target on one with few targets counts up to "
            "{ratio:.1f} times as much as another of the same step.",
            ratio=ratio,
        )
        return Detection(message, spread, "note")
    sure = frame.filter(gradients.HARD, gradients.AGREES)
    weights = pl.col("weights")
    ranges = sure.group_by("attempt", "step").agg(weights.quantile(0.98) / weights.quantile(0.02))
    return Verified() if len(ranges) and (ranges["weights"] < _EVEN).all() else Passed()


def _by_own_mean(
    parts: pl.DataFrame, within: tuple[str, ...], least: float
) -> tuple[float, Extent | None]:
    """The groups whose parts have unequal weights for a target, and equal weights in all."""
    unit = pl.col("unit")
    total = unit * pl.col("targets")
    groups = parts.group_by(within).agg(
        ratio=unit.max() / unit.min(), rest=total.max() / total.min()
    )
    hits = groups.filter(pl.col("ratio") >= least, pl.col("rest") < pl.col("ratio") ** 0.4)
    if hits.is_empty():
        return 1.0, None
    steps = hits["step"].unique().sort()
    spread = Extent(steps[0], steps[-1], len(steps), groups["step"].n_unique(), "steps")
    return float(hits["ratio"].to_numpy().max()), spread


@check(
    "not-logits",
    tr("The loss does not get logits"),
    tr(
        "Give cross_entropy the head's raw scores: remove the softmax, sigmoid or ReLU after it. "
        "nll_loss needs log_softmax over the vocabulary."
    ),
)
def not_logits(evidence: Evidence) -> Outcome:
    """The outputs are probabilities, or are squashed or cut off by an activation, and the loss
    takes them for logits. Or the loss applies a softmax of its own before cross-entropy, or is
    `nll_loss` of scores that were never normalised.

    Silent on log-probabilities, which are logits too, and on soft-capped logits.
    """
    calls = evidence.records.filter(pl.col("call").is_first_distinct())
    calls = calls.filter(pl.col(name).is_finite() for name in fmt.OUTPUT_COLUMNS[1:])
    if calls.is_empty():
        if evidence.examples and len(evidence.modes):
            return None  # the recorder made them itself, from the hidden states
        raise CannotRun(tr("this dump does not hold the range of the outputs"))
    low, high, total, mass = (calls[name].to_numpy() for name in fmt.OUTPUT_COLUMNS)
    loss, nll = (calls[name].to_numpy() for name in ("loss", "nll"))
    steps = calls["step"].to_numpy()

    def found(hits: np.ndarray, message: Phrase, severity: Severity, confirmed: bool) -> Detection:
        first, last = steps[hits][[0, -1]].tolist()
        spread = Extent(first, last, int(hits.sum()), len(hits), "batches")
        return Detection(message, spread, severity, confirmed)

    batches = evidence.batches
    taken = bool(batches) and np.median(loss_error(batches, "nll")) < 0.01
    unit = (low >= 0) & (high <= 1) & (high > low)
    if (hits := unit & (np.abs(total - 1) < 0.02)).mean() > 0.5:
        if _raises_labels_as_logits(evidence) or (taken and np.nanmax(np.abs(loss - nll)) < 1e-3):
            message = tr(
                "The outputs are probabilities, and the loss applies a second softmax to them. It "
                "can never fall more than 1 below its starting value."
            )
            return found(hits, message, "error", True)
        message = tr(
            "The outputs given to record() are probabilities. If the loss takes their logarithm, "
            "give record() that too; if not, it applies a second softmax."
        )
        return found(hits, message, "warning", False)
    # A fresh head's logits are small, but some are negative, and they spread as it learns.
    cut, squashed = (low >= 0) & (high > low), (low >= -1) & (high <= 1)
    saturated = squashed.all() and (low < -0.99)[-2:].all() and (high > 0.99)[-2:].all()
    if ((unit | (cut & (low == 0))).all() or saturated) and (taken or not batches):
        message = tr(
            "The outputs stay between {low:.2g} and {high:.2g}, as after a sigmoid, a tanh, a "
            "ReLU or a softmax over the wrong axis, and the loss takes them for logits.",
            low=float(low.min()),
            high=float(high.max()),
        )
        return found(cut | squashed, message, "error" if taken else "warning", False)
    with np.errstate(invalid="ignore"):
        raw = (np.abs(mass) > 1) & (np.abs(loss - (nll - mass)) < 0.15 * np.abs(mass))
    if raw.mean() > 0.8 and not taken and (len(raw) == 1 or not _is_scaled(loss, nll, nll - mass)):
        message = tr(
            "The loss is minus the label's raw score, as from nll_loss without a log_softmax over "
            "the vocabulary. Nothing pushes the other scores down."
        )
        return found(raw, message, "error", bool((loss < 0).any()))
    if not taken and (twice := _softmax_in_loss(evidence)):
        return twice
    return Verified() if taken and (low < 0).any() else Passed()


def _is_scaled(loss: np.ndarray, nll: np.ndarray, raw: np.ndarray) -> bool:
    """A small share of the NLL is near `raw`, minus the label's score, while scores are small."""
    ratio = loss / nll
    closer = np.abs(loss - np.median(ratio) * nll).sum() < np.abs(loss - raw).sum()
    return bool(ratio.min() > 0 and (closer or ratio.max() < 1.05 * ratio.min()))


def _raises_labels_as_logits(evidence: Evidence) -> bool:
    """Cross-entropy pulls on every label alike. A logarithm pulls harder on the unlikely ones."""
    sure = evidence.gradients.filter(gradients.HARD, gradients.AGREES)
    weights = pl.col("weights")
    ranges = sure.group_by(gradients.CALL).agg(weights.max() / weights.min())["weights"]
    return len(sure) >= gradients.LEAST and bool((ranges < 1.02).all())


def _softmax_in_loss(evidence: Evidence) -> Detection | None:
    """Cross-entropy of probabilities is log(V + 1 to 1.7) less the label's probability."""
    batches, width = evidence.batches, evidence.header.logit_width
    if len(batches) < 2 or not width:
        return None
    targets = evidence.targets
    calls = evidence.records["call"].to_numpy()[targets.row]
    sums, counts = np.bincount(calls, np.exp(-targets.nll)), np.bincount(calls)
    known = [batch for batch in batches if batch.call < len(counts) and counts[batch.call]]
    at = column(known, "call").astype(int)
    loss, expected = column(known, "loss"), np.log(width + 1.3) - sums[at] / counts[at]
    hits = np.abs(loss - expected) < 0.02 + 0.5 / width
    if not known or hits.mean() < 0.8 or np.abs(loss - column(known, "nll"))[hits].max() < 0.1:
        return None
    message = tr(
        "The loss is the cross-entropy of the softmax of the logits, so a softmax is applied twice."
    )
    return Detection(
        message, Extent(known[0].step, known[-1].step, int(hits.sum()), len(hits), "batches")
    )
