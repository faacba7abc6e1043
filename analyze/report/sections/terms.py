"""How well the model predicts the terms that the user listed with `--terms`."""

import polars as pl

from analyze.dump import Dump
from analyze.examples.alignment import RecordDecoder
from analyze.objectives import learns_text
from analyze.report.blocks import labels
from analyze.report.blocks.charts import line
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.report.sections.tokens import history_table, late_steps
from analyze.stats.token_lists import WordSums, term_metrics
from reports.document import Block, Chart, Paragraph, private
from reports.locale import join_sentences, tr, trn
from reports.text import format_number

_MAX_TERMS, _MAX_MISSING = 1_000, 10
_TITLE = tr("Terms")


def jobs(dump: Dump, options: ReportOptions) -> list[WordSums]:
    # Terms are often rare, so they are counted in the whole dump and not in the sample.
    if options.terms and dump.vocabulary.known and learns_text(dump):
        return [WordSums(dump.first_step, RecordDecoder.of(dump), options.terms)]
    return []


def section(run: ReportContext) -> SectionResult | None:
    terms = run.options.terms
    if not terms or not learns_text(run.dump):
        return None
    if not run.dump.vocabulary.known:
        why = tr("Terms cannot be found, because the run was recorded without a tokenizer.")
        return SectionResult(_TITLE, [Paragraph(why)])
    table, curve, late_top1 = term_metrics(run.dump, jobs(run.dump, run.options)[0], run.split)
    seen = set(table["text"])
    missing = [term for term in terms if term not in seen]
    found = trn(
        "The recorded labels of “{split}” contain {count:,} of your {n:,} term.",
        "The recorded labels of “{split}” contain {count:,} of your {n:,} terms.",
        len(terms),
        split=run.split,
        count=len(seen),
    )
    accuracy = None
    if late_top1 is not None:
        accuracy = tr(
            "At {when}, the model predicted every token of a term correctly {top1} of the time.",
            when=late_steps(run),
            top1=format_number(late_top1, "percent"),
        )
    blocks: list[Block] = [Paragraph(join_sentences([found, accuracy]))]
    if curve.height > 1:
        drawn = curve.with_columns(split=pl.lit(run.split))
        top1, rank = line(drawn, "top1", labels.TOP1), line(drawn, "mean_rank", labels.MEAN_RANK)
        blocks.append(Chart(tr("Top-1 accuracy of the terms"), [top1], format="percent"))
        blocks.append(Chart(tr("Mean rank of the terms"), [rank], log_y=True))
    if seen:
        blocks.append(history_table(run, table.head(_MAX_TERMS), ""))
    if table.height > _MAX_TERMS:
        note = tr("The table lists {shown:,} terms. The JSON report has all.", shown=_MAX_TERMS)
        blocks.append(Paragraph(note, muted=True))
    if missing:
        note = tr("Terms that do not occur: {terms}.", terms=labels.quoted(missing, _MAX_MISSING))
        blocks.append(Paragraph(private(note), muted=True))
    data = {
        "given": len(terms),
        "seen": len(seen),
        "curve": curve.to_dicts(),
        "table": table.to_dicts(),
        "unseen": missing,
    }
    return SectionResult(_TITLE, blocks, data=data, next_step=accuracy or found, urgency=5)
