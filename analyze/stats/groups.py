"""How each group fared: its figures in each split, and whether it got worse."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.scan import Job, scan_many
from analyze.stats.mix import LOTS, GroupMix, GroupScores, Presence, read_mix
from dumper import format as fmt

MAX_GROUPS = 1_000
LEAST_CHANGE = 0.02  # of an NLL, for a split or a group to count as better or worse
_WINDOWS, _WINDOW_EXAMPLES = 24, 24
_CHANCE = 0.01  # that any group of a sound run is said to get worse
_LEAST_LOTS = 4
_SUMS = ("examples", "targets", "hit", "loss", "log_rank")

Status = Literal["forgotten", "worse", "better", "unclear"]


@dataclass(frozen=True)
class Window:
    """Neighbouring recorded steps of one group in one split, pooled."""

    first_step: int
    step: int
    examples: int
    targets: int
    top1: float
    nll: float
    mean_rank: float  # geometric


@dataclass(frozen=True)
class Trend:
    split: str
    windows: tuple[Window, ...]
    best: Window | None  # an earlier window that was clearly better than the last
    improved: bool  # the last is clearly better than the first

    @property
    def end(self) -> Window:
        return self.windows[-1]


@dataclass(frozen=True)
class Group:
    name: str
    courses: tuple[Trend, ...]  # held-out splits first
    presence: Presence | None  # None if it was never trained on
    untrained: bool  # other groups were, and it was not

    @property
    def decline(self) -> Trend | None:
        return next((course for course in self.courses if course.best), None)

    @property
    def status(self) -> Status:
        if not (decline := self.decline):
            return "better" if any(course.improved for course in self.courses) else "unclear"
        own = self.presence
        gone = own.left and decline.end.step > own.last_step if own else self.untrained
        return "forgotten" if gone and decline.split != fmt.TRAIN else "worse"


@dataclass(frozen=True, eq=False)
class Groups:
    each: tuple[Group, ...]  # those in trouble first, then the largest
    count: int  # more than `each` holds, beyond MAX_GROUPS
    shares: pl.DataFrame  # of the mix: group, step, share

    @property
    def declining(self) -> list[Group]:
        return [group for group in self.each if group.decline]

    @property
    def mix_changed(self) -> bool:
        return any(g.presence and (g.presence.left or g.presence.joined) for g in self.each)


def jobs(dump: Dump) -> list[Job]:
    return [GroupScores(dump.first_step), GroupMix(dump.first_step)]


def by_group(dump: Dump, split: str, judged: bool = True) -> Groups:
    """The mix is that of `split`. Unless `judged`, no change in NLL counts as better or worse."""
    scores, fed = scan_many(dump, jobs(dump))
    cells = scores["cells"]
    sizes = pl.concat(frame.select("group", "examples") for frame in (cells, fed["own"]))
    if dump.groups is not None:
        sizes = sizes.filter(pl.col("group").is_in(dump.groups))
    sizes = sizes.group_by("group").sum().sort("examples", "group", descending=[True, False])
    names = sizes["group"].head(MAX_GROUPS).to_list()
    mix = read_mix(fed, split, names)
    parts = cells.filter(pl.col("group").is_in(names)).partition_by("group", "split")
    courses: dict[str, list[Trend]] = {name: [] for name in names}
    for part in sorted(parts, key=lambda part: (part["split"][0] == fmt.TRAIN, part["split"][0])):
        courses[part["group"][0]].append(_course(part, len(parts), judged))
    trained = split == fmt.TRAIN and not fed["own"].filter(split=split).is_empty()
    groups = [
        Group(name, tuple(own), mix.presences.get(name), trained and name not in mix.presences)
        for name, own in courses.items()
    ]
    return Groups(tuple(sorted(groups, key=_trouble, reverse=True)), sizes.height, mix.shares)


def _trouble(group: Group) -> tuple[float, bool, bool]:
    decline, own = group.decline, group.presence
    rise = decline.end.nll - decline.best.nll if decline and decline.best else 0.0
    return rise, bool(own and own.left), bool(own and own.joined)


def _course(cells: pl.DataFrame, tests: int, judged: bool) -> Trend:
    split = cells["split"][0]
    _, point = np.unique(cells["point"].to_numpy(), return_inverse=True)
    sizes = np.bincount(point, cells["examples"].to_numpy())
    # A pass over a corpus scores one fixed model.
    window = (np.zeros(len(sizes), int) if split == fmt.CORPUS else _pool(sizes))[point]
    count, place = window.max() + 1, window * LOTS + cells["lot"].to_numpy()
    sums = {
        name: np.bincount(place, cells[name].to_numpy(), count * LOTS).reshape(count, LOTS)
        for name in _SUMS
    }
    examples, targets, hits, loss, log_rank = (sums[name].sum(1) for name in _SUMS)
    firsts, lasts, nll = cells["first_step"].to_numpy(), cells["step"].to_numpy(), loss / targets
    windows = tuple(
        Window(
            int(firsts[window == i].min()),
            int(lasts[window == i].max()),
            int(examples[i]),
            int(targets[i]),
            float(hits[i] / targets[i]),
            float(nll[i]),
            math.exp(log_rank[i] / targets[i]),
        )
        for i in range(count)
    )
    if not judged or count < 2 or not np.isfinite(nll).all():
        return Trend(split, windows, None, False)
    rise = nll[-1] - nll
    worse = rise > np.maximum(LEAST_CHANGE * nll, _noise(sums, _CHANCE / tests / (count - 1)))
    best = windows[np.where(worse, nll, np.inf).argmin()] if worse.any() else None
    improved = -rise[0] > max(LEAST_CHANGE * nll[0], _noise(sums, _CHANCE)[0])
    return Trend(split, windows, best, bool(improved))


def _pool(sizes: np.ndarray) -> np.ndarray:
    """Each point's window, filled from the end so that the last is whole."""
    least, held, number, numbers = max(_WINDOW_EXAMPLES, sizes.sum() / _WINDOWS), 0, 0, []
    for size in sizes[::-1]:
        if held >= least:
            number, held = number + 1, 0
        numbers.append(number)
        held += size
    return number - np.array(numbers[::-1])


def _noise(sums: dict[str, np.ndarray], chance: float) -> np.ndarray:
    """For each window, the change in NLL from it to the last that luck exceeds with `chance`."""
    loss, targets = sums["loss"], sums["targets"]
    size = targets.sum(1, keepdims=True)
    residuals = (loss - targets * loss.sum(1, keepdims=True) / size) / size
    filled = (targets > 0).sum(1)
    lots = np.minimum(filled, filled[-1])
    freedom = np.maximum(lots, _LEAST_LOTS) - 1
    error = np.sqrt(((residuals - residuals[-1]) ** 2).sum(1) * (freedom + 1) / freedom)
    # Student's quantile from the normal one, closely enough to spare a dependency on scipy.
    z = NormalDist().inv_cdf(chance)
    t = np.sqrt(freedom * np.expm1(z**2 * (freedom - 1.5) / (freedom - 1) ** 2))
    return np.where(lots >= _LEAST_LOTS, t * error, np.inf)
