"""A run's statistics one split at a time, with its main split and its verdict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.scan.sampling import sample
from analyze.stats import Statistics
from analyze.stats.groups import Groups
from analyze.stats.learning import Learning, assess_learning, ordered_splits
from dumper import format as fmt

PROBE_SPLITS = (fmt.PROBE, fmt.PROBE_TRAIN_MODE)


@dataclass(frozen=True, eq=False)
class RunMetrics:
    dump: Dump
    stats: Statistics

    @cached_property
    def splits(self) -> tuple[str, ...]:
        """The splits that have scored targets: training first, probes last."""
        return ordered_splits(self.stats.totals["split"])

    @property
    def split(self) -> str:
        """The main split, which the first screen, the charts and the token tables describe."""
        return self.splits[0] if self.splits else fmt.TRAIN

    @property
    def other_splits(self) -> tuple[str, ...]:
        others = (split for split in self.splits[1:] if split not in PROBE_SPLITS)
        return tuple(sorted(others, key=lambda split: split == fmt.CORPUS))

    @cached_property
    def sample(self) -> pl.DataFrame:
        return sample(self.dump)

    @property
    def supervised(self) -> bool:
        """Whether training seeks a low NLL, so that a rise in it is bad."""
        return self.dump.header.objective == fmt.SUPERVISED

    @cached_property
    def learning(self) -> Learning:
        return assess_learning(self.dump, self.stats)

    @property
    def groups(self) -> Groups:
        return self.learning.groups

    def curve(self, split: str | None = None) -> pl.DataFrame:
        return self.stats.curves.filter(split=self.split if split is None else split)

    def total(self, split: str | None = None) -> dict[str, Any]:
        """A split's metrics over all its steps."""
        return self.stats.totals.filter(split=self.split if split is None else split).row(
            0, named=True
        )

    def moves(self, split: str | None = None) -> bool:
        """Whether a split shows a model at several steps. A corpus pass only counts batches."""
        return (split or self.split) != fmt.CORPUS and self.curve(split).height > 1

    def frequent_share(self, split: str | None = None) -> float:
        """The fraction of a split's labels that are its ten most frequent tokens."""
        return float(self.stats.frequent.filter(split=split or self.split)["share"].sum())
