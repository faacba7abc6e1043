"""Rewards over steps, what keeps them from teaching, and the completions of a few prompts."""

import polars as pl

from analyze.objectives.answers import showcase
from analyze.objectives.curves import OutcomeCurves
from analyze.objectives.progress import Progress, judge
from analyze.report.blocks import outcomes
from analyze.report.blocks.outcomes import chart, jobs, shown, when
from analyze.report.section import ReportContext, SectionResult
from reports.document import Block, Cell, Column, Paragraph, Strong, Table
from reports.locale import Phrase, tr
from reports.text import format_number

__all__ = ["jobs", "section"]

_NAMES: outcomes.Names = {
    "reward": (tr("Reward"), "number"),
    "flat": (tr("In groups without variance"), "percent"),
    "cut": (tr("Cut off"), "percent"),
    "entropy": (tr("Entropy"), "number"),
    "length": (tr("Length in tokens"), "number"),
}
_PROMPTS, _COMPLETIONS = 4, 16


def section(run: ReportContext) -> SectionResult:
    curves = OutcomeCurves.of(run.dump)
    progress = judge(curves, "reward")
    blocks: list[Block] = [
        drawn
        for name, (title, form) in _NAMES.items()
        for drawn in chart(curves, title, form, {name: ""})
    ]
    method = tr(
        "The completions of one prompt are a group. Those above their group's mean reward have a "
        "positive advantage, and are made likelier. A group without variance teaches nothing."
    )
    blocks += [Paragraph(method, muted=True), *_groups(showcase(run.dump))]
    next_step = tr("Read which completions were rewarded.")
    return outcomes.part(
        tr("Rewards"), blocks, curves, progress, _NAMES, _said(progress), next_step
    )


def _said(progress: Progress) -> list[Phrase]:
    start, end = progress.start, progress.end
    if end is None:
        return [tr("No rewards were recorded.")]
    now = {"after": format_number(end.value), "end": when(end)}
    if start is None:
        return [tr("The mean reward is {after} at {end}.", **now)]
    moved = tr(
        "The mean reward is {after} at {end}, against {before} at {start}.",
        before=format_number(start.value),
        start=when(start),
        **now,
    )
    noise = tr("That is no more than it varies between prompts.")
    return [moved, noise] if progress.status == "unclear" else [moved]


def _groups(answers: pl.DataFrame) -> list[Block]:
    columns = [Column(tr("Reward"), "number"), Column(tr("Advantage"), "change")]
    columns += [Column(tr("Completion")), Column(tr("Cut off"))]
    blocks: list[Block] = []
    for own in answers.partition_by("example_id")[:_PROMPTS]:
        best = own.sort(
            "reward", "advantage", descending=True, nulls_last=True, maintain_order=True
        )
        rows: list[list[Cell]] = [
            [
                *(row["reward"], row["advantage"], shown(row["text"], row["key"])),
                tr("Yes") if row["cut"] else "",
            ]
            for row in best.head(_COMPLETIONS).iter_rows(named=True)
        ]
        name = tr(
            "Prompt {name} at step {step:,}: ", name=own["example_id"][0], step=own["step"][0]
        )
        prompt = outcomes.shortened(own["source"][0] or "", keep_end=True)
        blocks += [Paragraph((Strong(name), prompt)), Table(columns, rows)]
    return blocks
