"""Reversed pairs, prompts that are never rewarded, and wrong class labels.

These fill the Suspects section, and `analyze suspects`, for a run that does not learn from text.
"""

from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.objectives import kind_of
from analyze.report.blocks import labels, pairs
from analyze.report.blocks.suspects import RANK_ALL
from analyze.report.section import ReportContext, SectionResult
from analyze.report.sections.outcomes import answers_table, text_cell
from analyze.suspects.objectives import ObjectiveSuspects, find_objective_suspects
from dumper import format as fmt
from reports.document import (
    Block,
    Callout,
    Cell,
    Column,
    Example,
    ExampleLink,
    Inline,
    Marked,
    Paragraph,
    Public,
    Table,
)
from reports.locale import Phrase, tr

_SHOWN = 20
_NOTABLE_FRACTION = 0.01
_METHODS = {
    fmt.PREFERENCE: tr(
        "After the first steps, the model preferred the rejected answer every time that it saw "
        "these examples. The labels may be swapped, or the example may be hard. The table shows "
        "the best margin. The score is the size of the reversal, relative to a typical margin; an "
        "example that was seen only once must be reversed by more than that."
    ),
    fmt.REWARD: tr(
        "All completions of each of these prompts got the same reward, below the run’s mean, so "
        "they gave no gradient. The prompt may be too hard, or its reference answer may be wrong."
    ),
}
_CLASS_METHOD = tr(
    "On average over the recorded steps, the model gave another class a clearly higher probability "
    "than the label. The label may be wrong, or the example may be hard."
)


def section(run: ReportContext) -> SectionResult:
    found = find_objective_suspects(run.dump)
    flagged, judged = found.flagged, found.ranked.height
    first = found.first(min(flagged, _SHOWN))
    data = {
        "judged": judged,
        "flagged": flagged,
        "weak": found.weak,
        "first": without_keys(first).to_dicts(),
    }
    notable = not found.weak and flagged >= max(2, _NOTABLE_FRACTION * judged)
    unrecorded: list[Example] = []
    if kind_of(run.dump) == fmt.PREFERENCE:
        first, unrecorded = _link_all(first)
    return SectionResult(
        tr("Suspects"),
        [*blocks(found, first), Paragraph(RANK_ALL, muted=True)],
        data=data,
        examples=unrecorded,
        next_step=_count(found) if notable else None,
        urgency=4,
    )


def _link_all(listed: pl.DataFrame) -> tuple[pl.DataFrame, list[Example]]:
    """Most pairs never occur in a recorded step. Give each of those a key and an example."""
    keys, made = [], []
    for number, row in enumerate(listed.iter_rows(named=True), 1):
        keys.append(row["key"] or f"suspect-{number}")
        if not row["key"]:
            made.append(pairs.unrecorded_example(Public(keys[-1]), row))
    return listed.with_columns(key=pl.Series(keys, dtype=pl.String)), made


def without_keys(ranked: pl.DataFrame) -> pl.DataFrame:
    """Drop the columns that only the page's tables need."""
    return ranked.drop("key", "rejected_key", "paired", strict=False)


def blocks(found: ObjectiveSuspects, listed: pl.DataFrame) -> list[Block]:
    """Summarize `found`, and show its rows `listed` in a table."""
    dump = found.dump
    if found.ranked.is_empty():
        return [Paragraph(tr("The dump has no training example that can be checked."))]
    made: list[Block] = []
    if found.weak:
        why = tr("The model has learned too little to tell wrong examples from correct ones.")
        made.append(Callout("warning", tr("This list is not reliable"), [Paragraph(why)]))
    made.append(Paragraph(_count(found)))
    if dump.task in fmt.CLASS_TASKS and dump.header.every > 1:
        advice = tr(
            "Only the examples of recorded steps were checked. To check all, {how}.",
            how=labels.how_to_record(dump, "every=1"),
        )
        made.append(Paragraph(advice))
    if listed.height:
        method = _METHODS.get(kind_of(dump), _CLASS_METHOD)
        made += [_table(dump, listed), Paragraph(method, muted=True)]
    return made


def _count(found: ObjectiveSuspects) -> Phrase:
    counts = {"flagged": found.flagged, "total": found.ranked.height}
    if kind_of(found.dump) == fmt.PREFERENCE:
        return tr(
            "Training examples whose preference the model reverses: {flagged:,} of {total:,}.",
            **counts,
        )
    if kind_of(found.dump) == fmt.REWARD:
        return tr(
            "Training prompts that always got a low reward: {flagged:,} of {total:,}.", **counts
        )
    return tr("Training examples whose label looks wrong: {flagged:,} of {total:,}.", **counts)


def _table(dump: Dump, listed: pl.DataFrame) -> Table:
    if kind_of(dump) == fmt.PREFERENCE:
        # An unpaired answer's margin is its reward, negated if the answer is rejected.
        reward = pl.when("chosen").then("margin").otherwise(-pl.col("margin"))
        return answers_table(listed.with_columns(reward=reward))
    rows: list[list[Cell]]
    if kind_of(dump) == fmt.REWARD:
        columns = [Column(tr("Completions"), "integer"), Column(tr("Best reward"), "number")]
        shown = listed["example_id", "sightings", "best_reward", "source", "key"]
        rows = [[*own, text_cell(prompt, key, keep_end=True)] for *own, prompt, key in shown.rows()]
        return Table([Column(labels.EXAMPLE), *columns, Column(labels.PROMPT)], rows)
    columns = [Column(labels.EXAMPLE), Column(tr("Score"), "number")]
    columns += map(Column, (tr("Label"), tr("Predicted class"), tr("Text")))
    rows = [
        [
            ExampleLink(row["key"], row["example_id"], [row.get("position", 0)]),
            *(row["score"], row["label"], row["suggested"], _marked_text(row)),
        ]
        for row in listed.iter_rows(named=True)
    ]
    return Table(columns, rows)


def _marked_text(row: dict[str, Any]) -> Inline:
    text, word = row["text"], row.get("word")
    if not word:
        return labels.shortened(text)
    before, after = text[: row["word_start"]], text[row["word_start"] + len(word) :]
    return labels.shortened(before, keep_end=True), Marked(word), labels.shortened(after)
