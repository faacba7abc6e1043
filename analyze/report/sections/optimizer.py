"""The loss, learning rate, gradient norm and the user's own metrics, over steps."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from analyze.report.blocks.charts import events
from analyze.report.blocks.settings import setting_name, setting_value
from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from dumper import format as fmt
from reports.document import (
    Block,
    Cell,
    Chart,
    Code,
    Column,
    Details,
    Paragraph,
    Public,
    Series,
    Table,
    Text,
    private,
)
from reports.locale import Phrase, join_list, join_sentences, tr, trn
from reports.text import format_number

_MAX_LINES = 8
_OPEN_METRICS, _MAX_METRICS = 4, 24
_BOOKKEEPING = (fmt.SKIPPED, fmt.WEIGHTS, fmt.DROPPED)
_NORMS = {
    fmt.GRAD_NORM: tr("before clipping"),
    fmt.GRAD_NORM_CLIPPED: tr("after any clipping"),
    fmt.GRAD_NORM_LOCAL: tr("per process, after any clipping"),
}


def section(run: ReportContext) -> SectionResult | None:
    scalars = run.stats.scalars.filter(~pl.col("name").is_in(_BOOKKEEPING))
    scalars = scalars.filter(pl.col("split") != fmt.CORPUS)
    optimizer = run.dump.header.optimizer
    if scalars.is_empty() and not optimizer:
        return None
    named = {str(name): frame for (name,), frame in scalars.group_by("name", maintain_order=True)}
    blocks: list[Block] = []
    if summary := _event_summary(run, scalars):
        blocks.append(Paragraph(summary))
    blocks += _charts(run, named)
    # The callbacks find the optimizer by themselves.
    in_own_loop = not run.dump.header.settings.get("trainer")
    if in_own_loop and fmt.LEARNING_RATE not in named and run.split == fmt.TRAIN:
        hint = tr("To see the learning rate and the gradient norm here, pass optimizer= to Dumper.")
        blocks.append(Paragraph(hint, muted=True))
    blocks += _settings(optimizer)
    found = run.stats.events
    data = {
        "settings": optimizer,
        "warmup_end": found.warmup_end,
        "restarts": found.restarts,
        "skipped": found.skipped,
        "skipped_steps": found.skipped_steps,
        "scalars": [
            {"name": name, "split": split, **frame.select("step", "value").to_dict(as_series=False)}
            for (split, name), frame in scalars.group_by("split", "name", maintain_order=True)
        ],
    }
    return SectionResult(tr("Optimizer"), blocks, data=data, moments=_events(run))


def _events(run: ReportContext) -> list[TimelineEvent]:
    restarts = run.stats.events.restarts
    if not restarts:
        return []
    text = trn("The run restarted.", "The run restarted {n:,} times.", len(restarts))
    return [TimelineEvent(min(restarts), text, last_step=max(restarts))]


def _some_steps(steps: Sequence[int], count: int) -> Phrase:
    shown = join_list(format_number(step, "integer") for step in steps[:4])
    if count > 4:
        return tr("steps {steps} and later", steps=shown)
    return trn("step {steps}", "steps {steps}", count, steps=shown)


def _event_summary(run: ReportContext, scalars: pl.DataFrame) -> Phrase | None:
    found = run.stats.events
    notes = []
    if (end := found.warmup_end) is not None:
        notes.append(tr("Warm-up ended at step {end:,}.", end=end))
    if found.restarts:
        when = _some_steps(found.restarts, len(found.restarts))
        notes.append(
            tr(
                "The run restarted at {when}. A step that ran twice shows its later values.",
                when=when,
            )
        )
    if found.skipped:
        when = _some_steps(found.skipped_steps, found.skipped)
        notes.append(
            trn(
                "The gradient scaler skipped {n:,} update, at {when}.",
                "The gradient scaler skipped {n:,} updates, at {when}.",
                found.skipped,
                when=when,
            )
        )
    broken = scalars.filter(pl.col("non_finite") > 0, name=fmt.LOSS).sort("step")
    if broken.height:
        count, first = int(broken["non_finite"].sum()), broken["step"][0]
        notes.append(
            trn(
                "The loss was NaN or infinite in {n:,} batch, first at step {first:,}.",
                "The loss was NaN or infinite in {n:,} batches, first at step {first:,}.",
                count,
                first=first,
            )
        )
    return join_sentences(notes) if notes else None


def _lines(frame: pl.DataFrame, name: Text) -> list[Series]:
    """Return a line for each split. Where a point is a mean of several values, add their range."""
    splits = frame.partition_by("split", maintain_order=True)
    lines: list[Series] = []
    for part in sorted(splits, key=lambda part: part["split"][0] != fmt.TRAIN):
        pooled = (part["low"] != part["high"]).any()
        lines.append(
            Series(
                part["split"][0] if len(splits) > 1 else name,
                part["step"].to_list(),
                part["value"].to_list(),
                low=part["low"].to_list() if pooled and not lines else (),
                high=part["high"].to_list() if pooled and not lines else (),
                split=part["split"][0],
            )
        )
    return lines


def _charts(run: ReportContext, named: Mapping[str, pl.DataFrame]) -> list[Block]:
    marks = events(run)
    left = dict(named)
    if fmt.GRAD_NORM in left:
        # The recorder measures a norm of its own only until the caller's first arrives.
        left = {
            n: f for n, f in left.items() if n == fmt.GRAD_NORM or n not in _NORMS or len(f) > 1
        }

    def chart(title: Text, names: Mapping[str, Text], log_y: bool = False) -> list[Chart]:
        found = [(left.pop(name), label) for name, label in names.items() if name in left]
        lines = [
            line
            for frame, label in found
            if frame["value"].count()
            for line in _lines(frame, label)
        ]
        caption: Text = ""
        if len(lines) > _MAX_LINES:
            caption = tr(
                "Showing the first {max_lines} of {count} lines.",
                max_lines=_MAX_LINES,
                count=len(lines),
            )
        log_y = log_y and all(y is None or y > 0 for line in lines for y in line.y)
        made = Chart(title, lines[:_MAX_LINES], log_y=log_y, events=marks, caption=caption)
        return [made] if lines else []

    loss, scale = tr("Logged loss"), tr("Loss scale")
    norm = tr("Gradient norm")
    if len(kinds := [label for name, label in _NORMS.items() if name in left]) == 1:
        norm = tr("{norm}, {kinds}", norm=norm, kinds=kinds[0])
    own = [
        *chart(loss, {fmt.LOSS: loss}),
        *chart(tr("Learning rate"), _rates(left)),
        *chart(norm, _NORMS, log_y=True),
        *chart(scale, {fmt.LOSS_SCALE: scale}, log_y=True),
    ]
    names = sorted(left)
    metrics = [made for name in names[:_MAX_METRICS] for made in chart(name, {name: name})]
    blocks: list[Block] = [*own, *metrics[:_OPEN_METRICS]]
    if folded := metrics[_OPEN_METRICS:]:
        blocks.append(Details(tr("More metrics"), folded))
    if (more := len(names) - _MAX_METRICS) > 0:
        note = trn(
            "The JSON report has {n:,} more metric.",
            "The JSON report has {n:,} more metrics.",
            more,
        )
        blocks.append(Paragraph(note, muted=True))
    return blocks


def _rates(named: dict[str, pl.DataFrame]) -> dict[str, Text]:
    """Name each parameter group's rate. Duplicates share a line, and are removed from `named`."""
    numbers = {}
    for name in named:
        stem, _, group = name.partition("/")
        if stem == fmt.LEARNING_RATE and (not group or group.isdecimal()):
            numbers[name] = int(group or 0)
    groups: dict[str, list[str]] = {}
    for name in sorted(numbers, key=numbers.__getitem__):
        twin = next((n for n in groups if named[n]["value"].equals(named[name]["value"])), name)
        groups.setdefault(twin, []).append(Public(numbers[name]))
        if twin != name:
            del named[name]
    return {
        name: trn(
            "parameter group {numbers}",
            "parameter groups {numbers}",
            len(members),
            numbers=join_list(members),
        )
        for name, members in groups.items()
    }


def _settings(optimizer: Mapping[str, Any]) -> list[Block]:
    if not optimizer:
        return []
    groups = optimizer.get("groups")
    groups = [g for g in groups if isinstance(g, dict)] if isinstance(groups, list) else []
    shown = groups[:_MAX_LINES]
    names = dict.fromkeys(name for group in shown for name in group if group[name] is not None)
    if "initial_lr" in names:
        names.pop("lr", None)  # a scheduler's first value, which is often 0
    columns = [Column(tr("Setting"))]
    columns += [Column(tr("Parameter group {number}", number=i)) for i in range(len(shown))]
    rows: list[list[Cell]] = [
        [Code(setting_name(name)), *(setting_value(group.get(name)) for group in shown)]
        for name in names
    ]
    kind = setting_value(optimizer.get("class"))
    title = private(tr("Settings of {kind}", kind=kind), tr("Optimizer settings"))
    if len(groups) > len(shown):
        title = tr(
            "{title}: {count} of {total:,} parameter groups",
            title=title,
            count=len(shown),
            total=len(groups),
        )
    return [Details(title, [Table(columns, rows)])]
