"""The figures over steps, a split at a time, and where they are biased."""

from collections.abc import Sequence

import polars as pl

from analyze.report import wording as w
from analyze.report.evidence import Evidence
from analyze.report.optimizer import events
from analyze.report.part import Part
from analyze.stats import BUCKETS
from dumper import format as fmt
from reports.document import (
    Block,
    Cell,
    Chart,
    Column,
    Details,
    Figure,
    Figures,
    Paragraph,
    Phrase,
    Section,
    Series,
    Table,
    Text,
)

_TABLE_ROWS = 40
_RANKS = Phrase("Where the label ranks", "标签的排名分布")


def section(evidence: Evidence) -> Part | None:
    if not evidence.splits:
        return None
    blocks = [*_split_blocks(evidence, evidence.split), Paragraph(_bias(evidence), muted=True)]
    for number, split in enumerate(evidence.other_splits, 1):
        title = Phrase(f"Split “{split}”", f"数据划分“{split}”")
        blocks.append(Section(f"split-{number}", title, _other_split(evidence, split)))
    stats = evidence.stats
    data = {
        "top_k": stats.top_k,
        "bleu_unit": stats.bleu_unit,
        "curves": {s: evidence.curve(s).drop("split").to_dicts() for s in evidence.splits},
        "totals": {split: evidence.total(split) for split in evidence.splits},
    }
    title = Phrase("Convergence", "收敛") if evidence.moves() else Phrase("Accuracy", "准确率")
    return Part(Section("convergence", title, blocks), data=data)


def line(curve: pl.DataFrame, column: str, name: Text, dashed: bool = False) -> Series:
    return Series(name, curve["step"].to_list(), curve[column].to_list(), dashed)


def _split_blocks(evidence: Evidence, split: str) -> list[Block]:
    total = evidence.total(split)
    blocks: list[Block] = []
    if invalid := total["invalid"]:
        text = Phrase(
            f"{invalid:,} of {w.counted(total['targets'], 'target')} had NaN or infinite logits. "
            "They have no rank and are left out of every figure.",
            f"{total['targets']:,} 个目标中有 {invalid:,} 个的 logits 为 NaN 或无穷大。"
            "它们没有排名，不计入任何指标。",
        )
        blocks.append(Paragraph(text))
    if invalid == total["targets"]:
        return blocks
    if not evidence.moves(split):
        shares = Series(w.TARGETS, list(BUCKETS.values()), [total[name] for name in BUCKETS])
        chart = Chart(_RANKS, [shares], "bars", x_title=w.RANK, format="percent")
        return [*blocks, _figures(evidence, split), chart]
    return [*blocks, *_charts(evidence, split), _table(evidence, split)]


def _other_split(evidence: Evidence, split: str) -> list[Block]:
    """Set against the main split, with its own charts folded."""
    blocks = _split_blocks(evidence, split)
    if not (evidence.moves(split) and evidence.moves()):
        return blocks
    main, own = evidence.curve(), evidence.curve(split)
    beside = [
        Chart(
            title,
            [line(own, name, split), line(main, name, evidence.split, dashed=True)],
            format="percent" if name == "top1" else "number",
        )
        for name, title in (("nll", w.NLL), ("top1", w.TOP1))
    ]
    title = Phrase(f"All figures of “{split}”", f"“{split}”的全部指标")
    return [*beside, Details(title, blocks)]


def _figures(evidence: Evidence, split: str) -> Figures:
    total = evidence.total(split)
    names = w.figure_names(evidence.stats.top_k, evidence.stats.bleu_unit)
    return Figures(
        [
            Figure(title, total[name], format)
            for name, (title, format) in names.items()
            if total[name] is not None
        ]
    )


def _charts(evidence: Evidence, split: str) -> list[Chart]:
    curve, marks = evidence.curve(split), events(evidence)
    names = w.figure_names(evidence.stats.top_k, evidence.stats.bleu_unit)

    def lines(*columns: str) -> Sequence[Series]:
        return [line(curve, column, names[column][0]) for column in columns]

    labels = evidence.stats.frequent.filter(split=split)["share"].sum()
    with_labels = curve.with_columns(labels=pl.lit(labels))
    charts = [
        Chart(
            _RANKS,
            [line(curve, column, name) for column, name in BUCKETS.items()],
            "areas",
            format="percent",
            events=marks,
            caption=Phrase(
                "The share of targets at each rank. Rank 1 is the model’s first choice.",
                "各排名区间的目标占比。排名为 1 表示标签正是模型的首选。",
            ),
            wide=True,
        ),
        Chart(Phrase("Accuracy", "准确率"), lines("top1", "topk", "mrr"), format="percent"),
        Chart(Phrase("Label rank", "标签排名"), lines("median_rank", "p90_rank"), log_y=True),
        Chart(
            Phrase("NLL and entropy", "NLL 与熵"),
            lines("nll", "entropy"),
            y_title=Phrase("nats", "奈特"),
            caption=Phrase(
                "NLL above entropy means that the model is surer than it should be.",
                "NLL 高于熵，说明模型过于自信。",
            ),
        ),
        Chart(
            Phrase("Share of the 10 commonest tokens", "最常见 10 个词元的占比"),
            [
                line(curve, "frequent_share", Phrase("among predictions", "在预测中")),
                line(with_labels, "labels", Phrase("among labels", "在标签中"), dashed=True),
            ],
            format="percent",
            caption=Phrase(
                "Early in training a model predicts little else.",
                "训练初期，模型几乎只预测这些词元。",
            ),
        ),
    ]
    if curve["bleu"].count():
        series = [line(curve, "bleu", w.TEACHER_FORCED)]
        if curve["generated_bleu"].count():
            series.append(line(curve, "generated_bleu", w.GENERATED))
        unit = w.UNITS[evidence.stats.bleu_unit]
        title = Phrase(f"Teacher-forced BLEU ({unit.en})", f"教师强制 BLEU（{unit.zh}）")
        charts.append(Chart(names["bleu"][0] if series[1:] else title, series))
    return charts


def _table(evidence: Evidence, split: str) -> Details:
    curve = evidence.curve(split)
    names = w.figure_names(evidence.stats.top_k, evidence.stats.bleu_unit)
    names = {name: about for name, about in names.items() if curve[name].count()}
    title = Phrase("The figures, step by step", "逐步指标")
    if curve.height > _TABLE_ROWS:
        title = Phrase(
            f"The figures at {_TABLE_ROWS} of {curve.height:,} points",
            f"{curve.height:,} 个点中 {_TABLE_ROWS} 个的指标",
        )
        curve = curve[w.evenly(range(curve.height), _TABLE_ROWS)]
    columns = [Column(w.STEP, "integer"), Column(w.TARGETS, "integer")]
    columns += [Column(*about) for about in names.values()]
    rows: Sequence[Sequence[Cell]] = curve.select("step", "targets", *names).rows()
    return Details(title, [Table(columns, rows)])


def _bias(evidence: Evidence) -> Phrase:
    notes = []
    if evidence.dump.task == "masked":
        notes.append(
            Phrase(
                "Every blank is filled on its own, and a target that was left unmasked is easy.",
                "每个空位都是独立填写的，未被遮盖的目标很容易答对。",
            )
        )
    else:
        notes.append(
            Phrase(
                "These figures are teacher-forced: each token is predicted from the true ones "
                "before it, so they do not measure what the model would generate on its own.",
                "这些指标基于教师强制：每个词元都是根据此前的真实词元预测的，"
                "因此并不代表模型自由生成的效果。",
            )
        )
    in_train_mode = evidence.total()["train_mode"]
    if in_train_mode:
        notes.append(
            Phrase(
                "The model was in train mode, where any dropout makes it look worse than it is.",
                "模型处于训练模式，若有 dropout，指标会比实际水平差。",
            )
        )
    elif in_train_mode is None and evidence.split == fmt.TRAIN:
        notes.append(
            Phrase(
                "If the model was in train mode, dropout makes it look worse than it is.",
                "若模型处于训练模式，dropout 会使指标比实际水平差。",
            )
        )
    if evidence.split == fmt.TRAIN:
        notes.append(Phrase("Each step sees another batch.", "每一步看到的批次都不同。"))
        if fmt.PROBE not in evidence.splits:
            notes.append(
                Phrase(
                    "Record with probes= to follow fixed examples in eval mode.",
                    "记录时传入 probes=，即可在评估模式下跟踪固定样例。",
                )
            )
    return w.sentences(notes)
