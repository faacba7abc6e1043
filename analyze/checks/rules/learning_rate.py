"""Find learning rate schedules that end before the run does."""

from contextlib import suppress

import numpy as np
import polars as pl

from analyze.checks import parameters
from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import scalar_extent
from analyze.checks.rule import Detection, Fix, check
from dumper import format as fmt
from reports.locale import tr

_ZERO = 1e-15
_SCHEDULE_LENGTH = Fix(
    tr(
        "Give the scheduler the real number of optimizer steps. Call scheduler.step() once for "
        "each optimizer step, not for each micro-batch or each process."
    ),
    trainer=tr(
        "Check learning_rate and max_steps. If you pass a scheduler in optimizers=, give it the "
        "real number of optimizer steps."
    ),
    lightning=tr(
        'Give the scheduler trainer.estimated_stepping_batches steps, and check its "interval" in '
        "configure_optimizers()."
    ),
)


def _rates(evidence: Evidence) -> pl.DataFrame:
    if len(rates := evidence.scalar(fmt.LEARNING_RATE)):
        return rates
    raise CannotRun(tr("the learning rate was not recorded"), evidence.missing_option("optimizer"))


@check("learning-rate-zero", tr("The learning rate is zero"), _SCHEDULE_LENGTH)
def learning_rate_zero(evidence: Evidence) -> Detection | None:
    """The learning rate of every parameter group is 0 for three steps or more. If the learning rate
    was not recorded, this is suspected when the weights change at first and then stop changing.

    Not reported: a learning rate of 0 at the start of a warmup or at the last step.
    """
    evidence.require_training()
    if evidence.scalar(fmt.LEARNING_RATE).is_empty() and (found := _weights_stopped(evidence)):
        return found
    rates = _rates(evidence)
    zero = (rates["high"].abs() < _ZERO).fill_null(False).to_numpy().copy()
    # A warmup stays at 0 for a few steps if a GradScaler skips them.
    if (leading := int(np.argmin(zero))) <= max(16, len(zero) / 5):
        zero[:leading] = False
    if len(zero) < 3 or not (zero[2:] & zero[1:-1] & zero[:-2]).any():
        return None
    message = tr("The learning rate is 0 during these steps, so they do not change the weights.")
    extent = scalar_extent(rates, zero)
    return Detection(message, extent, "error" if zero.mean() >= 0.1 else "warning")


def _weights_stopped(evidence: Evidence) -> Detection | None:
    with suppress(CannotRun):
        if (frozen := parameters.frozen_steps(evidence)) and frozen[1]:
            message = tr(
                "The weights stopped changing while training went on, as when the learning rate "
                "schedule ends too early. The learning rate itself was not recorded."
            )
            return Detection(message, frozen[0], confirmed=False)
    return None


@check("schedule-overrun", tr("The learning rate schedule ends too early"), _SCHEDULE_LENGTH)
def schedule_overrun(evidence: Evidence) -> Detection | None:
    """The learning rate decays to zero and then rises again along the same curve. A cosine schedule
    does this when it is stepped past its end.

    Not reported: warm restarts, which jump back up, and triangular cycles.
    """
    evidence.require_training()
    rates = _rates(evidence)
    values, steps = rates["high"].to_numpy(), rates["first"].to_numpy()
    peaks, inner = np.fmax.accumulate(values), values[1:-1]
    troughs = (inner < values[:-2]) & (inner <= values[2:]) & (inner < peaks[1:-1] / 100)
    for low in np.flatnonzero(troughs) + 1:
        # Look back to the last step that had half of the peak rate, and as far ahead.
        reach = steps[low] - steps[np.flatnonzero(values[:low] >= peaks[low] / 2)[-1]]
        if reach < 4 or steps[low] + reach > steps[-1]:
            continue
        before, near, after = np.interp(steps[low] + reach * np.array([-1, 0.5, 1]), steps, values)
        # Halfway up, a straight line has reached 0.5 of its height, and a cosine 0.29.
        if abs(after - before) < 0.3 * before and 0.15 * after < near < 0.4 * after:
            message = tr(
                "The learning rate decays to zero at step {step:,} and then rises again, as when "
                "a cosine schedule is stepped past its end.",
                step=int(steps[low]),
            )
            return Detection(message, scalar_extent(rates, steps >= steps[low]), "warning", False)
    return None
