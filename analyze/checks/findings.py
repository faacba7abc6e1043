"""What the checks give back."""

from dataclasses import dataclass
from typing import Any, Literal

from analyze.checks.promises import Category
from reports.locale import Phrase

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
Side = Literal["source", "text", "input", "decoder_input", "labels"]


@dataclass(frozen=True)
class ExampleLine:
    """Decoded text, as runs that are marked or not."""

    side: Side
    runs: tuple[tuple[str, bool], ...]

    def __str__(self) -> str:
        return "".join(f"⟦{text}⟧" if marked else text for text, marked in self.runs)


@dataclass(frozen=True)
class FindingExample:
    key: str
    example_id: str
    step: int
    lines: tuple[ExampleLine, ...]
    positions: tuple[int, ...]  # the marked places in the row's labels


@dataclass(frozen=True)
class Finding:
    """One cause. Only `example` holds any of the user's text."""

    code: str
    severity: Severity
    title: Phrase
    message: Phrase
    fix: Phrase
    confirmed: bool  # False for a suspicion
    first_step: int
    last_step: int
    affected: int
    examined: int
    unit: str  # what `affected` and `examined` count
    example: FindingExample | None
    symptoms: tuple[str, ...] = ()  # codes that this cause explains

    def to_data(self, text: bool = True) -> dict[str, Any]:
        example = self.example if text else None
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message.en,
            "title": self.title.en,
            "certainty": "proof" if self.confirmed else "suspicion",
            "first_step": self.first_step,
            "last_step": self.last_step,
            "affected": self.affected,
            "examined": self.examined,
            "unit": self.unit,
            "example": example
            and {"example_id": example.example_id, "step": example.step}
            | {line.side: str(line) for line in example.lines},
            "fix": self.fix.en,
            "symptoms": list(self.symptoms),
        }


class CannotRun(Exception):
    """The dump lacks what a check needs. That is not a pass.

    `option` is the recorder's argument that would let it run, such as "audit=True".
    """

    def __init__(self, reason: Phrase, option: str = "") -> None:
        super().__init__(reason.en)
        self.reason, self.option = reason, option


@dataclass(frozen=True)
class Skipped:
    code: str
    reason: Phrase
    option: str = ""


@dataclass(frozen=True)
class Diagnosis:
    """Findings come worst first. Checks for other tasks are in none of the lists."""

    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]
    passed: tuple[str, ...]
    ignored: tuple[str, ...]  # found, and silenced on request
    split: str
    examples: int  # read by the checks
    recorded_examples: int
    promises: tuple[Category, ...] = ()
    lost_files: int = 0  # damaged or missing
    readable: bool = True  # False if there are no records, or most of a table is lost
    scored_fraction: float | None = None  # below 1 if `analyze score` has not finished

    def has_fault(self, strict: bool = False) -> bool:
        """Whether there is an error or, with `strict`, a warning."""
        return any(finding.severity in SEVERITIES[: 1 + strict] for finding in self.findings)

    def fails(self, strict: bool = False) -> bool:
        """Whether it has a fault, or too much is lost to say that it has none."""
        return self.exit_status(strict) > 0

    def exit_status(self, strict: bool = False) -> int:
        if self.has_fault(strict):
            return 1
        return 0 if self.readable and not self.lost_files else 2

    def to_data(self, text: bool = True) -> dict[str, Any]:
        return {
            "findings": [finding.to_data(text) for finding in self.findings],
            "skipped": [
                {"code": item.code, "reason": item.reason.en, "option": item.option or None}
                for item in self.skipped
            ],
            "passed": list(self.passed),
            "ignored": list(self.ignored),
            "split": self.split,
            "examples": self.examples,
            "recorded_examples": self.recorded_examples,
            "promises": [promise.to_data() for promise in self.promises],
            "lost_files": self.lost_files,
            "readable": self.readable,
            "scored_fraction": self.scored_fraction,
        }
