"""Each data group's loss in each split, and whether it got worse."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from analyze.dump import Dump
from analyze.scan import Job, scan_many
from analyze.stats.mix import GroupMix, Presence, read_mix
from analyze.stats.trend import LossSums, Trend, Window, loss_trend
from dumper import format as fmt

MAX_GROUPS = 1_000

GroupStatus = Literal["forgotten", "worse", "better", "unclear"]


@dataclass(frozen=True)
class Group:
    """One of the groups that the user named with `groups=`."""

    name: str
    trends: tuple[Trend[Window], ...]  # one for each split, the held-out splits first
    presence: Presence | None  # None if the model was never trained on the group
    untrained: bool  # the model was trained on other groups, but not on this one

    @property
    def decline(self) -> Trend[Window] | None:
        """The trend of the first split in which the group's loss has risen."""
        return next((trend for trend in self.trends if trend.best), None)

    @property
    def status(self) -> GroupStatus:
        """A group is forgotten if its held-out loss rose while the model was not trained on it."""
        if not (decline := self.decline):
            return "better" if any(trend.improved for trend in self.trends) else "unclear"
        own = self.presence
        gone = own.left and decline.end.step > own.last_step if own else self.untrained
        return "forgotten" if gone and decline.split != fmt.TRAIN else "worse"


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of a run."""

    each: tuple[Group, ...]  # first those that got worse, left or joined, then the largest
    count: int  # of all groups; `each` holds at most MAX_GROUPS
    shares: pl.DataFrame  # the fractions of the training mix: group, step, share

    @property
    def declining(self) -> list[Group]:
        return [group for group in self.each if group.decline]

    @property
    def mix_changed(self) -> bool:
        return any(g.presence and (g.presence.left or g.presence.joined) for g in self.each)

    def trends_in(self, split: str) -> list[Trend[Window]]:
        """The trend of each group that `split` has."""
        return [trend for group in self.each for trend in group.trends if trend.split == split]


def jobs(dump: Dump) -> list[Job]:
    """The jobs that `by_group` runs, so that a caller can run them together with its own."""
    return [LossSums(dump.first_step), GroupMix(dump.first_step)]


def by_group(dump: Dump, split: str, test: bool = True) -> Groups:
    """Compute each group's trends and its part in the training mix.

    Args:
        dump: The run.
        split: The split whose mix of groups is described.
        test: If False, no change in the loss counts as better or worse.
    """
    losses, fed = scan_many(dump, jobs(dump))
    rows = losses["groups"]
    sizes = pl.concat(frame.select("group", "examples") for frame in (rows, fed["own"]))
    if dump.groups is not None:
        sizes = sizes.filter(pl.col("group").is_in(dump.groups))
    sizes = sizes.group_by("group").sum().sort("examples", "group", descending=[True, False])
    names = sizes["group"].head(MAX_GROUPS).to_list()
    presences, shares = read_mix(fed, split, names)
    parts = rows.filter(pl.col("group").is_in(names)).partition_by("group", "split")
    trends: dict[str, list[Trend[Window]]] = {name: [] for name in names}
    for part in sorted(parts, key=lambda part: (part["split"][0] == fmt.TRAIN, part["split"][0])):
        trends[part["group"][0]].append(loss_trend(part, len(parts), test))
    trained = split == fmt.TRAIN and not fed["own"].filter(split=split).is_empty()
    groups = [
        Group(name, tuple(own), presences.get(name), trained and name not in presences)
        for name, own in trends.items()
    ]
    return Groups(tuple(sorted(groups, key=_urgency, reverse=True)), sizes.height, shares)


def _urgency(group: Group) -> tuple[float, bool, bool]:
    decline, own = group.decline, group.presence
    rise = decline.end.nll - decline.best.nll if decline and decline.best else 0.0
    return rise, bool(own and own.left), bool(own and own.joined)
