"""A run on preferences (DPO, KTO) or rewards (GRPO, RLOO): its metrics, and a few answers."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.objectives import kind_of
from analyze.objectives.answers import LastAnswers, last_answers
from analyze.objectives.curves import OutcomeCurves
from analyze.report.blocks import labels, pairs
from analyze.report.blocks.pairs import CHOSEN, REJECTED
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.scan import Job
from dumper.format import PREFERENCE, REWARD, TRAIN
from reports.document import (
    Block,
    Cell,
    Chart,
    Column,
    ExampleLink,
    Excerpt,
    Format,
    Inline,
    Paragraph,
    Series,
    Strong,
    Table,
    Text,
)
from reports.locale import Phrase, tr
from reports.text import MISSING

# The title and number format of each metric, by its name in `OutcomeCurves`.
MetricNames = Mapping[str, tuple[Phrase, Format]]

_MARGIN = tr("Reward margin")
PREFERENCE_METRICS: MetricNames = {
    "margin": (_MARGIN, "number"),
    "wins": (tr("Reward accuracy"), "percent"),
    "chosen": (tr("Chosen reward"), "number"),
    "rejected": (tr("Rejected reward"), "number"),
}
_REWARD_METRICS: MetricNames = {
    "reward": (tr("Reward"), "number"),
    "flat": (tr("Completions in groups with equal rewards"), "percent"),
    "cut": (tr("Truncated completions"), "percent"),
    "entropy": (tr("Entropy"), "number"),
    "length": (tr("Completion length in tokens"), "number"),
}
_POINTS = 200
_PAIRS, _PROMPTS, _COMPLETIONS = 12, 4, 16


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [LastAnswers()] if kind_of(dump) in _SECTIONS else []


def section(run: ReportContext) -> SectionResult | None:
    make = _SECTIONS.get(kind_of(run.dump))
    return make(OutcomeCurves.of(run.dump), last_answers(run.dump)) if make else None


def _preferences(curves: OutcomeCurves, answers: pl.DataFrame) -> SectionResult:
    names, paired = PREFERENCE_METRICS, "identical" in curves.sums["name"]
    method = tr(
        "An answer’s reward is β × (its log-probability under the model − its log-probability "
        "under the reference model). The margin is the chosen reward minus the rejected reward. "
        "Reward accuracy is the fraction of pairs with a positive margin, or of unpaired answers "
        "whose reward has the right sign. A tie counts as half."
    )
    blocks: list[Block] = [
        *_start_and_end(curves, names, tr("Pairs") if paired else tr("Answers")),
        *_chart(curves, *names["margin"], {"margin": ""}),
        *_chart(curves, *names["wins"], {"wins": ""}),
        *_chart(curves, tr("Rewards"), "number", {"chosen": CHOSEN, "rejected": REJECTED}),
        Paragraph(method, muted=True),
    ]
    shown = answers.head(_PAIRS).sort("margin", "reward", nulls_last=True, maintain_order=True)
    if shown.height:
        title = tr("Training examples at step {step:,}", step=shown["step"][0])
        blocks.append(answers_table(shown, title))
    data, advice = _data(curves, names), tr("Read the chosen and rejected answers side by side.")
    return SectionResult(
        tr("Preferences"),
        blocks,
        name="preferences",
        data=data,
        next_step=advice,
        featured=[Excerpt(key) for key in shown["key"].slice(shown.height // 2, 1)],
    )


def _rewards(curves: OutcomeCurves, answers: pl.DataFrame) -> SectionResult:
    blocks: list[Block] = [*_start_and_end(curves, _REWARD_METRICS, tr("Completions"))]
    for name, (title, format) in _REWARD_METRICS.items():
        blocks += _chart(curves, title, format, {name: ""})
    method = tr(
        "The completions of one prompt form a group. A completion whose reward is above its "
        "group’s mean has a positive advantage, and training makes it more likely. A group whose "
        "rewards are all equal gives no gradient."
    )
    blocks.append(Paragraph(method, muted=True))
    for completions in answers.partition_by("example_id")[:_PROMPTS]:
        blocks += _prompt_blocks(completions)
    data = _data(curves, _REWARD_METRICS)
    advice = tr("Read the completions that got high and low rewards.")
    return SectionResult(tr("Rewards"), blocks, name="rewards", data=data, next_step=advice)


_SECTIONS = {PREFERENCE: _preferences, REWARD: _rewards}


def _chart(
    curves: OutcomeCurves, title: Text, format: Format, names: Mapping[str, Text]
) -> list[Chart]:
    """Chart a line for each metric in `names` and each split. Held-out splits are dashed."""
    series = []
    for split in curves.splits:
        for name, label in names.items():
            if len(points := _thinned(curves, name, split)):
                text = tr("{note} ({split})", note=label, split=split) if label else split
                steps, means = points["step"].to_list(), points["mean"].to_list()
                series.append(Series(text, steps, means, split != TRAIN, split=split))
    return [Chart(title, series, format=format)] if series else []


def _thinned(curves: OutcomeCurves, name: str, split: str) -> pl.DataFrame:
    points = curves.points(name, split)
    bins = points.group_by(pl.int_range(pl.len()) * _POINTS // pl.len(), maintain_order=True)
    return bins.agg(pl.max("step"), mean=pl.sum("sum") / pl.sum("count")).select("step", "mean")


def _start_and_end(curves: OutcomeCurves, names: MetricNames, counted: Phrase) -> list[Table]:
    """Tabulate each split's metrics at its start and its end.

    Args:
        curves: The run's outcomes.
        names: The metrics. Those that were not recorded get no column.
        counted: What the first metric is a mean over, such as "Pairs".
    """
    first = next(iter(names))
    names = {name: names[name] for name in names if name == first or name in curves.sums["name"]}
    rows: list[list[Cell]] = []
    for split in curves.splits:
        windows = curves.windows(split)
        for window in dict.fromkeys((windows[0], windows[-1])):
            means = [curves.mean(name, window, split) for name in names]
            count = means[0].count if means[0] else None
            values = [mean.value if mean else None for mean in means]
            rows.append([split, labels.steps(*window), count, *values])
    columns = [Column(labels.SPLIT, names=True), Column(tr("Steps")), Column(counted, "integer")]
    columns += [Column(*about) for about in names.values()]
    return [Table(columns, rows, tr("Means at the start and at the end"))] if rows else []


def _data(curves: OutcomeCurves, names: MetricNames) -> dict[str, Any]:
    """Return the section's JSON. `first` and `last` are those of the main split."""
    main = next(iter(curves.splits), TRAIN)
    data: dict[str, Any] = {
        side: {name: asdict(mean) for name in names if (mean := mean_of(name, main))}
        for side, mean_of in (("first", curves.first), ("last", curves.last))
    }
    data["curves"] = {
        split: {name: _thinned(curves, name, split).to_dicts() for name in names}
        for split in curves.splits
    }
    return data


def answers_table(answers: pl.DataFrame, title: Text = "") -> Table:
    """Show pairs with their `margin`, or unpaired answers with their `reward`.

    Args:
        answers: Rows from `analyze.objectives.answers`. A `score` column is shown if there is one.
        title: The table's title.
    """
    paired, scored = answers["paired"].any(), "score" in answers.columns
    columns = [Column(labels.EXAMPLE), *[Column(tr("Score"), "number")] * scored]
    if paired:
        columns += [Column(_MARGIN, "number"), *map(Column, (labels.PROMPT, CHOSEN, REJECTED))]
    else:
        columns += [Column(tr("Label")), Column(tr("Reward"), "number")]
        columns += [Column(labels.PROMPT), Column(tr("Answer"))]
    rows = []
    for row in answers.iter_rows(named=True):
        name = ExampleLink(row["key"], row["example_id"]) if row["key"] else row["example_id"]
        cells: list[Cell] = [name, *[row.get("score")] * scored]
        prompt, texts = text_cell(row["source"], keep_end=True), (row["text"], row["rejected"])
        if paired:
            both = map(text_cell, texts) if None in texts else pairs.marked_texts(*texts)
            cells += [row["margin"], prompt, *both]
        else:
            cells += [CHOSEN if row["chosen"] else REJECTED, row["reward"]]
            cells += [prompt, text_cell(row["text"])]
        rows.append(cells)
    return Table(columns, rows, title)


def _prompt_blocks(completions: pl.DataFrame) -> list[Block]:
    columns = [Column(tr("Reward"), "number"), Column(tr("Advantage"), "change")]
    columns += [Column(tr("Completion")), Column(tr("Truncated"))]
    best_first = completions.sort(
        "reward", "advantage", descending=True, nulls_last=True, maintain_order=True
    )
    shown = best_first.head(_COMPLETIONS)["reward", "advantage", "text", "key", "cut"]
    rows: list[list[Cell]] = [
        [reward, advantage, text_cell(text, key), tr("yes") if cut else ""]
        for reward, advantage, text, key, cut in shown.rows()
    ]
    name, step, prompt = completions["example_id", "step", "source"].row(0)
    heading = Strong(tr("Prompt {name} at step {step:,}: ", name=name, step=step))
    return [
        Paragraph((heading, labels.shortened(prompt or "", keep_end=True))),
        Table(columns, rows),
    ]


def text_cell(text: str | None, key: str | None = None, keep_end: bool = False) -> Inline:
    """Shorten a text for a table. It links to its example, if that was recorded under `key`."""
    if text is None:
        return MISSING
    text = labels.shortened(text, keep_end=keep_end)
    return ExampleLink(key, text or MISSING) if key else text
