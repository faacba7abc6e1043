"""The probes: their gaps, their curves, and each one's ranks through time."""

from dataclasses import asdict, replace

import polars as pl

from analyze.dump import Dump
from analyze.examples.decoded import key_column
from analyze.report.blocks import labels
from analyze.report.blocks.charts import bleu_chart, events, line
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.report.sections import examples
from analyze.scan import Job, scan
from analyze.stats.probes import MAX_PROBES, ProbeRecords, gaps, rank_history
from dumper import format as fmt
from reports.document import (
    Block,
    Bullets,
    Cell,
    Chart,
    Column,
    Details,
    ExampleLink,
    Excerpt,
    Paragraph,
    Piece,
    Public,
    Sparkline,
    Table,
    private,
)
from reports.locale import Phrase, tr
from reports.text import format_number

_MAX_TARGETS, _MAX_STEPS = 5_000, 24
_TABLE_STEPS, _TABLE_TOKENS = 6, 60
_GENERATED_CHARACTERS = 300
_NOTABLE_GAP = 10  # points of BLEU


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [ProbeRecords(dump.first_step)]


def _choose(run: ReportContext) -> pl.DataFrame:
    """The probes' records, with their `key`, at as many steps as the page has room for."""
    records = scan(run.dump, ProbeRecords(run.dump.first_step))["records"]
    steps = records["step"].unique().sort().to_list()
    targets = int(records["position"].list.len().sum())
    room = min(max(_MAX_TARGETS * len(steps) // max(targets, 1), 3), _MAX_STEPS)
    # Best at the other examples' steps, so that each stop of the slider has both.
    sampled = examples.choose(run).filter(split=run.split)
    shared = sorted({*steps[:1], *steps[-1:]} | (set(steps) & set(sampled["step"])))
    steps = shared if len(shared) >= room else steps
    return records.filter(pl.col("step").is_in(labels.evenly(steps, room))).with_columns(
        key_column()
    )


def section(run: ReportContext) -> SectionResult | None:
    if fmt.PROBE not in run.splits:
        return None
    curve = run.curve(fmt.PROBE)
    last = curve.row(-1, named=True)
    train_mode = run.curve(fmt.PROBE_TRAIN_MODE)
    records, late = _choose(run), gaps(run.stats)
    blocks: list[Block] = [Paragraph(tr("The same examples at every recorded step, in eval mode."))]
    # Each sentence reads its chart's last point, so that the two cannot disagree.
    modes = curve.join(train_mode, on="step", suffix="_train").drop_nulls(["nll", "nll_train"])
    generated = curve.drop_nulls(["bleu", "generated_bleu"])
    bleu_gap, wide = None, False
    told = [_mode_gap(*modes["step", "nll", "nll_train"].row(-1))] if modes.height else []
    if generated.height:
        step, forced, free = generated["step", "bleu", "generated_bleu"].row(-1)
        bleu_gap, wide = _bleu_gap(step, forced, free), forced - free >= _NOTABLE_GAP
        told.append(bleu_gap)
    if told:
        blocks.append(Bullets(told))
    if curve.height > 1:
        blocks += _charts(run, curve, train_mode)
    probes = records.partition_by("example_id", maintain_order=True)[:MAX_PROBES]
    blocks += [_probe(run, number, probe) for number, probe in enumerate(probes, 1)]
    if (count := last["examples"]) > MAX_PROBES and last["step"] == last["first_step"]:
        note = tr(
            "The charts cover all {count:,} probes; the first {max_probes} are listed.",
            count=count,
            max_probes=MAX_PROBES,
        )
        blocks.append(Paragraph(note, muted=True))
    return SectionResult(
        tr("Probes"),
        blocks,
        data=asdict(late),
        example_keys=tuple(records["key"].reverse()),
        records=records,
        next_step=bleu_gap if wide else None,
        urgency=3,
    )


def _mode_gap(step: int, nll: float, train_mode: float) -> Phrase:
    clean, noisy = format_number(nll), format_number(train_mode)
    if clean == noisy:
        return tr(
            "At step {step:,}, NLL is {clean}, and train mode makes no difference.",
            step=step,
            clean=clean,
        )
    return tr(
        "At step {step:,}, NLL is {clean} in eval mode, and {noisy} in train mode, where dropout "
        "is on.",
        step=step,
        clean=clean,
        noisy=noisy,
    )


def _bleu_gap(step: int, forced: float, generated: float) -> Phrase:
    return tr(
        "At step {step:,}, BLEU is {generated:.1f} in free generation, and {forced:.1f} "
        "teacher-forced.",
        step=step,
        generated=generated,
        forced=forced,
    )


def _charts(run: ReportContext, curve: pl.DataFrame, train_mode: pl.DataFrame) -> list[Chart]:
    modes = [line(curve, "nll", tr("eval mode"))]
    if train_mode.height:
        noisy = line(train_mode, "nll", tr("train mode"), dashed=True)
        modes.append(replace(noisy, split=fmt.PROBE))  # the page holds them in eval mode alone
    charts = [Chart(tr("NLL of the probes"), modes, events=events(run))]
    return [*charts, *bleu_chart(run, curve)]


def _probe(run: ReportContext, number: int, records: pl.DataFrame) -> Details:
    """One probe as it last stood, and each of its tokens' ranks through time."""
    steps = records["step"].to_list()
    history, vocabulary = rank_history(records), run.dump.vocabulary
    ids = history["label_id"].to_list()
    names = [private(name, Public(f"#{n}")) for n, name in enumerate(vocabulary.tokens(ids), 1)]
    shown = labels.evenly(steps, _TABLE_STEPS)
    rows: list[list[Cell]] = []
    for name, (seen, ranks) in zip(
        names[:_TABLE_TOKENS], history["step", "rank"].rows(), strict=False
    ):
        at = dict(zip(seen, ranks, strict=True))
        rows.append([Piece(name), Sparkline([at.get(s) for s in steps]), *map(at.get, shown)])
    columns = [Column(labels.TOKEN), Column(labels.RANK)]
    columns += [Column(labels.steps(step, step), "integer") for step in shown]
    caption: Phrase | str = ""
    if len(ids) > _TABLE_TOKENS:
        caption = tr(
            "The first {table_tokens} of {count:,} targets",
            table_tokens=_TABLE_TOKENS,
            count=len(ids),
        )
    label = " ".join(vocabulary.decode(ids).split())
    label = f"{records['example_id'][0]}: {label[:60]}{'…' if label[60:] else ''}"
    title = private(label, tr("Probe {number}", number=number))
    ranks = Table(columns, rows, caption)
    return Details(title, [Excerpt(records["key"][-1]), *_generations(run, records), ranks])


def _generations(run: ReportContext, records: pl.DataFrame) -> list[Table]:
    """What the model wrote on its own, at each step where that changed."""
    rows: list[list[Cell]] = []
    previous = None
    for step, key, ids in records["step", "key", "generated_ids"].drop_nulls().rows():
        text = run.dump.vocabulary.decode(ids).strip()
        if text != previous:
            cut = text[:_GENERATED_CHARACTERS] + "…" * (len(text) > _GENERATED_CHARACTERS)
            rows.append([ExampleLink(key, format_number(step, "integer")), cut])
        previous = text
    columns = [Column(labels.STEP), Column(tr("Generated"))]
    title = tr("What it generated, at the steps where that changed")
    return [Table(columns, rows, title)] if rows else []
