"""Are the numbers finite, and do the weights move?"""

import numpy as np
import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun
from analyze.checks.rule import Detection, check, in_rows
from dumper import format as fmt
from reports.locale import tr

_ZERO = 1e-15
_HALVINGS = 6  # of the loss scale, once it had settled
_STILL_STEPS = 8
_SCHEDULE_LENGTH = tr(
    "Give the scheduler the real number of optimizer steps, and step it once for each: not "
    "for each micro-batch or each process."
)


def _spread(scalar: pl.DataFrame, hits: np.ndarray) -> Extent:
    """Over the steps from the first hit on."""
    first, last = scalar["first"].to_numpy(), scalar["last"].to_numpy()
    start = int(first[hits][0])
    affected = int((last - first + 1)[hits].sum())
    return Extent(start, int(last[hits][-1]), affected, int(last[-1]) - start + 1, "steps")


@check(
    "non-finite",
    tr("Numbers overflow"),
    tr(
        "Train in bfloat16 or float32, keep master weights in float32, and compute the loss in "
        "float32. Lower the learning rate and clip gradients."
    ),
)
def non_finite(evidence: Evidence) -> Detection | None:
    """The loss, the logits or the gradients are NaN or infinite, or the loss scale keeps falling.

    Silent on the steps that a scaler skips while it finds its scale, and on banned ids whose
    logits are -inf.
    """
    loss, scale = evidence.scalar(fmt.LOSS), evidence.scalar(fmt.LOSS_SCALE)
    ranks = evidence.records["label_rank"].list.eval(pl.element().is_null().arg_true()).to_list()
    if loss.is_empty() and not evidence.examples:
        raise CannotRun(tr("neither a loss nor logits were recorded"))
    message = tr("The logits hold NaN or +inf.")
    in_logits = in_rows(
        evidence.all_rows,
        lambda row: (
            {"text": [at for at, on in enumerate(row.supervised) if on][-len(ranks[row.number]) :]}
            if ranks[row.number]
            else None
        ),
        message,
        floor=1e-4,
    )
    broken = loss["broken"].to_numpy()
    if broken.any():
        spread = _spread(loss, broken)
        skipped = evidence.scalar(fmt.SKIPPED).filter(pl.col("high") > 0)["bin"]
        absorbed = loss.filter("broken")["bin"].is_in(skipped.implode()).all()
        recovered = not broken[-1] and broken.sum() <= max(3, len(broken) / 100)
        if not (absorbed and recovered):
            message = tr("The loss is NaN or infinite.")
            example = (in_logits.row, in_logits.marks) if in_logits else (None, {})
            return Detection(message, spread, "warning" if recovered else "error", True, *example)
    elif in_logits:
        return in_logits
    return _falling_scale(scale) if len(scale) else _broken_gradients(evidence)


def _falling_scale(scale: pl.DataFrame) -> Detection | None:
    values = scale["low"].fill_null(0).to_numpy()
    falls = np.append(False, values[1:] < values[:-1])
    # The scaler has found its scale once three steps in a row have gone through.
    calm = np.flatnonzero(~(falls[1:-2] | falls[2:-1] | falls[3:]))
    settled = int(calm[0]) if len(calm) else 0
    lost = values[-1] * 2**_HALVINGS <= values[settled] and (len(calm) > 0 or len(values) >= 30)
    ongoing = falls[-max(len(falls) // 4, 1) :].any()
    if not falls.any() or not (values[-1] < min(1, values[0]) or (lost and ongoing)):
        return None
    falls[: settled * bool(falls[settled:].any())] = False
    message = tr(
        "The loss scale keeps falling, from {first:.3g} to {last:.3g}: the gradients "
        "overflow, and those updates are skipped.",
        first=values[settled],
        last=values[-1],
    )
    return Detection(message, _spread(scale, falls), "error" if values[-1] < 1 else "warning")


def _broken_gradients(evidence: Evidence) -> Detection | None:
    norm = evidence.scalar(fmt.GRAD_NORM)
    broken = norm["broken"].to_numpy()
    if len(broken) < 20 or broken[len(broken) // 2 :].mean() < 0.5:
        return None
    message = tr("The gradient norm is NaN or infinite.")
    return Detection(message, _spread(norm, broken))


def _stillness(evidence: Evidence) -> tuple[Extent, bool] | None:
    """The last steps, if the weights stayed the same in them, and whether they had ever moved."""
    prints = evidence.scalar(fmt.WEIGHTS)
    prints = prints.filter(pl.col("process") == pl.col("process").min())
    if len(prints) < 3 or prints["last"][-1] - prints["first"][0] < _STILL_STEPS - 1:
        raise CannotRun(
            tr("too few fingerprints of the weights: pass model= to Dumper and train for 8 steps")
        )
    if (prints["high"] == 0).all():  # as the first release wrote them under ZeRO-3
        raise CannotRun(tr("the weights were empty when they were fingerprinted"))
    same = (prints["low"] == prints["low"][-1]) & (prints["high"] == prints["low"])
    still = np.logical_and.accumulate(same.fill_null(False).to_numpy()[::-1])[::-1]
    if still.sum() < 2:
        return None
    first, last = prints["first"].to_numpy()[still][0], prints["last"][-1]
    # In low precision, the last updates of a decaying schedule round to nothing.
    if last - first < max(_STILL_STEPS - 1, (last - prints["first"][0]) / 5):
        return None
    steps = int(last - first + 1)
    return Extent(int(first), last, steps, steps, "steps"), not still[0]


@check(
    "learning-rate-zero",
    tr("The learning rate is zero"),
    _SCHEDULE_LENGTH,
)
def learning_rate_zero(evidence: Evidence) -> Detection | None:
    """Every parameter group has a rate of 0 for three steps or more. Where no rate was recorded,
    weights that moved and then stopped are a suspicion.

    Silent on a rate of 0 at the first and the last step.
    """
    evidence.require_training()
    rate = evidence.scalar(fmt.LEARNING_RATE)
    if rate.is_empty():
        try:
            still = _stillness(evidence)
        except CannotRun:
            still = None
        if still is None or not still[1]:
            raise CannotRun(tr("no learning rate was recorded: pass optimizer= to Dumper"))
        message = tr(
            "The weights moved and then stopped while steps went on, as when a schedule ends "
            "early. The rate itself was not recorded."
        )
        return Detection(message, still[0], confirmed=False)
    zero = (rate["high"].abs() < _ZERO).fill_null(False).to_numpy().copy()
    if not zero.all():
        # A warm-up stays at 0 for a few steps if the scaler skips them.
        opening = int(np.argmin(zero))
        zero[: opening * (opening <= max(16, len(zero) / 5))] = False
    if len(zero) < 3 or not (zero[2:] & zero[1:-1] & zero[:-2]).any():
        return None
    message = tr("The learning rate is 0 while steps go on, so they change nothing.")
    return Detection(message, _spread(rate, zero), "error" if zero.mean() >= 0.1 else "warning")


@check(
    "schedule-overrun",
    tr("The schedule ends before the run does"),
    _SCHEDULE_LENGTH,
)
def schedule_overrun(evidence: Evidence) -> Detection | None:
    """The rate decays to nothing and climbs back along the same curve, as a cosine schedule does
    when it is stepped past its end.

    Silent on warm restarts, which jump back, and on triangular cycles.
    """
    evidence.require_training()
    rate = evidence.scalar(fmt.LEARNING_RATE)
    if rate.is_empty():
        raise CannotRun(tr("no learning rate was recorded: pass optimizer= to Dumper"))
    values, steps = rate["high"].to_numpy(), rate["first"].to_numpy()
    peaks, inner = np.fmax.accumulate(values), values[1:-1]
    troughs = (inner < values[:-2]) & (inner <= values[2:]) & (inner < peaks[1:-1] / 100)
    for low in np.flatnonzero(troughs) + 1:
        # From the last step that had half of the peak rate, down and as far up again.
        reach = steps[low] - steps[np.flatnonzero(values[:low] >= peaks[low] / 2)[-1]]
        if reach < 4 or steps[low] + reach > steps[-1]:
            continue
        before, near, after = np.interp(steps[low] + reach * np.array([-1, 0.5, 1]), steps, values)
        # Halfway up, a straight line is at a half, and a cosine at 0.29.
        if abs(after - before) < 0.3 * before and 0.15 * after < near < 0.4 * after:
            message = tr(
                "The learning rate has decayed to nothing at step {step:,}, and then climbs back "
                "the way it came.",
                step=int(steps[low]),
            )
            return Detection(message, _spread(rate, steps >= steps[low]), "warning", False)
    return None


@check(
    "weights-frozen",
    tr("The weights do not change"),
    tr(
        "Create the optimizer after the model is wrapped, moved, resized or given adapters, from "
        "the parameters that it then has. Check that optimizer.step() is called."
    ),
)
def weights_frozen(evidence: Evidence) -> Detection | None:
    """The fingerprint of the trainable weights stays the same, bit for bit.

    Silent on a frozen base whose adapters move.
    """
    evidence.require_training()
    still = _stillness(evidence)
    message = tr(
        "No trainable weight changes while steps go on: the optimizer probably holds other "
        "parameters than the model does."
    )
    # One process's shard may hold only tensors that are idle.
    return still and Detection(message, still[0], confirmed=not evidence.tensors["sharded"].any())
