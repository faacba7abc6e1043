"""How to write a check: a function from `Evidence` to an outcome, with a code, a title and a fix.

It returns a `Detection` for a problem, and `Verified`, `Passed` or None otherwise. If the dump
lacks what it needs, it raises `CannotRun`.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, find_extent
from analyze.checks.findings import FindingExample, Severity, Side
from analyze.examples.rows import Row
from dumper.format import TASKS
from reports.locale import Phrase

# The lines of an example to show, each with the indices to mark.
Marks = Mapping[Side, Iterable[int]]
GENERATIVE = ("seq2seq", "causal")


@dataclass(frozen=True)
class Fix:
    """Advice for each kind of caller. `trl` defaults to `trainer`, and all default to `loop`."""

    loop: Phrase
    trainer: Phrase | None = None
    trl: Phrase | None = None
    lightning: Phrase | None = None

    @classmethod
    def of(cls, fix: "Phrase | Fix") -> "Fix":
        return fix if isinstance(fix, Fix) else cls(fix)

    def worded_for(self, trainer: str) -> Phrase:
        """The advice for `Evidence.trainer`, which is the name of one of the fields."""
        return getattr(self, trainer) or (self.trainer if trainer == "trl" else None) or self.loop


@dataclass(frozen=True)
class Verified:
    """The check passed an experiment that would have shown the fault."""


@dataclass(frozen=True)
class Passed:
    """The check saw no problem. `option` is the recorder's argument that would check more."""

    option: str = ""


@dataclass(frozen=True)
class Detection:
    """A problem that a check has found.

    Args:
        message: What was seen. It must not quote the user's text.
        spread: The steps, and how many of the checked items show the problem.
        severity: "error", "warning" or "note".
        confirmed: False if what was seen could also have another cause.
        row: The example to show. Every problem with rows needs one.
        marks: The sides of `row` to show, each with the positions to mark.
        rows: The numbers of all affected rows.
        yields_to: Codes that look the same in a dump. If found too, they are the cause.
        explains: Codes that are symptoms of this problem, whichever rows they affect.
        fix: Advice for this case, in place of the check's usual fix.
        title: A title for this case, in place of the check's.
        example: A default probe to show, in place of `row`.
    """

    message: Phrase
    spread: Extent
    severity: Severity = "error"
    confirmed: bool = True
    row: Row | None = None
    marks: Marks = field(default_factory=lambda: {"text": []})
    rows: frozenset[int] = frozenset()
    yields_to: tuple[str, ...] = ()
    explains: tuple[str, ...] = ()
    fix: Phrase | Fix | None = None
    title: Phrase | None = None
    example: FindingExample | None = None


Outcome = Detection | Verified | Passed | None
Detector = Callable[[Evidence], Outcome]


@dataclass(frozen=True)
class Check:
    """A function with the arguments of its `@check`."""

    code: str
    title: Phrase
    fix: Fix
    tasks: tuple[str, ...]
    detect: Detector

    @property
    def description(self) -> str:
        return inspect.getdoc(self.detect) or ""


def check(
    code: str, title: Phrase, fix: Phrase | Fix, tasks: tuple[str, ...] = TASKS
) -> Callable[[Detector], Check]:
    """Make a function a check. Its docstring becomes its entry in the manual.

    Args:
        code: The name that users see and pass to `--ignore`.
        title: The problem in a few words.
        fix: The usual fix.
        tasks: The kinds of run that the check applies to.
    """
    return lambda detect: Check(code, title, Fix.of(fix), tasks, detect)


def in_rows(
    rows: Sequence[Row],
    find: Callable[[Row], Marks | None],
    message: Phrase,
    *,
    severity: Severity | None = None,
    confirmed: bool = True,
    floor: float = 0.01,
    strength: float = 1.2,
    least: int = 2,
    fix: Phrase | Fix | None = None,
) -> Detection | None:
    """A `Detection` with an example, if clearly more than a fraction of the rows have a problem.

    Args:
        rows: The rows to check.
        find: Returns the positions of the problem in a row, or None.
        message: As for `Detection`, and so are `confirmed` and `fix`.
        severity: By default "error" if the problem is confirmed, and otherwise "warning".
        floor: The fraction of rows that a healthy run may have.
        strength: How strong the evidence must be, in nats. See `find_extent`.
        least: The minimum number of affected rows.
    """
    marks = [find(row) for row in rows]
    steps = [row.step for row in rows]
    spread = find_extent(steps, [bool(found) for found in marks], floor, strength, least=least)
    if spread is None:
        return None
    hits = [(row, found) for row, found in zip(rows, marks, strict=True) if found]
    first = next(hit for hit in hits if hit[0].step >= spread.first_step)
    numbers = frozenset(row.number for row, _ in hits)
    severity = severity or ("error" if confirmed else "warning")
    return Detection(message, spread, severity, confirmed, *first, rows=numbers, fix=fix)


# Like `in_rows`, for problems where one row is enough.
in_any_row = partial(in_rows, floor=1e-9, least=1)


def marked(places: Sequence[int], side: Side = "text") -> Marks | None:
    """What the `find` of `in_rows` returns for these positions: None if there are none."""
    return {side: places} if places else None
