"""The labels and weights that the backward pass really used, against those of the batch."""

from collections import Counter
from typing import Any

import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun
from reports.locale import tr

CALL = ("attempt", "step", "process", "micro_batch")
LEAST = 8  # targets
# Where the model already gives the label most of the mass, smoothing or rounding can hide it.
HARD = (pl.col("declared_ids") >= 0) & (pl.col("declared_logprobs") < -1)
AGREES = pl.col("trained_ids") == pl.col("declared_ids")


def positions(evidence: Evidence) -> pl.DataFrame:
    """A row for each position that was read, in the micro-batches that had a finite gradient."""
    frame = evidence.gradients
    if frame.filter(HARD).height < LEAST:
        raise CannotRun(
            tr("no gradient was seen at the logits: call record() before backward()"),
            # A fused loss is read through the head, which only the audit pays for.
            "audit=True" if evidence.experiments.is_empty() else "",
        )
    return frame


def units(frame: pl.DataFrame, *finer: str) -> pl.DataFrame:
    """The usual weight of a target in each micro-batch, or in each of its rows."""
    sure = frame.filter(HARD, AGREES, pl.col("weights") > 0)
    unit = pl.col("weights").median()
    return sure.group_by(*CALL, *finer).agg(pl.col("targets").first(), unit=unit).sort(CALL)


def trains_other_alignment(evidence: Evidence) -> bool | None:
    """Whether the gradient follows the shift that was not declared. None if it does not say."""
    declared, other = pl.col("declared_ids"), pl.col("other_ids")
    frame = evidence.gradients.filter(declared >= 0, other >= 0, declared != other)
    own, others = (len(frame.filter(pl.col("trained_ids") == ids)) for ids in (declared, other))
    if max(own, others) < max(LEAST, 0.5 * len(frame), 10 * min(own, others)):
        return None
    return others > own


def are_rearranged(frame: pl.DataFrame) -> bool:
    """Whether the labels that are trained on are the batch's own, in other places."""
    declared, trained = (
        Counter(frame.filter(pl.col(name) >= 0).select(*CALL, name).rows())
        for name in ("declared_ids", "trained_ids")
    )
    return (declared & trained).total() > 0.8 * max(declared.total(), trained.total())


def spread_of(hits: pl.DataFrame, examined: int) -> Extent:
    steps = hits["step"].sort()
    return Extent(steps[0], steps[-1], len(hits), examined, "tokens")


def example(evidence: Evidence, hits: pl.DataFrame) -> dict[str, Any]:
    first = hits.row(0, named=True)
    return evidence.target_at(first | {"row": first["rows"]}, first["positions"])
