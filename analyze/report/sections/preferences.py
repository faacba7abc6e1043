"""Margins over steps, and chosen and rejected answers side by side."""

from typing import Any

import polars as pl

from analyze.objectives.answers import showcase
from analyze.objectives.curves import OutcomeCurves
from analyze.objectives.progress import Progress, judge
from analyze.report.blocks import outcomes
from analyze.report.blocks.outcomes import chart, jobs, shown, when
from analyze.report.section import ReportContext, SectionResult
from reports.document import Block, Column, Paragraph, Table
from reports.locale import Phrase, tr
from reports.text import format_number

__all__ = ["jobs", "section"]

CHOSEN, REJECTED, MARGIN = tr("Chosen"), tr("Rejected"), tr("Margin")
_ROWS = 12


def section(run: ReportContext) -> SectionResult:
    curves = OutcomeCurves.of(run.dump)
    progress, paired = judge(curves, "margin"), len(curves.points("identical")) > 0
    wins = tr("Pairs in the right order") if paired else tr("Rewards with the right sign")
    names: outcomes.Names = {
        "margin": (MARGIN, "number"),
        "wins": (wins, "percent"),
        "chosen": (tr("Chosen reward"), "number"),
        "rejected": (tr("Rejected reward"), "number"),
    }
    method = tr(
        "An answer's reward is β times how much likelier the model makes it than its reference "
        "does, in nats. The margin is the chosen reward less the rejected. A tie counts as half "
        "right."
    )
    blocks: list[Block] = [
        *chart(curves, MARGIN, "number", {"margin": ""}),
        *chart(curves, wins, "percent", {"wins": ""}),
        *chart(curves, tr("Rewards"), "number", {"chosen": CHOSEN, "rejected": REJECTED}),
        Paragraph(method, muted=True),
        *_side_by_side(showcase(run.dump)),
    ]
    said = [_margin(progress), _chosen(curves, progress), _held_out(curves, progress)]
    next_step = tr("Read chosen and rejected answers side by side.")
    return outcomes.part(tr("Preferences"), blocks, curves, progress, names, said, next_step)


def _margin(progress: Progress) -> Phrase:
    if progress.end is None:
        return tr("No rewards of both chosen and rejected answers were recorded.")
    return tr(
        "The margin of chosen over rejected answers is {margin} at {when}.",
        margin=format_number(progress.end.value),
        when=when(progress.end),
    )


def _chosen(curves: OutcomeCurves, progress: Progress) -> Phrase | None:
    chosen = curves.last("chosen", progress.split)
    if progress.end and progress.end.value > 0 and chosen and chosen.is_below(0):
        return tr("The chosen answers have become less likely too, only less so than the rejected.")
    return None


def _held_out(curves: OutcomeCurves, progress: Progress) -> Phrase | None:
    for split in curves.splits[1:]:
        if not progress.decline and (margin := curves.last("margin", split)):
            value = format_number(margin.value)
            return tr("On “{split}” the margin is {margin}.", split=split, margin=value)
    return None


def _side_by_side(answers: pl.DataFrame) -> list[Block]:
    if answers.is_empty():
        return []
    title = tr("Answers of step {step:,}", step=answers["step"][0])
    rows = answers.head(_ROWS).to_dicts()
    if answers["pair"].is_null().all():
        return [alone([row | {"margin": row["reward"]} for row in rows], title)]
    return [in_pairs(rows, title)]


def in_pairs(rows: list[dict[str, Any]], title: Phrase | str = "") -> Table:
    columns = [Column(tr("Example")), Column(MARGIN, "number"), Column(tr("Prompt"))]
    cells = [
        [
            *(row["example_id"], row["margin"], shown(row["source"], keep_end=True)),
            *(shown(row["text"], row["key"]), shown(row["rejected"], row["rejected_key"])),
        ]
        for row in rows
    ]
    return Table([*columns, Column(CHOSEN), Column(REJECTED)], cells, title)


def alone(rows: list[dict[str, Any]], title: Phrase | str = "") -> Table:
    """Unpaired answers. `margin` is shown as the reward."""
    columns = [Column(tr("Example")), Column(tr("Given as")), Column(tr("Reward"), "number")]
    cells = [
        [
            *(row["example_id"], CHOSEN if row["chosen"] else REJECTED, row["margin"]),
            *(shown(row["source"], keep_end=True), shown(row["text"], row["key"])),
        ]
        for row in rows
    ]
    return Table([*columns, Column(tr("Prompt")), Column(tr("Answer"))], cells, title)
