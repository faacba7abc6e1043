"""The first screen: is anything wrong, is it learning, what happened, and what comes next?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from analyze.checks.findings import Diagnosis
from analyze.report import story
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from analyze.report.sections import findings
from analyze.report.summary import VERDICTS, explain, headline
from analyze.stats.learning import Learning
from reports.document import (
    Answer,
    Block,
    Bullets,
    Document,
    Inline,
    Metrics,
    Paragraph,
    Public,
    SectionLink,
    Span,
    Strong,
    Text,
    plain,
)
from reports.locale import join_list, join_sentences, tr, trc, trn
from reports.text import format_number

_LISTED, _TOLD, _ADVISED = 4, 8, 2
_PROMISES = {
    "context": trc("promise", "context"),
    "loss": trc("promise", "loss"),
    "updates": trc("promise", "updates"),
    "resume": trc("promise", "resuming"),
    "format": trc("promise", "format"),
    "turns": trc("promise", "turns"),
    "data": trc("promise", "data"),
    "steadiness": trc("promise", "steadiness"),
    "objective": trc("promise", "objective"),
}


def answers(
    run: ReportContext,
    parts: Mapping[str, SectionResult],
    learning: Learning,
    moments: Sequence[TimelineEvent],
) -> list[Answer]:
    learns = next((part.answer for part in parts.values() if part.answer), None)
    learns = _qualified(learns or _is_it_learning(run, learning), run.diagnosis)
    weighed = story.by_weight(moments)
    troubles = [moment for moment in weighed if moment.level in ("error", "warning")]
    return [
        _anything_wrong(run, troubles, learns.level in ("error", "warning")),
        learns,
        *([_what_happened(weighed)] if moments else []),
        _what_next(parts, weighed),
    ]


def lines(document: Document) -> Iterator[str]:
    """The opening as plain text, for a terminal."""

    def say(inline: Inline) -> str:
        return plain(inline, document.language)

    for answer in document.answers:
        verdict = say(tr("{title}.", title=answer.verdict))
        yield f"{say(answer.question)} {verdict}"
        for block in answer.blocks:
            match block:
                case Paragraph():
                    yield f"  {say(block.text)}"
                case Bullets():
                    yield from (f"  - {say(item)}" for item in block.items)
                case Metrics():
                    for figure in block.items:
                        value = format_number(figure.value, figure.format)
                        note = f" ({say(figure.note)})" if figure.note else ""
                        yield f"  - {say((figure.label, tr(': '), value))}{note}"


def _anything_wrong(
    run: ReportContext, troubles: Sequence[TimelineEvent], doubtful: bool
) -> Answer:
    question, diagnosis = tr("Is anything wrong?"), run.diagnosis
    faults = [finding for finding in diagnosis.findings if finding.severity != "note"]
    codes = {fault.code for fault in faults}
    items: list[Inline] = [SectionLink(Public(fault.code), fault.title) for fault in faults]
    items += [
        SectionLink(m.link, m.headline) for m in troubles if m.headline and m.link not in codes
    ]
    if more := len(items[_LISTED:]):
        items[_LISTED:] = [tr("and {more} more", more=more)]
    blocks: list[Block] = [Bullets(items)] if items else []
    level = faults[0].severity if faults else "ok"
    count = sum(fault.severity == level for fault in faults)
    if not faults or not diagnosis.readable:
        blocks.append(Paragraph(findings.verdict(diagnosis)))
    if diagnosis.readable:
        blocks.append(_promises(diagnosis, len(run.dump.attempts) > 1))
    if level == "error":
        return Answer(question, trn("Yes: {n:,} error", "Yes: {n:,} errors", count), level, blocks)
    if not diagnosis.readable:
        return Answer(question, tr("Too little could be read"), "warning", blocks)
    if troubles and len(troubles) > len(faults):
        return Answer(question, tr("Something needs a look"), troubles[0].level, blocks)
    if faults:
        verdict = trn("Perhaps: {n:,} warning", "Perhaps: {n:,} warnings", count)
        return Answer(question, verdict, level, blocks)
    if doubtful:
        return Answer(question, tr("No known fault"), "note", blocks)
    return Answer(question, tr("No fault found"), "ok", blocks)


def _promises(diagnosis: Diagnosis, resumed: bool) -> Paragraph:
    """Each promise by name, under how far it was shown."""
    said, promises = [], [p for p in diagnosis.promises if resumed or p.name != "resume"]
    for state, word in findings.STATES.items():
        own = [_PROMISES.get(p.name, p.title) for p in promises if p.state == state]
        said.append(
            tr("{certainty}{title}.", certainty=word, title=join_list(own)) if own else None
        )
    link = SectionLink(findings.PROMISES, tr("What was checked"))
    return Paragraph((link, tr(". "), join_sentences(said)), muted=True)


def _is_it_learning(run: ReportContext, learning: Learning) -> Answer:
    verdict, level = VERDICTS[learning.status]
    blocks: list[Block] = [Paragraph(explain(run, learning))]
    if figures := headline(run, learning):
        blocks.append(Metrics(figures))
    return Answer(tr("Is it learning?"), verdict, level, blocks)


def _qualified(answer: Answer, diagnosis: Diagnosis) -> Answer:
    if answer.level != "ok":
        return answer
    if diagnosis.has_fault():
        # A falling loss is just what a silent fault looks like.
        return replace(answer, verdict=tr("Yes, but from a faulty set-up"), level="note")
    if not diagnosis.readable:
        return replace(
            answer, verdict=tr("It seems to, in the little that could be read"), level="note"
        )
    return answer


def _what_happened(weighed: Sequence[TimelineEvent]) -> Answer:
    items: list[Inline] = []
    for moment in story.in_order(weighed[:_TOLD]):
        when = labels.steps(moment.step, moment.last_step or moment.step)
        text: Span = Strong(moment.text) if moment.level in ("error", "warning") else moment.text
        items.append((SectionLink(moment.link, when), tr(": "), text))
    blocks: list[Block] = [Bullets(items)]
    if more := len(weighed[_TOLD:]):
        blocks.append(Paragraph(tr("The sections have {more} more.", more=more), muted=True))
    first = weighed[0]
    verdict: Text = first.headline or tr("No sudden change was seen")
    return Answer(tr("What happened?"), verdict, first.level, blocks)


def _what_next(parts: Mapping[str, SectionResult], weighed: Sequence[TimelineEvent]) -> Answer:
    def title(link: str) -> Text:
        owner = "convergence" if link.startswith("split-") else "findings"
        return parts.get(link, parts[owner]).title

    advised = [(moment.link, moment.advice) for moment in weighed if moment.advice]
    by_urgency = sorted(parts.items(), key=lambda item: -item[1].urgency)
    leads = advised[:_ADVISED] + [
        (Public(n), part.next_step) for n, part in by_urgency if part.next_step
    ]
    if (
        not advised
        and weighed
        and weighed[0].level in ("error", "warning")
        and weighed[0].link != "about"
    ):
        leads.insert(0, (weighed[0].link, tr("See where the curves turn.")))
    items: list[Inline] = [
        (SectionLink(link, title(link)), tr(": "), text) for link, text in leads[:_LISTED]
    ]
    question = tr("What should I do next?")
    if not leads:
        return Answer(question, tr("Nothing stands out"))
    start = tr("Start with “{section}”", section=title(leads[0][0]))
    return Answer(question, start, "note", [Bullets(items)])
