"""The report's section, mined from the report's bounded sample."""

from dataclasses import replace
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.scan import Job
from analyze.synonyms import mine
from analyze.synonyms.mine import NothingToMineError, Thesaurus
from reports.document import (
    Block,
    Callout,
    Cell,
    Code,
    Column,
    ExampleLink,
    Level,
    Marked,
    Paragraph,
    Public,
    Table,
    private,
)
from reports.locale import tr, trc

_TITLE = tr("Synonyms")
_SHOWN = 100
_LEAST_SCORE = 0.1
_CONTEXT = 40
_CALLOUTS: dict[str, Level] = {"good": "ok", "fair": "note", "poor": "warning"}


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return mine.sample_jobs(dump)


def section(run: ReportContext) -> SectionResult:
    try:
        thesaurus, mined = mine.mine_sample(run.dump, run.options.terms)
    except NothingToMineError as error:
        why = tr("None were mined: {reason}.", reason=error.reason)
        return SectionResult(_TITLE, [Paragraph(why)], data={"pairs": []})
    trust = thesaurus.trust
    pairs = thesaurus.pairs.filter(pl.col("score") >= _LEAST_SCORE).head(_SHOWN)
    notes = [Paragraph(phrase) for phrase in (trust.basis, *trust.notes)]
    blocks: list[Block] = [Callout(_CALLOUTS[trust.level], trust.headline, notes)]
    if pairs.is_empty():
        blocks.append(Paragraph(tr("No pair has enough support.")))
    else:
        blocks.append(replace(pairs_table(pairs, linked=True), searchable=True))
    blocks.append(_small_print(mined, thesaurus.learning.targets))
    trusted = int(pairs["trusted"].sum())
    next_step = tr(
        "{trusted:,} pairs of near-synonyms are trusted enough for analyze augment.",
        trusted=trusted,
    )
    return SectionResult(
        _TITLE,
        blocks,
        data=_data(thesaurus, pairs),
        next_step=next_step if trust.level == "good" and trusted >= 5 else None,
    )


def pairs_table(pairs: pl.DataFrame, linked: bool = False) -> Table:
    """With `linked`, each pair leads to its example."""
    columns = [
        Column(tr("Word")),
        Column(tr("Synonym")),
        Column(trc("synonyms", "Score"), "number"),
        Column(trc("count", "Examples"), "integer"),
        Column(tr("Trusted")),
        Column(tr("In context")),
    ]
    rows: list[list[Cell]] = [
        [
            *(row[name] for name in ("word", "synonym", "score", "support")),
            tr("yes") if row["trusted"] else "",
            _in_context(row["examples"][0], linked),
        ]
        for row in pairs.iter_rows(named=True)
    ]
    return Table(columns, rows)


def _in_context(example: dict[str, Any], linked: bool) -> Cell:
    before, after = (example[side].replace("\n", " ") for side in ("before", "after"))
    if len(before) > _CONTEXT:
        before = "…" + before[-_CONTEXT:].split(" ", 1)[-1]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT].rsplit(" ", 1)[0] + "…"
    text = (before, Marked(example["word"]), after)
    if not linked:
        return text
    first = example["position"]
    marks = () if first is None else tuple(range(first, first + example["tokens"]))
    return (*text, " ", ExampleLink(example["key"], tr("open"), marks))


def _small_print(seen: int, targets: int) -> Paragraph:
    source = tr("All those targets were mined.")
    if seen < targets:
        source = tr("This table comes from a sample of {seen:,} of those targets.", seen=seen)
    score = tr(
        " A score estimates the chance that a thesaurus would list the pair. For all pairs, from "
        "the whole dump: "
    )
    said = private(source), private(score, tr("For the pairs: ")), Code(Public("analyze synonyms"))
    return Paragraph(said, muted=True)


def _data(thesaurus: Thesaurus, pairs: pl.DataFrame) -> dict[str, Any]:
    return {
        "trust": thesaurus.trust.level,
        "notes": [note.en for note in thesaurus.trust.notes],
        "first_step": thesaurus.first_step,
        "pairs": pairs.select("word", "synonym", "score", "support", "trusted").to_dicts(),
    }
