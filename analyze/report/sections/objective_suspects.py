"""Reversed pairs, prompts that earn nothing and wrong labels: for the report and the terminal."""

from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.objectives import kind_of
from analyze.report.blocks.outcomes import shortened, shown
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.report.sections.preferences import alone, in_pairs
from analyze.scan import Job
from analyze.suspects import objectives
from analyze.suspects.objectives import ObjectiveSuspects, find_objective_suspects
from dumper import format as fmt
from reports.document import (
    Block,
    Callout,
    Cell,
    Code,
    Column,
    ExampleLink,
    Inline,
    Marked,
    Paragraph,
    Public,
    Table,
)
from reports.locale import Phrase, tr

_SHOWN = 20
_WORTH_A_LOOK = 0.01
_METHODS = {
    fmt.PREFERENCE: tr(
        "These were the wrong way round each time that they came, after the run's first steps. "
        "One that came only once must be reversed by more than the usual margin. The best margin "
        "is shown. A pair may be swapped, or merely hard."
    ),
    fmt.REWARD: tr(
        "The completions of these prompts always tied, below the run's mean reward, so they never "
        "taught anything. A prompt may be too hard, or its reference wrong."
    ),
}
_CLASS_METHOD = tr(
    "Over all the times that it was recorded, the model found another class clearly likelier than "
    "the label. The label may be wrong, or the example hard."
)


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return objectives.jobs(dump)


def section(run: ReportContext) -> SectionResult:
    found = find_objective_suspects(run.dump)
    flagged, judged = found.flagged, found.ranked.height
    first = found.first(min(flagged, _SHOWN))
    more = tr("To rank them all, run "), Code(Public("analyze suspects -o suspects.jsonl"))
    data = {
        "judged": judged,
        "flagged": flagged,
        "weak": found.weak,
        "first": without_keys(first).to_dicts(),
    }
    worth = not found.weak and flagged >= max(2, _WORTH_A_LOOK * judged)
    return SectionResult(
        tr("Suspects"),
        [*blocks(found, first), Paragraph(more, muted=True)],
        data=data,
        next_step=_tally(found) if worth else None,
        urgency=4,
    )


def without_keys(ranked: pl.DataFrame) -> pl.DataFrame:
    return ranked.drop("key", "rejected_key", strict=False)


def blocks(found: ObjectiveSuspects, listed: pl.DataFrame) -> list[Block]:
    dump, kind = found.dump, kind_of(found.dump)
    if found.ranked.is_empty():
        return [Paragraph(tr("No training example could be judged."))]
    made: list[Block] = []
    if found.weak:
        why = tr("It has learned too little to tell a wrong example from a sound one.")
        made.append(Callout("warning", tr("Do not rely on this list"), [Paragraph(why)]))
    made.append(Paragraph(_tally(found)))
    if dump.task in fmt.CLASS_TASKS and dump.header.every > 1:
        partial = tr("Only the examples of recorded steps were judged. every=1 records them all.")
        made.append(Paragraph(partial))
    if listed.height:
        made.append(_table(dump, listed.to_dicts()))
        made.append(Paragraph(_METHODS.get(kind, _CLASS_METHOD), muted=True))
    return made


def _tally(found: ObjectiveSuspects) -> Phrase:
    counts = {"flagged": found.flagged, "judged": found.ranked.height}
    if kind_of(found.dump) == fmt.PREFERENCE:
        return tr("Examples that stay reversed: {flagged:,} of {judged:,}.", **counts)
    if kind_of(found.dump) == fmt.REWARD:
        return tr("Prompts that never earned a better reward: {flagged:,} of {judged:,}.", **counts)
    return tr("Examples with a label that looks wrong: {flagged:,} of {judged:,}.", **counts)


def _table(dump: Dump, rows: list[dict[str, Any]]) -> Table:
    cells: list[list[Cell]]
    if kind_of(dump) == fmt.PREFERENCE:
        if any(row["rejected"] is not None for row in rows):
            return in_pairs(rows)
        return alone(
            [row | {"margin": row["margin"] * (1 if row["chosen"] else -1)} for row in rows]
        )
    if kind_of(dump) == fmt.REWARD:
        columns = [Column(tr("Completions"), "integer"), Column(tr("Best reward"), "number")]
        cells = [
            [r["example_id"], r["sightings"], r["best_reward"], shown(r["source"], r["key"], True)]
            for r in rows
        ]
        return Table([Column(tr("Example")), *columns, Column(tr("Prompt"))], cells)
    titles = (tr("Example"), tr("Score"), tr("Label"), tr("The model's choice"), tr("Text"))
    cells = [
        [
            ExampleLink(row["key"], row["example_id"], [row.get("position", 0)]),
            *(Public(f"{row['score']:.2f}"), row["label"], row["suggested"], _text(row)),
        ]
        for row in rows
    ]
    return Table([*map(Column, titles)], cells)


def _text(row: dict[str, Any]) -> Inline:
    text, word = row["text"], row.get("word")
    if not word:
        return shortened(text)
    before, after = text[: row["word_start"]], text[row["word_start"] + len(word) :]
    return shortened(before, keep_end=True), Marked(word), shortened(after)
