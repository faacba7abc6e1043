"""Two or more runs compared, as data. The first is the baseline."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from analyze.compare.contrast import Contrast, contrast
from analyze.compare.endings import last_sightings
from analyze.compare.runs import Run, comparable_figures, differing_settings, read_runs
from analyze.dump import Dump
from analyze.dump.ragged import Ragged
from analyze.scan.sampling import sample, step_span
from analyze.text.bleu import Unit
from dumper.format import SCHEDULED

_POINT_BITS = 5


@dataclass(frozen=True, eq=False)
class Comparison:
    runs: list[Run]
    figures: list[str]  # those that can be compared
    splits: list[str]  # those that every run has
    contrasts: list[list[Contrast]]  # for each run but the first, one on each split
    settings: dict[str, list[Any]]  # those that differ

    @property
    def bleu_unit(self) -> Unit | None:
        return self.runs[0].statistics.bleu_unit if "bleu" in self.figures else None

    def to_data(self) -> dict[str, Any]:
        return {
            "runs": [_run_data(run, self.figures) for run in self.runs],
            "figures": self.figures,
            "bleu_unit": self.bleu_unit,
            "comparisons": [_contrast_data(self.runs, c) for own in self.contrasts for c in own],
            "settings": self.settings,
        }


def compare(dumps: Sequence[Dump], segment: bool = False) -> Comparison:
    """`segment` counts Chinese BLEU in words, not characters."""
    runs, figures = read_runs(dumps, segment), comparable_figures(dumps)
    splits = [split for split in runs[0].splits if all(split in run.splits for run in runs)]
    contrasts = _contrasts(runs, splits, figures) if figures else []
    return Comparison(runs, figures, splits, contrasts, differing_settings(runs))


def _contrasts(runs: list[Run], splits: list[str], figures: list[str]) -> list[list[Contrast]]:
    # With no split in common, each run shows the best that it has.
    choices = [[split] * len(runs) for split in splits] or [[run.splits[0] for run in runs]]
    unit = runs[0].statistics.bleu_unit
    found: list[list[Contrast]] = [[] for _ in runs[1:]]
    for choice in choices:
        endings = (last_sightings(r.dump, s, r.steps(s)) for r, s in zip(runs, choice, strict=True))
        baseline = next(endings)
        for index, ending in enumerate(endings, 1):
            found[index - 1].append(contrast(index, baseline, ending, figures, unit))
    return found


def bits_per_byte(run: Run) -> pl.DataFrame:
    """A curve from the bounded sample, since bytes take decoding."""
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


def _run_data(run: Run, figures: list[str]) -> dict[str, Any]:
    curves = run.statistics.curves
    columns = ["step", *(figure for figure in figures if figure in curves.columns)]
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


def _contrast_data(runs: list[Run], one: Contrast) -> dict[str, Any]:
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
