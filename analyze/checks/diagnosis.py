"""Run the checks on a dump, and fold symptoms under their causes."""

import difflib
from collections.abc import Iterable, Mapping

from analyze.checks.catalog import BY_CATEGORY, CHECKS, CODES, SYMPTOMS, UNEXPLAINED, holds
from analyze.checks.evidence import Evidence
from analyze.checks.excerpt import excerpt
from analyze.checks.findings import SEVERITIES, CannotRun, Diagnosis, Finding, Skipped
from analyze.checks.promises import Category, State
from analyze.checks.rule import Check, Detection, Fix, Outcome, Passed, Verified
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.objectives import kind_of
from analyze.scan.sampling import SAMPLE_TARGETS
from reports.locale import Phrase


def known_codes(codes: Iterable[str]) -> frozenset[str]:
    """The codes, each of which may be a list with commas. A misspelled one raises."""
    names = frozenset(name.strip() for code in codes for name in code.split(",")) - {""}
    for name in sorted(names - set(CODES)):
        close = difflib.get_close_matches(name, CODES, 1)
        hint = f"did you mean {close[0]}?" if close else f"the codes are {', '.join(CODES)}"
        raise RanklensError(f"there is no check {name!r}: {hint}")
    return names


def diagnose(
    dump: Dump,
    ignore: Iterable[str] = (),
    sample: int = SAMPLE_TARGETS,
    *,
    withheld: Mapping[str, Phrase] | None = None,
    views: Mapping[str, Dump] | None = None,
) -> Diagnosis:
    """Check whole batches with about `sample` targets in all, which is all of a short run.

    A code in `ignore` is left out, and so are the symptoms that it explains. One in `withheld`
    is not run, for the reason given, and one in `views` reads that part of the run instead.
    """
    ignored = known_codes([ignore] if isinstance(ignore, str) else ignore)
    dump = dump.ungrouped()
    evidence = Evidence(dump, sample)
    checks = {check.code: check for check in CHECKS if holds(check, dump.task, kind_of(dump))}
    unrun = {code: Skipped(code, reason) for code, reason in (withheld or {}).items()}
    of_view = {view: Evidence(view, sample) for view in set((views or {}).values())}
    own = dict.fromkeys(checks, evidence) | {c: of_view[v] for c, v in (views or {}).items()}
    outcomes = {code: unrun.get(code) or _run(check, own[code]) for code, check in checks.items()}
    found = {code: item for code, item in outcomes.items() if isinstance(item, Detection)}
    skipped = [item for item in outcomes.values() if isinstance(item, Skipped)]
    causes = _fold(found)
    findings = [
        _finding(own[code], checks[code], found[code], symptoms)
        for code, symptoms in causes.items()
        if code not in ignored
    ]
    findings.sort(key=lambda item: (SEVERITIES.index(item.severity), not item.confirmed))
    readable = evidence.examples > 0 and not dump.mostly_lost
    promised = [name for name, own in BY_CATEGORY.items() if any(c.code in checks for c in own)]
    return Diagnosis(
        tuple(findings),
        tuple(item for item in skipped if item.code not in ignored),
        tuple(code for code, item in outcomes.items() if isinstance(item, Verified | Passed)),
        tuple(code for code in causes if code in ignored),
        evidence.split,
        evidence.examples,
        evidence.recorded_examples,
        tuple(_promise(name, outcomes, readable) for name in promised),
        dump.lost_files,
        readable,
        dump.scored_fraction,
    )


def _run(check: Check, evidence: Evidence) -> Outcome | Skipped:
    try:
        return check.detect(evidence) or Passed()
    except CannotRun as error:
        return Skipped(check.code, error.reason, error.option)


def _promise(name: str, outcomes: Mapping[str, Outcome | Skipped], readable: bool) -> Category:
    """It is proven if a check proved its part, and no option would have shown more."""
    own = {
        check.code: outcomes[check.code] for check in BY_CATEGORY[name] if check.code in outcomes
    }

    def codes(kind: type) -> tuple[str, ...]:
        return tuple(code for code, item in own.items() if isinstance(item, kind))

    broken = tuple(
        code
        for code, item in own.items()
        if isinstance(item, Detection) and item.severity != "note"
    )
    notes = tuple(code for code in codes(Detection) if code not in broken)
    confirmed, watched = (codes(Verified), codes(Passed) + notes) if readable else ((), ())
    wanted = (item.option for item in own.values() if isinstance(item, Passed | Skipped))
    options = tuple(dict.fromkeys(filter(None, wanted)))
    state: State = "watched" if confirmed or watched else "unchecked"
    if broken or (confirmed and not options and not notes):
        state = "broken" if broken else "proven"
    return Category(name, state, confirmed, watched, broken, codes(Skipped), options)


def _fold(found: dict[str, Detection]) -> dict[str, list[str]]:
    """Each cause, with its symptoms."""
    causes: dict[str, list[str]] = {code: [] for code in found}
    for cause, symptoms in SYMPTOMS.items():
        for symptom in (*symptoms, *(found[cause].explains if cause in found else ())):
            if cause not in causes or symptom not in causes or symptom in found[cause].yields_to:
                continue
            if symptom in found[cause].explains or _explains(found[cause], found[symptom]):
                causes[cause] += [symptom, *causes.pop(symptom)]
    if UNEXPLAINED in causes:
        others = (code for code in causes if code != UNEXPLAINED)
        step = found[UNEXPLAINED].spread.first_step
        if cause := next((code for code in others if _accounts_for(found[code], step)), ""):
            causes[cause] += [UNEXPLAINED, *causes.pop(UNEXPLAINED)]
    return causes


def _accounts_for(cause: Detection, step: int) -> bool:
    """A fault may take effect at any later step, and be recorded only a while after it began."""
    if cause.severity == "note":
        return step / 2 <= cause.spread.first_step <= 2 * step
    return cause.spread.first_step <= 2 * step + 8


def _explains(cause: Detection, symptom: Detection) -> bool:
    if cause.severity == "note":
        return False
    if symptom.severity == "note" and symptom.spread.share < 0.5:
        return True
    if cause.rows and symptom.rows:
        return cause.spread.share > 0.5 or 2 * len(symptom.rows & cause.rows) > len(symptom.rows)
    # What was there before the cause is not its doing, unless the cause takes time to show.
    return not cause.confirmed or symptom.spread.first_step >= cause.spread.first_step / 2 - 4


def _finding(evidence: Evidence, check: Check, found: Detection, symptoms: list[str]) -> Finding:
    spread, fix = found.spread, Fix.of(found.fix or check.remedy).worded_for(evidence.trainer)
    return Finding(
        check.code, found.severity, check.title, found.message, fix, found.confirmed,
        spread.first_step, spread.last_step, spread.affected, spread.examined, spread.unit,
        excerpt(evidence, found.row, found.marks) if found.row else None, tuple(symptoms),
    )  # fmt: skip
