"""Does the run go on as it went, unless something explains why not?"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun
from analyze.checks.rule import Detection, check
from analyze.checks.rules.data_order import is_preference_data
from analyze.examples.rows import Row
from dumper import format as fmt
from reports.locale import Phrase, join_list, join_sentences, tr

_LEAST_STEPS = 24
_NEAR = 3  # steps on each side, within which most of a jump must happen
_COMPARED_STEPS = 4  # recorded ones on each side


@dataclass(frozen=True)
class _Jump:
    step: int
    before: float
    after: float


@check(
    "unexplained-change",
    tr("The run changes at once, for no known reason"),
    tr(
        "Look at what happens at that step: a data source that runs out or starts, a schedule's "
        "milestone, an evaluation, a saved checkpoint. `analyze show --step` prints its examples."
    ),
)
def unexplained_change(evidence: Evidence) -> Detection | None:
    """The loss, the labels' NLL or the gradient norm moves to another level within a few steps
    and stays there, and no other finding starts at that step. The finding says what else changed
    there: the attempt, the learning rate, the batch, the rows' length or their tokens. It also
    names a first update that throws the loss up, as when stale master weights replace loaded ones.

    Silent on spikes, on steady learning, and on the fall at the start of an epoch.
    """
    evidence.require_training()
    loss, norm = evidence.scalar(fmt.LOSS), evidence.scalar(fmt.GRAD_NORM)
    nll = (
        evidence.records.group_by(first="step")
        .agg(low=pl.col("nll").mean(), high=pl.col("nll").mean())
        .sort("first")
    )
    if max(len(loss), len(nll), len(norm)) < _LEAST_STEPS:
        raise CannotRun(tr("fewer than {least_steps} steps have a loss", least_steps=_LEAST_STEPS))
    likelihood = not is_preference_data(evidence)
    for name, series, ratio in (
        (tr("loss"), loss, 1.12),
        (tr("labels' NLL"), nll if likelihood else nll.clear(), 1.12),
        (tr("gradient norm"), norm, 3.0),
    ):
        for jump in _jumps(series, ratio, 0.0 if series is norm else 0.15):
            if jump.after < jump.before and _starts_epoch(evidence, jump.step):
                continue
            return _describe(evidence, name, jump, int(series["first"][-1]))
    return _first_update(loss) if likelihood else None


def _first_update(loss: pl.DataFrame) -> Detection | None:
    """A jump with only one step before it, which `_jumps` cannot see."""
    loss = loss.head(_LEAST_STEPS)
    steps, values = loss["first"], ((loss["low"] + loss["high"]) / 2).to_numpy()
    if len(values) < _LEAST_STEPS or not np.isfinite(values).all():
        return None
    rise = values[1 : 1 + _NEAR].min() - values[0]
    if rise < max(0.5, 0.12 * values[0], 4 * np.diff(values[1:]).std()):
        return None
    message = tr(
        "The first update takes the loss from {before:.3g} to {after:.3g}: much of what the model "
        "knew is lost.",
        before=values[0],
        after=values[1],
    )
    fix = tr(
        "Load the checkpoint before the optimizer makes its float32 copies of the weights, or "
        "refresh those copies. If there are none, lower the learning rate or warm it up."
    )
    spread = Extent(steps[1], steps[_NEAR], _NEAR, _NEAR, "steps")
    return Detection(message, spread, "warning", False, fix=fix)


def _jumps(series: pl.DataFrame, ratio: float, least: float) -> list[_Jump]:
    """Places where the level changes by a factor `ratio` and by `least`, the clearest first."""
    series = series.select("first", value=(pl.col("low") + pl.col("high")) / 2)
    steps, values = series.filter(pl.col("value").is_finite(), pl.col("value") > 0).to_numpy().T
    if len(values) < _LEAST_STEPS:
        return []
    width, logs = int(np.clip(len(values) // 6, 8, 20)), np.log(values)
    windows = sliding_window_view(logs, 2 * width)
    before, after = windows[:, :width], windows[:, width:]
    low, high = np.median(before, 1), np.median(after, 1)
    change, sign = np.abs(high - low), np.sign(high - low)
    near = sign * (np.median(after[:, :_NEAR], 1) - np.median(before[:, -_NEAR:], 1))
    # Means, since batches that take turns between two sources have no typical value.
    noise = np.sqrt((before.var(1) + np.diff(after).var(1) / 2) / 2)
    lasts = sign * (np.median(after[:, width // 2 :], 1) - low) > change / 2
    falling = np.median(before[:, : width // 2], 1) - np.median(before[:, width // 2 :], 1)
    # A fall is what training is for, so it must stand out more, and come out of calm.
    clear = np.where(sign > 0, change > 3 * noise, (change > 4 * noise) & (falling < change / 4))
    # Bins of a long run span many steps, in which a healthy run may well change this much.
    dense = np.diff(steps)[width - 1 : len(steps) - width] <= max(8, steps[-1] / 100)
    found = clear & lasts & dense & (change > np.log(ratio)) & (near > 0.7 * change)
    found &= np.abs(np.exp(high) - np.exp(low)) > least
    sharp = sign * (after.mean(1) - before.mean(1)) + near
    places = sorted(np.flatnonzero(found), key=lambda at: -sharp[at])
    return [
        _Jump(int(steps[at + width]), float(np.exp(low[at])), float(np.exp(high[at])))
        for at in places
    ]


def _starts_epoch(evidence: Evidence, step: int) -> bool:
    """Whether rows come round again here, for the second time or a later one."""
    rows = evidence.row_counts.filter(split=fmt.TRAIN)
    again = rows["second"].drop_nulls().to_numpy()
    if 20 * len(again) < len(rows.filter(pl.col("first") < step)) or not len(again):
        return False
    first = int(rows["first"].to_numpy().min())
    epoch = max(np.quantile(again, 0.02) - first, 1)
    return bool(
        abs((step - first + epoch / 2) % epoch - epoch / 2) <= _NEAR + 0.04 * (step - first)
    )


def _describe(evidence: Evidence, name: Phrase, jump: _Jump, last: int) -> Detection:
    steps = sorted({row.step for row in evidence.rows})
    early = set([step for step in steps if step < jump.step][-_COMPARED_STEPS:])
    late = set([step for step in steps if step >= jump.step][:_COMPARED_STEPS])
    before, after = ([row for row in evidence.rows if row.step in own] for own in (early, late))
    changed = [*_settings_changed(evidence, jump.step), *_data_changed(before, after)]
    said = tr(
        "At step {step:,} the {name} goes from about {before:.3g} to {after:.3g}, and stays there.",
        step=jump.step, name=name, before=jump.before, after=jump.after,
    )  # fmt: skip
    also = tr("Nothing else that was recorded changes there.")
    if changed:
        also = tr("What else changes there: {changes}.", changes=join_list(changed))
    count = last - jump.step + 1
    return Detection(
        join_sentences([said, also]),
        Extent(jump.step, last, count, count, "steps"),
        "warning",
        False,
    )


def _settings_changed(evidence: Evidence, step: int) -> list[Phrase]:
    changed = []
    if any(abs(start - step) <= _NEAR for start in evidence.restarts):
        changed.append(tr("the run is resumed"))
    if any(
        -1 <= step - at <= _NEAR
        for at in evidence.row_counts.filter(pl.col("split") != fmt.TRAIN)["first"].unique()
    ):
        changed.append(tr("the first evaluation runs"))
    for scalar, name in (
        (fmt.LEARNING_RATE, tr("the learning rate")),
        (fmt.LOSS_SCALE, tr("the loss scale")),
    ):
        near = evidence.scalar(scalar).filter(
            pl.col("first").is_between(step - _NEAR - 1, step + 1)
        )
        values = near["high"].drop_nulls().to_numpy()
        if len(values) and values.max() > 1.5 * values.min():
            changed.append(_from_to(name, values[0], values[-1]))
    return changed


def _from_to(name: Phrase, before: float, after: float) -> Phrase:
    return tr("{name} ({before:.3g} to {after:.3g})", name=name, before=before, after=after)


def _data_changed(before: list[Row], after: list[Row]) -> list[Phrase]:
    if not before or not after:
        return []
    changed = []
    measures = {
        tr("the examples in a step"): lambda rows: len(rows) / len({row.step for row in rows}),
        tr("the rows' length"): lambda rows: np.mean([row.length for row in rows]),
        tr("the targets in a row"): lambda rows: np.mean([sum(row.supervised) for row in rows]),
    }
    for name, measure in measures.items():
        one, other = float(measure(before)), float(measure(after))
        if max(one, other) > 1.4 * min(one, other):
            changed.append(_from_to(name, one, other))
    one_side, other_side = (
        Counter(id_ for row in rows for id_ in set(row.text)) for rows in (before, after)
    )
    # Tokens that a good share of the rows have on one side, and none on the other.
    lopsided = sum(
        count >= max(6, len(rows) / 8) and not theirs[id_] and count / len(rows) * len(others) >= 6
        for rows, ours, others, theirs in (
            (before, one_side, after, other_side),
            (after, other_side, before, one_side),
        )
        for id_, count in ours.items()
    )
    return changed + [tr("the mix of tokens, as when a data source ends or begins")] * (
        lopsided >= 2
    )
