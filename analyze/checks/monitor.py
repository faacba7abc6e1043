"""Checking a run again and again as it grows, so that each finding is told once."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from analyze.checks.catalog import CODES
from analyze.checks.diagnosis import SAMPLE_TARGETS, diagnose
from analyze.checks.findings import SEVERITIES, Diagnosis, Finding
from analyze.dump import Dump
from dumper import format as fmt
from reports.locale import tr

# A healthy run may show these for a few steps: up to 16 while a scaler finds its scale.
_PASSING = ("non-finite", "learning-rate-zero", "weights-frozen")
_PATIENCE, _SCALER_PATIENCE = 3, 16
# A pause is so many times the CPU time since the last one, within these seconds.
_REST, _PAUSE_SECONDS = 100, (1.0, 10.0)
# New scalars alone get a glance by these checks, and all checks only so often.
_GLANCED, _GLANCE_TARGETS, _GLANCE_SECONDS = (*_PASSING, "data-repeated"), 1_000, 300.0


@dataclass
class LiveChecker:
    ignore: Iterable[str] = ()
    sample: int = SAMPLE_TARGETS
    diagnosis: Diagnosis | None = None  # the latest
    pause: float = _PAUSE_SECONDS[0]  # before the next look
    told: dict[str, int] = field(default_factory=dict)  # each code's index in SEVERITIES
    _seen: frozenset[str] = frozenset()
    _cpu: float = field(default_factory=time.process_time)
    _diagnosed: float = 0.0

    def look(self, dump: Dump, final: bool = False, since: int = 0) -> list[Finding]:
        """What is new or has become graver, of the findings that last until step `since`."""
        found = [item for item in self._find(dump, final) if item.last_step >= since]
        shortest, longest = _PAUSE_SECONDS
        before, self._cpu = self._cpu, time.process_time()
        self.pause = min(max((self._cpu - before) * _REST, shortest), longest)
        return [finding for finding in found if self._is_news(finding)]

    def has_fault(self, strict: bool = False) -> bool:
        """Whether an error was told or, with `strict`, a warning."""
        return any(level <= strict for level in self.told.values())

    def _find(self, dump: Dump, final: bool) -> list[Finding]:
        files = [file for kind in fmt.step_tables() for file in dump.files(kind)]
        new = [file for file in files if file.path not in self._seen]
        if not new and not final:
            return []
        is_first, self._seen = not self._seen, frozenset(file.path for file in files)
        is_due = is_first or final or time.monotonic() - self._diagnosed > _GLANCE_SECONDS
        if not is_due and all(f.name.kind == "steps" for f in new) and not self._glance(dump):
            return []
        self._diagnosed = time.monotonic()
        self.diagnosis = whole = diagnose(dump, self.ignore, self.sample)
        found = [item for item in whole.findings if final or not _may_pass(item, dump)]
        starts = [file.name.first_step for file in new if file.name.kind == "records"]
        if starts and not is_first and whole.examples < whole.recorded_examples:
            # The sample of a long run may well miss its newest batches. Steps are all read.
            newest = replace(dump.select(steps=(min(starts), None)), cache=False)
            recent = diagnose(newest, self.ignore, self.sample).findings
            found += [item for item in recent if item.confirmed and item.unit == "examples"]
        return found

    def _glance(self, dump: Dump) -> bool:
        """Whether the scalars show anything that may be news."""
        others = dict.fromkeys(set(CODES) - set(_GLANCED), tr("no batch is new"))
        seen = diagnose(dump, self.ignore, _GLANCE_TARGETS, withheld=others).findings
        return any(self._is_untold(finding) for finding in seen)

    def _is_untold(self, finding: Finding) -> bool:
        return SEVERITIES.index(finding.severity) < self.told.get(finding.code, len(SEVERITIES))

    def _is_news(self, finding: Finding) -> bool:
        if not self._is_untold(finding):
            return False
        level = SEVERITIES.index(finding.severity)
        for code in (finding.code, *finding.symptoms):
            self.told[code] = min(level, self.told.get(code, level))
        return True


def _may_pass(finding: Finding, dump: Dump) -> bool:
    """Whether it is too young to tell from what a healthy run gets over."""
    if finding.code not in _PASSING or finding.unit != "steps":
        return False
    age = dump.last_step - finding.first_step + 1
    if age <= _PATIENCE or age > _SCALER_PATIENCE:
        return age <= _PATIENCE
    recent = dump.select(steps=(finding.first_step, None)).scalars
    return not recent.filter(name=fmt.SKIPPED, value=1).head(1).collect().is_empty()
