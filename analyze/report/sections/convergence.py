"""The figures over steps, a split at a time, and where they are biased."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from analyze.examples.ranks import BUCKETS
from analyze.report.blocks import labels
from analyze.report.blocks.charts import bleu_chart, events, line
from analyze.report.section import ReportContext, SectionResult
from dumper import format as fmt
from reports.document import (
    Block,
    Cell,
    Chart,
    Column,
    Details,
    Metric,
    Metrics,
    Paragraph,
    Public,
    Section,
    Series,
    Table,
)
from reports.locale import Phrase, join_sentences, tr, trn
from reports.text import format_number

_TABLE_ROWS = 40
_RANKS = tr("Where the label ranks")


def section(run: ReportContext) -> SectionResult | None:
    if not run.splits:
        return None
    blocks = [*_split_blocks(run, run.split), Paragraph(_bias(run), muted=True)]
    for number, split in enumerate(run.other_splits, 1):
        title = tr("Split “{split}”", split=split)
        blocks.append(Section(Public(f"split-{number}"), title, _other_split(run, split)))
    stats = run.stats
    data = {
        "top_k": stats.top_k,
        "bleu_unit": stats.bleu_unit,
        "curves": {s: run.curve(s).drop("split").to_dicts() for s in run.splits},
        "totals": {split: run.total(split) for split in run.splits},
    }
    title = tr("Convergence") if run.moves() else tr("Accuracy")
    return SectionResult(title, blocks, top_data=data)


def _bias(run: ReportContext) -> Phrase:
    notes = []
    if run.dump.task == "masked":
        notes.append(
            tr("Every blank is filled on its own, and a target that was left unmasked is easy.")
        )
    elif run.dump.task not in fmt.CLASS_TASKS:
        notes.append(
            tr(
                "These figures are teacher-forced: each token is predicted from the true ones "
                "before it, so they do not measure what the model would generate on its own."
            )
        )
    in_train_mode = run.total()["train_mode"]
    if in_train_mode:
        notes.append(
            tr("The model was in train mode, where any dropout makes it look worse than it is.")
        )
    elif in_train_mode is None and run.split == fmt.TRAIN:
        notes.append(tr("If the model was in train mode, dropout makes it look worse than it is."))
    if run.split == fmt.TRAIN:
        notes.append(tr("Each step sees another batch."))
        if fmt.PROBE not in run.splits:
            notes.append(tr("Record with probes= to follow fixed examples in eval mode."))
    return join_sentences(notes)


def _split_blocks(run: ReportContext, split: str) -> list[Block]:
    total = run.total(split)
    blocks: list[Block] = []
    if invalid := total["invalid"]:
        text = trn(
            "{invalid:,} of {n:,} target had NaN or infinite logits. They have no rank and are "
            "left out of every figure.",
            "{invalid:,} of {n:,} targets had NaN or infinite logits. They have no rank and are "
            "left out of every figure.",
            total["targets"],
            invalid=invalid,
        )
        blocks.append(Paragraph(text))
    if invalid == total["targets"]:
        return blocks
    if not run.moves(split):
        shares = Series(
            labels.TARGETS, list(map(Public, BUCKETS.values())), [total[name] for name in BUCKETS]
        )
        chart = Chart(_RANKS, [shares], "bars", x_title=labels.RANK, format="percent")
        return [*blocks, _figures(run, split), chart]
    return [*blocks, *_charts(run, split), _table(run, split)]


def _other_split(run: ReportContext, split: str) -> list[Block]:
    """Set against the main split, with its own charts folded."""
    blocks = _split_blocks(run, split)
    title = tr("All figures of “{split}”", split=split)
    if not run.moves(split):
        total = run.total(split)
        return (
            [Paragraph(_in_brief(total)), Details(title, blocks)]
            if total["top1"] is not None
            else blocks
        )
    if not run.moves():
        return blocks
    main, own = run.curve(), run.curve(split)
    beside = [
        Chart(
            figure,
            [line(main, name, run.split), line(own, name, split)],
            format="percent" if name == "top1" else "number",
        )
        for name, figure in (("nll", labels.NLL), ("top1", labels.TOP1))
    ]
    return [*beside, Details(title, blocks)]


def _in_brief(total: Mapping[str, Any]) -> Phrase:
    top1, nll = format_number(total["top1"], "percent"), format_number(total["nll"])
    return trn(
        "Top-1 accuracy is {top1} and NLL is {nll}, over {n:,} target.",
        "Top-1 accuracy is {top1} and NLL is {nll}, over {n:,} targets.",
        total["targets"],
        top1=top1,
        nll=nll,
    )


def _figures(run: ReportContext, split: str) -> Metrics:
    total = run.total(split)
    names = labels.metric_names(run.stats.top_k, run.stats.bleu_unit)
    return Metrics(
        [
            Metric(title, total[name], format)
            for name, (title, format) in names.items()
            if total[name] is not None
        ]
    )


def _charts(run: ReportContext, split: str) -> list[Chart]:
    curve = run.curve(split)
    names = labels.metric_names(run.stats.top_k, run.stats.bleu_unit)

    def lines(*columns: str) -> Sequence[Series]:
        return [line(curve, column, names[column][0]) for column in columns]

    with_labels = curve.with_columns(labels=pl.lit(run.frequent_share(split)))
    charts = [
        Chart(
            _RANKS,
            [line(curve, column, Public(name)) for column, name in BUCKETS.items()],
            "areas",
            format="percent",
            caption=tr("The share of targets at each rank. Rank 1 is the model’s first choice."),
            wide=True,
        ),
        Chart(tr("Accuracy"), lines("top1", "topk", "mrr"), format="percent"),
        Chart(tr("Label rank"), lines("median_rank", "p90_rank"), log_y=True),
        Chart(
            tr("NLL and entropy"),
            lines("nll", "entropy"),
            y_title=tr("nats"),
            events=events(run),
            caption=tr("NLL above entropy means that the model is surer than it should be."),
        ),
        Chart(
            tr("Share of the 10 commonest tokens"),
            [
                line(curve, "frequent_share", tr("among predictions")),
                line(with_labels, "labels", tr("among labels"), dashed=True),
            ],
            format="percent",
            caption=tr("A model that starts from scratch predicts little else at first."),
        ),
    ]
    return [*charts, *bleu_chart(run, curve)]


def _table(run: ReportContext, split: str) -> Details:
    curve = run.curve(split)
    names = labels.metric_names(run.stats.top_k, run.stats.bleu_unit)
    names = {name: about for name, about in names.items() if curve[name].count()}
    title = tr("The figures, step by step")
    if curve.height > _TABLE_ROWS:
        title = tr(
            "The figures at {table_rows} of {height:,} points",
            table_rows=_TABLE_ROWS,
            height=curve.height,
        )
        curve = curve[labels.evenly(range(curve.height), _TABLE_ROWS)]
    columns = [Column(labels.STEP, "integer"), Column(labels.TARGETS, "integer")]
    columns += [Column(*about) for about in names.values()]
    rows: Sequence[Sequence[Cell]] = curve.select("step", "targets", *names).rows()
    return Details(title, [Table(columns, rows)])
