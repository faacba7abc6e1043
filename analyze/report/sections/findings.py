"""The findings as a section of the report, and as `analyze check` and `preflight` print them."""

import re
from collections.abc import Sequence

from analyze.checks import evidence
from analyze.checks.catalog import RESULT_CODES
from analyze.checks.findings import SEVERITIES, Category, Diagnosis, Finding, FindingExample
from analyze.dump import Dump
from analyze.dump.loading import partial_notice
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, ReportOptions, SectionResult, TimelineEvent
from analyze.scan import Job
from analyze.scan.sampling import SAMPLE_TARGETS
from dumper.format import CORPUS, TRAIN, spell_option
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
    SectionLink,
    Span,
    Strong,
)
from reports.locale import Phrase, join_clauses, join_list, join_sentences, tr, trc, trn

CATEGORIES_ANCHOR = Public("what-was-checked")
PHRASE_KEYS = ("message", "title", "fix")  # of a finding's JSON
_ABOUT_PROBES = re.compile(r"probe|fixed (training|held-out) rows|general prompts")
_UNITS = {
    "examples": trc("unit", "examples"),
    "tokens": trc("unit", "tokens"),
    "batches": trc("unit", "batches"),
    "steps": trc("unit", "steps"),
}
_SIDES = {
    "source": tr("Source: "),
    "text": tr("Text: "),
    "input": tr("Input: "),
    "decoder_input": tr("Decoder input: "),
    "labels": tr("Labels: "),
    "prompt": tr("Prompt: "),
    "before": tr("Before: "),
    "after": tr("After: "),
    "reference": tr("Reference: "),
}


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [] if dump.groups else evidence.jobs(dump, SAMPLE_TARGETS)


def section(run: ReportContext) -> SectionResult:
    diagnosis, findings = run.diagnosis, run.diagnosis.findings
    blocks: list[Block] = [callout(finding, diagnosis.split) for finding in findings]
    blocks = blocks or [Paragraph(verdict(diagnosis))]
    checked: list[Block] = [categories(diagnosis)]
    if not_run := count_not_run(diagnosis):
        checked.append(Details(not_run, [list_not_run(run.dump, diagnosis)]))
    checked += [*_how_to_check_more(run.dump, diagnosis), _coverage(diagnosis)]
    if run.dump.groups:
        whole = tr("The checks read whole batches, so they cover all groups.")
        checked.append(Paragraph(whole, muted=True))
    blocks.append(Section(CATEGORIES_ANCHOR, tr("What was checked"), checked))
    checks = diagnosis.to_data()
    data = {"checks": checks, "findings": checks.pop("findings"), "skipped": checks.pop("skipped")}
    # These stay phrases until the report is finished, since --no-text must hide names in them.
    for entry, finding in zip(data["findings"], findings, strict=True):
        entry |= {name: getattr(finding, name) for name in PHRASE_KEYS}
    events = list(map(_event, diagnosis.problems))
    return SectionResult(tr("Findings"), blocks, top_data=data, moments=events)


def _event(finding: Finding) -> TimelineEvent:
    return TimelineEvent(
        finding.first_step,
        tr("{title}.", title=headline(finding)),
        last_step=finding.last_step,
        level=finding.severity,
        headline=headline(finding),
        link=Public(finding.code),
    )


def main_problem(diagnosis: Diagnosis) -> Finding | None:
    """The first error or, among warnings, a bad result before any possible cause of it."""
    problems = diagnosis.problems
    first = (f for f in problems if f.severity == "error" or f.code in RESULT_CODES)
    return next(first, problems[0] if problems else None)


def headline(finding: Finding) -> Phrase:
    """A finding's title, with its certainty."""
    return finding.title if finding.confirmed else tr("{title} (suspected)", title=finding.title)


def leak_warning(run: ReportContext) -> list[Block]:
    """A leaked evaluation set looks like good generalization, so say so beside its metrics."""
    text = tr("The model was trained on evaluation examples, so these metrics may be too good.")
    return [
        Callout("warning", SectionLink(Public(finding.code), finding.title), [Paragraph(text)])
        for finding in run.diagnosis.findings
        if finding.code == "eval-in-train"
    ]


def closing_blocks(dump: Dump, diagnosis: Diagnosis, verbose: bool = False) -> list[Block]:
    """What `analyze check` prints after the findings.

    Args:
        dump: The run that was checked.
        diagnosis: The result of the checks.
        verbose: Whether to list each check that could not run, and not only count them.
    """
    blocks = _explain_probes(diagnosis)
    blocks += [categories(diagnosis)] if diagnosis.readable else []
    if not_run := count_not_run(diagnosis):
        hint = None if verbose else tr("--verbose lists them.")
        blocks.append(Paragraph(join_sentences([not_run, hint])))
        blocks += [list_not_run(dump, diagnosis)] * verbose
    blocks += _how_to_check_more(dump, diagnosis)
    blocks.append(_coverage(diagnosis))
    blocks += [Paragraph(text) for text in (*diagnosis.limits, diagnosis.best_checkpoint) if text]
    return [*blocks, Paragraph(Strong(verdict(diagnosis)))]


def _explain_probes(diagnosis: Diagnosis) -> list[Block]:
    """Say what a probe is, if the output shows one or speaks of them."""
    findings = diagnosis.findings
    said = " ".join(text.en for text in (*(f.message for f in findings), *diagnosis.limits))
    if not (_ABOUT_PROBES.search(said) or any(f.example and not f.example.key for f in findings)):
        return []
    text = tr(
        "A probe is an example that is scored again and again during training. By default, "
        "ranklens picks some training rows and held-out rows, and adds general prompts of its own."
    )
    return [Paragraph(text, muted=True)]


def verdict(diagnosis: Diagnosis) -> Phrase:
    """The result of all checks in one line."""
    findings = diagnosis.findings
    if not diagnosis.readable and not diagnosis.has_fault():
        if not diagnosis.examples:
            return tr("No verdict: the dump has no record that can be read.")
        return tr("No verdict: most of the dump's files are corrupted or missing.")
    if diagnosis.lost_files and not diagnosis.has_fault():
        return trn(
            "The dump is incomplete: {n:,} file is corrupted or missing. The rest shows no error.",
            "The dump is incomplete: {n:,} files are corrupted or missing. The rest shows no "
            "error.",
            diagnosis.lost_files,
        )
    if not findings:
        passed = len(diagnosis.passed)
        clear = trn("No problem found by {n} check.", "No problem found by {n} checks.", passed)
        return join_sentences([clear, count_not_run(diagnosis)])
    counts, title = count_by_severity(findings), headline(findings[0])
    if len(findings) == 1:
        return tr("{counts}: {title}.", counts=counts, title=title)
    return tr("{counts}. The most important: {title}.", counts=counts, title=title)


def count_by_severity(findings: Sequence[Finding]) -> Phrase:
    """A phrase such as "1 error, 2 warnings"."""
    errors, warnings, notes = (sum(f.severity == kind for f in findings) for kind in SEVERITIES)
    return join_clauses(
        [
            trn("{n} error", "{n} errors", errors) if errors else None,
            trn("{n} warning", "{n} warnings", warnings) if warnings else None,
            trn("{n} note", "{n} notes", notes) if notes else None,
        ]
    )


def categories(diagnosis: Diagnosis) -> Bullets:
    """A line for each category of checks that applies to the run."""
    return Bullets([_category_line(diagnosis, c) for c in diagnosis.promises if c.applies])


def in_brief(diagnosis: Diagnosis) -> Phrase:
    """The categories in which no problem was found, and those that were not checked."""
    shown, said = [category for category in diagnosis.promises if category.applies], []
    if clear := [c.title for c in shown if c.state in ("proven", "watched")]:
        said.append(tr("No problem found in: {categories}.", categories=join_list(clear)))
    if unchecked := [c.title for c in shown if c.state == "unchecked"]:
        said.append(tr("Not checked: {categories}.", categories=join_list(unchecked)))
    return join_sentences(said)


def _category_line(diagnosis: Diagnosis, category: Category) -> Phrase:
    result, broken = tr("no problem found"), set(category.broken)
    if count := sum(finding.code in broken for finding in diagnosis.problems):
        result = trn("{n} problem", "{n} problems", count)
    elif any(broken.intersection(finding.symptoms) for finding in diagnosis.findings):
        result = tr("affected by a problem in another category")
    elif broken:
        result = tr("a problem was found and ignored")
    elif category.state == "unchecked":
        reasons = [item.reason for item in diagnosis.skipped if item.code in category.skipped]
        reason = max(reasons, key=reasons.count, default=None)
        result = tr("not checked, because {reason}", reason=reason) if reason else tr("not checked")
    return tr("{category}: {result}", category=category.title, result=result)


def count_not_run(diagnosis: Diagnosis) -> Phrase | None:
    """How many checks could not run, or None if all did."""
    count = len(diagnosis.not_run)
    return trn("{n} check could not run.", "{n} checks could not run.", count) if count else None


def list_not_run(dump: Dump, diagnosis: Diagnosis) -> Bullets:
    """The checks that could not run. Those with the same reason share a line."""
    by_reason: dict[Phrase, list[str]] = {}
    for item in diagnosis.not_run:
        reason, option = item.reason, spell_option(dump.header.settings, item.option)
        if option not in reason.en:
            reason = tr("{reason} (needs {option})", reason=reason, option=Public(option))
        by_reason.setdefault(reason, []).append(item.code)
    return Bullets([(*_codes(codes), tr(": "), why) for why, codes in by_reason.items()])


def _how_to_check_more(dump: Dump, diagnosis: Diagnosis) -> list[Block]:
    options = dict.fromkeys(o for c in diagnosis.promises if c.applies for o in c.options)
    how = labels.how_to_record(dump, *options)
    if not how or diagnosis.split == CORPUS:  # `analyze score` does not take these arguments
        return []
    return [Paragraph(tr("To check more, {how}.", how=how))]


def callout(finding: Finding, split: str = TRAIN) -> Callout:
    """One finding in full: what was seen, how widely, an example and the usual fix.

    Args:
        finding: The finding.
        split: The split that was checked. The steps of a corpus only count batches, so they are
            not named.
    """
    has_steps = split != CORPUS
    blocks: list[Block] = [Paragraph(finding.message), Paragraph(_extent(finding, has_steps))]
    if finding.example:
        blocks += _example(finding.example, has_steps)
    if finding.symptoms:
        blocks.append(Paragraph((tr("This also explains: "), *_codes(finding.symptoms))))
    blocks.append(Paragraph((Strong(tr("Usual fix: ")), finding.fix)))
    return Callout(finding.severity, finding.title, blocks, Public(finding.code))


def _codes(codes: Sequence[str]) -> Sequence[Span]:
    return [span for code in codes for span in (Public(", "), Code(Public(code)))][1:]


def _extent(finding: Finding, has_steps: bool) -> Inline:
    steps = labels.steps(finding.first_step, finding.last_step)
    if has_steps and finding.unit == "steps" and finding.affected == finding.examined:
        if finding.confirmed:
            return Strong(tr("Confirmed at {steps}.", steps=steps))
        return Strong(tr("Suspected at {steps}.", steps=steps))
    extent = tr(
        "{count:,} of the {total:,} {unit} checked ({fraction:.0%})",
        count=finding.affected,
        total=finding.examined,
        unit=_UNITS[finding.unit],
        fraction=finding.affected / finding.examined,
    )
    if has_steps:
        extent = tr("{extent}, at {steps}", extent=extent, steps=steps)
    certainty = Strong(tr("Confirmed: ") if finding.confirmed else tr("Suspected: "))
    return certainty, tr("{title}.", title=extent)


def _example(example: FindingExample, has_steps: bool) -> list[Block]:
    name = example.example_id
    where = tr("Example {example_id}", example_id=name)
    if has_steps:
        where = tr("Example {example_id} at step {step:,}", example_id=name, step=example.step)
    link: Span = ExampleLink(example.key, where, example.positions)
    if not example.key:  # a default probe
        link = SectionLink(Public("probes"), tr("A probe at step {step:,}", step=example.step))
    lines: list[Inline] = [
        (
            _SIDES[line.side],
            *((Marked if marked else str)(run.replace("\n", "↵")) for run, marked in line.runs),
        )
        for line in example.lines
    ]
    blocks: list[Block] = [Paragraph(link, muted=True), Bullets(lines)]
    if not example.key and any(marked for line in example.lines for _, marked in line.runs):
        why = tr("The marked tokens of the reference have become much less likely in training.")
        blocks.append(Paragraph(why, muted=True))
    return blocks


def _coverage(diagnosis: Diagnosis) -> Paragraph:
    read, recorded, split = diagnosis.examples, diagnosis.recorded_examples, diagnosis.split
    said = [
        tr("The checks read all {read:,} recorded examples of “{split}”.", read=read, split=split)
    ]
    if read < recorded:
        said[0] = tr(
            "The checks read {read:,} of the {recorded:,} recorded examples of “{split}”, from all "
            "stages of the run. To read more, run analyze check with a larger --sample.",
            read=read,
            recorded=recorded,
            split=split,
        )
    if notice := partial_notice(diagnosis.scored_fraction):
        said.append(notice)
    if lost := diagnosis.lost_files:
        said.append(
            trn(
                "{n:,} file is corrupted or missing.", "{n:,} files are corrupted or missing.", lost
            )
        )
    if diagnosis.ignored:
        codes = join_list(map(Public, diagnosis.ignored))
        said.append(tr("Found but ignored: {codes}.", codes=codes))
    return Paragraph(join_sentences(said), muted=True)
