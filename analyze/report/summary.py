"""The first screen: one verdict, the best checkpoint, one chart and one example.

It judges nothing itself. Problems come from `diagnose`, and the result from `assess_learning`.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, zip_longest
from typing import Any

from analyze.checks.catalog import RESULT_CODES
from analyze.checks.findings import Finding
from analyze.objectives.curves import OutcomeCurves
from analyze.report import timeline
from analyze.report.blocks.evidence import gather_evidence
from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from analyze.report.sections import checkpoints, findings, probes
from analyze.stats.learning import Status
from dumper import format as fmt
from reports.document import (
    Block,
    Bullets,
    Columns,
    Document,
    Example,
    Excerpt,
    Language,
    Level,
    Overview,
    Paragraph,
    Public,
    SectionLink,
    Span,
    Strong,
    Table,
    Text,
    plain,
    spans,
    walk,
)
from reports.locale import Phrase, join_sentences, tr
from reports.shared import example_text
from reports.shared.labels import word
from reports.shared.tables import cell_text
from reports.text import visible

_MAX_ALERTS = 3
_MAX_LINE_TOKENS = 50
_LAST_FRACTION = 0.1  # of the steps, for the metrics at the end
_RESULTS: dict[Status, Phrase] = {
    "learning": tr("The model is learning"),
    "early": tr("The model has learned only the most frequent tokens so far"),
    "not-learning": tr("The model is not learning"),
    "overfitting": tr("The model is overfitting"),
    "forgetting": tr("The model is forgetting"),
    "chosen-falling": tr("The chosen answers are becoming less likely"),
    "uneven": tr("The model is getting worse on part of the data"),
    "setback": tr("The model has got worse since its best step"),
    "worse": tr("The model is getting worse"),
    "unclear": tr("The model shows no clear change"),
    "non-finite": tr("The logits are NaN or infinite"),
    "snapshot": tr("Too few steps were recorded to tell whether the model is learning"),
    "scored": tr("The model was scored, not trained"),
    "no-targets": tr("Nothing was recorded that could show whether the model is learning"),
}
# These lead nowhere in a terminal.
_PAGE_LINKS = tr("See what was checked."), tr("See all checkpoints."), tr("See all answers.")


def summarize(
    run: ReportContext, sections: Mapping[str, SectionResult]
) -> tuple[Overview, dict[str, Any]]:
    """The first screen, and the `summary` of the JSON report.

    Args:
        run: The run.
        sections: The report's sections by name. They supply events, next steps and the example.
    """
    events, problem = timeline.collect_events(sections), findings.main_problem(run.diagnosis)
    verdict, level = _verdict(run, problem, events)
    evidence = gather_evidence(run)
    measured: list[Block] = [*filter(None, [evidence.chart]), Paragraph(evidence.text)]
    # The main problem alone makes no timeline.
    others = [event for event in events if not problem or event.link != problem.code]
    happened = timeline.what_happened(run, events) if others else []
    blocks = [
        *_alerts(problem, events),
        *([checkpoints.recommendation(run, linked=True)] if fmt.TRAIN in run.splits else []),
        _side_by_side(measured, [*_example(run, problem, sections), *_remarks(run)]),
        *_coverage(run),
        _side_by_side(happened, timeline.what_next(sections)),
    ]
    start, end = _start_and_end(run)
    return Overview(verdict, level, blocks), {
        "verdict": verdict,
        "severity": next((finding.severity for finding in run.diagnosis.findings), None),
        "learning": run.learning.status,
        "text": evidence.text,
        "start": start,
        "end": end,
        "story": timeline.story(run, events),
    }


def plain_lines(document: Document) -> Iterator[str]:
    """The sentences of the first screen, for a terminal."""
    say = partial(plain, language=document.language)
    assert document.overview
    yield say(tr("{title}.", title=document.overview.verdict))
    examples = {example.key: example for example in document.examples}
    blocks = list(walk(document.overview.blocks))
    for block, following in zip_longest(blocks, blocks[1:]):
        match block:
            case Paragraph(Strong() as heading) if isinstance(following, Excerpt):
                # An example without marks is there for its colours, which plain text lacks.
                if following.positions and following.key in examples:
                    yield f"  {say(heading)}"
                    yield from _marked_lines(examples[following.key], following, document.language)
            case Paragraph(text):
                words = (s for s in spans(text) if getattr(s, "text", None) not in _PAGE_LINKS)
                yield f"  {say(tuple(words))}".rstrip(" ·")
            case Bullets(items):
                yield from (f"  - {say(item)}" for item in items)
            case Table(columns, rows):
                for row in rows:
                    cells = (say(cell_text(*pair)) for pair in zip(row, columns, strict=True))
                    yield f"  - {visible(say(tr(': ')).join(cells))}"


def _marked_lines(example: Example, excerpt: Excerpt, language: Language) -> Iterator[str]:
    for line in example.lines:
        if marks := example_text.marks(line, excerpt):
            tokens = example_text.shortened(line, language, marks, _MAX_LINE_TOKENS)
            runs = groupby(tokens, lambda token: token.position in marks)
            texts = ((marked, "".join(token.text for token in run)) for marked, run in runs)
            text = "".join(f"⟦{text}⟧" if marked else text for marked, text in texts)
            yield f"  - {visible(text.strip())}"
    yield f"  {word('brackets', language)}"


def _verdict(
    run: ReportContext, problem: Finding | None, events: Sequence[TimelineEvent]
) -> tuple[Text, Level]:
    status = run.learning.status
    result = _RESULTS[status]
    # A run with a silent fault improves too, but at the wrong task.
    if problem and (problem.severity == "error" or problem.code in RESULT_CODES):
        return findings.headline(problem), problem.severity
    if not run.diagnosis.readable:
        return tr("Too little of the dump could be read"), "warning"
    if alerts := _alerting(events):
        return tr("{result}. Warning: {title}", result=result, title=alerts[0].headline), "warning"
    if status != "learning":
        return result, "warning" if status == "no-targets" else "note"
    if run.learning.poor_answers or probes.poor_bleu(run):
        return tr("The model is learning, but its own output is still poor"), "note"
    return result, "ok"


def _alerting(events: Sequence[TimelineEvent]) -> list[TimelineEvent]:
    """The errors and warnings: each is a finding, or a gap in the recording."""
    return [event for event in events if event.level in ("error", "warning") and event.headline]


def _alerts(problem: Finding | None, events: Sequence[TimelineEvent]) -> list[Block]:
    """The fix for the main problem, and the names of the others."""
    blocks: list[Block] = []
    alerts = _alerting(events)
    if problem:
        link = SectionLink(Public(problem.code), Public(problem.code))
        fix = Strong(tr("Usual fix: ")), problem.fix, Public(" ("), link, Public(")")
        blocks.append(Paragraph(fix))
        alerts = [event for event in alerts if event.link != problem.code]
    names: list[Span] = []
    for event in alerts[:_MAX_ALERTS]:
        names += [tr("; "), SectionLink(event.link, event.headline or "")]
    if more := len(alerts[_MAX_ALERTS:]):
        names += [tr("; "), tr("and {more} more", more=more)]
    if problem and names:
        blocks.append(Paragraph((Strong(tr("Also found: ")), *names[1:])))
    return blocks


def _example(
    run: ReportContext, problem: Finding | None, sections: Mapping[str, SectionResult]
) -> Sequence[Block]:
    """What shows the main problem best, or else the first example that a section offers."""
    answers = sections["probes"].featured if "probes" in sections else ()
    # The row that shows the cause follows in the findings.
    if answers and run.options.text and (endless := probes.endless_answers(run)):
        step, written = run.learning.output
        text = tr(
            "At step {step:,}, {count:,} of {total:,} answers did not stop by themselves.",
            step=step,
            count=len(endless),
            total=len(written),
        )
        return [*answers[:2], Paragraph(text)]  # the heading and the table
    if problem and problem.example and problem.example.key:
        heading = Paragraph(Strong(tr("An example of the problem")))
        return [heading, Excerpt(problem.example.key, problem.example.positions)]
    offers = [part.featured for part in sections.values() if part.featured]
    if problem and problem.example and answers:
        offers.insert(0, answers)  # which shows the finding's probe
    # Without text, only the ranks of an example remain.
    return (offers[0] if run.options.text else offers[-1]) if offers else []


def _remarks(run: ReportContext) -> Iterator[Block]:
    """What the chart cannot show: the quality of the model's own output, and pairs in order."""
    if poor := probes.poor_bleu(run):
        yield Paragraph(poor)
    if run.learning.metric == "margin":
        curves = OutcomeCurves.of(run.dump)
        for split in curves.splits[1:2]:
            if wins := curves.last("wins", split):
                text = tr(
                    "On “{split}”, the model agrees with {accuracy:.0%} of the {count:,} "
                    "preferences.",
                    split=split,
                    accuracy=wins.value,
                    count=wins.count,
                )
                yield Paragraph(text)


def _coverage(run: ReportContext) -> list[Block]:
    """What the checks cover, and what they do not."""
    diagnosis = run.diagnosis
    if not diagnosis.readable:
        return [Paragraph(findings.verdict(diagnosis))]
    link = SectionLink(findings.CATEGORIES_ANCHOR, tr("See what was checked."))
    checked = Paragraph((findings.in_brief(diagnosis), Public(" "), link), muted=True)
    return [Paragraph(join_sentences(diagnosis.limits)), checked] if diagnosis.limits else [checked]


def _side_by_side(*columns: Sequence[Block]) -> Columns:
    return Columns([column for column in columns if column])


def _start_and_end(run: ReportContext) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    """All metrics of the recorded batches at the start and at the end.

    They cover the same steps as the sentences do, if those are about the recorded batches too.
    """
    trend = run.learning.trend
    if trend is None or run.learning.metric != "loss":
        return None, None
    split = trend.split if trend.split in run.splits else run.split
    windows = [(window.first_step, window.last_step) for window in trend.windows]
    if trend.source != "batches":
        first, last = run.curve(split)["step"][[0, -1]]
        late = last - int(_LAST_FRACTION * (last - first)) * (split == fmt.TRAIN)
        windows = list(dict.fromkeys([(first, first), (late, last)]))
    start, end = (run.stats.pooled(split, *windows[at]).row(0, named=True) for at in (0, -1))
    return start if len(windows) > 1 else None, end
