"""The ranks of the user's own terms, over every recorded step."""

import polars as pl

from analyze.dump import Dump
from analyze.examples.alignment import RecordDecoder
from analyze.report.blocks import labels, token_table
from analyze.report.blocks.charts import line
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.stats.token_lists import follow_terms
from analyze.stats.words import WordSums
from reports.document import Block, Chart, Paragraph, private
from reports.locale import Phrase, join_list, join_sentences, tr, trn
from reports.text import format_number

_MAX_TERMS = 5_000
_UNSEEN_NAMED = 10
_TITLE = tr("Terms")


def jobs(dump: Dump, options: ReportOptions) -> list[WordSums]:
    if not (options.terms and dump.vocabulary.known):
        return []
    return [WordSums(dump.first_step, RecordDecoder.of(dump), options.terms)]


def section(run: ReportContext) -> SectionResult | None:
    terms = run.options.terms
    if not terms:
        return None
    if not run.dump.vocabulary.known:
        why = tr("Terms cannot be found without a vocabulary.")
        return SectionResult(_TITLE, [Paragraph(why)])
    followed = follow_terms(run, *jobs(run.dump, run.options))
    table, curve, seen = followed.table, followed.curve, set(followed.table["text"])
    unseen = [term for term in terms if term not in seen]
    reliability = _standing(followed.late_top1)
    found = trn(
        "The targets of “{split}” hold {count:,} of your {n:,} term.",
        "The targets of “{split}” hold {count:,} of your {n:,} terms.",
        len(terms),
        split=run.split,
        count=len(seen),
    )
    blocks: list[Block] = [Paragraph(join_sentences([found, reliability]))]
    if curve.height > 1:
        drawn = curve.with_columns(split=pl.lit(run.split))
        accuracy = tr("Top-1 accuracy of the terms")
        rank = tr("Mean rank of the terms")
        blocks.append(Chart(accuracy, [line(drawn, "top1", labels.TOP1)], format="percent"))
        blocks.append(Chart(rank, [line(drawn, "mean_rank", labels.MEAN_RANK)], log_y=True))
    if seen:
        blocks.append(token_table.table(run, table.head(_MAX_TERMS), ""))
    if unseen:
        blocks.append(Paragraph(private(_unseen(unseen)), muted=True))
    data = {
        "given": len(terms),
        "seen": len(seen),
        "curve": curve.to_dicts(),
        "table": table.to_dicts(),
        "unseen": unseen,
    }
    return SectionResult(_TITLE, blocks, data=data, next_step=reliability or found, urgency=5)


def _standing(top1: float | None) -> Phrase | None:
    if top1 is None:
        return None
    share = format_number(top1, "percent")
    return tr("The model now gets all the tokens of a term right {share} of the time.", share=share)


def _unseen(terms: list[str]) -> Phrase:
    named, more = join_list(terms[:_UNSEEN_NAMED]), len(terms) - _UNSEEN_NAMED
    if more > 0:
        return tr("Not seen: {terms} and {more:,} more.", terms=named, more=more)
    return tr("Not seen: {terms}.", terms=named)
