"""Does a resumed run go on where it stopped?"""

import math
from dataclasses import dataclass
from statistics import fmean, median, pstdev

import numpy as np
import polars as pl

from analyze.checks.attempts import Resume, distance, joined, resumes
from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import SEVERITIES, CannotRun, Severity
from analyze.checks.rule import Detection, Fix, Outcome, Passed, Verified, check
from dumper import format as fmt
from reports.locale import Phrase, join_sentences, tr

_SCHEDULE = ("max_steps", "warmup_steps", "learning_rate", "lr_scheduler_type")
_SLACK = 6  # times the distance that the weights were seen to go in such a time


@dataclass(frozen=True)
class _Loss:
    """Something that a resume lost."""

    what: Phrase
    severity: Severity
    confirmed: bool = True


@check(
    "resume-broken",
    tr("The resume lost something"),
    Fix(
        tr(
            "Save and load the model, optimizer, scheduler, scaler and loader together. Load with "
            "strict=True, so that keys with a wrapper's prefix raise, and load the optimizer after "
            "creating the scheduler."
        ),
        trainer=tr(
            "Resume with train(resume_from_checkpoint=...) from a checkpoint that was saved with "
            "save_only_model=False, and read its warnings about missing keys."
        ),
        lightning=tr(
            "Resume with trainer.fit(ckpt_path=...), not load_from_checkpoint, from a checkpoint "
            "that was saved with save_weights_only=False."
        ),
    ),
)
def resume_broken(evidence: Evidence) -> Outcome:
    """Against the earlier attempt at that step, the weights, the optimizer's state, the schedule
    or the loss scale did not come back, or repeated steps get other data. After a crash it uses
    the nearest inspected step, and the losses of the steps that are run again.

    Silent on a schedule that the trainer's settings changed, and on a decay at the very step.
    """
    evidence.require_training()
    found = list(resumes(evidence.dump))
    if not found:
        raise CannotRun(tr("the run was never resumed"))
    broken = [(resume, lost) for resume in found if (lost := _losses(resume))]
    if not broken:
        if all(_is_exact(resume) for resume in found):
            return Verified() if evidence.header.optimizer else Passed("optimizer=")
        return Passed("" if evidence.header.model else "model=")
    resume, lost = min(broken, key=lambda item: SEVERITIES.index(item[1][0].severity))
    when = tr("The run was resumed at step {step:,}.", step=resume.step)
    message = join_sentences([when, *(item.what for item in lost)])
    spread = Extent(broken[0][0].step, broken[-1][0].step, len(broken), len(found), "steps")
    return Detection(message, spread, lost[0].severity, lost[0].confirmed)


def _losses(resume: Resume) -> list[_Loss]:
    parts = (_weights, _optimizer, _schedule, _loss_scale, _data)
    lost = [item for part in parts if (item := part(resume))]
    return sorted(lost, key=lambda item: SEVERITIES.index(item.severity))


def _start(resume: Resume) -> pl.DataFrame:
    return resume.after.tensors.filter(moment=fmt.START)


def _earlier(resume: Resume) -> list[pl.DataFrame]:
    """The earlier attempt's states up to the checkpoint, where they can be compared."""
    start, headers = _start(resume), (resume.before.attempt.header, resume.after.attempt.header)
    sizes = {header and header.world_size for header in headers}
    if start.is_empty() or (len(sizes) > 1 and start["sharded"].any()):
        return []
    states = [state for state in resume.before.states() if state["done"][0] < resume.step]
    return [state for state in states if len(joined(start, state))]


def _is_exact(resume: Resume) -> bool:
    return any(
        state["done"][0] == resume.step - 1 and joined(_start(resume), state)["same"].all()
        for state in _earlier(resume)
    )


def _weights(resume: Resume) -> _Loss | None:
    exact, states = _is_exact(resume), _earlier(resume)
    if states and not exact and (lost := _by_tensors(resume, states)):
        return lost
    before, after = resume.before.series("loss"), resume.after.series("loss")
    repeated = [step for step in _same_batches(resume) if step in before and step in after][:3]
    if repeated:
        old, new = (fmean(series[step] for step in repeated) for series in (before, after))
        margin = 0.1 + 0.1 * abs(old)
    else:
        recent = [loss for step, loss in before.items() if step < resume.step][-12:]
        if exact or len(recent) < 4 or len(after) < 2:
            return None
        old, new = median(recent), min(list(after.values())[:2])
        margin = max(0.3, 0.15 * abs(old), 3 * (max(recent[-8:]) - old), 4 * pstdev(recent))
    if new - old <= margin:
        return None
    what = tr(
        "The loss goes from {old:.2f} to {new:.2f}, as when weights or buffers are not loaded.",
        old=old,
        new=new,
    )
    return _Loss(what, "error" if repeated else "warning", False)


def _by_tensors(resume: Resume, states: list[pl.DataFrame]) -> _Loss | None:
    start, last = _start(resume), states[-1]
    origin = resume.opening.tensors.filter(moment=fmt.START)
    learned = joined(origin, last).filter(
        ~pl.col("same"), pl.col("sketch") != pl.col("sketch_other")
    )
    reset = joined(start, origin).filter("same", pl.col("name").is_in(learned["name"].implode()))
    # A few values of a 16-bit vector may flip back by chance.
    if (reset["shape"].list.len() > 1).any():
        what = tr(
            "{some} of the {all} trainable tensors are back at their values from before the first "
            "step, such as {name}: their weights were not loaded.",
            some=len(reset),
            all=len(start),
            name=reset["name"][0],
        )
        return _Loss(what, "error")
    header = resume.before.attempt.header
    if header and header.settings.get("trainer"):
        # A trainer may load its best checkpoint before the recorder closes.
        states = [state for state in states if state["moment"][0] != fmt.CLOSE] or states
    done = [state["done"][0] for state in states]
    previous = [state for state, at in zip(states, done, strict=True) if at < done[-1]]
    if not previous:
        return None
    # A loop that records after it steps is one update further on than it says.
    gap, seen = resume.step - done[-1], done[-1] - previous[-1]["done"][0]
    share = gap / seen
    allowed = _SLACK * distance(states[-1], previous[-1]) * max(share, math.sqrt(share) / 2)
    size = float(np.sqrt(np.mean(start["rms"].to_numpy() ** 2)))
    away = min(distance(start, state) for state in states if state["done"][0] == done[-1])
    if not away > max(allowed, 0.01 * size):  # a checkpoint may be rounded to 16 bits
        return None
    what = tr(
        "The weights are not those that the earlier attempt had at step {step:,}: they are "
        "further away than training took them.",
        step=done[-1],
    )
    return _Loss(what, "error", gap == 1)


def _optimizer(resume: Resume) -> _Loss | None:
    states = _earlier(resume)
    if not states:
        return None
    both = joined(_start(resume), states[-1]).filter(
        pl.col("state_tensors_other") > 0, pl.col("state_tensors").is_not_null()
    )
    empty = (pl.col("state_tensors") == 0) | (
        (pl.col("state_rms") == 0) & (pl.col("state_rms_other") > 0)
    )
    young = (pl.col("state_steps") <= 1) & (pl.col("state_steps_other") > 2)
    lost = both.filter(empty | young)
    if 4 * len(lost) <= len(both):
        return None
    what = tr(
        "The optimizer's state starts again from nothing for {some} of {all} tensors.",
        some=len(lost),
        all=len(both),
    )
    return _Loss(what, "warning")


def _schedule(resume: Resume) -> _Loss | None:
    one, other = resume.before.attempt.header, resume.after.attempt.header
    if one and other and any(one.settings.get(key) != other.settings.get(key) for key in _SCHEDULE):
        return None
    before, after = resume.before.series("rate"), resume.after.series("rate")
    past = [rate for step, rate in before.items() if step < resume.step]
    opening, new = list(resume.opening.series("rate").values())[:4], list(after.values())[:4]
    if not past or not new:
        return None
    repeated = [step for step in after if step in before]
    differing = [s for s in repeated if not math.isclose(before[s], after[s], rel_tol=0.02)]
    if len(repeated) > 1 and not differing:
        return None
    slope = abs(past[-1] - past[-2]) if len(past) > 1 else 0.0
    gap = resume.step - max(step for step in before if step < resume.step)
    jumps = abs(new[0] - past[-1]) > 0.05 * max(past[-1], new[0]) + 3 * gap * slope
    # Loading an optimizer brings its last rate back for one step, even if the scheduler is new.
    again = len(new) == len(opening) > 1 and np.allclose(new[1:], opening[1:], rtol=1e-3, atol=0)
    if again and (differing or jumps or new[1] != new[-1]):
        what = tr(
            "The schedule starts again: the learning rate goes from {old:.3g} to {new:.3g}.",
            old=past[-1],
            new=new[1],
        )
        # A cyclic schedule may start again at this very step.
        return _Loss(what, "warning", bool(differing))
    if differing or (jumps and (new[0] > past[-1] or slope > 0)):
        old, now = (before[differing[0]], after[differing[0]]) if differing else (past[-1], new[0])
        what = tr("The learning rate is {new:.3g} where it was {old:.3g}.", old=old, new=now)
        return _Loss(what, "warning", bool(differing))
    return None


def _loss_scale(resume: Resume) -> _Loss | None:
    past = [scale for step, scale in resume.before.series("scale").items() if step < resume.step]
    first, new = (
        list(part.series("scale").values())[:1] for part in (resume.opening, resume.after)
    )
    if not past or not new or new != first or past[-1] / 2 <= new[0] <= past[-1] * 2:
        return None
    what = tr(
        "The loss scale is back at its first value, {new:.3g}, from {old:.3g}.",
        old=past[-1],
        new=new[0],
    )
    return _Loss(what, "warning")


def _same_batches(resume: Resume) -> list[int]:
    both = resume.before.steps.join(resume.after.steps, ["step"])
    return both.filter(pl.col("rows") == pl.col("rows_right"))["step"].sort().to_list()


def _data(resume: Resume) -> _Loss | None:
    """Data that starts again from its top is `data-repeated`."""
    one, other = resume.before.attempt.header, resume.after.attempt.header
    both = resume.before.steps.join(resume.after.steps, "step")
    alike = pl.col("rows").list.len() == pl.col("rows_right").list.len()
    if not (one and other and one.world_size == other.world_size) or len(both.filter(alike)) < 2:
        return None
    top = resume.opening.steps["rows"].head(1).to_list()
    if _same_batches(resume) or resume.after.steps["rows"].head(1).to_list() == top:
        return None
    return _Loss(tr("The steps that are run again get other batches than before."), "note")
