"""Check a run repeatedly while it is recorded, and report each finding once."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from analyze.checks.catalog import CODES
from analyze.checks.diagnosis import diagnose
from analyze.checks.findings import SEVERITIES, Diagnosis, Finding
from analyze.dump import Dump
from analyze.scan.sampling import SAMPLE_TARGETS
from dumper import format as fmt
from reports.locale import tr

# A healthy run can show these for a few steps: up to 16 while a GradScaler finds its scale.
_TRANSIENT_CODES = ("non-finite", "learning-rate-zero", "weights-frozen")
_PATIENCE, _SCALER_PATIENCE = 3, 16
# The pause between checks is this many times the CPU time of the last one, within these limits.
_PAUSE_FACTOR, _MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 100, 1.0, 10.0
# While only scalars are new, only these checks run. They need no rows, so the sample is tiny.
_SCALAR_CODES, _SCALAR_SAMPLE = (*_TRANSIENT_CODES, "data-repeated"), 1_000
_FULL_CHECK_SECONDS = 300.0


@dataclass
class LiveChecker:
    """Runs the checks on a growing dump, for the guard and for `analyze check --follow`.

    Args:
        ignore: Codes to leave out.
        sample: About how many targets each check reads.

    Attributes:
        diagnosis: The latest result of all checks.
        pause: How many seconds the caller should wait before the next `new_findings`.
    """

    ignore: Iterable[str] = ()
    sample: int = SAMPLE_TARGETS
    diagnosis: Diagnosis | None = None
    pause: float = _MIN_PAUSE_SECONDS
    _reported: dict[str, int] = field(default_factory=dict)  # each code's index in SEVERITIES
    _seen_files: frozenset[str] = frozenset()
    _cpu_time: float = field(default_factory=time.process_time)
    _last_full_check: float = 0.0

    def new_findings(self, dump: Dump, final: bool = False, since: int = 0) -> list[Finding]:
        """The findings that have not been reported yet, or have become more severe.

        Args:
            dump: The run as it is now.
            final: Whether the run has ended, so that no finding can still go away.
            since: Findings that end before this step are left out.
        """
        new = []
        for finding in self._check(dump, final):
            if finding.last_step >= since and self._is_new(finding):
                new.append(finding)
                level = SEVERITIES.index(finding.severity)
                for code in (finding.code, *finding.symptoms):
                    self._reported[code] = min(level, self._reported.get(code, level))
        before, self._cpu_time = self._cpu_time, time.process_time()
        pause = (self._cpu_time - before) * _PAUSE_FACTOR
        self.pause = min(max(pause, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS)
        return new

    def has_fault(self, strict: bool = False) -> bool:
        """Whether an error was reported or, with `strict`, a warning."""
        return any(level <= strict for level in self._reported.values())

    def _check(self, dump: Dump, final: bool) -> list[Finding]:
        files = [file for kind in fmt.step_tables() for file in dump.files(kind)]
        new = [file for file in files if file.path not in self._seen_files]
        if not new and not final:
            return []
        is_first, self._seen_files = not self._seen_files, frozenset(file.path for file in files)
        is_due = is_first or final or time.monotonic() - self._last_full_check > _FULL_CHECK_SECONDS
        only_scalars = all(file.name.kind == "steps" for file in new)
        if not is_due and only_scalars and not self._scalars_show_news(dump):
            return []
        self._last_full_check = time.monotonic()
        self.diagnosis = whole = diagnose(dump, self.ignore, self.sample)
        found = [item for item in whole.findings if final or not _may_be_transient(item, dump)]
        starts = [file.name.first_step for file in new if file.name.kind == "records"]
        if starts and not is_first and whole.examples < whole.recorded_examples:
            # The sample of a long run can miss its newest batches, so check those separately.
            newest = replace(dump.select(steps=(min(starts), None)), cache=False)
            recent = diagnose(newest, self.ignore, self.sample).findings
            found += [item for item in recent if item.confirmed and item.unit == "examples"]
        return found

    def _scalars_show_news(self, dump: Dump) -> bool:
        others = dict.fromkeys(set(CODES) - set(_SCALAR_CODES), tr("no new batch was recorded"))
        found = diagnose(dump, self.ignore, _SCALAR_SAMPLE, withheld=others).findings
        return any(map(self._is_new, found))

    def _is_new(self, finding: Finding) -> bool:
        reported = self._reported.get(finding.code, len(SEVERITIES))
        return SEVERITIES.index(finding.severity) < reported


def _may_be_transient(finding: Finding, dump: Dump) -> bool:
    """Whether the finding is so recent that a healthy run could still recover from it."""
    if finding.code not in _TRANSIENT_CODES or finding.unit != "steps":
        return False
    age = dump.last_step - finding.first_step + 1
    if age <= _PATIENCE or age > _SCALER_PATIENCE:
        return age <= _PATIENCE
    recent = dump.select(steps=(finding.first_step, None)).scalars
    return not recent.filter(name=fmt.SKIPPED, value=1).head(1).collect().is_empty()
