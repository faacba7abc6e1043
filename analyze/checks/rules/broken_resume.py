"""Find what was not restored when a run was resumed from a checkpoint."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, median, pstdev

import numpy as np
import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import extent_of
from analyze.checks.findings import SEVERITIES, Severity
from analyze.checks.parameters import verified
from analyze.checks.rule import Detection, Fix, Outcome, Passed, check
from analyze.dump import Dump
from analyze.dump.runs import Attempt
from dumper import format as fmt
from reports.locale import Phrase, join_sentences, tr

_STEPS = 32  # that are compared on each side of a resume
_PARAMETER_STEPS = 2_000  # parameters are inspected less often, so look further back for them
_RESUMES = 8  # only the last ones are checked
_SCHEDULE_SETTINGS = ("max_steps", "warmup_steps", "learning_rate", "lr_scheduler_type")
_SLACK = 6  # times the distance that training moved the weights in as many steps


@dataclass(frozen=True)
class _Window:
    """Some steps of one attempt (the time between two restarts), in its first process."""

    attempt: Attempt
    steps: pl.DataFrame  # step, rows (their hashes), loss, rate and scale
    tensors: pl.DataFrame  # with `done`, the last step whose update they include

    def series(self, name: str) -> dict[int, float]:
        return dict(self.steps.select("step", name).filter(pl.col(name).is_finite()).rows())

    @property
    def initial(self) -> pl.DataFrame:
        """The parameters before the attempt's first step."""
        return self.tensors.filter(moment=fmt.START)


@dataclass(frozen=True)
class _Resume:
    step: int  # the first step after the resume
    opening: _Window  # the first steps of the whole run
    before: _Window  # after a crash, this includes the steps that are repeated
    after: _Window

    def saved_states(self) -> list[pl.DataFrame]:
        """The parameters at each inspection up to the checkpoint, if they can be compared."""
        loaded, tensors = self.after.initial, self.before.tensors
        if not self.same_world_size() and loaded["sharded"].any():
            return []
        tensors = tensors.filter(pl.col("done") < self.step).sort("done", maintain_order=True)
        return [
            state for state in tensors.partition_by("done", "moment") if len(_join(loaded, state))
        ]

    def is_exact(self) -> bool:
        """Whether the loaded weights are known to equal those at the checkpoint."""
        last = (state for state in self.saved_states() if state["done"][0] == self.step - 1)
        return any(_join(self.after.initial, state)["same"].all() for state in last)

    def same_world_size(self) -> bool:
        headers = self.before.attempt.header, self.after.attempt.header
        return len({header and header.world_size for header in headers}) == 1

    def steps_with_same_batch(self) -> list[int]:
        both = self.before.steps.join(self.after.steps, "step")
        return both.filter(pl.col("rows") == pl.col("rows_right"))["step"].sort().to_list()


@dataclass(frozen=True)
class _NotRestored:
    message: Phrase
    severity: Severity
    confirmed: bool = True


@check(
    "resume-broken",
    tr("Training state was not restored on resume"),
    Fix(
        tr(
            "Save and load the model, optimizer, scheduler, GradScaler and data loader together. "
            "Use load_state_dict(strict=True), so that keys with a prefix such as module. raise an "
            "error. Load the optimizer's state after you create the scheduler."
        ),
        trainer=tr(
            "Resume with trainer.train(resume_from_checkpoint=...), from a checkpoint that was "
            "saved with save_only_model=False. Look for warnings about missing keys."
        ),
        lightning=tr(
            "Resume with trainer.fit(ckpt_path=...), not load_from_checkpoint(), from a checkpoint "
            "that was saved with save_weights_only=False."
        ),
    ),
)
def resume_broken(evidence: Evidence) -> Outcome:
    """After a resume, the weights, the optimizer state, the learning rate schedule or the loss
    scale differ from those before the interruption, or repeated steps get other batches. If the
    parameters were not inspected at the checkpoint's step, the nearest inspected step is used,
    together with the losses of the repeated steps.

    Not reported: a schedule that you changed in the trainer's arguments, and a learning rate decay
    at the step of the resume.
    """
    evidence.require_training()
    resumes = list(_resumes(evidence.dump))
    if not resumes:
        raise CannotRun(tr("the run was never resumed"))
    broken = {resume.step: lost for resume in resumes if (lost := _not_restored(resume))}
    if not broken:
        if all(resume.is_exact() for resume in resumes):
            return verified(evidence)
        return Passed(evidence.missing_option("model"))
    step, lost = min(broken.items(), key=lambda item: SEVERITIES.index(item[1][0].severity))
    when = tr("The first step after the resume is step {step:,}.", step=step)
    message = join_sentences([when, *(item.message for item in lost)])
    extent = extent_of(pl.Series(list(broken)), "steps", len(resumes))
    return Detection(message, extent, lost[0].severity, lost[0].confirmed)


def _resumes(dump: Dump) -> Iterator[_Resume]:
    attempts = dump.attempts
    for at in range(1, len(attempts))[-_RESUMES:]:
        start = attempts[at].first_step
        earlier = [attempt for attempt in attempts[:at] if attempt.first_step < start]
        after = _window(dump, attempts[at], start, start + _STEPS)
        if not earlier or after.steps.is_empty():
            continue
        first, step = attempts[0].first_step, after.steps["step"][0]
        # A crash may have lost the last steps before the checkpoint.
        end = min(step, earlier[-1].last_step)
        before = _window(dump, earlier[-1], end - _STEPS, step + _STEPS, _PARAMETER_STEPS)
        yield _Resume(step, _window(dump, attempts[0], first, first + _STEPS), before, after)


def _window(dump: Dump, attempt: Attempt, first: int, last: int, look_back: int = 0) -> _Window:
    calls = dump.select((first, last), fmt.TRAIN).read_attempt("steps", attempt.number)
    name, value = pl.col("name"), pl.col("value")
    scalars = (
        calls.filter(pl.col("scalars").list.len() > 0)
        .explode("scalars")
        .unnest("scalars")
        .group_by("step")
        .agg(
            loss=value.filter(name == fmt.LOSS).mean(),
            rate=value.filter(name.is_in([fmt.LEARNING_RATE, "lr"])).first(),
            scale=value.filter(name == fmt.LOSS_SCALE).first(),
        )
    )
    rows = calls.drop_nulls("micro_batch").group_by("step").agg(rows=pl.col("row_hashes").first())
    tensors = dump.select((first - look_back, last)).read_attempt("tensors", attempt.number)
    done = pl.col("step") - (pl.col("moment") == fmt.START).cast(pl.Int64)
    return _Window(
        attempt,
        rows.join(scalars, "step", how="left").sort("step"),
        tensors.drop_nulls(["fingerprint", "sketch"]).with_columns(done=done),
    )


def _join(one: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """Two states of the parameters side by side. The columns of `other` end in `_other`."""
    both = one.join(other, "name", suffix="_other").filter(pl.col("shape") == pl.col("shape_other"))
    equal = (pl.col(name) == pl.col(f"{name}_other") for name in ("fingerprint", "sketch"))
    return both.with_columns(same=pl.all_horizontal(equal))


def _distance(one: pl.DataFrame, other: pl.DataFrame) -> float:
    """Estimate the root mean square difference between two states of the parameters."""
    both = _join(one, other)
    both = both.filter(pl.col("sketch").list.len() == pl.col("sketch_other").list.len())
    a, b = (both[name].explode().to_numpy() for name in ("sketch", "sketch_other"))
    return float(np.sqrt(np.sum((a - b) ** 2) / max(len(both), 1)))


def _not_restored(resume: _Resume) -> list[_NotRestored]:
    """Everything that the resume lost, the most severe first."""
    weights = _weights(resume) or _loss(resume)
    lost = [weights, _optimizer(resume), _schedule(resume), _loss_scale(resume), _batches(resume)]
    return sorted(filter(None, lost), key=lambda item: SEVERITIES.index(item.severity))


def _weights(resume: _Resume) -> _NotRestored | None:
    loaded, initial, states = resume.after.initial, resume.opening.initial, resume.saved_states()
    if not states or resume.is_exact():
        return None
    trained = _join(initial, states[-1]).filter(pl.col("sketch") != pl.col("sketch_other"))
    reset = _join(loaded, initial).filter("same", pl.col("name").is_in(trained["name"].implode()))
    # A few values of a 16-bit vector may return to their initial values by chance.
    if (reset["shape"].list.len() > 1).any():
        message = tr(
            "{some} of {all} trainable parameters, such as {name}, are back at their initial "
            "values, so their weights were not loaded.",
            some=len(reset),
            all=len(loaded),
            name=reset["name"][0],
        )
        return _NotRestored(message, "error")
    header = resume.before.attempt.header
    if header and header.settings.get("trainer"):
        # A trainer may load its best checkpoint before the recorder closes.
        states = [state for state in states if state["moment"][0] != fmt.CLOSE] or states
    done = states[-1]["done"][0]
    previous = [state for state in states if state["done"][0] < done]
    if not previous:
        return None
    # A loop that calls record() after optimizer.step() is one update ahead of its step number.
    gap = resume.step - done
    ratio = gap / (done - previous[-1]["done"][0])
    allowed = _SLACK * _distance(states[-1], previous[-1]) * max(ratio, math.sqrt(ratio) / 2)
    size = float(np.sqrt(np.mean(loaded["rms"].to_numpy() ** 2)))
    distance = min(_distance(loaded, state) for state in states[len(previous) :])
    if not distance > max(allowed, 0.01 * size):  # a checkpoint may be rounded to 16 bits
        return None
    message = tr(
        "The loaded weights differ from the weights at step {step:,} by more than training "
        "explains.",
        step=done,
    )
    return _NotRestored(message, "error", gap == 1)


def _loss(resume: _Resume) -> _NotRestored | None:
    """The loss also shows frozen weights and buffers, and needs no model to be recorded."""
    before, after = resume.before.series("loss"), resume.after.series("loss")
    repeated = [step for step in resume.steps_with_same_batch() if step in before and step in after]
    if repeated:
        old, new = (fmean(series[step] for step in repeated[:3]) for series in (before, after))
        margin = 0.1 + 0.1 * abs(old)
    else:
        recent = [loss for step, loss in before.items() if step < resume.step][-12:]
        if len(recent) < 4 or len(after) < 2 or resume.is_exact():
            return None
        old, new = median(recent), min(list(after.values())[:2])
        margin = max(0.3, 0.15 * abs(old), 3 * (max(recent[-8:]) - old), 4 * pstdev(recent))
    if new - old <= margin:
        return None
    message = tr(
        "The loss jumps from {old:.2f} to {new:.2f}, as when weights or buffers are not loaded.",
        old=old,
        new=new,
    )
    return _NotRestored(message, "error" if repeated else "warning", False)


def _optimizer(resume: _Resume) -> _NotRestored | None:
    if not (states := resume.saved_states()):
        return None
    both = _join(resume.after.initial, states[-1]).filter(
        pl.col("state_tensors_other") > 0, pl.col("state_tensors").is_not_null()
    )
    reset = both.filter(
        (pl.col("state_tensors") == 0)
        | ((pl.col("state_rms") == 0) & (pl.col("state_rms_other") > 0))
        | ((pl.col("state_steps") <= 1) & (pl.col("state_steps_other") > 2))
    )
    if 4 * len(reset) <= len(both):
        return None
    message = tr(
        "The optimizer state was reset for {some} of {all} parameters.",
        some=len(reset),
        all=len(both),
    )
    return _NotRestored(message, "warning")


def _schedule(resume: _Resume) -> _NotRestored | None:
    one, other = resume.before.attempt.header, resume.after.attempt.header
    if (
        one
        and other
        and any(one.settings.get(k) != other.settings.get(k) for k in _SCHEDULE_SETTINGS)
    ):
        return None
    before, after = resume.before.series("rate"), resume.after.series("rate")
    past = [rate for step, rate in before.items() if step < resume.step]
    opening, new = list(resume.opening.series("rate").values())[:4], list(after.values())[:4]
    repeated = [step for step in after if step in before]
    differing = [s for s in repeated if not math.isclose(before[s], after[s], rel_tol=0.02)]
    if not past or not new or (len(repeated) > 1 and not differing):
        return None
    slope = abs(past[-1] - past[-2]) if len(past) > 1 else 0.0
    gap = resume.step - max(step for step in before if step < resume.step)
    jumps = abs(new[0] - past[-1]) > 0.05 * max(past[-1], new[0]) + 3 * gap * slope
    # Loading the optimizer restores its last rate for one step, even if the scheduler is new.
    restarts = len(new) == len(opening) > 1 and np.allclose(new[1:], opening[1:], rtol=1e-3, atol=0)
    if restarts and (differing or jumps or new[1] != new[-1]):
        message = tr(
            "The learning rate schedule was reset: the rate was {old:.3g} at step {last:,}, and "
            "is {new:.3g} at step {step:,} and {then:.3g} at the next step.",
            old=past[-1],
            last=resume.step - gap,
            new=new[0],
            step=resume.step,
            then=new[1],
        )
    elif differing or (jumps and (new[0] > past[-1] or slope > 0)):
        old, now = (before[differing[0]], after[differing[0]]) if differing else (past[-1], new[0])
        message = tr("The learning rate changed from {old:.3g} to {new:.3g}.", old=old, new=now)
    else:
        return None
    # Without repeated steps it is only suspected: a cyclic schedule may restart at this very step.
    return _NotRestored(message, "warning", bool(differing))


def _loss_scale(resume: _Resume) -> _NotRestored | None:
    past = [scale for step, scale in resume.before.series("scale").items() if step < resume.step]
    first, new = (list(w.series("scale").values())[:1] for w in (resume.opening, resume.after))
    if not past or not new or new != first or past[-1] / 2 <= new[0] <= past[-1] * 2:
        return None
    message = tr(
        "The GradScaler's loss scale was reset from {old:.3g} to its initial value, {new:.3g}.",
        old=past[-1],
        new=new[0],
    )
    return _NotRestored(message, "warning")


def _batches(resume: _Resume) -> _NotRestored | None:
    both = resume.before.steps.join(resume.after.steps, "step")
    same_size = both.filter(pl.col("rows").list.len() == pl.col("rows_right").list.len())
    if not resume.same_world_size() or len(same_size) < 2 or resume.steps_with_same_batch():
        return None
    if resume.after.steps["rows"][:1].equals(resume.opening.steps["rows"][:1]):
        return None  # the data starts from its beginning, which is reported as data-repeated
    return _NotRestored(tr("The repeated steps get other batches than the first time."), "note")
