"""Near-synonyms, found in the report's sample."""

from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.objectives import learns_text
from analyze.progress import working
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
    Details,
    ExampleLink,
    Level,
    Marked,
    Paragraph,
    Public,
    Table,
    private,
)
from reports.locale import join_sentences, tr, trc

_TITLE = tr("Synonyms")
_SHOWN = 100
_LEAST_SCORE = 0.1
_CONTEXT = 40
_CALLOUTS: dict[str, Level] = {"good": "ok", "fair": "note", "poor": "warning"}


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return mine.sample_jobs(dump) if learns_text(dump) else []


def section(run: ReportContext) -> SectionResult | None:
    if not learns_text(run.dump) or run.template:  # nobody reads a chat for synonyms
        return None
    try:
        with working(tr("searching for near-synonyms")):
            thesaurus, mined = mine.mine_sample(run.dump, run.options.terms)
    except NothingToMineError as error:
        why = tr("No near-synonyms were searched for: {reason}.", reason=error.reason)
        data = {"trust": "poor", "notes": [why.en], "first_step": None, "pairs": []}
        return SectionResult(_TITLE, [Paragraph(why)], data=data)
    trust = thesaurus.trust
    pairs = thesaurus.pairs.filter(pl.col("score") >= _LEAST_SCORE).head(_SHOWN)
    notes = [Paragraph(phrase) for phrase in (trust.basis, *trust.notes)]
    blocks: list[Block] = [Callout(_CALLOUTS[trust.level], trust.headline, notes)]
    if pairs.is_empty():
        blocks.append(Paragraph(tr("No pair of near-synonyms was found.")))
    else:
        blocks.append(_table(pairs))
    blocks.append(_small_print(mined, thesaurus.learning.targets))
    if trust.level == "poor" or pairs.is_empty():
        blocks = [Details(tr("No reliable near-synonyms were found. Details"), blocks)]
    trusted = int(pairs["trusted"].sum())
    next_step = tr(
        "{trusted:,} pairs of near-synonyms are reliable enough for analyze augment.",
        trusted=trusted,
    )
    return SectionResult(
        _TITLE,
        blocks,
        data=_data(thesaurus, pairs),
        next_step=next_step if trust.level == "good" and trusted >= 5 else None,
    )


def _table(pairs: pl.DataFrame) -> Table:
    columns = [
        Column(tr("Word")),
        Column(tr("Near-synonym")),
        Column(trc("synonyms", "Score"), "number"),
        Column(trc("count", "Examples"), "integer"),
        Column(tr("Trusted")),
        Column(tr("In context")),
    ]
    rows: list[list[Cell]] = [
        [
            *(row[name] for name in ("word", "synonym", "score", "support")),
            tr("yes") if row["trusted"] else "",
            _in_context(row["examples"][0]),
        ]
        for row in pairs.iter_rows(named=True)
    ]
    return Table(columns, rows, searchable=True)


def _in_context(example: dict[str, Any]) -> Cell:
    before, after = (example[side].replace("\n", " ") for side in ("before", "after"))
    if len(before) > _CONTEXT:
        before = "…" + before[-_CONTEXT:].split(" ", 1)[-1]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT].rsplit(" ", 1)[0] + "…"
    text = (before, Marked(example["word"]), after)
    first = example["position"]
    marks = () if first is None else tuple(range(first, first + example["tokens"]))
    return (*text, " ", ExampleLink(example["key"], tr("open"), marks))


def _small_print(seen: int, targets: int) -> Paragraph:
    score = tr("The score estimates the probability that a thesaurus would list the pair.")
    sampled = tr("These pairs come from a sample of {count:,} target tokens.", count=seen)
    notes = join_sentences([score, sampled if seen < targets else None])
    command = Code(Public("analyze synonyms DUMP --corpus FILE"))
    said = private(notes), " ", tr("To get all pairs, and the terms of your field, run "), command
    return Paragraph(said, muted=True)


def _data(thesaurus: Thesaurus, pairs: pl.DataFrame) -> dict[str, Any]:
    return {
        "trust": thesaurus.trust.level,
        "notes": [note.en for note in thesaurus.trust.notes],
        "first_step": thesaurus.first_step,
        "pairs": pairs.select("word", "synonym", "score", "support", "trusted").to_dicts(),
    }
