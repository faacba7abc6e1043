"""Is the loss on the scale that its labels imply?"""

import numpy as np
import polars as pl

from analyze.checks import gradients
from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.losses import BatchLoss, column
from analyze.checks.rule import Detection, Fix, Outcome, Passed, Verified, check
from analyze.checks.rules.alignment import other_alignment
from analyze.checks.rules.data_order import is_preference_data
from dumper import format as fmt
from reports.locale import tr


@check(
    "loss-mismatch",
    tr("The loss is not what the labels imply"),
    tr(
        "Check the loss's denominator: a second division for gradient accumulation, a factor for "
        "the number of processes, or a mean over padding too. Give record() the loss before any "
        "division for accumulation."
    ),
)
def loss_mismatch(evidence: Evidence) -> Outcome:
    """The loss is a steady multiple of the NLL of the recorded labels, or is averaged over
    positions that have no label. Or its gradient trains other labels than the batch has, leaves
    some out, reaches positions without one, or is divided wrongly for accumulation. It also names
    a masked LM whose loss shifts the labels, and ranks that were recorded with another shift than
    the loss used.

    Silent on label smoothing, added terms, distillation, summed losses and preference losses.
    """
    if other := other_alignment(evidence):
        return _misdeclared(evidence, other)
    if evidence.task == "masked" and evidence.header.shift and evidence.batches:
        return _masked_and_shifted(evidence.batches)
    try:
        found, unread = _by_value(evidence), None
    except CannotRun as error:
        found, unread = None, error
    if found or is_preference_data(evidence) or evidence.header.settings.get("loss_type") == "dft":
        return found
    try:
        frame = gradients.positions(evidence)
    except CannotRun as error:
        if unread:
            raise unread from None
        return Passed(error.option)
    hard = frame.filter(gradients.HARD, ~pl.col("declared_ids").is_in(list(evidence.roles.pads)))
    agreed = hard.select(gradients.AGREES.mean()).item() or 0
    return (
        _wrong_labels(evidence, frame, hard)
        or _wrong_places(evidence, frame, hard)
        or _wrong_total(evidence, frame)
        or (Verified() if agreed > 0.98 else None)
    )


def _misdeclared(evidence: Evidence, calls: set[int]) -> Detection:
    steps = sorted(evidence.calls[call][0].step for call in calls)
    spread = Extent(steps[0], steps[-1], len(steps), len(evidence.calls), "batches")
    fix = tr("Record the run again, and pass the loss to record() from the first batch on.")
    message = tr(
        "The ranks were recorded with another shift than the loss used, so they are those of the "
        "wrong labels. The training itself is sound."
    )
    return Detection(message, spread, "warning", fix=fix)


def _masked_and_shifted(batches: list[BatchLoss]) -> Detection:
    spread = Extent(batches[0].step, batches[-1].step, len(batches), len(batches), "batches")
    message = tr(
        "The loss shifts the labels of a masked LM, so each masked token is predicted from the "
        "position before its mask."
    )
    return Detection(message, spread, fix=tr("Score logits against labels without a shift."))


def _wrong_labels(evidence: Evidence, frame: pl.DataFrame, hard: pl.DataFrame) -> Detection | None:
    wrong = hard.filter(~gradients.AGREES)
    if len(wrong) < max(gradients.LEAST, len(hard) / 2) or not (wrong["weights"] > 0).any():
        return None
    spread, example = gradients.spread_of(wrong, len(hard)), gradients.example(evidence, wrong)
    if gradients.are_rearranged(frame):
        message = tr(
            "By the gradient, the loss pairs the logits with labels from other places of the batch."
        )
        fix = tr(
            "Flatten the logits and the labels in the same order, and shift each row by itself. "
            "Swap axes with transpose(), not view()."
        )
        return Detection(message, spread, fix=fix, **example)
    if len(wrong) < 0.9 * len(hard) or (wrong["weights"] > 0).sum() < gradients.LEAST:
        return None
    message = tr(
        "By the gradient, the loss almost never raises the label. Unless that is meant, it has "
        "the wrong sign, other labels, or its softmax over the wrong axis."
    )
    fix = tr(
        "Give cross_entropy the vocabulary as its second axis, by flatten(0, 1) or "
        "transpose(1, 2), and the labels that record() gets."
    )
    return Detection(message, spread, "warning", False, fix=fix, **example)


def _wrong_places(evidence: Evidence, frame: pl.DataFrame, hard: pl.DataFrame) -> Detection | None:
    frame = frame.join(gradients.units(frame).drop("targets"), gradients.CALL, how="left")
    dropped = hard.filter(pl.col("weights") == 0)
    # The stop token may double as the pad, and then only its first copy should count.
    stops = frame.filter(gradients.HARD, pl.col("declared_ids").is_in(list(evidence.roles.stops)))
    if len(stops) >= 3 and (stops["weights"] == 0).all() and len(dropped) < len(hard):
        message = tr(
            "The stop token is a label, but never gets a gradient, so the model does not learn to "
            "stop."
        )
        fix = tr(
            "Ignore padding by its position, with labels of -100, and not by an id that is also "
            "the stop token's."
        )
        spread = gradients.spread_of(stops, len(stops))
        return Detection(message, spread, fix=fix, **gradients.example(evidence, stops))
    fix = tr(
        "Check the loss's ignore_index and any mask that multiplies it. If that mask is meant, "
        'give it to record() as the batch\'s "loss_mask".'
    )
    if max(3, 0.02 * len(hard)) <= len(dropped) < len(hard):
        message = tr("Some of the batch's labels get no gradient at all: the loss leaves them out.")
        spread = gradients.spread_of(dropped, len(hard))
        return Detection(
            message, spread, "warning", fix=fix, **gradients.example(evidence, dropped)
        )
    free = frame.filter(pl.col("declared_ids") < 0)
    # A teacher's soft targets pull less than a label does.
    pulled = free.filter(pl.col("weights") > 0.7 * pl.col("unit"))
    if len(pulled) >= max(gradients.LEAST, 0.1 * len(free)):
        message = tr(
            "Positions that have no label get a gradient as strong as a label's: the loss trains "
            "on prompts or padding that the batch leaves out."
        )
        spread = gradients.spread_of(pulled, len(free))
        return Detection(message, spread, "warning", fix=fix, **gradients.example(evidence, pulled))
    return None


def _wrong_total(evidence: Evidence, frame: pl.DataFrame) -> Detection | None:
    """The weights of a step's targets should add up to 1, however many micro-batches it has."""
    scales = evidence.scalar(fmt.LOSS_SCALE).select(step="first", scale="high")
    steps = (
        gradients.units(frame)
        .group_by(gradients.CALL[:3])
        .agg(pl.len(), total=(pl.col("unit") * pl.col("targets")).sum())
        .join(scales, "step", how="left")
        .filter(pl.col("len") > 1)
        .sort("step")
    )
    count, total = (
        steps["len"].to_numpy(),
        (steps["total"] / steps["scale"].fill_null(1)).to_numpy(),
    )
    summed, twice = _near(total / count, 1, 0.15), _near(total * count, 1, 0.15)
    if not len(steps) or not (summed.all() or twice.all()):
        return None
    message = tr(
        "A step's {count} micro-batches add up to {total:.2g} times the gradient of their mean "
        "loss, so the size of the gradient depends on the accumulation.",
        count=int(count[0]),
        total=float(total[0]),
    )
    fix = Fix(
        tr("Divide for accumulation exactly once. Accelerate's backward() does so by itself."),
        trainer=tr(
            "Divide a summed loss by num_items_in_batch, or return a mean and set "
            "trainer.model_accepts_loss_kwargs = False."
        ),
        lightning=tr("Return the undivided loss: Lightning divides by accumulate_grad_batches."),
    )
    # A loop of one's own may divide the gradients afterwards.
    severity: Severity = "note" if summed.all() and evidence.trainer == "loop" else "warning"
    spread = Extent(steps["step"][0], steps["step"][-1], len(steps), len(steps), "steps")
    return Detection(message, spread, severity, fix=fix)


def _by_value(evidence: Evidence) -> Detection | None:
    batches = [batch for batch in evidence.batches if batch.nll > 0.02]
    if len(batches) < 2:
        raise CannotRun(tr("fewer than two whole batches were recorded with their loss"))
    if len(evidence.padding_targets) > 0.01 * sum(batch.targets for batch in batches):
        raise CannotRun(tr("the labels hold padding, which the loss may or may not count"))
    if is_preference_data(evidence) or evidence.header.settings.get("loss_type") == "dft":
        return None
    ratio = column(batches, "loss") / column(batches, "nll")
    diluted, steady = _diluted(batches, ratio), _steady(batches, ratio)
    low, middle, high = np.quantile(ratio, [0.1, 0.5, 0.9])
    if diluted.any():
        hits, factor = diluted, np.median(ratio[diluted])
        message = tr(
            "The loss is averaged over all positions, those without a label too, so it reads "
            "{factor:.2g} times the labels' NLL and varies with the padding.",
            factor=factor,
        )
    elif steady.any() or (len(ratio) >= 4 and 0 < middle < 0.55 and high < 1.5 * low):
        hits = steady if steady.any() else ratio < 1
        factor = np.median(ratio[hits])
        message = tr(
            "The loss is steadily {factor:.3g} times the NLL of the labels. Smoothing, an added "
            "term or a sum does not explain that.",
            factor=factor,
        )
    else:
        return None
    step = column(batches, "step")[hits]
    spread = Extent(int(step[0]), int(step[-1]), len(step), len(step), "batches")
    return Detection(message, spread, "warning", bool(diluted.any() or steady.any()))


def _diluted(batches: list[BatchLoss], ratio: np.ndarray) -> np.ndarray:
    """The last batches, if their loss was divided by all positions."""
    count, rows, width = (column(batches, name) for name in ("targets", "rows", "width"))
    hits = _lasting(
        _near(ratio * rows * width, count, 0.01) | _near(ratio * rows * (width - 1), count, 0.01)
    )
    return hits & (hits.sum() >= 3 and np.median(ratio[hits]) < 0.95)


def _steady(batches: list[BatchLoss], ratio: np.ndarray) -> np.ndarray:
    """The last batches, if their loss is one multiple of their NLL that nothing explains."""
    names = ("loss", "nll", "uniform_nll", "targets", "rows")
    loss, nll, uniform, count, rows = (column(batches, name) for name in names)
    sums = [_near(ratio, count, 0.02), _near(ratio, count / rows, 0.02)]
    sums.append(_near(ratio, rows, 0.15) & (np.ptp(ratio / rows) > 0.01))
    factor = np.median(ratio[-2:])
    hits = _lasting(_near(ratio, factor, 0.02) & ~_near(ratio, 1, 0.08))
    if hits.sum() < 2 or max(map(np.mean, sums)) > 0.8:
        return hits & False
    # The fewer the batches, the more exactly they must agree.
    agreed = (
        hits.sum() >= 6 or np.ptp(ratio[hits]) < abs(factor) * (1e-4, 8e-3)[int(hits.sum() > 2)]
    )
    if factor > 1:
        # Smoothing or an added term looks like a factor for as long as the NLL barely moves.
        gap, room = (loss - nll)[hits], (uniform - nll)[hits]
        with np.errstate(all="ignore"):
            others = np.fmin(np.std(gap), abs(np.std(gap / room) * np.mean(room)))
        agreed = agreed and 5 * np.std(ratio[hits]) * np.mean(nll[hits]) < others
    return hits & agreed


def _near(values: np.ndarray, target: np.ndarray | float, tolerance: float) -> np.ndarray:
    return np.abs(values - target) <= tolerance * np.abs(target)


def _lasting(flags: np.ndarray) -> np.ndarray:
    """The flags that hold from some point to the end."""
    return np.logical_and.accumulate(flags[::-1])[::-1]
