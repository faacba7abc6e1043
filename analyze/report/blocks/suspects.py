"""The table of suspect examples, for the report and for `analyze suspects`."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.report.blocks import labels
from analyze.suspects.reasons import NOTES
from analyze.suspects.reliability import CAUSES, Reliability
from reports.document import (
    Block,
    Cell,
    Code,
    Column,
    ExampleLink,
    Inline,
    Marked,
    Paragraph,
    Public,
    Span,
    Table,
)
from reports.locale import Phrase, tr

REASONS = {
    "misaligned": tr("mismatched pair"),
    "cut-off": tr("truncated"),
    "extra-text": tr("extra text"),
    "untranslated": tr("untranslated"),
    "wrong-language": tr("wrong language"),
    "junk": tr("junk"),
    "echo": tr("prompt repeated"),
    "loop": tr("repetition"),
    "changed-number": tr("changed number"),
    "lost-negation": tr("lost negation"),
    "empty": tr("empty answer"),
    "placeholder": tr("unfilled placeholder"),
    "markup-only": tr("markup without text"),
    "refusal": tr("canned refusal"),
    "duplicate": tr("exact duplicate"),
}
_EVIDENCE = {
    "misaligned": tr(
        "the text does not fit its prompt or source. The least expected words are marked."
    ),
    "cut-off": tr("the text stops where similar texts, or the model, would continue."),
    "extra-text": tr("the text is too long for its source. The least expected words are marked."),
    "untranslated": tr("the marked words are copied from the source."),
    "wrong-language": tr("the text is not in the language of the other examples."),
    "junk": tr("the marked words are unlike anything that the model or the other examples know."),
    "echo": tr("the marked words repeat the prompt."),
    "loop": tr("the marked words repeat one phrase many times."),
    "changed-number": tr(
        "the marked number is not in the source, and a number of the source is missing."
    ),
    "lost-negation": tr(
        "the source has a negation and the text has none. The least expected word is marked."
    ),
}
SHOWN_NOTES = 5
_SHOWN_TOKENS = 40
_SHOWN_CHARACTERS = 160
RANK_ALL = tr("To rank all examples, run "), Code(Public("analyze suspects -o suspects.jsonl"))


def suspects_table(dump: Dump, examples: pl.DataFrame) -> Table:
    """Tabulate scored examples. Those that look wrong get a reason, and their tokens are marked."""
    sourced = bool(examples["source_ids"].list.len().max())
    columns = [Column(labels.EXAMPLE), Column(tr("Score"))]
    if grouped := bool(examples["group"].count()):
        columns += [Column(labels.GROUP, names=True, filter=True)]
    columns += [Column(tr("Likely reason"))]
    if sourced:
        columns += [Column(tr("Source") if dump.task == "seq2seq" else labels.PROMPT)]
    columns += [Column(tr("Text"))]
    rows = []
    for row in examples.iter_rows(named=True):
        name = f"{row['example_id']} ({row['row_id']})" if row["row_id"] else row["example_id"]
        link = ExampleLink(row["key"], name, [row["positions"][i] for i in row["faults"]])
        cells: list[Cell] = [link, Public(f"{row['score']:.1f}")]
        cells += [row["group"] or ""] * grouped
        cells.append(REASONS[row["reason"]] if row["suspect"] or row["reason"] in NOTES else None)
        if sourced:
            source = dump.source_vocabulary.decode(row["source_ids"]).strip()
            cells.append(labels.shortened(source, _SHOWN_CHARACTERS, keep_end=True))
        rows.append([*cells, _marked(dump, row)])
    return Table(columns, rows)


def notes(dump: Dump, counts: Mapping[str, int], examples: pl.DataFrame) -> list[Block]:
    """The refusals and duplicates, which are listed but are not suspects.

    Args:
        dump: The dump that the examples are from.
        counts: How many examples have each reason.
        examples: Scored examples. The first few with each of these reasons are shown.
    """
    blocks: list[Block] = []
    for reason in NOTES:
        if count := counts.get(reason):
            text = tr(
                "Examples with the reason “{reason}”: {count:,}. They may be intended, so "
                "analyze clean keeps them unless you pass --reason {name}.",
                reason=REASONS[reason],
                count=count,
                name=Public(reason),
            )
            shown = examples.filter(reason=reason).head(SHOWN_NOTES)
            blocks += [Paragraph(text), suspects_table(dump, shown)]
    return blocks


def legend(examples: pl.DataFrame) -> list[Block]:
    """Explain each reason that these examples have."""
    found = set(examples.filter(pl.col("score") > 0)["reason"])
    return [
        Paragraph(tr("{reason}: {evidence}", reason=REASONS[reason], evidence=evidence), muted=True)
        for reason, evidence in _EVIDENCE.items()
        if reason in found
    ]


def scope(reliability: Reliability) -> list[Block]:
    """Say which problems were checked for, and which cannot be found in this dump."""
    blocks: list[Block] = [
        Paragraph((tr("Checked for: "), *_listed(reliability.looked_for), tr(".")))
    ]
    for spot in reliability.blind_spots:
        line: list[Span] = [tr("Not checked for: "), *_listed(spot.reasons)]
        line += [tr(", because {cause}.", cause=CAUSES[spot.cause])]
        if spot.command:
            line += [tr(" To check for this, run "), Code(Public(spot.command))]
        blocks.append(Paragraph(tuple(line)))
    return blocks


def _listed(reasons: Iterable[str]) -> list[Phrase]:
    return [part for reason in reasons for part in (tr(", "), REASONS[reason])][1:]


def _marked(dump: Dump, row: dict[str, Any]) -> Inline:
    spans, faults = (
        dump.vocabulary.spans(row["text_ids"]),
        row["faults"] if row["score"] > 0 else [],
    )
    centre = faults[0] if faults else 0
    start = max(0, min(centre - _SHOWN_TOKENS // 2, len(spans) - _SHOWN_TOKENS))
    end = min(start + _SHOWN_TOKENS, len(spans))
    parts: list[Span] = ["…"] * (start > 0)
    for at_fault, indices in groupby(range(start, end), faults.__contains__):
        run = "".join(spans[index] for index in indices)
        words = run.lstrip(" ")
        parts += [run[: -len(words)], Marked(words)] if at_fault and words else [run]
    return (*parts, *["…"] * (end < len(spans)))
