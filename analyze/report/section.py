"""What a section of the report is given, and what it gives back.

A section is a module in `sections/`, listed in `build.SECTIONS`, with the function

    def section(run: RunView) -> Part | None

If it scans the dump, it may also have `jobs(dump, options)`, so that its jobs share the report's
one reading. It need do nothing about `--no-text`: see `analyze.report.privacy`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from analyze.checks.diagnosis import diagnose
from analyze.checks.findings import Diagnosis
from analyze.stats.run_metrics import RunMetrics
from reports.document import Answer, Block, Level, Text


@dataclass(frozen=True)
class ReportOptions:
    terms: tuple[str, ...] = ()
    segment: bool = False  # BLEU counts Chinese in words, not characters
    ignore: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class ReportContext(RunMetrics):
    options: ReportOptions = field(default_factory=ReportOptions)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.dump, self.options.ignore)


@dataclass(frozen=True)
class TimelineEvent:
    """A line of the opening's story."""

    step: int
    text: Text
    _: KW_ONLY
    last_step: int | None = None
    level: Level = "note"  # a warning or an error also keeps the opening from reading as healthy
    headline: Text | None = None  # a few words, if it may stand for the whole story
    advice: Text | None = None  # its answer to "What should I do next?"
    link: str = ""  # the section or finding that has the evidence: by default, its part


@dataclass(frozen=True, eq=False)
class SectionResult:
    """A section's content, with what the rest of the report needs to know of it."""

    title: Text
    blocks: Sequence[Block]
    _: KW_ONLY
    data: Mapping[str, Any] = field(default_factory=dict)  # JSON, under the section's name
    top_data: Mapping[str, Any] = field(default_factory=dict)  # JSON, at the top
    example_keys: Sequence[str] = ()  # examples for the page, besides those that blocks link to
    records: pl.DataFrame | None = None  # those of its examples that it has read already
    next_step: Text | None = None  # its answer to "What should I do next?"
    urgency: int = 1  # of the pointer: what is wrong comes before what is merely interesting
    moments: Sequence[TimelineEvent] = ()
    answer: Answer | None = None  # takes the place of the opening's "Is it learning?"
