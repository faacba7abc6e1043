"""Find sudden, lasting changes of the loss or the gradient norm that no other finding explains."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from analyze.checks.evidence import Evidence, require_steps
from analyze.checks.extent import extent_of, steps_extent
from analyze.checks.rule import Detection, check
from analyze.dump.ragged import Ragged
from analyze.examples.rows import Row
from dumper import format as fmt
from reports.locale import Phrase, join_list, join_sentences, tr

_MIN_STEPS = 24
_NEAR = 3  # most of a jump must happen within this many steps on each side
_COMPARED_STEPS = 4  # recorded steps on each side whose rows are compared


@dataclass(frozen=True)
class _Jump:
    step: int
    before: float
    after: float


@check(
    "unexplained-change",
    tr("The loss or the gradient norm changes suddenly"),
    tr(
        "Check what happens at that step: a dataset may start or run out, the learning rate may "
        "change, or an evaluation or checkpoint may have a side effect. `analyze show --step` "
        "prints the examples of a step."
    ),
)
def unexplained_change(evidence: Evidence) -> Detection | None:
    """The loss or the gradient norm moves to a new level within a few steps and stays there, and no
    other finding starts at that step. The finding lists what else changes at that step, such as a
    resume, the learning rate, the batch size, the length of the rows or their tokens. It is also
    reported if the loss jumps up after the first update, as when old float32 master weights
    overwrite the weights that were loaded.

    Not reported: short spikes, steady learning, and the drop at the start of an epoch.
    """
    evidence.require_training()
    middle = (pl.col("low") + pl.col("high")) / 2
    loss, norm = (
        evidence.scalar(name).select(step="first", value=middle)
        for name in (fmt.LOSS, fmt.GRAD_NORM)
    )
    nll = evidence.records.group_by("step").agg(value=pl.mean("nll")).sort("step")
    require_steps(max(len(loss), len(nll), len(norm)), _MIN_STEPS)
    is_nll = not evidence.has_preference_pairs
    for name, series, ratio, difference in (
        (tr("loss"), loss, 1.12, 0.15),
        (tr("cross-entropy of the labels"), nll if is_nll else nll.clear(), 1.12, 0.15),
        (tr("gradient norm"), norm, 3.0, 0.0),
    ):
        for jump in _jumps(series, ratio, difference):
            if jump.after > jump.before or not _starts_epoch(evidence, jump.step):
                return _describe(evidence, name, jump, series["step"][-1])
    return _first_update(loss.head(_MIN_STEPS)) if is_nll else None


def _first_update(loss: pl.DataFrame) -> Detection | None:
    """Find a jump with only one step before it, which `_jumps` cannot see."""
    values = loss["value"].to_numpy()
    if len(values) < _MIN_STEPS or not np.isfinite(values).all():
        return None
    rise = values[1 : 1 + _NEAR].min() - values[0]
    if rise < max(0.5, 0.12 * values[0], 4 * np.diff(values[1:]).std()):
        return None
    message = tr(
        "The first update raises the loss from {before:.3g} to {after:.3g}, so the model loses "
        "much of what it had learned.",
        before=values[0],
        after=values[1],
    )
    fix = tr(
        "If the optimizer keeps float32 master weights, load the checkpoint before they are "
        "created. Otherwise, lower the learning rate or add a warmup."
    )
    extent = extent_of(loss["step"][1 : 1 + _NEAR], "steps")
    return Detection(message, extent, "warning", False, fix=fix)


def _jumps(series: pl.DataFrame, ratio: float, difference: float) -> list[_Jump]:
    """The changes of level by at least `ratio` and `difference`, the sharpest first."""
    steps, values = series.filter(pl.col("value").is_finite(), pl.col("value") > 0).to_numpy().T
    if len(values) < _MIN_STEPS:
        return []
    width, logs = int(np.clip(len(values) // 6, 8, 20)), np.log(values)
    windows = sliding_window_view(logs, 2 * width)
    before, after = windows[:, :width], windows[:, width:]
    old, new = np.median(before, 1), np.median(after, 1)
    change, sign = np.abs(new - old), np.sign(new - old)
    near = sign * (np.median(after[:, :_NEAR], 1) - np.median(before[:, -_NEAR:], 1))
    # Variances, because batches that alternate between two datasets have no typical value.
    noise = np.sqrt((before.var(1) + np.diff(after).var(1) / 2) / 2)
    lasts = sign * (np.median(after[:, width // 2 :], 1) - old) > change / 2
    falling = np.median(before[:, : width // 2], 1) - np.median(before[:, width // 2 :], 1)
    # The loss is expected to fall, so a drop must be larger, and must follow a flat curve.
    clear = np.where(sign > 0, change > 3 * noise, (change > 4 * noise) & (falling < change / 4))
    # Late in a long run, one value covers many steps, in which a healthy run may change this much.
    dense = np.diff(steps)[width - 1 : len(steps) - width] <= max(8, steps[-1] / 100)
    found = clear & lasts & dense & (change > np.log(ratio)) & (near > 0.7 * change)
    found &= np.abs(np.exp(new) - np.exp(old)) > difference
    sharpness = sign * (after.mean(1) - before.mean(1)) + near
    return [
        _Jump(int(steps[at + width]), float(np.exp(old[at])), float(np.exp(new[at])))
        for at in sorted(np.flatnonzero(found), key=lambda at: -sharpness[at])
    ]


def _starts_epoch(evidence: Evidence, step: int) -> bool:
    """Whether the second or a later epoch starts at about this step."""
    rows = evidence.row_counts.filter(split=fmt.TRAIN)
    again = rows["second"].drop_nulls().to_numpy()
    if 20 * len(again) < len(rows.filter(pl.col("first") < step)) or not len(again):
        return False
    first = int(rows["first"].to_numpy().min())
    epoch = max(np.quantile(again, 0.02) - first, 1)
    distance = abs((step - first + epoch / 2) % epoch - epoch / 2)
    return bool(distance <= _NEAR + 0.04 * (step - first))


def _describe(evidence: Evidence, name: Phrase, jump: _Jump, last: int) -> Detection:
    steps = sorted({row.step for row in evidence.rows})
    early = [step for step in steps if step < jump.step][-_COMPARED_STEPS:]
    late = [step for step in steps if step >= jump.step][:_COMPARED_STEPS]
    before, after = ([row for row in evidence.rows if row.step in own] for own in (early, late))
    in_data = _data_changes(before, after) if before and after else []
    what = tr(
        "At step {step:,}, the {name} changes from about {before:.3g} to {after:.3g} and stays "
        "there.",
        name=name,
        **vars(jump),
    )
    also = tr("Nothing else that was recorded changes at that step.")
    if changes := _setting_changes(evidence, jump.step) + in_data:
        also = tr("Other changes at that step: {changes}.", changes=join_list(changes))
    message, extent = join_sentences([what, also]), steps_extent(jump.step, last)
    return Detection(message, extent, "warning", False, after[0] if in_data else None)


def _setting_changes(evidence: Evidence, step: int) -> list[Phrase]:
    changes = []
    if any(abs(later.first_step - step) <= _NEAR for later in evidence.dump.attempts[1:]):
        changes.append(tr("the run is resumed"))
    evaluated = evidence.row_counts.filter(pl.col("split") != fmt.TRAIN)["first"]
    if evaluated.is_between(step - _NEAR, step + 1).any():
        changes.append(tr("the first evaluation runs"))
    names = {fmt.LEARNING_RATE: tr("the learning rate"), fmt.LOSS_SCALE: tr("the loss scale")}
    for scalar, name in names.items():
        near = pl.col("first").is_between(step - _NEAR - 1, step + 1)
        values = evidence.scalar(scalar).filter(near)["high"].drop_nulls().to_numpy()
        if len(values) and values.max() > 1.5 * values.min():
            changes.append(_from_to(name, values[0], values[-1]))
    return changes


def _from_to(name: Phrase, before: float, after: float) -> Phrase:
    return tr("{name} (from {before:.3g} to {after:.3g})", name=name, before=before, after=after)


def _data_changes(before: list[Row], after: list[Row]) -> list[Phrase]:
    changes = []
    measures = {
        tr("examples per step"): lambda rows: len(rows) / len({row.step for row in rows}),
        tr("tokens per row"): lambda rows: np.mean([row.length for row in rows]),
        tr("target tokens per row"): lambda rows: np.mean([sum(row.supervised) for row in rows]),
    }
    for name, measure in measures.items():
        old, new = float(measure(before)), float(measure(after))
        if max(old, new) > 1.4 * min(old, new):
            changes.append(_from_to(name, old, new))
    if _exclusive_tokens(before, after) + _exclusive_tokens(after, before) >= 2:
        changes.append(tr("the mix of tokens, as when a dataset starts or runs out"))
    return changes


def _exclusive_tokens(rows: list[Row], others: list[Row]) -> int:
    """Count the tokens that occur in many of `rows`, and in none of `others`."""
    own, theirs = (Ragged.of_ids([list(set(r.text)) for r in side]) for side in (rows, others))
    ids, counts = np.unique(own.values, return_counts=True)
    common = counts >= max(6, len(rows) / 8, 6 * len(rows) / len(others))
    return int((common & ~np.isin(ids, theirs.values)).sum())
