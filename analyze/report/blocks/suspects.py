"""Suspects and spikes as blocks of a document."""

import math
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import Ragged
from analyze.report.blocks.labels import GROUP
from analyze.scan.sampling import sampling_key
from analyze.suspects.blind_spots import CAUSES
from analyze.suspects.reasons import NOTES
from analyze.suspects.reliability import Reliability
from analyze.suspects.spikes import Spike
from reports.document import (
    Block,
    Callout,
    Cell,
    Chart,
    Code,
    Column,
    ExampleLink,
    Excerpt,
    Inline,
    Marked,
    Paragraph,
    Piece,
    Public,
    Series,
    Span,
    Table,
    private,
)
from reports.locale import Phrase, tr
from reports.text import format_number

REASONS = {
    "misaligned": tr("misaligned"),
    "cut-off": tr("cut off"),
    "extra-text": tr("extra text"),
    "untranslated": tr("untranslated"),
    "wrong-language": tr("wrong language"),
    "junk": tr("junk"),
    "echo": tr("echo"),
    "loop": tr("loop"),
    "changed-number": tr("changed number"),
    "lost-negation": tr("lost negation"),
    "empty": tr("empty answer"),
    "placeholder": tr("unfilled placeholder"),
    "markup-only": tr("markup without text"),
    "refusal": tr("canned refusal"),
    "duplicate": tr("exact duplicate"),
}
_EVIDENCE = {
    "misaligned": tr("it does not fit its prompt or source. The least expected words are marked."),
    "cut-off": tr("it stops where other texts, or the model, would go on."),
    "extra-text": tr("it is too long for its source. The least expected words are marked."),
    "untranslated": tr("the marked words are copied from the source."),
    "wrong-language": tr("its words are not of the other texts' language."),
    "junk": tr("neither the model nor the other texts know anything like the marked words."),
    "echo": tr("the marked words repeat the prompt."),
    "loop": tr("the marked words repeat one phrase over and over."),
    "changed-number": tr(
        "the marked number is not in the source, and one of the source's is missing."
    ),
    "lost-negation": tr(
        "the source denies something and the text does not. The least expected word is marked."
    ),
}
SHOWN_NOTES = 5
_SHOWN_TOKENS = 40
_SHOWN_CHARACTERS = 160
_MIN_MAPPED, _MAX_MAPPED = 20, 1_500


def suspects_table(dump: Dump, examples: pl.DataFrame) -> Table:
    """Concluded examples, with a reason and the tokens at fault for those that look wrong."""
    sourced = bool(examples["source_ids"].list.len().max())
    columns = [Column(tr("Example")), Column(tr("Score"))]
    if grouped := bool(examples["group"].count()):
        columns += [Column(GROUP, names=True, filter=True)]
    columns += [Column(tr("Likeliest reason"))]
    if sourced:
        prompt = tr("Prompt")
        columns += [Column(tr("Source") if dump.task == "seq2seq" else prompt)]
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
            cut = len(source) > _SHOWN_CHARACTERS
            cells.append("…" + source[-_SHOWN_CHARACTERS:] if cut else source)
        rows.append([*cells, _marked(dump, row)])
    return Table(columns, rows)


def notes(dump: Dump, counts: Mapping[str, int], examples: pl.DataFrame) -> list[Block]:
    """The refusals and duplicates, which are listed but are not suspects.

    Args:
        dump: The dump that the examples are from.
        counts: How many examples have each reason.
        examples: Concluded examples. The first few with each of these reasons are shown.
    """
    blocks: list[Block] = []
    for reason in NOTES:
        if count := counts.get(reason):
            text = tr(
                "Examples with the reason '{reason}': {count:,}. They may be intended, so "
                "analyze clean keeps them unless you pass --reason {name}.",
                reason=REASONS[reason],
                count=count,
                name=Public(reason),
            )
            shown = examples.filter(reason=reason).head(SHOWN_NOTES)
            blocks += [Paragraph(text), suspects_table(dump, shown)]
    return blocks


def legend(examples: pl.DataFrame) -> list[Block]:
    """The evidence behind each reason that these examples have."""
    found = set(examples.filter(pl.col("score") > 0)["reason"])
    return [
        Paragraph(tr("{reason}: {evidence}", reason=REASONS[reason], evidence=evidence), muted=True)
        for reason, evidence in _EVIDENCE.items()
        if reason in found
    ]


def scope(reliability: Reliability) -> list[Block]:
    """What was looked for, and what this dump cannot show."""
    blocks: list[Block] = [
        Paragraph((tr("Looked for: "), *_listed(reliability.looked_for), tr(".")))
    ]
    for spot in reliability.blind_spots:
        line: list[Span] = [tr("This dump cannot show: "), *_listed(spot.reasons)]
        line += [tr(", since {cause}.", cause=CAUSES[spot.cause])]
        if spot.command:
            line += [tr(" To look for that, run "), Code(Public(spot.command))]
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


def data_map(dump: Dump, examples: pl.DataFrame, linked: set[str]) -> list[Block]:
    recurring = examples.drop_nulls("variability")
    if recurring.height < _MIN_MAPPED:
        return []
    # Thinned by a rule blind to the score, so that the two groups keep their proportions.
    points = recurring.sort(sampling_key(recurring, ["example_id"]), "example_id").head(_MAX_MAPPED)
    series = []
    for name, suspect in (
        (tr("others"), False),
        (tr("suspects"), True),
    ):
        group = points.filter((pl.col("score") > 0) == suspect)
        if group.height:
            x, y = (group[column].round(3).to_list() for column in ("variability", "confidence"))
            keys = [key if key in linked else "" for key in group["key"]]
            ids, texts = group["example_id"].to_list(), _openings(dump, group["text_ids"])
            series.append(Series(name, x, y, labels=ids, keys=keys, texts=texts))
    forgetting = recurring.select(pl.col("forgetting").mean().fill_null(0)).item()
    return [
        Chart(
            tr("Data map"),
            series,
            kind="scatter",
            x_title=tr("variability"),
            y_title=tr("confidence"),
            wide=True,
            caption=tr(
                "{height:,} examples that were recorded more than once. Confidence is the mean "
                "probability of an example's labels; variability is how much that changed between "
                "sightings. Easy examples lie at the top, those being learned to the right, and "
                "those never learned, often wrong ones, at the bottom left. Of the tokens that "
                "were right at one sighting, {forgetting:.0%} were wrong at the next.",
                height=points.height,
                forgetting=forgetting,
            ),
        )
    ]


def _openings(dump: Dump, rows: pl.Series) -> list[str]:
    texts = dump.vocabulary.decode_rows(Ragged.of(rows.list.head(_SHOWN_TOKENS)))
    cut = rows.list.len() > _SHOWN_TOKENS
    return [text.strip() + "…" * more for text, more in zip(texts, cut, strict=True)]


def spike_callout(dump: Dump, spike: Spike) -> Callout:
    blocks: list[Block] = [Paragraph(_spike_summary(spike))]
    for carrier in spike.carriers:
        line: list[Span] = [tr("Example ")]
        line += [ExampleLink(carrier.key, carrier.example_id, carrier.positions)]
        if carrier.share is not None:
            share = Public(f"{carrier.share:.0%}")
            line += [tr(" carries {share} of the excess", share=share)]
        if carrier.tokens:
            line += [private(tr(", most of all at"))]
            for token in dict.fromkeys(carrier.tokens):
                line += [" ", Piece(private(dump.vocabulary.token(token)))]
        blocks += [Paragraph(tuple(line)), Excerpt(carrier.key, carrier.positions)]
    return Callout("note", _spike_title(spike), blocks)


def _spike_title(spike: Spike) -> Phrase:
    if spike.loss is not None and not math.isfinite(spike.loss):
        return tr("Step {step:,}: the loss was not finite", step=spike.step)
    if spike.loss is None or spike.usual is None:
        return tr("Step {step:,}: the loss jumped", step=spike.step)
    return tr(
        "Step {step:,}: the loss jumped from about {usual:.3g} to {loss:.3g}",
        step=spike.step,
        usual=spike.usual,
        loss=spike.loss,
    )


def _spike_summary(spike: Spike) -> Phrase:
    count = format_number(spike.examples, "integer")
    if spike.basis == "text":
        return tr(
            "Its {count} examples were saved without ranks, so this is a guess from their text.",
            count=count,
        )
    if spike.basis == "non-finite":
        part = tr("most") if spike.widespread else tr("some")
        return tr(
            "The logits held NaN or infinity in {part} of its {count} examples.",
            part=part,
            count=count,
        )
    if spike.widespread:
        return tr(
            "The excess is spread over its {count} examples: the whole batch is unusual, or an "
            "update hurt the model. The largest shares:",
            count=count,
        )
    return tr("A few of its {count} examples carry it.", count=count)
