"""Before and after: the answers to the probes at each checkpoint, and their loss over steps."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import Ragged
from analyze.examples.decoded import key_column
from analyze.report.blocks import labels
from analyze.report.blocks.before_after import SET_TITLES, BeforeAfter, ProbeId
from analyze.report.blocks.charts import bleu_chart, events, line
from analyze.report.section import PROBE_SPLIT_NAMES, ReportContext, ReportOptions, SectionResult
from analyze.report.sections.findings import leak_warning, main_problem
from analyze.scan import Job, scan
from analyze.stats.answers import Answer
from analyze.stats.probes import MAX_PROBES, ProbeHistory, late_metrics, rank_history
from analyze.text.bleu import bleu_counts, bleu_from_counts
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
    Section,
    Series,
    Sparkline,
    Table,
    Text,
    private,
)
from reports.locale import Phrase, tr
from reports.text import format_number

_MAX_TARGETS, _MAX_STEPS = 5_000, 24  # of the probes that the page holds with their top-k
_HISTORY_STEPS = 60
_TABLE_STEPS, _TABLE_TOKENS = 6, 60
_MIN_BLEU_ANSWERS, _POOR_BLEU = 4, 10.0
_ABOUT_STOPPING = ("eos-masked", "eos-missing", "stop-token-mismatch")


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [ProbeHistory(dump.first_step)]


def section(run: ReportContext) -> SectionResult | None:
    history = scan(run.dump, ProbeHistory(run.dump.first_step))["records"]
    has_default = bool(run.learning.probes.scorings)
    if history.is_empty() and not has_default:
        return None
    history = history.with_columns(key_column())
    keys = _keys_for_page(run, history)
    # Records outside the sample have to be read again, which only the default probes' steps merit.
    shown = history if has_default else history.filter(pl.col("key").is_in(keys))
    comparison = BeforeAfter(run, shown)
    intro = tr("The same examples (probes), scored in eval mode as training goes on.")
    blocks: list[Block] = [Paragraph(intro), *comparison.blocks()]
    blocks += [*leak_warning(run) * (fmt.EVAL in run.learning.probes.trends), *_curves(run)]
    if history.height:
        title = tr("Each of your probes over time")
        blocks.append(Section(Public("own-probes"), title, _own(run, history, keys)))
    return SectionResult(
        tr("Before and after"),
        blocks,
        data=late_metrics(run.stats) if fmt.PROBE in run.splits else {},
        top_data={"before_and_after": comparison.to_data()},
        example_keys=keys,
        examples=comparison.examples(),
        featured=comparison.featured(_probe_of_problem(run)),
    )


def poor_bleu(run: ReportContext) -> Phrase | None:
    """Say so if the text that a translator generates is still far from the references."""
    step, answers = run.learning.output
    if run.dump.task != "seq2seq" or len(answers) < _MIN_BLEU_ANSWERS:
        return None
    references, texts = [a.reference for a in answers], [a.text for a in answers]
    bleu = bleu_from_counts(bleu_counts(references, texts, run.stats.bleu_unit).sum().row(0))
    if bleu is None or bleu >= _POOR_BLEU:
        return None
    return tr(
        "At step {step:,}, the {count} generated answers have a BLEU of only {bleu:.1f} out "
        "of 100.",
        step=step,
        count=len(answers),
        bleu=bleu,
    )


def endless_answers(run: ReportContext) -> list[Answer]:
    """The last answers that did not stop, if the main problem is one that has this effect."""
    problem = main_problem(run.diagnosis)
    if not problem or problem.code not in _ABOUT_STOPPING:
        return []
    return [answer for answer in run.learning.output[1] if not answer.stopped]


def _probe_of_problem(run: ReportContext) -> ProbeId | None:
    """The probe that shows the main problem, or else one of the model's poor answers."""
    problem, poor = main_problem(run.diagnosis), endless_answers(run) or run.learning.poor_answers
    for item in (problem and problem.example, *poor[:1]):
        if item and item.split:
            return PROBE_SPLIT_NAMES.get(item.split, item.split), item.example_id
    return None


def _curves(run: ReportContext) -> list[Block]:
    """Chart the loss of each set of probes. A sentence quotes the last point of its chart."""
    curve, train_mode = run.curve(fmt.PROBE), run.curve(fmt.PROBE_TRAIN_MODE)
    lines = []
    for name, trend in run.learning.probes.trends.items():
        steps, losses = [w.step for w in trend.windows], [w.nll for w in trend.windows]
        if len(steps) > 1:
            lines.append(Series(SET_TITLES[PROBE_SPLIT_NAMES[name]], steps, losses))
    if curve.height > 1:
        lines.append(line(curve, "nll", SET_TITLES[fmt.PROBE]))
    if train_mode.height > 1:
        noisy = line(train_mode, "nll", tr("Your probes in train mode"), dashed=True)
        lines.append(replace(noisy, split=fmt.PROBE))  # the page has only eval-mode examples
    modes = curve.join(train_mode, on="step", suffix="_train").drop_nulls(["nll", "nll_train"])
    facts = [_dropout_effect(*modes["step", "nll", "nll_train"].row(-1))] if modes.height else []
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
    blocks: list[Block] = []
    if lines:
        blocks.append(Chart(tr("Loss (NLL) of the probes"), lines, events=events(run)))
    if curve.height > 1:
        blocks += bleu_chart(run, curve)
    return [*blocks, Bullets(facts)] if facts else blocks


def _own(run: ReportContext, history: pl.DataFrame, keys: Collection[str]) -> list[Block]:
    """Follow each of the user's probes through all its steps."""
    curve = run.curve(fmt.PROBE)
    probes = history.partition_by("example_id", maintain_order=True)[:MAX_PROBES]
    blocks: list[Block] = [
        _probe(run, number, probe, keys, curve.height) for number, probe in enumerate(probes, 1)
    ]
    last = next(iter(curve.tail(1).to_dicts()), None)  # probes without an answer have no curve
    if last and last["examples"] > MAX_PROBES and last["step"] == last["first_step"]:
        note = tr(
            "The charts cover all {count:,} probes. Only the first {shown} are listed.",
            count=last["examples"],
            shown=MAX_PROBES,
        )
        blocks.append(Paragraph(note, muted=True))
    return blocks


def _keys_for_page(run: ReportContext, history: pl.DataFrame) -> list[str]:
    """Choose the last step, and as many of the sample's steps as fit. The latest come first."""
    if history.is_empty():
        return []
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


def _probe(
    run: ReportContext, number: int, records: pl.DataFrame, keys: Collection[str], steps: int
) -> Details:
    records = records[labels.evenly(range(records.height), _HISTORY_STEPS)]
    ranks, name = rank_history(records), records["example_id"][0]
    text = " ".join(run.dump.vocabulary.decode(ranks["label_id"].to_list()).split())
    title = private(
        f"{name}: {labels.shortened(text, 60)}" if text else name,
        tr("Probe {number}", number=number),
    )
    latest, generated = Excerpt(records["key"][-1]), _generated(run, records, keys, steps)
    rank_table = _rank_table(run, ranks, records["step"].to_list())
    return Details(title, [latest, *generated, *rank_table])


def _generated(
    run: ReportContext, records: pl.DataFrame, keys: Collection[str], steps: int
) -> list[Table]:
    """List the generated text whenever it changed. `steps` counts all the probes' steps."""
    rows: list[list[Cell]] = []
    previous, written = None, records.drop_nulls("generated_ids")
    texts = run.dump.vocabulary.decode_rows(Ragged.of(written["generated_ids"]))
    for step, key, text in zip(written["step"], written["key"], map(str.strip, texts), strict=True):
        when = format_number(step, "integer")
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
