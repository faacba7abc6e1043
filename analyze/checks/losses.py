"""Compare each micro-batch's loss with the cross-entropy (NLL) that the recorder computed."""

import numpy as np
import polars as pl

from analyze.checks.extent import until_end
from analyze.checks.targets import Targets
from analyze.dump.ragged import Ragged

# Relative errors of a loss that is computed in float32, and in bfloat16.
_FLOAT32, _BFLOAT16 = 3e-4, 8e-3
_MAX_SMOOTHING = 0.45


def read_batch_losses(records: pl.DataFrame, targets: Targets, padding: np.ndarray) -> pl.DataFrame:
    """A row for each micro-batch that has a finite loss and whose rows were all recorded.

    Args:
        records: The sample, with the number of each micro-batch in `call`.
        targets: All targets of the sample.
        padding: Which of the targets are padding.

    Returns:
        `call`, `step`, `loss`, the sizes `targets`, `rows` and `width`, and four NLLs: `nll` of the
        labels, `other_nll` with the other shift, `uniform_nll` of a uniform label, and `text_nll`
        without the labels that are padding. The last three are NaN where unknown.
    """
    calls, row = records["call"].to_numpy(), targets.row[~padding]
    by_call = Ragged(row, calls[row], int(calls.max(initial=0)) + 1)
    text_nll = pl.Series(by_call.mean(targets.nll[~padding])).gather(calls)
    nlls = pl.col("loss", "nll", "other_nll", "uniform_nll").cast(pl.Float64)
    is_whole = pl.len().over("call") == pl.col("batch_examples")
    batches = records.select(
        "call",
        "step",
        pl.when(nlls.is_finite()).then(nlls).otherwise(np.nan).name.keep(),
        text_nll=pl.when(is_whole).then(text_nll).otherwise(np.nan),
        targets="batch_targets",
        rows="batch_rows",
        width=(pl.col("offset") + pl.col("labels").list.len()).max().over("call"),
    )
    known = pl.col("loss").is_finite() & pl.col("nll").is_finite()
    return batches.filter(pl.col("call").is_first_distinct(), records["uncapped"], known)


def columns(batches: pl.DataFrame, *names: str) -> list[np.ndarray]:
    """The named columns, as arrays of floats."""
    return [batches[name].cast(pl.Float64).to_numpy() for name in names]


def loss_error(batches: pl.DataFrame, name: str = "nll") -> np.ndarray:
    """Each batch's relative error, if its loss is computed from the NLL in the column `name`.

    The common formulas are tried (mean, sum, a multiple, label smoothing and an added term), and
    the best one is used.
    """
    loss, nll, uniform, count, rows = columns(
        batches, "loss", name, "uniform_nll", "targets", "rows"
    )
    gap = uniform - nll
    with np.errstate(all="ignore"):
        guesses = [nll, nll * count, nll * count / rows]
        # A formula with a free parameter would fit any one or two batches.
        if np.isfinite(nll).sum() >= 4:
            smoothing = np.nansum((loss - nll) * gap) / np.nansum(gap * gap)
            guesses += [
                nll + np.clip(smoothing, 0, _MAX_SMOOTHING) * gap,
                nll * np.nanmedian(loss / nll),
                nll + max(np.nanmedian(loss - nll), 0),
            ]
        errors = [np.abs(loss - guess) / np.maximum(np.abs(loss), 0.05) for guess in guesses]
    return min((np.nan_to_num(error, nan=1e9, posinf=1e9) for error in errors), key=np.mean)


def fits_other_shift(batches: pl.DataFrame) -> np.ndarray:
    """For each batch, whether its loss shifts the labels differently than the recorder did."""
    none = np.zeros(len(batches), bool)
    if batches.is_empty():
        return none
    own_error, other_error = loss_error(batches), loss_error(batches, "other_nll")
    if np.mean(other_error) < min(np.mean(own_error) / 5, 0.05 if len(batches) > 3 else _FLOAT32):
        return (other_error < own_error) & (own_error > _FLOAT32)
    if np.mean(own_error) < _BFLOAT16 / 4 and np.max(own_error) < _BFLOAT16:
        return none
    # If the shift changes during the run, no one formula fits. The match must then last to the end.
    loss, own, other = columns(batches, "loss", "nll", "other_nll")
    near = until_end(np.abs(loss - other) < np.minimum(_BFLOAT16 * loss, np.abs(loss - own) / 20))
    exact = np.abs(loss - other) < _FLOAT32 / 10 * loss
    return near if near.sum() >= 3 or (near & exact).any() else none


def loss_counts_padding(batches: pl.DataFrame) -> bool | None:
    """Whether the loss includes the labels that are padding. None if its value does not tell."""
    batches = batches.filter((pl.col("nll") - pl.col("text_nll")).abs().fill_nan(0) > 0.004)
    if batches.is_empty():
        return None
    errors = [float(np.mean(loss_error(batches, name))) for name in ("nll", "text_nll")]
    nll, text_nll = columns(batches, "nll", "text_nll")
    gap = np.abs(nll / text_nll.clip(0.05) - 1).mean()
    return errors[0] < errors[1] if min(errors) < min(max(errors), gap) / 3 else None


def is_smoothed_kl(batches: pl.DataFrame, vocabulary: int | None) -> bool:
    """Whether the loss is a KL divergence to smoothed labels, as in JoeyNMT and OpenNMT.

    That is the smoothed cross-entropy minus the entropy of a smoothed label.
    """
    loss, nll, uniform = columns(batches, "loss", "nll", "uniform_nll")
    smoothing = np.arange(0.05, _MAX_SMOOTHING, 0.05)[:, None]
    others = max((vocabulary or 0) - 2, 1)  # all tokens but the label and the padding
    entropy = -(1 - smoothing) * np.log(1 - smoothing) - smoothing * np.log(smoothing / others)
    expected = nll + smoothing * (uniform - nll) - entropy
    return bool((np.abs(loss - expected) < 0.02).all(1).any())
