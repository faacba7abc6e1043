"""The label and the weight that the loss really used at each position, read from the gradient."""

from typing import Any

import polars as pl

from analyze.checks import audit
from analyze.checks.evidence import CannotRun, Evidence
from reports.locale import tr

STEP = ("attempt", "step")
PROCESS = (*STEP, "process")
MICRO_BATCH = (*PROCESS, "micro_batch")
MIN_TARGETS = 8
# Where the label already has most of the probability, smoothing or rounding can hide it.
READABLE = (pl.col("declared_ids") >= 0) & (pl.col("declared_logprobs") < -1)
TRAINS_LABEL = pl.col("trained_ids") == pl.col("declared_ids")


def positions(evidence: Evidence) -> pl.DataFrame:
    """A row for each position whose gradient was read. Raises `CannotRun` if there are too few."""
    evidence.require_training()
    if evidence.gradients.filter(READABLE).height >= MIN_TARGETS:
        return evidence.gradients
    reason = tr("the gradient of the logits was not recorded")
    if evidence.trainer == "loop":
        reason = tr("the gradient of the logits was not recorded (call record() before backward())")
    # The gradient of a fused loss is read through the LM head, which only the audit does.
    raise CannotRun(reason, audit.missing_option(evidence))


def target_weights(frame: pl.DataFrame, *also_by: str) -> pl.DataFrame:
    """The median weight of a target (`unit`) in each micro-batch, or in finer groups."""
    known = frame.filter(READABLE, TRAINS_LABEL, pl.col("weights") > 0)
    groups = known.group_by(*MICRO_BATCH, *also_by)
    return groups.agg(pl.col("targets").first(), unit=pl.col("weights").median()).sort(MICRO_BATCH)


def uses_other_shift(evidence: Evidence) -> bool | None:
    """Whether the loss shifts the labels differently than the recorder did. None if unknown."""
    declared, other = pl.col("declared_ids"), pl.col("other_ids")
    frame = evidence.gradients.filter(declared >= 0, other >= 0, declared != other)
    own, others = (len(frame.filter(pl.col("trained_ids") == ids)) for ids in (declared, other))
    if max(own, others) < max(MIN_TARGETS, 0.5 * len(frame), 10 * min(own, others)):
        return None
    return others > own


def labels_are_permuted(frame: pl.DataFrame) -> bool:
    """Whether the loss uses the batch's own labels, but at other positions."""
    declared, trained = (
        frame.filter(pl.col(name) >= 0).group_by(*MICRO_BATCH, id=name).len()
        for name in ("declared_ids", "trained_ids")
    )
    both = declared.join(trained, [*MICRO_BATCH, "id"])
    shared = both.select(pl.min_horizontal("len", "len_right").sum()).item()
    return bool(shared > 0.8 * max(int(side["len"].sum()) for side in (declared, trained)))


def example(evidence: Evidence, hits: pl.DataFrame) -> dict[str, Any]:
    """The arguments of a `Detection` that mark the first of these positions."""
    first = hits.row(0, named=True)
    return evidence.target_at(first | {"row": first["rows"]}, first["positions"])
