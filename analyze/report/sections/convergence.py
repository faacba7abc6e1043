"""Loss, accuracy and ranks over steps, for each split."""

import polars as pl

from analyze.examples.ranks import BUCKETS
from analyze.objectives import kind_of
from analyze.report.blocks import labels
from analyze.report.blocks.charts import bleu_chart, events, line, rank_bars, ranks_title
from analyze.report.section import ReportContext, SectionResult
from analyze.report.sections.findings import leak_warning
from dumper import format as fmt
from reports.document import (
    Block,
    Chart,
    Column,
    Details,
    Format,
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
_FREQUENT_EXCESS = 0.2  # of the predictions, over the same tokens' fraction of the labels


def section(run: ReportContext) -> SectionResult | None:
    # Rejected and sampled answers are not labels to fit, so their loss shows no convergence.
    if not run.splits or kind_of(run.dump) in (fmt.PREFERENCE, fmt.REWARD):
        return None
    blocks = [*_split_blocks(run, run.split), Paragraph(_caveats(run), muted=True)]
    for number, split in enumerate(run.other_splits, 1):
        title = tr("The “{split}” split", split=split)
        own = [*leak_warning(run) * (split != fmt.CORPUS), *_other_split(run, split)]
        blocks.append(Section(Public(f"split-{number}"), title, own))
    data = {
        "top_k": run.stats.top_k,
        "bleu_unit": run.stats.bleu_unit,
        "curves": {split: run.curve(split).drop("split").to_dicts() for split in run.splits},
        "totals": {split: run.total(split) for split in run.splits},
    }
    title = tr("Convergence") if run.moves() else tr("Accuracy")
    return SectionResult(title, blocks, top_data=data)


def _metric_names(run: ReportContext) -> dict[str, tuple[Phrase, Format]]:
    """Return the title and number format of each metric that serves the run, by its column."""
    names: dict[str, tuple[Phrase, Format]] = {
        "top1": (labels.TOP1, "percent"),
        "topk": (tr("Top-{top_k} accuracy", top_k=run.stats.top_k), "percent"),
        "median_rank": (labels.MEDIAN_RANK, "integer"),
        "p90_rank": (tr("90th-percentile rank"), "integer"),
        "mrr": (tr("Mean reciprocal rank"), "number"),
        "nll": (labels.NLL, "number"),
        "entropy": (tr("Entropy"), "number"),
    }
    if run.dump.task == "seq2seq":
        names["bleu"] = tr("BLEU ({unit})", unit=labels.UNITS[run.stats.bleu_unit]), "score"
    if run.dump.task in fmt.CLASS_TASKS:  # among a few classes, these say no more than accuracy
        del names["topk"], names["median_rank"], names["p90_rank"]
    return names


def _caveats(run: ReportContext) -> Phrase:
    notes = [tr("These metrics are from the “{split}” split.", split=run.split)]
    if run.dump.task == "masked":
        notes.append(
            tr("Each masked token is predicted separately. Targets left unmasked are easier.")
        )
    elif run.dump.task not in fmt.CLASS_TASKS:
        notes.append(
            tr(
                "They use teacher forcing: the model sees the correct previous tokens, so the "
                "text that it generates by itself can be much worse."
            )
        )
    in_train_mode = run.total()["train_mode"]
    if in_train_mode or (in_train_mode is None and run.split == fmt.TRAIN):
        notes.append(tr("In train mode, any dropout makes the model look worse than it is."))
    if run.split == fmt.TRAIN:
        notes.append(tr("Every step has a different batch, which makes the curves noisy."))
    has_probes = fmt.PROBE in run.splits or run.learning.probes.scorings
    how = labels.how_to_record(run.dump, "probes=")
    if run.split == fmt.TRAIN and how and not has_probes:
        notes.append(tr("To follow the same examples in eval mode, {how}.", how=how))
    return join_sentences(notes)


def _split_blocks(run: ReportContext, split: str) -> list[Block]:
    total = run.total(split)
    blocks: list[Block] = []
    if invalid := total["invalid"]:
        text = trn(
            "The logits were NaN or infinite at {invalid:,} of {n:,} target token. The metrics "
            "leave these tokens out.",
            "The logits were NaN or infinite at {invalid:,} of {n:,} target tokens. The metrics "
            "leave these tokens out.",
            total["targets"],
            invalid=invalid,
        )
        blocks.append(Paragraph(text))
    if invalid == total["targets"]:
        return blocks
    if run.moves(split):
        return [*blocks, *_charts(run, split), _table(run, split)]
    names = _metric_names(run)
    metrics = [
        Metric(title, total[name], format)
        for name, (title, format) in names.items()
        if total[name] is not None
    ]
    return [*blocks, Metrics(metrics), rank_bars(run, split)]


def _other_split(run: ReportContext, split: str) -> list[Block]:
    """Show a split's loss and accuracy beside the main split's, and fold its other charts."""
    blocks, total = _split_blocks(run, split), run.total(split)
    folded = Details(tr("All metrics of “{split}”", split=split), blocks)
    if run.moves(split) and run.moves():
        main, own = run.curve(), run.curve(split)
        loss, top1 = ([line(main, n, run.split), line(own, n, split)] for n in ("nll", "top1"))
        return [Chart(labels.NLL, loss), Chart(labels.TOP1, top1, format="percent"), folded]
    if run.moves(split) or total["top1"] is None:
        return blocks
    summary = trn(
        "At {when}, top-1 accuracy is {top1} and the loss is {nll}, over {n:,} target token.",
        "At {when}, top-1 accuracy is {top1} and the loss is {nll}, over {n:,} target tokens.",
        total["targets"],
        when=labels.steps(total["first_step"], total["step"]),
        top1=format_number(total["top1"], "percent"),
        nll=format_number(total["nll"]),
    )
    return [Paragraph(summary), folded]


def _charts(run: ReportContext, split: str) -> list[Chart]:
    curve = run.curve(split).with_columns(labels=pl.lit(run.frequent_share(split)))
    names = _metric_names(run)

    def lines(*columns: str) -> list[Series]:
        return [line(curve, column, names[column][0]) for column in columns if column in names]

    charts = [
        Chart(
            ranks_title(run),
            [line(curve, column, Public(name)) for column, name in BUCKETS.items()],
            "areas",
            format="percent",
            caption=tr("The fraction of labels at each rank. Rank 1 is the model’s first choice."),
            wide=True,
        ),
        Chart(
            tr("Loss and entropy"),
            lines("nll", "entropy"),
            y_title=tr("nats"),
            events=events(run),
            caption=tr("A loss above the entropy means that the model is overconfident."),
        ),
        Chart(tr("Accuracy"), lines("top1", "topk", "mrr"), format="percent"),
    ]
    if run.dump.task in fmt.CLASS_TASKS:
        return charts
    caption = tr(
        "Half of the correct tokens are at the median rank or better, and nine in ten at the "
        "90th percentile or better. Rank 1 is the model’s first choice."
    )
    title = tr("Median and 90th-percentile rank")
    charts.append(Chart(title, lines("median_rank", "p90_rank"), log_y=True, caption=caption))
    frequent = Chart(
        tr("The 10 most frequent tokens"),
        [
            line(curve, "frequent_share", tr("fraction of predictions")),
            line(curve, "labels", tr("fraction of labels"), dashed=True),
        ],
        format="percent",
        caption=tr("A model trained from scratch at first predicts almost only these tokens."),
    )
    if (curve["frequent_share"] > curve["labels"] + _FREQUENT_EXCESS).any():
        charts.append(frequent)
    return [*charts, *bleu_chart(run, curve)]


def _table(run: ReportContext, split: str) -> Details:
    curve = run.curve(split)
    names = _metric_names(run)
    names = {name: about for name, about in names.items() if curve[name].count()}
    title = tr("Table of the metrics at each recorded step")
    if curve.height > _TABLE_ROWS:
        title = tr(
            "Table of the metrics at {shown} of the {count:,} points in the charts",
            shown=_TABLE_ROWS,
            count=curve.height,
        )
        curve = curve[labels.evenly(range(curve.height), _TABLE_ROWS)]
    columns = [Column(labels.STEP, "integer"), Column(labels.TARGETS, "integer")]
    columns += [Column(*about) for about in names.values()]
    return Details(title, [Table(columns, curve.select("step", "targets", *names).rows())])
