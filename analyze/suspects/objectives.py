"""Suspect examples of a run that learns from preferences, rewards or classes."""

from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.objectives import answers, kind_of, wrong_labels
from analyze.objectives.classes import ConfusionSums, confusions
from analyze.scan import Job
from analyze.stats import learning
from dumper import format as fmt

# A classifier must make this much fewer mistakes than always predicting the most frequent class.
_SKILL = 0.25


@dataclass(frozen=True, eq=False)
class ObjectiveSuspects:
    dump: Dump
    ranked: pl.DataFrame  # every example, most suspect first
    weak: bool  # the model has learned too little for the ranking to be reliable

    @property
    def flagged(self) -> int:
        return int(self.ranked["suspect"].sum())

    def first(self, count: int | None = None) -> pl.DataFrame:
        """Return the first `count` examples, or all of them, with their texts."""
        rows = self.ranked if count is None else self.ranked.head(count)
        is_classifier = self.dump.task in fmt.CLASS_TASKS
        return wrong_labels.with_texts(self.dump, rows) if is_classifier else rows


def jobs(dump: Dump) -> list[Job]:
    if dump.task in fmt.CLASS_TASKS:
        return [wrong_labels.Disagreements(), ConfusionSums(dump.first_step)]
    return [answers.BestOutcomes.of(dump), *learning.jobs(dump)]


def find_objective_suspects(dump: Dump) -> ObjectiveSuspects:
    """Rank the training examples of `dump` in the way that fits its objective."""
    if dump.task in fmt.CLASS_TASKS:
        return ObjectiveSuspects(dump, wrong_labels.rank_labels(dump), not _is_skilled(dump))
    if kind_of(dump) == fmt.REWARD:
        return ObjectiveSuspects(dump, answers.rank_unrewarded(dump), False)
    trend = learning.assess_learning(dump).trend
    learned = bool(trend and trend.improved and not trend.best)
    return ObjectiveSuspects(dump, answers.rank_reversed(dump), not learned)


def _is_skilled(dump: Dump) -> bool:
    for found in confusions(dump):
        if found.split in fmt.TRAINING_SPLITS:
            hits, most_frequent = found.classes.select(pl.sum("hits"), pl.max("labels")).row(0)
            return bool(hits - most_frequent >= _SKILL * (found.total - most_frequent))
    return False
