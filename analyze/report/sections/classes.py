"""A classifier's metrics for each class, and its confusion matrix."""

from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.objectives.classes import Confusion, ConfusionSums, class_name, confusions
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.scan import Job
from dumper import format as fmt
from reports.document import Block, Cell, Column, Details, Paragraph, Strong, Table
from reports.locale import Phrase, tr
from reports.text import format_number

# With more classes, the matrix is too wide to read, and a list of mistakes replaces it.
_MAX_MATRIX_CLASSES, _MAX_MISTAKES = 12, 20
_METRICS = ("labels", "precision", "recall", "f1")


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [ConfusionSums(dump.first_step)] if dump.task in fmt.CLASS_TASKS else []


def section(run: ReportContext) -> SectionResult | None:
    dump = run.dump
    if dump.task not in fmt.CLASS_TASKS or not (found := confusions(dump)):
        return None
    first, *others = found
    blocks = _blocks(dump, first)
    blocks += [Details(tr("The “{split}” split", split=o.split), _blocks(dump, o)) for o in others]
    if not dump.vocabulary.known:
        how = labels.how_to_record(dump, "classes=") or tr("set id2label in the model’s config")
        advice = tr("Classes are shown as numbers. To see their names, {how}.", how=how)
        blocks.append(Paragraph(advice, muted=True))
    data = {confusion.split: _data(dump, confusion) for confusion in found}
    next_step = _next_step(dump, first)
    return SectionResult(tr("Classes"), blocks, data=data, next_step=next_step, urgency=2)


def _mistakes(confusion: Confusion) -> pl.DataFrame:
    return confusion.counts.filter(pl.col("label") != pl.col("predicted"))


def _next_step(dump: Dump, confusion: Confusion) -> Phrase | None:
    mistakes = _mistakes(confusion)
    if mistakes.is_empty():
        return None
    label, predicted, count = mistakes.row(0)
    return tr(
        "On “{split}”, the most frequent mistake is to predict “{predicted}” for “{label}” "
        "({count:,} of {total:,} mistakes).",
        split=confusion.split,
        label=class_name(dump, label),
        predicted=class_name(dump, predicted),
        count=count,
        total=mistakes["count"].sum(),
    )


def _blocks(dump: Dump, confusion: Confusion) -> list[Block]:
    classes = confusion.classes
    hits, most_frequent = classes.select(pl.sum("hits"), pl.max("labels")).row(0)
    summary = tr(
        "On “{split}” at {when}, accuracy is {accuracy} over {total:,} labels. Always predicting "
        "the most frequent class would give {baseline}.",
        split=confusion.split,
        when=labels.steps(confusion.first_step, confusion.last_step),
        accuracy=format_number(hits / confusion.total, "percent"),
        total=confusion.total,
        baseline=format_number(most_frequent / confusion.total, "percent"),
    )
    columns = [Column(tr("Class")), Column(labels.COUNT, "integer")]
    columns += [Column(name, "percent") for name in (tr("Precision"), tr("Recall"), tr("F1"))]
    rows = [[class_name(dump, id_), *rest] for id_, *rest in classes.select("id", *_METRICS).rows()]
    many = classes.height > _MAX_MATRIX_CLASSES
    blocks: list[Block] = [
        Paragraph(summary),
        _mistakes_table(dump, confusion) if many else _matrix(dump, confusion),
        Table(columns, rows, tr("Metrics by class"), searchable=many),
    ]
    if dump.task == fmt.TAGGING:
        note = tr("These metrics count labelled tokens, not whole spans.")
        blocks.append(Paragraph(note, muted=True))
    return blocks


def _matrix(dump: Dump, confusion: Confusion) -> Table:
    ids = confusion.classes["id"].sort().to_list()
    counts = {(label, predicted): count for label, predicted, count in confusion.counts.rows()}
    rows: list[list[Cell]] = [
        [Strong(class_name(dump, label)), *(counts.get((label, predicted), 0) for predicted in ids)]
        for label in ids
    ]
    columns = [Column(tr("Label")), *(Column(class_name(dump, id_), "integer") for id_ in ids)]
    return Table(columns, rows, tr("Confusion matrix: labels in rows, predictions in columns"))


def _mistakes_table(dump: Dump, confusion: Confusion) -> Table:
    columns = [Column(tr("Label")), Column(tr("Predicted class")), Column(labels.COUNT, "integer")]
    rows = [
        [class_name(dump, label), class_name(dump, predicted), count]
        for label, predicted, count in _mistakes(confusion).head(_MAX_MISTAKES).rows()
    ]
    return Table(columns, rows, tr("The most frequent mistakes"))


def _data(dump: Dump, confusion: Confusion) -> dict[str, Any]:
    return {
        "first_step": confusion.first_step,
        "last_step": confusion.last_step,
        "classes": [
            {"name": class_name(dump, row.pop("id")), **row}
            for row in confusion.classes.select("id", *_METRICS).to_dicts()
        ],
        "confusion": [
            {"label": class_name(dump, label), "predicted": class_name(dump, other), "count": count}
            for label, other, count in confusion.counts.rows()
        ],
    }
