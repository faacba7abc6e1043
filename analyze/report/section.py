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

import polars as pl

from analyze.checks.diagnosis import diagnose
from analyze.checks.findings import Diagnosis
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.chat import ChatTemplate
from analyze.examples.decoded import fetch_keys, key_column
from analyze.examples.rows import preview_rows
from analyze.scan.sampling import sample
from analyze.stats import Statistics
from analyze.stats.groups import Groups
from analyze.stats.learning import Learning, assess_learning, ordered_splits
from analyze.stats.probes import PROBE_SPLITS
from dumper import format as fmt
from reports.document import Block, Example, Level, Text
from reports.locale import languages, tr

# On the page, the default probes must not be taken for recorded batches of the same split.
PROBE_SPLIT_NAMES = {name: f"{fmt.PROBE}-{name}" for name in fmt.PROBE_SETS}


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
    text: bool = True  # False if the user's text will be hidden, so that a fallback can be chosen


@dataclass(frozen=True, eq=False)
class ReportContext:
    """The run's statistics one split at a time, and what several sections need computed once."""

    dump: Dump
    stats: Statistics
    options: ReportOptions

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.dump, self.options.ignore)

    @cached_property
    def splits(self) -> tuple[str, ...]:
        """The splits that have scored targets: training first, probes last."""
        return ordered_splits(self.stats.totals["split"])

    @property
    def split(self) -> str:
        """The main split, which the first screen, the charts and the token tables describe."""
        return self.splits[0] if self.splits else fmt.TRAIN

    @property
    def other_splits(self) -> tuple[str, ...]:
        others = (split for split in self.splits[1:] if split not in PROBE_SPLITS)
        return tuple(sorted(others, key=lambda split: split == fmt.CORPUS))

    @cached_property
    def sample(self) -> pl.DataFrame:
        return sample(self.dump)

    @cached_property
    def template(self) -> ChatTemplate | None:
        """The chat template that the rows use, or a prompt format such as Alpaca's."""
        rows = preview_rows(self.dump)
        return rows.template if rows else None

    def fetch(self, keys: Sequence[str]) -> pl.DataFrame:
        """The records with these keys, and `key`. Only those outside the sample are read."""
        found = self.sample.filter(key_column().is_in(keys))
        if missing := set(keys) - set(found.select(key_column())["key"]):
            found = pl.concat([found, fetch_keys(self.dump, missing).select(found.columns)])
        return found.with_columns(key_column())

    @cached_property
    def learning(self) -> Learning:
        return assess_learning(self.dump, self.stats, self.options.ignore)

    @property
    def groups(self) -> Groups:
        return self.learning.groups

    def curve(self, split: str | None = None) -> pl.DataFrame:
        return self.stats.curves.filter(split=self.split if split is None else split)

    def total(self, split: str | None = None) -> dict[str, Any]:
        """A split's metrics over all its steps."""
        return self.stats.totals.filter(split=self.split if split is None else split).row(
            0, named=True
        )

    def moves(self, split: str | None = None) -> bool:
        """Whether a split shows a model at several steps. A corpus pass only counts batches."""
        return (split or self.split) != fmt.CORPUS and self.curve(split).height > 1

    def frequent_share(self, split: str | None = None) -> float:
        """The fraction of a split's labels that are its ten most frequent tokens."""
        return float(self.stats.frequent.filter(split=split or self.split)["share"].sum())


@dataclass(frozen=True)
class TimelineEvent:
    """A line under "What happened" on the first screen."""

    step: int
    text: Text
    _: KW_ONLY
    last_step: int | None = None
    level: Level = "note"  # above a note only for a finding, or for a gap in the recording
    headline: Text | None = None  # a few words, if the event can sum up the run
    advice: Text | None = None  # its line under "Worth a look"
    link: str = ""  # the section or finding that has the evidence: by default, the event's own


@dataclass(frozen=True, eq=False)
class SectionResult:
    """A section's content, with what the rest of the report needs to know of it."""

    title: Text
    blocks: Sequence[Block]
    _: KW_ONLY
    name: str = ""  # its id and its key in the JSON, if that is not its module's name
    data: Mapping[str, Any] = field(default_factory=dict)  # JSON, under the section's name
    top_data: Mapping[str, Any] = field(default_factory=dict)  # JSON, at the top
    example_keys: Sequence[str] = ()  # examples for the page, besides those that blocks link to
    examples: Sequence[Example] = ()  # those that blocks link to, and that are not records
    next_step: Text | None = None  # its line under "Worth a look"
    urgency: int = 1  # of `next_step`; the highest is listed first
    moments: Sequence[TimelineEvent] = ()
    featured: Sequence[Block] = ()  # one short example, which the first screen may show
