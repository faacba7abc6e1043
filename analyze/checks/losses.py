"""Which formula, over which labels, gives the loss that was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.checks.targets import Targets

_EXACT = 3e-4  # relative, for a loss computed in float32
_HALF = 8e-3  # for one computed in bfloat16
_MOST_SMOOTHING = 0.45


@dataclass(frozen=True)
class BatchLoss:
    call: int
    step: int
    loss: float
    nll: float
    other_nll: float  # NaN where unknown, as are the next two
    uniform_nll: float
    text_nll: float  # without the labels that are padding
    targets: int
    rows: int
    width: int


def read_batch_losses(
    records: pl.DataFrame, targets: Targets, padding: np.ndarray
) -> list[BatchLoss]:
    calls = records["call"].to_numpy()
    text = targets[~padding]
    size = int(calls.max(initial=0)) + 1
    sums = np.bincount(calls[text.row], text.nll, size)
    counts = np.bincount(calls[text.row], minlength=size)
    firsts = records.with_columns(
        whole=pl.len().over("call") == pl.col("batch_examples"),
        width=(pl.col("offset") + pl.col("labels").list.len()).max().over("call"),
    ).filter(
        pl.col("call").is_first_distinct(),
        "uncapped",
        pl.col("loss").is_finite(),
        pl.col("nll").is_finite(),
    )
    names = ("call", "step", "loss", "nll", "other_nll", "uniform_nll", "whole")
    return [
        BatchLoss(
            call, step, loss, nll, _or_nan(other), _or_nan(uniform),
            sums[call] / counts[call] if whole and counts[call] else math.nan, *sizes,
        )
        for call, step, loss, nll, other, uniform, whole, *sizes in firsts.select(
            *names, "batch_targets", "batch_rows", "width"
        ).rows()
    ]  # fmt: skip


def _or_nan(value: float | None) -> float:
    return value if value is not None and math.isfinite(value) else math.nan


def column(batches: Sequence[BatchLoss], name: str) -> np.ndarray:
    return np.array([getattr(batch, name) for batch in batches], float)


def loss_error(batches: Sequence[BatchLoss], name: str) -> np.ndarray:
    """Each batch's relative error under the best usual loss that is built on this NLL.

    Those are the mean, a sum, a multiple, label smoothing and an added term.
    """
    loss, nll = column(batches, "loss"), column(batches, name)
    count, gap = column(batches, "targets"), column(batches, "uniform_nll") - nll
    with np.errstate(all="ignore"):
        guesses = [nll, nll * count, nll * count / column(batches, "rows")]
        # A free parameter fits any one or two batches.
        if np.isfinite(nll).sum() >= 4:
            smoothing = np.nansum((loss - nll) * gap) / np.nansum(gap * gap)
            guesses += [
                nll + np.clip(smoothing, 0, _MOST_SMOOTHING) * gap,
                nll * np.nanmedian(loss / nll),
                nll + max(np.nanmedian(loss - nll), 0),
            ]
        errors = [np.abs(loss - guess) / np.maximum(np.abs(loss), 0.05) for guess in guesses]
    return min((np.nan_to_num(error, nan=1e9, posinf=1e9) for error in errors), key=np.mean)


def fits_other_alignment(batches: Sequence[BatchLoss]) -> np.ndarray:
    """For each batch, whether its loss is that of the alignment which was not declared."""
    if not batches:
        return np.zeros(0, bool)
    loss, own, other = (column(batches, name) for name in ("loss", "nll", "other_nll"))
    own_error, other_error = loss_error(batches, "nll"), loss_error(batches, "other_nll")
    if np.mean(other_error) < min(np.mean(own_error) / 5, 0.05 if len(batches) > 3 else _EXACT):
        return (other_error < own_error) & (own_error > _EXACT)
    if np.mean(own_error) < _HALF / 4 and np.max(own_error) < _HALF:
        return np.zeros(len(batches), bool)
    # From mid-run on, no one formula fits. Then the match must be exact, and must last.
    with np.errstate(invalid="ignore"):
        near = np.abs(loss - other) < np.minimum(_HALF * loss, np.abs(loss - own) / 20)
        exact = np.abs(loss - other) < _EXACT / 10 * loss
    lasting = np.logical_and.accumulate(near[::-1])[::-1]
    return lasting if lasting.sum() >= 3 or (lasting & exact).any() else lasting & False
