"""The findings as a section of the report, which is also what `analyze check` prints."""

from collections.abc import Sequence

from analyze.checks import evidence
from analyze.checks.findings import SEVERITIES, Diagnosis, Finding, FindingExample
from analyze.dump import Dump
from analyze.dump.loading import partial_notice
from analyze.report.section import (
    CHECKED_TARGETS,
    ReportContext,
    ReportOptions,
    SectionResult,
    TimelineEvent,
)
from analyze.scan import Job
from reports.document import (
    Block,
    Bullets,
    Callout,
    Code,
    Details,
    ExampleLink,
    Inline,
    Marked,
    Paragraph,
    Public,
    Section,
    Span,
    Strong,
)
from reports.locale import Phrase, join_clauses, join_list, join_sentences, tr, trc, trn

PROMISES = Public("promises")  # the anchor
WORDED = ("message", "title", "fix")
_UNITS = {
    "examples": tr("examples"),
    "tokens": trc("unit", "tokens"),
    "batches": tr("batches"),
    "steps": tr("steps"),
}
STATES = {
    "broken": tr("Broken: "),
    "proven": tr("Proven: "),
    "watched": tr("Only watched: "),
    "unchecked": tr("Not checked: "),
}
_SIDES = {
    "source": tr("Source: "),
    "text": tr("Text: "),
    "input": tr("Input: "),
    "decoder_input": tr("Decoder input: "),
    "labels": tr("Labels: "),
}


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [] if dump.groups else evidence.jobs(dump, CHECKED_TARGETS)


def section(run: ReportContext) -> SectionResult:
    diagnosis, findings = run.diagnosis, run.diagnosis.findings
    blocks: list[Block] = list(map(callout, findings))
    if not findings:
        blocks.append(Paragraph(verdict(diagnosis)))
    checked: list[Block] = [promises(diagnosis)]
    if diagnosis.skipped:
        title = tr("Checks that could not run")
        checked.append(Details(title, [skipped(diagnosis)]))
    checked.append(coverage(diagnosis, tr("analyze check reads more.")))
    if run.dump.groups:
        checked.append(Paragraph(tr("The checks read whole batches, of all groups."), muted=True))
    blocks.append(Section(PROMISES, tr("What was checked"), checked))
    checks = diagnosis.to_data()
    data = {"checks": checks, "findings": checks.pop("findings"), "skipped": checks.pop("skipped")}
    # Wording until the report is finished: a message may name a split or a tensor.
    for told, finding in zip(data["findings"], findings, strict=True):
        told |= {name: getattr(finding, name) for name in WORDED}
    moments = [_moment(finding) for finding in findings if finding.severity != "note"]
    return SectionResult(tr("Findings"), blocks, top_data=data, moments=moments)


def _moment(finding: Finding) -> TimelineEvent:
    certainty = tr("Proven: ") if finding.confirmed else tr("A suspicion: ")
    return TimelineEvent(
        finding.first_step,
        tr("{certainty}{title}.", certainty=certainty, title=finding.title),
        last_step=finding.last_step,
        level=finding.severity,
        headline=finding.title,
        advice=finding.fix,
        link=Public(finding.code),
    )


def terminal_blocks(diagnosis: Diagnosis) -> list[Block]:
    blocks: list[Block] = [callout(finding) for finding in diagnosis.findings]
    if not diagnosis.has_fault():
        blocks.append(promises(diagnosis))
    if diagnosis.skipped:
        blocks += [Paragraph(tr("Could not run:")), skipped(diagnosis)]
    more = tr("Raise --sample to read more.")
    return [*blocks, coverage(diagnosis, more), Paragraph(Strong(verdict(diagnosis)))]


def verdict(diagnosis: Diagnosis) -> Phrase:
    findings, unrun = diagnosis.findings, len(diagnosis.skipped)
    if not diagnosis.readable and not diagnosis.has_fault():
        if not diagnosis.examples:
            return tr("No verdict: the dump has no record that can be read.")
        return tr("No verdict: most of the dump's files are damaged or missing.")
    if diagnosis.lost_files and not diagnosis.has_fault():
        return trn(
            "The dump is incomplete: {n:,} file is damaged or missing. The rest shows no error.",
            "The dump is incomplete: {n:,} files are damaged or missing. The rest shows no error.",
            diagnosis.lost_files,
        )
    if not findings:
        passed = tr("{count} checks passed.", count=len(diagnosis.passed))
        return join_sentences(
            [passed, tr("{count} could not run.", count=unrun) if unrun else None]
        )
    errors, warnings, notes = (sum(f.severity == kind for f in findings) for kind in SEVERITIES)
    counts = join_clauses(
        [
            trn("{n} error", "{n} errors", errors) if errors else None,
            trn("{n} warning", "{n} warnings", warnings) if warnings else None,
            trn("{n} note", "{n} notes", notes) if notes else None,
        ]
    )
    found = tr("{counts}: {title}.", counts=counts, title=findings[0].title)
    if len(findings) > 1:
        found = tr("{counts}. The first: {title}.", counts=counts, title=findings[0].title)
    return join_sentences(
        [found, tr("Checks that could not run: {count}.", count=unrun) if unrun else None]
    )


def promises(diagnosis: Diagnosis) -> Bullets:
    """A line for each promise: how far it was shown, and what would show more."""
    lines: list[Inline] = []
    for state, word in STATES.items():
        for promise in (item for item in diagnosis.promises if item.state == state):
            ran = len(promise.confirmed + promise.watched + promise.broken)
            parts = [
                tr("{title}.", title=promise.title),
                tr("{ran} of {total} checks ran.", ran=ran, total=ran + len(promise.skipped))
                if ran and promise.skipped
                else None,
            ]
            if promise.options and state != "broken":
                options = join_list(map(Public, promise.options))
                parts.append(tr("To check more, record with {options}", options=options))
            lines.append((Strong(word), join_sentences(parts)))
    return Bullets(lines)


def callout(finding: Finding) -> Callout:
    blocks: list[Block] = [Paragraph(finding.message), Paragraph(_extent(finding))]
    if finding.example:
        blocks += _example(finding.example)
    if finding.symptoms:
        blocks.append(Paragraph((tr("It also explains "), *_codes(finding.symptoms))))
    blocks.append(Paragraph((Strong(tr("Usual fix: ")), finding.fix)))
    return Callout(finding.severity, finding.title, blocks, Public(finding.code))


def _codes(codes: Sequence[str]) -> Sequence[Span]:
    return [span for code in codes for span in (Public(", "), Code(Public(code)))][1:]


def _extent(finding: Finding) -> Inline:
    first, last, unit = finding.first_step, finding.last_step, finding.unit
    count, total = finding.affected, finding.examined
    when = tr("at step {step:,}", step=first)
    if last > first:
        when = tr("from step {first:,} to {last:,}", first=first, last=last)
    certainty = tr("Proven: ") if finding.confirmed else tr("A suspicion: ")
    return Strong(certainty), tr(
        "{count:,} of the {total:,} {unit} examined ({share:.0%}), {when}.",
        count=count,
        total=total,
        unit=_UNITS[unit],
        share=count / total,
        when=when,
    )


def _example(example: FindingExample) -> list[Block]:
    where = tr(
        "Example {example_id} at step {step:,}", example_id=example.example_id, step=example.step
    )
    lines: list[Inline] = [
        (
            _SIDES[line.side],
            *((Marked if marked else str)(run.replace("\n", "↵")) for run, marked in line.runs),
        )
        for line in example.lines
    ]
    return [
        Paragraph(ExampleLink(example.key, where, example.positions), muted=True),
        Bullets(lines),
    ]


def skipped(diagnosis: Diagnosis) -> Bullets:
    """Checks that lack the same thing share a line."""
    by_reason: dict[Phrase, list[str]] = {}
    for item in diagnosis.skipped:
        by_reason.setdefault(item.reason, []).append(item.code)
    return Bullets([(*_codes(codes), tr(": "), why) for why, codes in by_reason.items()])


def coverage(diagnosis: Diagnosis, for_more: Phrase) -> Paragraph:
    read, recorded, split = diagnosis.examples, diagnosis.recorded_examples, diagnosis.split
    said = [tr("The checks read all {read:,} recorded {split} examples.", read=read, split=split)]
    if read < recorded:
        part = tr(
            "The checks read {read:,} of {recorded:,} recorded {split} examples, from all stages "
            "of the run.",
            read=read,
            recorded=recorded,
            split=split,
        )
        said = [part, for_more]
    if notice := partial_notice(diagnosis.scored_fraction):
        said.append(notice)
    if lost := diagnosis.lost_files:
        said.append(
            trn("{n:,} file is damaged or missing.", "{n:,} files are damaged or missing.", lost)
        )
    if diagnosis.ignored:
        said.append(
            tr("Found but ignored: {codes}.", codes=join_list(map(Public, diagnosis.ignored)))
        )
    return Paragraph(join_sentences(said), muted=True)
