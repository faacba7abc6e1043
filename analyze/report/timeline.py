"""What happened during the run and what to read next, collected from the report's sections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from analyze.checks.rules.results import describe_change
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from dumper import format as fmt
from reports.document import (
    Block,
    Bullets,
    Inline,
    Level,
    Paragraph,
    Public,
    SectionLink,
    Span,
    Strong,
)
from reports.locale import tr

_MAX_EVENTS, _MAX_NEXT_STEPS = 8, 3
_LEVELS: tuple[Level, ...] = ("error", "warning", "note", "ok")


def collect_events(sections: Mapping[str, SectionResult]) -> list[TimelineEvent]:
    """The sections' events, the most important first."""
    events = [
        replace(event, link=event.link or Public(name))
        for name, section in sections.items()
        for event in section.moments
    ]
    return sorted(events, key=lambda event: (_LEVELS.index(event.level), not event.headline))


def story(run: ReportContext, events: Sequence[TimelineEvent]) -> list[dict[str, Any]]:
    """The `story` of the JSON report: the change in the loss and every event, in order of step."""
    events = list(events)
    if (trend := run.learning.trend) and len(trend.windows) > 1:
        text = describe_change(trend.metric, trend)
        events.append(TimelineEvent(trend.start.first_step, text, last_step=trend.end.last_step))
    return [
        {"first_step": first, "last_step": last, "level": event.level, "text": event.text}
        for event in sorted(events, key=_step_range)
        for first, last in [_step_range(event)]
    ]


def what_happened(run: ReportContext, events: Sequence[TimelineEvent]) -> list[Block]:
    """List the most important events in order of step. A corpus's steps only count batches."""
    items: list[Inline] = []
    for event in sorted(events[:_MAX_EVENTS], key=_step_range):
        text: Span = Strong(event.text) if event.level in ("error", "warning") else event.text
        when = SectionLink(event.link, labels.steps(*_step_range(event)))
        has_steps = run.split != fmt.CORPUS
        items.append((when, tr(": "), text) if has_steps else SectionLink(event.link, event.text))
    if more := len(events[_MAX_EVENTS:]):
        items.append(tr("The sections below have {more} more.", more=more))
    return [Paragraph(Strong(tr("What happened"))), Bullets(items)] if items else []


def what_next(sections: Mapping[str, SectionResult]) -> list[Block]:
    """List the sections that have something to look at, the most urgent first."""
    by_urgency = sorted(sections.items(), key=lambda item: -item[1].urgency)
    steps = [(name, event.advice) for name, part in by_urgency for event in part.moments]
    steps += [(name, part.next_step) for name, part in by_urgency]
    items: list[Inline] = [
        (SectionLink(Public(name), sections[name].title), tr(": "), text)
        for name, text in steps
        if text
    ]
    heading = Paragraph(Strong(tr("Worth a look")))
    return [heading, Bullets(items[:_MAX_NEXT_STEPS])] if items else []


def _step_range(event: TimelineEvent) -> tuple[int, int]:
    return event.step, event.last_step or event.step
