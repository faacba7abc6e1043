"""What a section of the report receives, and what it returns.

A section is a module in `sections/` that is listed in `build.SECTIONS` and has the function

    def section(run: ReportContext) -> SectionResult | None

If it scans the dump, it should also have `jobs(dump, options)`, so that the report reads the files
only once. It does not have to handle `--no-text`: `analyze.report.privacy` does that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from analyze.checks.diagnosis import diagnose
from analyze.checks.findings import Diagnosis
from analyze.errors import RanklensError
from analyze.stats.run_metrics import RunMetrics
from reports.document import Block, Level, Text
from reports.locale import languages, tr


def require_language(lang: str) -> None:
    """Raise `RanklensError` unless ranklens has a translation for `lang`."""
    if lang not in languages():
        known = ", ".join(languages())
        raise RanklensError(tr("lang must be one of {known}, not {lang!r}", known=known, lang=lang))


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `build_report` that sections need."""

    terms: tuple[str, ...] = ()
    segment: bool = False  # BLEU counts Chinese in words, not characters
    ignore: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class ReportContext(RunMetrics):
    """The run, with what several sections need computed once."""

    options: ReportOptions = field(default_factory=ReportOptions)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.dump, self.options.ignore)


@dataclass(frozen=True)
class TimelineEvent:
    """A line under "What happened?" on the first screen."""

    step: int
    text: Text
    _: KW_ONLY
    last_step: int | None = None
    level: Level = "note"  # above a note only for a finding, or for a gap in the recording
    headline: Text | None = None  # a few words, if the event can sum up the run
    advice: Text | None = None  # its answer to "What should I do next?"
    link: str = ""  # the section or finding that has the evidence: by default, the event's own


@dataclass(frozen=True, eq=False)
class SectionResult:
    """A section's content, with what the rest of the report needs to know of it."""

    title: Text
    blocks: Sequence[Block]
    _: KW_ONLY
    data: Mapping[str, Any] = field(default_factory=dict)  # JSON, under the section's name
    top_data: Mapping[str, Any] = field(default_factory=dict)  # JSON, at the top
    example_keys: Sequence[str] = ()  # examples for the page, besides those that blocks link to
    next_step: Text | None = None  # its answer to "What should I do next?"
    urgency: int = 1  # of `next_step`; the highest is listed first
    moments: Sequence[TimelineEvent] = ()
