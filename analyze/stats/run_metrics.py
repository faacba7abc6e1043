"""A run's statistics a split at a time, and the split that stands for the run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.scan.sampling import sample
from analyze.stats import Statistics
from analyze.stats.groups import Groups, by_group
from dumper import format as fmt

PROBE_SPLITS = (fmt.PROBE, fmt.PROBE_TRAIN_MODE)


@dataclass(frozen=True, eq=False)
class RunMetrics:
    dump: Dump
    stats: Statistics

    @cached_property
    def splits(self) -> tuple[str, ...]:
        """The splits that have scored targets: training first, probes last."""
        order = {fmt.TRAIN: 0, fmt.CORPUS: 1, fmt.EVAL: 2, fmt.PROBE: 4, fmt.PROBE_TRAIN_MODE: 5}
        return tuple(sorted(self.stats.totals["split"], key=lambda s: (order.get(s, 3), s)))

    @property
    def split(self) -> str:
        """The split that the opening, the charts and the tables of tokens describe."""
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
    def groups(self) -> Groups:
        return by_group(self.dump, self.split, self.supervised)

    def non_finite_since(self, split: str | None = None) -> int | None:
        """The step from which no target of a split has finite logits."""
        curve = self.curve(split)
        sound = max(curve.filter(pl.col("nll").is_not_null())["step"], default=-1)
        return next(iter(curve.filter(pl.col("step") > sound)["first_step"]), None)

    def curve(self, split: str | None = None) -> pl.DataFrame:
        return self.stats.curves.filter(split=self.split if split is None else split)

    def total(self, split: str | None = None) -> dict[str, Any]:
        """A split's figures over all its steps."""
        return self.stats.totals.filter(split=self.split if split is None else split).row(
            0, named=True
        )

    def moves(self, split: str | None = None) -> bool:
        """Whether a split shows a model at several moments. A corpus pass only counts batches."""
        return (split or self.split) != fmt.CORPUS and self.curve(split).height > 1

    def frequent_share(self, split: str | None = None) -> float:
        """The share of a split's labels that are its ten commonest."""
        return float(self.stats.frequent.filter(split=split or self.split)["share"].sum())
