"""A classifier's figures for each class, and which class it takes for which."""

from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.objectives.classes import Confusion, ConfusionSums, class_name, confusions
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.scan import Job
from dumper import format as fmt
from reports.document import Block, Cell, Column, Details, Paragraph, Strong, Table
from reports.locale import Phrase, tr, trc
from reports.text import format_number

# A table with a column for each class stays readable up to so many.
_SQUARE, _CONFUSIONS = 12, 20
_CLASS = tr("Class")
_FIGURES = ("labels", "precision", "recall", "f1")


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [ConfusionSums(dump.first_step)]


def section(run: ReportContext) -> SectionResult | None:
    dump, found = run.dump, confusions(run.dump)
    if not found:
        return None
    first, *others = found
    blocks = _blocks(dump, first)
    blocks += [Details(tr("Split “{split}”", split=o.split), _blocks(dump, o)) for o in others]
    if not dump.vocabulary.known:
        numbers = tr("Classes are shown as numbers. To name them, give the recorder classes=.")
        blocks.append(Paragraph(numbers, muted=True))
    data = {confusion.split: _data(dump, confusion) for confusion in found}
    return SectionResult(
        tr("Classes"), blocks, data=data, next_step=_pointer(dump, first), urgency=2
    )


def _mistakes(confusion: Confusion) -> pl.DataFrame:
    return confusion.counts.filter(pl.col("label") != pl.col("predicted"))


def _pointer(dump: Dump, confusion: Confusion) -> Phrase | None:
    for label, predicted, count in _mistakes(confusion).head(1).iter_rows():
        return tr(
            "On “{split}”, the commonest mistake takes “{label}” for “{predicted}”: {count:,} of "
            "{mistakes:,}.",
            split=confusion.split,
            label=class_name(dump, label),
            predicted=class_name(dump, predicted),
            count=count,
            mistakes=_mistakes(confusion)["count"].sum(),
        )
    return None


def _blocks(dump: Dump, confusion: Confusion) -> list[Block]:
    classes = confusion.classes
    hits, commonest = classes.select(pl.sum("hits"), pl.max("labels")).row(0)
    summary = tr(
        "On “{split}” at {when}, {accuracy} of {total:,} labels are the model's first choice. "
        "Always naming the commonest class would get {baseline}.",
        split=confusion.split,
        when=labels.steps(confusion.first_step, confusion.last_step),
        accuracy=format_number(hits / confusion.total, "percent"),
        total=confusion.total,
        baseline=format_number(commonest / confusion.total, "percent"),
    )
    columns = [Column(_CLASS), Column(trc("count", "Labels"), "integer")]
    columns += [Column(name, "percent") for name in (tr("Precision"), tr("Recall"), tr("F1"))]
    rows = [[class_name(dump, id_), *rest] for id_, *rest in classes.select("id", *_FIGURES).rows()]
    large = classes.height > _SQUARE
    blocks: list[Block] = [
        Paragraph(summary),
        _commonest(dump, confusion) if large else _square(dump, confusion),
        Table(columns, rows, tr("Each class"), searchable=large),
    ]
    if dump.task == fmt.TAGGING:
        blocks.append(Paragraph(tr("These count labelled tokens, not whole spans."), muted=True))
    return blocks


def _square(dump: Dump, confusion: Confusion) -> Table:
    ids = confusion.classes["id"].sort().to_list()
    counts = {(label, predicted): count for label, predicted, count in confusion.counts.rows()}
    rows: list[list[Cell]] = [
        [Strong(class_name(dump, label)), *(counts.get((label, said), 0) for said in ids)]
        for label in ids
    ]
    columns = [Column(tr("Label")), *(Column(class_name(dump, id_), "integer") for id_ in ids)]
    return Table(columns, rows, tr("Labels in rows, and predictions in columns"))


def _commonest(dump: Dump, confusion: Confusion) -> Table:
    columns = [Column(tr("Label")), Column(tr("Taken for")), Column(tr("Count"), "integer")]
    rows = [
        [class_name(dump, label), class_name(dump, predicted), count]
        for label, predicted, count in _mistakes(confusion).head(_CONFUSIONS).rows()
    ]
    return Table(columns, rows, tr("The commonest mistakes"))


def _data(dump: Dump, confusion: Confusion) -> dict[str, Any]:
    return {
        "first_step": confusion.first_step,
        "last_step": confusion.last_step,
        "classes": [
            {"name": class_name(dump, row.pop("id")), **row}
            for row in confusion.classes.select("id", *_FIGURES).to_dicts()
        ],
        "confusion": [
            {"label": class_name(dump, label), "predicted": class_name(dump, said), "count": count}
            for label, said, count in confusion.counts.rows()
        ],
    }
