"""What the sections on preferences and on rewards have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.objectives.answers import Showcase
from analyze.objectives.curves import Mean, OutcomeCurves, OutcomeSums
from analyze.objectives.progress import Progress
from analyze.report.blocks import labels
from analyze.report.section import ReportOptions, SectionResult, TimelineEvent
from analyze.report.summary import VERDICTS
from analyze.scan import Job
from dumper.format import TRAIN
from reports.document import (
    Answer,
    Block,
    Chart,
    ExampleLink,
    Format,
    Inline,
    Metric,
    Metrics,
    Paragraph,
    Series,
    Text,
)
from reports.locale import Phrase, join_sentences, tr
from reports.text import MISSING, format_number

_POINTS = 200
_CHARACTERS = 240
Names = Mapping[str, tuple[Phrase, Format]]


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [OutcomeSums(dump.first_step), Showcase()]


def pooled(curves: OutcomeCurves, name: str, split: str) -> pl.DataFrame:
    """`step` and `mean`, of few enough points to draw."""
    points = curves.points(name, split)
    bins = points.group_by(pl.int_range(pl.len()) * _POINTS // pl.len(), maintain_order=True)
    return bins.agg(pl.max("step"), mean=pl.sum("sum") / pl.sum("count")).select("step", "mean")


def chart(
    curves: OutcomeCurves, title: Text, format: Format, names: Mapping[str, Text]
) -> list[Chart]:
    """A line for each figure and split. Held-out splits are dashed."""
    series = []
    for split in curves.splits:
        for name, label in names.items():
            if len(points := pooled(curves, name, split)):
                text = tr("{note} ({split})", note=label, split=split) if label else split
                steps, means = points["step"].to_list(), points["mean"].to_list()
                series.append(Series(text, steps, means, split != TRAIN, split=split))
    return [Chart(title, series, format=format)] if series else []


def when(mean: Mean) -> Phrase:
    return labels.steps(mean.first_step, mean.last_step)


def shown(text: str | None, key: str | None = None, keep_end: bool = False) -> Inline:
    """A text that fits a table's cell, and opens its example if that was recorded."""
    if text is None:
        return MISSING
    text = shortened(text, keep_end)
    return ExampleLink(key, text or MISSING) if key else text


def shortened(text: str, keep_end: bool = False) -> str:
    if len(text) <= _CHARACTERS:
        return text
    return f"…{text[-_CHARACTERS:]}" if keep_end else f"{text[:_CHARACTERS]}…"


def part(
    title: Phrase,
    blocks: Sequence[Block],
    curves: OutcomeCurves,
    progress: Progress,
    names: Names,
    said: Sequence[Phrase | None],
    next_step: Phrase,
) -> SectionResult:
    """A section that answers "Is it learning?". The first of `names` is the figure that decides."""
    subject, start, end = next(iter(names.values()))[0], progress.start, progress.end
    verdict, level = VERDICTS[progress.status]
    moments = []
    if start and end:
        text = tr(
            "{figure} went from {before} to {after}.",
            figure=subject,
            before=format_number(start.value),
            after=format_number(end.value),
        )
        worse = progress.status == "worse"
        headline = tr("{figure} got worse", figure=subject)
        told = TimelineEvent(start.first_step, text, last_step=end.last_step)
        moments.append(replace(told, level="warning", headline=headline) if worse else told)
    if progress.decline:
        moments.append(_decline(subject, *progress.decline))
    explained = join_sentences([*said, moments[-1].text if progress.decline else None])
    figures = _headline(curves, progress.split, names)
    answer = Answer(
        tr("Is it learning?"),
        verdict,
        level,
        [Paragraph(explained), *[Metrics(figures)] * bool(figures)],
    )
    data: dict[str, Any] = {
        side: {
            name: asdict(mean)
            for name in names
            if (mean := getattr(curves, side)(name, progress.split))
        }
        for side in ("first", "last")
    }
    data["curves"] = {
        split: {name: pooled(curves, name, split).to_dicts() for name in names}
        for split in curves.splits
    }
    summary = {"learning": progress.status, "text": explained, "start": None, "end": None}
    return SectionResult(
        title,
        blocks,
        data=data,
        top_data={"summary": summary},
        next_step=next_step,
        moments=moments,
        answer=answer,
    )


def _decline(subject: Phrase, best: Mean, end: Mean, split: str) -> TimelineEvent:
    text = tr(
        "{figure} on “{split}” fell from {high} at {when} to {now}.",
        figure=subject,
        split=split,
        high=format_number(best.value),
        when=when(best),
        now=format_number(end.value),
    )
    headline = tr("“{split}” got worse after step {step:,}", split=split, step=best.last_step)
    return TimelineEvent(
        best.last_step, text, last_step=end.last_step, level="warning", headline=headline
    )


def _headline(curves: OutcomeCurves, split: str, names: Names) -> list[Metric]:
    figures = []
    for name, (title, format) in names.items():
        first, last = curves.first(name, split), curves.last(name, split)
        if last:
            note: Text = ""
            if first and first != last:
                note = tr("from {before}", before=format_number(first.value, format))
            figures.append(Metric(title, last.value, format, note))
    return figures
