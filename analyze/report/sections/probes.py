"""The probes: what the model generated for each, and how its ranks changed over the steps."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from analyze.dump import Dump
from analyze.examples.decoded import key_column
from analyze.report.blocks import labels
from analyze.report.blocks.charts import bleu_chart, events, line
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.scan import Job, scan
from analyze.stats.probes import MAX_PROBES, ProbeHistory, late_metrics, rank_history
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
    Strong,
    Table,
    Text,
    private,
)
from reports.locale import Phrase, tr
from reports.text import format_number

_MAX_TARGETS, _MAX_STEPS = 5_000, 24  # of the probes that the page holds with their top-k
_HISTORY_STEPS = 60
_TABLE_STEPS, _TABLE_TOKENS = 6, 60
_LARGE_BLEU_GAP = 10


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [ProbeHistory(dump.first_step)]


def section(run: ReportContext) -> SectionResult | None:
    if fmt.PROBE not in run.splits:
        return None
    curve, train_mode = run.curve(fmt.PROBE), run.curve(fmt.PROBE_TRAIN_MODE)
    history = scan(run.dump, ProbeHistory(run.dump.first_step))["records"]
    history = history.with_columns(key_column())
    keys = _keys_for_page(run, history)
    intro = tr("Probes are fixed examples, scored again in eval mode as training goes on.")
    blocks: list[Block] = [Paragraph(intro)]
    # Each sentence quotes the last point of its chart, so that the two cannot disagree.
    modes = curve.join(train_mode, on="step", suffix="_train").drop_nulls(["nll", "nll_train"])
    facts = [_dropout_effect(*modes["step", "nll", "nll_train"].row(-1))] if modes.height else []
    next_step = None
    bleu = curve.drop_nulls(["bleu", "generated_bleu"])["step", "bleu", "generated_bleu"]
    if bleu.height and run.dump.task == "seq2seq":
        step, forced, generated = bleu.row(-1)
        facts.append(
            tr(
                "At step {step:,}, the probes’ BLEU is {generated:.1f} for generated text, and "
                "{forced:.1f} with teacher forcing.",
                step=step,
                generated=generated,
                forced=forced,
            )
        )
        next_step = facts[-1] if forced - generated >= _LARGE_BLEU_GAP else None
    if facts:
        blocks.append(Bullets(facts))
    if curve.height > 1:
        blocks += [_loss_chart(run, curve, train_mode), *bleu_chart(run, curve)]
    probes = history.partition_by("example_id", maintain_order=True)[:MAX_PROBES]
    for number, probe in enumerate(probes, 1):
        blocks += _probe(run, number, probe, keys, curve.height)
    last = curve.row(-1, named=True)
    if last["examples"] > MAX_PROBES and last["step"] == last["first_step"]:
        note = tr(
            "The charts cover all {count:,} probes. Only the first {shown} are listed.",
            count=last["examples"],
            shown=MAX_PROBES,
        )
        blocks.append(Paragraph(note, muted=True))
    return SectionResult(
        tr("Probes"),
        blocks,
        data=late_metrics(run.stats),
        example_keys=keys,
        next_step=next_step,
        urgency=3,
    )


def _keys_for_page(run: ReportContext, history: pl.DataFrame) -> list[str]:
    """Choose the last step, and as many of the sample's steps as fit. The latest come first."""
    steps = history["step"].unique().sort().to_list()
    targets = int(history["position"].list.len().sum())
    room = min(max(_MAX_TARGETS * len(steps) // max(targets, 1), 3), _MAX_STEPS)
    sampled = set(run.sample.filter(split=fmt.PROBE)["step"])
    chosen = labels.evenly([step for step in steps if step in sampled or step == steps[-1]], room)
    return history.filter(pl.col("step").is_in(chosen))["key"].reverse().to_list()


def _dropout_effect(step: int, nll: float, train_mode_nll: float) -> Phrase:
    clean, noisy = format_number(nll), format_number(train_mode_nll)
    if clean == noisy:
        return tr(
            "At step {step:,}, the probes’ loss is {loss} in both eval mode and train mode.",
            step=step,
            loss=clean,
        )
    return tr(
        "At step {step:,}, the probes’ loss is {clean} in eval mode, and {noisy} in train mode "
        "(with dropout).",
        step=step,
        clean=clean,
        noisy=noisy,
    )


def _loss_chart(run: ReportContext, curve: pl.DataFrame, train_mode: pl.DataFrame) -> Chart:
    lines = [line(curve, "nll", tr("eval mode"))]
    if train_mode.height:
        noisy = line(train_mode, "nll", tr("train mode"), dashed=True)
        lines.append(replace(noisy, split=fmt.PROBE))  # the page has only eval-mode examples
    return Chart(tr("Loss (NLL) of the probes"), lines, events=events(run))


def _probe(
    run: ReportContext, number: int, records: pl.DataFrame, keys: Collection[str], steps: int
) -> list[Block]:
    """Show one probe. Only the first probe's generated text is unfolded."""
    records = records[labels.evenly(range(records.height), _HISTORY_STEPS)]
    ranks, name = rank_history(records), records["example_id"][0]
    text = " ".join(run.dump.vocabulary.decode(ranks["label_id"].to_list()).split())
    title = private(
        f"{name}: {labels.shortened(text, 60)}" if text else name,
        tr("Probe {number}", number=number),
    )
    latest, generated = Excerpt(records["key"][-1]), _generated(run, records, keys, steps)
    rank_table = _rank_table(run, ranks, records["step"].to_list())
    if number == 1 and generated:
        folded = [Details(tr("The rank of each token of this probe"), rank_table)]
        return [Paragraph(Strong(title)), latest, *generated, *(folded if rank_table else [])]
    return [Details(title, [latest, *generated, *rank_table])]


def _generated(
    run: ReportContext, records: pl.DataFrame, keys: Collection[str], steps: int
) -> list[Table]:
    """List the generated text whenever it changed. `steps` counts all the probes' steps."""
    rows: list[list[Cell]] = []
    previous = None
    for step, key, ids in records["step", "key", "generated_ids"].drop_nulls().rows():
        text, when = run.dump.vocabulary.decode(ids).strip(), format_number(step, "integer")
        if text != previous:
            link = ExampleLink(key, when) if key in keys else when
            rows.append([link, labels.shortened(text)])
        previous = text
    title = tr("Generated text, at each step where it changed")
    if records.height < steps:
        title = tr(
            "Generated text at {shown} evenly chosen steps, without repeats", shown=records.height
        )
    return [Table([Column(labels.STEP), Column(tr("Generated text"))], rows, title)] if rows else []


def _rank_table(run: ReportContext, ranks: pl.DataFrame, steps: list[int]) -> list[Table]:
    tokens = run.dump.vocabulary.tokens(ranks["label_id"].to_list())
    shown = labels.evenly(steps, _TABLE_STEPS)
    rows: list[list[Cell]] = []
    for index, (seen, own) in enumerate(ranks["step", "rank"].head(_TABLE_TOKENS).rows()):
        at = dict(zip(seen, own, strict=True))
        token = Piece(private(tokens[index], Public(f"#{index + 1}")))
        rows.append([token, Sparkline([*map(at.get, steps)]), *map(at.get, shown)])
    columns = [Column(labels.TOKEN), Column(labels.RANK_HISTORY)]
    columns += [Column(tr("Rank at step {step:,}", step=step), "integer") for step in shown]
    title: Text = ""
    if len(tokens) > len(rows):
        title = tr(
            "The first {shown} of {count:,} target tokens", shown=len(rows), count=len(tokens)
        )
    return [Table(columns, rows, title)] if rows else []
