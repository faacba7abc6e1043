"""Run the checks on a dump, and list symptoms under their causes."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from analyze.checks.catalog import (
    ABOUT_TRAINING,
    BY_CATEGORY,
    CHECKS,
    CODES,
    RESULT_CODES,
    SYMPTOMS,
    UNEXPLAINED,
    applies,
)
from analyze.checks.evidence import NO_TRAINING, CannotRun, Evidence
from analyze.checks.excerpt import excerpt
from analyze.checks.extent import Extent
from analyze.checks.findings import SEVERITIES, Category, CategoryState, Diagnosis, Finding, Skipped
from analyze.checks.frameworks import framework_fix
from analyze.checks.limits import describe_best, limits
from analyze.checks.rule import Check, Detection, Fix, Outcome, Passed, Verified
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.objectives import kind_of
from analyze.progress import track
from analyze.scan.sampling import SAMPLE_TARGETS
from dumper import format as fmt
from reports.locale import Phrase, tr


def known_codes(codes: Iterable[str]) -> frozenset[str]:
    """Parse check codes, and raise `RanklensError` for one that does not exist.

    Args:
        codes: One code or several. Each may also be a list with commas.
    """
    listed = codes if isinstance(codes, str) else ",".join(codes)
    names = frozenset(name.strip() for name in listed.split(",")) - {""}
    for name in sorted(names - set(CODES)):
        hint = tr("the codes are {codes}", codes=", ".join(CODES))
        if close := difflib.get_close_matches(name, CODES, 1):
            hint = tr("did you mean {code}?", code=close[0])
        raise RanklensError(tr("there is no check {name!r}: {hint}", name=name, hint=hint))
    return names


def diagnose(
    dump: Dump,
    ignore: Iterable[str] = (),
    sample: int = SAMPLE_TARGETS,
    *,
    withheld: Mapping[str, Phrase] | None = None,
    views: Mapping[str, Dump] | None = None,
) -> Diagnosis:
    """Run every check that applies to a run, as `analyze check` and the report do.

    Args:
        dump: The run, from `analyze.load`.
        ignore: Codes to leave out, together with the symptoms that they explain.
        sample: About how many targets to read, in whole batches. A smaller dump is read whole.
        withheld: Codes that are not to be run, each with the reason.
        views: Codes that are to read another part of the run than `dump`.

    Example:
        >>> diagnosis = analyze.diagnose(analyze.load("dumps"))
        >>> for finding in diagnosis.findings:
        ...     print(finding.severity, finding.code, finding.message)
    """
    ignored, views = known_codes(ignore), dict(views or {})
    if dump.groups:  # causes show in whole batches, but results are those of the chosen groups
        views |= dict.fromkeys(RESULT_CODES, dump)
    dump = dump.ungrouped()
    evidence = {view: Evidence(view, sample, ignored) for view in {dump, *views.values()}}
    checks = {check.code: check for check in CHECKS if applies(check, dump.task, kind_of(dump))}
    own = {code: evidence[views.get(code, dump)] for code in checks}
    unrun = {code: Skipped(code, reason) for code, reason in (withheld or {}).items()}
    outcomes = {
        code: unrun.get(code) or _run(check, own[code])
        for code, check in track(checks.items(), tr("running the checks"))
    }
    unused = {"resume"} if len(dump.attempts) < 2 else set()
    if evidence[dump].split == fmt.CORPUS:
        outcomes, unused = _for_corpus(evidence[dump], outcomes), set(ABOUT_TRAINING)
    found = {code: item for code, item in outcomes.items() if isinstance(item, Detection)}
    skipped = [item for item in outcomes.values() if isinstance(item, Skipped)]
    causes = _fold(found)
    findings = [
        _finding(own[code], checks[code], found[code], symptoms)
        for code, symptoms in causes.items()
        if code not in ignored
    ]
    findings.sort(key=lambda item: (SEVERITIES.index(item.severity), not item.confirmed))
    readable = evidence[dump].examples > 0 and not dump.mostly_lost
    categories = (
        _category(name, of_category, readable, name not in unused)
        for name, members in BY_CATEGORY.items()
        if (of_category := {c.code: outcomes[c.code] for c in members if c.code in outcomes})
    )
    diagnosis = Diagnosis(
        tuple(findings),
        tuple(item for item in skipped if item.code not in ignored),
        tuple(code for code, item in outcomes.items() if isinstance(item, Verified | Passed)),
        tuple(code for code in causes if code in ignored),
        evidence[dump].split,
        evidence[dump].examples,
        evidence[dump].recorded_examples,
        tuple(categories),
        dump.lost_files,
        readable,
        dump.scored_fraction,
    )
    if not readable or diagnosis.split != fmt.TRAIN or "overfitting" not in own.keys() - unrun:
        return diagnosis
    learning, problems = own["overfitting"].learning, {item.code for item in diagnosis.problems}
    return replace(
        diagnosis,
        limits=tuple(limits(learning, diagnosis.skipped, problems)),
        best_checkpoint=describe_best(learning.checkpoints, diagnosis.findings),
    )


def _run(check: Check, evidence: Evidence) -> Outcome | Skipped:
    try:
        return check.detect(evidence) or Passed()
    except CannotRun as error:
        return Skipped(check.code, error.reason, error.option)


def _for_corpus(
    evidence: Evidence, outcomes: dict[str, Outcome | Skipped]
) -> dict[str, Outcome | Skipped]:
    """Adapt the outcomes to `analyze score`, which has no training and no recorder options."""
    dump, kept = evidence.dump, dict[str, Outcome | Skipped]()
    for code, item in outcomes.items():
        if isinstance(item, Detection) and item.rows and item.spread.unit == "examples":
            whole = Extent(dump.first_step, dump.last_step, len(item.rows), evidence.examples)
            kept[code] = replace(item, spread=whole)
        elif not (isinstance(item, Skipped) and (item.option or item.reason == NO_TRAINING)):
            kept[code] = Passed() if isinstance(item, Passed) else item
    return kept


def _category(
    name: str, outcomes: Mapping[str, Outcome | Skipped], readable: bool, applies: bool
) -> Category:
    def codes(kind: type) -> tuple[str, ...]:
        return tuple(code for code, item in outcomes.items() if isinstance(item, kind))

    notes = tuple(code for code in outcomes if getattr(outcomes[code], "severity", "") == "note")
    broken = tuple(code for code in codes(Detection) if code not in notes)
    verified, passed = (codes(Verified), codes(Passed) + notes) if readable else ((), ())
    wanted = (item.option for item in outcomes.values() if isinstance(item, Passed | Skipped))
    options = tuple(dict.fromkeys(filter(None, wanted)))
    state: CategoryState = "watched" if verified or passed else "unchecked"
    if broken or (verified and not options and not notes):
        state = "broken" if broken else "proven"
    return Category(
        name, verified, passed, broken, codes(Skipped), options, state, applies or bool(broken)
    )


def _fold(found: dict[str, Detection]) -> dict[str, list[str]]:
    """Each cause, with its symptoms."""
    causes: dict[str, list[str]] = {code: [] for code in found}
    for code in (code for code in dict.fromkeys((*SYMPTOMS, *RESULT_CODES)) if code in causes):
        cause = found[code]
        for symptom in (*SYMPTOMS.get(code, ()), *cause.explains):
            if symptom not in causes or symptom in cause.yields_to:
                continue
            # A cause that is only suspected must not hide that the model got worse.
            if not cause.confirmed and {symptom, *causes[symptom]}.intersection(RESULT_CODES):
                continue
            if symptom in cause.explains or _explains(cause, found[symptom]):
                causes[code] += [symptom, *causes.pop(symptom)]
    if UNEXPLAINED in causes:
        others = (code for code in causes if code not in (UNEXPLAINED, *RESULT_CODES))
        step = found[UNEXPLAINED].spread.first_step
        if code := next((code for code in others if _accounts_for(code, found[code], step)), ""):
            causes[code] += [UNEXPLAINED, *causes.pop(UNEXPLAINED)]
    return causes


def _accounts_for(code: str, cause: Detection, step: int) -> bool:
    """A fault may take effect at any later step, and be recorded only a while after it began."""
    if cause.severity == "note":  # a note about a few rows cannot move the loss of the run
        is_wide = code == "data-not-shuffled" or cause.spread.fraction > 0.5
        return is_wide and step / 2 <= cause.spread.first_step <= 2 * step
    return cause.spread.first_step <= 2 * step + 8


def _explains(cause: Detection, symptom: Detection) -> bool:
    if cause.severity == "note":
        return False
    if symptom.severity == "note" and symptom.spread.fraction < 0.5:
        return True
    if cause.rows and symptom.rows:
        return cause.spread.fraction > 0.5 or 2 * len(symptom.rows & cause.rows) > len(symptom.rows)
    # A cause does not explain what began before it, unless the cause takes time to show.
    return not cause.confirmed or symptom.spread.first_step >= cause.spread.first_step / 2 - 4


def _finding(evidence: Evidence, check: Check, found: Detection, symptoms: list[str]) -> Finding:
    usual_fix = Fix.of(found.fix or check.fix).worded_for(evidence.trainer)
    return Finding(
        code=check.code,
        severity=found.severity,
        title=found.title or check.title,
        message=found.message,
        fix=framework_fix(evidence.framework, check.code) or usual_fix,
        confirmed=found.confirmed,
        example=excerpt(evidence, found.row, found.marks) if found.row else found.example,
        symptoms=tuple(symptoms),
        **vars(found.spread),
    )
