"""The report's title, what was recorded, what is missing, and the run's settings."""

import os
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

from analyze.dump.loading import partial_notice
from analyze.report.blocks import labels
from analyze.report.blocks.settings import setting_name, setting_value
from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from dumper import format as fmt
from reports.document import (
    Block,
    Bullets,
    Callout,
    Cell,
    Code,
    Column,
    Details,
    Inline,
    Paragraph,
    Public,
    Table,
    Text,
    private,
)
from reports.locale import Phrase, join_list, join_sentences, tr, trn

_DAMAGED_LISTED = 50
_SILENT_RECORDINGS = 10


def title(run: ReportContext) -> Text:
    """Return the dump's folder and the run's name, which alone is often just a number."""
    dump = run.dump
    path = PurePath(dump.path if "://" in dump.path else os.path.abspath(dump.path))
    folder = path.parent if path.name == dump.run else path
    # Every project has a folder of the default name.
    folders = folder.parts[-2:] if folder.name == "dumps" else folder.parts[-1:]
    name = " / ".join(part for part in (*folders, dump.run) if part != os.sep)
    return private(name, tr("Training report"))


def subtitle(run: ReportContext) -> Inline:
    dump = run.dump
    model = dump.header.model.get("name") or dump.header.model.get("class")
    targets = run.total()["targets"] if run.splits else 0
    facts: list[Text] = [
        labels.TASKS[dump.task],
        labels.steps(dump.first_step, dump.last_step),
        trn(
            "{n:,} target token recorded in “{split}”",
            "{n:,} target tokens recorded in “{split}”",
            targets,
            split=run.split,
        ),
    ]
    if dump.groups:
        facts.append(tr("only the groups {groups}", groups=labels.quoted(dump.groups)))
    if started := _date(dump.header.started):
        facts.append(tr("started {date}", date=started))
    named = (private(setting_value(model)), private(" · ")) if model else ()
    return (*named, *[span for fact in facts for span in (Public(" · "), fact)][1:])


def facts(run: ReportContext) -> dict[str, Any]:
    """Return the `run` key of the JSON report."""
    dump, header = run.dump, run.dump.header
    return {
        "name": dump.run,
        "task": dump.task,
        "first_step": dump.first_step,
        "last_step": dump.last_step,
        "split": run.split,
        "splits": run.splits,
        "attempts": len(dump.attempts),
        "processes": max(attempt.processes for attempt in dump.attempts),
        "scored_fraction": dump.scored_fraction,
        "every": header.every,
        "shift": header.shift,
        "model": header.model,
        "settings": header.settings,
    }


def section(run: ReportContext) -> SectionResult:
    dump = run.dump
    dropped = run.stats.events.dropped_batches
    damaged = [{"path": item.path, "reason": item.reason} for item in dump.damaged]
    missing = _missing_data(dump.lost_files, dropped)
    blocks: list[Block] = []
    if missing:
        files = [(Code(item.path), tr(": "), item.why) for item in dump.damaged[:_DAMAGED_LISTED]]
        heading = tr("Part of the dump is missing")
        blocks.append(
            Callout("warning", heading, [Paragraph(missing), *([Bullets(files)] if files else [])])
        )
    blocks += [Bullets(_method(run)), _splits(run), _settings(run)]
    data = {"ranklens": version("ranklens"), "damaged": damaged, "dropped_batches": dropped}
    return SectionResult(
        tr("About"), blocks, data=data, next_step=missing, urgency=6, moments=_events(run)
    )


def _events(run: ReportContext) -> list[TimelineEvent]:
    dump, moments = run.dump, []
    if damaged := dump.damaged:
        step = min((item.step for item in damaged if item.step is not None), default=0)
        headline = tr("Part of the dump is missing")
        text = _missing_data(dump.lost_files, 0) or headline
        moments.append(
            TimelineEvent(max(step, dump.first_step), text, level="warning", headline=headline)
        )
    if notice := partial_notice(dump.scored_fraction):
        headline = tr("Only part of the corpus was scored")
        moments.append(TimelineEvent(dump.last_step, notice, level="warning", headline=headline))
    last = max(run.stats.curves["step"], default=dump.last_step)
    silence = dump.last_step - last
    # Other splits are recorded seldom, and a group may have left.
    scheduled = run.split == fmt.TRAIN and not dump.groups and dump.header.every
    if scheduled and silence > max(_SILENT_RECORDINGS * dump.header.every, last - dump.first_step):
        text = tr("Training continued, but no ranks were recorded in these steps.")
        headline = tr("No ranks were recorded for most of the run")
        moments.append(
            TimelineEvent(
                last + 1, text, last_step=dump.last_step, level="warning", headline=headline
            )
        )
    return moments


def _missing_data(damaged: int, dropped: int) -> Phrase | None:
    notes = []
    if damaged:
        notes.append(
            trn(
                "{n:,} corrupted or missing file was skipped.",
                "{n:,} corrupted or missing files were skipped.",
                damaged,
            )
        )
    if dropped:
        notes.append(
            trn(
                "{n:,} batch could not be recorded during training.",
                "{n:,} batches could not be recorded during training.",
                dropped,
            )
        )
    return join_sentences(notes) if notes else None


def _method(run: ReportContext) -> list[Inline]:
    dump, stats, options = run.dump, run.stats, run.options
    release, span = Public(version("ranklens")), labels.steps(dump.first_step, dump.last_step)
    made = tr(
        "Made by ranklens {release} from {span} of run “{run}” in {path}.",
        release=release,
        span=span,
        run=dump.run,
        path=dump.path,
    )
    shared = tr("Made by ranklens {release} from {span}, without text.", release=release, span=span)
    items: list[Inline] = [
        private(made, shared),
        tr(
            "A target token is a position that counts in the loss, and its label is the correct "
            "token. The label’s rank is 1 plus the number of other tokens whose logit is at least "
            "as high."
        ),
        tr("Loss (NLL) is the mean of −ln p(label), without label smoothing or extra terms."),
    ]
    if others := [name for name in dump.runs if name != dump.run]:
        names = ", ".join(others[:10]) + (", …" if others[10:] else "")
        text = tr("The dump also has the runs {names}. Choose one with ", names=names)
        items.insert(1, (text, Code(Public("--run")), tr(".")))
    if dump.task == "seq2seq" and stats.curves["bleu"].count():
        unit = labels.UNITS[stats.bleu_unit]
        text = tr(
            "BLEU counts {unit}, up to 4-grams, with exponential smoothing: corpus BLEU in the "
            "charts, and sentence BLEU beside an example.",
            unit=unit,
        )
        sampled = tr("BLEU in the charts is computed on a sample.")
        items.append(join_sentences([text, sampled if stats.bleu_sampled else None]))
    if (stats.curves["first_step"] < stats.curves["step"]).any():
        items.append(tr("Late in the run, a point on a curve is a mean over neighbouring steps."))
    if spikes := len(stats.events.spikes):
        items.append(
            trn(
                "The curves leave out {n:,} step that was saved for a loss spike.",
                "The curves leave out {n:,} steps that were saved for a loss spike.",
                spikes,
            )
        )
    if dump.groups:
        items.append(
            tr("The Optimizer section covers whole batches, which include the other groups.")
        )
    if options.ignore:
        codes = Public(", ".join(sorted(options.ignore)))
        items.append(tr("Checks turned off with --ignore: {codes}.", codes=codes))
    return items


def _splits(run: ReportContext) -> Table:
    columns = [
        Column(labels.SPLIT),
        Column(tr("First step"), "integer"),
        Column(tr("Last step"), "integer"),
        Column(labels.EXAMPLES, "integer"),
        Column(labels.TARGETS, "integer"),
    ]
    names = ("first_step", "step", "examples", "targets")
    rows = [[join_list([split]), *map(run.total(split).get, names)] for split in run.splits]
    return Table(columns, rows, tr("What was recorded"))


def _settings(run: ReportContext) -> Details:
    dump, header = run.dump, run.dump.header
    recorder = {
        "task": header.task,
        "shift": header.shift,
        "every": header.every or None,
        "top_k": header.top_k or None,
        "ignore_index": header.ignore_index,
        "logit_width": header.logit_width,
        "started": _date(header.started),
        "attempts": len(dump.attempts),
        "processes": max(attempt.processes for attempt in dump.attempts),
        "format": header.format,
    }
    groups = {
        "model": header.model,
        "tokenizer": header.tokenizer,
        "source_tokenizer": header.source_tokenizer,
        "settings": header.settings,
    }
    rows: list[list[Cell]] = [
        [Code(setting_name(f"{group}.{name}")), setting_value(value)]
        for group, values in {"recorder": recorder, **groups, "versions": header.versions}.items()
        for name, value in values.items()
        if value not in (None, "", [], {})
    ]
    columns = [Column(tr("Setting")), Column(tr("Value"))]
    return Details(tr("The run’s settings"), [Table(columns, rows)])


def _date(seconds: float) -> str | None:
    try:
        return Public(f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC")
    except (OverflowError, OSError, ValueError):
        return None
