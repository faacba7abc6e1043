"""Two or more runs compared, as data. The first is the baseline."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from analyze.compare import final_examples
from analyze.compare.differences import SplitComparison, compare_split
from analyze.compare.runs import Run, comparable_metrics, differing_settings, read_runs
from analyze.dump import Dump
from analyze.dump.ragged import Ragged
from analyze.progress import track
from analyze.scan.sampling import sample, step_span
from analyze.text.bleu import Unit
from dumper.format import SCHEDULED
from reports.locale import tr

_POINT_BITS = 5


@dataclass(frozen=True, eq=False)
class Comparison:
    runs: list[Run]
    metrics: list[str]  # those that can be compared
    splits: list[str]  # those that every run has
    results: list[list[SplitComparison]]  # for each run but the first, one on each split
    settings: dict[str, list[Any]]  # those that differ

    @property
    def bleu_unit(self) -> Unit | None:
        return self.runs[0].statistics.bleu_unit if "bleu" in self.metrics else None

    def to_data(self) -> dict[str, Any]:
        return {
            "runs": [_run_data(run, self.metrics) for run in self.runs],
            "figures": self.metrics,
            "bleu_unit": self.bleu_unit,
            "comparisons": [_split_data(self.runs, c) for own in self.results for c in own],
            "settings": self.settings,
        }


def compare(dumps: Sequence[Dump], segment: bool = False) -> Comparison:
    """Compare each run with the first.

    Args:
        dumps: The runs, the baseline first.
        segment: Count Chinese BLEU in words, not characters.
    """
    runs, metrics = read_runs(dumps, segment), comparable_metrics(dumps)
    splits = [split for split in runs[0].splits if all(split in run.splits for run in runs)]
    results: list[list[SplitComparison]] = [[] for _ in runs[1:] if metrics]
    # With no split in common, each run is taken on its best one.
    choices = [[split] * len(runs) for split in splits] or [[run.splits[0] for run in runs]]
    unit = runs[0].statistics.bleu_unit
    for choice in track(choices if metrics else [], tr("comparing splits")):
        examples = (
            final_examples.read(run.dump, split, run.steps(split))
            for run, split in zip(runs, choice, strict=True)
        )
        baseline = next(examples)
        for index, other in enumerate(examples, 1):
            results[index - 1].append(compare_split(index, baseline, other, metrics, unit))
    return Comparison(runs, metrics, splits, results, differing_settings(runs))


def bits_per_byte(run: Run) -> pl.DataFrame:
    """A curve for each split. It comes from the shared sample, because it needs decoded text."""
    dump, logprobs = run.dump, pl.col("label_logprob")
    records = sample(dump).filter(pl.col("reason") == SCHEDULED, logprobs.list.sum().is_finite())
    texts = [text.strip() for text in dump.vocabulary.decode_rows(Ragged.of(records["label_id"]))]
    return (
        records.with_columns(size=pl.Series(texts, dtype=pl.String).str.len_bytes())
        .group_by("split", point=step_span(dump.first_step, _POINT_BITS))
        .agg(
            pl.col("step").max(),
            bits_per_byte=-logprobs.list.sum().cast(pl.Float64).sum()
            / math.log(2)
            / pl.col("size").sum().replace(0, None),
        )
    )


def _run_data(run: Run, metrics: list[str]) -> dict[str, Any]:
    curves = run.statistics.curves
    columns = ["step", *(metric for metric in metrics if metric in curves.columns)]
    return {
        "name": run.name,
        "task": run.dump.task,
        "first_step": run.dump.first_step,
        "last_step": run.dump.last_step,
        "findings": [{"code": f.code, "severity": f.severity} for f in run.diagnosis.findings],
        "curves": {
            split: curves.filter(split=split).select(columns).to_dict(as_series=False)
            for split in run.splits
        },
    }


def _split_data(runs: list[Run], one: SplitComparison) -> dict[str, Any]:
    show = runs[0].dump.vocabulary.token
    tokens = [{"token": show(row["label_id"])} | row for row in one.tokens.to_dicts()]
    return {
        "baseline": runs[0].name,
        "run": runs[one.run].name,
        "split": one.splits[1],
        "baseline_split": one.splits[0],
        "paired": one.paired,
        "examples": one.examples,
        "steps": one.steps,
        "non_finite": one.non_finite,
        "differences": [asdict(difference) for difference in one.differences],
        "bands": [asdict(difference) for difference in one.bands],
        "tokens": tokens,
        "changed_examples": one.changed.to_dicts(),
    }
