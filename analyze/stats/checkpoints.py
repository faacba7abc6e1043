"""The saved checkpoints of a run, and which of them is best."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from analyze.stats.forgetting import Ability
from analyze.stats.scorings import DefaultProbes
from analyze.stats.trend import Measurement, Trend
from reports.locale import Phrase, tr

_NONE_SAVED = tr("No saved checkpoint was recorded.")
_TIE_ERRORS = 2.0
_TIE_FRACTION = 0.01  # of the loss, where its standard error is not known


@dataclass(frozen=True)
class Checkpoint:
    """Weights that were saved.

    Attributes:
        step: The last update that they had.
        path: Where they were saved.
        loss: Their held-out loss, if it was measured.
        ability: Their result on the general prompts, if that could be judged.
        within_noise: Whether they are not the best, but chance can explain the difference.
        deleted: Whether they are known to be deleted or overwritten. False if that is not known.
    """

    step: int
    path: str
    loss: float | None = None
    ability: Ability | None = None
    within_noise: bool = False
    deleted: bool = False

    @property
    def forgot(self) -> bool:
        return bool(self.ability and self.ability.forgot)


@dataclass(frozen=True)
class Checkpoints:
    """All checkpoints of a run.

    Attributes:
        each: In order of step.
        best: The one with the lowest held-out loss among those that have not forgotten and are
            not deleted. Without a held-out loss, it is the last one before the model forgot.
            None without such evidence.
        trend: The held-out loss that `Checkpoint.loss` comes from. It is the same for all.
        reason: A sentence that says why `best` is the best, or why there is none.
    """

    each: tuple[Checkpoint, ...] = ()
    best: Checkpoint | None = None
    trend: Trend[Measurement] | None = None
    reason: Phrase = _NONE_SAVED


def rank_checkpoints(
    paths: Mapping[int, str],
    held_out: Sequence[Trend[Measurement]],
    probes: DefaultProbes,
    is_narrow: bool,
) -> Checkpoints:
    """Measure all checkpoints in the same way, and choose the best.

    Args:
        paths: Each checkpoint's path by its step, in order of step.
        held_out: The measurements of the held-out loss, the most reliable first.
        probes: The default probes, for general ability.
        is_narrow: Whether a checkpoint that has forgotten can still be the best.
    """
    if not paths:
        return Checkpoints()
    trend = max(held_out, key=lambda t: sum(bool(t.at(step)) for step in paths), default=None)
    windows = {step: window for step in paths if trend and (window := trend.at(step))}
    each = [
        Checkpoint(
            step,
            path,
            windows[step].value if step in windows else None,
            scoring.ability if (scoring := probes.at(step)) else None,
            deleted=_is_deleted(step, paths),
        )
        for step, path in paths.items()
    ]
    kept = [item for item in each if is_narrow or not item.forgot]
    usable = [item for item in kept if not item.deleted]
    losses = {item.step: windows[item.step].value for item in usable if item.step in windows}
    if not trend or not losses:
        judged = [item for item in usable if item.ability and len(kept) < len(each)]
        reason = tr("No checkpoint has a held-out loss, so the best one cannot be chosen.")
        if judged:
            reason = tr("It is the last checkpoint that has kept the base model's general ability.")
        elif not usable:
            reason = tr("Every saved checkpoint has forgotten what the base model could answer.")
            if kept:
                reason = tr(
                    "The checkpoints that had not forgotten have been deleted or overwritten."
                )
        return Checkpoints(
            tuple(each), judged[-1] if judged else None, trend if windows else None, reason
        )
    best = min((c for c in reversed(usable) if c.step in losses), key=lambda c: losses[c.step])

    def is_tied(step: int) -> bool:
        error = trend.error(windows[step], windows[best.step])
        noise = _TIE_FRACTION * abs(losses[best.step]) if error is None else _TIE_ERRORS * error
        return step != best.step and losses[step] - losses[best.step] <= noise

    each = [replace(item, within_noise=item.step in losses and is_tied(item.step)) for item in each]
    reason = tr("It has the lowest held-out loss of the checkpoints that were measured.")
    if len(kept) < len(each):
        reason = tr("It has the lowest held-out loss of the checkpoints that have not forgotten.")
    lowest = min(
        (item for item in kept if item.step in windows), key=lambda c: windows[c.step].value
    )
    if lowest.deleted:
        reason = tr(
            "The checkpoint of step {step:,} had a lower held-out loss, but it has been deleted or "
            "overwritten.",
            step=lowest.step,
        )
    return Checkpoints(tuple(each), best, trend, reason)


def _is_deleted(step: int, paths: Mapping[int, str]) -> bool:
    """The dump may be on another machine, so a path is missed only beside one that is here."""
    path = paths[step]
    if any(later > step and other == path for later, other in paths.items()):
        return True
    siblings = (
        other for other in paths.values() if os.path.dirname(other) == os.path.dirname(path)
    )
    return os.path.isabs(path) and not os.path.exists(path) and any(map(os.path.exists, siblings))
