"""The first screen: is anything wrong, is the model learning, what happened, and what comes next?

It judges nothing itself. Problems come from `diagnose`, and the verdict from `assess_learning`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from analyze.checks.rules.results import (
    describe_change,
    describe_decline,
    describe_group,
    metric_name,
    worst_groups,
)
from analyze.objectives.curves import OutcomeCurves
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from analyze.report.sections import findings
from analyze.report.sections.outcomes import PREFERENCE_METRICS, MetricNames
from analyze.stats.learning import Status
from analyze.stats.tokens import BANDS
from analyze.stats.trend import Measurement, Trend
from dumper import format as fmt
from reports.document import (
    Answer,
    Block,
    Bullets,
    Document,
    Inline,
    Level,
    Metric,
    Metrics,
    Paragraph,
    Public,
    SectionLink,
    Span,
    Strong,
    Text,
    plain,
    spans,
)
from reports.locale import Phrase, join_clauses, join_sentences, tr
from reports.shared.tables import metric_list
from reports.text import format_number

_MAX_ITEMS, _MAX_EVENTS, _MAX_FIXES, _MAX_SPLITS = 4, 8, 2, 3
_MIN_BAND_TARGETS = 50  # the accuracy of fewer is noise
_LEVELS: tuple[Level, ...] = ("error", "warning", "note", "ok")
_VERDICTS: dict[Status, tuple[Phrase, Level]] = {
    "learning": (tr("Yes"), "ok"),
    "early": (tr("Only the most frequent tokens so far"), "note"),
    "overfitting": (tr("Yes, but the model is overfitting"), "warning"),
    "forgetting": (tr("The model is forgetting part of its data"), "warning"),
    "not-learning": (tr("No, the model is not learning"), "warning"),
    "chosen-falling": (tr("The chosen answers are becoming less likely"), "warning"),
    "uneven": (tr("The model is getting worse on part of the data"), "warning"),
    "setback": (tr("The model has got worse since its best step"), "warning"),
    "worse": (tr("No, the model is getting worse"), "warning"),
    "unclear": (tr("No clear change"), "note"),
    "non-finite": (tr("No, the logits are NaN or infinite"), "error"),
    "snapshot": (tr("Too few recorded steps to tell"), "note"),
    "scored": (tr("The model was scored, not trained"), "note"),
    "no-targets": (tr("Nothing was recorded that could show it"), "warning"),
}
_OUTCOME_METRICS: dict[str, MetricNames] = {
    "margin": PREFERENCE_METRICS,
    "reward": {
        "reward": (tr("Reward"), "number"),
        "entropy": (tr("Entropy"), "number"),
        "length": (tr("Length in tokens"), "number"),
    },
}


def summarize(
    run: ReportContext, sections: Mapping[str, SectionResult]
) -> tuple[list[Answer], dict[str, Any]]:
    """The answers of the first screen, and the `summary` of the JSON report.

    Args:
        run: The run.
        sections: The report's sections by name. They supply events and next steps.
    """
    events = [
        replace(event, link=event.link or Public(name))
        for name, section in sections.items()
        for event in section.moments
    ]
    events += _progress_events(run, sections)
    events.sort(key=lambda event: (_LEVELS.index(event.level), not event.headline))
    text, (start, end) = _describe_learning(run), _start_and_end(run)
    answers = [
        _anything_wrong(run, events),
        _is_it_learning(run, text, start, end),
        *([_what_happened(events, run.split != fmt.CORPUS)] if events else []),
        _what_next(sections, events),
    ]
    story = [
        {"first_step": first, "last_step": last, "level": event.level, "text": event.text}
        for event in sorted(events, key=_step_range)
        for first, last in [_step_range(event)]
    ]
    return answers, {
        "severity": next((finding.severity for finding in run.diagnosis.findings), None),
        "learning": run.learning.status,
        "text": text,
        "start": start,
        "end": end,
        "story": story,
    }


def plain_lines(document: Document) -> Iterator[str]:
    """The first screen as plain text, for a terminal."""
    say = partial(plain, language=document.language)
    for answer in document.answers:
        verdict = say(tr("{title}.", title=answer.verdict))
        yield f"{say(answer.question)} {verdict}"
        for block in answer.blocks:
            match metric_list(block) if isinstance(block, Metrics) else block:
                case Paragraph(text):
                    # A link such as "See what was checked." leads nowhere in a terminal.
                    words = tuple(s for s in spans(text) if not isinstance(s, SectionLink))
                    yield f"  {say(words)}".rstrip()
                case Bullets(items):
                    yield from (f"  - {say(item)}" for item in items)


def _anything_wrong(run: ReportContext, events: Sequence[TimelineEvent]) -> Answer:
    diagnosis, problems = run.diagnosis, run.diagnosis.problems
    # Each finding is an event. The other warnings are about gaps in the recording.
    alerts = [e for e in events if e.level in ("error", "warning") and e.headline]
    items: list[Inline] = [SectionLink(event.link, event.headline or "") for event in alerts]
    if more := len(items[_MAX_ITEMS:]):
        items[_MAX_ITEMS:] = [tr("and {more} more", more=more)]
    blocks: list[Block] = [Bullets(items)] if items else []
    if diagnosis.readable:
        link = SectionLink(findings.CATEGORIES_ANCHOR, tr("See what was checked."))
        blocks.append(Paragraph((findings.in_brief(diagnosis), Public(" "), link), muted=True))
    else:
        blocks.append(Paragraph(findings.verdict(diagnosis)))
    level: Level = "warning"
    if problems:
        counts, level = findings.count_by_severity(problems), problems[0].severity
        verdict = tr("Possibly: {counts}", counts=counts)
        if any(finding.confirmed for finding in problems):
            verdict = tr("Yes: {counts}", counts=counts)
    elif not diagnosis.readable:
        verdict = tr("Too little of the dump could be read")
    elif alerts:
        verdict = tr("The recording is incomplete")
    else:
        verdict, level = tr("No problem found"), "ok"
        if notes := diagnosis.findings:
            verdict = tr("{value} ({note})", value=verdict, note=findings.count_by_severity(notes))
    return Answer(tr("Is anything wrong?"), verdict, level, blocks)


def _is_it_learning(
    run: ReportContext, text: Phrase, start: dict[str, Any] | None, end: dict[str, Any] | None
) -> Answer:
    (verdict, level), diagnosis = _VERDICTS[run.learning.status], run.diagnosis
    if level == "ok" and diagnosis.has_fault():
        # A run with a silent fault improves too, but at the wrong task.
        verdict, level = tr("The metrics improve, but the setup has an error"), "note"
    elif level == "ok" and not diagnosis.readable:
        verdict, level = tr("Yes, in the few steps that could be read"), "note"
    elif level != "ok" and not diagnosis.problems:
        level = "note"  # the user has silenced the finding
    blocks: list[Block] = [Paragraph(text)]
    if metrics := _metrics(run, start, end):
        blocks.append(Metrics(metrics))
    return Answer(tr("Is the model learning?"), verdict, level, blocks)


def _describe_learning(run: ReportContext) -> Phrase:
    learning = run.learning
    non_finite = [
        tr("From step {step:,} on, the logits on “{split}” are NaN or infinite.", step=n, split=s)
        for s, n in learning.non_finite.items()
    ]
    if learning.trend is None:
        return non_finite[0] if non_finite else _nothing_recorded(learning.metric)
    main, *others = learning.trends.values()
    others.sort(key=lambda trend: (not trend.best, trend is not learning.trend))
    others = [
        trend
        for trend in others
        if trend.best
        or trend is learning.trend
        or (len(trend.windows) > 1 and trend.split != fmt.PROBE)
    ]
    said = [
        describe_decline(learning.metric, trend)
        if trend in learning.declines or (trend.best and trend is not main)
        else describe_change(learning.metric, trend)
        for trend in (main, *others)[:_MAX_SPLITS]
    ]
    if learning.status in ("forgetting", "uneven"):
        said += map(describe_group, worst_groups(learning)[:1])
    return join_sentences([*said, *non_finite[:1], *_comments(run, main)])


def _nothing_recorded(metric: str) -> Phrase:
    if metric == "loss":
        return tr("No recorded batch has a label to predict.")
    return tr("No rewards were recorded.")


def _comments(run: ReportContext, main: Trend[Measurement]) -> Iterator[Phrase]:
    """What the reader needs in order to interpret the numbers."""
    learning, status = run.learning, run.learning.status
    if learning.metric == "margin":
        curves = OutcomeCurves.of(run.dump)
        for split in curves.splits[1:2]:
            if wins := curves.last("wins", split):
                yield tr(
                    "On “{split}”, the model agrees with {accuracy:.0%} of the {count:,} "
                    "preferences.",
                    split=split,
                    accuracy=wins.value,
                    count=wins.count,
                )
        if main.end.value > 0 and (chosen := curves.last("chosen")) and chosen.is_below(0):
            yield tr("Chosen answers have become less likely too, but less so than rejected ones.")
    elif learning.groups.mix_changed and len(learning.groups.each) > 1:
        yield tr("The mix of data groups changed, which also moves the training loss.")
    elif learning.overfit and status == "learning":
        yield tr("So small a rise is common, but more steps are unlikely to help.")
    elif main.worsened and main not in learning.declines:
        yield tr("Harder batches can explain the rise in training loss.")
    elif status == "early":
        yield tr(
            "The 10 most frequent tokens are {predicted:.0%} of the model's predictions, but only "
            "{labels:.0%} of the labels.",
            predicted=_pooled(run, main.split, main.end)["frequent_share"],
            labels=run.frequent_share(),
        )
    elif status == "learning" and learning.trend and learning.trend.still_improving is not None:
        if any(trend.still_improving for trend in learning.trends.values()):
            yield tr("The loss was still falling in the second half of the run.")
        else:
            yield tr("The loss shows no clear gain in the second half of the run.")
    elif status == "unclear" and learning.metric == "loss" and len(learning.trends) == 1:
        yield tr("To measure a smaller change, also record an evaluation set or probes.")
    elif status == "scored" and run.dump.unmasked:
        yield tr("The model could see every label (--mask none).")


def _pooled(run: ReportContext, split: str, window: Measurement) -> dict[str, Any]:
    return run.stats.pooled(split, window.first_step, window.last_step).row(0, named=True)


def _start_and_end(run: ReportContext) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    """All metrics of the first and the last window of the trend that decided the verdict."""
    trend = run.learning.trend
    if trend is None or run.learning.metric != "loss":
        return None, None
    start = _pooled(run, trend.split, trend.start) if len(trend.windows) > 1 else None
    return start, _pooled(run, trend.split, trend.end)


def _metrics(
    run: ReportContext, start: dict[str, Any] | None, end: dict[str, Any] | None
) -> list[Metric]:
    """Where the run stands, each metric with its value at the start."""
    if (trend := run.learning.trend) is None:
        return []
    if names := _OUTCOME_METRICS.get(run.learning.metric):
        curves = OutcomeCurves.of(run.dump)
        series = {name: found for name in names if (found := curves.series(name, trend.split))}
        start = {name: means[0].value for name, means in series.items() if len(means) > 1}
        end = {name: means[-1].value for name, means in series.items()}
    else:
        names = {"nll": (labels.NLL, "number"), "top1": (labels.TOP1, "percent")}
    metrics = []
    for name, (title, format) in names.items():
        before, after = (start or {}).get(name), (end or {}).get(name)
        notes = [
            None if before is None else tr("from {before}", before=format_number(before, format)),
            tr("on “{split}”", split=trend.split) if len(run.learning.trends) > 1 else None,
        ]
        if after is not None:
            metrics.append(Metric(title, after, format, join_clauses(notes) if any(notes) else ""))
    return metrics


def _progress_events(
    run: ReportContext, sections: Mapping[str, SectionResult]
) -> Iterator[TimelineEvent]:
    """What the model has learned, and when."""
    trend, metric = run.learning.trend, run.learning.metric
    if trend is None or len(trend.windows) < 2:
        return
    link = {"margin": "preferences", "reward": "rewards"}.get(metric, "convergence")
    if metric == "loss" and trend.split in run.other_splits:
        link = f"split-{run.other_splits.index(trend.split) + 1}"
    elif trend.split == fmt.PROBE and "probes" in sections:
        link = "probes"
    # A decline is an event of its own, which comes from its finding.
    if not (
        run.learning.is_serious(trend) and trend in (*run.learning.declines, run.learning.overfit)
    ):
        first, last = trend.start.first_step, trend.end.last_step
        name, end = metric_name(metric, trend.split), format_number(trend.end.value)
        text = tr("The {metric} showed no clear change, and ended at {end}.", metric=name, end=end)
        if trend.improved or trend.worsened:
            start = format_number(trend.start.value)
            text = tr("The {metric} went from {start} to {end}.", metric=name, start=start, end=end)
        yield TimelineEvent(first, text, last_step=last, link=Public(link))
    if "tokens" in sections:
        yield from _learned_tokens(run)


def _learned_tokens(run: ReportContext) -> list[TimelineEvent]:
    """The rarest band of tokens that went from mostly wrong to mostly right, and stayed so."""
    bands = run.stats.bands.filter(pl.col("targets") >= _MIN_BAND_TARGETS, split=run.split)
    for band in reversed(list(BANDS.values())[:-1]):
        stages = bands.filter(band=band).sort("step")
        missed = stages.filter(pl.col("top1") < 0.5)["step"].max()
        if missed is None or (since := stages.filter(pl.col("step") > missed)).height < 2:
            continue
        text = tr(
            "From this step on, top-1 accuracy is at least 50% for the tokens ranked {band} by "
            "frequency.",
            band=Public(band),
        )
        return [TimelineEvent(since["step"][0], text, link=Public("tokens"))]
    return []


def _step_range(event: TimelineEvent) -> tuple[int, int]:
    return event.step, event.last_step or event.step


def _what_happened(events: Sequence[TimelineEvent], has_steps: bool) -> Answer:
    """`events` has the most important first. The steps of a scored corpus only count batches."""
    items: list[Inline] = []
    for event in sorted(events[:_MAX_EVENTS], key=_step_range):
        text: Span = Strong(event.text) if event.level in ("error", "warning") else event.text
        when = SectionLink(event.link, labels.steps(*_step_range(event)))
        items.append((when, tr(": "), text) if has_steps else SectionLink(event.link, event.text))
    blocks: list[Block] = [Bullets(items)]
    if more := len(events[_MAX_EVENTS:]):
        blocks.append(Paragraph(tr("The sections below have {more} more.", more=more), muted=True))
    verdict: Text = events[0].headline or tr("Nothing unusual was seen")
    return Answer(tr("What happened?"), verdict, events[0].level, blocks)


def _what_next(sections: Mapping[str, SectionResult], events: Sequence[TimelineEvent]) -> Answer:
    def title(link: str) -> Text:
        return sections.get(link, sections["findings"]).title

    by_urgency = sorted(sections.items(), key=lambda item: -item[1].urgency)
    steps = [(event.link, event.advice) for event in events if event.advice][:_MAX_FIXES]
    steps += [(Public(name), part.next_step) for name, part in by_urgency if part.next_step]
    question = tr("What should I do next?")
    if not steps:
        return Answer(question, tr("Nothing stands out"))
    items: list[Inline] = [
        (SectionLink(link, title(link)), tr(": "), text) for link, text in steps[:_MAX_ITEMS]
    ]
    start = tr("Start with “{section}”", section=title(steps[0][0]))
    return Answer(question, start, "note", [Bullets(items)])
