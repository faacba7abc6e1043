"""Reading the audit: did the logits move by more than the arithmetic explains?"""

from dataclasses import dataclass
from typing import Any

import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun
from reports.locale import tr

OPTION = "audit=True"
# An edit keeps the shapes, so the same kernels run, and what it cannot reach stays bit for bit.
_EDIT_FLOOR, _EDIT_EPSILONS = 2e-5, 0.5
# Other shapes round differently.
_SHAPE_FLOOR, _SHAPE_EPSILONS = 5e-4, 12.0
_RESHAPING = ("row-order", "padding-amount", "padding-side")
# Experts see other companions after an edit: their dropout shifts, and a close route may flip.
_EXPERTS_FLOOR = 0.02


@dataclass(frozen=True)
class Result:
    """An experiment's strongest outcome among attempts and processes."""

    moved: bool  # by more than rounding and noise
    still: bool  # not at all, and the model was deterministic
    clear: bool  # the noise was small enough for a fault to show
    size: float
    spread: Extent
    example: dict[str, Any]  # the arguments of a `Detection` that mark the target


def result(evidence: Evidence, name: str) -> Result | None:
    """None where it was not run."""
    rows = evidence.experiments.filter(pl.col("largest").is_not_null(), experiment=name)
    results = [_read(evidence, row) for row in rows.iter_rows(named=True)]
    return max(results, key=lambda item: (item.moved, not item.still, item.size), default=None)


def need_audit(evidence: Evidence, *names: str) -> None:
    """Raise unless these experiments ran, or had no meaning for the batch."""
    if evidence.experiments.is_empty():
        raise CannotRun(tr("the run was recorded without audit=True"), OPTION)
    blocked = evidence.experiments.filter(pl.col("experiment").is_in(names))["obstacle"]
    if not len(blocked) or blocked.null_count():
        return
    reasons = {
        "sharded": tr("the audit cannot run a sharded model"),
        "no-ids": tr("the audit did not find the batch's ids among the model's arguments"),
        "no-output": tr("the audit got neither logits nor hidden states from the model"),
        "flat": tr("the model's outputs were constant or not finite in the audit"),
        "ambiguous": tr("the audit could not tell the source's masks from the target's"),
    }
    raise CannotRun(reasons.get(blocked[0], tr("the model raised an error in the audit")))


def option(evidence: Evidence) -> str:
    """What would turn watching into proof, unless it has been tried."""
    return OPTION if evidence.experiments.is_empty() else ""


def couples_rows(evidence: Evidence) -> bool:
    """Batch norm and routing with a capacity do so by design."""
    return any(evidence.header.model.get(name) for name in ("experts", "batch_norm"))


def _read(evidence: Evidence, row: dict[str, Any]) -> Result:
    largest, median, noise, epsilon, watched = (
        row[name] or 0 for name in ("largest", "median", "noise", "epsilon", "watched")
    )
    size, limit = largest, max(_EDIT_FLOOR, _EDIT_EPSILONS * epsilon)
    if row["experiment"] in _RESHAPING:
        size, limit = median, max(_SHAPE_FLOOR, _SHAPE_EPSILONS * epsilon)
    if evidence.header.model.get("experts"):
        size, limit = median, max(limit, _EXPERTS_FLOOR, _SHAPE_EPSILONS * epsilon)
    moved = size > max(limit, 4 * noise)
    # Where the median moved, at least half of the targets did.
    affected = max(1, watched // 2) if median > limit else 1
    spread = Extent(row["step"], row["step"], affected, max(watched, 1), "tokens")
    example = evidence.target_at(row, row["position"] or 0)
    return Result(moved, largest == 0, 4 * noise <= limit, size, spread, example)
