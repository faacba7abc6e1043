"""Whether a run is learning, from the trends of its splits."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from analyze.stats.run_metrics import RunMetrics
from analyze.stats.trend import Trend, trend
from dumper import format as fmt

# Above this share of the predictions, and well above their share of the labels, the commonest
# tokens are all that the model has learned.
_FREQUENT_SHARE, _FREQUENT_EXCESS = 0.8, 0.3

Status = Literal[
    "learning", "early", "overfitting", "forgetting", "uneven", "setback", "worse", "unclear",
    "non-finite", "snapshot", "scored", "no-targets",
]  # fmt: skip
_FROM_DIRECTION: dict[str, Status] = {"better": "learning", "worse": "worse", "unclear": "unclear"}


@dataclass(frozen=True)
class Learning:
    status: Status
    start: dict[str, Any] | None = None  # pooled rows of the curves
    end: dict[str, Any] | None = None
    trend: Trend | None = None  # of the split that decided
    others: tuple[Trend, ...] = ()  # of the other splits that were asked
    since: int | None = None  # the step from which nothing is finite
    worsened: tuple[Trend, ...] = ()  # the splits, but the main one, whose NLL has risen
    broken: tuple[str, ...] = ()  # those whose logits are no longer finite


def judge(run: RunMetrics) -> Learning:
    if not run.splits:
        return Learning("no-targets")
    if (since := run.non_finite_since()) is not None:
        return Learning("non-finite", since=since)
    rest = [split for split in run.splits[1:] if split != fmt.PROBE_TRAIN_MODE]
    trends = [own for split in rest if (own := trend(run, split))]
    worsened = tuple(own for own in trends if own.risen_from and run.supervised)
    broken = tuple(split for split in rest if run.non_finite_since(split) is not None)
    found = replace(_of_the_whole(run, trends), worsened=worsened, broken=broken)
    if found.status in ("worse", "setback"):
        return found
    if any(group.status == "forgotten" for group in run.groups.each):
        return replace(found, status="forgetting")
    if found.status != "overfitting" and (worsened or broken or run.groups.declining):
        return replace(found, status="uneven")
    return found


def _of_the_whole(run: RunMetrics, trends: list[Trend]) -> Learning:
    own = trend(run, run.split)
    if own is None:
        return Learning("scored" if run.split == fmt.CORPUS else "snapshot", end=run.total())
    # A fine-tune's gain drowns in the noise of its batches, and shows on fixed examples.
    drowned = own.overall == "unclear" and not own.risen_from
    asked = (*run.other_splits, *[fmt.PROBE] * drowned) if run.split == fmt.TRAIN else ()
    others = tuple(found for split in asked for found in trends if found.split == split)
    if drowned:
        own = next((other for other in others if other.overall != "unclear"), own)
    status = _FROM_DIRECTION[own.overall] if drowned else _status(run, own, others)
    return Learning(status, own.start.figures, own.end.figures, own, others)


def _status(run: RunMetrics, own: Trend, held_out: tuple[Trend, ...]) -> Status:
    if own.risen_from:
        courses = [c for group in run.groups.each for c in group.courses if c.split == own.split]
        if not run.groups.mix_changed or len(courses) < 2 or any(c.best for c in courses):
            return "worse" if own.overall == "worse" else "setback"
        # Harder data has raised the mean, and no group got worse.
        if not any(course.improved for course in courses):
            return "unclear"
    if any(other.best for other in held_out):
        return "overfitting"
    least = max(_FREQUENT_SHARE, run.frequent_share() + _FREQUENT_EXCESS)
    return "early" if own.end.figures["frequent_share"] > least else "learning"
