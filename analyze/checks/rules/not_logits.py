"""Find a cross-entropy loss that gets probabilities or activations instead of logits."""

import numpy as np
import polars as pl

from analyze.checks import gradients
from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import extent_of
from analyze.checks.findings import Severity
from analyze.checks.losses import columns, loss_error
from analyze.checks.rule import Detection, Outcome, Verified, check
from dumper import format as fmt
from reports.locale import Phrase, tr


@check(
    "not-logits",
    tr("The loss does not get raw logits"),
    tr(
        "Pass the raw output of the last linear layer to cross_entropy, without a softmax, sigmoid "
        "or ReLU. For nll_loss, apply log_softmax over the vocabulary first."
    ),
)
def not_logits(evidence: Evidence) -> Outcome:
    """The model's outputs have been through a softmax, sigmoid, tanh or ReLU, and the loss treats
    them as logits. It is also reported if the loss applies a softmax before `cross_entropy`, or
    calls `nll_loss` without `log_softmax`.

    Not reported: log-probabilities, which work as logits, and soft-capped logits.
    """
    finite = (pl.col(name).is_finite() for name in fmt.OUTPUT_COLUMNS[1:])
    calls = evidence.records.select("step", "loss", "nll", "call", *fmt.OUTPUT_COLUMNS)
    calls = calls.filter(pl.col("call").is_first_distinct(), *finite)
    if calls.is_empty():
        if evidence.examples and len(evidence.modes):
            return None  # the recorder computed the logits itself, from the hidden states
        raise CannotRun(tr("the range of the model's outputs was not recorded"))
    low, high, total, logsumexp, loss, nll = columns(calls, *fmt.OUTPUT_COLUMNS, "loss", "nll")

    def found(hits: np.ndarray, message: Phrase, severity: Severity, confirmed: bool) -> Detection:
        extent = extent_of(calls["step"].filter(hits), "batches", len(hits))
        return Detection(message, extent, severity, confirmed)

    has_loss = len(evidence.batches) > 0
    used_as_logits = has_loss and np.median(loss_error(evidence.batches)) < 0.01
    zero_to_one = (low >= 0) & (high <= 1) & (high > low)
    if (hits := zero_to_one & (np.abs(total - 1) < 0.02)).mean() > 0.5:
        exact = used_as_logits and np.nanmax(np.abs(loss - nll)) < 1e-3
        if exact or _has_cross_entropy_gradient(evidence):
            message = tr(
                "The model outputs probabilities, and the loss applies a second softmax to them. "
                "The loss can never fall more than 1 below its initial value."
            )
            return found(hits, message, "error", True)
        message = tr(
            "The recorded outputs are probabilities. Unless the loss takes their logarithm, it "
            "applies a second softmax. If it does, output log-probabilities instead."
        )
        return found(hits, message, "warning", False)
    # The logits of a new head are small too, but some are negative, and they grow with training.
    positive, squashed = (low >= 0) & (high > low), (low >= -1) & (high <= 1)
    saturated = squashed.all() and (low < -0.99)[-2:].all() and (high > 0.99)[-2:].all()
    bounded = (zero_to_one | (positive & (low == 0))).all() or saturated
    if bounded and (used_as_logits or not has_loss):
        message = tr(
            "The outputs stay between {low:.2g} and {high:.2g}, as after a sigmoid, tanh, ReLU or "
            "a softmax over the wrong dimension, and the loss treats them as logits.",
            low=float(low.min()),
            high=float(high.max()),
        )
        return found(positive | squashed, message, "error" if used_as_logits else "warning", False)
    if used_as_logits:
        return Verified() if (low < 0).any() else None
    minus_logit = nll - logsumexp
    hits = (np.abs(logsumexp) > 1) & (np.abs(loss - minus_logit) < 0.15 * np.abs(logsumexp))
    if hits.mean() > 0.8 and (len(hits) == 1 or not _is_scaled_nll(loss, nll, minus_logit)):
        message = tr(
            "The loss equals minus the label's raw logit, as from nll_loss without log_softmax, so "
            "training never lowers the logits of the other tokens."
        )
        return found(hits, message, "error", bool((loss < 0).any()))
    return _softmax_in_loss(evidence)


def _is_scaled_nll(loss: np.ndarray, nll: np.ndarray, minus_logit: np.ndarray) -> bool:
    """While the logits are small, a small multiple of the NLL is also close to `minus_logit`."""
    ratio = loss / nll
    closer = np.abs(loss - np.median(ratio) * nll).sum() < np.abs(loss - minus_logit).sum()
    return bool(ratio.min() > 0 and (closer or ratio.max() < 1.05 * ratio.min()))


def _has_cross_entropy_gradient(evidence: Evidence) -> bool:
    """Cross-entropy gives every label the same weight. A logarithm gives unlikely labels more."""
    known = evidence.gradients.filter(gradients.READABLE, gradients.TRAINS_LABEL)
    weights = pl.col("weights")
    ranges = known.group_by(gradients.MICRO_BATCH).agg(weights.max() / weights.min())["weights"]
    return len(known) >= gradients.MIN_TARGETS and bool((ranges < 1.02).all())


def _softmax_in_loss(evidence: Evidence) -> Detection | None:
    """The cross-entropy of V probabilities is log(V + 1 to 1.7) minus the label's probability."""
    width = evidence.header.logit_width
    if len(evidence.batches) < 2 or not width:
        return None
    targets = evidence.targets
    chances = {"call": evidence.records["call"].gather(targets.row), "label": np.exp(-targets.nll)}
    means = pl.DataFrame(chances).group_by("call").mean()
    batches = evidence.batches.join(means, "call")
    loss, nll, chance = columns(batches, "loss", "nll", "label")
    hits = np.abs(loss - (np.log(width + 1.3) - chance)) < 0.02 + 0.5 / width
    if not hits.any() or hits.mean() < 0.8 or np.abs(loss - nll)[hits].max() < 0.1:
        return None
    message = tr("The loss equals cross_entropy(softmax(logits)), so softmax is applied twice.")
    return Detection(message, extent_of(batches["step"].filter(hits), "batches", len(hits)))
