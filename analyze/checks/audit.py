"""Read the results of `audit=True`: did an edit change the logits by more than rounding?"""

from dataclasses import dataclass
from typing import Any

import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import Extent
from reports.locale import Phrase, join_sentences, tr

_OPTION = "audit=True"
# An edit keeps the shapes, so the same kernels run, and logits that it cannot reach are identical.
_EDIT_FLOOR, _EDIT_EPSILONS = 2e-5, 0.5
# Other shapes round differently.
_SHAPE_FLOOR, _SHAPE_EPSILONS = 5e-4, 12.0
_RESHAPING = ("row-order", "padding-amount", "padding-side")
# After an edit, each expert gets other tokens: its dropout shifts, and a close route may flip.
_EXPERTS_FLOOR = 0.02


@dataclass(frozen=True)
class AuditResult:
    """The strongest result of one experiment, over all restarts and processes."""

    changed: bool  # the logits changed by more than rounding and noise
    identical: bool  # the logits did not change at all
    conclusive: bool  # the noise was small enough for a fault to show
    size: float  # of the change, in standard deviations of the logits
    extent: Extent
    example: dict[str, Any]  # the arguments of a `Detection` that mark the target


def result(evidence: Evidence, experiment: str) -> AuditResult | None:
    """The result of an experiment (see `format.EXPERIMENTS`), or None if it was not run."""
    rows = evidence.experiments.filter(pl.col("largest").is_not_null(), experiment=experiment)
    results = [_read(evidence, row) for row in rows.iter_rows(named=True)]
    return max(results, key=lambda r: (r.changed, not r.identical, r.size), default=None)


def require(evidence: Evidence, *experiments: str) -> None:
    """Raise `CannotRun` unless one of the experiments ran, or none applied to the batch."""
    if evidence.experiments.is_empty():
        reason = tr("the run was recorded without {option}", option=evidence.option(_OPTION))
        raise CannotRun(reason, _OPTION)
    obstacles = evidence.experiments.filter(pl.col("experiment").is_in(experiments))["obstacle"]
    if not len(obstacles) or obstacles.null_count():
        return
    reasons = {
        "sharded": tr("the audit cannot run on a sharded model"),
        "no-ids": tr("the audit did not find the batch's token ids in the arguments of forward()"),
        "no-output": tr("the model returned neither logits nor hidden states during the audit"),
        "flat": tr("the model's outputs were constant, NaN or infinite during the audit"),
        "ambiguous": tr("the audit could not tell the encoder's masks from the decoder's"),
        "no-batch-axis": tr("an input, such as the patches of images, cannot be split into rows"),
        "quantized": tr("a quantized layer rounds each token differently depending on the others"),
    }
    raise CannotRun(reasons.get(obstacles[0], tr("the model raised an error during the audit")))


def suspicion(evidence: Evidence, message: Phrase) -> Phrase:
    """A message about a suspected fault, with how the audit can confirm it."""
    advice = tr("Use {option} to confirm this.", option=evidence.option(_OPTION))
    return join_sentences([message, advice])


def missing_option(evidence: Evidence) -> str:
    """The option that turns the audit on, or "" if the run already used it."""
    return _OPTION if evidence.experiments.is_empty() else ""


def rows_interact(evidence: Evidence) -> bool:
    """Whether the rows of a batch affect each other by design: batch norm, or experts."""
    return any(evidence.header.model.get(name) for name in ("experts", "batch_norm"))


def has_zero_gate(evidence: Evidence) -> bool:
    """Whether a gate or projection starts at zero, and so hides a path from the audit."""
    zero = evidence.tensors.filter(pl.col("rms") == 0, moment="start")["name"]
    return not zero.str.contains(r"(?i)bias|lora_|norm|ln_").all()


def _read(evidence: Evidence, row: dict[str, Any]) -> AuditResult:
    largest, median, noise, epsilon, compared = (
        row[name] or 0 for name in ("largest", "median", "noise", "epsilon", "watched")
    )
    size, limit = largest, max(_EDIT_FLOOR, _EDIT_EPSILONS * epsilon)
    if row["experiment"] in _RESHAPING:
        size, limit = median, max(_SHAPE_FLOOR, _SHAPE_EPSILONS * epsilon)
    if evidence.header.model.get("experts"):
        size, limit = median, max(limit, _EXPERTS_FLOOR, _SHAPE_EPSILONS * epsilon)
    changed = size > max(limit, 4 * noise)
    # If the median changed, at least half of the targets did.
    affected = max(1, compared // 2) if median > limit else 1
    extent = Extent(row["step"], row["step"], affected, max(compared, 1), "tokens")
    example = evidence.target_at(row, row["position"] or 0)
    return AuditResult(changed, largest == 0, 4 * noise <= limit, size, extent, example)
