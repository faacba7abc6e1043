"""The runs to compare: their names, what they have in common, and how they were set up."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import polars as pl

from analyze import stats
from analyze.checks.diagnosis import diagnose
from analyze.checks.findings import Diagnosis
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.progress import track
from analyze.scan import scan_many
from analyze.scan.sampling import batch_index
from dumper import format as fmt
from reports.locale import tr

# Held-out examples are the best measure of a model. None stands for any other split.
_SPLIT_ORDER = (fmt.EVAL, None, fmt.CORPUS, fmt.TRAIN, fmt.PROBE)
_HEADER_FIELDS = ("task", "shift", "ignore_index", "every", "top_k", "world_size")
_HEADER_GROUPS = ("model", "optimizer", "tokenizer", "source_tokenizer", "settings", "versions")


@dataclass(frozen=True, eq=False)
class Run:
    """One of the compared runs, with the metrics and findings that its own report has."""

    name: str
    dump: Dump
    statistics: stats.Statistics
    diagnosis: Diagnosis

    @property
    def splits(self) -> list[str]:
        """The splits that have ranks, the most informative first."""
        found = set(self.statistics.curves["split"]) - {fmt.PROBE_TRAIN_MODE}
        return sorted(
            found, key=lambda s: (_SPLIT_ORDER.index(s if s in _SPLIT_ORDER else None), s)
        )

    @property
    def trained_steps(self) -> int:
        """The last step that was read; 0 for a pass over a corpus, whose steps count batches."""
        return 0 if self.splits == [fmt.CORPUS] else self.dump.last_step

    def is_same_run(self, other: "Run") -> bool:
        """Whether the two are one run, perhaps at different steps."""
        return (self.dump.path, self.dump.run) == (other.dump.path, other.dump.run)

    def steps(self, split: str) -> list[int]:
        points = self.statistics.curves.filter(split=split)
        return [*points["first_step"], *points["step"]]


def read_runs(dumps: Sequence[Dump], segment: bool) -> list[Run]:
    """Compute each run's metrics and findings. `segment` counts Chinese BLEU in words."""
    runs = []
    for name, dump in zip(_names(dumps), track(dumps, tr("reading runs")), strict=True):
        scan_many(dump, [*stats.jobs(dump), batch_index(dump)])  # one pass serves both calls below
        runs.append(Run(name, dump, stats.statistics(dump, segment), diagnose(dump)))
        if not runs[-1].splits:
            raise RanklensError(
                tr("{path} has no recorded ranks in the selected steps and splits", path=dump.path)
            )
    return runs


def _names(dumps: Sequence[Dump]) -> list[str]:
    """The parts of the paths that tell them apart."""
    paths = [
        (*PurePath(dump.path if "://" in dump.path else os.path.abspath(dump.path)).parts, dump.run)
        for dump in dumps
    ]
    if len(set(paths)) == 1 and len({dump.last_step for dump in dumps}) == len(dumps):
        return [f"{dump.run}@{dump.last_step}" for dump in dumps]
    while min(map(len, paths)) > 1 and len({path[-1] for path in paths}) == 1:
        paths = [path[:-1] for path in paths]
    while min(map(len, paths)) > 1 and len({path[0] for path in paths}) == 1:
        paths = [path[1:] for path in paths]
    if len({path[0] for path in paths}) == len(paths) and os.sep not in {p[0] for p in paths}:
        paths = [path[:1] for path in paths]
    names = [str(PurePath(*path)) for path in paths]
    return [f"{n} ({i})" if names.count(n) > 1 else n for i, n in enumerate(names, 1)]


def same_vocabulary(first: Dump, second: Dump) -> bool:
    """Whether an id means the same in both. A few added tokens do not change that."""
    if not (first.vocabulary.known and second.vocabulary.known):
        return first.header.logit_width == second.header.logit_width
    left, right = (dump.vocabulary.table.select("id", "piece") for dump in (first, second))
    common = left.join(right, on=("id", "piece"), nulls_equal=True).height
    return common >= 0.99 * max(left.height, right.height)


def comparable_metrics(dumps: Sequence[Dump]) -> list[str]:
    """The metrics that mean the same in all of the runs."""
    masked = [dump.task == "masked" for dump in dumps]
    if any(masked) and not all(masked):
        return []
    if all(same_vocabulary(dumps[0], dump) for dump in dumps[1:]):
        return ["top1", "nll"] if all(masked) else ["top1", "nll", "bleu"]
    # A masked LM's targets depend on its tokenizer, so not even their bytes match another's.
    decodable = all(dump.vocabulary.known for dump in dumps)
    return ["bits_per_byte", "bleu"] if decodable and not any(masked) else []


def differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each setting that differs, with its value in every run."""
    settings = [dict(_settings(run)) for run in runs]
    names = dict.fromkeys(name for own in settings for name in own)
    values = {name: [own.get(name) for own in settings] for name in names}
    return {name: row for name, row in values.items() if len(set(map(repr, row))) > 1}


def _settings(run: Run) -> Iterator[tuple[str, Any]]:
    header = run.dump.header
    yield "last step", run.dump.last_step
    # The header has the rate of the first step, which a warm-up makes tiny.
    rates = run.statistics.scalars.filter(name=fmt.LEARNING_RATE)
    peak = rates.select(pl.col("high").max()).item()
    yield "highest learning rate", peak and float(f"{peak:.4g}")
    for name in _HEADER_FIELDS:
        yield name, getattr(header, name)
    for name in _HEADER_GROUPS:
        found = dict(_flatten(name, getattr(header, name)))
        for key, value in found.items():
            # A scheduler keeps the configured rate as initial_lr, and overwrites lr.
            group, _, setting = key.rpartition(".")
            if setting != "initial_lr":
                yield key, found.get(f"{group}.initial_lr", value) if setting == "lr" else value


def _flatten(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping) and depth < 4:
        for key, item in value.items():
            yield from _flatten(f"{name}.{key}", item, depth + 1)
    else:
        yield name, value
