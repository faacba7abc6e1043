"""Synonyms from a bounded sample: all that a report has time for."""

from collections.abc import Sequence

import polars as pl

from analyze.dump import Dump
from analyze.scan import Job
from analyze.scan.sampling import batch_index, lottery, lowest, sample
from analyze.synonyms.learning import AccuracyJob, minable
from analyze.synonyms.mine import Thesaurus, learned, mine_with

# A small vocabulary is covered by a small sample.
_TARGETS_PER_TOKEN, _MOST_TARGETS = 15, 80_000


def jobs(dump: Dump) -> list[Job]:
    return [batch_index(dump), AccuracyJob(dump.first_step)]


def mine_sample(dump: Dump, terms: Sequence[str]) -> tuple[Thesaurus, int]:
    """The thesaurus, and the number of targets that it was mined from."""
    learning = learned(dump)
    records = sample(dump).filter(minable(learning.first_step))
    keys = ("step", "process", "micro_batch", "row", "offset")
    drawn = records.with_columns(lottery(records, keys)).sort("ticket")
    sizes = pl.col("position").list.len().fill_null(0)
    tokens = records["label_id"].explode().n_unique()
    budget = min(max(_TARGETS_PER_TOKEN * tokens, _MOST_TARGETS // 8), _MOST_TARGETS)
    records = drawn.filter(lowest(drawn, budget, sizes))
    thesaurus = mine_with(lambda job: job.map(records), dump, learning, terms, None)
    return thesaurus, int(records["position"].list.len().sum())
