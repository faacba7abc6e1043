"""What a check is: a function from evidence to an outcome, with its code, title and fix.

It returns a `Detection`, a `Verified`, or a `Passed` (None, for short), or raises `CannotRun`.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, find_extent
from analyze.checks.findings import Severity, Side
from analyze.examples.rows import Row
from dumper.format import TASKS
from reports.locale import Phrase

# The lines of an example to show, each with the indices to mark.
Marks = Mapping[Side, Iterable[int]]
GENERATIVE = ("seq2seq", "causal")


@dataclass(frozen=True)
class Fix:
    """A fix in the words of each trainer. TRL falls back on Trainer's, and all on the loop's."""

    loop: Phrase
    trainer: Phrase | None = None
    trl: Phrase | None = None
    lightning: Phrase | None = None

    @classmethod
    def of(cls, fix: "Phrase | Fix") -> "Fix":
        return fix if isinstance(fix, Fix) else cls(fix)

    def worded_for(self, trainer: str) -> Phrase:
        """`trainer` is a field's name, as `Evidence.trainer` gives it."""
        return getattr(self, trainer) or (self.trainer if trainer == "trl" else None) or self.loop


@dataclass(frozen=True)
class Verified:
    """A pass by experiment: the fault would have shown, had it been there."""


@dataclass(frozen=True)
class Passed:
    """A pass because nothing showed. `option` is the recorder's argument that would prove it."""

    option: str = ""


@dataclass(frozen=True)
class Detection:
    message: Phrase
    spread: Extent
    severity: Severity = "error"
    confirmed: bool = True
    row: Row | None = None
    marks: Marks = field(default_factory=dict)
    rows: frozenset[int] = frozenset()  # the affected rows' numbers, where it is a fault of rows
    yields_to: tuple[str, ...] = ()  # codes that leave the same trace, and then are its cause
    explains: tuple[str, ...] = ()  # symptoms of this cause, in whichever rows they show
    fix: Phrase | Fix | None = None  # for this cause, in place of the check's


Outcome = Detection | Verified | Passed | None
Detector = Callable[[Evidence], Outcome]


@dataclass(frozen=True)
class Check:
    code: str
    title: Phrase
    remedy: Fix
    tasks: tuple[str, ...]
    detect: Detector

    @property
    def fix(self) -> Phrase:
        return self.remedy.loop

    @property
    def description(self) -> str:
        return inspect.getdoc(self.detect) or ""


def check(
    code: str, title: Phrase, fix: Phrase | Fix, tasks: tuple[str, ...] = TASKS
) -> Callable[[Detector], Check]:
    """Make a check of a function. Its docstring is its entry in the manual."""
    return lambda detect: Check(code, title, Fix.of(fix), tasks, detect)


def in_rows(
    rows: Sequence[Row],
    find: Callable[[Row], Marks | None],
    message: Phrase,
    *,
    severity: Severity = "error",
    confirmed: bool = True,
    floor: float = 0.01,
    strength: float = 1.2,
    least: int = 2,
    fix: Phrase | Fix | None = None,
) -> Detection | None:
    """A detection if `find` marks clearly more of the rows than the share `floor`."""
    marks = [find(row) for row in rows]
    steps = [row.step for row in rows]
    spread = find_extent(steps, [bool(found) for found in marks], floor, strength, least=least)
    if spread is None:
        return None
    hits = [(row, found) for row, found in zip(rows, marks, strict=True) if found]
    first = next(hit for hit in hits if hit[0].step >= spread.first_step)
    numbers = frozenset(row.number for row, _ in hits)
    return Detection(message, spread, severity, confirmed, *first, rows=numbers, fix=fix)
